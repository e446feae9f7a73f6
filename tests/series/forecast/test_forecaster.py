import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from samples import BRIEF, dated, stores, wave
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from heedful import Forecaster, HeedfulError, HeedfulWarning

NUMBERS = ["forecast", "mean", "q10", "q90"]


def test_a_row_for_each_series_and_step(model):
    result = model.predict(stores())
    assert list(result.columns) == ["store", "date", "target", *NUMBERS]
    assert result["store"].tolist() == [*"a" * 7, *"b" * 7, *"c" * 7]
    assert result["date"].tolist() == [*pd.date_range("2024-05-20", periods=7)] * 3
    assert result["forecast"][14:].tolist() == pytest.approx(3 * wave(147, noise=0)[140:], abs=1)


def test_the_verdict_names_the_baseline_and_the_backtests(model):
    assert "less error than repeating the last week, over 3 backtests" in model.evaluation_.verdict


def test_polars_in_gives_polars_out(model):
    result = model.predict(pl.from_pandas(stores()).with_columns(pl.col("date").cast(pl.Date)))
    assert result.schema["date"] == pl.Date
    assert result["forecast"].to_list() == model.predict(stores())["forecast"].tolist()


def test_alone_or_among_others(model):
    alone = model.predict(stores().query("store == 'b'"))
    together = model.predict(stores()).query("store == 'b'")
    np.testing.assert_allclose(alone[NUMBERS], together[NUMBERS], rtol=1e-5)


def test_new_ids_are_forecast_and_another_frequency_is_refused(model):
    assert set(model.predict(stores(["new"]))["store"]) == {"new"}
    for freq, name in (("h", "hour"), ("W", "week")):
        with pytest.raises(
            HeedfulError, match=f"rows every day, but the data has rows every {name}"
        ):
            model.predict(dated(wave(100), freq=freq))


@pytest.mark.parametrize("rows", [1, 5, 12])
def test_a_short_history_gets_a_wider_band(model, rows):
    whole = stores(["a"])
    short, long = (model.predict(part).eval("q90 - q10").mean() for part in (whole[-rows:], whole))
    assert 1.5 * long < short < 60


def test_a_five_row_series_among_long_ones():
    frame = pd.concat([stores(), stores(["new"]).tail(5)])
    result = Forecaster(7, budget=BRIEF).fit(frame).predict(frame)
    widths = result.eval("q90 - q10").groupby(result["store"]).mean()
    assert widths["new"] > widths["a"] > 0


def test_a_stale_series_is_named_and_not_forecast(model):
    frame = stores(length=500).query("store != 'b' or date < '2024-05-01'")
    with pytest.warns(HeedfulWarning, match=r"stale .* b \(2024-04-30\)"):
        assert set(model.predict(frame)["store"]) == {"a", "c"}


def test_gaps_and_an_infinity():
    frame = dated(wave(140))
    frame.loc[[0, 1, 50, 51, 52, 137], "y"] = np.nan
    frame.loc[90, "y"] = np.inf
    with pytest.warns(HeedfulWarning, match="row 90 is infinite"):
        result = Forecaster(7, budget=BRIEF).fit(frame).predict(frame)
    assert result["forecast"].tolist() == pytest.approx(wave(147, noise=0)[140:], abs=0.6)


def test_five_quantiles_never_cross():
    model = Forecaster(7, quantiles=[0.99, 0.025, 0.5, 0.4, 0.75], budget=BRIEF).fit(stores())
    columns = model.predict(stores())[["q2.5", "q40", "forecast", "q75", "q99"]]
    assert (np.diff(columns, axis=1) > 0).all()


@pytest.mark.parametrize(
    ("rows", "horizon", "words"),
    [
        (100, 1, "of 1 step"),
        (100, 2, "of 2 steps"),
        (40, 60, "too few rows to test"),
        (9, 3, "No verdict"),
    ],
)
def test_short_data_and_odd_horizons(rows, horizon, words):
    frame = dated(wave(rows))
    model = Forecaster(horizon, budget=BRIEF).fit(frame)
    result = model.predict(frame)
    assert words in model.evaluation_.verdict
    assert len(result) == horizon
    assert result["forecast"].between(5, 35).all()
    assert (result["q10"] < result["q90"]).all()


def test_a_seed_gives_one_result_and_leaves_no_trace(model, capsys):
    frame, state = stores(), torch.get_rng_state()
    again = clone(model).fit(frame)
    assert torch.equal(state, torch.get_rng_state())
    assert capsys.readouterr() == ("", "")
    pd.testing.assert_frame_equal(frame, stores())
    pd.testing.assert_frame_equal(
        again.history_.drop(columns="seconds"), model.history_.drop(columns="seconds")
    )
    pd.testing.assert_frame_equal(again.predict(frame), model.predict(frame))


def test_pipelines_and_unfitted_use():
    pipeline = make_pipeline(
        FunctionTransformer(lambda f: f[["date", "y"]]), Forecaster(3, budget=BRIEF)
    )
    with pytest.raises(NotFittedError):
        pipeline[-1].predict(stores())
    assert len(pipeline.fit(stores(["a"])).predict(stores(["a"]))) == 3


def test_only_newer_rows_are_scored_afresh(model):
    assert "no newer rows" in model.evaluate(stores(length=100)).verdict
    fresh = model.evaluate(stores(length=175))
    assert fresh.verdict.startswith("On rows newer than its training")
    assert set(fresh.details.origins.past) == {140, 147, 154, 161, 168}


def test_fine_tuning_starts_from_the_weights_and_scores_no_row_seen_before(model):
    tuned = copy.deepcopy(model).set_params(warm_start=True, random_state=1, budget=BRIEF)
    tuned.fit(stores(length=147))
    assert set(tuned.evaluation_.details.origins.past) == {140}
    torch.testing.assert_close(
        tuned.module_.embed.weight, model.module_.embed.weight, atol=0.02, rtol=0
    )


def test_the_explanation_points_at_a_planted_lag():
    values = np.random.default_rng(0).normal(size=3000)
    for step in range(100, 3000):
        values[step] += 0.9 * values[step - 100]
    frame = pd.DataFrame({"y": values})
    model = Forecaster(4, season=1, budget=BRIEF).fit(frame)
    explanation = model.explain(frame)
    shape = model.module_.shape
    place = (shape.lookback - 100) // shape.patch
    assert explanation.linear[0].argmax() == place
    np.testing.assert_allclose(explanation.weights("past").sum(3), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": None}, "--horizon 24"),
        ({"horizon": 0}, "--horizon must be a whole number"),
        ({"horizon": 2.5}, "--horizon must be a whole number"),
        ({"quantiles": [10, 90]}, "--quantiles"),
        ({"season": 500}, "--season"),
        ({"every": "fortnight"}, "--every"),
        ({"absent": "maybe"}, "--absent must be zero or gap"),
        ({"precision": "int8"}, "--precision"),
        ({"backtests": 50}, "fewer backtests"),
        ({"target": "date", "time_column": "date"}, "two options"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(HeedfulError, match=message):
        Forecaster(**{"horizon": 7} | options).fit(stores())
