"""Parsing the time columns into timestamps, and formatting new timestamps to match."""

import re
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from heedful.data.ragged import Floats
from heedful.data.tables.table import TEXT, Table
from heedful.data.time.clocks import SECONDS_PER_DAY, split_clocks
from heedful.data.time.dates import Dates, format_labels, read_dates
from heedful.data.time.time_parts import (
    MAX_PART_VALUES,
    YearRules,
    assemble_dates,
    convert_year_rules,
    extract_part,
    read_part,
)
from heedful.data.time.time_roles import (
    DATED_NAMES,
    Roles,
    assign_roles,
    find_serial_unit,
    find_time_columns,
    is_calendar,
    split_name_words,
)
from heedful.data.time.zones import find_zone_of_periods
from heedful.errors import DataError

__all__ = [
    "Roles",
    "Times",
    "Timestamps",
    "assign_roles",
    "find_time_columns",
    "is_calendar",
    "read_times",
    "split_name_words",
    "write_times",
]

Timestamps = NDArray[Any]  # datetime64[us], or plain numbers where time is counted in steps
_HOUR = np.timedelta64(1, "h")
_PERIODS_PER_YEAR = (12, 13, 52, 53)


@dataclass(frozen=True)
class Times:
    """The timestamp of each row, and the conventions needed to format new ones alike."""

    values: Timestamps
    zone: tzinfo | None = None
    in_utc: bool = False  # otherwise `values` are local wall-clock times
    first_hour: int = 0  # 1 where hours run from 1 to 24
    year_rules: YearRules = field(default_factory=YearRules)
    label_format: str = ""  # for fiscal periods; see `format_labels`
    is_naive_utc: bool = False  # whether the column holds local times of `zone` as naive UTC
    has_hour_24: bool = False  # if so, each time is the end of an interval
    at_interval_starts: bool = False  # whether such times were moved to the start

    def convert_to_match(self, other: Times) -> Timestamps:
        """Return the values in the clock and calendar of `other`. Naive times count as local."""
        values = self.values
        if other.at_interval_starts and not self.at_interval_starts:
            values = _move_to_interval_starts(values) if self.has_hour_24 else values
        if self.year_rules != other.year_rules:
            index = pd.DatetimeIndex(values)
            values = convert_year_rules(index, self.year_rules, other.year_rules).to_numpy()
        if other.zone is None and self.zone is None:
            return values
        in_utc = self.in_utc or (
            other.is_naive_utc and not self.zone and not pd.DatetimeIndex(values).is_normalized
        )
        times = _localize_times(values, "UTC" if in_utc else self.zone or other.zone)
        return (
            times.tz_convert("UTC" if other.in_utc else other.zone or self.zone)
            .tz_localize(None)
            .to_numpy()
        )


def read_times(
    table: Table,
    roles: Roles,
    order: str | None,
    wall_clock: bool = False,
    is_resampled: bool = False,
) -> Times:
    """The time of each row.

    With `wall_clock`, zoned times are what the local clock shows, as grouping by day needs. With
    `is_resampled`, times that end an interval, as 24:00 does, move to its start.
    """
    if "step" in roles:
        return Times(_read_steps(table, roles["step"]))
    part = {
        role: read_part(table, name, role)
        for role, name in roles.items()
        if role in MAX_PART_VALUES
    }
    year_rules = YearRules()
    if "date" in roles:
        dates = _read_date_column(table, roles["date"], order)
    elif "year" in roles:
        days, year_rules = assemble_dates(table, roles, part)
        dates = Dates(days)
    else:  # a time of day alone
        dates = Dates(pd.DatetimeIndex(np.zeros(len(table.frame), "datetime64[us]")))
    if len(roles) == 1 and "date" in roles:
        times = _apply_zone(table, roles["date"], dates, wall_clock)
    else:
        seconds = (
            _read_time_of_day(table, roles["clock"])
            if "clock" in roles
            else np.zeros(len(table.frame))
        )
        for role, size in {"hour": 3600, "minute": 60, "second": 1}.items():
            seconds = seconds + size * part.get(role, 0)
        values = dates.wall.to_numpy() + np.rint(1e6 * seconds).astype("timedelta64[us]")
        has_hour_24 = bool(np.max(seconds) >= SECONDS_PER_DAY)
        first_hour = int(has_hour_24 and "hour" in part)
        times = Times(values, None, False, first_hour, year_rules, has_hour_24=has_hour_24)
    if is_resampled and times.has_hour_24:
        values = _move_to_interval_starts(times.values)
        return replace(times, values=values, first_hour=0, at_interval_starts=True)
    return times


def write_times(values: Timestamps, roles: Roles, template: Times) -> dict[str, Any]:
    """Return `values` as columns with the names in `roles` and the format of `template`."""
    if "step" in roles:
        return {roles["step"]: values}
    times = pd.DatetimeIndex(values)
    if template.label_format:
        return {roles["date"]: np.array(format_labels(times, template.label_format))}
    if template.zone is not None:
        times = _localize_times(values, "UTC" if template.in_utc else template.zone)
        return {roles["date"]: times.tz_convert(None if template.is_naive_utc else template.zone)}
    times = times - pd.Timedelta(hours=template.first_hour)
    columns: dict[str, Any] = {}
    for role, name in roles.items():
        if role == "date":
            columns[name] = times.normalize() if len(roles) > 1 else times
        elif role == "clock":
            columns[name] = times.strftime("%H:%M:%S")
        else:
            numbers = extract_part(times, role, "week" in roles, template.year_rules)
            columns[name] = numbers + template.first_hour * (role == "hour")
    return columns


def is_wrapped(numbers: Floats) -> bool:
    """Whether periods count up and restart at 1, as the weeks 27 to 52 and then 1 to 26 do."""
    breaks = np.flatnonzero(np.diff(numbers) != 1)
    return bool(
        len(breaks) == 1
        and numbers[breaks[0]] in _PERIODS_PER_YEAR
        and numbers[breaks[0] + 1] == 1
        and numbers[-1] < numbers[0]
    )


def _move_to_interval_starts(values: Timestamps) -> Timestamps:
    return np.asarray(values - np.append(np.diff(np.unique(values)), _HOUR).min())


def _localize_times(values: Timestamps, zone: tzinfo | str | None) -> pd.DatetimeIndex:
    is_dst = np.ones(len(values), dtype=bool)
    return pd.DatetimeIndex(values).tz_localize(zone, ambiguous=is_dst, nonexistent="shift_forward")


def _read_date_column(table: Table, name: str, order: str | None) -> Dates:
    numeric = table.frame[name].dtype.kind != "M" and table.is_numeric(name)
    if not numeric or (serial := find_serial_unit(table, name)) is None:
        return read_dates(table, name, order)
    origin, unit = serial
    table.notes.append(f"The numbers in {name!r} are read as dates, counted from {origin}.")
    elapsed = (_read_required_numbers(table, name) * unit).round().astype("timedelta64[us]")
    return Dates(
        pd.DatetimeIndex(np.datetime64(origin) + elapsed).round("s" if unit > 1e6 else "ms")
    )


def _read_steps(table: Table, name: str) -> Floats:
    """Read a numeric time column. Raise DataError for dates such as 2019.12 or 220131.

    Such numbers are not evenly spaced.
    """
    values = _read_required_numbers(table, name)
    distinct = np.unique(values)
    if len(distinct) <= max(_PERIODS_PER_YEAR):
        orders = pd.unique(values), pd.unique(values[::-1])  # by first and by last occurrence
        if any(map(is_wrapped, orders)) and np.array_equal(orders[0], orders[1][::-1]):
            raise DataError(
                f"{table.source}, column {name!r} restarts at 1, so it does not order the rows. "
                f"Add a year column, or pass --time-column none --ignore {name!r} if the rows run "
                "from oldest to newest."
            )
    decimal_months = (
        1500 < distinct[0] < 2200
        and 0 < (distinct % 1).max() < 0.54
        and np.diff(distinct).max(initial=0) > 10 * np.diff(distinct).min(initial=1)
    )
    six_digits = (
        10_100 < distinct[0] < 10**6
        and len(distinct) > 12
        and ((distinct - 1) % 100 < 53).all()
        and np.diff(distinct).min() == 1
    )
    if decimal_months or (
        six_digits and (np.ptp(distinct) > 60 or re.fullmatch(DATED_NAMES, split_name_words(name)))
    ):
        raise DataError(
            f"{table.describe_cell(name, 0)}: {values[0]:.10g} looks like a date in digits. "
            "Write such dates as 2024-03-29, 2024-03 or 2024-W13."
        )
    return values


def _read_required_numbers(table: Table, name: str) -> Floats:
    values = table.numbers(name)
    if (is_blank := np.isnan(values)).any():
        raise DataError(
            f"{table.describe_cell(name, is_blank.argmax())} has no time. Add it or remove the row."
        )
    return values


def _read_time_of_day(table: Table, name: str) -> Floats:
    """Return the seconds since midnight of each cell in column `name`."""
    if table.frame[name].dtype.kind == "m":
        return _read_required_numbers(table, name)
    codes, distinct = table.frame[name].astype(TEXT).fillna("").factorize()
    fields = split_clocks(pd.Series(distinct, dtype=TEXT))
    seconds: Floats = np.where(fields.dates.eq(""), fields.seconds, np.nan)[codes]
    if (is_unreadable := np.isnan(seconds)).any():
        cell = table.describe_cell(name, is_unreadable.argmax())
        raise DataError(f"{cell} is not a time of day such as 14:30.")
    return seconds


def _apply_zone(table: Table, name: str, dates: Dates, wall_clock: bool) -> Times:
    """Select the clock for one column of `dates`, and restore local periods stored in UTC."""
    is_naive = dates.instants is None
    may_be_utc = dates.instants is None or dates.instants.tz_convert(None).equals(dates.wall)
    if may_be_utc and (zone := find_zone_of_periods(dates.wall)):
        table.notes.append(
            f"The times in {name!r} are read as local times in {zone}, stored in UTC."
        )
        local = dates.wall.tz_localize("UTC").tz_convert(zone).tz_localize(None)
        return Times(local.to_numpy(), zone, is_naive_utc=is_naive)
    times = Times(dates.wall.to_numpy(), label_format=dates.label_format)
    if dates.instants is not None:
        times = _make_zoned_times(dates.wall, dates.instants, wall_clock)
    return replace(times, has_hour_24=dates.has_hour_24)


def _make_zoned_times(
    wall: pd.DatetimeIndex, instants: pd.DatetimeIndex, wall_clock: bool
) -> Times:
    """Use local time if the records follow it, or UTC if they ignore daylight saving changes."""
    utc = instants.tz_convert(None)
    wall_slots, utc_slots = ((times - times.normalize()).nunique() for times in (wall, utc))
    at_night = wall.hour.isin((1, 2, 3)).any() and wall_slots > 1
    in_utc = not wall_clock and (utc_slots < wall_slots or (utc_slots == wall_slots and at_night))
    return Times((utc if in_utc else wall).to_numpy(), instants.tz, bool(in_utc))
