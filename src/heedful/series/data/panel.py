"""Conversion of a table to evenly spaced series, from which windows are built."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from heedful.data.ragged import Flags, Floats, Integers, Ragged
from heedful.data.records.aggregation import (
    aggregate_duplicates,
    format_timestamp,
    snap_timestamps,
    sort_records,
)
from heedful.data.records.extraction import read_records
from heedful.data.records.frequency_checks import (
    align_phases,
    check_mixed_frequencies,
    check_outlying_timestamps,
)
from heedful.data.records.layout import Layout, Records, SeriesOptions
from heedful.data.records.pivot_tables import remove_annual_rows
from heedful.data.records.resampling import count_slots, resample_records
from heedful.data.records.total_rows import describe_total_series
from heedful.data.tables.table import Table, format_list
from heedful.data.time.time_axis import DAY, TimeAxis
from heedful.data.time.time_columns import Times, Timestamps, write_times
from heedful.errors import DataError
from heedful.series.data.panel_axis import choose_axis, infer_absent, match_fitted_axis
from heedful.series.data.quality_checks import find_stuck_runs
from heedful.series.data.series_ends import classify_ends

MAX_PANEL_VALUES = 200_000_000  # in all series together, gaps included


@dataclass(frozen=True)
class PanelSchema:
    """The layout and time axis of a table. A fitted model reads new tables with it."""

    layout: Layout
    axis: TimeAxis
    absent: str

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> PanelSchema:
        layout, axis = (restore_tuples(saved[part]) for part in ("layout", "axis"))
        return cls(Layout(**layout), TimeAxis(**axis), saved["absent"])


def restore_tuples(saved: dict[str, Any]) -> dict[str, Any]:
    """Return `saved` with each list converted back to a tuple after JSON decoding."""
    return {
        name: tuple(value) if isinstance(value, list) else value for name, value in saved.items()
    }


class PanelSource(Protocol):
    """The tables that a panel was read from."""

    def load(self, horizon: int) -> Panel: ...

    def replace_future(self, future: Table | None) -> PanelSource: ...


@dataclass(frozen=True)
class Panel:
    """One series for each combination of ids and target, on a shared axis of time."""

    series: Ragged
    first: Integers  # the tick at which each series starts
    keys: pd.DataFrame  # the ids of each series
    targets: pd.Index  # the target of each series
    stale: Flags  # the series that stopped long before the others
    lag: Integers  # For a late series, the steps up to the common end, which are forecast too.
    offsets: Timestamps | None  # How far the timestamps of each series lie after the axis' ticks.
    reading: PanelSchema
    times: Times  # for its zone and conventions only
    inputs: pd.DataFrame  # the covariates, one row per step of `make_grid()`
    horizon: int
    row_axis: TimeAxis | None  # With `--every`, the slots of a period that a plan must cover.
    source: str
    notes: list[str]
    coverage: pd.DataFrame | None = None  # With `--every`, the known fraction of each input period.
    loader: PanelSource | None = None  # With covariates, rereads them for other plans or horizons.

    @property
    def last(self) -> Integers:
        return self.first + self.series.lengths - 1

    @property
    def steps_behind(self) -> Integers:
        """The steps from each series' end to the latest end. Zero if the axis unit is "steps"."""
        step_counts: Integers = (self.last.max() - self.last) * (self.reading.axis.unit != "steps")
        return step_counts

    def make_grid(self) -> Ragged:
        """Return an all-NaN Ragged in which each series is longer by `horizon`."""
        lengths = self.series.lengths + self.horizon
        return Ragged(np.broadcast_to(np.nan, lengths.sum()), lengths)

    def locate_steps(self) -> tuple[Integers, Integers]:
        """Return the series index and the tick of each step of `make_grid()`."""
        grid = self.make_grid()
        series_index = grid.get_series_indices()
        return series_index, self.first[series_index] + grid.get_positions()

    def get_period_bounds(self, ticks: Integers) -> tuple[Timestamps, Timestamps]:
        """Return the start and the end of the `--every` period at each of `ticks`."""
        starts, periods = (
            self.reading.axis.to_timestamps(ticks),
            replace(self.reading.axis, open=()),
        )
        return starts, periods.to_timestamps(periods.to_ticks(starts) + 1)

    def select_series(self, is_selected: Flags) -> Panel:
        """Return a panel of the selected series alone."""
        in_grid = np.repeat(is_selected, self.make_grid().lengths)
        values = self.series.values[np.repeat(is_selected, self.series.lengths)]
        return replace(
            self,
            series=Ragged(values, self.series.lengths[is_selected]),
            first=self.first[is_selected],
            keys=self.keys[is_selected].reset_index(drop=True),
            targets=self.targets[is_selected],
            stale=self.stale[is_selected],
            lag=self.lag[is_selected],
            offsets=None if self.offsets is None else self.offsets[is_selected],
            inputs=self.inputs[in_grid].reset_index(drop=True),
            coverage=None if self.coverage is None else self.coverage[in_grid],
            loader=None,
        )

    def get_series_name(self, series: int) -> str:
        target = [self.targets[series]] if len(self.reading.layout.targets) > 1 else []
        ids = [self.keys[name].iloc[series] for name in self.keys.columns]
        return " / ".join(map(str, ids + target)) or str(self.targets[series])

    def find_series(self, name: str) -> int:
        names = [self.get_series_name(series) for series in range(len(self.series))]
        if str(name) not in names:
            raise DataError(f"There is no series {name!r}, only {format_list(names)}.")
        return names.index(str(name))

    def rank_by_magnitude(self) -> Integers:
        """Return the indices of the non-stale series, by descending mean absolute value."""
        magnitudes = self.series.compute_means(np.abs(self.series.values), self.series.lengths)
        order = np.argsort(-magnitudes, kind="stable")
        return order[~self.stale[order]]

    def fingerprint(self) -> int:
        """Return a checksum of the values, the end ticks and the past covariates."""
        parts = [self.series.values, self.last]
        if not self.inputs.empty:
            past = self.inputs[~self.make_grid().mask_from(self.series.lengths)]
            parts.append(pd.util.hash_pandas_object(past, index=False).to_numpy())
        return sum(zlib.crc32(part.data) for part in parts)

    def get_local_times(self, ticks: Integers) -> Timestamps:
        """Return the local wall-clock time of each of `ticks`."""
        timestamps = self.reading.axis.to_timestamps(ticks)
        if not self.times.in_utc:
            return timestamps
        return (
            pd.DatetimeIndex(timestamps, tz="UTC")
            .tz_convert(self.times.zone)
            .tz_localize(None)
            .to_numpy()
        )

    def make_key_columns(self, series: Integers, ticks: Integers) -> dict[str, Any]:
        """Return the id and time columns for the given `series` and `ticks`."""
        roles = self.reading.layout.time or {"step": "step"}
        distinct, inverse = np.unique(ticks, return_inverse=True)
        timestamps = self.reading.axis.to_timestamps(distinct)
        if self.offsets is not None:
            offsets = self.offsets[series]
            offsets = offsets if offsets.dtype.kind == "m" else offsets.astype(timestamps.dtype)
            timestamps, inverse = np.unique(timestamps[inverse] + offsets, return_inverse=True)
        times = write_times(timestamps, roles, self.times)
        ids = {name: self.keys[name].array[series] for name in self.keys.columns}
        return ids | {name: values[inverse] for name, values in times.items()}

    def format_time(self, tick: int | np.integer, series: int | np.integer | None = None) -> str:
        """Format `tick` with the offset of `series`, or the largest offset if it is None."""
        timestamp = self.get_local_times(np.array([tick]))[0]
        if self.offsets is not None:
            timestamp += self.offsets.max() if series is None else self.offsets[series]
        return format_timestamp(timestamp)

    def describe(self) -> list[str]:
        """Return sentences that describe the inferred series, time axis and covariates."""
        layout, missing_count = self.reading.layout, int(np.isnan(self.series.values).sum())
        lines = [
            f"{len(self.series):,} series of {format_list(layout.targets, 10)}"
            + (f", by {format_list(layout.ids)}." if layout.ids else "."),
            f"Time from {layout.time_description}: {self.reading.axis.describe()}, "
            f"{self.format_time(self.first.min(), self.first.argmin())} "
            f"to {self.format_time(self.last.max())}"
            + (f", with {missing_count:,} missing." if missing_count else "."),
        ]
        kinds = {"known ahead": layout.known, "past only": layout.past, "static": layout.static}
        if covariates := [
            f"{format_list(names, 12)} ({kind})" for kind, names in kinds.items() if names
        ]:
            lines.append(f"Covariates: {'; '.join(covariates)}.")
        return [*lines, *layout.describe_left_out()]


def read_panel(
    table: Table,
    options: SeriesOptions,
    horizon: int,
    fitted: PanelSchema | None = None,
    future: Table | None = None,
) -> Panel:
    """Read the series in `table`. With a `fitted` schema, they must have its frequency."""
    notes, source = table.notes, table.source
    periods = None if options.every is None else TimeAxis.from_period(options.every)
    wall_clock = periods is not None and (periods.unit == "months" or periods.step >= DAY)
    table, fitted_layout = remove_annual_rows(table), fitted.layout if fitted else None
    layout, records = read_records(table, options, wall_clock, fitted_layout, future)
    is_counted = not (layout.time or layout.ids or layout.across)
    if is_counted and (with_gaps := table.with_blank_rows()) is not table:
        layout, records = read_records(with_gaps, options, wall_clock, layout, future)
    records = sort_records(records)
    check_outlying_timestamps(records, source, needs_grid=True)
    check_mixed_frequencies(records, source, periods)
    fitted_axis, offsets, resampled = fitted.axis if fitted else None, None, None
    if periods is None:
        records = aggregate_duplicates(
            snap_timestamps(records, notes), options.aggregate, source, notes
        )
        records, offsets = align_phases(records)
        axis = choose_axis(records, source, fitted_axis)
    else:
        resampled = resample_records(records, periods, options, source, notes)
        records = aggregate_duplicates(resampled.records, options.aggregate, source, notes)
        axis = periods.exclude_closed_slots(records.times.values)
        axis = match_fitted_axis(axis, records, source, fitted_axis)
    ticks = axis.to_ticks(records.times.values)
    absent = options.absent
    if not absent and resampled and options.aggregate == "sum":
        absent = "gap" if resampled.is_sampled else "zero"
    absent = absent or (fitted.absent if fitted else infer_absent(records, ticks, source))

    first, last, has_values = _find_tick_ranges(records, ticks)
    if not has_values.any():
        raise DataError(f"{source} has no values in {format_list(layout.targets)}.")
    groups, targets = np.nonzero(has_values)
    is_zero_filled = np.full(len(records.keys), absent == "zero")
    # A blank is not a zero.
    is_zero_filled[records.groups[ticks == last[has_values].max()]] = False
    if resampled:
        is_zero_filled &= ~resampled.has_stopped
    ends = classify_ends(
        axis,
        first[has_values],
        last[has_values],
        is_zero_filled[groups],
        bool(options.is_partition),
    )
    last[has_values] = ends.last
    series = _build_series(records, ticks, first, last, has_values, absent, source)
    panel = Panel(
        series=series,
        first=first[has_values],
        keys=records.keys.iloc[groups].reset_index(drop=True),
        targets=pd.Index(layout.targets)[targets],
        stale=ends.stale & (not options.include_stale),
        lag=ends.lag,
        offsets=None if offsets is None else offsets[groups],
        reading=PanelSchema(layout, axis, absent),
        times=replace(records.times, values=records.times.values[:0].copy()),
        inputs=pd.DataFrame(index=range(len(series.values) + horizon * len(series))),
        horizon=horizon,
        row_axis=resampled.row_axis if resampled else None,
        source=source,
        notes=notes,
    )
    if layout.covariates:
        panel = replace(panel, inputs=_build_covariate_grid(panel, records, ticks, groups))
    if layout.known and resampled:
        coverage = _measure_coverage(panel, resampled.row_axis, resampled.last_timestamps[groups])
        panel = replace(
            panel, coverage=panel.inputs[list(layout.known)].notna().mul(coverage, axis=0)
        )
    notes.extend(_describe_ends(panel, records, has_values))
    notes.extend(describe_total_series(records))

    def format_time(series_index: int, step: int) -> str:
        return panel.format_time(panel.first[series_index] + step, series_index)

    notes.extend(
        find_stuck_runs(
            series, min(axis.get_cycles(), default=1), panel.get_series_name, format_time
        )
    )
    return panel


def _measure_coverage(panel: Panel, row_axis: TimeAxis, last_timestamps: Timestamps) -> Floats:
    """For each step of the grid, return the fraction of its period up to its series' last row."""
    series_index, ticks = panel.locate_steps()
    starts, ends = panel.get_period_bounds(ticks)
    until = np.clip(last_timestamps[series_index] + np.timedelta64(1, "us"), starts, ends)
    return count_slots(row_axis, starts, until) / np.maximum(count_slots(row_axis, starts, ends), 1)


def _find_tick_ranges(records: Records, ticks: Integers) -> tuple[Integers, Integers, Flags]:
    """Return the first and last tick with a value, and whether any value exists.

    Each array has shape (groups, targets).
    """
    shape = len(records.keys), len(records.values)
    first, last = np.full(shape, ticks.max() + 1), np.full(shape, ticks.min() - 1)
    for target, values in enumerate(records.values.values()):
        known = np.flatnonzero(~np.isnan(values))
        edges = known.searchsorted(records.groups.searchsorted(np.arange(shape[0] + 1)))
        has_values = edges[1:] > edges[:-1]
        first[has_values, target] = ticks[known[edges[:-1][has_values]]]
        last[has_values, target] = ticks[known[edges[1:][has_values] - 1]]
    return first, last, last >= first


def _build_series(
    records: Records,
    ticks: Integers,
    first: Integers,
    last: Integers,
    has_values: Flags,
    absent: str,
    source: str,
) -> Ragged:
    lengths = (last - first + 1) * has_values
    if lengths.sum() > min(MAX_PANEL_VALUES, 1000 * len(ticks) * len(records.values)):
        raise DataError(
            f"{source} spans {lengths.sum():,} steps with {len(ticks):,} rows; the limits are "
            f"{MAX_PANEL_VALUES:,} steps and 1,000 to a row. Look "
            "for a mistyped time, or use longer "
            "periods with --every and --aggregate."
        )
    first_values = next(iter(records.values.values()))
    if (
        len(records.values) == 1
        and lengths.sum() == len(ticks)
        and not np.isnan(first_values).any()
    ):
        return Ragged(first_values.copy(), lengths[has_values])  # no gaps, so already contiguous
    starts = np.cumsum(lengths).reshape(lengths.shape) - lengths
    flat = np.full(lengths.sum(), 0.0 if absent == "zero" else np.nan)
    for target, values in enumerate(records.values.values()):
        positions = ticks - first[records.groups, target]
        is_in_range = (positions >= 0) & (positions < lengths[records.groups, target])
        flat[(positions + starts[records.groups, target])[is_in_range]] = values[is_in_range]
    return Ragged(flat, lengths[has_values])


def _build_covariate_grid(
    panel: Panel, records: Records, ticks: Integers, groups: Integers
) -> pd.DataFrame:
    """Return the covariates at each grid step. `groups` maps series to record groups."""
    series_indices, grid_ticks = panel.locate_steps()
    grid_keys = (
        groups[series_indices] * (span := int(np.ptp(ticks)) + panel.horizon + 1) + grid_ticks
    )
    inputs = records.inputs.set_axis(records.groups * span + ticks).reindex(grid_keys)
    for name in panel.reading.layout.static:
        by_group = records.inputs[name].groupby(records.groups)
        if (varies := by_group.nunique().to_numpy() > 1).any():
            raise DataError(
                f"{name!r} is --static, but changes within "
                f"{panel.get_series_name(int(varies[groups].argmax()))}. "
                "Pass it to --known or --past."
            )
        inputs[name] = by_group.first().reindex(groups[series_indices]).array
    return inputs.reset_index(drop=True)


def _describe_ends(panel: Panel, records: Records, has_values: Flags) -> Iterator[str]:
    """Yield warnings for series that are empty, stale, late, or that end before the others."""
    empty = [
        " / ".join(map(str, [*records.keys.iloc[group], list(records.values)[target]]))
        for group, target in np.argwhere(~has_values)[:6]
    ]
    if empty:
        empty_count = (~has_values).sum()
        yield f"{empty_count:,} series have no values and are left out: {format_list(empty)}."
    is_late = panel.lag > 0
    outcomes = {
        "stopped long before the rest, and are stale and not forecast without --include-stale": (
            panel.stale
        ),
        "end a little before the rest, and are forecast through the same last date": is_late,
        "end before the rest, and are forecast from their own ends": (
            (panel.steps_behind > 0) & ~panel.stale & ~is_late
        ),
    }
    for outcome, is_selected in outcomes.items():
        names = [
            f"{panel.get_series_name(index)} ({panel.format_time(panel.last[index], index)})"
            for index in np.flatnonzero(is_selected)[:5].tolist()
        ]
        if names:
            suffix = ", ..." if is_selected.sum() > len(names) else "."
            yield f"{is_selected.sum():,} series {outcome}: {', '.join(names)}{suffix}"
