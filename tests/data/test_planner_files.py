"""Pivot tables, portal exports and plans, as planners save them."""

import numpy as np
import pandas as pd
import pytest

from heedful.data.io.reader import read_table
from heedful.data.records.layout import SeriesOptions
from heedful.errors import HeedfulError
from heedful.series.data.panel_loader import PanelLoader

DAYS = pd.date_range("2022-01-03", periods=120)
MONTHS = pd.date_range("2021-01-01", periods=36, freq="MS")


@pytest.fixture
def load(tmp_path):
    def write_table(name, frame):
        frame.to_csv(path := tmp_path / name, index=False)
        return read_table(path)

    def load_panel(frame, future=None, **options):
        plans = None if future is None else write_table("plan.csv", pd.DataFrame(future))
        table = write_table("history.csv", frame)
        return PanelLoader(table, SeriesOptions(**options), None, plans).load(2)

    return load_panel


def make_grid(**columns):
    frame = pd.MultiIndex.from_product(columns.values(), names=list(columns)).to_frame(index=False)
    return frame.assign(sales=np.random.default_rng(0).normal(100, 5, len(frame)).round(1))


def make_wide(**labels):
    values = np.random.default_rng(0).integers(50, 99, (4, len(MONTHS)))
    return pd.concat(
        [pd.DataFrame(labels), pd.DataFrame(values, columns=MONTHS.strftime("%b-%y"))], axis=1
    )


@pytest.mark.parametrize(
    ("name", "labels", "last"),
    [
        ("Month", MONTHS[:12].strftime("%B"), "2023-12-01"),
        ("Month", MONTHS[3:15].strftime("%b"), "2024-03-01"),
        ("month", range(1, 13), "2023-12-01"),
        ("Quarter", ["Q1", "Q2", "Q3", "Q4"], "2023-10-01"),
    ],
)
@pytest.mark.parametrize("direction", [1, -1])
def test_a_year_to_a_column_is_one_series(load, name, labels, last, direction):
    expected = 7.5 * np.arange(4 * len(labels))
    frame = pd.DataFrame(expected.reshape(4, -1).T, columns=range(2020, 2024)).iloc[:, ::direction]
    frame.insert(0, name, list(labels))
    panel = load(frame)
    assert panel.series.values.tolist() == expected.tolist()
    assert panel.format_time(panel.last[0]) == last
    assert len(load(frame, id_column=name).series) == len(labels)


@pytest.mark.parametrize("total", ["Total", "2023 Total", "Grand Total"])
def test_a_total_column_is_no_period(load, total):
    frame = make_wide(sku=list("abcd"))
    panel = load(frame.assign(**{total: frame.iloc[:, 1:].sum(axis=1)}))
    assert panel.series.lengths.tolist() == [36] * 4
    assert panel.reading.layout.left_out == {total: "a total"}


def test_covariates_with_a_series_to_a_row(load):
    frame = make_wide(sku=list("abcd"), kind=list("xxyy"))
    panel = load(frame, static="kind", target="value")
    assert panel.inputs["kind"].tolist() == ["x"] * 76 + ["y"] * 76
    with pytest.raises(HeedfulError, match="a row for each series and period"):
        load(frame, known="kind")


def test_target_selects_a_measure_of_the_header(load):
    columns = [f"{measure}_{year}" for measure in ("sales", "cost") for year in range(2015, 2024)]
    frame = pd.DataFrame(np.arange(36).reshape(2, 18), columns=columns).assign(sku=["a", "b"])
    assert load(frame, target="cost").series[0].tolist() == list(range(9, 18))


@pytest.mark.parametrize("order", [("region", "store", "date"), ("date", "region", "store")])
def test_outline_labels_apply_to_the_rows_below(load, order):
    levels = {"region": ["N", "S"], "store": ["A", "B"], "date": MONTHS.astype(str)}
    frame = make_grid(**{name: levels[name] for name in order})
    outline = frame.assign(
        **{order[n]: frame[order[n]].mask(frame.duplicated(list(order[: n + 1]))) for n in (0, 1)}
    )
    assert load(outline).series.values.tolist() == load(frame).series.values.tolist()
    assert len(load(outline).series) == 4


def test_outline_labels_with_a_series_to_a_row(load):
    panel = load(make_wide(region=["N", None, "S", None], sku=list("abab")))
    assert panel.keys["region"].tolist() == list("NNSS")


@pytest.mark.parametrize("ids", [{"pump": ["a", "b"]}, {"Pumpe": [1, 2]}])
def test_a_sparse_first_column_is_no_outline(load, ids):
    frame = make_grid(**ids, date=DAYS)
    frame.insert(0, "lab", (frame.index + 0.5).where(frame.index % 10 == 0))
    panel = load(frame[["lab", "date", *ids]], absent="gap")
    assert np.count_nonzero(~np.isnan(panel.series.values)) == 24


def test_annual_averages_among_months_are_left_out(load):
    periods = [f"M{number:02}" for number in range(1, 14)]
    frame = make_grid(Year=[2021, 2022, 2023], Period=periods)
    assert load(frame).series[0].tolist() == frame.query("Period != 'M13'")["sales"].tolist()


def test_thirteen_periods_are_not_thirteen_series(load):
    frame = make_grid(Year=[2021, 2022, 2023], Period=[f"P{n:02}" for n in range(1, 14)])
    with pytest.raises(HeedfulError, match="--time-column none --ignore 'Period'"):
        load(frame)
    panel = load(frame, time_column="none", ignore="Period")
    assert panel.series.values.tolist() == frame["sales"].tolist()


def test_id_column_names_a_packed_dimension(load):
    frame = make_wide(**{"freq,geo\\TIME_PERIOD": ["M,AT", "M,BE", "M,DE", "M,FR"]})
    assert load(frame, id_column="geo").keys["geo"].tolist() == ["AT", "BE", "DE", "FR"]


def test_layout_columns_keeps_numbered_series(load):
    frame = pd.DataFrame(np.add.outer(np.arange(30) % 7, np.arange(24)), columns=range(1, 25))
    frame.insert(0, "date", DAYS[:30])
    assert len(load(frame).series) == 1
    assert len(load(frame, layout="columns").series) == 24


def test_hour_ending_readings_count_in_the_period_that_they_end(load):
    frame = make_grid(date=DAYS[:10], hour=range(1, 25)).assign(sales=lambda rows: rows["hour"])
    assert load(frame, every="6h", aggregate="sum").series[0].tolist() == [21, 57, 93, 129] * 10


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y"])
@pytest.mark.parametrize("step", [1, 3])
def test_month_starts_settle_the_date_order(load, date_format, step):
    panel = load(make_grid(date=MONTHS[::step].strftime(date_format)))
    assert panel.format_time(panel.last[0]) == str(MONTHS[::step][-1].date())


@pytest.mark.parametrize("name", ["weather_code", "campaign id"])
def test_a_recurring_code_does_not_split_a_regular_series(load, name):
    codes = np.random.default_rng(1).choice([1, 2, 3], len(DAYS))
    frame = make_grid(date=DAYS).assign(**{name: codes})
    assert load(frame, target="sales").series.lengths.tolist() == [len(DAYS)]
    with pytest.raises(HeedfulError, match="--id-column"):
        load(frame.assign(sales=frame["sales"] + 500 * codes), target="sales")


def test_a_discount_code_does_not_split_transactions(load):
    frame = make_grid(date=DAYS, store=["A", "B"], line=range(3)).drop(columns="line")
    frame["discount code"] = np.random.default_rng(1).choice(["X", "Y"], len(frame))
    assert load(frame, every="W", aggregate="sum").reading.layout.ids == ("store",)


def test_a_descending_counter_is_not_ignored(load):
    frame = make_grid(No=range(40, 0, -1))
    with pytest.raises(HeedfulError, match="--time-column 'No'"):
        load(frame)
    assert load(frame, time_column="No").series[0].tolist() == frame["sales"].tolist()[::-1]


@pytest.mark.parametrize(
    ("recorded", "planned", "expected"),
    [
        (["10%", "20%"], [0.1, 0.2], None),
        ([0.1, 0.2], ["10%", "20%"], None),
        (["$5", "$6"], ["€5", "€6"], None),
        (["bogo", "none"], [1, 0], None),
        (["10%", "20%"], [15, 0], [15, 0]),
        (["$5", "$6"], [5, 7], [5, 7]),
        ([0, 1], ["Yes", "No"], [1, 0]),
    ],
)
def test_a_plan_has_the_notation_of_the_history(load, recorded, planned, expected):
    frame = make_grid(date=DAYS).assign(offer=recorded * 60)
    plan = {"date": ["2022-05-03", "2022-05-04"], "offer": planned}
    if expected is None:
        with pytest.raises(HeedfulError, match="one notation"):
            load(frame, plan, known="offer")
    else:
        assert load(frame, plan, known="offer").inputs["offer"].tolist()[-2:] == expected


def test_plans_of_events_are_not_lost(load):
    frame = make_grid(date=DAYS).assign(event=(["fair"] + [""] * 11) * 10)
    plan = {"start_date": ["2022-05-03"], "end_date": ["2022-05-04"], "event": ["fair"]}
    with pytest.raises(HeedfulError, match="date ranges that end in 'end_date'"):
        load(frame, plan, known="event")
    panel = load(frame, plan | {"end_date": ["2022-05-03"]}, known="event")
    assert panel.inputs["event"].iloc[-2] == "fair"
    panel = load(frame, {"date": ["2021-05-03"], "event": ["fair"]}, known="event")
    assert "plans nothing ahead" in panel.notes[-1]


def test_a_plan_may_split_the_date_into_year_and_month(load):
    frame = make_grid(month=MONTHS).assign(price=5)
    plan = {"Year": [2024, 2024], "Month": [1, 2], "price": [6, 7]}
    assert load(frame, plan, known="price").inputs["price"].tolist()[-2:] == [6, 7]


@pytest.mark.parametrize(
    "names",
    [
        [f"Wk {number}" for number in (*range(27, 53), *range(1, 27))],
        [f"P{number}" for number in (*range(4, 13), 1, 2, 3)],
        [f"M-{number}" for number in range(12, 0, -1)],
    ],
)
@pytest.mark.parametrize("direction", [1, -1])
def test_numbered_columns_are_read_from_oldest_to_newest(load, names, direction):
    expected = list(range(len(names)))
    frame = pd.DataFrame([expected] * 2, columns=names).iloc[:, ::direction]
    frame.insert(0, "sku", ["a", "b"])
    assert load(frame).series[0].tolist() == expected


def test_weeks_that_restart_are_not_sorted(load):
    frame = make_grid(store=["A", "B"], week=[*range(27, 53), *range(1, 27)])
    with pytest.raises(HeedfulError, match="--time-column none --ignore 'week'"):
        load(frame)
    panel = load(frame, time_column="none", ignore="week")
    assert panel.series[1].tolist() == frame["sales"].tolist()[52:]
    late_start = make_grid(store=["A", "B"], week=range(1, 53)).iloc[26:]
    assert load(late_start).series.lengths.tolist() == [26, 52]


def test_a_date_that_describes_a_series_is_not_the_time(load):
    frame = make_grid(store=["A", "B"], Year=[2021, 2022], Month=range(1, 13))
    frame["Open Date"] = frame["store"].map({"A": "2001-03-04", "B": "2005-06-07"})
    assert load(frame).series.lengths.tolist() == [24, 24]
    wide = make_wide(sku=list("abcd"), launch=DAYS[:4])
    wide.columns = ["sku", "launch date", *range(1988, 2024)]
    assert load(wide).series.lengths.tolist() == [36] * 4
