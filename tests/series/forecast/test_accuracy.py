"""Learning tests: each fails when a part of the model stops doing its job."""

import numpy as np
import pandas as pd
import pytest
from samples import BRIEF, dated, wave

from heedful import Forecaster


@pytest.mark.slow
def test_a_growing_season_is_carried_on():
    truth = (wave(144, 12, noise=0) - 5) * 1.015 ** np.arange(144)
    frame = dated(truth[:132] * np.random.default_rng(0).normal(1, 0.01, 132), freq="MS")
    forecast = Forecaster(12).fit(frame).predict(frame)["forecast"]
    assert np.abs(forecast / truth[132:] - 1).mean() < 0.025


@pytest.mark.slow
def test_the_transformer_learns_what_no_linear_model_can():
    """Each series is a ramp that drops when it reaches the top, at its own pace."""
    paces = np.random.default_rng(0).uniform(0.04, 0.12, 120)
    frame = pd.DataFrame(np.arange(150)[:, None] * paces % 1).add_prefix("ramp ")
    evaluation = Forecaster(6, season=1, layout="columns", refit=False).fit(frame).evaluation_
    errors = evaluation.scores["mase"]
    assert errors["heedful"] < 0.8 * errors["the linear model"]
    assert "less error than its linear part" in evaluation.verdict


@pytest.mark.slow
def test_a_random_walk_stays_near_its_last_value_and_the_band_holds():
    walks = pd.DataFrame(
        np.random.default_rng(0).normal(size=(900, 6)).cumsum(0), columns=[*"abcdef"]
    )
    model = Forecaster(10).fit(walks[:500])
    fresh = model.evaluate(walks)
    assert fresh.scores["mase"]["heedful"] < 1.03 * fresh.scores["mase"]["repeating the last value"]
    assert 0.74 < fresh.coverage < 0.86
    widths = model.predict(walks).eval("q90 - q10")
    assert 2 < widths[9] / widths[0] < 4.5  # the root of 10


@pytest.mark.slow
def test_the_mean_of_rare_sales_is_unbiased_while_their_median_is_zero():
    sales = np.random.default_rng(0).poisson(0.3, size=(80, 150))
    frame = pd.DataFrame(sales, index=pd.date_range("2018-01", periods=80, freq="MS"))
    result = Forecaster(6).fit(frame).predict(frame)
    assert result["mean"].mean() == pytest.approx(0.3, rel=0.15)
    assert result["forecast"].mean() < 0.1
    assert result[["forecast", "mean", "q10"]].min().min() >= 0


@pytest.mark.slow
def test_the_backtest_rows_take_no_part_in_fitting_or_choosing():
    frame = dated(wave(200))
    changed = frame.assign(y=frame["y"].where(frame.index < 179, -50 * frame["y"]))
    first, second = (Forecaster(7, backtests=3, refit=False).fit(f) for f in (frame, changed))
    pd.testing.assert_frame_equal(first.predict(frame), second.predict(frame))
    assert (
        second.evaluation_.scores["mae"]["heedful"]
        > 100 * first.evaluation_.scores["mae"]["heedful"]
    )


def test_baselines_match_a_hand_calculation():
    values = wave(100)
    scores = Forecaster(7, backtests=2).fit(dated(values)).evaluation_.scores
    weekly = np.abs(values[-14:] - values[-21:-7]).mean()
    scale = np.abs(values[7:-14] - values[:-21]).mean()
    assert scores.loc["repeating the last week", ["mase", "mae"]].tolist() == pytest.approx(
        [weekly / scale, weekly]
    )
    naive = np.abs(values[-14:] - values[[-15, -8]].repeat(7)).mean()
    assert scores.loc["repeating the last value", "mae"] == pytest.approx(naive)


@pytest.mark.parametrize(("offset", "scale"), [(1e12, 1), (0, 1e12), (0, 1e-9), (-100, 1)])
def test_any_size_of_value(offset, scale):
    frame = dated(offset + scale * wave(140))
    forecast = (Forecaster(7, budget=BRIEF).fit(frame).predict(frame)["forecast"] - offset) / scale
    assert forecast.tolist() == pytest.approx(wave(147, noise=0)[140:], abs=0.6)


def test_a_constant_stays_constant():
    frame = dated([7] * 100)
    result = Forecaster(5, budget=BRIEF).fit(frame).predict(frame)
    assert (result[["forecast", "mean", "q10", "q90"]] == 7).all().all()


@pytest.mark.parametrize("spike", [20, 70, 79])
def test_one_spike_among_zeros(spike):
    frame = dated(np.where(np.arange(81) == spike, 100_000, 0))
    model = Forecaster(7, budget=BRIEF).fit(frame)
    result = model.predict(frame)
    assert model.prepare(frame).series.values.max() == 100_000
    assert (result[["forecast", "q10"]] == 0).all().all()
    assert result["mean"].between(0, 20_000).all()
    assert result["q90"].between(0, 50_000).all()


def test_one_late_sale_is_not_taken_for_a_season():
    frame = dated(np.where(np.arange(81) == 75, 3, 0))
    assert Forecaster(7, budget=BRIEF).fit(frame).predict(frame)["mean"].max() < 1


def test_the_median_of_one_series_of_rare_sales_is_zero():
    frame = dated(np.random.default_rng(0).poisson(0.2, 300))
    assert (Forecaster(7, budget=BRIEF).fit(frame).predict(frame)["forecast"] == 0).all()


@pytest.mark.parametrize("rows", [90, 103, 110])
@pytest.mark.slow
def test_a_season_that_has_come_round_barely_twice(rows):
    frame = dated(wave(rows, 52), freq="W")
    model = Forecaster(26).fit(frame)
    assert np.abs(model.predict(frame)["forecast"] - wave(rows + 26, 52, 0)[rows:]).mean() < 0.6
    assert model.evaluation_.scores["mae"]["heedful"] < 0.8
