"""The table reader for delimited text, Excel, Parquet and JSON Lines, optionally gzipped."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import narwhals as nw
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from heedful.data.io.formulas import unescape_formulas
from heedful.data.io.grid import Grid
from heedful.data.io.header import find_table
from heedful.data.io.source import (
    PARQUET_SUFFIXES,
    decode_text,
    describe_format,
    get_format_suffix,
    get_source_name,
    is_parquet_directory,
    read_bytes,
)
from heedful.data.io.typed_tables import (
    convert_arrow_table,
    convert_frame,
    read_json_lines,
    read_parquet_directory,
)
from heedful.data.io.workbook import WORKBOOKS, read_workbook
from heedful.data.tables.numbers import is_number
from heedful.data.tables.table import TEXT, Codes, Table
from heedful.errors import DataError, OptionError
from heedful.files import PathLike

MAX_FILE_COLUMNS = 100_000
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".json")
RECORD_SUFFIXES = (*PARQUET_SUFFIXES, *_JSON_LINES_SUFFIXES)
SEPARATORS = "\t;|,"  # in order of preference, as commas also turn up inside numbers
_BLOCK_BYTES = 2**26  # Arrow makes one chunk of a column for each block
_SAMPLE_LINES = 200  # lines sampled to infer the separator
_SAMPLE_BYTES = 2**20  # of those lines, so that a very wide table is not parsed four times


def read_table(
    source: Any,
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    negative: str | None = None,
    missing_values: Codes = None,
) -> Table:
    """Read a path, `-` for standard input, or a pandas or Polars frame, which is left unchanged."""
    if isinstance(source, Table):
        decimal, negative = decimal or source.decimal, negative or source.negative
        return replace(source, decimal=decimal, negative=negative).with_missing_values(
            missing_values
        )
    if isinstance(source, str | Path):
        table = _read_file(source, sheet, encoding)
    else:
        table = convert_frame(source, "the data")
    table = replace(table, decimal=decimal, negative=negative)
    return table if missing_values is None else table.with_missing_values(missing_values)


def is_table(source: Any) -> bool:
    """Return whether `read_table` accepts the type of `source`."""
    frame = nw.from_native(source, eager_only=True, pass_through=True)
    return isinstance(source, str | Path | Table | pd.Series) or isinstance(frame, nw.DataFrame)


def _read_file(path: PathLike, sheet: str | None, encoding: str | None) -> Table:
    source, suffix = get_source_name(path), get_format_suffix(path)
    if sheet is not None and suffix not in WORKBOOKS:
        raise OptionError(f"--sheet is for workbooks, and {source} is not one.")
    with wrap_parse_errors(source):
        if is_parquet_directory(path):
            return read_parquet_directory(Path(path))
        data = read_bytes(path)
        if suffix in PARQUET_SUFFIXES and describe_format(data) in (None, "a Parquet file"):
            return convert_arrow_table(pq.read_table(io.BytesIO(data)), source)
        if suffix in WORKBOOKS:
            return read_workbook(data, source, sheet)
        if encoding or data.startswith(codecs.BOM_UTF8):
            data = decode_text(data, source, encoding).encode()
        else:
            # Only to check it: a copy of a large file costs memory.
            decode_text(data, source, encoding)
        if suffix in _JSON_LINES_SUFFIXES:
            return read_json_lines(data, source)
        return _read_delimited(data, source)


@contextmanager
def wrap_parse_errors(source: str) -> Iterator[None]:
    try:
        yield
    except (OSError, csv.Error, pa.ArrowException) as error:
        raise DataError(f"{source} is damaged, or is not what its name says: {error}") from error


def _read_delimited(data: bytes, source: str) -> Table:
    stream = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8")
    lines = stream.readlines(_SAMPLE_BYTES)[:_SAMPLE_LINES]
    separator, width = _find_separator(lines)
    grid = read_delimited_grid(data, source, separator, width)
    region = find_table(grid, source)
    table = Table(
        region.select(grid, region.data_rows),
        source,
        separator,
        notes=region.notes,
        excluded_rows=region.select(grid, region.excluded_rows)
        if len(region.excluded_rows)
        else None,
        is_delimited=True,
    )
    if table.names[-1].startswith("Unnamed: ") and len(table.names) > 1:
        has_extra_cell = grid.filled[region.data_rows, region.columns[-1]]
        raise DataError(
            f"{source}, row {table.frame.index[has_extra_cell.argmax()]} has more cells than the "
            f"header. Name each column, and quote the cells that hold {separator!r}."
        )
    return table


def read_delimited_grid(data: bytes, source: str, separator: str, width: int) -> Grid:
    """Parse `data` into text cells, with rows numbered from 1 and at least `width` columns."""
    # A space after nearly every separator belongs to the separator. Other padding is the cell's.
    head, separator_bytes = data[:_SAMPLE_BYTES], separator.encode()
    is_spaced = head.count(separator_bytes + b" ") > 0.9 * head.count(separator_bytes) or (
        head.count(separator_bytes + b' "') > head.count(separator_bytes + b'"')
    )
    while True:
        if width > MAX_FILE_COLUMNS:
            raise DataError(f"{source} is over the limit of {MAX_FILE_COLUMNS:,} columns.")
        try:
            cells = _parse_cells(data, separator, width, is_spaced)
            return unescape_grid_formulas(
                Grid(cells.set_axis(pd.RangeIndex(1, len(cells) + 1)), data)
            )
        except pd.errors.ParserError as error:
            if not (width_match := re.search(r"saw (\d+)", str(error))):
                row = re.search(r"row (\d+)", str(error))
                cause = (
                    f"row {int(row[1]) + 1} opens a quotation and never ends it" if row else error
                )
                raise DataError(f"Cannot read {source}: {cause}.") from error
            width = 2 * int(width_match[1])


def _parse_cells(data: bytes, separator: str, width: int, is_spaced: bool) -> pd.DataFrame:
    """Arrow is several times faster, but accepts an unclosed quote and rejects ragged rows."""
    if not is_spaced and b'"' not in data:
        names = list(map(str, range(width)))
        with suppress(pa.ArrowInvalid):
            columns = arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=_BLOCK_BYTES
                ),
                arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
            ).columns
            return pd.DataFrame(
                dict(enumerate(map(pd.arrays.ArrowStringArray, columns))), copy=False
            )
    return pd.read_csv(
        io.BytesIO(data),
        sep=separator,
        names=range(width),
        dtype=TEXT,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=is_spaced,
        low_memory=len(data) > _BLOCK_BYTES,  # a wide table would be joined from tiny chunks
    )


def unescape_grid_formulas(grid: Grid) -> Grid:
    """Remove the apostrophes that the writer puts before formulas."""
    if not pc.any(pc.starts_with(grid.flat_cells, "'")).as_py():
        return grid
    return replace(grid, cells=grid.cells.apply(unescape_formulas))


def count_cells(lines: list[str], separator: str) -> list[int]:
    """Return the number of cells in each record of `lines`."""
    counts: list[int] = []
    with suppress(csv.Error):  # a wrong separator can exceed the field size limit
        counts += map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True))
    return counts


def count_agreeing_rows(cell_counts: list[int]) -> int:
    """Return the largest number of rows that are split into equally many cells."""
    return max(Counter(count for count in cell_counts if count > 1).values(), default=0)


def _find_separator(lines: list[str]) -> tuple[str, int]:
    """Return the separator that splits the most lines consistently, and the maximum width."""
    filled = [line for line in lines if line.strip()]
    has_one_name = len(filled) > 1 and not {",", "\t"} & set(filled[0])
    if has_one_name and all(is_number(line) or line.strip() == "." for line in filled[1:]):
        return "\t", 1  # one column, whose commas belong to its numbers
    counts = {separator: count_cells(filled, separator) for separator in SEPARATORS}
    best = max(SEPARATORS, key=lambda separator: count_agreeing_rows(counts[separator]))
    best = best if count_agreeing_rows(counts[best]) else ","
    return best, max(counts[best], default=1)
