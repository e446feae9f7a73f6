import numpy as np
import pytest
import torch
from samples import wave

from heedful.data.ragged import Ragged
from heedful.series.data.seasons import find_seasons
from heedful.series.data.windows import OriginRange, Origins, Windows


@pytest.mark.parametrize("past", [1, 3, 7, 12, 41, 60])
def test_a_window_sees_nothing_after_its_origin(past):
    values = wave(80)
    values[[2, 10, 11, 38, 39, 40]] = np.nan
    changed = np.concatenate([values[:past], -100 * values[past:]])
    origins = Origins(np.array([1]), np.array([past]), np.array([80]))
    first, second = (
        Windows(Ragged.from_series([v, v]), 28, 5, 7).make_batch(origins) for v in (values, changed)
    )
    for part in ("past", "seen", "height", "floor"):
        assert torch.equal(getattr(first, part), getattr(second, part))


def test_truth_stops_where_its_stretch_ends():
    windows = Windows(Ragged.from_series([np.arange(10.0), np.arange(10.0)]), 4, 3, 1)
    origins = OriginRange(np.array([5, 9]), np.array([6, 8]), np.array([8, 10])).sample(99)
    np.testing.assert_equal(windows.get_targets(origins), [[5, 6, 7], [6, 7, np.nan]])


@pytest.mark.parametrize(("season", "noise"), [(7, 0.3), (12, 2.0), (24, 0.3), (50, 3.0)])
def test_a_season_is_found_under_a_trend(season, noise):
    series = Ragged.from_series([wave(600, season, noise) + np.arange(600) / 10])
    assert find_seasons(series, series.lengths)[0] == season


def test_a_week_is_found_over_a_day():
    series = Ragged.from_series(
        [(wave(1700, 24) - 15) * np.where(np.arange(1700) // 24 % 7 < 5, 1, 0.5)]
    )
    assert find_seasons(series, series.lengths) == (24, 168)


@pytest.mark.parametrize("seed", range(5))
def test_noise_and_random_walks_have_no_season(seed):
    steps = np.random.default_rng(seed).normal(size=1000)
    for values in (steps, steps.cumsum()):
        assert find_seasons(Ragged.from_series([values]), np.array([1000])) == ()
