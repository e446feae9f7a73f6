"""Resample records into the periods of `--every`, and detect the periods that are incomplete."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from heedful.data.ragged import Flags, Floats, Integers
from heedful.data.records.aggregation import format_series, format_timestamp
from heedful.data.records.frequency_checks import MIN_REGULAR_FRACTION, describe_sampling
from heedful.data.records.layout import Records, SeriesOptions
from heedful.data.tables.table import format_list
from heedful.data.time.time_axis import DAY, HOUR, TimeAxis, infer_axis
from heedful.data.time.time_columns import Timestamps
from heedful.errors import DataError, OptionError

_MAX_MISSING_FRACTION = 0.25  # Above one business day of a week, and 4 weeks against 5 in a month.
_CLOCK_CHANGE_FRACTION = 0.05  # A day of 23 hours is complete.
_MIN_TRANSACTION_COUNT = 20  # Fewer rows do not show how long a series can be idle.
_STOPPED_GAP_FACTOR = 3  # A series that is idle this many times its longest gap has stopped.
_EDGE_TOLERANCE = 0.02  # Of a period. Less than one day of a month.


class Resampled(NamedTuple):
    records: Records  # Each is at the start of its period. Incomplete periods have NaN values.
    is_sampled: bool  # Whether rows are regular readings, so that an absent row is unknown.
    has_stopped: Flags  # For each series, whether its transactions stop before the table's end.
    row_axis: TimeAxis  # The slots of a period that a plan must cover.
    last_timestamps: Timestamps  # For each series, the original time of its last record.


def resample_records(
    records: Records, axis: TimeAxis, options: SeriesOptions, source: str, notes: list[str]
) -> Resampled:
    """Move each of the sorted `records` to the start of its period on `axis`."""
    timestamps = records.times.values
    if timestamps.dtype.kind != "M":
        raise OptionError("--every needs dates or times. Name their column with --time-column.")
    ticks = axis.to_ticks(timestamps)
    sampling = describe_sampling(records)
    is_regular = (sampling["regular_fraction"] >= MIN_REGULAR_FRACTION).to_numpy()
    is_regular_table = bool(is_regular[records.groups].mean() > 0.9)
    is_sampled = options.absent != "zero" and (
        is_regular_table and (options.absent == "gap" or not _may_omit_zeros(records, sampling))
    )

    is_checked = is_sampled & is_regular if options.absent != "zero" else None
    is_partial, has_stopped = _find_partial_rows(records, axis, ticks, sampling, is_checked, notes)
    values = {name: np.where(is_partial, np.nan, column) for name, column in records.values.items()}
    if options.aggregate == "sum" and options.absent != "zero" and is_regular.any():
        row_share = _get_row_fraction(records, axis, ticks) if is_sampled else np.ones(len(ticks))
        is_subdaily = (sampling["median_gap"] < DAY).to_numpy()[records.groups]
        for name, column in values.items():
            scale = _get_sum_scale(records, ticks, column, row_share, is_subdaily)
            scale[~is_regular[records.groups] | np.isnan(column)] = 1
            values[name] = column * scale
            if np.isnan(values[name]).all() and not np.isnan(column).all():
                raise DataError(
                    f"In {source}, over {_MAX_MISSING_FRACTION:.0%} of {name!r} is missing in "
                    "every period, so no sum is known. Pass --absent zero if a blank means zero, "
                    "or use --aggregate mean."
                )
            outcomes = {"left out": np.isnan(scale), "scaled up to a full period": scale > 1}
            notes.extend(
                f"Sums of {name!r} with missing readings are {outcome}: "
                f"{_format_periods(records, axis, ticks, rows)}. If those readings are zero, pass "
                "--absent zero."
                for outcome, rows in outcomes.items()
                if rows.any()
            )
    return Resampled(
        records._replace(
            times=replace(records.times, values=axis.to_timestamps(ticks)), values=values
        ),
        is_sampled,
        has_stopped,
        _infer_row_axis(records, axis, sampling["median_gap"].median() * is_regular_table),
        timestamps[np.diff(records.groups, append=-1) != 0],
    )


def count_slots(row_axis: TimeAxis, starts: Timestamps, ends: Timestamps) -> Integers:
    """Count the ticks of `row_axis` from each of `starts` up to, but excluding, its end."""
    instant = np.timedelta64(1, "us")
    return row_axis.to_ticks(ends - instant) - row_axis.to_ticks(starts - instant)


def _may_omit_zeros(records: Records, sampling: pd.DataFrame) -> bool:
    """Whether no value is zero, and most series with absent rows come within a deviation of it."""
    frame, has_gaps = (
        pd.DataFrame(records.values),
        sampling["max_gap"] > 1.5 * sampling["median_gap"],
    )
    if not has_gaps.any() or (frame <= 0).any(axis=None):
        return False
    by_series = frame.groupby(records.groups)
    is_near_zero = (by_series.min() <= by_series.std()).any(axis=1)
    return bool(is_near_zero[has_gaps].mean() >= 0.5)


def _find_partial_rows(
    records: Records,
    axis: TimeAxis,
    ticks: Integers,
    sampling: pd.DataFrame,
    is_sampled: Flags | None,
    notes: list[str],
) -> tuple[Flags, Flags]:
    """Return the records in partial first or last periods, and the series that have stopped.

    The table's own edges always count. So do those of each series that `is_sampled` or that has
    stopped, unless `is_sampled` is None.
    """
    timestamps = records.times.values
    is_measured = np.any([~np.isnan(values) for values in records.values.values()], axis=0)
    is_dated = is_measured if is_measured.mean() > 0.5 else np.ones_like(is_measured)
    dated = pd.DataFrame({"series": records.groups, "tick": ticks, "time": timestamps})[is_dated]
    edges = _find_partial_edges(dated.drop_duplicates("time").assign(series=0), axis)
    is_partial = np.isin(ticks, edges["tick"])
    for edge in edges.itertuples():
        notes.append(
            f"The {edge.side} period, from {_format_tick(axis, edge.tick)}, is partial. "
            f"Its {np.count_nonzero(dated['tick'] == edge.tick):,} rows were left out."
        )
    has_stopped = np.zeros(len(records.keys), dtype=bool)
    if len(records.keys) > 1 and is_sampled is not None:
        max_idle = _STOPPED_GAP_FACTOR * sampling["max_gap"].where(
            sampling["row_count"] >= _MIN_TRANSACTION_COUNT
        )
        idle = dated["time"].max() - dated.groupby("series")["time"].max()
        has_stopped = (idle.dt.total_seconds().reindex(max_idle.index) * 1e6 > max_idle).to_numpy()
        own_edges = _find_partial_edges(dated, axis)
        series_index = own_edges["series"].to_numpy()
        own_edges = own_edges[
            is_sampled[series_index] | (has_stopped[series_index] & (own_edges["side"] == "last"))
        ]
        pairs = pd.MultiIndex.from_arrays([records.groups, ticks])
        is_own = pairs.isin(pd.MultiIndex.from_frame(own_edges[["series", "tick"]])) & ~is_partial
        if is_own.any():
            periods = _format_periods(records, axis, ticks, is_own)
            notes.append(
                f"Partial periods at the start or end of a series are left out: {periods}."
            )
        is_partial |= is_own
    return is_partial, has_stopped


def _find_partial_edges(dated: pd.DataFrame, axis: TimeAxis) -> pd.DataFrame:
    """Return the series, tick and side of each first or last period that is partly recorded.

    Such a period is idle for longer than the inner periods of its series are. Where there are too
    few of those, it is idle for longer than any gap between two records.
    """
    spans = dated.groupby(["series", "tick"])["time"].agg(["min", "max"]).reset_index()
    series_index, ticks = spans["series"], spans["tick"].to_numpy()
    starts, ends = axis.to_timestamps(ticks), axis.to_timestamps(ticks + 1)
    sides = {
        "first": (series_index.diff() != 0, spans["min"] - starts),
        "last": (series_index.diff(-1) != 0, ends - spans["max"]),
    }
    is_inner = ~(sides["first"][0] | sides["last"][0])
    has_inner = is_inner.groupby(series_index).transform("sum") >= 2
    max_gap = pd.Series(pd.NaT, spans.index, "timedelta64[us]")
    if len(short := dated[dated["series"].isin(series_index[~has_inner])]):
        short = short.sort_values(["series", "time"])
        gaps = short.groupby("series")["time"].diff().groupby(short["series"])
        max_gap = gaps.max().where(gaps.count() >= 2).reindex(series_index).set_axis(spans.index)
    edges: list[pd.DataFrame] = []
    for side, (is_edge, idle) in sides.items():
        typical = idle[is_inner].groupby(series_index).quantile(0.95).reindex(series_index)
        limit = typical.set_axis(spans.index).where(has_inner, max_gap)
        is_partial = is_edge & (idle > limit + _EDGE_TOLERANCE * (ends - starts))
        edges.append(spans.loc[is_partial, ["series", "tick"]].assign(side=side))
    return pd.concat(edges)


def _get_period_index(records: Records, ticks: Integers) -> Integers:
    """Number the periods of each series in turn."""
    return np.append(0, np.cumsum((np.diff(records.groups) != 0) | (np.diff(ticks) != 0)))


def _get_row_fraction(records: Records, axis: TimeAxis, ticks: Integers) -> Floats:
    """For each record, return its period's rows as a fraction of a full period's in its series."""
    period_index = _get_period_index(records, ticks)
    first = np.flatnonzero(np.diff(period_index, prepend=-1))
    durations = (axis.to_timestamps(ticks[first] + 1) - axis.to_timestamps(ticks[first])).astype(
        float
    )
    rates = pd.Series(np.bincount(period_index) / durations)
    full_rates = rates.groupby(records.groups[first]).transform("quantile", 0.75)
    return np.asarray((rates / full_rates).clip(upper=1).to_numpy()[period_index])


def _get_sum_scale(
    records: Records, ticks: Integers, values: Floats, row_share: Floats, is_subdaily: Flags
) -> Floats:
    """For each record, return the factor that completes its period's sum, or NaN if none can.

    An absent day may be a holiday, so it counts towards the limit but is not compensated.
    """
    period_index = _get_period_index(records, ticks)
    filled_share = np.bincount(period_index, ~np.isnan(values)) / np.bincount(period_index)
    filled_share = filled_share[period_index]
    is_compensated = is_subdaily & (row_share < 1 - _CLOCK_CHANGE_FRACTION)
    known_share = filled_share * np.where(is_compensated, row_share, 1)
    is_usable = filled_share * row_share >= 1 - _MAX_MISSING_FRACTION
    return np.asarray(1 / np.where(is_usable, known_share, np.nan))


def _infer_row_axis(records: Records, axis: TimeAxis, regular_gap: float) -> TimeAxis:
    """Return the open days of a period, or its open hours, or the rows' own coarser axis."""
    timestamps = records.times.values
    step = DAY if axis.unit == "months" or axis.step > DAY else min(HOUR, axis.step)
    if regular_gap > 1.5 * step:
        longest = np.unique(timestamps[records.groups == np.bincount(records.groups).argmax()])
        return infer_axis(longest, np.arange(len(longest)) > 0)
    return TimeAxis("time", step).exclude_closed_slots(pd.unique(timestamps))


def _format_tick(axis: TimeAxis, tick: object) -> str:
    return format_timestamp(axis.to_timestamps(np.array([tick]))[0])


def _format_periods(records: Records, axis: TimeAxis, ticks: Integers, rows: Flags) -> str:
    """List the periods that hold the selected `rows`, each with its series."""
    periods = pd.DataFrame({"series": records.groups[rows], "tick": ticks[rows]}).drop_duplicates()
    names = [
        f"{format_series(records, series_index)} from {_format_tick(axis, tick)}".strip()
        for series_index, tick in periods.head(4).to_numpy()
    ]
    return format_list(names + [""] * (len(periods) - len(names)), len(names))
