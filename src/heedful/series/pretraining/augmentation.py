"""Random changes to windows of real series, which prevent the network from memorizing them.

Shapes: B series, T time steps.
"""

import torch
from torch import Tensor

from heedful.series.pretraining.random_processes import ProcessSampler
from heedful.series.pretraining.synthetic import add_missing_values, sample_anomalies


def normalize_magnitude(values: Tensor) -> Tensor:
    """Divide each row of `values` (B, T) by its mean absolute value."""
    return values / values.abs().nanmean(1, keepdim=True).clamp(min=1e-9)


def apply_mixup(
    rng: ProcessSampler, values: Tensor, partner_values: Tensor, same_frequency: Tensor
) -> Tensor:
    """Mix `partner_values` (B, T) into some rows of `values` where `same_frequency` (B,) holds."""
    max_missing_count = values.isnan().sum(1) + rng.step_count // 5
    is_compatible = same_frequency & (partner_values.isnan().sum(1) <= max_missing_count)
    is_mixed = rng.sample_bernoulli(0.5) & is_compatible[:, None]
    weighted_partners = normalize_magnitude(partner_values) * rng.sample_log_uniform(0.1, 3)
    return (1000 * (normalize_magnitude(values) + weighted_partners)).where(is_mixed, values)


def add_multiplicative_noise(rng: ProcessSampler, values: Tensor) -> Tensor:
    """Add AR(1) noise, a random walk and anomalies to `values` (B, T) on the log scale."""
    absolute_changes = normalize_magnitude(values).diff(dim=1).abs()
    noise_scale = absolute_changes.nanmean(1, keepdim=True).nan_to_num().clamp(max=0.3)
    ar1_noise = rng.sample_ar1_noise(rng.sample_log_uniform(0.15, 3)) * noise_scale
    ar1_noise = rng.mask_series(ar1_noise * rng.sample_log_uniform(0.1, 2), 0.5)
    random_walk = rng.sample_white_noise().cumsum(1) * noise_scale
    random_walk = rng.mask_series(random_walk * rng.sample_log_uniform(0.01, 0.2), 0.4)
    random_walk = random_walk * (64 / rng.step_count) ** 0.3
    anomaly_magnitude = rng.mask_series(noise_scale * rng.sample_log_uniform(1, 6), 0.3)
    anomalies = sample_anomalies(rng, anomaly_magnitude)
    return values * torch.exp((ar1_noise + random_walk + anomalies).clamp(-5, 5))


def augment_series(rng: ProcessSampler, values: Tensor) -> Tensor:
    """Apply a power transform, noise, Poisson sampling and missing values, each to some rows."""
    is_nonnegative = ~(values < 0).any(1, keepdim=True)
    power_transformed = values.abs() ** rng.sample_log_uniform(0.5, 1.6)
    values = power_transformed.where(rng.sample_bernoulli(0.4) & is_nonnegative, values)
    values = add_multiplicative_noise(rng, values)
    poisson_rates = normalize_magnitude(values) * rng.sample_log_uniform(0.3, 300)
    counts = torch.poisson(poisson_rates.nan_to_num().clamp(0, 1e6))
    is_count = rng.sample_bernoulli(0.1) & is_nonnegative
    values = add_missing_values(rng, counts.where(is_count & ~values.isnan(), values))
    is_too_large = values.abs().nanmean(1, keepdim=True) > 1e8
    return (normalize_magnitude(values) * 1e6 * torch.pi).where(is_too_large, values)
