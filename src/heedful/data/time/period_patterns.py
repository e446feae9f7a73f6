"""Calendars with uneven periods: fixed days of each month, and 52/53-week fiscal years."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from heedful.data.ragged import Integers

type Days = NDArray[np.datetime64]

LAST_DAY, FIRST_WEEKDAY, LAST_WEEKDAY = 31, -1, -2  # day rules, beside plain days of the month
MAX_DAY_SHIFT = np.timedelta64(3, "D")  # how far a weekend and a holiday can move a payday
_ONE_DAY = np.timedelta64(1, "D")
_DAYS_PER_MONTH = 30.44
_MIN_EXACT_FRACTION = 0.85  # of dates that a pattern must give exactly; holidays move the rest
_WEEKS_PER_YEAR = 52
# A fiscal year starts on the first of some weekday on or after the first of a month plus one of
# these numbers of days. The usual rules come first: nearest to the month's end, and last in it.
_ANCHOR_OFFSETS = (-4, -3, -7, -6, 0, 1, -5, -2, -1)
_PERIOD_LENGTHS = ([4] * 8 + [5] * 4, [4] * 13, [13] * 4, [12, 12, 12, 16], [52])  # in weeks


class MonthDays(NamedTuple):
    """Several `days` of each month. `roll` moves weekend days back (-1) or forward (1)."""

    days: tuple[int, ...]
    roll: int

    def get_dates(self, ticks: Integers) -> Days:
        """The date of each tick. Tick 0 is the first in January 1970."""
        months, slots = np.divmod(ticks, len(self.days))
        dates = get_day_of_month(months, np.array(self.days)[slots])
        if not self.roll:
            return dates
        return np.busday_offset(dates, 0, roll="forward" if self.roll > 0 else "backward")


class FiscalWeeks(NamedTuple):
    """Periods that are `weeks` weeks into each fiscal year.

    With `anchor_month` 0, every year has 52 weeks and one starts `origin` days into 1970.
    Otherwise years start on that day's weekday, on or after the first of `anchor_month` plus
    `anchor_offset` days, and a 53rd week delays the periods from week `leap_week` on.
    """

    weeks: tuple[int, ...]
    origin: int
    anchor_month: int = 0
    anchor_offset: int = 0
    leap_week: int = _WEEKS_PER_YEAR

    def get_dates(self, ticks: Integers) -> Days:
        """The date of each tick. Tick 0 is the first of the fiscal year that starts in 1970."""
        years, slots = np.divmod(ticks, len(self.weeks))
        weeks = np.array(self.weeks)[slots]
        is_late = weeks >= self.leap_week
        days = self.get_year_starts(years + is_late) + 7 * (weeks - _WEEKS_PER_YEAR * is_late)
        dates: Days = days.astype("datetime64[D]")
        return dates

    def get_year_starts(self, years: Integers) -> Integers:
        """The first day of each of `years`, both counted from 1970."""
        if not self.anchor_month:
            return self.origin + 7 * _WEEKS_PER_YEAR * years
        months = (12 * years + self.anchor_month - 1).astype("datetime64[M]")
        anchors = months.astype("datetime64[D]").astype(np.int64) + self.anchor_offset
        return anchors + (self.origin - anchors) % 7


def get_day_of_month(months: Integers, day: int | Integers) -> Days:
    """The date that the rule `day` gives in each of `months`, counted from January 1970."""
    first, following = (
        indexes.astype("datetime64[M]").astype("datetime64[D]") for indexes in (months, months + 1)
    )
    dates: Days
    if np.array_equal(day, FIRST_WEEKDAY):
        dates = np.busday_offset(first, 0, roll="forward")
    elif np.array_equal(day, LAST_WEEKDAY):
        dates = np.busday_offset(following - _ONE_DAY, 0, roll="backward")
    else:
        dates = np.minimum(first + (day - 1) * _ONE_DAY, following - _ONE_DAY)
    return dates


def infer_month_days(dates: Days) -> MonthDays | None:
    """The 2 to 4 days of each month on which the sorted, distinct `dates` fall."""
    gaps = np.diff(dates) / _ONE_DAY
    usual_gap = gaps[gaps < 1.7 * np.median(gaps)].mean()
    count = round(_DAYS_PER_MONTH / usual_gap)
    if not 2 <= count <= 4 or len(dates) < 3 * count:
        return None
    index = pd.DatetimeIndex(dates)
    months = dates.astype("datetime64[M]").astype(np.int64)
    ticks = np.arange((months[0] - 1) * count, (months[-1] + 2) * count)
    candidates = [
        MonthDays(tuple(sorted(pd.Series(days).value_counts().index[:count].tolist())), roll)
        for roll in (0, -1, 1)
        for days in (np.where(index.is_month_end, LAST_DAY, index.day), index.day)
    ]
    fractions = {
        pattern: np.isin(dates, pattern.get_dates(ticks)).mean()
        for pattern in candidates
        if len(pattern.days) == count and min(np.diff(pattern.days)) * _ONE_DAY > 2 * MAX_DAY_SHIFT
    }
    best = max(fractions, key=fractions.__getitem__, default=None)
    return best if best and fractions[best] >= _MIN_EXACT_FRACTION else None


def infer_fiscal_weeks(dates: Days) -> FiscalWeeks | None:
    """The 4-4-5, 13-period or 13-week calendar on which all sorted, distinct `dates` fall."""
    days = dates.astype(np.int64)
    if len(days) < 4 or (np.diff(days) % 7).any():
        return None
    origin = int(days[0] % (7 * _WEEKS_PER_YEAR))
    weeks = (days - origin) // 7 % _WEEKS_PER_YEAR
    if len(days) <= 12:  # complete a short history from its quarters
        weeks = np.add.outer(weeks, np.arange(0, _WEEKS_PER_YEAR, 13)) % _WEEKS_PER_YEAR
    if offsets := _match_period_lengths(weeks):
        return FiscalWeeks(offsets, origin)
    first_year, last_year = dates[[0, -1]].astype("datetime64[Y]").astype(np.int64)
    years = np.arange(first_year - 1, last_year + 3)
    matches = []
    for offset in _ANCHOR_OFFSETS:
        for month in range(1, 13):
            rule = FiscalWeeks((), origin, month, offset)
            starts = rule.get_year_starts(years)
            if not np.isin(starts, days).any():
                continue
            year_indexes = starts.searchsorted(days, "right") - 1
            weeks = (days - starts[year_indexes]) // 7
            is_long = (np.diff(starts) > 7 * _WEEKS_PER_YEAR)[year_indexes]
            for leap_week in range(_WEEKS_PER_YEAR, 0, -1):
                if (weeks[is_long] == leap_week).any():
                    continue
                if offsets := _match_period_lengths(weeks - (is_long & (weeks > leap_week))):
                    matches.append(rule._replace(weeks=offsets, leap_week=leap_week))
                    break
    # Most companies add the 53rd week to the last period.
    return max(matches, key=lambda match: match.leap_week > match.weeks[-1], default=None)


def _match_period_lengths(weeks: Integers) -> tuple[int, ...]:
    """The distinct `weeks`, if they divide a year as a known fiscal calendar does."""
    offsets = np.unique(weeks)
    lengths = np.diff(offsets, append=_WEEKS_PER_YEAR + offsets[0])
    is_known = sorted(lengths.tolist()) in _PERIOD_LENGTHS
    repeats_quarterly = len(lengths) != 12 or (lengths[3:] == lengths[:-3]).all()
    return tuple(offsets.tolist()) if is_known and repeats_quarterly else ()
