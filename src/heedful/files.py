"""Atomic file output, so that a failed write never destroys an existing file."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self

from heedful.errors import OutputError

PathLike = str | os.PathLike[str]
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".jsonl", ".csv.gz", ".tsv.gz", ".jsonl.gz")
PAGE_SUFFIXES, PICTURE_SUFFIXES = (".html", ".htm"), (".svg", ".png")
IMAGE_SUFFIXES: tuple[str, ...] = (
    ".png",
    ".jpg",
    ".jpeg",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
)
IMAGE_SUFFIXES += (".jfif", ".avif")
ARRAY_SUFFIXES = (".npy", ".npz")
CAPTION_TABLES = ("metadata", "captions")  # their names, without the suffix


class AnchoredPath(NamedTuple):
    """A name that may be a relative path, and the file or directory that it first referred to."""

    name: str
    absolute: str | None

    @classmethod
    def from_name(cls, name: PathLike) -> Self:
        name = str(name)
        return cls(name, os.path.abspath(name) if name and os.path.exists(name) else None)

    def locate(self) -> str:
        """Return `name`, or the absolute path if a `chdir` has changed what `name` refers to."""
        if self.absolute and os.path.exists(self.absolute) and self != self.from_name(self.name):
            return self.absolute
        return self.name


@contextmanager
def write_file_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds."""
    target = Path(path).resolve()
    with _create_sibling_directory(path) as directory:
        temporary_path = directory / Path(path).name
        if target.exists():  # the new contents of a private file are private from the start
            temporary_path.touch(target.stat().st_mode & 0o777 | 0o600)
        yield temporary_path
        # Without fsync, a power failure could leave an empty file.
        with open(temporary_path, "r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)


@contextmanager
def write_directory_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary directory, and rename it to `path`, which must be new or empty."""
    target = Path(path).resolve()
    check_new_directory(path)
    with _create_sibling_directory(target.with_name(f".{target.name}")) as directory:
        (temporary_path := directory / target.name).mkdir()
        yield temporary_path
        if target.exists():
            target.rmdir()
        temporary_path.replace(target)


def check_new_directory(path: PathLike) -> None:
    target = Path(path).resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise OutputError(f"{path} is in use. Name a folder that is new or empty.")
    if not target.parent.is_dir():
        raise OutputError(f"Cannot write {path}: there is no folder {Path(path).parent}.")


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise OutputError if one of `outputs` is unwritable, repeated or also in `inputs`."""
    inputs = list(inputs)
    resolved_outputs: set[Path] = set()
    for path in outputs:
        with _create_sibling_directory(path) as directory:
            (directory / path.name).touch()  # fails for a name that the file system does not take
            if path.exists():
                status = path.stat()
                if any(os.path.samestat(status, other) for other in _stat_inputs(inputs)):
                    raise OutputError(f"{path} is also an input. Write to another file.")
                _check_writable(path)
        if path.resolve() in resolved_outputs:
            raise OutputError(f"{path} is named for two outputs. Give each its own file.")
        resolved_outputs.add(path.resolve())


def _check_writable(path: Path) -> None:
    """On Windows, a file that is open in Excel can be neither written nor replaced."""
    try:
        os.close(os.open(path, os.O_WRONLY))
    except PermissionError as error:
        raise OutputError(
            f"Cannot write {path}: it is read-only, or open in another program. "
            "Close it, or name another file."
        ) from error


def _stat_inputs(inputs: Iterable[Path]) -> Iterator[os.stat_result]:
    """Yield the `stat` result of each input file, including directory contents and stdin."""
    for source in inputs:
        files = filter(_is_read_with_directory, source.rglob("*")) if source.is_dir() else [source]
        for file in files:
            with suppress(OSError):  # a missing input is reported when it is read
                yield os.fstat(0) if str(file) == "-" else file.stat()


def _is_read_with_directory(file: Path) -> bool:
    """Return whether `file` is part of an image or Parquet data set or a pretrained checkpoint."""
    suffix, stem = file.suffix.lower(), file.name.partition(".")[0].lower()
    if suffix in (*IMAGE_SUFFIXES, ".parquet") or stem in CAPTION_TABLES:
        return True
    if file.with_name("config.json").exists():
        return stem.startswith(("model", "vocab", "merges"))
    return suffix == ".txt" and any(file.with_suffix(other).exists() for other in IMAGE_SUFFIXES)


def check_suffix(path: PathLike, suffixes: Iterable[str]) -> str:
    """Return the first of `suffixes` that `path` ends in, ignoring case, or raise OutputError."""
    for suffix in suffixes:
        if Path(path).name.lower().endswith(suffix):
            return suffix
    raise OutputError(f"Cannot write {path}: the name must end in {', '.join(suffixes)}.")


@contextmanager
def report_write_errors(path: PathLike) -> Iterator[None]:
    """Turn an `OSError` in the block into an `OutputError` that names `path`."""
    try:
        yield
    except OutputError:
        raise
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def _create_sibling_directory(path: PathLike) -> Iterator[Path]:
    with report_write_errors(path):
        target = Path(path).resolve()
        if target.exists() and not target.is_file():
            raise OutputError(f"Cannot write {path}: it is a folder or a device. Name a file.")
        if not target.parent.is_dir():
            raise OutputError(f"Cannot write {path}: there is no folder {Path(path).parent}.")
        # Not `tempfile`: on Windows, a file made in its 0o700 directory stays owner-only.
        (directory := target.with_name(f".heedful-{secrets.token_hex(4)}")).mkdir()
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)
