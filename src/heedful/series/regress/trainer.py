"""Training a regression network: fit, select and calibrate, then refit on all rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from heedful.data.ragged import Floats, Integers
from heedful.engine.budget import Budget
from heedful.engine.device import Hardware
from heedful.engine.training import History, Schedule, suspend_calibration, train
from heedful.errors import DataError
from heedful.series.base.interrupts import record_interrupt
from heedful.series.base.quantiles import compute_pinball_loss, fit_interval_scales
from heedful.series.base.ridge import prepare_ridge
from heedful.series.base.shrinkage import compute_shrinkage
from heedful.series.data.histories import Histories
from heedful.series.regress.network import RegressionNetwork, RegressionOutput

MIN_SERIES_TO_SPLIT = 10
_MIN_LABEL_COUNT, _MIN_LABELS_TO_SCORE = 10, 30
_BATCH_SIZE, _MAX_VALUES_IN_MEMORY = 128, 20_000_000
_VALUES_PER_SECOND = 2_000_000  # of a budget: the closed-form fits then take about half of it
_MIN_SUBSAMPLE_SIZE = 50
_PENALTIES = (1e-1, 1e0, 1e1, 1e2, 1e3, 1e4, 1e5)
_INPUT_NOISE_STD = 0.1


class RegressionSplit(NamedTuple):
    """The indices of the labelled records in the training, validation and test sets."""

    training: Integers
    validation: Integers
    test: Integers
    by_series: bool

    @classmethod
    def from_labelled_rows(
        cls, labelled: Integers, groups: Integers, timestamps: np.ndarray, seed: int
    ) -> RegressionSplit:
        """Hold out whole series if there are at least `MIN_SERIES_TO_SPLIT`, or else the latest
        rows.
        """
        if len(labelled) < _MIN_LABEL_COUNT:
            raise DataError(
                f"Only {len(labelled)} rows have a target, and learning needs {_MIN_LABEL_COUNT}."
            )
        series, series_indices = np.unique(groups[labelled], return_inverse=True)
        by_series = len(series) >= MIN_SERIES_TO_SPLIT
        ranks = (
            np.random.default_rng(seed).permutation(len(series))[series_indices]
            if by_series
            else timestamps[labelled]
        )
        sorted_ranks = np.arange(len(series)) if by_series else np.sort(ranks)
        validation_start, test_start = (
            sorted_ranks[int(fraction * len(sorted_ranks))] for fraction in (0.7, 0.85)
        )
        is_test = (ranks >= test_start) & (len(labelled) >= _MIN_LABELS_TO_SCORE)
        parts = (
            labelled[ranks < validation_start],
            labelled[(ranks >= validation_start) & ~is_test],
            labelled[is_test],
        )
        if not len(parts[0]) or not len(parts[1]):
            raise DataError("The rows that have a target are at too few times to hold any out.")
        return cls(*parts, by_series)


@torch.no_grad()
def predict_standardised(
    network: RegressionNetwork, histories: Histories, rows: Integers
) -> RegressionOutput:
    chunks = np.array_split(rows, len(rows) * network.shape.channels // 30_000 + 1)
    parts = [network(histories.make_batch(chunk).to(network.share.device)) for chunk in chunks]
    return RegressionOutput(*(torch.cat(tensors).cpu() for tensors in zip(*parts, strict=True)))


class RegressionTrainer:
    """Trains one regression network. `target` is standardised, and NaN where unknown."""

    def __init__(
        self,
        network: RegressionNetwork,
        histories: Histories,
        target: Floats,
        rows: RegressionSplit,
        *,
        hardware: Hardware,
        seed: int,
        progress: bool,
    ) -> None:
        self.network, self.histories, self.rows = network.to(hardware.device), histories, rows
        self.target, self.random = (
            torch.tensor(target, dtype=torch.float32),
            np.random.default_rng(seed),
        )
        self.hardware, self.progress = hardware, progress
        self._max_values: float = _MAX_VALUES_IN_MEMORY

    def subsample_rows(self, rows: Integers) -> Integers:
        """Return evenly spaced `rows`, few enough for their windows to fit in memory and the
        budget.
        """
        shape = self.network.shape
        max_rows = max(_MIN_SUBSAMPLE_SIZE, self._max_values / (shape.spans * shape.channels))
        return rows[:: int(len(rows) / max_rows) + 1]

    def fit(self, budget: Budget) -> History:
        network, training = self.network, self.rows.training
        if (total_seconds := budget.allocate_seconds(1)) is not None:
            self._max_values = min(
                _MAX_VALUES_IN_MEMORY, _VALUES_PER_SECOND * max(total_seconds, 1)
            )
        held_out = self.subsample_rows(
            self.rows.validation[:: len(self.rows.validation) // 5000 + 1]
        )
        targets, windows = self.target[held_out], self.histories.make_batch(held_out).flatten(1)
        ridges = self._fit_ridges(training, _PENALTIES)
        errors = (windows @ ridges[:, :-1].T + ridges[:, -1] - targets[:, None]).square().mean(0)
        self._penalty = _PENALTIES[int(errors.argmin())]
        network.ridge.copy_(ridges[errors.argmin()])
        network.spread.fill_(0.8 * float(errors.min().sqrt()) + 1e-4)

        steps, seconds = int(np.clip(len(training) / 10, 200, 3000)), budget.allocate_seconds(0.45)
        self._schedule = Schedule(
            steps=steps if seconds is None else 2 * steps,
            seconds=seconds,
            learning_rate=3e-3,
            weight_decay=0.3,
            averaging=0.2,
            checks=10,
        )
        history = train(
            network,
            self._iterate_batches(training),
            lambda model, batch: _compute_loss(model, model(batch[0]), batch[1]),
            validate=lambda model: float(
                _compute_loss(model, predict_standardised(model, self.histories, held_out), targets)
            ),
            schedule=self._schedule,
            hardware=self.hardware,
            label="Training" if self.progress else None,
        )
        with record_interrupt(history):
            result = predict_standardised(network, self.histories, held_out)
            gains = (result.linear - targets).square() - (result.mean - targets).square()
            network.share.fill_(
                compute_shrinkage(gains, self._estimate_sample_size(self.rows.validation))
            )
            self._calibrate_intervals(self.rows.validation)
        return history

    def _calibrate_intervals(self, rows: Integers) -> None:
        network, effective_sample_size, rows = (
            self.network,
            self._estimate_sample_size(rows),
            self.subsample_rows(rows),
        )
        network.widening.fill_(1)
        result = predict_standardised(network, self.histories, rows)
        residuals = (self.target[rows] - result.mean)[:, None]
        network.widening.copy_(
            fit_interval_scales(
                residuals,
                result.offsets,
                torch.tensor(-torch.inf),
                network.shape.levels,
                effective_sample_size,
            )
        )

    def refit(self, first_history: History, budget: Budget) -> History:
        network, (training, validation, test, _) = self.network, self.rows
        self._calibrate_intervals(np.concatenate([validation, test]))
        rows = np.concatenate([training, validation, test])
        network.ridge.copy_(self._fit_ridges(rows, (self._penalty,))[0])
        if not network.share:
            return History()
        with suspend_calibration(network.share, network.widening):
            return train(
                network,
                self._iterate_batches(rows),
                lambda model, batch: _compute_loss(model, model(batch[0]), batch[1]),
                schedule=replace(
                    self._schedule,
                    steps=max(2, first_history.best_step),
                    seconds=budget.allocate_seconds(0.85),
                ),
                hardware=self.hardware,
                label="Refitting on all rows" if self.progress else None,
            )

    def _estimate_sample_size(self, rows: Integers) -> float:
        """Return the effective sample size of `rows`, whose overlapping windows
        correlate errors.
        """
        return len(np.unique(rows // max(1, int(self.histories.edges[-1]) // 8)))

    def _fit_ridges(self, rows: Integers, penalties: tuple[float, ...]) -> Tensor:
        """Return the ridge weights followed by the intercept, for each of `penalties`."""
        rows = self.subsample_rows(rows)
        x, y = self.histories.make_batch(rows).flatten(1), self.target[rows]
        centre = x.mean(0)
        x -= centre
        # In float32, rounding could outweigh the smallest penalty where features are collinear.
        solve = prepare_ridge(x.double(), (y - y.mean()).double()[:, None])
        weights = torch.cat([solve(penalty).T for penalty in penalties]).float()
        return torch.cat([weights, (y.mean() - weights @ centre)[:, None]], 1)

    def _iterate_batches(self, rows: Integers) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield random batches of `rows`, with input noise so that series cannot be memorised."""
        while True:
            selected = self.random.choice(rows, min(_BATCH_SIZE, len(rows)))
            windows = self.histories.make_batch(selected)
            windows[..., :-1] += _INPUT_NOISE_STD * torch.randn(
                len(selected), 1, windows.shape[2] - 1
            )
            yield windows.to(self.hardware.device), self.target[selected].to(self.hardware.device)


def _compute_loss(network: RegressionNetwork, result: RegressionOutput, targets: Tensor) -> Tensor:
    residuals = targets - result.mean
    quantile_losses = compute_pinball_loss(
        residuals.detach()[:, None] - result.offsets, network.shape.levels
    )
    spread = network.spread.to(residuals.device)
    return (residuals / spread).square().mean() + 0.5 * quantile_losses.mean() / spread
