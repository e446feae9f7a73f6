"""Handling Ctrl-C after training, so that the trained weights are retained."""

from collections.abc import Iterator
from contextlib import contextmanager

from heedful.engine.training import History


@contextmanager
def record_interrupt(history: History) -> Iterator[None]:
    """Ctrl-C ends the block and sets `history.interrupted`, as it does during training."""
    try:
        yield
    except KeyboardInterrupt:
        history.interrupted = True
