"""The regressor's gradient-boosted baseline, sized to fit a time limit."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heedful.data.ragged import Floats, Integers
from heedful.series.data.histories import Histories

# The cost of a fit is rounds * features * (rows + _ROW_OVERHEAD), as measured on one core.
_COST_PER_SECOND, _ROW_OVERHEAD = 75e6, 2000
_MAX_SECONDS = 60  # without a budget, which matters only for thousands of features
_MIN_ROUNDS, _MAX_ROUNDS, _MIN_FEATURES = 30, 150, 64
_TOTAL_LEARNING_RATE = 9.0  # fewer rounds take larger steps, and so converge about as far


class TreePrediction(NamedTuple):
    values: Floats
    is_reduced: bool  # whether the trees had fewer rounds or features than usual


def predict_with_trees(
    histories: Histories, target: Floats, training: Integers, rows: Integers, seconds: float | None
) -> TreePrediction:
    """Fit on the windows of `training`, in about `seconds`, and predict `rows`."""
    from sklearn.ensemble import HistGradientBoostingRegressor  # slow to import

    span_count = len(histories.spans)  # given a series' first rows, trees would memorise it
    x, x_test = (
        histories.make_batch(part)[:, :span_count].flatten(1).numpy() for part in (training, rows)
    )
    capacity = (_MAX_SECONDS if seconds is None else seconds) * _COST_PER_SECOND
    capacity /= len(training) + _ROW_OVERHEAD
    round_count = int(np.clip(capacity / x.shape[1], _MIN_ROUNDS, _MAX_ROUNDS))
    feature_count = max(_MIN_FEATURES, int(capacity / round_count))
    if feature_count < x.shape[1]:
        selected = _select_features(x, target[training], feature_count, x.shape[1] // span_count)
        x, x_test = x[:, selected], x_test[:, selected]
    trees = HistGradientBoostingRegressor(
        learning_rate=_TOTAL_LEARNING_RATE / round_count,
        max_iter=round_count,
        min_samples_leaf=int(np.clip(len(training) // 20, 2, 20)),
        max_features=0.3,
        max_bins=63,
        early_stopping=False,
        random_state=0,
    )
    values = np.asarray(trees.fit(x, target[training]).predict(x_test))
    return TreePrediction(values, round_count < _MAX_ROUNDS)


def _select_features(x: NDArray[np.float32], y: Floats, count: int, channel_count: int) -> Integers:
    """Return the `count` features whose value or absolute deviation correlates most with `y`.

    The current row's channels are always included if they are at most half of `count`, because they
    may have an effect only in combination.
    """
    centred_target = ((y - y.mean()) / (y.std() or 1)).astype(np.float32)
    scores = sum(
        (centred_target @ values / (values.std(0) + 1e-6)) ** 2
        for values in (x, np.abs(x - x.mean(0)))
    )
    is_current = (np.arange(x.shape[1]) < channel_count) & (2 * channel_count <= count)
    return np.sort(np.argsort(-np.where(is_current, np.inf, scores), kind="stable")[:count])
