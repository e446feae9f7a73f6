"""Baselines, bad results, and which rows count as new, for the forecaster and the regressor."""

import numpy as np
import pandas as pd
import pytest
from samples import BRIEF, dated, wave

import heedful
from heedful.base.evaluation import MODEL, UNSCORED, EvaluationWarning
from heedful.series.base.verdict import LINEAR, build_series_evaluation
from heedful.series.forecast.evaluation import _list_naive_lags
from heedful.series.regress import evaluation as regress_evaluation
from heedful.series.regress import trainer as regress_trainer

pytestmark = pytest.mark.usefixtures("hasty")
NO_NEW_ROWS = "There are no newer rows"


def make_sensor_log(row_count=120, seed=0):
    x = np.random.default_rng(seed).normal(size=row_count).round(4)
    return pd.DataFrame({"x": x, "y": 3 * x + wave(row_count, seed=seed) / 5})


def fit_regressor(frame, **options):
    return heedful.SeriesRegressor("y", window=2, budget=BRIEF, **options).fit(frame)


def save_and_load(model, directory):
    model.save(directory / "m.safetensors")
    return heedful.load(directory / "m.safetensors")


@pytest.mark.parametrize(
    ("frequency", "history_length", "expected"),
    [
        ("D", 400, [1, 7, 364, 365]),
        ("D", 300, [1, 7]),
        ("h", 9000, [1, 24, 168, 8736, 8760]),
        ("B", 400, [1, 5, 260, 261]),
        ("MS", 14, [1, 12]),
    ],
)
def test_each_calendar_cycle_in_the_history_is_a_baseline(frequency, history_length, expected):
    panel = heedful.Forecaster(2).prepare(dated(wave(200), frequency))
    assert list(_list_naive_lags(panel, (), history_length)) == expected


def test_a_years_horizon_is_compared_with_52_weeks_earlier():
    days = np.arange(1500)
    values = wave(1500, noise=0.1) + 8 * np.sin(2 * np.pi * days / 365.25)
    model = heedful.Forecaster(365, budget=BRIEF, refit=False).fit(dated(values))
    assert model.evaluation_.baseline == "repeating the last 52 weeks"


@pytest.mark.parametrize(
    ("error", "covered_count", "expected"),
    [
        (1.0, 8, "The 80% band failed"),
        (3.0, 80, "The model is worse than trees"),
        (9.9, 80, "The model is near chance"),
    ],
)
def test_a_bad_result_comes_first_and_is_a_warning(error, covered_count, expected):
    scores = pd.DataFrame({"rmse": {MODEL: error, LINEAR: error, "trees": 2, "the mean": 10}})
    with pytest.warns(EvaluationWarning) as caught:
        evaluation = build_series_evaluation(
            scores, "", np.arange(100) < covered_count, None, "the mean"
        )
    assert evaluation.verdict.startswith(expected)
    assert str(caught[0].message).startswith(expected)


def test_a_regressor_knows_its_rows_without_a_time_column(tmp_path):
    frame = make_sensor_log()
    model = save_and_load(fit_regressor(frame), tmp_path)
    for old_rows in (frame[::-1], pd.concat([frame, frame])):
        assert model.evaluate(old_rows).verdict.startswith(NO_NEW_ROWS)
    verdict = model.evaluate(pd.concat([make_sensor_log(30, seed=1), frame])).verdict
    assert "over 30 rows" in verdict
    assert "boosted trees" in verdict


def test_a_regressor_knows_runs_that_lack_their_last_row():
    frame = make_sensor_log(144).assign(unit_id=np.arange(144) // 12, cycle=np.arange(144) % 12)
    model = fit_regressor(frame, id_column="unit_id", time_column="cycle")
    assert model.evaluate(frame[frame["cycle"] < 11]).verdict.startswith(NO_NEW_ROWS)
    other_runs = frame.assign(**make_sensor_log(144, seed=1))
    assert "over 144 rows" in model.evaluate(other_runs).verdict


def test_a_warm_start_on_older_rows_forgets_no_training_row():
    frame = make_sensor_log().assign(date=pd.date_range("2024-01-01", periods=120))
    model = fit_regressor(frame, warm_start=True).fit(frame[:60])
    assert model.evaluate(frame).verdict.startswith(NO_NEW_ROWS)
    frame = dated(wave(120))
    model = heedful.Forecaster(3, budget=BRIEF, warm_start=True).fit(frame).fit(frame[:60])
    assert model.evaluate(frame).verdict.startswith(NO_NEW_ROWS)


def test_a_forecaster_finds_its_rows_without_a_time_column(tmp_path):
    frame = pd.DataFrame({"y": wave(150)})
    model = save_and_load(heedful.Forecaster(3, budget=BRIEF).fit(frame[30:120]), tmp_path)
    assert model.evaluate(frame[:120]).verdict.startswith(NO_NEW_ROWS)
    assert "10 backtests" in model.evaluate(frame[60:]).verdict


@pytest.mark.parametrize(
    ("module", "name"),
    [(regress_evaluation, "predict_with_trees"), (regress_trainer, "compute_shrinkage")],
)
def test_ctrl_c_after_training_keeps_the_regressor(module, name, monkeypatch, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(module, name, interrupt)
    model, frame = heedful.SeriesRegressor("y", window=2), make_sensor_log()
    with pytest.raises(KeyboardInterrupt):
        model.fit(frame)
    model = save_and_load(model, tmp_path)
    assert (model.evaluation_.verdict == UNSCORED) == (name == "predict_with_trees")
    assert np.corrcoef(model.predict(frame)["prediction"], frame["y"])[0, 1] > 0.9


@pytest.mark.parametrize("name", ["Forecaster", "SeriesRegressor"])
def test_ignored_and_personal_cells_are_in_no_report_or_model_file(name, tmp_path):
    rows = np.random.default_rng(0).integers(4, size=120)
    frame = make_sensor_log().assign(
        date=pd.date_range("2024-01-01", periods=120),
        note=[f"secret-{row}" for row in rows],
        email=[f"secret{row}@example.com" for row in rows],
    )
    model = getattr(heedful, name)(target="y", ignore="note", budget=BRIEF)
    model.set_params(**{"horizon": 2} if name == "Forecaster" else {"window": 2}).fit(frame)
    model.save(tmp_path / "m.safetensors")
    assert b"secret" not in (tmp_path / "m.safetensors").read_bytes()
    assert b"stored data" in (tmp_path / "m.safetensors").read_bytes()
    assert "secret" not in model.report(frame).html()
