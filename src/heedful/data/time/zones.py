"""Inferring a time zone from the clock changes that timestamps show."""

from collections.abc import Callable, Iterator
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

# Many zones share their rules. These are tried first, so that the selected name is a familiar one.
_COMMON_ZONES = (
    *("Europe/Berlin", "Europe/London", "Europe/Athens", "America/New_York", "America/Chicago"),
    *("America/Denver", "America/Los_Angeles", "Australia/Sydney", "Pacific/Auckland"),
)
_SAMPLE_SIZE = 200  # timestamps on which a zone is tested before all of them are converted
_MIN_TIMESTAMPS = 3
_HOUR, _DAY = pd.Timedelta(hours=1), pd.Timedelta(days=1)
_OFFSET_RESOLUTION = pd.Timedelta(minutes=15)
_MAX_OFFSET = pd.Timedelta(hours=14)


def find_zone_by_offsets(utc: pd.DatetimeIndex, wall: pd.DatetimeIndex) -> tzinfo | None:
    """A zone whose clocks show `wall` at the instants `utc`."""
    return _find_zone(utc, lambda local, rows: bool((local == wall[rows]).all()))


def find_zone_of_periods(utc: pd.DatetimeIndex) -> tzinfo | None:
    """The zone of local days, weeks or months that were stored as the naive UTC times `utc`.

    Their time of day moves by an hour when local clocks change. Without a clock change, only
    month starts reveal an offset.
    """
    if len(_get_times_of_day(utc[:_SAMPLE_SIZE])) > 2 or utc.is_normalized:
        return None
    distinct = utc.unique().sort_values()
    times_of_day = _get_times_of_day(distinct)
    if len(distinct) < _MIN_TIMESTAMPS or (times_of_day % _OFFSET_RESOLUTION).max():
        return None
    if len(times_of_day) == 1:
        offset = _DAY - times_of_day[0]
        are_month_starts = offset <= _MAX_OFFSET and (distinct + offset).is_month_start.all()
        return timezone(timedelta(seconds=offset.total_seconds())) if are_month_starts else None
    if len(times_of_day) > 2 or abs(times_of_day[1] - times_of_day[0]) not in (_HOUR, _DAY - _HOUR):
        return None
    if np.diff(distinct).min() < _DAY - _HOUR:
        return None
    instants = distinct.tz_localize("UTC")
    return _find_zone(instants, lambda local, _: local.is_normalized) or _find_zone(
        instants, lambda local, _: len(_get_times_of_day(local)) == 1
    )


def _get_times_of_day(times: pd.DatetimeIndex) -> pd.TimedeltaIndex:
    return (times - times.normalize()).unique()


def _find_zone(
    utc: pd.DatetimeIndex, matches: Callable[[pd.DatetimeIndex, slice], bool]
) -> tzinfo | None:
    """The first zone for which `matches(local_times, rows)` holds on a sample and on all rows."""
    samples = slice(None, None, len(utc) // _SAMPLE_SIZE + 1), slice(None)
    for zone in _iterate_zones():
        if all(matches(utc[rows].tz_convert(zone).tz_localize(None), rows) for rows in samples):
            return zone
    return None


def _iterate_zones() -> Iterator[ZoneInfo]:
    yield from map(ZoneInfo, _COMMON_ZONES)
    yield from (ZoneInfo(name) for name in sorted(available_timezones()) if "/" in name)
