"""Fitting the Transformer's correction weights and the interval widths on held-out windows."""

from collections.abc import Callable

import torch
from torch import Tensor

from heedful.series.base.quantiles import fit_interval_scales
from heedful.series.base.shrinkage import SQUARED, compute_absolute_errors, compute_shrinkage
from heedful.series.data.windows import Batch
from heedful.series.forecast.model.network import ForecastNetwork
from heedful.series.forecast.model.output import Forecast


@torch.no_grad()
def measure_error_growth(network: ForecastNetwork, training: Batch) -> None:
    """Set `network.growth` from the linear forecaster's error at each lead time."""
    forecast = network.linear(training)
    if network.effects is not None:
        forecast = forecast + network.effects(training, network.linear, forecast)
    errors = (forecast - training.future).abs()
    scales = (network.estimate_noise(training) * training.weight).sum(0)
    growth = (errors * training.weight).sum(0) / scales.clamp_min(1e-12)
    counts = (training.weight > 0).sum(0)
    measured_steps = max(1, int((counts > counts.max() / 3).sum()))
    relative_lead_times = torch.arange(1, len(growth) + 1, device=growth.device) / measured_steps
    # Extrapolated as a random walk.
    growth[measured_steps:] = (
        growth[measured_steps - 1] * relative_lead_times[measured_steps:].sqrt()
    )
    network.growth = (
        growth.cummax(0).values.clamp_min(1e-3) if counts.any() else relative_lead_times.sqrt()
    )


@torch.no_grad()
def fit_correction_weights(
    network: ForecastNetwork, held_out: Batch, effective_sample_size: float
) -> None:
    """Set `network.share`, the weights of the Transformer's correction, from `held_out`."""
    network.share.fill_(1)
    forecast = forecast_in_chunks(network, held_out)

    def select_weight(
        start: Tensor, end: Tensor, errors: Callable[[Tensor, Batch], Tensor]
    ) -> float:
        errors_by_weight = {
            weight: errors(start.lerp(end, weight), held_out) for weight in (0.0, 0.5, 0.75, 1.0)
        }
        best = min(errors_by_weight, key=lambda weight: float(errors_by_weight[weight].mean()))
        return best * compute_shrinkage(
            errors_by_weight[0.0] - errors_by_weight[best], effective_sample_size
        )

    network.share[0] = select_weight(forecast.linear_mean, forecast.mean, SQUARED.compute_errors)
    network.share[1] = select_weight(forecast.linear, forecast.median, compute_absolute_errors)
    network.share[2] = (effective_sample_size + 2) / (effective_sample_size + 12)


@torch.no_grad()
def calibrate_intervals(
    network: ForecastNetwork, held_out: Batch, effective_sample_size: float
) -> None:
    """Calibrate the prediction intervals of each step, and then those of the total."""
    network.widening.fill_(1)
    forecast = forecast_in_chunks(network, held_out)
    network.widening = fit_forecast_interval_scales(
        forecast, held_out, network.shape.levels, effective_sample_size
    )
    network.totals.calibrate(
        forecast._replace(offsets=forecast.offsets * network.widening),
        held_out,
        effective_sample_size,
    )


def fit_forecast_interval_scales(
    forecast: Forecast, held_out: Batch, levels: tuple[float, ...], effective_sample_size: float
) -> Tensor:
    is_observed = held_out.weight > 0
    residuals, lower_bounds = (
        (value - forecast.median)[is_observed][:, None]
        for value in (held_out.future, held_out.floor)
    )
    return fit_interval_scales(
        residuals, forecast.offsets[is_observed], lower_bounds, levels, effective_sample_size
    )


def forecast_in_chunks(network: ForecastNetwork, batch: Batch) -> Forecast:
    parts = [network(chunk) for chunk in batch.split_into_chunks()]
    return Forecast(*(torch.cat(tensors) for tensors in zip(*parts, strict=True)))
