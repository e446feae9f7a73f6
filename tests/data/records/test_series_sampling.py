"""Incomplete periods, series that end early, mistyped times and mixed frequencies."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from samples import dated, panel_of, wave

from heedful import HeedfulError, SeriesRegressor

WEEKLY_SUM = {"every": "W", "aggregate": "sum"}


def make_stores(lengths, frequency="D"):
    parts = [
        dated(np.full(length, 100.0), frequency).assign(store=f"s{index}")
        for index, length in enumerate(lengths)
    ]
    return pd.concat(parts, ignore_index=True)


@pytest.mark.parametrize("is_absent", [False, True])
def test_a_mostly_missing_week_has_no_sum(is_absent):
    frame = dated(np.full(140, 100.0))
    frame.loc[[*range(71, 76), *range(134, 139)], "y"] = np.nan
    frame = frame.dropna() if is_absent else frame
    panel = panel_of(frame, **WEEKLY_SUM)
    np.testing.assert_array_equal(panel.series.values, [700] * 10 + [np.nan] + [700] * 8)
    assert "--absent zero" in panel.notes[0]
    assert panel_of(frame, absent="zero", **WEEKLY_SUM).series.values[10] == 200


def test_a_few_missing_readings_do_not_lower_a_sum():
    frame = dated(np.full(240, 2.0), "h")
    frame.loc[[30, 31], "y"] = np.nan
    panel = panel_of(frame.drop([100, 101, 102]), every="D", aggregate="sum")
    np.testing.assert_allclose(panel.series.values, 48)


def test_holidays_and_days_without_sales_add_nothing():
    weekdays = dated(np.full(100, 100.0), "B").drop(52)
    assert panel_of(weekdays, **WEEKLY_SUM).series.values.sum() == 9900
    sales = dated(np.random.default_rng(0).poisson(2.2, 140) + np.isin(range(140), (0, 139)))
    assert panel_of(sales.query("y > 0"), **WEEKLY_SUM).series.values.sum() == sales["y"].sum()


def test_mostly_blank_readings_are_refused_with_advice_that_works():
    frame = dated(np.resize([4.0, np.nan], 140))
    with pytest.raises(HeedfulError, match=r"--absent zero .* --aggregate mean"):
        panel_of(frame, **WEEKLY_SUM)
    assert panel_of(frame, absent="zero", **WEEKLY_SUM).series.values[:2].tolist() == [16, 12]
    assert set(panel_of(frame, every="W", aggregate="mean").series.values) == {4}


@pytest.mark.parametrize("rows_per_day", [1, 3])
@pytest.mark.parametrize("length", [134, 127])
def test_each_series_has_its_own_partial_period(length, rows_per_day):
    frame = pd.concat([make_stores([140, length])] * rows_per_day)
    panel = panel_of(frame, **WEEKLY_SUM)
    assert set(panel.series.values) == {700 * rows_per_day}
    assert panel.lag.tolist() == [0, 20 - length // 7]


def test_a_series_that_starts_within_a_period():
    assert set(panel_of(make_stores([140, 140]).drop([140]), **WEEKLY_SUM).series.values) == {700}


def test_late_and_stale_series():
    frame = make_stores([400, 398, 398, 370, 100])
    panel = panel_of(frame, horizon=2)
    assert panel.lag.tolist() == [0, 2, 2, 0, 0]
    assert panel.stale.tolist() == [False] * 4 + [True]
    assert "--include-stale" in panel.notes[0]
    assert not panel_of(frame, include_stale=True).stale.any()


def test_series_without_a_common_end_are_all_forecast():
    panel = panel_of(make_stores([120, 100, 80, 80, 40], "MS"))
    assert not panel.stale.any()
    assert not panel.lag.any()
    assert panel_of(make_stores([120, 40], "MS"), is_partition=True).stale.tolist() == [False, True]


@pytest.mark.parametrize("frequency", ["D", "B", "MS"])
@pytest.mark.parametrize(("row", "years"), [(30, 180), (30, -100), (59, 27)])
def test_a_mistyped_year_names_its_row(frequency, row, years):
    frame = dated(wave(60), frequency)
    frame.loc[row, "date"] += pd.DateOffset(years=years)
    for options in ({}, {"absent": "zero"}, {"every": "Q", "aggregate": "mean"}):
        with pytest.raises(HeedfulError, match=f"row {row}: .* is far from the other times"):
            panel_of(frame, **options)


def test_the_next_year_is_refused_where_the_row_fills_a_hole():
    frame = dated(wave(700)).assign(x=1.5 + np.arange(700) % 5)
    frame.loc[450, "date"] += pd.DateOffset(years=1)
    for read in (panel_of, SeriesRegressor(target="y").prepare):
        with pytest.raises(HeedfulError, match=r"row 450: .* It may be 2025-03-26"):
            read(frame)


def test_a_sensor_that_resumes_is_not_a_typing_error():
    assert len(panel_of(dated(wave(700)).drop(range(650, 698))).series.values) == 700


def test_a_mistyped_year_allocates_no_grid():
    frame = dated(wave(200_000), "min")
    frame.loc[1000, "date"] += pd.DateOffset(years=180)  # A grid would take 750 MB.
    tracemalloc.start()
    try:
        with pytest.raises(HeedfulError, match="row 1000"):
            panel_of(frame, absent="gap")
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("fast", "slow", "period", "message"),
    [("D", "MS", "M", "every day.*every month"), ("15min", "h", "1h", "15 minutes.*every hour")],
)
def test_mixed_frequencies_are_named_with_advice_that_works(fast, slow, period, message):
    first = dated(np.full(366, 1.0), fast).assign(item="a")
    frame = pd.concat([first, dated(np.full(12, 30.0), slow).assign(item="b")])
    for absent in (None, "zero"):
        with pytest.raises(HeedfulError, match=f"{message}.*--every {period} --aggregate sum"):
            panel_of(frame, absent=absent)
    assert panel_of(frame, every=period, aggregate="sum").series[1].tolist() == [30] * 12


def test_a_lone_peak_is_kept():
    values = np.where(np.arange(23) == 11, 900, 5 + np.arange(23) % 3)
    assert panel_of(dated(values, "MS")).series.values.tolist() == values.tolist()


def test_a_blank_row_is_a_gap_where_rows_count_the_steps(write):
    panel = panel_of(write("a,b\n" + "1.5,2.5\n" * 5 + ",\n" + "1.5,2.5\n" * 5))
    assert np.isnan(panel.series[0]).tolist() == [False] * 5 + [True] + [False] * 5
