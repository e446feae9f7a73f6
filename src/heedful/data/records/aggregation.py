"""Aggregation to one record per series and time, for daylight saving and `--aggregate`."""

from dataclasses import replace

import numpy as np
import pandas as pd

from heedful.data.ragged import Flags, Integers
from heedful.data.records.layout import Records
from heedful.data.time.time_axis import DAY, HOUR
from heedful.errors import DataError

_ROUND_PERIODS = [n * unit for unit in (10**6, HOUR // 60) for n in (1, 2, 5, 10, 15, 20, 30)]
_ROUND_PERIODS += [n * HOUR for n in (1, 2, 3, 4, 6, 12, 24)]


def take_records(records: Records, rows: Integers | Flags) -> Records:
    return records._replace(
        groups=records.groups[rows],
        times=replace(records.times, values=records.times.values[rows]),
        values={name: values[rows] for name, values in records.values.items()},
        inputs=records.inputs.iloc[rows],
        rows=records.rows[rows],
    )


def sort_records(records: Records) -> Records:
    """Return `records` stably sorted by series, then time."""
    is_time_ordered = records.times.values[1:] >= records.times.values[:-1]
    before, after = records.groups[:-1], records.groups[1:]
    if ((after > before) | ((after == before) & is_time_ordered)).all():
        return records
    return take_records(records, np.lexsort((records.times.values, records.groups)))


def snap_timestamps(records: Records, notes: list[str]) -> Records:
    """Snap sorted timestamps to a round period if all have only small jitter from it."""
    timestamps = records.times.values
    if timestamps.dtype.kind != "M" or len(timestamps) < 10:
        return records
    gaps = np.diff(timestamps[:10_000]).astype(np.int64)
    median_gap = np.median(gaps)
    step = min(_ROUND_PERIODS, key=lambda period: abs(period - median_gap))
    if abs(median_gap - step) > 0.02 * step or not (gaps[gaps > 0] % step).any():
        return records
    counts = timestamps.view(np.int64)
    quantum = max(step // 24, 1) if step == DAY else step // 5
    phase = int(
        pd.Series((counts[:10_000] + quantum // 2) // quantum * quantum % step).mode().iloc[0]
    )
    nearest = (counts - phase + step // 2) // step * step + phase
    if np.abs(nearest - counts).max() > 0.05 * step:
        return records
    notes.append(
        f"Times were moved by up to {np.abs(nearest - counts).max() / 1e6:g} s to make them even."
    )
    return records._replace(times=replace(records.times, values=nearest.view(timestamps.dtype)))


def find_duplicate_times(records: Records) -> Flags:
    """Return a mask of the sorted records with the same series and time as the previous one."""
    timestamps = records.times.values
    return np.append(False, (np.diff(records.groups) == 0) & (timestamps[1:] == timestamps[:-1]))


def aggregate_duplicates(
    records: Records, method: str | None, source: str, notes: list[str]
) -> Records:
    """Aggregate sorted records that share a series and a time, using `method`.

    If `method` is None, average a daylight saving overlap, and raise DataError for any other
    duplicate.
    """
    timestamps, is_duplicate = records.times.values, find_duplicate_times(records)
    if not is_duplicate.any():
        return records
    if method is None and _is_dst_overlap(records, is_duplicate):
        method = "mean"
        notes.append(
            f"The hour from {format_timestamp(timestamps[is_duplicate][0])} "
            "comes twice, as when clocks go back. "
            "The two readings of such an hour were averaged."
        )
    if method is None:
        index = int(is_duplicate.argmax())
        series = format_series(records, records.groups[index])
        raise DataError(
            f"{source}, rows {records.rows[index - 1]} and {records.rows[index]}: "
            f"{series or 'the series'} has more than one row for "
            f"{format_timestamp(timestamps[index])}. "
            "Combine such rows with --aggregate sum, "
            "mean or last, or check --id-column and --time-column."
        )
    grouped = pd.DataFrame(records.values).groupby(np.cumsum(~is_duplicate))
    totals = grouped.sum(min_count=1) if method == "sum" else grouped.agg(method)
    values = {name: totals[name].to_numpy() for name in records.values}
    records, inputs = take_records(records, ~is_duplicate), records.inputs
    if not inputs.empty:  # a price is averaged, even where sales are summed
        input_methods = {
            name: "mean" if inputs[name].dtype == float else "last" for name in inputs.columns
        }
        records = records._replace(
            inputs=inputs.groupby(np.cumsum(~is_duplicate)).agg(input_methods)
        )
    return records._replace(values=values)


def format_series(records: Records, series_index: int) -> str:
    """Return a series' ids as text, such as `store 7 product A`. It is empty without ids."""
    return " ".join(f"{name} {ids.iloc[series_index]}" for name, ids in records.keys.items())


def format_timestamp(timestamp: np.datetime64 | float) -> str:
    """Format `timestamp` compactly, for a message."""
    if not isinstance(timestamp, np.datetime64):
        return f"step {timestamp:.12g}"
    return str(pd.Timestamp(timestamp)).removesuffix(" 00:00:00").removeprefix("1970-01-01 ")


def _is_dst_overlap(records: Records, is_duplicate: Flags) -> bool:
    """Return whether all duplicates are pairs in one weekend night hour, at most once a year."""
    timestamps = records.times.values
    if (
        timestamps.dtype.kind != "M"
        or records.times.in_utc
        or (is_duplicate[1:] & is_duplicate[:-1]).any()
    ):
        return False
    hours = pd.DatetimeIndex(timestamps[is_duplicate]).floor("h").unique()
    gaps = np.diff(timestamps)[~is_duplicate[1:]].astype(np.int64)
    return bool(
        len(gaps) > 0
        and np.median(gaps) <= HOUR
        and hours.year.is_unique
        and hours.month.isin((3, 4, 9, 10, 11)).all()
        and (hours.day_of_week >= 5).all()
        and hours.hour.isin((23, 0, 1, 2, 3)).all()
    )
