"""Tables whose header holds the periods, as statistical portals export them."""

import numpy as np
import pandas as pd
import pytest
from samples import next_times, panel_of

from heedful import HeedfulError

MONTHS = pd.period_range("2020-01", periods=24, freq="M")
QUARTERS = pd.period_range("2018Q1", periods=24, freq="Q")
YEARS = pd.period_range("2000", periods=24, freq="Y")
VALUES = np.arange(72).reshape(3, 24) + 0.5


def make_table(header):
    table = pd.DataFrame(VALUES, columns=header)
    table.insert(0, "region", ["a", "b", "c"])
    return table


@pytest.mark.parametrize(
    ("periods", "header"),
    [
        (MONTHS, MONTHS.strftime("%Y.%m")),
        (MONTHS, MONTHS.strftime("%Y.%m").astype(float).astype(str)),
        (MONTHS, MONTHS.strftime("%YM%m")),
        (MONTHS, MONTHS.strftime("%Y%m")),
        (MONTHS, MONTHS.strftime("%Y년%m월_인구수")),
        (MONTHS, MONTHS.strftime("Sales %b %Y")),
        (MONTHS, [*MONTHS[:-1].strftime("%Y. %m"), "2021. 12 p)"]),
        (QUARTERS, QUARTERS.strftime("%Y-Q%q")),
        (QUARTERS, QUARTERS.strftime("%Y.%q/4")),
        (QUARTERS, QUARTERS.strftime("%YQ%q [YR%YQ%q]")),
        (YEARS, YEARS.strftime("%Y [YR%Y]")),
        (YEARS, YEARS.strftime("pop%Y")),
        (YEARS, [*YEARS[:-4].astype(str), "2020 (r)", "2021 p)", "2022*", "2023E"]),
    ],
    ids=lambda value: str(value[-1]),
)
def test_periods_across_the_header(periods, header, write):
    table = make_table(header)
    panel = panel_of(write(table[["region", *table.columns[:0:-1]]].to_csv(index=False)))
    assert panel.series.values.tolist() == VALUES.ravel().tolist()
    assert panel.get_local_times(panel.last)[0] == periods[-1].start_time


def test_annual_totals_among_months_are_left_out():
    table = make_table(MONTHS.strftime("%Y.%m")).assign(**{"2020": 99, "2021": 99})
    panel = panel_of(table)
    assert panel.series.values.tolist() == VALUES.ravel().tolist()
    assert set(panel.reading.layout.left_out) == {"2020", "2021"}


def test_each_measure_is_a_target():
    panel = panel_of(make_table([f"{name}_{y}" for name in ("sales", "cost") for y in YEARS[:12]]))
    assert panel.reading.layout.targets == ("sales", "cost")
    assert panel.series.values.tolist() == VALUES.ravel().tolist()


@pytest.mark.parametrize("name", ["2023 (revised)", "2024 vs 2023"])
def test_a_repeated_or_unreadable_period_is_refused_and_the_advice_works(name):
    table = make_table(YEARS.astype(str)).assign(**{name: 1.0})
    with pytest.raises(HeedfulError, match="--ignore"):
        panel_of(table)
    assert panel_of(table, ignore=name).series.values.tolist() == VALUES.ravel().tolist()


def test_eurostat_dimensions_are_split():
    table = make_table(YEARS.astype(str)).assign(region=["A,IDX,AT", "A,IDX,BE", "A,PC,BE"])
    panel = panel_of(table.rename(columns={"region": r"freq,unit,geo\TIME_PERIOD"}))
    assert panel.keys.to_dict("records")[2] == {"freq": "A", "unit": "PC", "geo": "BE"}


@pytest.mark.parametrize("template", ["{}", "HE{:02}", "Hour {}", "{}시", "{:02}:00"])
def test_hour_ending_columns_are_one_hourly_series(template):
    table = pd.DataFrame(VALUES, columns=[template.format(hour) for hour in range(1, 25)])
    table = table.assign(date=pd.date_range("2024-01-01", periods=3), total=VALUES.sum(1))
    panel = panel_of(table)
    assert panel.series.values.tolist() == VALUES.ravel().tolist()
    assert panel.format_time(panel.last[0]) == "2024-01-04"
    assert panel_of(table, every="D", aggregate="mean").series.values.tolist() == [12, 36, 60]


def test_24_numbered_stores_are_not_hours():
    table = pd.DataFrame(np.random.default_rng(0).permutation(VALUES.T).T, columns=range(1, 25))
    assert len(panel_of(table.assign(date=pd.date_range("2024-01-01", periods=3))).series) == 24


def test_days_of_the_month_across():
    days = pd.date_range("2024-01-01", "2024-04-30")
    long = pd.DataFrame({"year": 2024, "month": days.month, "day": days.day, "v": range(len(days))})
    panel = panel_of(long.pivot_table("v", ["year", "month"], "day").reset_index())
    assert panel.series.values.tolist() == long["v"].tolist()


def test_german_months_across_with_a_total():
    names = ["Jan", "Feb", "Mrz", "Apr", "Mai", "Jun", "Jul", "Aug", "Sep", "Okt", "Nov", "Dez"]
    table = pd.DataFrame(VALUES.reshape(6, 12), columns=names)
    panel = panel_of(table.assign(Jahr=range(2018, 2024), Summe=table.sum(axis=1)))
    assert panel.series.lengths.tolist() == [72]
    assert next_times(panel, 1) == {"Jahr": [2024], "month": [1]}
