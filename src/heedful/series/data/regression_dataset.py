"""Conversion of a table to time-ordered rows with features and an optional target value."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from heedful.data.ragged import Floats, Integers
from heedful.data.records.aggregation import (
    aggregate_duplicates,
    find_duplicate_times,
    sort_records,
)
from heedful.data.records.extraction import (
    MAX_INPUT_COLUMNS,
    get_exclusion_reason,
    read_inputs,
    read_records,
)
from heedful.data.records.frequency_checks import check_outlying_timestamps
from heedful.data.records.layout import Layout, Records, SeriesOptions
from heedful.data.records.resampling import resample_records
from heedful.data.tables.privacy import is_personal
from heedful.data.tables.table import TEXT, Names, Table, format_list
from heedful.data.time.time_axis import TimeAxis
from heedful.data.time.time_columns import write_times
from heedful.errors import DataError, OptionError


@dataclass(frozen=True)
class RegressionDataset:
    """The rows for a regression on series.

    `records` is sorted by series and time. `labels` and `order` are in the table's order.
    """

    records: Records
    layout: Layout  # its `past` columns are the features
    labels: pd.DataFrame  # the id and time cells of each row of the result
    order: Integers  # the record index of each row of `labels`
    source: str
    notes: list[str]

    @property
    def target(self) -> Floats:
        return self.records.values[self.layout.targets[0]]

    @property
    def ends(self) -> Integers:
        """The index of the last record of each series."""
        return np.flatnonzero(np.diff(self.records.groups, append=-1))

    def hash_records(self) -> Integers:
        """Return a hash of each record, with which a series that was seen before is recognized."""
        rows = self.records.inputs.assign(_time=self.records.times.values, _target=self.target)
        return np.asarray(pd.util.hash_pandas_object(rows, index=False) // 2**16, np.int64)

    def fingerprint(self) -> int:
        """Return a checksum that is equal for datasets with the same rows."""
        return zlib.crc32(self.hash_records().tobytes())

    def describe(self) -> list[str]:
        layout, labelled_count = self.layout, int((~np.isnan(self.target)).sum())
        by = f" in {len(self.ends):,} series, by {format_list(layout.ids)}" if layout.ids else ""
        return [
            f"{len(self.target):,} rows{by}, ordered by {layout.time_description}.",
            f"{labelled_count:,} have a value of {layout.targets[0]}. "
            f"It is predicted from {format_list(layout.past, 10)}.",
            *layout.describe_left_out(),
        ]


def read_regression_dataset(
    table: Table, options: SeriesOptions, features: Names, fitted: Layout | None
) -> RegressionDataset:
    """Read `table` for regression. A `fitted` layout requires its features, not its target."""
    if fitted:
        table = table.match_column_case(
            [*fitted.time.values(), *fitted.ids, *fitted.targets, *fitted.past]
        )
        if fitted.targets[0] not in table.names:
            table = replace(table, frame=table.frame.assign(**{fitted.targets[0]: np.nan}))
    elif len(table.resolve_columns(options.target, "--target")) != 1:
        raise OptionError(
            f"Name the one column to predict with --target. "
            f"{table.source} has {format_list(table.names, 12)}."
        )
    feature_names = (
        table.resolve_columns(fitted.past, "The model")
        if fitted
        else table.resolve_columns(features, "--features")
    )
    layout, records = read_records(
        table, replace(options, past=feature_names, layout="columns"), False, fitted
    )
    if not feature_names:
        reasons = {
            name: _get_feature_exclusion_reason(table, name) if reason == "not a target" else reason
            for name, reason in layout.left_out.items()
        }
        feature_names = [name for name, reason in reasons.items() if reason is None]
        records = records._replace(inputs=read_inputs(table, feature_names, None))
        categorical = tuple(name for name in feature_names if records.inputs[name].dtype == TEXT)
        left_out = {name: reason for name, reason in reasons.items() if reason}
        layout = replace(
            layout, past=tuple(feature_names), categorical=categorical, left_out=left_out
        )
    if not 0 < len(feature_names) <= MAX_INPUT_COLUMNS:
        raise DataError(
            f"{table.source} has {len(feature_names):,} columns to "
            "predict from, and there must be 1 to "
            f"{MAX_INPUT_COLUMNS}. Name them with --features."
        )

    records = sort_records(records)
    check_outlying_timestamps(records, table.source, needs_grid=False)
    if options.every is not None:
        axis = TimeAxis.from_period(options.every)
        records = resample_records(records, axis, options, table.source, table.notes).records
    if (
        options.every is None
        and options.aggregate is None
        and not find_duplicate_times(records).any()
    ):
        labels = table.frame[[*layout.ids, *layout.time.values()]].reset_index(drop=True)
        order = np.argsort(table.frame.index.get_indexer(records.rows))
    else:
        records = aggregate_duplicates(records, options.aggregate, table.source, table.notes)
        labels = records.keys.iloc[records.groups].reset_index(drop=True)
        timestamps = records.times.values
        is_integer = timestamps.dtype.kind == "f" and not (timestamps % 1).any()
        labels = labels.assign(
            **write_times(
                timestamps.astype(int) if is_integer else timestamps, layout.time, records.times
            )
        )
        order = np.arange(len(labels))
    return RegressionDataset(records, layout, labels, order, table.source, table.notes)


def _get_feature_exclusion_reason(table: Table, name: str) -> str | None:
    reason, cells = get_exclusion_reason(table, name, None), table.sample_cells(name)
    if reason == "text":
        if cells.nunique() > len(cells) / 5:
            return "free text"
        return "personal" if is_personal(name, table.read_labels(name).dropna()) else None
    if reason is None and cells.nunique() == 1 and table.frame[name].nunique() == 1:
        return "constant"
    return None if reason == "calendar" else reason
