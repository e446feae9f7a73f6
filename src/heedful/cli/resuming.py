"""The location of a command's training checkpoint, and the hash that identifies its run."""

import hashlib
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from heedful.cli.options import ModelOptions
from heedful.errors import OptionError
from heedful.files import CAPTION_TABLES, IMAGE_SUFFIXES

if TYPE_CHECKING:
    from heedful.engine.checkpoints import CheckpointStore

_PER_RUN_OPTIONS = ("progress", "device", "text")  # options that may differ on resuming


def resolve_checkpoint_path(run: ModelOptions) -> Path | None:
    path = run.save and run.save.with_name(f"{run.save.name}.checkpoint")
    if run.resume and not path:
        raise OptionError("--resume needs the --save of the run that was cut off.")
    if run.resume and path and not path.is_file():
        raise OptionError(f"There is no {path} to resume from. Leave out --resume.")
    if not run.resume and path and os.path.exists(path):
        raise OptionError(
            f"{path} is the checkpoint of an interrupted run. Add --resume to continue that run. "
            "To start again, delete the checkpoint, or name another file for --save."
        )
    return path


def open_checkpoint_store(
    path: Path, run: ModelOptions, options: dict[str, Any], inputs: Iterable[Path], is_writer: bool
) -> CheckpointStore | None:
    """Return the checkpoint store, or None if an input is a pipe, which cannot be reread."""
    from heedful.engine.checkpoints import CheckpointStore

    if any(str(input_path) == "-" or input_path.is_fifo() for input_path in inputs):
        if run.resume:
            raise OptionError("--resume needs the data in a file, not from a pipe.")
        return None

    @cache
    def compute_job_hash() -> str:
        option_items = sorted(
            (name, repr(value)) for name, value in options.items() if name not in _PER_RUN_OPTIONS
        )
        return hashlib.sha256(
            repr((option_items, [*map(_fingerprint_input, inputs)])).encode()
        ).hexdigest()

    return CheckpointStore(path, compute_job_hash, run.resume, is_writer)


def _fingerprint_input(path: Path) -> object:
    """Return a file's SHA-256, or the names and sizes of a directory's images and captions."""
    if path.is_file():
        with open(path, "rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    return sorted(
        (file.relative_to(path).as_posix(), file.stat().st_size)
        for file in path.rglob("*")
        if file.suffix.lower() in (*IMAGE_SUFFIXES, ".txt") or file.stem.lower() in CAPTION_TABLES
    )
