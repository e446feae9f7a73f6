"""Causal statistics of series with missing values: lags, rolling windows and EWMAs.

Shapes: B series, T time steps, N patches, C channels.
"""

from functools import cache

import torch
from torch import Tensor

PATCH_LENGTH = 16
MIN_DECAY = 0.02  # replaces decay 0, so that an EWMA extends across missing values
MAX_EWMA_TERMS = 256
EPSILON = 1e-20


@cache
@torch.inference_mode(False)  # an inference tensor in the cache could not be used in training
def get_constant_tensor(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Return `values` on `device`. Cached, because a host-to-GPU copy blocks the host."""
    return torch.tensor(values, device=device)


def compute_asinh(values: Tensor) -> Tensor:
    """Compute asinh from operations that PyTorch vectorizes on a CPU."""
    magnitude = values.abs().clamp(max=1e15)
    return (magnitude + (magnitude * magnitude + 1).sqrt()).log().copysign(values)


def split_patches(values: Tensor) -> Tensor:
    """(..., T) to (..., N, PATCH_LENGTH)."""
    return torch.unflatten(values, -1, (-1, PATCH_LENGTH))


def select_patch_ends(values: Tensor) -> Tensor:
    """(..., T) to (..., N)."""
    return values[..., PATCH_LENGTH - 1 :: PATCH_LENGTH]


def apply_lag(values: Tensor, lag: Tensor | int) -> Tensor:
    """Return values[..., t - lag] at each t, and 0 where t < lag."""
    indices = torch.arange(values.shape[-1], device=values.device) - lag
    return values.gather(-1, indices.clamp(min=0).expand_as(values)) * (indices >= 0)


def compute_seasonal_ewma(values: Tensor, mask: Tensor, period: Tensor, decay: Tensor) -> Tensor:
    """EWMA of `values` (B, C, T) at t, t - period, ... by a parallel scan; NaN if all masked."""
    sums, term_count = torch.stack([values * mask, mask]), 1
    while term_count < min(values.shape[-1], MAX_EWMA_TERMS):
        sums = torch.addcmul(sums, decay**term_count, apply_lag(sums, period * term_count))
        term_count *= 2
    weighted_sum, total_weight = sums
    return torch.where(total_weight > 1e-25, weighted_sum / total_weight, torch.nan)


def compute_rolling_mean(values: Tensor, mask: Tensor, window: Tensor) -> Tensor:
    """Trailing mean of `values` (B, T) over `window` (B, 1); the value itself if all masked."""
    sums = torch.stack([values * mask, mask]).double().cumsum(-1)
    window_sum, observed_count = (sums - apply_lag(sums, window)).float()
    return torch.where(observed_count > 0.5, window_sum / observed_count, values)


def compute_median_of_three(values: Tensor, mask: Tensor, lag: Tensor | int) -> Tensor:
    """Median of `values` (B, T) at t, t - lag and t - 2 * lag. Masked terms take the value at t."""
    first, second = (
        apply_lag(values, offset).where(apply_lag(mask, offset) > 0, values)
        for offset in (lag, 2 * lag)
    )
    return first.minimum(second).maximum(first.maximum(second).minimum(values))


def compute_patch_decayed_sums(values: Tensor, decays: tuple[float, ...]) -> Tensor:
    """Exponentially weighted sums at each patch end: (B, C, T) to (B, N, C, len(decays))."""
    device = values.device
    decay = get_constant_tensor(decays, device).clamp(min=MIN_DECAY)[:, None]
    patches = split_patches(values)
    patch_sums = patches @ (decay ** torch.arange(PATCH_LENGTH - 1, -1, -1, device=device)).T
    patch_indices = torch.arange(patches.shape[-2], device=device)
    patch_lags = patch_indices[:, None] - patch_indices
    weights = (decay[..., None] ** (PATCH_LENGTH * patch_lags.clamp(min=0))) * (patch_lags >= 0)
    return torch.einsum("bcmk,knm->bnck", patch_sums, weights.where(weights > EPSILON, 0))


def compute_patch_ewma(values: Tensor, mask: Tensor, decays: tuple[float, ...]) -> Tensor:
    """Masked EWMA at each patch end: (B, C, T) to (B, N, C, len(decays))."""
    weighted_sums = compute_patch_decayed_sums(values * mask, decays)
    return weighted_sums / compute_patch_decayed_sums(mask, decays).clamp(min=EPSILON)
