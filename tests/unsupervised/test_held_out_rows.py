"""The verdicts of the table jobs are on rows that had no part in training."""

import numpy as np
import pandas as pd
import pytest
from tables import flats

import heedful
from heedful.base.evaluation import EvaluationWarning
from heedful.base.trainer import Trainer

pytestmark = pytest.mark.usefixtures("hasty")


@pytest.fixture
def splits(monkeypatch):
    """Record the split of each fit."""
    recorded, draw_split = [], Trainer._draw_split
    monkeypatch.setattr(
        Trainer, "_draw_split", lambda *args: recorded.append(draw_split(*args)) or recorded[-1]
    )
    return recorded


@pytest.mark.parametrize("probe_size", [100, 1000])
def test_near_copies_stay_on_one_side(probe_size, splits, monkeypatch):
    monkeypatch.setattr("heedful.base.trainer._PROBE_SIZE", probe_size)
    random = np.random.default_rng(0)
    rows = random.normal(size=(60, 8)).repeat(4, 0) + random.normal(0, 0.01, (240, 8))
    heedful.Embedder().fit(rows)
    assert len(splits[0].test) >= 20
    assert not set(splits[0].test // 4) & set(splits[0].training // 4)


def test_scales_and_categories_come_from_training_rows(splits):
    frame = flats(200).assign(town=[f"t{i}" if i < 40 else "Oslo" for i in range(200)])
    area, _, town, _ = heedful.Embedder().fit(frame).schema_.encodings
    training = frame.iloc[splits[0].training]
    assert len(training) < 180
    assert area.centre == pytest.approx(training["area"].mean(), rel=1e-9)
    assert set(town.spellings) == set(training["town"]) == set(frame["town"])


def test_a_saved_model_knows_its_training_rows_one_by_one(tmp_path, splits):
    frame, path = flats(300), tmp_path / "model.safetensors"
    heedful.Embedder().fit(frame[:200]).save(path)
    model = heedful.load(path)
    for known in (frame[:200][::-1], frame[1:200]):
        assert model.evaluate(known).verdict.startswith("None of this is new")
    assert "On 100 new rows" in model.evaluate(frame).verdict

    model.set_params(warm_start=True).fit(frame[50:])
    assert splits[-1].test.min() >= 150
    assert model.evaluate(frame).verdict.startswith("None of this is new")


def test_labels_that_the_scores_cannot_tell_are_a_warning():
    model = heedful.AnomalyDetector().fit(frame := flats(200))
    is_low = pd.Series(-model.score_samples(frame)).rank() % 4 == 2
    with pytest.warns(EvaluationWarning):
        assert model.evaluate(frame, is_low).verdict.startswith("The model is near chance")


def test_a_slow_split_leaves_half_of_the_budget_for_training(monkeypatch):
    now, remaining = [0.0], []
    select_training_cells = heedful.Imputer._select_training_cells

    def select_slowly(self, data, fitting):
        now[0] += 100
        return select_training_cells(self, data, fitting)

    def record_budget(self, data, fitting, warm):
        remaining.append(fitting.budget.allocate_seconds(1))

    monkeypatch.setattr("heedful.engine.budget.get_job_time", lambda: now[0])
    monkeypatch.setattr(heedful.Imputer, "_select_training_cells", select_slowly)
    monkeypatch.setattr(heedful.Imputer, "_train_module", record_budget)
    heedful.Imputer(budget="10s").fit(np.random.default_rng(0).normal(size=(50, 2)))
    assert remaining == [pytest.approx(5, abs=0.01)]
