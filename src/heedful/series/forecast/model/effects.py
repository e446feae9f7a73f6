"""Linear effects of covariates, fitted by ridge regression on the linear forecaster's residuals.

A known covariate acts through its innovation: its future value minus the linear forecast from its
own past. That excludes the information that the target's past already contains. Every covariate
also acts through its recent values, which captures leading indicators.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from heedful.series.base.ridge import prepare_ridge
from heedful.series.base.shrinkage import ROBUST, compute_shrinkage
from heedful.series.data.windows import Batch
from heedful.series.forecast.model.config import ForecastConfig
from heedful.series.forecast.model.linear import LinearForecaster

_MAX_FEATURE_COUNT = 256  # of each kind
_PENALTIES = (1e-1, 1e0, 1e1, 1e2, 1e3, 1e4)

RidgeSetting = tuple[float, float]  # a penalty and a shrinkage factor


class LinearEffects(nn.Module):
    swing: Tensor  # (channels,), the standard deviation within a window
    of_surprises: Tensor
    of_recent: Tensor

    def __init__(self, shape: ForecastConfig) -> None:
        super().__init__()
        self.shape = shape
        channels, known_channels = (
            shape.column_channels,
            shape.column_channels - shape.past_channels,
        )
        self.delays = max(
            1, min(shape.horizon, 24, _MAX_FEATURE_COUNT // max(known_channels, 1) - 1)
        )
        self.recent = max(1, min(shape.lookback, 96, _MAX_FEATURE_COUNT // max(channels, 1)))
        self.register_buffer("swing", torch.ones(channels))
        self.register_buffer("of_surprises", torch.zeros(known_channels * (self.delays + 1), 1))
        self.register_buffer("of_recent", torch.zeros(channels * self.recent, shape.horizon))

    def forward(self, batch: Batch, start: LinearForecaster, forecast: Tensor) -> Tensor:
        """Return the correction to `forecast`, the output of `start`: (batch, horizon)."""
        return self._combine_features(*self._compute_features(batch, start, forecast))

    def normalise_covariates(self, batch: Batch) -> Tensor:
        """Return the column channels, centred on their look-back mean and divided by `swing`."""
        shape = self.shape
        inputs = batch.inputs[..., : shape.column_channels]
        local = (inputs - inputs[:, : shape.lookback].mean(1, keepdim=True)).div_(self.swing)
        local[:, shape.lookback :, : shape.past_channels] = 0
        return local.clamp_(-8, 8)

    def fit_and_select(
        self,
        start: LinearForecaster,
        training: Batch,
        held_out: Batch,
        effective_sample_size: float,
    ) -> list[RidgeSetting]:
        """Fit on `training`, and return the ridge settings that score best on `held_out`."""
        past = training.inputs[:, : self.shape.lookback, : self.shape.column_channels]
        self.swing = (
            (past - past.mean(1, keepdim=True)).square().mean((0, 1)).sqrt().clamp_min(0.02)
        )
        forecast, settings = start(held_out), []
        # Each step has its own innovation.
        steps = effective_sample_size * min(self.shape.horizon, 8)
        features = self._compute_features(held_out, start, forecast)

        def compute_errors(target: Tensor, weights: Tensor) -> Tensor:
            target.copy_(weights)
            return ROBUST.compute_errors(forecast + self._combine_features(*features), held_out)

        for target, solver in self._list_stages(start, training):
            solve, initial_errors = solver(), compute_errors(target, torch.zeros_like(target))
            errors_by_penalty = {
                penalty: compute_errors(target, solve(penalty)) for penalty in _PENALTIES
            }
            best = min(
                errors_by_penalty, key=lambda penalty: float(errors_by_penalty[penalty].mean())
            )
            settings.append(
                (best, compute_shrinkage(initial_errors - errors_by_penalty[best], steps))
            )
            target.copy_(settings[-1][1] * solve(best))
        return settings

    def refit(self, start: LinearForecaster, training: Batch, settings: list[RidgeSetting]) -> None:
        for (target, solver), (penalty, shrinkage) in zip(
            self._list_stages(start, training), settings, strict=True
        ):
            target.copy_(shrinkage * solver()(penalty))

    def _list_stages(
        self, start: LinearForecaster, batch: Batch
    ) -> list[tuple[Tensor, Callable[[], Callable[[float], Tensor]]]]:
        """Return each weight tensor with a function that prepares its ridge solver.

        Call each function only after the preceding weights are fitted.
        """
        self.of_surprises.zero_(), self.of_recent.zero_()
        forecast = start(batch)
        innovations, recent = self._compute_features(batch, start, forecast)
        residuals, weight = batch.future - forecast, batch.weight

        def prepare_innovation_solver() -> Callable[[float], Tensor]:
            features = (innovations * weight[..., None]).flatten(0, 1)
            return _prepare_scaled_ridge(features, (residuals * weight).view(-1, 1))

        def prepare_lag_solver() -> Callable[[float], Tensor]:
            remaining = residuals - (innovations @ self.of_surprises)[..., 0]
            return _prepare_scaled_ridge(recent * weight.amax(1, keepdim=True), remaining * weight)

        return [
            (self.of_surprises, prepare_innovation_solver),
            (self.of_recent, prepare_lag_solver),
        ]

    def _compute_features(
        self, batch: Batch, start: LinearForecaster, forecast: Tensor
    ) -> tuple[Tensor, Tensor]:
        local = self.normalise_covariates(batch)
        return self._compute_innovations(batch, local, start, forecast), self._get_recent_values(
            local
        )

    def _combine_features(self, innovations: Tensor, recent: Tensor) -> Tensor:
        return (innovations @ self.of_surprises)[..., 0] + recent @ self.of_recent

    def _compute_innovations(
        self, batch: Batch, local: Tensor, start: LinearForecaster, forecast: Tensor
    ) -> Tensor:
        """Return each step's innovation, its lags, and its product with the relative forecast
        level.
        """
        shape = self.shape
        past, future = local[..., shape.past_channels :].mT.split(
            [shape.lookback, shape.horizon], 2
        )
        innovation = future - past @ start.plain
        delayed = pad(innovation, (self.delays - 1, 0)).unfold(2, self.delays, 1).transpose(1, 2)
        lag_weights = torch.full((self.delays,), 0.2, device=local.device)  # regularises lags more
        lag_weights[-1] = 1
        level = (batch.past.mean(1, keepdim=True) + batch.height).clamp_min(1e-3)
        relative = ((forecast + batch.height) / level).clamp(0, 10) - 1
        scaled = innovation.mT * (relative * (batch.floor == -batch.height))[..., None]
        return torch.cat([(delayed * lag_weights).flatten(2), scaled], 2)

    def _get_recent_values(self, local: Tensor) -> Tensor:
        return local[:, self.shape.lookback - self.recent : self.shape.lookback].flatten(1)


def _prepare_scaled_ridge(features: Tensor, targets: Tensor) -> Callable[[float], Tensor]:
    """Return a ridge solver whose penalty is relative to the mean square of `features`."""
    mean_square = float(features.square().sum()) / max(features.numel(), 1) + 1e-12
    solve = prepare_ridge(features, targets)
    return lambda penalty: solve(10 * penalty * mean_square)
