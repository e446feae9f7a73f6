"""Giving columns their types in the output formats that have types."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from heedful.data.tables.numbers import has_significant_zeros, parse_plain_numbers
from heedful.data.tables.table import TEXT, Table
from heedful.errors import DataError

_NUMBER = r"(-?((0|[1-9]\d{0,14})(\.\d+)?([eE][+-]?\d\d?)?|inf))?"
_SAME_AS_NUMBER = r"(0|-?[1-9]\d{0,14}|-?(0|[1-9]\d{0,7})\.\d{0,7}[1-9])?"  # unlike 1.10 and 2E4
_IDENTIFIER = r"0\d+|-?\d{16,}"  # would lose digits as a float
_TIMESTAMP = r"(\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?)?"


def infer_types(frame: pd.DataFrame, table: Table | None, measured: list[str]) -> pd.DataFrame:
    """Convert the text of a delimited file to numbers, timestamps or flags, where nothing is lost.

    Only the `measured` columns may lose their spelling, such as a decimal comma.
    """
    if table and not table.is_delimited:
        return frame
    frame, measured_names = frame.copy(False), set(measured)
    is_data = np.ones(len(frame), bool)
    if table and table.excluded_rows is not None:
        is_data = ~frame.index.isin(table.excluded_rows.index)
    for name in frame.columns[frame.dtypes == TEXT]:
        text, source = frame[name].fillna(""), table if name in measured_names else None
        if (column := _convert_text(text, source)) is not None:
            frame[name] = column
        elif not is_data.all() and (column := _convert_text(text[is_data], source)) is not None:
            cells = text.to_numpy(object, copy=True)  # such as a unit above its numbers
            cells[is_data] = column.astype(object)
            frame[name] = pd.Series(cells, frame.index, object)
    return frame


def restore_arrow_types(frame: pd.DataFrame, table: Table) -> pd.DataFrame:
    """Give columns of objects, such as decimals and lists, the types of their Parquet source."""
    frame = frame.copy(False)
    for name in frame.columns[frame.dtypes == np.dtype(object)]:
        if name in table.arrow_types:
            with suppress(pa.ArrowException):  # a new value does not fit, so the type is inferred
                # `from_pandas` would turn NaN inside a list into null.
                objects = frame[name].where(frame[name].notna(), None).tolist()
                cells = pa.array(objects, table.arrow_types[name])
                frame[name] = pd.arrays.ArrowExtensionArray(cells)
    return frame


def _convert_text(text: pd.Series, table: Table | None) -> pd.Series | None:
    """Return None if the column must stay text. `table` is given for a column of measurements."""
    if (is_blank := text == "").all():
        return None
    if table and has_significant_zeros(text):
        table = None
    text = text.str.strip() if table else text
    is_plain = text.str.fullmatch(_NUMBER if table else _SAME_AS_NUMBER).all()
    if is_plain and not (table and _has_thousands_points(text, table)):
        is_integer = not text.str.contains("[.eEi]").any()
        return pd.Series(parse_plain_numbers(text), text.index, "Int64" if is_integer else float)
    if table and not text.str.fullmatch(_IDENTIFIER).any():
        return _convert_measurements(text, table)
    if text.isin(["True", "False", ""]).all():
        return (text == "True").astype("boolean").mask(is_blank)
    if text.str.fullmatch(_TIMESTAMP).all():
        timestamps = pd.to_datetime(text, format="ISO8601", errors="coerce")
        return timestamps if (timestamps.notna() | is_blank).all() else None
    return None


def _has_thousands_points(text: pd.Series, table: Table) -> bool:
    return (
        bool(text.str.contains(".", regex=False).any())
        and table.get_decimal_mark(str(text.name)) == ","
    )


def _convert_measurements(text: pd.Series, table: Table) -> pd.Series | None:
    """Decimal commas and words for a gap can be dropped, but no unit, flag, limit or code."""
    name = str(text.name)
    codes = (*table.missing_values, "none")
    column = replace(
        table,
        frame=text.to_frame(),
        decimal=table.get_decimal_mark(name),
        missing_values=codes,
        notes=[],
    )
    try:
        values, is_blank = column.numbers(name), column.get_blank_mask(name)
    except DataError:
        return None
    is_bare = text.str.fullmatch(r"[-+\d.,eE ]*") & ~np.isnan(values)
    return pd.Series(values, text.index) if (is_bare | is_blank).all() else None
