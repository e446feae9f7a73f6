"""The linear forecaster: a blend of smoothers, corrected by closed-form ridge regression.

It is fitted on the original scale and, for non-negative series, on a log scale too, where
multiplicative seasonality is constant. Validation selects the look-backs, the penalties and the
weight of each scale.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from heedful.series.base.shrinkage import Objective, compute_shrinkage
from heedful.series.data.windows import Batch
from heedful.series.forecast.model.config import ForecastConfig
from heedful.series.forecast.model.smoothers import list_smoothers

_PENALTIES = (1e0, 1e1, 1e2, 1e3, 1e4, 1e5)  # the strength of the smoothers' prior, in windows
_MAX_LAGS = 768
_BLENDED_SMOOTHERS = 16
_AVERAGED_RIDGES = 4
_SCORED_STEP_COUNT = 12
_SCORED_WINDOW_COUNT = 6000


class LogScale:
    """log(value + offset), shifted and scaled so that small changes keep their magnitude."""

    def __init__(self, batch: Batch) -> None:
        values = batch.past + batch.height
        self.applies = values.amin(1, keepdim=True) > -1e-3
        self._stretch = values.mean(1, keepdim=True).clamp_min(1e-3)
        self._last = batch.height.clamp_min(0) + 0.02 * self._stretch
        self._ceiling = torch.log1p(batch.past.amax(1, keepdim=True) / self._last) + 2

    def apply(self, x: Tensor) -> Tensor:
        return self._stretch * torch.log1p((x / self._last).clamp_min(-0.9999))

    def invert(self, x: Tensor) -> Tensor:
        return self._last * torch.expm1((x / self._stretch).minimum(self._ceiling))


class LinearForecaster(nn.Module):
    """Maps (batch, lookback) to (batch, horizon) by past @ weights, blended over the two scales."""

    plain: Tensor
    log: Tensor
    log_share: Tensor

    def __init__(self, shape: ForecastConfig, objective: Objective, may_log: bool = True) -> None:
        super().__init__()
        self.shape, self.objective, self.may_log = shape, objective, may_log
        self.register_buffer("plain", torch.zeros(shape.lookback, shape.horizon))
        self.register_buffer("log", torch.zeros(shape.lookback, shape.horizon))
        self.register_buffer("log_share", torch.zeros(()))

    def forward(self, batch: Batch) -> Tensor:
        forecast = batch.past @ self.plain
        if self.log_share == 0:
            return forecast
        scale = LogScale(batch)
        logged = scale.invert(scale.apply(batch.past) @ self.log)
        return forecast.lerp(logged, self.log_share * scale.applies)


class RidgeCorrection(NamedTuple):
    """The settings of one ridge correction to the smoothers, and its weight."""

    lags: int
    penalty: float
    share: float = 1.0


@dataclass(frozen=True)
class LinearSettings:
    """The corrections that validation chose for each scale. None where the scale is not used."""

    plain: list[RidgeCorrection]
    log: list[RidgeCorrection] | None


def fit_linear(
    start: LinearForecaster, training: Batch, validation: Batch, effective_sample_size: float
) -> LinearSettings:
    """Fit `start` on `training`, with the settings that do best on `validation`."""
    plain = _Regression(start, training)
    plain_ridges = plain.select_ridges(validation, effective_sample_size)
    start.plain = plain.build_matrix(plain_ridges)
    # On a log scale they bias a mean.
    zero_fraction = (training.past == training.floor).float().mean()
    is_log_applicable = LogScale(training).applies.float().mean() >= 0.5 and start.may_log
    if not is_log_applicable or (start.objective.squared and zero_fraction > 0.2):
        return LinearSettings(plain_ridges, None)
    log = _Regression(start, _apply_log_scale(training))
    log_ridges = log.select_ridges(_apply_log_scale(validation), effective_sample_size)
    start.log = log.build_matrix(log_ridges)
    scoring_batches = (validation, training.subsample(_SCORED_WINDOW_COUNT))

    def compute_error(log_weight: float) -> float:
        start.log_share.fill_(log_weight)
        return sum(
            float(start.objective.compute_errors(start(batch), batch).mean())
            for batch in scoring_batches
        )

    start.log_share.fill_(min((0.0, 0.5, 1.0), key=compute_error))
    return LinearSettings(plain_ridges, log_ridges if start.log_share else None)


def refit_linear(start: LinearForecaster, training: Batch, settings: LinearSettings) -> None:
    """Fit `start` again on more data, with the settings already chosen."""
    start.plain = _Regression(start, training).build_matrix(settings.plain)
    if settings.log is not None:
        start.log = _Regression(start, _apply_log_scale(training)).build_matrix(settings.log)


class _Regression:
    """The blend of smoothers, and the normal equations for its residuals."""

    def __init__(self, start: LinearForecaster, batch: Batch) -> None:
        self._objective = objective = start.objective
        self._prior = _blend_smoothers(
            start.shape, objective, batch.subsample(_SCORED_WINDOW_COUNT)
        )
        forecast = batch.past @ self._prior
        weight = (batch.squared_weight if objective.squared else batch.weight).amax(1, keepdim=True)
        if not objective.squared:  # one round of reweighting turns squares into their roots
            errors = objective.compute_errors(forecast, batch)[:, None]
            weight = weight / (errors + 0.5 * errors.mean()).sqrt()
        lags = _subtract_mean(batch.past[:, -_MAX_LAGS:], 1).mul_(weight)
        residual = (batch.future - forecast) * weight * (batch.weight > 0)
        self._gram, self._moments = (lags.T @ lags).double(), (lags.T @ residual).double()
        self._windows = len(lags)

    def select_ridges(
        self, validation: Batch, effective_sample_size: float
    ) -> list[RidgeCorrection]:
        """Return the best corrections on `validation`, weighted to give their shrunk average."""
        steps = _select_scored_steps(self._prior.shape[1])
        batch, max_lags = validation.select_steps(steps), len(self._gram)
        forecast = batch.past @ self._prior[:, steps]
        lengths = sorted(
            {max(2, round(max_lags * fraction)) for fraction in (1, 2 / 3, 1 / 3, 1 / 12)}
        )
        changes = {
            ridge: batch.past[:, -ridge.lags :] @ self._solve_ridge(ridge, steps)
            for ridge in (
                RidgeCorrection(lags, penalty) for lags in lengths for penalty in _PENALTIES
            )
        }

        def compute_errors(*ridges: RidgeCorrection) -> Tensor:
            change = sum(changes[ridge] / len(ridges) for ridge in ridges)
            return self._objective.compute_errors(forecast + change, batch)

        best = sorted(changes, key=lambda ridge: float(compute_errors(ridge).mean()))[
            :_AVERAGED_RIDGES
        ]
        weight = compute_shrinkage(
            compute_errors() - compute_errors(*best), effective_sample_size
        ) / len(best)
        return [ridge._replace(share=weight) for ridge in best if weight]

    def build_matrix(self, ridges: list[RidgeCorrection]) -> Tensor:
        weights = self._prior.clone()
        for ridge in ridges:
            weights[-ridge.lags :] += ridge.share * self._solve_ridge(ridge, slice(None))
        return weights

    def _solve_ridge(self, ridge: RidgeCorrection, steps: Tensor | slice) -> Tensor:
        """Regress on the centred last `ridge.lags` values, so that the level has no effect."""
        gram = _subtract_mean(_subtract_mean(self._gram[-ridge.lags :, -ridge.lags :], 0), 1)
        gram.diagonal().add_(ridge.penalty * gram.diagonal().mean() / self._windows + 1e-12)
        moments = _subtract_mean(self._moments[-ridge.lags :, steps], 0)
        return _subtract_mean(torch.linalg.solve(gram, moments), 0).float()


def _blend_smoothers(shape: ForecastConfig, objective: Objective, batch: Batch) -> Tensor:
    """Return the weights of a greedy ensemble: each added smoother most improves the average."""
    varying_count = int(batch.weight.any(1).sum())  # mostly constant windows show no season
    seasons = shape.seasons if varying_count > min(len(batch.past) / 4, 2 * shape.season) else ()
    candidates, steps = list_smoothers(seasons, shape.lookback), _select_scored_steps(shape.horizon)
    batch = batch.select_steps(steps)
    matrices = torch.cat(
        [smoother.build_matrix(shape.lookback, steps + 1) for smoother in candidates], 1
    )
    residuals = (batch.past @ matrices).view(-1, len(candidates), len(steps))
    residuals.sub_(batch.future[:, None]).mul_(objective.compute_weights(batch)[:, None])
    squares = torch.linalg.vector_norm(residuals, dim=2).square()
    total, blend = torch.zeros_like(batch.future), torch.zeros(shape.lookback, shape.horizon)
    for count in range(1, _BLENDED_SMOOTHERS + 1):
        cross_terms = (total[:, None] @ residuals.mT)[:, 0]
        joint = (total.square().sum(1, keepdim=True) + 2 * cross_terms + squares).clamp_min(0)
        best = int(objective.transform_squares(joint / count**2).sum(0).argmin())
        total += residuals[:, best]
        blend += candidates[best].build_matrix(shape.lookback, torch.arange(1, shape.horizon + 1))
    return blend / _BLENDED_SMOOTHERS


def _apply_log_scale(batch: Batch) -> Batch:
    scale = LogScale(batch)
    return batch._replace(
        past=scale.apply(batch.past),
        future=scale.apply(batch.future),
        weight=batch.weight * scale.applies,
        squared_weight=batch.squared_weight * scale.applies,
    )


def _select_scored_steps(horizon: int) -> Tensor:
    """Return evenly spaced steps of `horizon`, which are enough to compare candidates."""
    return torch.linspace(0, horizon - 1, min(horizon, _SCORED_STEP_COUNT)).round().long()


def _subtract_mean(matrix: Tensor, dim: int) -> Tensor:
    return matrix - matrix.mean(dim, keepdim=True)
