"""Parsing a column as dates. An ambiguous order of day and month is an error."""

import re
from collections import Counter
from datetime import date, timedelta, timezone
from typing import NamedTuple

import numpy as np
import pandas as pd

from heedful.data.ragged import Floats
from heedful.data.tables.table import TEXT, Table
from heedful.data.time.clocks import SECONDS_PER_DAY, split_clocks
from heedful.data.time.period_labels import (
    PERIODS_PER_YEAR,
    YEAR_PATTERN,
    Period,
    clean_label,
    parse_periods,
)
from heedful.data.time.zones import find_zone_by_offsets
from heedful.errors import DataError, OptionError

_ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?"
_NUMBER = re.compile(r"[-+]?[\d.,]+(?:e[-+]?\d+)?")
_NUMERIC_DATE = re.compile(
    rf"{YEAR_PATTERN}(?:[.,]\d\d?|(?:\d\d){{1,5}})|\d{{1,3}}\.{YEAR_PATTERN}"
)
_DAY_UNITS = ("day", "three numbers", "day or year first")
_SAMPLE_SIZE = 200
_LAST_SHORT_YEAR = 2049  # the latest year that two digits can stand for
# How much more even one order of day, month and year must be than another to be preferred.
_CLEAR_RATIO = 3
_MAX_EVEN_RATIO = 3.5  # allows two absent months in a row
_SLIGHT_RATIO = 1.2  # above the 31 / 28 of months


class Dates(NamedTuple):
    """The local times and, where a zone or offsets were given, the instants too."""

    wall: pd.DatetimeIndex
    instants: pd.DatetimeIndex | None = None
    has_hour_24: bool = False
    label_format: str = ""  # for fiscal periods; see `format_labels`


def look_like_dates(cells: pd.Series) -> bool:
    """Return whether most `cells` are dates or periods.

    If they are numeric, all must be dates, and a plain year does not count.
    """
    labels = list(dict.fromkeys(cells.iloc[:: len(cells) // _SAMPLE_SIZE + 1].tolist()))
    numbers = [label for label in labels if _NUMBER.fullmatch(label) and label.count(".") < 2]
    are_numbers = 2 * len(numbers) > len(labels)
    if are_numbers and not all(map(_NUMERIC_DATE.fullmatch, numbers)):
        return False
    if 2 * sum(bool(re.search(r"\d", label)) for label in labels) <= len(labels):
        return False
    labels = numbers if are_numbers else labels
    dates = split_clocks(pd.Series(labels, dtype=TEXT)).dates.tolist()
    distinct = list(dict.fromkeys(dates))
    readable = {
        label
        for label, period in zip(distinct, parse_periods(distinct), strict=True)
        if period
        and (period.year < 100 or re.fullmatch(YEAR_PATTERN, str(period.year)))
        and not clean_label(label).isdecimal()
    }
    date_count = sum(label in readable for label in dates)
    return date_count == len(dates) if are_numbers else 2 * date_count > len(dates)


def read_dates(table: Table, name: str, order: str | None) -> Dates:
    """Read column `name` as dates. Each distinct cell is parsed once."""
    if order not in (None, "dmy", "mdy", "ymd"):
        raise OptionError(f"--date-order must be dmy, mdy or ymd, not {order!r}.")
    column = table.frame[name]
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if pd.api.types.is_datetime64_any_dtype(column):
        typed = pd.DatetimeIndex(column).as_unit("us")
        dates = Dates(typed.tz_localize(None), typed if typed.tz else None)
    else:
        codes, distinct = column.astype(TEXT).fillna("").factorize()
        dates = _parse_dates(pd.Series(distinct, dtype=TEXT), order, table.source, name)
        instants = None if dates.instants is None else dates.instants[codes]
        dates = dates._replace(wall=dates.wall[codes], instants=instants)
    if (is_unreadable := dates.wall.isna()).any():
        row = int(is_unreadable.argmax())
        cell = f"{table.describe_cell(name, row)}: {str(column.iloc[row])[:60]!r}"
        if is_unreadable.all():
            raise DataError(
                f"{cell} is not a date in a known format, and the column may be the time. Write "
                "it as 2024-03-29 14:00, 2024-03, 2024-Q1 or 2024-W13, name another "
                "--time-column, or pass --time-column none if the rows run from oldest to newest."
            )
        raise DataError(
            f"{cell} is not a date like the rest, or like 2024-03-29 14:00. Correct or remove the "
            "row, or name another --time-column."
        )
    return dates


def expand_years(years: list[int]) -> list[int]:
    """Give two-digit `years` the centuries that put them closest together, ending by 2049."""
    short = sorted({year for year in years if year < 100})
    if not short:
        return years
    last = max(zip(np.diff(short, append=short[0] + 100), short, strict=True))[1]  # widest gap
    last_year = _LAST_SHORT_YEAR - (_LAST_SHORT_YEAR - last) % 100
    return [year if year >= 100 else last_year - (last - year) % 100 for year in years]


def format_labels(times: pd.DatetimeIndex, label_format: str) -> list[str]:
    """Write `times` as fiscal periods, with a `label_format` such as `Q{quarter} FY{yy:02}`."""
    return [
        label_format.format(
            year=time.year,
            next_year=time.year + 1,
            yy=time.year % 100,
            next_yy=(time.year + 1) % 100,
            half=(time.quarter + 1) // 2,
            quarter=time.quarter,
            month=time.month,
        )
        for time in times
    ]


def _parse_dates(cells: pd.Series, order: str | None, source: str, name: str) -> Dates:
    if cells.str.fullmatch(_ISO).all():
        parsed = pd.DatetimeIndex(pd.to_datetime(cells, format="ISO8601", errors="coerce"))
        if not parsed.hasnans:
            return Dates(parsed.as_unit("us"))
    fields = split_clocks(cells)
    codes, distinct = fields.dates.factorize()
    labels = [str(label) for label in distinct.tolist()]
    periods = _keep_modal_unit(parse_periods(labels, name))
    days = _resolve_order(periods, labels, order, f"{source}, column {name!r}")
    wall = days[codes] + _to_durations(np.nan_to_num(fields.seconds))
    has_hour_24 = bool((fields.seconds == SECONDS_PER_DAY).any())
    if np.isnan(fields.offsets).all():
        return Dates(wall, None, has_hour_24, _infer_label_format(periods, labels))
    utc = (wall - _to_durations(fields.offsets)).tz_localize("UTC")
    if utc.hasnans:
        return Dates(pd.DatetimeIndex(wall.where(utc.notna())))
    last_offset = timezone(timedelta(seconds=fields.offsets[utc.argmax()]))
    zone = find_zone_by_offsets(utc, wall) if np.ptp(fields.offsets) else None
    return Dates(wall, utc.tz_convert(zone or last_offset), has_hour_24)


def _to_durations(seconds: Floats) -> pd.TimedeltaIndex:
    return pd.TimedeltaIndex((seconds * 1e6).round().astype("timedelta64[us]"))


def _keep_modal_unit(periods: list[Period | None]) -> list[Period | None]:
    """Replace periods of a minority unit with None, such as a yearly total among months."""
    units = [period and ("day" if period.unit in _DAY_UNITS else period.unit) for period in periods]
    counts = Counter(filter(None, units))
    modal_unit = max(counts, key=counts.__getitem__, default=None)
    return [p if unit == modal_unit else None for p, unit in zip(periods, units, strict=True)]


def _resolve_order(
    periods: list[Period | None], labels: list[str], order: str | None, location: str
) -> pd.DatetimeIndex:
    """Read `03/04/24` in `order`, or else in the only order that suits every cell."""
    ambiguous_periods = [period for period in periods if period and period.unit in _DAY_UNITS[1:]]
    if order or not ambiguous_periods:
        return _get_start_dates(periods, order or "dmy")
    day_first, month_first = (_get_start_dates(periods, name) for name in ("dmy", "mdy"))
    if not day_first.hasnans and re.match(r"\D*\d+\. ?\d+\. ?\d{4}", labels[0]):
        return day_first  # no country puts the month first in 03.04.2024
    best, *others = sorted((day_first, month_first), key=lambda days: np.count_nonzero(days.isna()))
    if not others[0].hasnans:  # Month starts, read as days, are clusters in each January.
        even, uneven = sorted((day_first, month_first), key=_measure_unevenness)
        if _measure_unevenness(even) < _MAX_EVEN_RATIO < _measure_unevenness(uneven) / 10:
            best, others = even, []
    is_padded = not any(re.match(r"\d\D", label) for label in labels)
    if is_padded and not (year_first := _get_start_dates(periods, "ymd")).hasnans:
        unevenness = _measure_unevenness(year_first)
        ratio = min(map(_measure_unevenness, [best, *others])) / unevenness
        if ratio > (_CLEAR_RATIO if unevenness > 1 else _SLIGHT_RATIO):
            return year_first
        # 03-Apr-24 is day first by convention, and 03-04-24 has no convention.
        is_numeric = ambiguous_periods[0].unit == "three numbers"
        if ratio > (1 / _CLEAR_RATIO if is_numeric else _SLIGHT_RATIO):
            others.append(year_first)
    for other in others:
        if not other.hasnans and not best.equals(other):
            raise DataError(
                f"{location}: in {labels[int((best != other).argmax())]!r} the order of day, month "
                "and year is open. Pass --date-order dmy, mdy or ymd."
            )
    return best


def _measure_unevenness(dates: pd.DatetimeIndex) -> float:
    """Return the longest gap divided by the shortest. Misparsed dates form clusters."""
    gaps = np.diff(np.unique(dates)).astype(float)
    return np.inf if dates.hasnans else float(gaps.max() / gaps.min()) if len(gaps) else 1.0


def _get_start_dates(periods: list[Period | None], order: str) -> pd.DatetimeIndex:
    ordered = [_apply_order(period, order) for period in periods if period]
    years = expand_years([period.year for period in ordered])
    starts = map(_get_start_date, ordered, years, strict=True)
    days = [next(starts) if period else None for period in periods]
    return pd.DatetimeIndex(np.array(days, "datetime64[D]").astype("datetime64[us]"))


def _apply_order(period: Period, order: str) -> Period:
    if period.unit in _DAY_UNITS[1:] and order == "ymd":
        return period._replace(year=period.day, day=period.year)
    if period.unit == "three numbers" and order == "mdy":
        return period._replace(number=period.day, day=period.number)
    return period


def _get_start_date(period: Period, year: int) -> date | None:
    try:
        if period.unit in _DAY_UNITS:
            return date(year, period.number, period.day)
        if period.unit == "week":
            return date.fromisocalendar(year, period.number, period.day)
        if period.unit == "ordinal":
            day = date(year, 1, 1) + timedelta(days=period.number - 1)
            return day if day.year == year else None
        return date(year, (period.number - 1) * 12 // PERIODS_PER_YEAR[period.unit] + 1, 1)
    except ValueError:
        return None


def _infer_label_format(periods: list[Period | None], labels: list[str]) -> str:
    """The format of fiscal periods such as `Q4 FY23`, whose calendar dates are unknown."""
    examples = [
        (period.number, period.year, period.unit, label)
        for period, label in zip(periods, labels, strict=True)
        if period and period.is_fiscal and period.unit in ("half", "quarter", "month")
        if period.number not in (period.year % 100, (period.year + 1) % 100)
    ]
    if not examples:
        return ""
    number, year, unit, label = min(examples)
    fields = {year: "year", year + 1: "next_year", year % 100: "yy", (year + 1) % 100: "next_yy"}
    fields[number] = unit
    if set(map(int, re.findall(r"\d+", label))) - fields.keys() or "{" in label:
        return ""
    return re.sub(r"\d+", lambda digits: f"{{{fields[int(digits[0])]}:0{len(digits[0])}}}", label)
