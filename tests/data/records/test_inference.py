"""Tables whose ids, times or layout are easy to mistake."""

import numpy as np
import pandas as pd
import pytest
from samples import dated, panel_of, stores, wave

from heedful import HeedfulError

DAYS = pd.date_range("2022-01-01", periods=200)
MONTHS = pd.date_range("2010-01", periods=200, freq="MS")
WEEKS = pd.date_range("2020-01-06", periods=200, freq="W-MON")
YEARS = np.arange(1824, 2024)


def table(**columns):
    return pd.DataFrame(columns).assign(v=wave(200))


@pytest.mark.parametrize(
    ("frame", "period", "last"),
    [
        (table(yearweek=WEEKS.strftime("%G%V").astype(int)), "week", "2023-10-30"),
        (table(date=DAYS.strftime("%y-%m-%d")), "day", "2022-07-19"),
        (table(date=DAYS.strftime("%d/%m/%y")), "day", "2022-07-19"),
        (table(date=DAYS.strftime("%d%b%Y")), "day", "2022-07-19"),
        (table(when=MONTHS.strftime("%Y-%b")), "month", "2026-08-01"),
        (table(when=WEEKS.to_period("W").astype(str)), "week", "2023-10-30"),
        (table(when=[f"{year}-{(year + 1) % 100:02}" for year in YEARS]), "year", "2023-01-01"),
        (table(when=[f"FY{year}" for year in YEARS]), "year", "2023-01-01"),
        (table().set_axis(YEARS), "year", "2023-01-01"),
        (table(**{"Order Year": MONTHS.year, "Order Month": MONTHS.month}), "month", "2026-08-01"),
        (table(report_date=["2030-01-01"] * 200, month=MONTHS), "month", "2026-08-01"),
        (table(date=DAYS, sunrise=[f"6:{n % 60:02}" for n in range(200)]), "day", "2022-07-19"),
        (table(date=DAYS.tz_localize("CET").tz_convert(None)), "day", "2022-07-19"),
        (table(tags=[[1, 2]] * 200, date=DAYS), "day", "2022-07-19"),
    ],
)
def test_one_series_in_time_order_when_given_newest_first(frame, period, last):
    panel = panel_of(frame[::-1])
    assert panel.series.values.tolist() == wave(200).tolist()
    assert (panel.reading.axis.describe(), panel.format_time(panel.last[0])) == (
        f"every {period}",
        last,
    )


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (
            table(week=WEEKS.isocalendar().eval("year + week / 100").to_numpy(float)),
            "a date in digits",
        ),
        (table(date=DAYS.strftime("%y%m%d").astype(int)), "a date in digits"),
        (table(date=DAYS[:25].repeat(8), period=np.arange(200) % 8), "for each 'period'"),
    ],
)
def test_times_that_cannot_be_read_are_refused_by_name(frame, message):
    with pytest.raises(HeedfulError, match=message):
        panel_of(frame)


def test_a_loggers_jitter_is_evened_out():
    jitter = pd.to_timedelta(np.random.default_rng(0).integers(-2, 3, 200), "s")
    panel = panel_of(table(date=pd.date_range("2024-01-01", periods=200, freq="5min") + jitter))
    assert panel.series.values.tolist() == wave(200).tolist()
    assert panel.notes == ["Times were moved by up to 2 s to make them even."]


def test_ids_when_rows_are_gathered_into_periods():
    def ids(frame):
        return panel_of(frame, every="W", aggregate="sum").reading.layout.ids

    assert ids(table(date=DAYS, weather=["sun", "rain"] * 100)) == ()
    assert ids(stores([1, 2]).rename(columns={"store": "k"})) == ("k",)
    random = np.random.default_rng(0)
    sales = table(date=random.choice(DAYS[:70], 200), payment=random.choice(["cash", "card"], 200))
    assert ids(sales.assign(product=random.choice([*"ab"], 200))) == ("product",)
    with pytest.raises(HeedfulError, match="--id-column 'payment', or --id-column none"):
        ids(sales)


def test_unnamed_levels_of_an_index_and_levels_of_columns():
    stacked = pd.concat({name: pd.DataFrame({"v": wave(200)}, DAYS) for name in "ab"})
    for frame in (stacked, stacked.unstack(0)):
        panel = panel_of(frame)
        assert panel.series.lengths.tolist() == [200, 200]
        assert panel.format_time(panel.last[1]) == "2022-07-19"


def test_ordinary_tables_are_not_turned_on_their_side():
    sensors = pd.DataFrame({f"s{n}": wave(200, seed=n) for n in range(10)}).assign(id=range(200))
    shops = table(date=DAYS).assign(**{str(shop): wave(200) for shop in (2001, 2002, 2003)})
    assert [len(panel_of(frame).series) for frame in (sensors, shops)] == [10, 4]


def test_headers_that_run_backwards():
    frame = pd.DataFrame([wave(30)[::-1]], columns=[f"Y{year}" for year in range(2020, 1990, -1)])
    assert panel_of(frame.assign(area="x")).series.values.tolist() == wave(30).tolist()


def test_years_that_start_in_april_under_a_blank_name(write):
    months = pd.date_range("2000-04", periods=12, freq="MS").strftime("%b")
    frame = pd.DataFrame(wave(120).reshape(10, 12), range(2001, 2011), months)
    panel = panel_of(write(frame.to_csv()))
    assert panel.series.values.tolist() == wave(120).tolist()
    assert panel.format_time(panel.last[0]) == "2011-03-01"


def test_a_heart_rate_is_no_hour():
    assert panel_of(dated(wave(50)).assign(hr=55 + np.arange(50) % 30)).reading.layout.targets == (
        "y",
        "hr",
    )
