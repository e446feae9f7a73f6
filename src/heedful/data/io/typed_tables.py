"""Tables whose cells have types: data frames, Parquet and JSON Lines."""

import base64
import json
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from heedful.data.io.source import list_data_files
from heedful.data.tables.table import TEXT, Table
from heedful.errors import DataError

MAX_EXACT_INTEGER = 2**53  # A float holds every integer up to this one.
NESTED_TYPES = (list, tuple, set, dict, bytes, bytearray, np.ndarray)


def convert_arrow_table(columns: pa.Table, source: str) -> Table:
    table = convert_frame(_with_exact_values(columns.to_pandas(), columns), source)
    return replace(table, arrow_types={field.name: field.type for field in columns.schema})


def read_parquet_directory(directory: Path) -> Table:
    """Read all the files as one table. Directory names such as `store=007` become columns."""
    parts = []
    for file in list_data_files(directory):
        part = pq.ParquetFile(file).read()
        for key, _, value in (
            name.partition("=") for name in file.relative_to(directory).parts[:-1]
        ):
            if value and key not in part.column_names:
                cell = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
                part = part.append_column(key, pa.repeat(pa.scalar(cell, pa.string()), len(part)))
        parts.append(part)
    return convert_arrow_table(
        pa.concat_tables(parts, promote_options="permissive"), str(directory)
    )


def read_json_lines(data: bytes, source: str) -> Table:
    """Read one JSON object on each line, or one JSON array of objects."""
    records, is_array = {}, data.lstrip().startswith(b"[")
    row = 1
    try:
        for row, item in enumerate(json.loads(data) if is_array else data.splitlines(), 1):
            if is_array or item.strip():
                records[row] = dict((json.loads(item) if isinstance(item, bytes) else item).items())
    except (ValueError, AttributeError, RecursionError) as error:
        raise DataError(
            f"{source}, row {row} is not a JSON object on one line, or in one array of objects."
        ) from error
    frame = pd.DataFrame(list(records.values()), index=list(records), dtype=object)
    frame = convert_objects(frame.where(frame.notna(), None), has_integer_type=True)
    frame, originals = _with_nested_cells_as_text(frame.rename(columns=str.strip))
    return Table(frame, source, originals=originals)


def convert_objects(frame: pd.DataFrame, has_integer_type: bool = False) -> pd.DataFrame:
    """Give each column of Python objects the dtype that holds all its cells, if there is one.

    Without `has_integer_type`, as in a workbook, a float without a fraction is an integer.
    """
    columns = [_convert_column(cells.tolist(), has_integer_type) for _, cells in frame.items()]
    converted = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(len(frame)))
    return converted.set_axis(frame.index).set_axis(frame.columns, axis=1)


def _convert_column(cells: list[Any], has_integer_type: bool) -> pd.Series:
    if not has_integer_type:
        cells = [
            int(cell)
            if type(cell) is float and cell.is_integer() and abs(cell) <= MAX_EXACT_INTEGER
            else cell
            for cell in cells
        ]
    types = {type(cell) for cell in cells if cell not in (None, "")}
    if types <= {str}:
        return pd.Series(cells, dtype=TEXT)
    cells = [None if cell == "" else cell for cell in cells]
    largest = max((abs(cell) for cell in cells if type(cell) is int), default=0)
    if types == {int} and largest < 2**63:
        return pd.Series(cells, dtype="Int64")
    if types <= {int, float} and largest <= MAX_EXACT_INTEGER:
        return pd.Series(cells, dtype=float)
    if datetime in types and types <= {date, datetime}:
        return pd.Series(cells, dtype="datetime64[us]")
    if timedelta in types and types <= {time, timedelta}:
        durations = [pd.Timedelta(str(cell)) if type(cell) is time else cell for cell in cells]
        return pd.Series(durations, dtype="timedelta64[us]")
    if timedelta in types:  # beside words such as n/a
        cells = [cell.total_seconds() if type(cell) is timedelta else cell for cell in cells]
    return pd.Series(cells, dtype=object)


def format_cell(cell: object) -> str:
    """Return the text of a typed cell. Lists and records become JSON, and bytes become Base64."""
    if cell is None:
        return ""
    if type(cell) is float:
        return repr(cell).removesuffix(".0")
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(abs(cell), timedelta(minutes=1))
        sign, fraction = "-" * (cell < timedelta(0)), f".{seconds.microseconds:06}".rstrip(".0")
        return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds.seconds:02}{fraction}"
    if isinstance(cell, bytes | bytearray):
        return base64.b64encode(cell).decode()
    if isinstance(cell, NESTED_TYPES):
        return json.dumps(cell, default=convert_to_json, ensure_ascii=False)
    return str(cell)


def convert_to_json(value: object) -> Any:
    """Return what JSON can hold in place of `value`, as the `default` of `json.dumps`."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(value) if isinstance(value, set) else format_cell(value)


def convert_frame(data: Any, source: str) -> Table:
    """Convert `data` to a table with string column names. A meaningful index becomes a column."""
    if isinstance(data, pd.Series):
        data = data.to_frame("value" if data.name is None else data.name)
    if not isinstance(data, pd.DataFrame):
        try:
            native = nw.from_native(data, eager_only=True)
        except TypeError as error:
            raise DataError(
                f"Expected a pandas or Polars DataFrame or a path, received {type(data).__name__}."
            ) from error
        data = _with_exact_values(native.to_pandas(), native.to_arrow())
    frame: pd.DataFrame = data.reset_index(drop=True)
    frame.columns = pd.Index(
        " ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in data.columns
    )
    levels = [data.index.get_level_values(level) for level in range(data.index.nlevels)]
    named = {
        _get_level_name(level, place, len(levels)): level for place, level in enumerate(levels)
    }
    added = {
        name: level.total_seconds() if isinstance(level, pd.TimedeltaIndex) else level
        for name, level in named.items()
        if name and name not in frame.columns
    }
    frame = pd.concat([pd.DataFrame(added), frame], axis=1) if added else frame
    frame, originals = _with_nested_cells_as_text(frame)
    return Table(frame, source, indexes=tuple(added), originals=originals)


def _with_nested_cells_as_text(frame: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """Replace lists, records and bytes by text, which can be hashed. Also return the originals."""
    originals = {}
    for index, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "OSV" or isinstance(dtype, pd.StringDtype | pd.CategoricalDtype):
            continue
        column = frame.iloc[:, index]
        if any(issubclass(cell_type, NESTED_TYPES) for cell_type in set(map(type, column))):
            text = column.astype(object).map(format_cell, na_action="ignore")
            frame.isetitem(index, text.astype(TEXT).array)
            originals[str(column.name)] = column
    return frame, originals


def _with_exact_values(frame: pd.DataFrame, columns: pa.Table) -> pd.DataFrame:
    """pandas makes floats of integers that have gaps, in lists too, which would round long ids."""
    for name, column in zip(columns.column_names, columns.columns, strict=True):
        if name not in frame:
            continue
        if pa.types.is_integer(column.type) and column.null_count:
            dtype = pd.api.types.pandas_dtype(str(column.type).title().replace("Uint", "UInt"))
            frame[name] = dtype.__from_arrow__(column)  # type: ignore[union-attr]
        elif pa.types.is_nested(column.type):
            frame[name] = pd.Series(column.to_pylist(), frame.index, object)
    return frame


def _get_level_name(level: pd.Index, level_index: int, levels: int) -> str | None:
    """Return the column name for an index level, or None if it only numbers the rows."""
    if level.name is not None:
        return str(level.name)
    if isinstance(level, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return "time"
    if level_index < levels - 1 or level.dtype.kind not in "iu":
        return (
            "series"
            if level_index == 0 and levels > 1
            else f"index_{level_index}"
            if levels > 1
            else "index"
        )
    if levels > 1:
        return "step"
    sliced = isinstance(level, pd.RangeIndex) and level.step > 0  # as by frame[1900:2000]
    return "year" if not sliced and level.min() >= 1800 and level.max() <= 2100 else None
