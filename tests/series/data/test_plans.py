"""Plans in `--future`, prepared panels, and the forecasts of late series."""

import numpy as np
import pandas as pd
import pytest
from samples import BRIEF, dated, stores, wave

from heedful import Forecaster, HeedfulError, HeedfulWarning
from heedful.series.data.covariates import Covariates, fill_absent_inputs

WEEKLY = {"target": "y", "known": "promo", "every": "W", "aggregate": "sum"}


def make_history(names, length=60):
    frame = stores(names, length)
    promo = np.random.default_rng(0).integers(0, 2, len(frame))
    return frame.assign(promo=promo, y=frame["y"] + 100 * promo)


def make_plan(values, start="2024-03-01", frequency="D"):
    return dated(values, frequency, start).rename(columns={"y": "promo"})


def get_planned(panel):
    return panel.inputs["promo"][panel.make_grid().mask_from(panel.series.lengths)].tolist()


def prepare_checked(history, plan, horizon=2, **options):
    model = Forecaster(horizon, **({"target": "y", "known": "promo"} | options))
    panel = model.prepare(history, plan)
    model.check(panel)
    return panel


@pytest.mark.parametrize(
    ("in_history", "in_plan"),
    [(["007", "012"], [7, 12]), ([1.0, 2.0], [1, 2]), (["North", "South"], ["NORTH", "south"])],
)
def test_plans_match_other_spellings_of_an_id(in_history, in_plan):
    plan = pd.concat([make_plan([n, n]).assign(store=name) for n, name in enumerate(in_plan)])
    with pytest.warns(HeedfulWarning, match="column 'store' is read with"):
        assert get_planned(prepare_checked(make_history(in_history), plan)) == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"store": "7"}, "'7' may be any of the series '007', '07'"),
        ({"store": "x"}, "matches no series in the data: x"),
        ({"shop": "07"}, "Rename it to 'store'"),
    ],
)
def test_plans_for_an_unknown_series_are_refused(columns, message):
    with pytest.raises(HeedfulError, match=message):
        prepare_checked(make_history(["007", "07"]), make_plan([1, 1]).assign(**columns))


@pytest.mark.parametrize("days", [("01/03/2024", "02/03/2024"), ("03/01/2024", "03/02/2024")])
def test_the_horizon_settles_the_date_order_of_a_plan(days):
    plan = pd.DataFrame({"Datum": days, "PROMO": [0, 1]})
    assert get_planned(prepare_checked(make_history("a"), plan)) == [0, 1]


def test_plans_for_series_with_shifted_timestamps():
    history = make_history("ab")
    plan = pd.concat([make_plan([0, 1]).assign(store="a"), make_plan([1, 0]).assign(store="b")])
    for frame in (history, plan):
        frame["date"] += pd.to_timedelta(6 * (frame["store"] == "b"), "h")
    assert get_planned(prepare_checked(history, plan)) == [0, 1, 1, 0]


@pytest.mark.parametrize("is_inline", [False, True])
def test_a_plan_must_cover_each_period(is_inline):
    def prepare(day_count):
        history = make_history("a", 70).drop(columns="store")
        plan = make_plan(([0] * 7 + [1] + [0] * 6)[:day_count], "2024-03-11")
        tables = (pd.concat([history, plan]), None) if is_inline else (history, plan)
        return prepare_checked(*tables, **WEEKLY)

    with pytest.raises(HeedfulError, match="only part of the period from 2024-03-18"):
        prepare(8)
    assert get_planned(prepare(14)) == pytest.approx([0, 1 / 7])


def test_weekly_and_business_day_plans_are_complete():
    history = make_history("a", 70)
    weekly = make_plan([0.5, 1], "2024-03-11", "7D")
    assert get_planned(prepare_checked(history, weekly, **WEEKLY)) == [0.5, 1]
    history = history[history["date"].dt.day_of_week < 5]
    weekdays = make_plan([1] * 6 + [0] * 4, "2024-03-11", "B")
    assert get_planned(prepare_checked(history, weekdays, **WEEKLY)) == pytest.approx([1, 0.2])


def test_a_plan_completes_the_partial_last_period():
    history = make_history("a", 73)
    history.loc[70:, "promo"] = 1
    with pytest.warns(HeedfulWarning, match="is partial"):
        panel = prepare_checked(history, make_plan([0] * 11, "2024-03-14"), **WEEKLY)
    assert get_planned(panel) == pytest.approx([3 / 7, 0])


def test_an_absent_day_does_not_repeat_a_promotion():
    promo = np.arange(60) % 6 == 4
    frame = dated(wave(60)).assign(promo=promo * 1.0, price=10.0 - 3 * promo)
    frame = frame.assign(display=np.where(promo, "front", "shelf"))
    model = Forecaster(2, target="y", past=["promo", "price", "display"], absent="zero")
    panel = model.prepare(frame[np.arange(60) % 6 != 5])
    encodings = Covariates.fit(panel, panel.series.lengths, calendar=False).past
    filled = fill_absent_inputs(panel, encodings)
    assert filled.iloc[5:59:6].to_numpy().tolist() == [[0, 10, "shelf"]] * 9


@pytest.fixture(scope="module")
def planner():
    history = make_history("abc")
    model = Forecaster(2, target="y", known=history.columns[-1:], budget=BRIEF)
    return model.fit(history), history


def test_a_prepared_panel_takes_new_plans(planner):
    model, history = planner
    prepared, other = model.prepare(history, make_plan([0, 0])), make_plan([1, 1])
    result = model.predict(prepared, future=other)
    pd.testing.assert_frame_equal(result, model.predict(history, future=other))
    assert (result["forecast"] > model.predict(prepared)["forecast"] + 30).all()


@pytest.mark.parametrize("horizon", [1, 9])
def test_a_panel_prepared_at_another_horizon(planner, horizon):
    (model, history), plan = planner, make_plan([0, 1] * 5)
    prepared = Forecaster(horizon, target="y", known="promo").prepare(history, plan)
    pd.testing.assert_frame_equal(model.predict(prepared), model.predict(history, future=plan))


@pytest.mark.filterwarnings("ignore:.*end a little before the rest")
def test_late_series_are_forecast_through_the_same_date(planner):
    model, history = planner
    late = history.drop([117, 118, 119])
    plan = make_plan([0, 1, 0, 0, 1], "2024-02-27")
    result = model.predict(late, future=plan)
    assert "".join(result["store"]) == "aabbbbbcc"
    own = result.query("store == 'b'")
    assert own["date"].tolist() == plan["date"].tolist()
    assert (own["forecast"] > 90).tolist() == [False, True, False, False, True]
    assert ((own["q10"] <= own["forecast"]) & (own["forecast"] <= own["q90"])).all()
    totals = model.predict(late, future=plan, total=True)
    assert totals["date"].tolist() == [pd.Timestamp("2024-03-01")] * 3
    short = pd.concat([plan.assign(store=name) for name in "acb"])[:-1]
    with pytest.raises(HeedfulError, match="no value for 2024-03-02 of b"):
        model.predict(late, future=short)
