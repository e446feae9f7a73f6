"""A table as a numeric matrix, for the models that learn all of its columns jointly."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from heedful.data.ragged import Flags, Floats, Integers
from heedful.data.records.extraction import resolve_present_columns
from heedful.data.records.ids import find_id_columns, number_series
from heedful.data.records.layout import SeriesOptions, describe_left_out
from heedful.data.rows.column_kinds import (
    CATEGORIES,
    NUMBERS,
    KindInference,
    KindOptions,
    match_widths,
    read_categories,
    read_spellings,
)
from heedful.data.rows.column_selection import (
    IGNORED,
    check_column_count,
    check_fitted_kinds,
    check_width,
    get_fitted_kinds,
    infer_kinds,
)
from heedful.data.rows.scaling import MIN_PIXEL_COLUMNS, fit_numbers, standardize
from heedful.data.tables.columns import UNKNOWN, Channels, Encoding
from heedful.data.tables.table import Table, format_list
from heedful.data.time.calendar import encode_calendar, select_calendar_cycles
from heedful.data.time.time_axis import TimeAxis
from heedful.data.time.time_columns import Roles, Timestamps, assign_roles, read_times
from heedful.errors import DataError, OptionError

__all__ = ["MIN_PIXEL_COLUMNS", "Rows", "Schema", "read_rows"]

_MAX_PAUSE_STEPS = 10  # rows further apart are not neighbours. A weekend in daily rows is 3


@dataclass(frozen=True)
class Schema:
    """The encodings and roles of a table's columns, as a fitted model stores them."""

    encodings: tuple[Encoding, ...]
    left_out: dict[str, str]  # column name -> reason for exclusion
    time: Roles = field(default_factory=dict)
    ids: tuple[str, ...] = ()
    cycles: tuple[str, ...] = ()
    label: str = ""  # the class column, which is categorical even if it is numeric

    @property
    def names(self) -> list[str]:
        return [encoding.name for encoding in self.encodings]

    @property
    def numeric(self) -> Flags:
        return np.array([not encoding.categories for encoding in self.encodings])

    @property
    def width(self) -> int:
        """The number of channels in a row: one per numeric column, and one per category."""
        return sum(encoding.width for encoding in self.encodings)

    def has_same_columns(self, other: Schema) -> bool:
        """Whether the two differ at most in the scales and levels of their numbers."""
        return (self.time, self.ids) == (other.time, other.ids) and [
            (encoding.name, encoding.categories, encoding.case_sensitive)
            for encoding in self.encodings
        ] == [
            (encoding.name, encoding.categories, encoding.case_sensitive)
            for encoding in other.encodings
        ]

    def get_standardized_levels(self) -> list[list[float]]:
        """Return each column's levels as z-scores, or its category codes."""
        return [
            [(level - encoding.centre) / encoding.scale for level in encoding.levels]
            or list(range(encoding.width))
            for encoding in self.encodings
        ]

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        encodings = tuple(map(Encoding.from_dict, saved["encodings"]))
        ids, cycles = tuple(saved["ids"]), tuple(saved["cycles"])
        return cls(encodings, saved["left_out"], saved["time"], ids, cycles, saved["label"])


@dataclass(frozen=True)
class Rows:
    """The encoded cells of a table.

    With a time column, `cells` is sorted by series and time. Otherwise it has the order of `table`.
    """

    table: Table
    schema: Schema
    cells: Channels  # (rows, columns) of z-scores and category codes, NaN where missing
    order: Integers  # the index in `table` of each row of `cells`
    series: Integers | None = None
    timestamps: Timestamps | None = None
    given: Any = None  # the input frame or array; None for a file
    values: Floats = field(kw_only=True)  # `cells` in the table's units

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def source(self) -> str:
        return self.table.source

    @property
    def notes(self) -> list[str]:
        return self.table.notes

    @property
    def measured(self) -> list[str]:
        """The names in `table` of the numeric columns."""
        return [self.get_column_name(at) for at in np.flatnonzero(self.schema.numeric).tolist()]

    @cached_property
    def elapsed(self) -> Floats:
        """Each log row's time since the earliest, in median steps within a series."""
        assert self.timestamps is not None
        assert self.series is not None
        offsets = (self.timestamps - self.timestamps.min()).astype(float)
        steps = np.diff(offsets)[np.diff(self.series) == 0]
        return np.asarray(offsets / (np.median(steps[steps > 0]) if steps.any() else 1.0))

    @cached_property
    def segments(self) -> Integers:
        """For each log row, a number that rises at each new series and each long pause."""
        assert self.series is not None
        is_break = (np.diff(self.series) != 0) | (np.diff(self.elapsed) > _MAX_PAUSE_STEPS)
        return np.append(0, is_break.cumsum())

    def select(self, indices: Integers) -> Self:
        """Return the rows of `cells` at the ascending `indices`."""
        table_rows, order = np.unique(self.order[indices], return_inverse=True)
        return replace(
            self,
            table=replace(self.table, frame=self.table.frame.iloc[table_rows]),
            cells=self.cells[indices],
            values=self.values[indices],
            order=order,
            series=None if self.series is None else self.series[indices],
            timestamps=None if self.timestamps is None else self.timestamps[indices],
            given=None,
        )

    def rescale(self, encodings: tuple[Encoding, ...]) -> Self:
        """Return the rows under `encodings`, which must have the same categories."""
        schema = replace(self.schema, encodings=encodings)
        return replace(self, schema=schema, cells=standardize(self.values, encodings))

    def fit_scales(self, is_training: Flags) -> Self:
        """Return the rows with scales and levels from only the cells where `is_training`."""
        is_training = np.broadcast_to(is_training, self.cells.shape)
        return self.rescale(fit_numbers(self.schema.encodings, self.values, is_training))

    def get_column_name(self, column_index: int) -> str:
        """Return the name in `table` of column `column_index` of `cells`."""
        return str(self.table.find_column(self.schema.encodings[column_index].name))

    def restore_order(self, values: Any) -> Any:
        """Reorder `values` from the row order of `cells` to the row order of `table`."""
        return values if self.series is None else values[np.argsort(self.order)]

    def compute_calendar_channels(self) -> Channels:
        assert self.timestamps is not None
        if not self.schema.cycles:
            return np.empty((len(self), 0), np.float32)
        return encode_calendar(self.schema.cycles, self.timestamps)

    def describe(self) -> list[str]:
        schema, numeric_count = self.schema, int(self.schema.numeric.sum())
        ordered = f", ordered by {format_list(schema.time.values())}" if schema.time else ""
        within = f" within each {format_list(schema.ids)}" if schema.ids else ""
        features = [encoding for encoding in schema.encodings if encoding.name != schema.label]
        codes = [encoding.name for encoding in features if "".join(encoding.categories).isdecimal()]
        return [
            f"{len(self):,} rows{ordered}{within}. Columns: {numeric_count} of numbers, "
            f"{len(schema.encodings) - numeric_count} of categories. "
            f"Missing cells: {np.isnan(self.cells).sum():,}.",
            *[f"Codes, read as categories: {format_list(codes, 12)}."] * bool(codes),
            *describe_left_out(schema.left_out, "Passed through untouched"),
        ]


def read_rows(
    table: Table,
    options: SeriesOptions,
    fitted: Schema | None,
    is_array: bool,
    label: str = "",
    kinds: KindOptions | None = None,
) -> Rows:
    """Encode `table` with the `fitted` schema, or infer a schema if it is None.

    If `is_array`, all columns are numeric unless `kinds` says otherwise.
    """
    kinds = kinds or KindOptions()
    if not fitted:
        check_width(table, options)
    roles, ids, timestamps = _read_time_and_ids(table, options, fitted)
    table = table if roles else table.with_blank_rows()
    candidates = [name for name in table.names if name not in {*roles.values(), *ids}]
    if fitted:
        ignored = [name for name in resolve_present_columns(table, options.ignore) if name != label]
        column_kinds = get_fitted_kinds(
            table, candidates, ignored, fitted.encodings, fitted.left_out
        )
        check_fitted_kinds(column_kinds, kinds.resolve(table))
    else:
        explicit_kinds = kinds.resolve(table)
        explicit_kinds |= dict.fromkeys(table.resolve_columns(options.ignore, "--ignore"), IGNORED)
        explicit_kinds |= {label: CATEGORIES} if label else {}
        column_kinds = infer_kinds(
            table, candidates, explicit_kinds, is_array, bool(roles), kinds.prefers_identifiers
        )
    names = [name for name, kind in column_kinds.items() if kind in (NUMBERS, CATEGORIES)]
    left_out = {
        name: kind for name, kind in column_kinds.items() if kind not in (NUMBERS, CATEGORIES)
    }
    check_column_count(table, len(names), left_out)

    values, encodings = np.empty((len(table.frame), len(names)), order="F"), []
    inference = KindInference(table, names)
    for index, name in enumerate(names):
        if fitted:
            encoding = fitted.encodings[index]
            values[:, index] = _read_values(table, name, encoding)
        elif column_kinds[name] == NUMBERS:
            encoding, values[:, index] = Encoding(name), table.numbers(name)
        else:
            encoding, values[:, index] = _fit_categories(table, name, kinds, inference)
        if not fitted and np.isnan(values[:, index]).all():
            raise DataError(f"{table.source}, column {name!r} has no values. Pass it to --ignore.")
        encodings.append(encoding)
    if empty := format_list(name for name, reason in left_out.items() if reason == "empty"):
        table.notes.append(f"{table.source}: nothing can be learned of {empty}, which is empty.")
    if restored := {
        name: original for name, original in table.originals.items() if name in left_out
    }:
        table = replace(table, frame=table.frame.assign(**restored))

    schema = Schema(
        fitted.encodings if fitted else fit_numbers(tuple(encodings), values),
        left_out,
        roles,
        tuple(ids),
        label=fitted.label if fitted else label,
    )
    series, order = None, np.arange(len(values))
    if timestamps is not None:
        series = number_series(table, ids, timestamps)[1]
        order = np.lexsort((timestamps, series))
        schema = replace(schema, cycles=fitted.cycles if fitted else _infer_cycles(timestamps))
        values, series, timestamps = values[order], series[order], timestamps[order]
    cells = standardize(values, schema.encodings)
    return Rows(table, schema, cells, order, series, timestamps, values=values)


def _fit_categories(
    table: Table, name: str, kinds: KindOptions, inference: KindInference
) -> tuple[Encoding, Floats]:
    case_sensitive = kinds.case_sensitive
    if case_sensitive is None:
        case_sensitive = inference.is_case_sensitive(name)
    column = read_categories(table, name, case_sensitive)
    encoding = Encoding.from_categories(name, column, read_spellings(table, name), case_sensitive)
    return encoding, _encode_categories(table, name, column, encoding)


def _read_values(table: Table, name: str, encoding: Encoding) -> Floats:
    if not encoding.categories:
        return table.numbers(name)
    column = read_categories(table, name, encoding.case_sensitive)
    column = column.where(
        column.isin(encoding.categories), match_widths(column, encoding.categories)
    )
    return _encode_categories(table, name, column, encoding)


def _encode_categories(table: Table, name: str, column: pd.Series, encoding: Encoding) -> Floats:
    codes = encoding.encode_cells(column) if encoding.categories else np.full(len(column), np.nan)
    if (is_unknown := codes == UNKNOWN).any():
        table.notes.append(
            f"{name!r} has categories that the model does not know, such as "
            f"{column[is_unknown].iloc[0]!r}, in {is_unknown.sum():,} of its rows."
        )
    return codes


def _read_time_and_ids(
    table: Table, options: SeriesOptions, fitted: Schema | None
) -> tuple[Roles, list[str], Timestamps | None]:
    """Return the time roles, the id columns and the timestamp of each row.

    Without a time column, return `({}, [], None)`.
    """
    if options.time_column == "none" and not table.find_column("none"):
        options = replace(options, time_column=None)
    if fitted and options.time_column and not fitted.time:
        raise OptionError("This model was trained without --time-column. Train a new one with it.")
    time_columns = options.time_column or (list(fitted.time.values()) if fitted else None)
    if not time_columns:
        if options.id_column:
            raise OptionError("--id-column tells series apart, and needs a --time-column.")
        return {}, [], None
    roles = assign_roles(table, table.resolve_columns(time_columns, "--time-column"))
    timestamps = read_times(table, roles, options.date_order).values
    if options.id_column or fitted:
        id_columns = options.id_column or (fitted.ids if fitted else ())
        return (
            roles,
            [] if id_columns == "none" else table.resolve_columns(id_columns, "--id-column"),
            timestamps,
        )
    used_columns = {*roles.values(), *resolve_present_columns(table, options.ignore)}
    candidates = [name for name in table.names if name not in used_columns]
    return roles, find_id_columns(table, candidates, timestamps, pooled=False), timestamps


def _infer_cycles(timestamps: Timestamps) -> tuple[str, ...]:
    gaps = np.diff(np.unique(timestamps))
    if timestamps.dtype.kind != "M" or not len(gaps):
        return ()
    return select_calendar_cycles(
        TimeAxis("time", float(np.median(gaps.astype(np.int64)))), timestamps
    )
