"""A regular time axis that maps integer ticks to timestamps and skips closed hours."""

import math
import re
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from heedful.data.ragged import Flags, Integers
from heedful.data.time.period_patterns import (
    FIRST_WEEKDAY,
    LAST_DAY,
    LAST_WEEKDAY,
    MAX_DAY_SHIFT,
    FiscalWeeks,
    MonthDays,
    get_day_of_month,
    infer_fiscal_weeks,
    infer_month_days,
)
from heedful.data.time.time_columns import Timestamps
from heedful.errors import OptionError

HOUR = 3_600_000_000  # in microseconds, like every duration here
DAY, WEEK = 24 * HOUR, 168 * HOUR
_MONDAY = np.datetime64("1969-12-29", "us")
_DURATIONS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": HOUR // 60, "second": 10**6}
_DURATIONS |= {"millisecond": 1000, "microsecond": 1}
_MONTHS = {"year": 12, "quarter": 3, "month": 1}
_UNIT_ABBREVIATIONS = {
    "s": "second",
    "sec": "second",
    "m": "minute",
    "min": "minute",
    "h": "hour",
    "d": "day",
}
_UNIT_ABBREVIATIONS |= {"w": "week", "mo": "month", "q": "quarter", "y": "year", "daily": "day"}
_MIN_PATTERN_STEP = 7 * DAY  # four periods a month
_MAX_DRIFT_MONTHS = 60  # between 52-week years and calendar years, over the supported centuries


@dataclass(frozen=True)
class TimeAxis:
    """Tick 0 is at `phase`, and ticks are `step` apart: in microseconds, months or plain steps."""

    unit: Literal["time", "months", "steps"]
    step: float
    phase: float = 0
    day: int = 1  # of the month, for an axis of months
    open: tuple[int, ...] = ()  # the steps of the week that have ticks, unless all do
    time_of_day: int = 0  # in microseconds, for an axis of months
    # Uneven periods have the unit "months", their mean length as `step`, and one of these:
    month_days: tuple[int, ...] = ()  # see `MonthDays`
    fiscal_weeks: tuple[int, ...] = ()  # see `FiscalWeeks`
    pattern_rules: tuple[int, ...] = ()  # the other fields of either

    @property
    def pattern(self) -> MonthDays | FiscalWeeks | None:
        if self.month_days:
            return MonthDays(self.month_days, *self.pattern_rules)
        return FiscalWeeks(self.fiscal_weeks, *self.pattern_rules) if self.fiscal_weeks else None

    @classmethod
    def from_period(cls, period: str) -> Self:
        """Return the axis for an `--every` value. Weeks start on Monday."""
        match = re.fullmatch(r"([1-9]\d{0,3})? ?([a-zA-Z]+)", str(period).strip())
        count, word = (int(match[1] or 1), match[2]) if match else (1, "")
        word = "month" if word in ("M", "MS", "ME") else word.lower()
        word = _UNIT_ABBREVIATIONS.get(word) or word.removesuffix("ly").removesuffix("s")
        if word in _MONTHS:
            return cls("months", count * _MONTHS[word])
        if word in _DURATIONS:
            return cls("time", count * _DURATIONS[word])
        raise OptionError(f"--every must be like 15min, 1h, D, W, M, Q or Y, not {period!r}.")

    def to_ticks(self, timestamps: Timestamps) -> Integers:
        """Return the tick at or before each timestamp, or the tick a holiday moved it back from."""
        if self.pattern and len(timestamps):
            months = _to_month_numbers(timestamps)
            first, last = months.min() - _MAX_DRIFT_MONTHS, months.max() + _MAX_DRIFT_MONTHS
            nearby = np.arange(int(first / self.step), int(last / self.step))
            starts = self.pattern.get_dates(nearby) - MAX_DAY_SHIFT
            indexes = starts.searchsorted(timestamps.astype("datetime64[D]"), "right") - 1
            return np.asarray(nearby[indexes], np.int64)
        if self.unit == "steps":
            return np.asarray(np.rint((timestamps - self.phase) / self.step), np.int64)
        counts = (
            _to_month_numbers(timestamps) if self.unit == "months" else _to_microseconds(timestamps)
        )
        ticks: Integers = (counts - int(self.phase)) // int(self.step)
        if not self.open:
            return ticks
        weeks, slots = np.divmod(ticks, WEEK // int(self.step))
        return np.asarray(weeks * len(self.open) + np.searchsorted(self.open, slots, "right") - 1)

    def to_timestamps(self, ticks: Integers) -> Timestamps:
        if self.unit == "steps":
            values: Timestamps = self.phase + ticks * self.step
            is_integer = self.step % 1 == self.phase % 1 == 0
            return np.asarray(values, np.int64) if is_integer else values.round(9)
        if self.open:
            weeks, slots = np.divmod(ticks, len(self.open))
            ticks = weeks * (WEEK // int(self.step)) + np.array(self.open)[slots]
        counts = int(self.phase) + ticks * int(self.step)
        if self.unit == "months":
            days = (
                self.pattern.get_dates(ticks)
                if self.pattern
                else get_day_of_month(counts, self.day)
            )
            return np.asarray(days + np.timedelta64(self.time_of_day, "us"))
        return np.asarray(_MONDAY + counts.astype("timedelta64[us]"))

    def find_off_axis(self, timestamps: Timestamps) -> Flags:
        """Return a mask of the `timestamps` off the axis. On a monthly axis, any day matches."""
        nearest = self.to_timestamps(self.to_ticks(timestamps))
        if self.pattern:
            shifts = timestamps.astype("datetime64[D]") - nearest.astype("datetime64[D]")
            return np.asarray(np.abs(shifts) > MAX_DAY_SHIFT)
        if self.unit == "months":
            nearest, timestamps = _to_month_numbers(nearest), _to_month_numbers(timestamps)
        is_off_axis: Flags = (
            np.abs(nearest - timestamps) > 0.1 * self.step
            if self.unit == "steps"
            else nearest != timestamps
        )
        return is_off_axis

    def has_same_step(self, other: TimeAxis) -> bool:
        return self.unit == other.unit and math.isclose(self.step, other.step, rel_tol=1e-3)

    def describe(self) -> str:
        """Return the frequency as a phrase, such as `every 15 minutes` or `every weekday`."""
        if self.unit == "steps":
            return "counted in steps" if self.step == 1 else f"counted in steps of {self.step:g}"
        if self.month_days:
            days = ["last" if day == LAST_DAY else str(day) for day in self.month_days]
            return f"every month on days {', '.join(days[:-1])} and {days[-1]}"
        if self.fiscal_weeks:
            return f"every fiscal period of whole weeks ({len(self.fiscal_weeks)} a year)"
        if self.step == DAY and self.open == (0, 1, 2, 3, 4):
            return "every weekday"
        sizes = _MONTHS if self.unit == "months" else _DURATIONS
        word, size = next((word, size) for word, size in sizes.items() if self.step % size == 0)
        period = word if self.step == size else f"{int(self.step // size)} {word}s"
        return f"every {period}" + (f" while open ({len(self.open)} a week)" if self.open else "")

    def get_cycles(self) -> dict[int, str]:
        """Return a mapping of calendar cycle length in ticks to name, shortest first."""
        step = int(self.step)
        if self.pattern:
            sizes = {len(self.month_days): "month", round(12 / self.step): "year"}
            return {size: name for size, name in sizes.items() if size > 1}
        if self.unit != "time":
            return {12 // step: "year"} if self.unit == "months" and step in (1, 2, 3, 4, 6) else {}
        per_week = len(self.open) or WEEK / step
        cycles = {"day": DAY / step, "week": per_week}
        if self.open:
            per_day = set(np.bincount(np.array(self.open) * step // DAY)) - {0}
            cycles["day"] = int(per_day.pop()) if len(per_day) == 1 else 0
        if step >= DAY:
            cycles["year"] = round(per_week * 52.18)
        return {int(size): name for name, size in cycles.items() if size > 1 and size % 1 == 0}

    def exclude_closed_slots(self, timestamps: Timestamps) -> Self:
        """Return the axis without the recurring days and hours that never have a timestamp."""
        step = int(self.step)
        if self.unit != "time" or DAY % step or step < HOUR // 60:
            return self
        ticks, per_day = np.unique(self.to_ticks(timestamps)), DAY // step
        span, slots = ticks[-1] - ticks[0] + 1, np.arange(7 * per_day)
        days, weeks = span / per_day, span / len(slots)
        is_open = np.isin(slots % per_day, ticks % per_day) | (days < 3)
        is_open &= np.isin(slots // per_day, ticks // per_day % 7) | (days < 11)
        is_observed = np.isin(slots, ticks % len(slots))
        missing_fraction = 1 - min(1, len(ticks) / (is_observed.sum() * weeks))
        # Unlikely to be empty by chance.
        if weeks >= 4 and len(slots) * missing_fraction**weeks < 0.01:
            is_open = is_observed
        return self if is_open.all() else replace(self, open=tuple(slots[is_open].tolist()))


def infer_axis(timestamps: Timestamps, is_continuation: Flags) -> TimeAxis:
    """Return the axis that best fits sorted, distinct `timestamps`. Some may be off it.

    `is_continuation` marks each timestamp that is in the same series as the previous one.
    """
    if timestamps.dtype.kind != "M":
        step = _find_common_step(np.diff(timestamps)[is_continuation[1:]])
        return TimeAxis("steps", step, float(timestamps[0] % step))
    gaps = np.diff(_to_microseconds(timestamps))[is_continuation[1:]]
    step = int(_find_common_step(gaps))
    distinct = pd.unique(timestamps)
    phase = int(pd.Series(_to_microseconds(distinct) % step).mode().iloc[0])
    fixed = TimeAxis("time", step, phase)
    if step < _MIN_PATTERN_STEP:
        return fixed.exclude_closed_slots(distinct)
    dates = distinct.astype("datetime64[D]")
    time_of_day = int(pd.Series(_to_microseconds(distinct) % DAY).mode().iloc[0])
    month_gaps = np.diff(_to_month_numbers(timestamps))[is_continuation[1:]]
    monthly = None
    if step >= 25 * DAY and month_gaps.all():
        months, count = _to_month_numbers(distinct), int(np.gcd.reduce(month_gaps))
        modal_day = int(pd.Series(pd.DatetimeIndex(distinct).day).mode().iloc[0])
        rules = (LAST_DAY, modal_day, FIRST_WEEKDAY, LAST_WEEKDAY)
        match_fractions = {rule: (get_day_of_month(months, rule) == dates).mean() for rule in rules}
        day = max(match_fractions, key=lambda rule: match_fractions[rule])
        monthly = TimeAxis("months", count, int(months[0] % count), day, time_of_day=time_of_day)
        if match_fractions[day] == 1:
            return monthly
    if not fixed.find_off_axis(distinct).any():
        return fixed
    return _infer_pattern_axis(np.unique(dates), time_of_day) or monthly or fixed


def _infer_pattern_axis(dates: Timestamps, time_of_day: int) -> TimeAxis | None:
    axis = TimeAxis("months", 1, time_of_day=time_of_day)
    if fiscal := infer_fiscal_weeks(dates):
        step = 12 / len(fiscal.weeks)
        return replace(axis, step=step, fiscal_weeks=fiscal.weeks, pattern_rules=fiscal[1:])
    if monthly := infer_month_days(dates):
        step = 1 / len(monthly.days)
        axis = replace(axis, step=step, month_days=monthly.days, pattern_rules=monthly[1:])
        return axis if np.diff(axis.to_ticks(dates)).all() else None
    return None


def _find_common_step(gaps: Timestamps) -> float:
    """Return the smallest frequent gap. Fractional gaps are averaged, as files round them."""
    sizes, counts = np.unique(gaps, return_counts=True)
    smallest = sizes[(counts >= 0.2 * counts.max()).argmax()]
    if (sizes % 1 == 0).all():
        return float(smallest)
    return float(f"{gaps[np.abs(gaps / smallest - 1) < 0.2].mean():.9g}")


def _to_microseconds(timestamps: Timestamps) -> Integers:
    counts: Integers = (timestamps - _MONDAY).view(np.int64)
    return counts


def _to_month_numbers(timestamps: Timestamps) -> Integers:
    return timestamps.astype("datetime64[M]").view(np.int64)
