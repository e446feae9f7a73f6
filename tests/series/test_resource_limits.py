"""Wide inputs stay within memory, and baselines within the budget."""

import re
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingRegressor

from heedful.data.ragged import Ragged
from heedful.engine.device import choose_hardware
from heedful.series.base.ridge import prepare_ridge
from heedful.series.base.splits import TemporalSplit
from heedful.series.data.histories import Histories
from heedful.series.data.windows import Inputs, Windows
from heedful.series.forecast import trainer as forecast_trainer
from heedful.series.forecast.model.config import ForecastConfig
from heedful.series.forecast.prediction import predict_windows
from heedful.series.regress.boosted_trees import predict_with_trees


@contextmanager
def limit_new_memory(byte_count):
    import resource

    used = 1024 * int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used + byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on the data segment")
def test_99_columns_of_30_categories_train_and_predict_in_little_memory():
    """Before batches were limited, each of the five copies of one took 400 MB."""
    series = Ragged(np.random.default_rng(0).normal(size=3000), np.array([3000]))
    sizes = {"variables": (30,) * 99, "past_channels": 2970, "column_channels": 2970}
    shape = ForecastConfig(
        horizon=7, lookback=1092, patch=7, seasons=(7,), levels=(0.1, 0.5, 0.9), **sizes
    )
    windows = Windows(series, 1092, 7, 7, Inputs(torch.zeros(3007, 2970), 2970, ()))
    split = TemporalSplit.from_series(series, np.zeros(1, int), 7)
    options = {"hardware": choose_hardware("cpu"), "seed": 0, "progress": False}
    trainer = forecast_trainer.ForecastTrainer(windows, split, shape, **options)
    trainer._scales, stretch = np.ones((2, 1)), split.get_held_out_origins(split.validation)
    with limit_new_memory(2**30):
        forecast_trainer.compute_forecast_loss(
            trainer.network, next(trainer._batches(stretch))
        ).backward()
        assert np.isfinite(predict_windows(trainer.network, windows, stretch.sample(2)).mean).all()
    assert (
        windows.chunk_size
        == len(windows.make_batch(stretch.sample(2)).split_into_chunks()[0].past)
        == 1
    )


def test_a_short_budget_reduces_the_trees_and_keeps_the_relevant_feature(monkeypatch):
    def record_size(trees, x, y, fit=HistGradientBoostingRegressor.fit):
        sizes.append((trees.max_iter, x.shape[1]))
        return fit(trees, x, y)

    sizes, rows = [], np.arange(600)
    monkeypatch.setattr(HistGradientBoostingRegressor, "fit", record_size)
    x = np.random.default_rng(0).normal(size=(600, 50)).astype(np.float32)
    target = np.abs(np.roll(x[:, 40], 5))
    histories = Histories(x, np.zeros(600, int), window=8, opening=False)
    trees = predict_with_trees(histories, target, rows[:500], rows[500:], seconds=0.01)
    assert sizes == [(30, 64)]
    assert trees.is_reduced
    assert np.std(trees.values - target[500:]) < 0.5 * target.std()


@pytest.mark.parametrize("row_count", [5, 50])
def test_ridge_matches_the_normal_equations(row_count):
    generator = torch.Generator().manual_seed(0)
    x, y = (torch.randn(row_count, n, generator=generator, dtype=torch.float64) for n in (10, 2))
    expected = torch.linalg.solve(x.T @ x + 3 * torch.eye(10), x.T @ y)
    torch.testing.assert_close(prepare_ridge(x, y)(3), expected)
