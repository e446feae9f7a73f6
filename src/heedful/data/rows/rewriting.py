"""Returning a table in its input form, with cells replaced or columns added."""

from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise
from typing import Any, cast

import narwhals as nw
import numpy as np
import pandas as pd

from heedful.data.io.output_types import infer_types, restore_arrow_types
from heedful.data.io.typed_tables import convert_objects
from heedful.data.io.writer import EXCLUDED_ROWS_KEY, match_frame_type
from heedful.data.ragged import Flags, Floats
from heedful.data.rows.column_kinds import read_spellings
from heedful.data.rows.dataset import Rows
from heedful.data.tables.columns import Channels
from heedful.data.tables.table import Table
from heedful.errors import DataError


def replace_cells(
    rows: Rows, cells: Channels | Floats, changed: Flags, bounded: bool = True
) -> pd.DataFrame:
    """Return the table's frame with the decoded `cells` written where `changed` is true.

    Censored and infinite cells are never replaced. A changed cell that is NaN in `cells` becomes
    blank.
    """
    table, cells, changed = rows.table, rows.restore_order(cells), rows.restore_order(changed)
    frame = table.frame.copy(False)
    for index in np.flatnonzero(changed.any(0)).tolist():
        encoding, name = rows.schema.encodings[index], rows.get_column_name(index)
        is_changed = changed[:, index]
        if not encoding.categories:
            is_changed = is_changed & ~table.get_unusable_mask(name)
        is_blank = is_changed & np.isnan(cells[:, index])
        column, is_changed = frame[name].copy(), is_changed & ~is_blank
        if is_changed.any():
            values = encoding.decode(cells[is_changed, index], bounded)
            if encoding.categories:
                column, values = _convert_categories(table, name, column, values)
            else:
                column, values = _convert_numbers(table, name, column, values, encoding.decimals)
            column[is_changed] = values
        frame[name] = _make_nullable(column).mask(is_blank) if is_blank.any() else column
    return frame


def _convert_categories(
    table: Table, name: str, column: pd.Series, values: Any
) -> tuple[pd.Series, Any]:
    if isinstance(column.dtype, pd.StringDtype):
        return column, values
    is_first = ~column.duplicated()  # to recover the original objects, such as True
    originals_by_label = dict(
        zip(read_spellings(table, name)[is_first], column[is_first], strict=True)
    )
    return _unify_category_dtypes(
        column, np.array([originals_by_label.get(value, value) for value in values], dtype=object)
    )


def _convert_numbers(
    table: Table, name: str, column: pd.Series, values: Any, decimals: int | None
) -> tuple[pd.Series, Any]:
    if column.dtype.kind == "m":
        return column, pd.to_timedelta(values, "s").as_unit(column.dt.unit).array
    if pd.api.types.is_numeric_dtype(column):
        return _unify_numeric_dtypes(column, values)
    if pd.api.types.is_string_dtype(column.dropna()):
        return column, table.format_numbers(name, values, decimals).array
    example = next((cell for cell in column.dropna() if not isinstance(cell, str)), 0.0)
    return column, np.array(
        [_convert_to_object(value, example, decimals) for value in values], object
    )


def _make_nullable(column: pd.Series) -> pd.Series:
    return column.convert_dtypes() if column.dtype.kind in "iub" else column


def append_rows(rows: Rows, cells: Channels | Floats) -> Rows:
    """Return `rows` with `cells` appended, for `replace_cells` to write.

    Pass-through columns are blank in the new rows.
    """
    table, count = rows.table, len(rows) + len(cells)
    last_row = restore_rows(table.frame.iloc[-1:, :0], table).index[-1]
    index = table.frame.index.append(pd.RangeIndex(last_row + 1, last_row + 1 + len(cells)))
    frame = table.frame.reset_index(drop=True)
    extended = frame.iloc[np.arange(count) % len(rows)].reset_index(drop=True)
    for name in rows.schema.left_out if len(cells) else ():
        extended[name] = _make_nullable(frame[name]).reindex(range(count))
    for name in rows.measured:  # a copy of a censored cell could not be rewritten
        if (is_unusable := table.get_unusable_mask(name)).any():
            positions = np.append(np.arange(len(rows)), np.full(len(cells), is_unusable.argmin()))
            extended[name] = frame[name].array.take(positions)
    # A copied missing-value code is replaced at once, and must not count as a repeated one.
    codes = (*table.missing_values, "none")
    return replace(
        rows,
        table=replace(table, frame=extended.set_axis(index), missing_values=codes, notes=[]),
        cells=cast("Channels", np.concatenate([rows.cells, cells])),
        order=np.arange(count),
    )


def restore_rows(frame: pd.DataFrame, table: Table) -> pd.DataFrame:
    """Put the table's `excluded_rows` back into a result, by the row numbers in its index."""
    excluded = table.excluded_rows
    if excluded is None or excluded.empty:
        return frame
    starts = np.flatnonzero(np.diff(frame.index) < 0) + 1
    if len(starts):  # several copies of the table, such as the draws of an imputer
        edges = pairwise([0, *starts, len(frame)])
        return pd.concat(restore_rows(frame.iloc[start:stop], table) for start, stop in edges)
    index = frame.index.union(excluded.index)
    columns = {}
    for name, column in frame.items():
        column = _make_nullable(column).reindex(index)
        if name in excluded and len(cells := excluded[str(name)].dropna()):
            if not isinstance(column.dtype, pd.StringDtype) or cells.dtype == object:
                column = column.astype(object).where(column.notna(), None)
            column.loc[cells.index] = cells
            if column.dtype == object:
                column = convert_objects(column.to_frame()).iloc[:, 0]
        columns[name] = column
    return pd.DataFrame(columns, index)


def prepare_output(result: pd.DataFrame, rows: Rows | None, has_types: bool) -> pd.DataFrame:
    """Return `result` with the excluded rows of `rows`, and typed if the format `has_types`."""
    result = restore_rows(result, rows.table) if rows else result
    if not has_types:
        return result
    result = infer_output_types(result, rows)
    if rows:
        result = restore_arrow_types(result, rows.table)
        if (excluded := rows.table.excluded_rows) is not None:
            result.attrs[EXCLUDED_ROWS_KEY] = excluded.index.tolist()
    return result


def check_column_conflicts(frame: pd.DataFrame, added: Iterable[str]) -> None:
    if conflicts := [name for name in added if name in frame.columns]:
        raise DataError(f"The result has its own column {conflicts[0]!r}. Rename yours.")


def append_columns(frame: pd.DataFrame, added: dict[str, Any]) -> pd.DataFrame:
    check_column_conflicts(frame, added)
    return pd.concat([frame, pd.DataFrame(added, frame.index)], axis=1)


def convert_to_input_type(rows: Rows, frame: pd.DataFrame) -> Any:
    """Convert `frame` to the input's frame or array type, with its index, names and dtypes."""
    original, column_count = rows.given, len(rows.table.names)
    if original is None:
        return infer_output_types(restore_rows(frame, rows.table), rows).reset_index(drop=True)
    if isinstance(original, np.ndarray):
        return frame.to_numpy(original.dtype if original.dtype.kind == "f" else float)
    if not isinstance(original, pd.DataFrame):
        return _convert_to_native_frame(rows, frame)
    # Drop the columns read from the index.
    frame = frame.iloc[:, column_count - original.shape[1] :]
    result = frame.set_axis([*original.columns, *frame.columns[original.shape[1] :]], axis=1)
    return result if len(frame) > len(original) else result.set_axis(original.index)


def _convert_to_native_frame(rows: Rows, frame: pd.DataFrame) -> Any:
    """Copy pass-through columns from the input frame, and cast the others to its dtypes."""
    original = nw.from_native(rows.given, eager_only=True)
    passthrough = [name for name in rows.schema.left_out if len(frame) == len(original)]
    result = nw.from_native(
        match_frame_type(rows.given, frame.drop(columns=passthrough)), eager_only=True
    )
    columns = (
        original[n] if n in passthrough else nw.col(n).cast(dtype)
        for n, dtype in original.schema.items()
    )
    return result.with_columns(columns).select(list(frame.columns)).to_native()


def wrap_like_input(rows: Rows, frame: pd.DataFrame) -> Any:
    """Convert `frame`, which has one row per input row, to the input's frame or array type."""
    if isinstance(rows.given, np.ndarray):
        return frame.to_numpy()
    if isinstance(rows.given, pd.DataFrame):
        return frame.set_axis(rows.given.index)
    return match_frame_type(rows.given, frame)


def infer_output_types(frame: pd.DataFrame, rows: Rows | None) -> pd.DataFrame:
    return infer_types(frame, rows.table if rows else None, rows.measured if rows else [])


def _unify_numeric_dtypes(column: pd.Series, values: Any) -> tuple[pd.Series, Any]:
    """Return `column` and `values` in the column's dtype, or as floats if that is lossy."""
    dtype = np.dtype(getattr(column.dtype, "numpy_dtype", column.dtype))  # type: ignore[arg-type]
    if dtype.kind == "f" or (values.astype(dtype) == values).all():
        return column, values.astype(dtype)
    return column.astype(float), values


def _convert_to_object(value: float, example: object, decimals: int | None) -> object:
    if isinstance(example, Decimal):
        return Decimal(str(value)).quantize(example)
    return int(value) if isinstance(example, int) and decimals == 0 else float(value)


def _unify_category_dtypes(column: pd.Series, values: Any) -> tuple[pd.Series, Any]:
    """Return `column` and `values` in one dtype, adding categories or widening to object."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.add_categories(sorted(set(values) - set(column.cat.categories)))
    elif not set(values) <= set(column.unique()):
        column = column.astype(object)
    return column, pd.array(values, column.dtype)
