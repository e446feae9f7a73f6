"""Output for terminals and pipes. User text is never interpreted as markup or escape codes."""

import json
import re
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    import pandas as pd

_MAX_DISPLAYED_ROWS = 200
_CSV_CHUNK_ROWS = 50_000


def print_message(message: str, style: str = "") -> None:
    """Print `message` to standard error, so that standard output has only the result."""
    Console(stderr=True, soft_wrap=True).print(_make_rich_text(message, style))


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, default=str), flush=True)


def print_text(text: str) -> None:
    """Write `text` to standard output immediately, escaping control codes on a terminal."""
    _write_stdout(_escape_control_codes(text, keep="\n\t") if sys.stdout.isatty() else text)


def print_key_values(pairs: Iterable[tuple[str, object]]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column()
    table.add_column(overflow="fold")
    for name, value in pairs:
        table.add_row(_make_rich_text(name, "bold"), _make_rich_text(value))
    _print_rich_table(table)


def print_frame(frame: pd.DataFrame) -> None:
    """Print `frame` as a table on a terminal, and as CSV otherwise."""
    from heedful.data.io.writer import escape_frame_formulas

    if sys.stdout.isatty():
        print_table(frame)
        return
    frame = escape_frame_formulas(frame)
    # Write strings: if pandas gets the stream itself, it closes it after a failed write.
    for start in range(0, max(len(frame), 1), _CSV_CHUNK_ROWS):
        chunk = frame.iloc[start : start + _CSV_CHUNK_ROWS]
        _write_stdout(chunk.to_csv(index=False, header=start == 0))


def print_table(frame: pd.DataFrame, stderr: bool = False) -> None:
    from heedful.data.io.writer import format_date_columns

    table = Table(box=None)
    for name, dtype in frame.dtypes.items():
        table.add_column(
            _make_rich_text(name),
            justify="right" if dtype.kind in "fiu" else "left",
            overflow="fold",
        )
    for row in format_date_columns(frame.head(_MAX_DISPLAYED_ROWS)).itertuples(index=False):
        table.add_row(
            *(
                _make_rich_text(_format_number(cell) if isinstance(cell, float) else cell)
                for cell in row
            )
        )
    _print_rich_table(table, stderr)
    if len(frame) > _MAX_DISPLAYED_ROWS:
        print_message(f"The first {_MAX_DISPLAYED_ROWS} of {len(frame):,} rows.", "dim")


def _print_rich_table(table: Table, stderr: bool = False) -> None:
    console = Console(stderr=stderr)
    if stderr:
        console.print(table)
        return
    with console.capture() as capture:
        console.print(table)
    _write_stdout(capture.get())


def _write_stdout(text: str) -> None:
    """Write UTF-8 to a pipe or file. On a terminal, escape what its encoding lacks."""
    if not hasattr(sys.stdout, "buffer"):  # a notebook's stream, or `io.StringIO`
        sys.stdout.write(text)
        return
    encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode(encoding, "backslashreplace"))
    sys.stdout.flush()


def _format_number(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 1e5 else f"{number:#.5g}".rstrip(".")


def _make_rich_text(value: object, style: str = "") -> Text:
    return Text(_escape_control_codes(str(value)), style)


def _escape_control_codes(text: str, keep: str = "") -> str:
    return re.sub(
        r"[\x00-\x1f\x7f-\x9f]",
        lambda code: code[0] if code[0] in keep else repr(code[0])[1:-1],
        text,
    )
