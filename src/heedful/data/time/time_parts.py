"""Times that are spread over columns: a year, fiscal or not, and its months, weeks or days."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from heedful.data.ragged import Floats, Integers
from heedful.data.tables.table import TEXT, Table, format_list
from heedful.data.time.dates import expand_years
from heedful.data.time.month_names import fold_text
from heedful.data.time.period_labels import find_months, parse_periods
from heedful.data.time.period_patterns import Days
from heedful.errors import DataError

MAX_PART_VALUES = {
    "year": 9999,
    "half": 2,
    "quarter": 4,
    "month": 12,
    "week": 53,
    "day_of_year": 366,
    "day": 31,
    "hour": 24,
    "minute": 59,
    "second": 59,
}
_FISCAL_NAME = r"fiscal|financial|fy|water|crop|geschäfts|exercice|ejercicio|회계|年度"
_MIN_CONSECUTIVE_FRACTION = 0.8  # of neighbouring rows, for the rows to count as in time order
# Week 1 starts on the first such weekday (0 is Monday) on or after December 29. ISO weeks come
# first, then epidemiological weeks. The others reproduce the 53-week years of fiscal calendars.
_WEEK_START_DAYS = (0, 6, 5, 4, 3, 2, 1)


class YearRules(NamedTuple):
    """How the numbered years of a table relate to the calendar."""

    first_month: int = 1
    week_rule: int = 0  # the weekday on which weeks start


def read_part(table: Table, name: str, role: str) -> Integers:
    """Read column `name` as the part of time `role`, from cells such as `7`, `juil.` or `FY24`."""
    column = table.frame[name]
    if pd.api.types.is_numeric_dtype(column):
        values = table.numbers(name)
    else:
        codes, distinct = column.astype(TEXT).fillna("").factorize()
        values = parse_part_labels(list(map(str, distinct)), role)[codes]
    is_valid = (values % 1 == 0) & (values >= 0) & (values <= MAX_PART_VALUES[role])
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise DataError(
            f"{table.describe_cell(name, row)}: {str(column.iloc[row])!r} is not a {role}. "
            "Correct it, or name the columns that tell the time with --time-column."
        )
    return values.astype(np.int64)


def parse_part_labels(labels: list[str], role: str) -> Floats:
    """The number that each label gives for `role`, or NaN."""
    if role == "year":
        periods = parse_periods([re.sub(r"[.,]0$", "", label) for label in labels])
        years = expand_years([period.year if period else 9999 for period in periods])
        is_year = [bool(period and period.unit == "year") for period in periods]
        return np.where(is_year, years, np.nan)
    texts = list(map(fold_text, labels))
    pattern = r"[^\W\d]*[ ._]?(\d+)(?:[.,]0|:00|/4)?\.? ?[^\W\d]*\)?\*?"
    numbers = np.array([m[1] if (m := re.fullmatch(pattern, t)) else "nan" for t in texts], float)
    return np.fmax(numbers, parse_month_names(labels)) if role == "month" else numbers


def parse_month_names(labels: list[str]) -> Floats:
    """The month that each label names, or NaN."""
    names = [fold_text(label).rstrip(".*") for label in labels]
    months = find_months([[name] for name in names])
    return np.array([months.get(name, np.nan) for name in names], float)


def assemble_dates(
    table: Table, roles: dict[str, str], parts: dict[str, Integers]
) -> tuple[pd.DatetimeIndex, YearRules]:
    """The first day of the period that `parts` give for each row."""
    years, rules = parts["year"], YearRules()
    ones = np.ones_like(years)
    if "week" in parts:
        rules = YearRules(week_rule=_infer_week_rule(years, parts["week"]))
        starts, ends = (_get_week_year_starts(y, rules.week_rule) for y in (years, years + 1))
        offsets = 7 * (parts["week"] - 1)
    else:
        months = 3 * parts.get("quarter", ones) + 6 * parts.get("half", ones) - 8
        if "month" in parts:
            months = parts["month"]
            rules = YearRules(_infer_first_month(table, roles, years, months))
        month_indexes = 12 * (years + (months < rules.first_month) - 1970) + months - 1
        month_count = np.where(months > 0, 12 if "day_of_year" in parts else 1, 0)
        starts, ends = (
            indexes.astype("datetime64[M]").astype("datetime64[D]")
            for indexes in (month_indexes, month_indexes + month_count)
        )
        offsets = parts.get("day_of_year", parts.get("day", ones)) - 1
    days = starts + offsets.astype("timedelta64[D]")
    if (is_invalid := (days < starts) | (days >= ends)).any():
        row = table.frame.index[int(is_invalid.argmax())]
        raise DataError(
            f"{table.source}, row {row}: {format_list(roles.values())} "
            "make no real date. Correct the "
            "row, or pass --time-column none if the rows run from oldest to newest."
        )
    return pd.DatetimeIndex(days.astype("datetime64[us]")), rules


def extract_part(times: pd.DatetimeIndex, role: str, by_week: bool, rules: YearRules) -> Integers:
    """The inverse of `assemble_dates`: the numbers that the column for `role` holds at `times`."""
    years: Integers = times.year.to_numpy(dtype=np.int64)
    if by_week and role in ("year", "week"):
        days = times.to_numpy().astype("datetime64[D]")
        years = years + 1
        for _ in range(2):
            years = years - (days < _get_week_year_starts(years, rules.week_rule))
        elapsed = days - _get_week_year_starts(years, rules.week_rule)
        numbers = years if role == "year" else elapsed.astype(int) // 7 + 1
    elif role == "year":
        numbers = years - (times.month.to_numpy() < rules.first_month)
    else:
        numbers = (times.quarter.to_numpy() + 1) // 2 if role == "half" else getattr(times, role)
    result: Integers = np.asarray(numbers, dtype=np.int64)
    return result


def convert_year_rules(times: pd.DatetimeIndex, old: YearRules, new: YearRules) -> pd.DatetimeIndex:
    """The times that have the same year and month, or year and week, under the `new` rules."""
    if old.week_rule != new.week_rule:
        years = extract_part(times, "year", True, old)
        before, after = (_get_week_year_starts(years, rules.week_rule) for rules in (old, new))
        return pd.DatetimeIndex(times.to_numpy() + (after - before))
    shifts = (times.month < new.first_month).astype(int) - (times.month < old.first_month)
    months = times.to_numpy().astype("datetime64[M]")
    return pd.DatetimeIndex(
        months + (12 * shifts).astype("timedelta64[M]") + (times.to_numpy() - months)
    )


def _infer_first_month(
    table: Table, roles: dict[str, str], years: Integers, months: Integers
) -> int:
    """The month in which the year number changes, from the row order or the missing months."""
    changes = np.flatnonzero(np.diff(12 * years + months, prepend=0))
    years, months = years[changes], months[changes]
    indexes = [12 * years + (months - first) % 12 for first in range(1, 13)]
    consecutive = np.array([np.count_nonzero(np.abs(np.diff(index)) == 1) for index in indexes])
    is_ordered = consecutive.max() >= _MIN_CONSECUTIVE_FRACTION * (len(years) - 1)
    by_order = int(consecutive.argmax()) + 1 if is_ordered else 1
    if by_order > 1 or not re.search(_FISCAL_NAME, roles["year"].lower()):
        return by_order
    period_count = len(np.unique(indexes[0]))
    gapless = [first for first, index in enumerate(indexes, 1) if np.ptp(index) < period_count]
    if len(gapless) == 1:
        return gapless[0]
    if not is_ordered and period_count > len(indexes):
        raise DataError(
            f"{table.source} does not show in which month {roles['year']!r} starts. Sort the rows "
            "by time, or use calendar years in a column named 'year'."
        )
    return 1


def _infer_week_rule(years: Integers, weeks: Integers) -> int:
    """The first rule that gives 53 weeks to exactly the years that have them, or else ISO's."""
    last_weeks = pd.Series(weeks).groupby(years).max()
    distinct = last_weeks.index.to_numpy()
    has_53 = last_weeks.to_numpy() == 53
    has_52 = (last_weeks.to_numpy() == 52) & (distinct < distinct.max())
    for rule in _WEEK_START_DAYS:
        lengths = _get_week_year_starts(distinct + 1, rule) - _get_week_year_starts(distinct, rule)
        is_long = lengths > np.timedelta64(52, "W")
        if is_long[has_53].all() and not is_long[has_52].any():
            return rule
    return 0


def _get_week_year_starts(years: Integers, rule: int) -> Days:
    anchors = (years - 1970).astype("datetime64[Y]") - np.timedelta64(3, "D")
    starts: Days = np.busday_offset(anchors, 0, roll="forward", weekmask=np.arange(7) == rule)
    return starts
