import numpy as np
import pandas as pd
import pytest
from samples import BRIEF, dated, stores, wave

import heedful
from heedful import Forecaster, HeedfulError, HeedfulWarning
from heedful.series.forecast import trainer as forecast_trainer

RANDOM = np.random.default_rng(0)
SHOPS = stores(length=207).assign(
    price=RANDOM.normal(10, 1, 621).round(2),
    sky=RANDOM.choice(["sun", "rain"], 621),
    visits=RANDOM.normal(size=621),
    size=lambda f: f["store"].map({"a": "small", "b": "large", "c": "large"}),
)
SHOPS["y"] += (4 * (SHOPS["sky"] == "sun") - 2 * SHOPS["price"] + 20) * (SHOPS.index // 207 + 1)
SHOPS["y"] += 0.6 * SHOPS["visits"].shift(2, fill_value=0) * (SHOPS.index // 207 + 1)
COMING = SHOPS["date"] >= "2024-07-19"
PAST, PLANS = SHOPS[~COMING], SHOPS.loc[COMING, ["store", "date", "price", "sky"]]
OPTIONS = {"known": "price,sky", "past": "visits", "static": "size", "target": "y"}


@pytest.fixture(scope="module")
def shops():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forecast_trainer, "_MOST_STEPS", 100)
        return Forecaster(7, **OPTIONS).fit(PAST.assign(note="x"))


def test_known_numbers_and_categories_are_used(shops):
    assert (
        np.abs(shops.predict(PAST, future=PLANS)["forecast"] - SHOPS["y"][COMING].to_numpy()).mean()
        < 1.6
    )
    assert shops.evaluation_.verdict.endswith("Not used: note.")


def test_the_future_may_be_last_rows_or_a_shuffled_file_and_survives_saving(shops, tmp_path):
    expected = shops.predict(PAST, future=PLANS)
    shops.save(tmp_path / "m.safetensors")
    PLANS.sample(frac=1).rename(columns=str.upper).to_csv(tmp_path / "plans.csv", index=False)
    loaded = heedful.load(tmp_path / "m.safetensors")
    pd.testing.assert_frame_equal(loaded.predict(PAST, future=tmp_path / "plans.csv"), expected)
    pd.testing.assert_frame_equal(loaded.predict(SHOPS.assign(y=SHOPS["y"].mask(COMING))), expected)


def test_a_past_only_column_is_not_seen_after_the_origin(shops):
    blank = SHOPS.assign(y=SHOPS["y"].mask(COMING))
    altered = blank.assign(visits=blank["visits"].mask(COMING, 87))
    pd.testing.assert_frame_equal(shops.predict(altered), shops.predict(blank))
    earlier = blank.assign(visits=blank["visits"].shift(3))
    assert not shops.predict(earlier).equals(shops.predict(blank))


def test_a_future_with_no_id_applies_to_every_series(shops):
    shared = PLANS.query("store == 'a'").drop(columns="store")
    each = pd.concat([shared.assign(store=name) for name in "abc"])
    pd.testing.assert_frame_equal(
        shops.predict(PAST, future=shared), shops.predict(PAST, future=each)
    )


def test_alone_or_among_others(shops):
    with pytest.warns(HeedfulWarning, match="matches no series in the data: a, b"):
        alone = shops.predict(PAST.query("store == 'c'"), future=PLANS)
    np.testing.assert_allclose(
        alone["q90"], shops.predict(PAST, future=PLANS)["q90"][14:], rtol=1e-5
    )


def test_a_missing_known_value_is_named(shops):
    plans = PLANS.assign(
        price=PLANS["price"].mask(PLANS.eval("store == 'b' and date > '2024-07-22'"))
    )
    with pytest.raises(
        HeedfulError, match="'price' is --known, but has no value for 2024-07-23 of b"
    ):
        shops.predict(PAST, future=plans)
    assert len(shops.predict(PAST, future=plans, horizon=4)) == 12


@pytest.mark.parametrize(
    ("future", "message"),
    [
        (PLANS.drop(columns="store"), "repeats the time"),
        (PLANS.drop(columns="date"), "no such column"),
        (PLANS[["store", "date"]], "none of the columns named by --known"),
        (PLANS.assign(date=PLANS["date"] + pd.Timedelta(hours=5)), "is not a time of"),
    ],
)
def test_a_future_that_does_not_fit(shops, future, message):
    with pytest.raises(HeedfulError, match=message):
        shops.predict(PAST, future=future)


def test_blanks_an_infinity_and_a_new_category(shops):
    past = PAST.assign(price=PAST["price"].mask(PAST["date"] < "2024-07-01"))
    past.loc[198, "visits"] = np.inf
    with pytest.warns(HeedfulWarning) as caught:
        result = shops.predict(past, future=PLANS.assign(sky="snow"))
    assert "'visits', row 198 is infinite" in str(caught[0].message)
    assert "unlike those learned from, such as snow" in str(caught[1].message)
    assert result["forecast"].between(0, 150).all()


@pytest.mark.parametrize("horizon", [1, 2])
def test_short_horizons_and_a_column_that_only_the_calendar_file_has(horizon):
    calendar = dated(wave(202)).assign(holiday=np.arange(202) % 9 == 200 % 9)
    past = calendar.assign(y=calendar["y"] - 10 * calendar["holiday"])[["date", "y"]][:200]
    future = calendar[["date", "holiday"]]
    model = Forecaster(horizon, known="holiday", budget=BRIEF).fit(past, future=future)
    expected = (wave(202, noise=0) - 10 * calendar["holiday"])[200 : 200 + horizon]
    assert model.predict(past, future=future)["forecast"].tolist() == pytest.approx(
        expected.tolist(), abs=1.5
    )


def test_a_static_column_must_be_constant():
    with pytest.raises(HeedfulError, match="'price' is --static, but changes within a"):
        Forecaster(7, target="y", static="price").prepare(PAST)


def test_columns_that_give_the_target_away_are_pointed_out():
    frame = dated(wave(100)).assign(part=wave(100, 3), other=wave(100, 5))
    with pytest.warns(HeedfulWarning, match="all but given by (part, rest|rest, part)"):
        Forecaster(2, known="other,part,rest", budget=BRIEF).fit(frame.eval("rest = y - part"))


@pytest.mark.parametrize("kind", ["past", "known"])
@pytest.mark.slow
def test_a_planted_driver_and_its_lag_come_first(kind):
    frame = pd.DataFrame(np.random.default_rng(1).normal(size=(2000, 4)), columns=[*"abc", "y"])
    frame["y"] = 0.3 * frame["y"] + frame["b"].shift(45).fillna(0)
    model = Forecaster(4, **{kind: "a,b,c"}, season=1, budget=BRIEF).fit(frame)
    explanation = model.explain(frame)
    assert explanation.variables.index[0] == "b"
    newest, _, oldest, *_ = explanation.stretches.index[0].split()
    assert int(newest) <= 43 <= int(oldest)
    assert "Covariates" in model.report(frame).html()


@pytest.mark.slow
def test_the_transformer_learns_an_interaction():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(0, 2, (600, 2)), columns=["a", "b"])
    frame["y"] = 10 + 5 * (frame["a"] ^ frame["b"]) + random.normal(0, 0.3, 600)
    errors = Forecaster(4, known="a,b", season=1, refit=False).fit(frame).evaluation_.scores["mae"]
    assert errors["heedful"] < 0.4 * errors["the linear model"]


@pytest.mark.parametrize("mark", ["sale", 1.0])
def test_a_column_of_events_is_blank_on_ordinary_days(mark):
    on = np.random.default_rng(0).random(205) < 0.15
    on[-5:] = [False, True, False, False, True]
    truth = wave(205) + 30 * on
    frame = dated(truth).assign(event=pd.Series(mark, range(205)).where(on))
    frame.loc[200:, "y"] = np.nan
    with pytest.warns(HeedfulWarning, match="read as no event"):
        model = Forecaster(5, known="event", budget=BRIEF).fit(frame)
    lifts = model.predict(frame)["forecast"] - wave(205)[200:]
    assert (lifts / 30).tolist() == pytest.approx(on[200:] * 1.0, abs=0.2)


def test_a_week_that_is_part_sales_and_part_plans_is_not_a_whole_week():
    frame = dated(np.where(np.arange(84) < 59, 1.0, np.nan)).assign(price=np.arange(84) // 7)
    with pytest.warns(HeedfulWarning, match="2024-02-26, is partial"):
        panel = Forecaster(2, known="price", every="W", aggregate="sum").prepare(frame)
    assert panel.series.values.tolist() == [7] * 8
    assert panel.inputs["price"].tolist() == list(range(10))


def test_long_gaps_in_a_covariate_are_pointed_out():
    frame = dated(wave(100)).assign(x=wave(100, 5))
    with pytest.warns(HeedfulWarning, match="'x' is missing at 20% of the steps"):
        Forecaster(2, past="x", budget=BRIEF).fit(
            frame.assign(x=frame["x"].mask(frame.index % 5 == 1))
        )


def test_other_covariates_are_other_data_and_a_static_one_can_be_masked(shops):
    first, second = (shops.prepare(PAST.assign(price=PAST["price"] + k)) for k in (0, 1))
    assert first.fingerprint() != second.fingerprint()
    assert shops.explain(PAST, future=PLANS).variables.loc["size", "effect"] > 0


def test_the_calendar_alone():
    assert Forecaster(3, calendar=True, budget=BRIEF).fit(stores()).covariates_.calendar == (
        "week",
    )
