"""Reading tables of sentences.

The general table reader's heuristics fail on sentences: they contain separators, a quotation mark
may be part of the text, and a first row of words may be data rather than a header.
"""

import csv
import io
import re
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heedful.data.io.grid import Grid
from heedful.data.io.header import HEADER_SEARCH_ROWS, name_columns, trim_title_and_footer
from heedful.data.io.reader import (
    RECORD_SUFFIXES,
    SEPARATORS,
    count_agreeing_rows,
    count_cells,
    read_delimited_grid,
    read_table,
    unescape_grid_formulas,
)
from heedful.data.io.source import (
    decode_text,
    get_format_suffix,
    get_source_name,
    is_parquet_directory,
    read_bytes,
)
from heedful.data.io.typed_tables import convert_objects
from heedful.data.io.workbook import WORKBOOKS, read_sheet
from heedful.data.ragged import Integers
from heedful.data.tables.numbers import is_number
from heedful.data.tables.table import TEXT, Table, format_list
from heedful.data.text.corpus import Corpus, read_lines, split_lines
from heedful.data.text.text_columns import extract_corpus, is_known_column_name, select_text_column
from heedful.errors import DataError

_DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab")
_NO_SEPARATOR = "\x1f"


def is_table_path(path: str | Path) -> bool:
    return get_format_suffix(path) in (
        *_DELIMITED_SUFFIXES,
        *WORKBOOKS,
        *RECORD_SUFFIXES,
    ) or is_parquet_directory(path)


def read_text_table(
    data: Any, *, sheet: str | None = None, encoding: str | None = None, header: bool | None = None
) -> Table:
    """Read a path or a frame. `header` says if the first row is a header; None infers it."""
    if (
        not isinstance(data, str | Path)
        or get_format_suffix(data) in RECORD_SUFFIXES
        or is_parquet_directory(data)
    ):
        return read_table(data, encoding=encoding)
    content, source, separator = read_bytes(data), get_source_name(data), ","
    notes: list[str] = []
    values = None
    if get_format_suffix(data) in WORKBOOKS:
        worksheet = read_sheet(content, source, sheet)
        grid, values, notes = worksheet.grid, worksheet.values, worksheet.notes
    else:
        text = decode_text(content, source, encoding)
        separator = _infer_separator(text, get_format_suffix(data))
        if separator in ("\t", _NO_SEPARATOR):
            rows = _split_rows(text, separator)
            columns = zip_longest(*rows.values(), fillvalue="")
            cells = pd.DataFrame(dict(enumerate(columns)), list(rows), dtype=TEXT)
            grid = unescape_grid_formulas(Grid(cells))
        else:
            width = 1 + max(line.count(separator) for line in split_lines(text[:100_000])[:3])
            grid = read_delimited_grid(text.encode(), source, separator, width)
    table = _convert_grid(grid, values, source, header, separator)
    return replace(table, notes=notes + table.notes)


def read_text_column(path: str | Path, **options: Any) -> Corpus:
    """Return the lines of a text file, or the cells of a table's text column."""
    if not is_table_path(path):
        return read_lines(path, options.get("encoding"))
    table = read_text_table(path, **options)
    return extract_corpus(table, select_text_column(table, None, None))


def _infer_separator(text: str, suffix: str) -> str:
    """Return the separator that splits most leading rows consistently, or `_NO_SEPARATOR`."""
    lines = [line for line in split_lines(text[:100_000]) if line.strip()]
    if 2 * sum("\t" in line.strip() for line in lines) > len(lines):
        return "\t"
    if suffix not in _DELIMITED_SUFFIXES or not lines or is_known_column_name(lines[0].strip('" ')):
        return _NO_SEPARATOR

    def score_separator(separator: str) -> float:
        if len(cells := lines[0].split(separator)) > 1 and all(map(is_known_column_name, cells)):
            return 1
        counts = count_cells(lines, separator)
        return count_agreeing_rows(counts) / max(len(counts), 1)

    best = max(SEPARATORS, key=score_separator)
    return best if score_separator(best) > 0.6 else _NO_SEPARATOR


def _split_rows(text: str, separator: str) -> dict[int, list[str]]:
    """Return the cells by line number. Quotes are literal unless they look like CSV quoting."""
    lines = split_lines(text)
    literal_rows = {number: line.split(separator) for number, line in enumerate(lines, 1)}
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, strict=True)
    limit = csv.field_size_limit(2**31 - 1)  # a cell can be a whole document
    try:
        parsed = {reader.line_num: row for row in reader}  # noqa: B035  # the number moves on
    except csv.Error:
        return literal_rows
    finally:
        csv.field_size_limit(limit)
    if separator == _NO_SEPARATOR:
        return parsed
    rewritten = io.StringIO()
    csv.writer(rewritten, delimiter=separator, lineterminator="\n").writerows(parsed.values())
    round_trips = rewritten.getvalue() == "\n".join(lines) + "\n"
    is_fully_quoted = all('"' in line for line in lines if line) and all(
        re.fullmatch(r'".*"|', cell) for cell in literal_rows.get(1, ())
    )
    has_merged_rows = any("\t" in cell and "\n" in cell for row in parsed.values() for cell in row)
    return parsed if (round_trips or is_fully_quoted) and not has_merged_rows else literal_rows


def _convert_grid(
    grid: Grid, values: np.ndarray | None, source: str, header: bool | None, separator: str
) -> Table:
    """Convert `grid`, indexed by line, to a table. `values` are a workbook's typed cells."""
    columns, rows = np.flatnonzero(grid.filled.any(0)), np.flatnonzero(grid.filled.any(1))
    if not len(rows):
        raise DataError(f"{source} is empty: there is no text on line 1 or after it.")
    ends = (grid.filled[:, columns] * np.arange(1, len(columns) + 1)).max(1)
    modal_width = int(np.bincount(ends[rows]).argmax())
    start = _find_start(grid, rows, modal_width)
    width = max(ends[rows[start]], modal_width)
    notes: list[str] = []
    if width > 1:
        rows, notes = trim_title_and_footer(grid, rows, start, False, source, has_sentences=True)
    if len(wide := rows[ends[rows] > width]):
        raise DataError(
            f"{source}, line {grid.cells.index[wide[0]]} has {ends[wide[0]]} cells where others "
            f"have {width}. Take {separator!r} out of its text, or put quotation marks round that."
        )
    rows = np.arange(rows[0], rows[-1] + 1) if width == 1 else rows  # keep the gaps
    cells = grid.cells.iloc[rows, columns[:width]].apply(lambda column: column.str.strip())
    first = cells.iloc[0].tolist()
    if header is None and (header := _is_header(first, cells.iloc[1:], separator == "\t")) is None:
        header = True
        notes.append(
            f"{source}: took {format_list(first)} for a header. If it is data, pass --no-header."
        )
    frame = cells.iloc[int(header) :].set_axis(name_columns(first, header), axis=1)
    rows, columns = rows[int(header) :], columns[:width]
    originals = grid.cells.iloc[rows, columns]
    if values is not None:
        originals = convert_objects(pd.DataFrame(values[np.ix_(rows, columns)], frame.index))
    originals_by_name = {name: originals.iloc[:, index] for index, name in enumerate(frame.columns)}
    return Table(frame, source, notes=notes, originals=originals_by_name)


def _find_start(grid: Grid, rows: Integers, modal_width: int) -> int:
    """Return the index in `rows` of the table's first row. A title above it has one cell."""
    start = int(np.argmax(grid.filled[rows].sum(1) >= min(modal_width, 2)))
    top = grid.get_rows(rows[:HEADER_SEARCH_ROWS])
    # Export details can be as wide as the table. They end at an empty row above a usual header.
    for index in range(start + 1, len(top) - 1):
        follows_empty_row = rows[index] > rows[index - 1] + 1 and modal_width > 1
        if follows_empty_row and all(map(is_known_column_name, filter(None, top[index]))):
            return index if not any(map(is_known_column_name, top[start])) else start
    return start


def _is_header(first: list[str], below: pd.DataFrame, is_tab_separated: bool) -> bool | None:
    """Return whether `first` is a header, or None if it looks like one without proof."""

    def looks_like_names(row: Any) -> bool:
        return all(re.fullmatch(r"(\S+( \S+){0,2}(?<![.!?。]))?", cell) for cell in row)

    if all(map(is_known_column_name, first)):
        return True
    if below.empty or ((below == first) & below.ne("")).any(axis=None):
        return False
    sample = below.iloc[:: len(below) // 200 + 1]
    for cell, (_, column) in zip(first, sample.items(), strict=True):
        numbers = set(map(is_number, column[column != ""])) == {True} and not is_number(cell)
        categories = len(column) >= 10 * column.nunique()
        if is_known_column_name(cell) or numbers or (categories and looks_like_names([cell])):
            return True
    if not looks_like_names(first) or any(map(is_number, first)):
        return False
    word_list = is_tab_separated and 2 * sum(map(looks_like_names, sample.to_numpy())) > len(sample)
    return False if word_list else None
