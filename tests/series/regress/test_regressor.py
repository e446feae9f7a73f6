import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from jobs import JOBS
from samples import BRIEF
from sklearn.base import clone

import heedful
from heedful import HeedfulError, HeedfulWarning, SeriesRegressor
from heedful.series.data.histories import Histories
from heedful.series.regress.trainer import RegressionSplit


def runs(count=30, length=60, seed=0):
    """The target is the size of `b` three rows earlier, plus the mode's offset."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count * length, 3)).round(3), columns=[*"abc"])
    frame = frame.assign(unit=frame.index // length, cycle=frame.index % length + 1, still=1.0)
    frame["mode"] = random.choice(["low", "high"], len(frame))
    lagged = frame.groupby("unit")["b"].shift(3)
    frame["y"] = 3 * lagged.abs() + (frame["mode"] == "high") + random.normal(0, 0.3, len(frame))
    return frame


@pytest.fixture(scope="module")
def regressor():
    return SeriesRegressor("y", window=6).fit(runs(60))


@pytest.mark.slow
def test_it_learns_what_ridge_cannot_and_its_band_holds(regressor):
    errors = regressor.evaluation_.scores["rmse"]
    assert list(errors.index) == ["heedful", "the linear model", "the mean", "boosted trees"]
    assert errors["heedful"] < 0.4 * errors["the linear model"]
    assert "9 held-out series" in regressor.evaluation_.verdict
    assert "Not used: still" in regressor.evaluation_.verdict
    fresh = regressor.evaluate(runs(seed=1))
    assert fresh.verdict.startswith("On rows newer")
    assert 0.72 < fresh.coverage < 0.92


def test_row_n_out_belongs_to_row_n_in(regressor):
    frame = runs(3, seed=1).drop(columns="y")
    shuffled = frame.sample(frac=1, random_state=0)
    result = regressor.predict(shuffled[frame.columns[::-1]])
    assert list(result.columns) == ["unit", "cycle", "prediction", "q10", "q90"]
    pd.testing.assert_frame_equal(
        result.set_axis(shuffled.index).sort_index(), regressor.predict(frame), atol=1e-4
    )


def test_a_row_depends_on_no_later_row_and_no_other_series(regressor):
    frame = runs(3, seed=1)
    early = frame.query("unit == 1 and cycle <= 10")
    expected = regressor.predict(frame)["prediction"][early.index]
    np.testing.assert_allclose(regressor.predict(early)["prediction"], expected, atol=1e-4)


@pytest.mark.slow
def test_saving_polars_and_cells_that_come_out_as_they_went_in(regressor, tmp_path, write):
    regressor.save(tmp_path / "m.safetensors")
    loaded, frame = heedful.load(tmp_path / "m.safetensors"), runs(1, seed=1)
    assert (
        loaded.predict(pl.from_pandas(frame))["q90"].to_list()
        == regressor.predict(frame)["q90"].tolist()
    )
    assert set(loaded.predict(write(frame.assign(unit="007").to_csv()))["unit"]) == {"007"}
    assert "no newer rows" in loaded.evaluate(runs(60)).verdict


def test_the_planted_driver_and_lag_come_first(regressor):
    explanation = regressor.explain(runs(seed=1))
    assert (explanation.variables.index[0], explanation.stretches.index[0]) == ("b", "3 steps back")
    assert "What mattered" in regressor.report(runs(60)).html()


@pytest.mark.slow
def test_rare_lab_results_in_one_dated_series():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"time": pd.date_range("2024", periods=3000, freq="h"), "heat": random.normal(size=3000)}
    )
    truth = 50 + 8 * frame["heat"].rolling(8, min_periods=1).mean()
    frame["lab"] = truth.where(frame.index % 20 == 0)
    state = torch.get_rng_state()
    model = SeriesRegressor("lab").fit(frame)
    assert torch.equal(state, torch.get_rng_state())
    assert np.abs(model.predict(frame)["prediction"] - truth)[10:].mean() < 0.3
    assert "the last 23 rows with a target" in model.evaluation_.verdict
    pd.testing.assert_frame_equal(clone(model).fit(frame).predict(frame), model.predict(frame))


def test_a_figure_for_each_whole_series():
    frame = runs(150, 20).assign(y=lambda f: f.groupby("unit")["a"].transform("mean"))
    frame["y"] += np.random.default_rng(0).normal(0, 0.02, 150)[frame["unit"]]
    result = SeriesRegressor("y", at="end", budget=BRIEF).fit(frame).predict(frame)
    assert result["cycle"].tolist() == [20] * 150
    assert np.abs(result["prediction"] - frame["y"][::20].to_numpy()).mean() < 0.05


def test_held_out_rows_are_whole_series_or_the_latest():
    rows = np.arange(400)
    many = RegressionSplit.from_labelled_rows(rows, rows // 20, rows % 20, seed=0)
    assert [len(set(part // 20)) for part in many[:3]] == [14, 3, 3]
    few = RegressionSplit.from_labelled_rows(rows, rows // 200, rows % 200, seed=0)
    assert [(part % 200).min() for part in few[:3]] == [0, 140, 170]


def test_spans_are_means_of_earlier_rows():
    histories = Histories(
        np.arange(30, dtype=np.float32)[:, None], np.arange(30) // 15, 12, opening=True
    )
    assert histories.make_batch(np.array([28]))[0, :, 0].tolist() == [
        *range(28, 20, -1),
        19.5,
        17.5,
        21.5,
    ]
    assert histories.make_batch(np.array([16]))[0, :3].tolist() == [[16, 0], [15, 0], [15.5, 1]]


def test_a_copy_of_the_target_is_pointed_out():
    with pytest.warns(HeedfulWarning, match="all but given by twin"):
        SeriesRegressor("y", budget=BRIEF).fit(runs(10).eval("twin = 2 * y"))


@pytest.mark.parametrize(
    ("options", "frame", "message"),
    [
        ({"target": None}, runs(2), "--target"),
        ({}, runs(1, 10), "Only 7 rows have a target"),
        ({"window": 0}, runs(2), "--window"),
        ({"target": "mode"}, runs(2), "is not a number"),
        ({}, runs(2)[["unit", "cycle", "y"]], "--features"),
        ({}, pd.concat([runs(2), runs(1)[:1]]), "more than one row"),
    ],
)
def test_faults_are_named(options, frame, message):
    with pytest.raises(HeedfulError, match=message):
        SeriesRegressor(**{"target": "y"} | options).fit(frame)


def test_a_missing_feature_is_named(regressor):
    with pytest.raises(HeedfulError, match="'b'"):
        regressor.predict(runs(1).drop(columns="b"))


def test_rounded_targets_are_not_taken_for_capped():
    random = np.random.default_rng(0)
    x = np.concatenate([random.uniform(0, 10, 700), random.uniform(0, 20, 300)])
    frame = pd.DataFrame({"x": x, "y": (x + random.normal(0, 0.5, 1000)).round()})
    assert SeriesRegressor("y", budget=BRIEF).fit(frame).predict(frame)["prediction"].max() > 18


def test_part_of_a_training_series_is_not_new(regressor):
    assert "no newer rows" in regressor.evaluate(runs(60).query("cycle > 1")).verdict


def test_a_feature_that_varies_only_late_is_named():
    frame = runs(1, 100).assign(valve=lambda f: f["cycle"] // 90)
    with pytest.warns(HeedfulWarning, match="'valve' is not used"):
        SeriesRegressor("y", budget=BRIEF).fit(frame)


def test_new_data_in_other_letter_case(hasty):
    (frame,) = (job := JOBS["SeriesRegressor"]).data()
    model = job.new().fit(frame)
    pd.testing.assert_frame_equal(
        model.predict(frame.rename(columns=str.upper)), model.predict(frame)
    )
