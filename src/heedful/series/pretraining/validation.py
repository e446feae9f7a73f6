"""Scoring the network on corpus sources that it was not trained on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heedful.data.ragged import Floats
from heedful.nn.models.builtin_forecaster import (
    MAX_CONTEXT_LENGTH,
    QUANTILE_LEVELS,
    BuiltinForecastNetwork,
)
from heedful.series.builtin.prediction import predict_quantiles
from heedful.series.pretraining.corpus import CorpusFile
from heedful.series.pretraining.frequencies import FREQUENCIES

HORIZONS = {"yearly": 6, "quarterly": 8, "monthly": 18, "weekly": 13, "daily": 28}
DEFAULT_HORIZON = 48
MAX_WINDOWS_PER_FILE = 512
MIN_HISTORY_HORIZONS = 2  # a window has at least this many horizons of history


class ValidationTask(NamedTuple):
    """Forecast windows from one corpus file."""

    name: str
    seasonal_periods: tuple[int, int, int]
    histories: list[Floats]
    targets: Floats  # (windows, horizon)
    scales: Floats  # (windows,), each history's mean absolute change per step


def create_validation_task(file: CorpusFile) -> ValidationTask:
    """Sample windows that end a multiple of the horizon before the end of their series."""
    horizon = HORIZONS.get(file.frequency, DEFAULT_HORIZON)
    candidates = [
        (values, origin)
        for values in file.series
        for origin in range(len(values) - horizon, MIN_HISTORY_HORIZONS * horizon - 1, -horizon)
    ]
    histories, targets, scales = [], [], []
    for index in np.random.default_rng(0).permutation(len(candidates))[:MAX_WINDOWS_PER_FILE]:
        values, origin = candidates[index]
        history, target = values[:origin][-MAX_CONTEXT_LENGTH:], values[origin : origin + horizon]
        changes = np.abs(np.diff(history))
        if np.nansum(changes) > 0 and not np.isnan(target).all():
            histories.append(history)
            targets.append(target)
            scales.append(np.nanmean(changes))
    name, periods = f"{file.source}.{file.frequency}", FREQUENCIES[file.frequency].seasonal_periods
    return ValidationTask(name, periods, histories, np.array(targets), np.array(scales))


def compute_task_loss(network: BuiltinForecastNetwork, task: ValidationTask) -> float:
    """Return the mean of log(1 + scaled pinball loss). The log limits the effect of outliers."""
    horizon, levels = task.targets.shape[1], np.array(QUANTILE_LEVELS)
    quantiles = predict_quantiles(network, task.histories, task.seasonal_periods, horizon)
    residuals = task.targets[..., None] - quantiles
    pinball_losses = np.nanmean(residuals * (levels - (residuals < 0)), axis=(1, 2))
    return float(np.log1p(pinball_losses / task.scales).mean())


def compute_validation_loss(
    tasks: Sequence[ValidationTask], network: BuiltinForecastNetwork
) -> float:
    """Return the geometric mean of the tasks' losses."""
    return float(np.exp(np.mean([np.log(compute_task_loss(network, task)) for task in tasks])))
