"""How often each series is sampled: mistyped timestamps, mixed frequencies and shifted phases."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from heedful.data.records.aggregation import format_series, format_timestamp
from heedful.data.records.layout import Records
from heedful.data.time.time_axis import DAY, TimeAxis, infer_axis
from heedful.data.time.time_columns import Timestamps
from heedful.errors import DataError

MIN_REGULAR_FRACTION = 0.7  # Business days with holidays have about 0.76 of their gaps equal.
_MIN_DISTINCT_TIMESTAMPS = 8  # Fewer do not show which one is the outlier.
_OUTLIER_GAP_FACTOR = 10  # Times the longest gap among the other timestamps.
_YEAR = 360 * DAY  # A lower bound, so that a shift of exactly one year exceeds it.
_MIN_FREQUENCY_ROWS = 5


def describe_sampling(records: Records) -> pd.DataFrame:
    """Return each series' row count, median and longest gap, and fraction of regular gaps.

    Gaps are in microseconds or steps. A series with repeated timestamps is not regular.
    """
    gaps = pd.Series(np.diff(_to_numbers(records.times.values), prepend=0), dtype=float)
    gaps[np.diff(records.groups, prepend=-1) != 0] = np.nan
    by_series = gaps.groupby(records.groups)
    summary = pd.DataFrame(
        {
            "row_count": by_series.size(),
            "median_gap": by_series.median(),
            "max_gap": by_series.max(),
        }
    )
    medians = summary["median_gap"].reindex(range(len(records.keys))).to_numpy()[records.groups]
    flags = {"regular": (gaps - medians).abs() <= 0.11 * medians, "repeated": gaps == 0}
    fractions = pd.DataFrame(flags).groupby(records.groups).sum().div(by_series.count(), axis=0)
    summary["regular_fraction"] = fractions["regular"].where(fractions["repeated"] < 0.01, 0)
    return summary.reindex(range(len(records.keys)))


def check_outlying_timestamps(records: Records, source: str, needs_grid: bool) -> None:
    """Refuse a few timestamps that lie far before or after all others, as a mistyped year does.

    A row that fills a hole in its series under another year is always refused. With `needs_grid`,
    so is a row whose distance exceeds the range of the others.
    """
    is_measured = np.any([~np.isnan(values) for values in records.values.values()], axis=0)
    timestamps = records.times.values
    distinct = np.sort(pd.unique(timestamps[is_measured] if needs_grid else timestamps))
    if len(distinct) < _MIN_DISTINCT_TIMESTAMPS:
        return
    numbers, is_dated = _to_numbers(distinct), distinct.dtype.kind == "M"
    trim = min(max(3, len(distinct) // 100), len(distinct) // 4)
    gaps = np.diff(numbers)
    is_break = gaps > _OUTLIER_GAP_FACTOR * gaps[trim:-trim].max()
    breaks = np.flatnonzero(is_break)
    start = breaks[breaks < trim].max(initial=-1) + 1
    end = breaks[breaks >= trim].min(initial=len(gaps))
    if not len(breaks):
        return
    span = numbers[end] - numbers[start]
    is_inside = (timestamps >= distinct[start]) & (timestamps <= distinct[end])
    inner_counts = np.bincount(records.groups[is_inside], minlength=len(records.keys))
    is_relevant = (inner_counts[records.groups] > 0) | (timestamps > distinct[end])
    outliers = np.flatnonzero(~is_inside & is_relevant & (is_measured | (not needs_grid)))
    for index in outliers[:20].tolist():
        number = _to_numbers(timestamps[[index]])[0]
        distance = max(numbers[start] - number, number - numbers[end])
        is_far = distance > min(10 * span, max(span, _YEAR) if is_dated else np.inf)
        others = timestamps[is_inside & (records.groups == records.groups[index])]
        intended = _find_intended_year(timestamps[index], others) if is_dated else None
        if intended is not None or (is_far and needs_grid):
            raise DataError(
                f"{source}, row {records.rows[index]}: "
                f"{format_timestamp(timestamps[index])} is far from the "
                f"other times, which run from {format_timestamp(distinct[start])} "
                f"to {format_timestamp(distinct[end])}. "
                + ("" if intended is None else f"It may be {format_timestamp(intended)}. ")
                + "Correct or remove the row."
            )


def _find_intended_year(timestamp: np.datetime64, others: Timestamps) -> np.datetime64 | None:
    """Return `timestamp` in a year where it fills a hole of one step among the sorted `others`."""
    if len(others) < 3:
        return None
    step, original = np.median(np.diff(others)), pd.Timestamp(timestamp)
    for year in pd.DatetimeIndex(others).year.unique():
        shifted = (original + pd.DateOffset(years=year - original.year)).to_datetime64()
        index = others.searchsorted(shifted)
        if 0 < index < len(others):
            distances = np.abs(others[index - 1 : index + 1] - shifted)
            if step and (np.abs(distances / step - 1) < 0.11).all():
                return shifted
    return None


def check_mixed_frequencies(records: Records, source: str, period: TimeAxis | None) -> None:
    """Refuse regular series of different frequencies, unless each fits in a `period`."""
    if len(records.keys) < 2 or records.times.values.dtype.kind != "M":
        return
    gaps, is_continued = np.diff(_to_numbers(records.times.values)), np.diff(records.groups) == 0
    if gaps.max(where=is_continued, initial=0) < 1.5 * gaps.min(where=is_continued, initial=2**62):
        return
    sampling = describe_sampling(records).query(f"row_count >= {_MIN_FREQUENCY_ROWS}")
    regular = sampling[sampling["regular_fraction"] >= MIN_REGULAR_FRACTION]
    steady = regular[regular["regular_fraction"] >= 0.9]
    if steady.empty or len(regular) < 0.8 * len(sampling):  # Sales without their zeros are uneven.
        return
    fastest = int(regular.index[int(regular["median_gap"].argmin())])
    slowest = int(steady.index[int(steady["median_gap"].argmax())])
    shortest = regular["median_gap"].min()
    if period:
        shortest = max(shortest, np.diff(_to_numbers(period.to_timestamps(np.arange(2))))[0])
    if steady["median_gap"].max() < 1.5 * shortest:
        return
    fast, slow = (_infer_series_axis(records, index) for index in (fastest, slowest))
    raise DataError(
        f"{source} mixes frequencies: {format_series(records, fastest)} has a row "
        f"{fast.describe()}, and {format_series(records, slowest)} {slow.describe()}. Put each "
        f"frequency in its own file, or pass --every {_format_period(slow)} --aggregate sum (or "
        "mean) to resample all series."
    )


def _infer_series_axis(records: Records, series_index: int) -> TimeAxis:
    timestamps = np.unique(records.times.values[records.groups == series_index])
    return infer_axis(timestamps, np.arange(len(timestamps)) > 0)


def _format_period(axis: TimeAxis) -> str:
    """Return the value of `--every` for the step of `axis`."""
    units = {"W": 7 * DAY, "D": DAY, "h": DAY // 24, "min": 60 * 10**6, "s": 10**6}
    if axis.unit == "months":
        units = {"Y": 12, "Q": 3, "M": 1}
    unit = next((unit for unit, size in units.items() if axis.step % size == 0), "s")
    count = max(round(axis.step / units[unit]), 1)
    return unit if count == 1 and unit.isupper() else f"{count}{unit}"


def align_phases(records: Records) -> tuple[Records, NDArray[Any] | None]:
    """Shift series of one frequency but different phases, such as Mondays and Thursdays, together.

    Returns the shifted records, and for each series the offset that restores its timestamps, or
    None if no series was shifted.
    """
    timestamps = records.times.values
    is_first = np.diff(records.groups, prepend=-1) != 0
    numbers = _to_numbers(timestamps)
    gaps = np.diff(numbers)[~is_first[1:]]
    if len(records.keys) < 2 or not len(gaps) or is_first.sum() < len(records.keys):
        return records, None
    step, is_dated = gaps.min(), timestamps.dtype.kind == "M"
    if step % 1 or (numbers[is_first] % 1).any():
        return records, None
    if not (gaps % step).any():
        origin = 0 if is_dated and step == DAY else numbers.max() + 1  # Keep dates, or align ends.
        phases = (numbers[is_first] - origin) % step
    elif is_dated and step >= 28 * DAY:
        in_month = _to_numbers(timestamps - timestamps.astype("datetime64[M]"))
        phases = in_month[is_first]
        if (in_month != phases[records.groups]).any() or phases.max() >= 28 * DAY:
            return records, None
    else:
        return records, None
    if not (offsets := phases - phases.min()).any():
        return records, None
    offsets = offsets.astype("timedelta64[us]" if is_dated else float)
    shifted = replace(records.times, values=timestamps - offsets[records.groups])
    return records._replace(times=shifted), offsets


def _to_numbers(timestamps: Timestamps) -> NDArray[Any]:
    """Return microseconds, or the steps themselves."""
    return timestamps.view(np.int64) if timestamps.dtype.kind in "Mm" else timestamps
