"""Writing results in the format of a file extension, or as the input's data frame type."""

import gzip
import io
import json
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from math import isfinite
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter

from heedful.data.io.formulas import escape_formulas
from heedful.data.io.typed_tables import NESTED_TYPES, convert_to_json, format_cell
from heedful.errors import OutputError
from heedful.files import TABLE_SUFFIXES, PathLike, check_suffix, write_file_atomically

EXCLUDED_ROWS_KEY = "heedful.excluded_rows"  # in `DataFrame.attrs`, and in Parquet metadata
# Excel's limits. The header takes one row.
_MAX_SHEET_ROWS, _MAX_SHEET_COLUMNS, _MAX_CELL_LENGTH = 1_048_575, 16_384, 32_767
_MAX_SHEET_DIGITS = 15
_FIRST_SHEET_DATE = date(1900, 3, 1)  # Excel counts a 29 February 1900, so earlier dates are off.
_NUMBER_FORMATS = {
    datetime: "yyyy-mm-dd hh:mm:ss",
    date: "yyyy-mm-dd",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}


def check_output_capacity(
    path: PathLike | None,
    frame: pd.DataFrame | None = None,
    *,
    row_count: int = 0,
    column_count: int = 0,
) -> None:
    """Raise `OutputError` if the format of `path` cannot hold the result. Call it before training.

    The result has the cells of `frame`, and at least `row_count` rows and `column_count` columns.
    """
    if path is None or not str(path).lower().endswith(".xlsx"):
        return
    frame = pd.DataFrame() if frame is None else frame
    advice = "Write .csv or .parquet."
    for count, limit, noun in (
        (max(row_count, len(frame)), _MAX_SHEET_ROWS, "rows"),
        (max(column_count, frame.shape[1]), _MAX_SHEET_COLUMNS, "columns"),
    ):
        if count > limit:
            raise OutputError(f"{count:,} {noun} do not fit on a sheet of {path}. {advice}")
    for name, column in frame.items():
        if column.dtype.kind in "iufbmM":
            continue
        lengths = _format_objects(column).astype("string").str.len().fillna(0).to_numpy(int)
        if lengths.max(initial=0) > _MAX_CELL_LENGTH:
            raise OutputError(
                f"Column {name!r}, row {frame.index[int(lengths.argmax())]} has {lengths.max():,} "
                f"characters, and a cell of {path} holds at most {_MAX_CELL_LENGTH:,}. {advice}"
            )


def write_table(frame: pd.DataFrame, path: PathLike) -> None:
    suffix = check_suffix(path, TABLE_SUFFIXES).removesuffix(".gz")
    check_output_capacity(path, frame)
    with write_file_atomically(path) as temporary_path:
        if suffix == ".parquet":
            pq.write_table(_convert_to_arrow(frame), temporary_path)
        elif suffix == ".xlsx":
            temporary_path.write_bytes(_build_workbook(frame))
        elif suffix == ".jsonl":
            with (gzip.open if temporary_path.suffix.lower() == ".gz" else open)(
                temporary_path, "wt", encoding="utf-8"
            ) as stream:
                stream.writelines(
                    json.dumps(row, default=convert_to_json) + "\n"
                    for row in convert_to_records(frame)
                )
        else:
            separator = "\t" if suffix == ".tsv" else ","
            escape_frame_formulas(frame).to_csv(
                temporary_path, sep=separator, index=False, encoding="utf-8"
            )


def escape_frame_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with names and cells escaped against spreadsheet formula injection."""
    frame = frame.copy(False)
    for index, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "iufbM":
            text = _format_objects(frame.iloc[:, index]).astype("string")
            frame.isetitem(index, (text if dtype.kind == "m" else escape_formulas(text)).array)
    return frame.set_axis(escape_formulas(frame.columns.to_series()).tolist(), axis=1)


def convert_to_records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """Return JSON-compatible rows. pandas' writer would round values near 1e-9 too much."""
    cells = format_date_columns(frame).astype(object).where(frame.notna(), None)
    for index, dtype in enumerate(frame.dtypes):
        column = frame.iloc[:, index]
        if dtype.kind == "f":
            is_json_compatible = not column.abs().eq(float("inf")).any()
        else:
            is_json_compatible = dtype.kind in "iubM" or isinstance(dtype, pd.StringDtype)
        if not is_json_compatible:
            values = list(map(_convert_to_json_cell, _list_cells(column)))
            cells.isetitem(index, pd.Series(values, cells.index, object))  # type: ignore[arg-type]
    return cells.to_dict("records")


def format_date_columns(
    frame: pd.DataFrame, dtypes: Any = ("datetime", "datetimetz")
) -> pd.DataFrame:
    return frame.astype(dict.fromkeys(frame.select_dtypes(dtypes).columns, str))


def match_frame_type(original: Any, result: pd.DataFrame) -> Any:
    """Convert `result` to the frame library of `original`, with its date column types."""
    native = nw.from_native(original, eager_only=True, pass_through=True)
    if not isinstance(native, nw.DataFrame) or isinstance(original, pd.DataFrame):
        return result
    table = pa.Table.from_pandas(result, preserve_index=False)
    frame = nw.from_arrow(table, backend=native.implementation)
    dates = [name for name in frame.columns if native.schema.get(name) in (nw.Date, nw.Datetime)]
    return frame.with_columns(nw.col(name).cast(native.schema[name]) for name in dates).to_native()


def _format_objects(column: pd.Series) -> pd.Series:
    """Return the column with lists, bytes and durations as text, which `str` would abbreviate."""
    if isinstance(column.dtype, pd.StringDtype) or pd.api.types.infer_dtype(column) == "string":
        return column
    cells = [
        format_cell(cell) if isinstance(cell, (*NESTED_TYPES, timedelta)) else cell
        for cell in _list_cells(column)
    ]
    return pd.Series(cells, column.index, object)


def _list_cells(column: pd.Series) -> list[Any]:
    """Return the cells as Python objects, with None for a missing one."""
    if isinstance(column.dtype, pd.ArrowDtype):
        return pa.array(column).to_pylist()  # type: ignore[no-any-return]
    return column.astype(object).where(column.notna(), None).tolist()


def _convert_to_json_cell(cell: object) -> object:
    if isinstance(cell, float):
        return cell if isfinite(cell) else str(cell)  # JSON has no infinity
    if isinstance(cell, Decimal) and Decimal(repr(float(cell))) == cell:
        return float(cell)
    if isinstance(cell, list | tuple):
        return list(map(_convert_to_json_cell, cell))
    if isinstance(cell, dict):
        return {key: _convert_to_json_cell(value) for key, value in cell.items()}
    return cell if cell is None or isinstance(cell, str | int) else convert_to_json(cell)


def _convert_to_arrow(frame: pd.DataFrame) -> pa.Table:
    """A column of mixed types becomes text, because a Parquet column has one type.

    If only excluded rows, such as units, hold the text, it moves to the column's metadata instead.
    """
    frame, arrays, metadata = frame.copy(False), {}, {}
    is_excluded = frame.index.isin(frame.attrs.pop(EXCLUDED_ROWS_KEY, []))
    for index, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_object_dtype(dtype) and not isinstance(dtype, pd.ArrowDtype):
            continue
        column = frame.iloc[:, index]
        array = _infer_array(column)
        if array is None and is_excluded.any():
            is_moved = is_excluded & np.array([isinstance(cell, str) for cell in column])
            if (array := _infer_array(column.mask(is_moved, None))) is not None:
                moved = {row: column.iloc[row] for row in np.flatnonzero(is_moved).tolist()}
                metadata[index] = {EXCLUDED_ROWS_KEY: json.dumps(moved, ensure_ascii=False)}
        if array is None:
            cells = [cell if cell is None else format_cell(cell) for cell in _list_cells(column)]
            array = pa.array(cells, pa.string())
        arrays[index] = array
        # pandas cannot read back the metadata that it writes for Arrow lists and decimals.
        frame.isetitem(index, pd.Series(None, frame.index, object))  # type: ignore[arg-type]
    table = pa.Table.from_pandas(frame, preserve_index=False)
    for index, array in arrays.items():
        field = pa.field(table.column_names[index], array.type, metadata=metadata.get(index))
        table = table.set_column(index, field, array)
    return table


def _infer_array(column: pd.Series) -> pa.Array | None:
    """Return None if no Arrow type holds all the cells."""
    with suppress(pa.ArrowException, OverflowError):
        return pa.array(column, from_pandas=True)
    return None


def _build_workbook(frame: pd.DataFrame) -> bytes:
    """Return `frame` as .xlsx bytes, built in memory so that a full disk fails one write."""
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.set_column(0, len(frame.columns) - 1, 18)
        formats = {
            cell_type: workbook.add_format({"num_format": number_format})
            for cell_type, number_format in _NUMBER_FORMATS.items()
        }
        for index, (name, column) in enumerate(frame.items()):
            for row, cell in enumerate([str(name), *_list_cells(column)]):
                if cell is None:
                    continue
                if not _fits_sheet_type(cell):  # `write` would take {=A1} for a formula
                    sheet.write_string(row, index, format_cell(cell))
                elif cell_type := next(
                    (candidate for candidate in formats if isinstance(cell, candidate)), None
                ):
                    sheet.write_datetime(row, index, cell, formats[cell_type])
                else:
                    sheet.write(row, index, cell)
    return stream.getvalue()


def _fits_sheet_type(cell: object) -> bool:
    """Whether Excel holds `cell` unchanged as a number, flag or date, and not only as text."""
    match cell:
        case float():
            return isfinite(cell)
        case int():
            return bool(abs(cell) < 10**_MAX_SHEET_DIGITS)
        case Decimal():
            return cell.is_finite() and len(cell.normalize().as_tuple().digits) <= _MAX_SHEET_DIGITS
        case datetime():
            return cell.tzinfo is None and cell.date() >= _FIRST_SHEET_DATE
        case date():
            return cell >= _FIRST_SHEET_DATE
        case time():
            return cell.tzinfo is None
        case _:
            return isinstance(cell, timedelta)
