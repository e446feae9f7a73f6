"""The pre-training loss: a pinball loss of the forecasts from the end of every patch.

Shapes: B series, T time steps, M forecast origins.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from heedful.nn.models.builtin_forecaster import (
    MAX_BLOCK_COUNT,
    QUANTILE_LEVELS,
    BuiltinForecastNetwork,
)
from heedful.nn.models.patch_features import Features, compute_features
from heedful.nn.models.running_statistics import PATCH_LENGTH, get_constant_tensor, split_patches

LOWER_INDEX, MEDIAN_INDEX, UPPER_INDEX = map(QUANTILE_LEVELS.index, (0.05, 0.5, 0.95))
LEAD_TIME_OFFSET, LEAD_TIME_EXPONENT = 6.0, -0.35  # near steps get more weight than far steps

type Batch = tuple[Tensor, Tensor]  # values (B, T), seasonal periods (B, 3)


def sample_forecast_blocks(features: Features) -> tuple[Tensor, Tensor]:
    """Return origins (M,) and block indices (B, M): per patch, block 0 and a log-uniform block."""
    (batch_size, patch_count), device = features.scale.shape, features.scale.device
    block_limit = min(MAX_BLOCK_COUNT, patch_count * 0.4 + 1)
    later_blocks = (block_limit ** torch.rand(batch_size, patch_count, device=device)).long()
    block_indices = pad(later_blocks.clamp(max=MAX_BLOCK_COUNT - 1), (patch_count, 0))
    return torch.arange(patch_count, device=device).repeat(2), block_indices


def gather_targets(
    values: Tensor, features: Features, origins: Tensor, block_indices: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the scaled targets and their validity mask, both (B, M, PATCH_LENGTH)."""
    patches = split_patches(pad(values, (0, PATCH_LENGTH), value=torch.nan))
    patch_indices = (origins + 1 + block_indices).clamp(max=patches.shape[1] - 1)
    targets = patches.gather(1, patch_indices[..., None].expand(-1, -1, PATCH_LENGTH))
    last_value, scale = features.last_value[:, origins, None], features.scale[:, origins, None]
    targets = (targets - last_value) / scale
    target_mask = targets.isfinite() & (scale > 1e-6 * last_value.abs() + 1e-12)
    return targets.where(target_mask, 0), target_mask


def compute_loss(network: BuiltinForecastNetwork, batch: Batch) -> Tensor:
    """Return the weighted mean pinball loss. The last patch of the values is only a target."""
    values, seasonal_periods = batch
    with torch.autocast(values.device.type, enabled=False):  # running sums need float32
        features = compute_features(values[:, :-PATCH_LENGTH], seasonal_periods)
    origins, block_indices = sample_forecast_blocks(features)
    quantiles = network(features, origins, block_indices)
    targets, target_mask = gather_targets(values, features, origins, block_indices)

    # Quantiles are equivariant under increasing transforms, so normalizing by the detached
    # 90% interval width and applying asinh preserves the minimizer.
    detached_quantiles = quantiles.detach()
    median = detached_quantiles[..., MEDIAN_INDEX, None]
    widths = detached_quantiles[..., UPPER_INDEX, None] - detached_quantiles[..., LOWER_INDEX, None]
    normalizer = 0.3 * widths + 0.3 * widths.mean(-2, keepdim=True) + 0.1
    median_residuals = targets[..., None] - median
    errors = (median_residuals / normalizer).asinh() - ((quantiles - median) / normalizer).asinh()
    levels = get_constant_tensor(QUANTILE_LEVELS, values.device)
    pinball_losses = (errors * (levels - (errors < 0).float())).mean(-1)

    block_steps = torch.arange(PATCH_LENGTH, device=values.device)
    horizon_indices = block_indices[..., None] * PATCH_LENGTH + block_steps
    weights = target_mask * (horizon_indices + LEAD_TIME_OFFSET) ** LEAD_TIME_EXPONENT
    loss: Tensor = (pinball_losses * weights).sum() / weights.sum().clamp(min=1)
    return loss
