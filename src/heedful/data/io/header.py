"""Locating the table in a grid of cells, below any title and with or without a header."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pandas as pd

from heedful.data.io.grid import Grid, get_cell_kind
from heedful.data.io.non_data_rows import find_footer, find_non_data_rows
from heedful.data.ragged import Integers
from heedful.data.tables.table import EMPTY_ROW, format_list
from heedful.errors import DataError

HEADER_SEARCH_ROWS = 40
_MAX_PREAMBLE_ROWS = 12  # of export details that are as wide as the table
_MIN_AXIS_ROWS, _MAX_AXIS_COLUMNS = 5, 20  # are compared with a first row of numbers
_PLAIN_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?")
_COMMENT = re.compile(r"#[ #]|TOA5$")  # TOA5 starts the files of Campbell data loggers
# A year, or a year with a month, week, quarter or day, and any flag: 2020.01, 202001, 2020.1/4 p)
_PERIOD = re.compile(r"((?:1[89]|20)\d\d)(?:\. ?([1-4])/[24]|\.? ?(\d\d?)(?:\.?(\d\d))?)?\D{0,4}")


@dataclass(frozen=True)
class TableRegion:
    """Where a table lies in a `Grid`. Rows and columns are positions from 0."""

    names: list[str]
    columns: Integers
    data_rows: Integers
    excluded_rows: Integers  # inside the table, but not data
    notes: list[str]

    def select(self, grid: Grid, rows: Integers) -> pd.DataFrame:
        is_contiguous = len(rows) and rows[-1] - rows[0] + 1 == len(rows)
        frame = grid.cells.iloc[slice(rows[0], rows[-1] + 1) if is_contiguous else rows]
        frame = frame if len(self.columns) == frame.shape[1] else frame.iloc[:, self.columns]
        return frame.set_axis(self.names, axis=1)


def find_table(grid: Grid, source: str) -> TableRegion:
    """Locate the header and the data rows, with notes on the rows that are neither."""
    filled, row_numbers = grid.filled, grid.cells.index
    rows = np.flatnonzero(filled.any(1))
    if not len(rows):
        raise DataError(f"{source} is empty.")
    top = grid.get_rows(rows[:HEADER_SEARCH_ROWS])
    start = _find_first_row(top, rows[:HEADER_SEARCH_ROWS])
    has_header = _is_header(top[start], top[start + 1 :])
    names = _join_group_names(top, start) if has_header else [""] * filled.shape[1]
    body, notes = trim_title_and_footer(grid, rows, start, has_header, source)
    columns = np.flatnonzero(filled[body].any(0) | np.array([bool(name) for name in names]))
    if not has_header:
        notes.append(f"{source} has no header, so its columns are named column_1 and so on.")

    excluded = find_non_data_rows(grid, body, top[start] if has_header else None)
    if len(body) and len(columns) == 1:
        body = np.arange(body[0], body[-1] + 1)  # in a lone column, an empty row is a gap
    elif len(body):
        end = len(filled) if body[-1] == rows[-1] else body[-1]
        empty_rows = grid.find_empty_records(int(rows[start]), int(end))
        excluded[EMPTY_ROW] = empty_rows
    for description, positions in excluded.items():
        if len(positions := positions[positions <= rows[-1]]):
            label = "row" if len(positions) == 1 else "rows"
            notes.append(
                f"{source}, {label} {format_list(row_numbers[positions])}: {description}, not data."
            )
    excluded_rows = np.unique(np.concatenate([body[:0], *excluded.values()]))
    data_rows = body[~np.isin(body, excluded_rows)]
    names = name_columns([names[column] for column in columns], has_header)
    return TableRegion(names, columns, data_rows, excluded_rows, notes)


def trim_title_and_footer(
    grid: Grid,
    rows: Integers,
    start: int,
    has_header: bool,
    source: str,
    has_sentences: bool = False,
) -> tuple[Integers, list[str]]:
    """Return those of `rows` between the header and any footer, and notes on the others."""
    body, notes, row_numbers = rows[start + has_header :], [], grid.cells.index
    if start:
        first = row_numbers[rows[start]]
        notes.append(f"{source}: the rows above row {first} are not part of the table.")
    if (end := find_footer(grid, body, has_sentences)) < len(body):
        first = row_numbers[body[end]]
        notes.append(f"{source}: the notes from row {first} on are not part of the table.")
    return body[:end], notes


def name_columns(cells: list[str], has_header: bool) -> list[str]:
    if not has_header:
        return [f"column_{index + 1}" for index in range(len(cells))]
    return [
        unicodedata.normalize("NFC", cell) or f"Unnamed: {index}"
        for index, cell in enumerate(cells)
    ]


def _find_first_row(top: list[list[str]], positions: Integers) -> int:
    """Skip titles and export details, which are narrow or end at an empty row, and group names."""
    counts = [sum(map(bool, cells)) for cells in top]
    # Weighting rows by their cells keeps a long footer from setting the width of a short table.
    width = float(max(np.median(counts[len(counts) // 2 :]), np.median(np.repeat(counts, counts))))

    def is_wide(row: int) -> bool:
        # The columns of a saved index, or of a portal's row labels, may have no names.
        unnamed_count = int(width) - counts[row]
        has_unnamed_labels = 0 < unnamed_count <= width / 2 and not any(top[row][:unnamed_count])
        return counts[row] >= max(0.6 * width, min(width, 2)) or has_unnamed_labels

    def has_only_names(row: int) -> bool:
        return set(map(get_cell_kind, top[row])) <= {"word", ""} or _are_periods(top[row])

    start = next(row for row in range(len(top)) if is_wide(row))
    # Comments may hold separators. A comment directly above the data is their header.
    row = next((row for row in range(start, len(top)) if not _COMMENT.match(top[row][0])), start)
    if row > start and is_wide(row) and has_only_names(row):
        start = row if not all(map(has_only_names, range(row, len(top)))) else start
    for row in range(start + 1, min(len(top) - 1, start + _MAX_PREAMBLE_ROWS)):
        follows_empty_row = positions[row] > positions[row - 1] + 1 and width > 1
        is_under_groups = row == start + 1 and _is_under_groups(top[start], top[row])
        if not (follows_empty_row or is_under_groups) or has_only_names(row + 1):
            continue
        kinds_below = list(map(get_cell_kind, top[row + 1]))
        like_data = [
            list(map(get_cell_kind, cells)) == kinds_below for cells in top[start + 1 : row]
        ]
        name_count = sum(map(bool, map(get_cell_kind, top[row])))
        is_complete = name_count >= (width if is_under_groups else max(width, counts[start]))
        if is_complete and has_only_names(row) and sum(like_data) < max(2, len(like_data) / 2):
            return row
    return start


def _is_under_groups(upper: list[str], lower: list[str]) -> bool:
    """Whether `upper` names groups of the columns that `lower` names."""
    if len(set(lower) - {""}) > len(set(upper) - {""}):
        return True
    pairs = list(zip(_fill_groups(upper), lower, strict=True))
    return len(set(pairs)) == len(pairs) > len(set(_fill_groups(upper))) and all(lower)


def _fill_groups(cells: list[str]) -> list[str]:
    return pd.Series(cells).replace("", None).ffill().fillna("").tolist()


def _join_group_names(top: list[list[str]], start: int) -> list[str]:
    """Return the header's names, joined with the row above if they repeat or it holds periods."""
    names, groups = top[start], top[start - 1]
    has_repeats = len(set(filter(None, names))) < sum(map(bool, names))
    has_periods = any(groups[1:]) and all(map(_PERIOD.fullmatch, filter(None, groups[1:])))
    if not start or not (has_repeats or (has_periods and not _are_periods(names))):
        return names
    return [
        f"{group} {name}".strip() if name != group and (name or cell) else name
        for cell, group, name in zip(groups, _fill_groups(groups), names, strict=True)
    ]


def _is_header(cells: list[str], below: list[list[str]]) -> bool:
    """Return whether the first row, `cells`, is a header.

    It is data if it has numbers or dates whose kinds match the rows `below`, unless they are
    periods or evenly spaced integers.
    """
    kinds = list(map(get_cell_kind, cells))
    if not below or not {"number", "date"} & set(kinds):
        return True
    if _are_periods(cells) and not _are_periods(below[0]):
        return True
    integers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 10]
    if (
        len(integers) >= 3
        and len(steps := set(np.diff(integers))) == 1
        and abs(steps.pop()) in (1, 5, 10)
    ):
        return True
    if _is_numeric_axis(cells, below):
        return True
    for column, kind in enumerate(kinds):
        kinds_below = {get_cell_kind(row[column]) for row in below} - {""}
        if kind and kinds_below and kind not in kinds_below:
            return True
    return False


def _is_numeric_axis(cells: list[str], below: list[list[str]]) -> bool:
    """Whether the numbers in a row are sorted and far from their columns, as wavelengths are."""
    columns = [index for index, cell in enumerate(cells) if _PLAIN_NUMBER.fullmatch(cell)]
    rows = [
        [row[index].replace(",", ".") for index in columns[:_MAX_AXIS_COLUMNS]]
        for row in (cells, *below)
    ]
    if len(columns) < 3 or len(below) < _MIN_AXIS_ROWS:
        return False
    values = pd.DataFrame(rows).apply(pd.to_numeric, errors="coerce")
    axis, low, high = values.iloc[0], values.iloc[1:].min(), values.iloc[1:].max()
    is_sorted = axis.is_unique and (axis.is_monotonic_increasing or axis.is_monotonic_decreasing)
    is_far = (axis > 2 * high - low) | (axis < 2 * low - high)
    return bool(is_sorted and is_far.all())


def _are_periods(cells: list[str]) -> bool:
    """Whether the numbers in a row are at least three periods, in ascending or descending order."""
    periods = []
    for cell in cells:
        if match := _PERIOD.fullmatch(cell):
            periods.append(tuple(int(part or 0) for part in match.groups()))
        elif get_cell_kind(cell) == "number":
            return False
    # A month stored as a number loses its last zero: 2020.1 after 2020.09 is October.
    years = [period[0] for period in periods]
    is_ordered = years in (sorted(years), sorted(years, reverse=True))
    return len(set(periods)) >= 3 and is_ordered and all(period[2] <= 53 for period in periods)
