import numpy as np
import pandas as pd
import pytest
from samples import dated, next_times, panel_of, times, wave

from heedful import HeedfulError


def at(moments):
    return pd.DataFrame({"date": moments, "y": wave(len(moments))})


@pytest.mark.parametrize(
    ("freq", "cycles"),
    [
        ("5min", [288, 2016]),
        ("h", [24, 168]),
        ("D", [7, 365]),
        ("B", [5, 261]),
        ("W-MON", [52]),
        ("2W-WED", [26]),
        ("28D", [13]),
        ("MS", [12]),
        ("ME", [12]),
        ("BME", [12]),
        ("BMS", [12]),
        ("QS", [4]),
        ("QE", [4]),
        ("YE", []),
    ],
)
def test_future_times_keep_the_pattern(freq, cycles):
    moments = pd.date_range("2019-01-01", periods=55, freq=freq)
    panel = panel_of(at(moments[:40]))
    assert next_times(panel, 15)["date"] == list(moments[40:])
    assert list(panel.reading.axis.get_cycles()) == cycles
    assert panel.series.lengths.tolist() == [40]


@pytest.mark.parametrize("day", [15, 30])
def test_a_day_of_each_month(day):
    moments = [pd.Timestamp(2022, 1, day) + pd.DateOffset(months=k) for k in range(27)]
    assert next_times(panel_of(at(moments[:24])), 3)["date"] == moments[24:]


@pytest.mark.parametrize(
    ("cells", "following"),
    [
        (["2020 W51", "2020 W52", "2020 W53"], "2021-01-04"),
        (["2023 Q3", "2023 Q4", "2024 Q1"], "2024-04-01"),
        (["Q3 2023", "Q4 2023", "Q1 2024"], "2024-04-01"),
        (["2024년 1월", "2024년 2월", "2024년 3월"], "2024-04-01"),
        ([20240327, 20240328, 20240329], "2024-03-30"),
        ([202311, 202312, 202401], "2024-02-01"),
        (["Nov-23", "Dec-23", "Jan-24"], "2024-02-01"),
        (["November 2023", "December 2023", "January 2024"], "2024-02-01"),
    ],
)
def test_spellings_of_periods_are_never_measurements(cells, following):
    panel = panel_of(pd.DataFrame({"when": cells, "y": [5.5, 3, 4]}))
    assert panel.reading.layout.targets == ("y",)
    assert next_times(panel, 1) == {"when": times(following)}


@pytest.mark.parametrize(
    ("columns", "following"),
    [
        ({"Year": [2001, 2002, 2003]}, {"Year": [2004]}),
        (
            {"year": [2023, 2023, 2023], "quarter": ["Q2", "Q3", "Q4"]},
            {"year": [2024], "quarter": [1]},
        ),
        ({"year": [2020] * 3, "week": [51, 52, 53]}, {"year": [2021], "week": [1]}),
        ({"year": [2023] * 3, "month": ["Oct", "Nov", "Dec"]}, {"year": [2024], "month": [1]}),
        (
            {"dteday": ["2024-01-01"] * 3, "hr": [21, 22, 23]},
            {"dteday": times("2024-01-02"), "hr": [0]},
        ),
        (
            {"date": ["2024-01-01"] * 3, "hour": [22, 23, 24]},
            {"date": times("2024-01-02"), "hour": [1]},
        ),
        (
            {"date": ["2024-01-01"] * 3, "time": ["9:00", "9:30", "10:00"]},
            {"date": times("2024-01-01"), "time": ["10:30:00"]},
        ),
        ({"t": [0.1, 0.2, 0.3]}, {"t": [0.4]}),
        ({"cycle": [5, 10, 15]}, {"cycle": [20]}),
        ({}, {"step": [4]}),
    ],
)
def test_time_in_parts_or_steps(columns, following):
    assert next_times(panel_of(pd.DataFrame(columns | {"sales": [5.5, 3, 4]})), 1) == following


def test_a_holiday_among_weekdays_is_a_gap():
    panel = panel_of(at(pd.bdate_range("2024-01-01", "2024-03-01").delete(10)))
    assert np.flatnonzero(np.isnan(panel.series.values)).tolist() == [10]
    assert next_times(panel, 2)["date"] == times("2024-03-04", "2024-03-05")


def test_hours_that_are_always_closed_are_skipped():
    hours = pd.date_range("2024-01-01", "2024-02-03 23:00", freq="h")
    closing = np.where(hours.day_of_week == 5, 13, 17)
    panel = panel_of(
        at(hours[(hours.hour >= 9) & (hours.hour < closing) & (hours.day_of_week < 6)])
    )
    assert not np.isnan(panel.series.values).any()
    assert next_times(panel, 2)["date"] == times("2024-02-05 09:00", "2024-02-05 10:00")


def test_chance_gaps_close_no_hours():
    moments = pd.date_range("2024-01-01", periods=288 * 30, freq="5min")
    kept = np.random.default_rng(0).random(len(moments)) > 0.4
    assert panel_of(at(moments[kept]), absent="gap").reading.axis.open == ()


@pytest.mark.parametrize("start", ["2024-03-28", "2024-10-24"])
@pytest.mark.parametrize("form", ["zone", "offsets", "wall clock"])
def test_hours_across_a_clock_change(start, form):
    moments = pd.date_range(start, periods=122, freq="h", tz="Europe/Berlin")
    shown = {
        "zone": moments,
        "offsets": moments.astype(str),
        "wall clock": moments.tz_localize(None),
    }
    panel = panel_of(at(shown[form][:120]))
    assert next_times(panel, 2)["date"] == list(pd.to_datetime(shown[form][120:]))
    assert np.isnan(panel.series.values).sum() == (form == "wall clock" and "03" in start)


@pytest.mark.parametrize("freq", ["h", "D"])
def test_a_clock_change_within_the_horizon(freq):
    moments = pd.date_range(end="2024-04-01", periods=90, freq=freq, tz="Europe/Berlin")
    assert next_times(panel_of(at(moments[:50])), 40)["date"] == list(moments[50:])


def test_uneven_times_name_the_options():
    seconds = np.sort(np.random.default_rng(0).choice(10 * 3600, 300, replace=False))
    frame = at(pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s"))
    with pytest.raises(HeedfulError, match="--every 1h --aggregate mean"):
        panel_of(frame)
    panel = panel_of(frame, every="1h", aggregate="mean")
    means = frame.groupby(frame["date"].dt.floor("h"))["y"].mean()
    assert panel.series.values[1:5] == pytest.approx(
        means[panel.format_time(panel.first[0]) :].iloc[1:5].tolist()
    )


def test_a_partial_last_week_is_left_out_and_reported():
    sales = dated(np.ones(2 * 59), freq="12h")
    panel = panel_of(sales, every="W", aggregate="sum")
    assert panel.series.values.tolist() == [14] * 8
    assert "last period, from 2024-02-26, is partial. Its 6 rows" in panel.notes[0]


def test_weeks_without_a_weekend_are_whole():
    panel = panel_of(dated(np.ones(40), freq="B"), every="W", aggregate="sum")
    assert panel.series.values.tolist() == [5] * 8


def test_a_mistyped_year_is_refused_quickly():
    frame = dated(wave(50), freq="s")
    frame.loc[49, "date"] = pd.Timestamp("2042-01-01")
    with pytest.raises(HeedfulError, match="row 49: 2042-01-01 is far"):
        panel_of(frame, absent="gap")
