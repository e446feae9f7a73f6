"""Spellings of dates and periods. Tables are newest first, so the row order gives wrong results."""

import numpy as np
import pandas as pd
import pytest
from babel.dates import format_date
from samples import next_times, panel_of

from heedful import HeedfulError
from heedful.data.time.dates import look_like_dates

HOURS = pd.date_range("2024-01-12 20:00", periods=30, freq="h")
DAYS = pd.date_range("2023-12-20", periods=30)
WEEKS = pd.date_range("2020-09-07", periods=30, freq="W-MON")
MONTHS = pd.date_range("2019-01", periods=30, freq="MS")
QUARTERS = pd.date_range("1996-01", periods=30, freq="QS")
HALVES = pd.date_range("2001-01", periods=30, freq="6MS")
YEARS = pd.date_range("1990", periods=30, freq="YS")


def make_table(labels, name="x"):
    return pd.DataFrame({name: labels, "v": np.arange(len(labels)) + 0.5})[::-1]


def format_times(times, template):
    return [
        time.strftime(template).format(
            t=time, half=(time.quarter + 1) // 2, korean="오후" if time.hour >= 12 else "오전"
        )
        for time in times
    ]


def assert_times(panel, expected):
    assert panel.series.values.tolist() == (np.arange(len(expected)) + 0.5).tolist()
    assert list(panel.get_local_times(panel.first[0] + np.arange(len(expected)))) == list(expected)


@pytest.mark.parametrize(
    ("times", "template"),
    [
        (times, template)
        for times, templates in (
            (HOURS, ["%m/%d/%Y %I:%M %p", "%b %d, %Y at %I %p", "%Y. %m. %d. {korean} %I:%M:%S"]),
            (HOURS, ["%Y年%m月%d日 %H時%M分", "%d.%m.%Y %H:%M Uhr", "%a %b %d %H:%M:%S %Y"]),
            (HOURS, ["%Y%m%d%H", "%d%b%Y:%H:%M:%S", "%d/%m/%Y %Hh%M", "%Y-%m-%d %H:00 - %H:59"]),
            (HOURS, ["%Y-%m-%d %H:00-%H:59", "%Y%m%dT%H%M%S", "%d.%m.%Y %H.%M"]),
            (DAYS, ["%Y년 %m월 %d일 (월)", "%Y/%m/%d(月)", "%B %dth, %Y", "%y-%b-%d", "%Y-%j"]),
            (DAYS, ["%y년 %m월 %d일", "%y.%m.%d", "%m.%d.%Y", "week ending %d/%m/%Y", " %F "]),
            (WEEKS, ["%G-W%V", "%G-W%V-1", "KW %V/%G", "Week %V, %G", "%G-%V", "%G년 %V주차"]),
            (MONTHS, ["%b-%y", "%y-%b", "%Y.%m", "%m.%Y", "%YM%m", "%Y-%m p)", "%Y.{t.month}"]),
            (QUARTERS, ["{t.quarter}Q%y", "Q{t.quarter}'%y", "%Y.{t.quarter}/4", "%Y.{t.quarter}"]),
            (QUARTERS, ["T{t.quarter} %Y", "{t.quarter}. Quartal %Y", "%Y年第{t.quarter}四半期"]),
            (HALVES, ["H{half} %Y", "%Y-S{half}", "%Y.{half}/2"]),
            (YEARS, ["FY%y", "%Y*", "%Y p)", "%Y [YR%Y]", "%Y年度", "%Y년"]),
        )
        for template in templates
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_spellings_are_read_in_time_order(times, template):
    assert_times(panel_of(make_table(format_times(times, template))), times)


@pytest.mark.parametrize("locale", ["fr", "es", "ru", "hr", "tr", "ko"])
def test_month_names_in_other_languages(locale):
    days = pd.date_range("2023-01-03", periods=40, freq="9D")
    assert_times(panel_of(make_table([format_date(day, "full", locale) for day in days])), days)
    labels = [format_date(month, "LLL y", locale).upper() for month in MONTHS]
    assert_times(panel_of(make_table(labels)), MONTHS)


def test_october_as_a_float():
    assert_times(panel_of(make_table(MONTHS.strftime("%Y.%m").astype(float))), MONTHS)


def test_two_digit_years_stay_contiguous():
    months = pd.date_range("1949-01", periods=36, freq="MS")
    assert_times(panel_of(make_table(months.strftime("%b-%y"))), months)


def test_japanese_eras():
    labels = [f"平成31年{n}月" for n in (3, 4)] + [f"令和元年{n}月" for n in (5, 6)]
    assert_times(panel_of(make_table(labels)), MONTHS[2:6])


@pytest.mark.parametrize(
    ("template", "count", "expected"),
    [
        ("Q{number} FY{year}", 4, "Q1 FY24"),
        ("FY20{year}Q{number}", 4, "FY2024Q1"),
        ("20{year}/{following} Q{number}", 4, "2024/25 Q1"),
        ("FY{year}-P{number:02}", 12, "FY24-P01"),
        ("{number}H FY{year}", 2, "1H FY24"),
    ],
)
def test_fiscal_labels_continue(template, count, expected):
    labels = [
        template.format(year=year, following=year + 1, number=number + 1)
        for year in range(20, 24)
        for number in range(count)
    ]
    panel = panel_of(make_table(labels))
    assert (np.diff(panel.series.values) == 1).all()
    assert next_times(panel, 1) == {"x": [expected]}


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("x", DAYS.strftime("%b-%d")),
        ("x", DAYS.strftime("%d %B")),
        ("x", DAYS.strftime("%m/%d")),
        ("x", MONTHS.strftime("%b FY%y")),
        ("x", [f"{season} {year}" for year in YEARS.year for season in ("Spring", "Autumn")]),
        ("x", [f"Week {number}" for number in range(30)]),
        ("Zeitraum", [f"Z{number}" for number in range(30)]),
    ],
)
def test_unreadable_times_are_refused_and_the_advice_works(name, labels):
    table = make_table(labels, name)
    with pytest.raises(HeedfulError, match=f"column '{name}'.*--time-column none"):
        panel_of(table)
    panel = panel_of(table[::-1], time_column="none")
    assert panel.series.values.tolist() == sorted(table["v"])


def test_a_year_among_months_is_refused():
    with pytest.raises(HeedfulError, match="'2019' is not a date like the rest"):
        panel_of(make_table([*MONTHS.strftime("%Y %b"), "2019"]))


@pytest.mark.parametrize("order", ["dmy", "mdy", "ymd"])
def test_date_order_advice(order):
    days = pd.date_range("2011-02-01", periods=9)
    table = make_table(days.strftime("/".join(f"%{letter}" for letter in order)))
    with pytest.raises(HeedfulError, match="--date-order"):
        panel_of(table)
    assert_times(panel_of(table, date_order=order), days)


@pytest.mark.parametrize(
    "cells",
    [
        ["2020.5", "2001.1", "1987.3"],
        ["2020.05", "2001.17", "1987.31"],
        ["2020.5 kw", "2020.7 kw", "2021.1 kw"],
        ["set 10", "set 11", "set 12"],
        ["market 10", "market 11", "market 12"],
        ["inv-2024-01-05", "inv-2024-01-06", "inv-2024-01-07"],
        ["2001", "2002", "2003"],
    ],
)
def test_measurements_and_codes_are_not_dates(cells):
    assert not look_like_dates(pd.Series(cells))


def test_24_00_is_the_next_midnight_and_counts_in_its_own_day():
    labels = [f"{day:%F} {hour:02}:00" for day in DAYS[:5] for hour in range(1, 25)]
    table = make_table(labels)
    assert_times(panel_of(table), pd.date_range("2023-12-20 01:00", periods=120, freq="h"))
    daily = panel_of(table, every="D", aggregate="mean")
    assert daily.series.values.tolist() == [12, 36, 60, 84, 108]


def test_the_complete_date_column_is_selected():
    table = make_table(DAYS, "Created at")
    table.insert(0, "Paid at", table["Created at"].where(table.index % 2 == 0))
    assert panel_of(table).reading.layout.time == {"date": "Created at"}
