"""Training a forecast network: fit, select and calibrate, then refit on all data."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from heedful.data.ragged import Floats, Integers
from heedful.engine.budget import Budget
from heedful.engine.device import Hardware, use_seed
from heedful.engine.training import History, Schedule, suspend_calibration, train
from heedful.errors import DataError
from heedful.series.base.interrupts import record_interrupt
from heedful.series.base.splits import TemporalSplit
from heedful.series.data.windows import Batch, OriginRange, Origins, Windows
from heedful.series.forecast.calibration import (
    calibrate_intervals,
    fit_correction_weights,
    forecast_in_chunks,
    measure_error_growth,
)
from heedful.series.forecast.model.config import ForecastConfig
from heedful.series.forecast.model.linear import fit_linear, refit_linear
from heedful.series.forecast.model.losses import compute_forecast_loss
from heedful.series.forecast.model.network import ForecastNetwork
from heedful.series.forecast.prediction import predict_windows
from heedful.series.forecast.pretrained_member import ChronosPredictor

_TARGETS_PER_BATCH = 12_288  # long horizons get fewer windows
_VALUES_PER_STEP, _MIN_STEPS, _MOST_STEPS = 150, 150, 3000
_BUDGET_STEP_FACTOR = 4  # a budget allows up to this multiple of the default step count
_REFIT_STEPS, _REFIT_RATE = 0.5, 0.25  # fractions of the first fit's best step and learning rate
_LINEAR_VALUES, _HELD_OUT_VALUES = 8_000_000, 1_500_000  # in the windows in memory at once
_COVARIATE_VALUES = 30_000_000  # the same, counting every channel
_BATCH_COVARIATE_VALUES = 8_000_000  # in a training batch, whose gradients take more memory
_MAX_STREAMED_VALUES = 300_000_000  # in windows processed in chunks: a few seconds
_BIAS_WINDOWS = 10_000


class Hyperparameters(NamedTuple):
    batch_size: int
    step_factor: int  # multiplies the default step count
    learning_rate: float
    weight_decay: float
    averaging: float


_WITHOUT_COVARIATES = Hyperparameters(
    batch_size=128, step_factor=1, learning_rate=4e-3, weight_decay=0.1, averaging=0.1
)
_WITH_COVARIATES = Hyperparameters(
    batch_size=32, step_factor=8, learning_rate=2e-2, weight_decay=0.3, averaging=0.3
)


class ForecastTrainer:
    """Trains one forecast network. Call `fit`, score `network`, then call `refit`."""

    def __init__(
        self,
        windows: Windows,
        split: TemporalSplit,
        shape: ForecastConfig,
        *,
        hardware: Hardware,
        seed: int,
        progress: bool,
    ) -> None:
        self.split, self.shape, self.hardware, self.progress = split, shape, hardware, progress
        self.windows, self.hyperparameters = (
            windows,
            _WITH_COVARIATES if shape.variables else _WITHOUT_COVARIATES,
        )
        self._warm, self._size = False, max(shape.lookback + shape.horizon, 256)
        self.random = np.random.default_rng(seed)
        with use_seed(seed, hardware.device):
            self.network = ForecastNetwork(shape)

    def load_warm_start(self, fitted_network: ForecastNetwork) -> None:
        """Copy the parameters of `fitted_network`.

        The linear forecasters and intervals are refitted.
        """
        self.network.load_state_dict(dict(fitted_network.named_parameters()), strict=False)
        self._warm = True

    def fit(self, budget: Budget, budget_fraction: float) -> History:
        """Train on the training range, then select weights and calibrate on the
        validation range.
        """
        split, network = self.split, self.network
        self._scales = self._compute_error_scales(split.training)
        origin_range = split.get_training_origins(
            split.training, self.shape.lookback, self.shape.season
        )
        held_out, effective_sample_size = self._sample_held_out(split.validation)
        if not len(origin_range) or not len(held_out.past):
            raise DataError("Too few series run long enough to learn from and to check against.")
        training = self._sample_windows(origin_range, _LINEAR_VALUES, covariates=False)
        self._choices = {
            start: fit_linear(start, training, held_out, effective_sample_size)
            for start in (network.linear, network.linear_mean)
        }
        if network.effects is not None:
            training = self._sample_windows(origin_range, _LINEAR_VALUES)
            self._effects = network.effects.fit_and_select(
                network.linear, training, held_out, effective_sample_size
            )
        measure_error_growth(network, training)
        del training

        held_out = held_out.to(self.hardware.device)
        steps = int(np.clip(split.training.sum() / _VALUES_PER_STEP, _MIN_STEPS, _MOST_STEPS))
        steps = min(self.hyperparameters.step_factor * steps, _MOST_STEPS)
        seconds = budget.allocate_seconds(budget_fraction)
        self._schedule = Schedule(
            steps=steps if seconds is None else _BUDGET_STEP_FACTOR * steps,
            seconds=seconds,
            learning_rate=self.hyperparameters.learning_rate,
            weight_decay=self.hyperparameters.weight_decay,
            averaging=self.hyperparameters.averaging,
            checks=10,
            early_stopping_rounds=3,
        )
        network.to(self.hardware.device)
        if network.residual_start is not None:
            self._pretrain_effects(
                origin_range, effective_sample_size, budget.allocate_seconds(budget_fraction / 4)
            )
        self._schedule = replace(self._schedule, seconds=budget.allocate_seconds(budget_fraction))
        history = train(
            network,
            self._batches(origin_range),
            compute_forecast_loss,
            validate=lambda model: sum(
                float(compute_forecast_loss(model, p)) for p in held_out.split_into_chunks()
            ),
            schedule=self._schedule,
            hardware=self.hardware,
            label="Training" if self.progress else None,
        )
        with record_interrupt(history):
            fit_correction_weights(network, held_out, effective_sample_size)
            if not (history.best_step or self._warm or self.shape.has_known):
                network.share.zero_()
            self._fit_bias_correction(split.validation)
            calibrate_intervals(network, held_out, effective_sample_size)
        return history

    @torch.no_grad()
    def fit_ensemble_weights(self, member: ChronosPredictor, origins: Origins) -> None:
        """Fit the ensemble weights of `member` on `origins`, which the local model has not trained
        on.
        """
        split, levels = self.split, self.shape.levels
        held_out = self.windows.make_batch(origins, self._scales).to(self.hardware.device)
        covered_steps = np.zeros_like(split.ends)
        np.maximum.at(covered_steps, origins.series, origins.end - split.training[origins.series])
        local = forecast_in_chunks(self.network, held_out)
        member_forecast = member.predict_quantiles(self.windows, origins, levels)
        member.fit_weights(
            local,
            member_forecast,
            held_out,
            levels,
            min(len(origins), covered_steps.sum() / split.backtest_steps),
        )

    def recalibrate(self) -> None:
        """Calibrate the intervals on all held-out data. Call it after the backtests are scored."""
        held_out, effective_sample_size = self._sample_held_out(self.split.ends)
        calibrate_intervals(self.network, held_out.to(self.hardware.device), effective_sample_size)

    def refit(self, first_history: History, budget: Budget) -> History:
        """Refit on all data, including the held-out ranges, with the settings selected by `fit`."""
        split, network, device = self.split, self.network, self.hardware.device
        self._scales = self._compute_error_scales(split.ends)
        origin_range = split.get_training_origins(
            split.ends, self.shape.lookback, self.shape.season
        )
        training = self._sample_windows(origin_range, _LINEAR_VALUES, covariates=False)
        for start, choice in self._choices.items():
            refit_linear(start.cpu(), training, choice)
        if network.effects is not None:
            training = self._sample_windows(origin_range, _LINEAR_VALUES)
            network.effects.cpu().refit(network.linear, training, self._effects)
        del training
        network.to(device)
        if network.residual_start is not None:
            refit_linear(
                network.residual_start.cpu(),
                self._sample_adjusted_windows(origin_range, _LINEAR_VALUES),
                self._residual,
            )
            network.to(device)
        history = (
            self._continue_training(origin_range, first_history, budget)
            if network.share[:2].any()
            else History()
        )
        self._fit_bias_correction(split.ends)
        return history

    def _continue_training(
        self, origin_range: OriginRange, first_history: History, budget: Budget
    ) -> History:
        network = self.network
        schedule = replace(
            self._schedule,
            steps=max(2, round(_REFIT_STEPS * first_history.best_step)),
            seconds=budget.allocate_seconds(0.85),
            learning_rate=_REFIT_RATE * self._schedule.learning_rate,
        )
        with suspend_calibration(network.share, network.widening, network.lift):
            return self._run_training(origin_range, schedule, "Refitting on all rows")

    def _pretrain_effects(
        self, origin_range: OriginRange, effective_sample_size: float, seconds: float | None
    ) -> None:
        """Train the covariate effects briefly, then fit `residual_start` with those effects
        removed.
        """
        start, split = self.network.residual_start, self.split
        assert start is not None
        start.load_state_dict(self.network.linear.state_dict())
        schedule = replace(self._schedule, steps=self._schedule.steps // 4, seconds=seconds)
        if self._run_training(origin_range, schedule, "Learning the covariates").interrupted:
            raise KeyboardInterrupt  # nothing has been validated yet, so there is no best to keep
        held_out = self._sample_adjusted_windows(
            split.get_held_out_origins(split.validation), _HELD_OUT_VALUES
        )
        training = self._sample_adjusted_windows(origin_range, _LINEAR_VALUES)
        self._residual = fit_linear(start.cpu(), training, held_out, effective_sample_size)
        start.to(self.hardware.device)

    def _run_training(self, origin_range: OriginRange, schedule: Schedule, label: str) -> History:
        return train(
            self.network,
            self._batches(origin_range),
            compute_forecast_loss,
            schedule=schedule,
            hardware=self.hardware,
            label=label if self.progress else None,
        )

    def _sample_adjusted_windows(self, origin_range: OriginRange, max_values: int) -> Batch:
        count = self.windows.limit_count(max_values // self._size, _MAX_STREAMED_VALUES)
        origins, size = origin_range.sample(count), self.windows.chunk_size
        batches = (
            self.windows.make_batch(origins[start : start + size], self._scales)
            for start in range(0, len(origins), size)
        )
        parts = [self.network.remove_effects(batch.to(self.hardware.device)) for batch in batches]
        return Batch(*(torch.cat(tensors).cpu() for tensors in zip(*parts, strict=True)))

    def _fit_bias_correction(self, ends: Integers) -> None:
        """Scale the mean forecast of intermittent series towards the held-out total up to `ends`.

        Short training underestimates that total, because most batches lack the rare large values.
        """
        if not self.windows.series.is_sparse:
            return
        origins = self.split.get_held_out_origins(ends).sample(
            self.windows.limit_count(_BIAS_WINDOWS, _MAX_STREAMED_VALUES)
        )
        self.network.lift.fill_(1)
        targets = self.windows.get_targets(origins)
        means = predict_windows(self.network, self.windows, origins).mean[~np.isnan(targets)]
        if (
            effective_nonzero_count := np.count_nonzero(targets > 0) / self.split.backtest_steps
        ) and means.any():
            ratio = np.clip(np.nansum(targets) / means.sum(), 0.5, 2)
            self.network.lift.fill_(
                ratio ** (effective_nonzero_count / (effective_nonzero_count + 100))
            )

    def _sample_held_out(self, ends: Integers) -> tuple[Batch, float]:
        """Return windows between the training range and `ends`, and their effective sample size."""
        effective_sample_size = (ends - self.split.training).sum() / self.split.backtest_steps
        batch = self._sample_windows(self.split.get_held_out_origins(ends), _HELD_OUT_VALUES)
        return batch, float(
            min(effective_sample_size, len(batch.past))
            if self.shape.variables
            else effective_sample_size
        )

    def _sample_windows(
        self, origin_range: OriginRange, max_values: int, covariates: bool = True
    ) -> Batch:
        size = self._size
        count = min(
            max_values // size,
            _COVARIATE_VALUES // (size * (1 + covariates * sum(self.shape.variables))),
        )
        return self.windows.make_batch(origin_range.sample(max(count, 2)), self._scales, covariates)

    def _batches(self, origin_range: OriginRange) -> Iterator[Batch]:
        size = min(
            self.hyperparameters.batch_size,
            max(32, _TARGETS_PER_BATCH // self.shape.horizon),
            len(origin_range),
        )
        size = self.windows.limit_count(size, _BATCH_COVARIATE_VALUES)
        while True:
            origins = origin_range.get_origins(self.random.integers(len(origin_range), size=size))
            yield self.windows.make_batch(origins, self._scales).to(self.hardware.device)

    def _compute_error_scales(self, ends: Integers) -> Floats:
        """Return each series' typical seasonal change and standard deviation, to weight all
        equally.
        """
        series = self.windows.series
        change = series.compute_mase_scale(
            self.shape.season, ends
        ) + 0.05 * series.compute_mase_scale(1, ends)
        centred = series.values - np.repeat(
            series.compute_means(series.values, ends), series.lengths
        )
        variances = series.compute_means(centred**2, ends) * (change > 0)
        if series.is_sparse:  # or series with larger values would get less weight
            variances += 4 * variances.mean()
        return np.stack([change, np.sqrt(variances)])
