"""Standard streams that are closed, full, or no longer read."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from typing import Any, TextIO, cast


class _OptionalStream:
    """A stream that ignores write errors, so that a failed message does not stop the run."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            discard_output(self._stream)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def guard_streams() -> Iterator[None]:
    """Open the null device for closed standard streams, and ignore errors on stderr.

    Otherwise an output file could get one of their descriptors and receive stray messages.
    """
    for name, mode, access in (
        ("stdin", "r", os.O_RDONLY),
        ("stdout", "w", os.O_RDONLY),  # so that printing a result fails, and is reported
        ("stderr", "w", os.O_WRONLY),
    ):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, access), mode, encoding="utf-8"))
    with redirect_stderr(cast(TextIO, _OptionalStream(sys.stderr))):
        yield


def discard_output(stream: TextIO) -> None:
    """Point `stream` at the null device, or Python would flush it, and fail, again at exit."""
    with suppress(OSError), open(os.devnull, "wb") as null_device:
        os.dup2(null_device.fileno(), stream.fileno())
