"""The progress bar and download notices, which are the library's only printed output."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress


def print_status(message: str) -> None:
    Console(stderr=True, soft_wrap=True).print(message, markup=False, highlight=False)


@contextmanager
def show_progress_bar(label: str | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the fraction done. Shows only in a terminal or a notebook."""
    console = Console(stderr=True)
    if label is None or not (console.is_terminal or console.is_jupyter):
        yield lambda _: None
        return
    with Progress(console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=1.0)
        yield lambda fraction: bar.update(task, completed=fraction)
