"""The forecaster's training loss."""

from torch import Tensor

from heedful.series.base.quantiles import compute_pinball_loss
from heedful.series.base.shrinkage import SQUARED
from heedful.series.data.windows import Batch
from heedful.series.forecast.model.network import ForecastNetwork


def compute_forecast_loss(network: ForecastNetwork, batch: Batch) -> Tensor:
    """Return the pinball loss of the quantiles plus the weighted squared error of the mean."""
    forecast = network(batch)
    losses = compute_pinball_loss(
        (batch.future - forecast.median)[..., None] - forecast.offsets, network.shape.levels
    )
    weight = batch.weight * forecast.profile.rsqrt()  # or high-variance steps would dominate
    quantile_loss = (losses.mean(2) * weight).sum() / (batch.weight > 0).sum().clamp_min(1)
    loss: Tensor = quantile_loss + 0.3 * SQUARED.compute_errors(forecast.mean, batch).mean()
    return loss
