"""Fiscal years, uneven periods, and local periods that are stored in UTC."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from samples import next_times, panel_of

from heedful import HeedfulError, read_table
from heedful.data.time.time_columns import read_times
from heedful.series.data.panel import PanelSchema

MONTHS = pd.date_range("2020-04", periods=48, freq="MS")


def make_table(**columns):
    table = pd.DataFrame(columns)
    return table.assign(v=np.arange(len(table)) + 0.5)


def assert_continues(table, count, order=slice(None, None, -1)):
    """The history is in order, and the next times are those of the last `count` rows."""
    panel = panel_of(table[:-count].iloc[order])
    assert panel.series.values.tolist() == table["v"][:-count].tolist()
    assert next_times(panel, count) == table[-count:].drop(columns="v").to_dict("list")
    return panel


def make_fiscal_dates(lengths, first_year, year_count, leap_index=-1):
    """Period ends of years that end on the Saturday nearest to January 31."""
    offset = pd.offsets.FY5253(weekday=5, startingMonth=1, variation="nearest")
    ends = pd.date_range(f"{first_year}-01-01", periods=year_count + 1, freq=offset)
    dates = []
    for start, end in zip(ends[:-1], ends[1:], strict=True):  # noqa: RUF007
        weeks = np.array(lengths)
        weeks[leap_index] += (end - start).days // 7 - 52
        dates += [start + pd.Timedelta(weeks=int(week)) for week in weeks.cumsum()]
    return dates


@pytest.mark.parametrize("name", ["fiscal_year", "Year"])
@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_months_of_a_year_that_starts_in_april(name, order):
    table = make_table(**{name: MONTHS.year - (MONTHS.month < 4), "month": MONTHS.month})
    panel = assert_continues(table, 3, order)
    future = read_times(read_table(table[-3:]), panel.reading.layout.time, None)
    assert panel.reading.axis.to_ticks(future.convert_to_match(panel.times))[0] == panel.last[0] + 1


def test_shuffled_fiscal_months_need_a_partial_year():
    table = make_table(FY=MONTHS.year - (MONTHS.month < 4), month=MONTHS.month)
    assert_continues(table, 3, np.random.default_rng(0).permutation(45))
    with pytest.raises(HeedfulError, match="in which month 'FY' starts"):
        panel_of(table.sample(frac=1, random_state=0))


def test_parts_are_recognised_by_their_cells():
    years = [f"FY{year % 100}" for year in MONTHS.year - (MONTHS.month < 4)]
    panel = panel_of(make_table(year=years, x=MONTHS.strftime("%b"))[::-1])
    assert (np.diff(panel.series.values) == 1).all()
    assert next_times(panel, 1) == {"year": [2024], "x": [4]}


@pytest.mark.parametrize("name", ["doy", "Day of Year", "day"])
def test_year_and_day_of_year(name):
    days = pd.date_range("2023-11-01", "2025-01-02")
    assert_continues(make_table(year=days.year, **{name: days.day_of_year}), 4)


def test_week_numbers_with_a_53rd_week_that_iso_lacks():
    rows = [(year, week) for year in (2022, 2023, 2024) for week in range(1, 53 + (year == 2023))]
    years, weeks = zip(*rows, (2025, 1), strict=True)
    assert_continues(make_table(year=years, week=weeks), 3)


@pytest.mark.parametrize("days", [(1, 15), (1, 16), (15, 31), (15, 30), (1, 11, 21), (10, 25)])
@pytest.mark.parametrize("skips_weekends", [False, True])
def test_fixed_days_of_each_month(days, skips_weekends):
    dates = [month.replace(day=min(day, month.days_in_month)) for month in MONTHS for day in days]
    dates = list(map(pd.offsets.BDay().rollback, dates)) if skips_weekends else dates
    panel = assert_continues(make_table(date=dates), 12)
    assert panel.reading.axis.get_cycles() == {len(days): "month", 12 * len(days): "year"}


@pytest.mark.parametrize(
    "lengths", [[4, 4, 5] * 4, [4, 5, 4] * 4, [5, 4, 4] * 4, [4] * 13, [13] * 4]
)
@pytest.mark.parametrize("shift_days", [0, 1])
def test_fiscal_periods_through_53_week_years(lengths, shift_days):
    dates = pd.DatetimeIndex(make_fiscal_dates(lengths, 2011, 14)) + pd.Timedelta(days=shift_days)
    panel = assert_continues(make_table(date=dates), 3 * len(lengths))
    assert PanelSchema.from_dict(json.loads(json.dumps(asdict(panel.reading)))) == panel.reading


@pytest.mark.parametrize("count", [6, 30])
def test_fiscal_periods_without_a_53_week_year(count):
    assert_continues(make_table(date=make_fiscal_dates([4, 4, 5] * 4, 2019, 3)), count)


def test_a_53rd_week_in_the_first_quarter():
    assert_continues(make_table(date=make_fiscal_dates([5, 4, 4] * 4, 2015, 6, leap_index=2)), 12)


@pytest.mark.parametrize(
    ("zone", "frequency"),
    [
        ("Europe/Rome", "MS"),
        ("Europe/Rome", "B"),
        ("America/New_York", "ME"),
        ("Australia/Sydney", "W-MON"),
    ],
)
def test_local_periods_stored_in_utc(zone, frequency):
    end = "2024-12-31" if frequency == "B" else "2026-12-31"
    local = pd.date_range("2024-01-01", end, freq=frequency, tz=zone)
    for dates in (local.tz_convert("UTC"), local.tz_convert(None)):
        assert_continues(make_table(date=dates), len(local) // 2)


def test_month_starts_in_a_zone_without_clock_changes():
    table = make_table(date=MONTHS.tz_localize("Asia/Seoul").tz_convert("UTC"))
    assert next_times(assert_continues(table, 2), 1)["date"][0].day == 1


def test_offsets_continue_through_the_next_clock_change():
    local = MONTHS.tz_localize("Europe/Berlin")
    panel = panel_of(make_table(date=local[:36].astype(str)))
    assert next_times(panel, 12)["date"] == list(local[36:])
