"""Long gaps and uneven times. The network is untrained, so interpolation has to take over."""

import numpy as np
import pandas as pd
import pytest

import heedful
from heedful.unsupervised.base.masking import find_runs, select_held_out_cells
from heedful.unsupervised.impute.ensemble import Predictions, fit_weights

pytestmark = pytest.mark.usefixtures("hasty")


def make_log(row_count, **columns):
    return pd.DataFrame({"time": pd.date_range("2026", periods=row_count, freq="min"), **columns})


def make_ramp():
    log = make_log(900, level=np.arange(900) / 10 + 0.01 * np.sin(range(900)))
    return log.assign(level=log["level"].mask((log.index >= 500) & (log.index < 800)))


def test_a_long_gap_follows_the_ramp(tmp_path):
    log = make_ramp()
    heedful.Imputer(time_column="time").fit(log).save(tmp_path / "a.safetensors")
    model = heedful.load(tmp_path / "a.safetensors")
    assert model.transform(log)["level"].tolist() == pytest.approx(np.arange(900) / 10, abs=0.3)
    assert model.draw(log, 1)[0]["level"][620:680].median() == pytest.approx(65, abs=2)
    assert "in gaps of up to 120 rows" in model.evaluation_.verdict
    assert "Weights: interpolation" in model.evaluation_.verdict


def test_a_gap_before_a_shutdown_is_interpolated_in_time():
    log = make_log(300, temp=np.where(np.arange(300) < 150, 200, 20) + np.sin(range(300)) / 5)
    log.loc[150:, "time"] += pd.Timedelta(hours=67)
    log.loc[145:149, "temp"] = np.nan
    filled = heedful.Imputer(time_column="time").fit_transform(log)
    assert filled["temp"][145:150].tolist() == pytest.approx([200] * 5, abs=5)


def test_held_out_gaps_have_the_real_length_and_the_real_columns():
    log = make_log(2000, a=np.sin(range(2000)), b=np.cos(range(2000)))
    log.loc[700:949, ["a", "b"]] = np.nan
    rows = heedful.Imputer(time_column="time").prepare(log)
    validation, test = select_held_out_cells(rows, np.random.default_rng(0))
    assert not (validation & test).any()
    for hidden in (validation, test):
        assert find_runs(hidden.all(1, keepdims=True))[2].max() >= 250


def test_weights_follow_the_better_member_for_each_gap_class():
    rows = heedful.Imputer(time_column="time").prepare(make_log(600, a=np.sin(range(600))))
    hidden = (np.arange(600) % 2 == 0)[:, None]
    truth, is_far = rows.cells[::2], np.arange(300)[:, None] >= 150
    members = {"line": truth + ~is_far, "network": truth + is_far}
    predictions = Predictions(members, is_far.astype(np.int8))
    weights = fit_weights(rows, predictions, hidden)
    assert predictions.combine(weights) == pytest.approx(truth, abs=0.01)
    assert weights["line"][2:] == [[1.0]] * 6  # classes with no validation cells
