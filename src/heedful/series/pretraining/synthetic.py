"""Synthetic training series, generated in batches on PyTorch's default device.

Components are summed on a latent log scale, then transformed to observations. No value is scaled
by a statistic of later values, which would tell the network something about its targets.

Shapes: B series, T time steps. Per-series parameters are (B, 1), and processes are (B, T).
"""

import math

import torch
from torch import Tensor
from torch.distributions import Gamma

from heedful.series.pretraining.calendar_effects import (
    DAYS_PER_YEAR,
    WEEKS_PER_YEAR,
    detect_subdaily,
    sample_calendar_effects,
)
from heedful.series.pretraining.frequencies import get_frequency_periods, get_frequency_weights
from heedful.series.pretraining.random_processes import ProcessSampler, apply_causal_filter


def sample_anomalies(rng: ProcessSampler, magnitude: Tensor) -> Tensor:
    """Level shifts, transient changes and additive outliers, scaled by `magnitude`."""
    rate = rng.sample_log_uniform(0.3, 3) / min(rng.step_count, 400)
    level_shifts = (rng.sample_events(rate) * rng.sample_white_noise()).cumsum(1)
    level_shifts = rng.mask_series(level_shifts, 0.22)

    duration = rng.sample_log_uniform(1.5, max(8, rng.step_count / 25))
    onset_timescale = rng.sample_log_uniform(0.1, 2)
    decay = (-((rng.time / duration) ** rng.sample_log_uniform(1, 8))).exp()
    kernel = decay * (1 - (-(rng.time + 1) / onset_timescale).exp())
    impulses = rng.sample_events(rate * 0.7) * (rng.sample_white_noise() - 0.8)
    transients = rng.mask_series(apply_causal_filter(impulses, kernel), 0.2)

    outliers = rng.sample_events(rng.sample_log_uniform(0.002, 0.05))
    outliers = rng.mask_series(outliers * (rng.sample_white_noise() + rng.sample_normal()), 0.3)
    return magnitude * (level_shifts + 1.5 * transients + outliers)


def sample_trend(rng: ProcessSampler, noise_scale: Tensor, steps_per_year: Tensor) -> Tensor:
    """The sum of damped, stochastic and piecewise-linear slopes, and a random walk."""
    annual_growth = (rng.sample_normal() + 0.7) * rng.sample_log_uniform(0.01, 0.12)
    slope = rng.mask_series(annual_growth, 0.65) / steps_per_year.clamp(max=1500)
    damping = (-rng.time / (rng.step_count * rng.sample_log_uniform(0.2, 5))).exp()
    damping = damping.where(rng.sample_bernoulli(0.5), 1)

    slope_timescale = rng.sample_log_uniform(1.5, 40) * steps_per_year.clamp(max=400) ** 0.7
    slope_noise = rng.sample_ar1_noise(slope_timescale) * rng.sample_log_uniform(0.005, 0.08)
    slope_noise = rng.mask_series(slope_noise / steps_per_year.clamp(max=600), 0.5)

    changepoints = rng.sample_events(rng.sample_log_uniform(0.5, 4) / rng.step_count)
    slope_changes = (changepoints * rng.sample_white_noise()).cumsum(1) * slope
    slope_changes = rng.mask_series(slope_changes, 0.25)

    walk_increments = rng.sample_innovations() * noise_scale * rng.sample_log_uniform(0.1, 1.5)
    walk_increments = walk_increments / steps_per_year.clamp(1, 400) ** 0.25
    walk_increments = rng.mask_series(walk_increments, 0.3 + 0.35 * (steps_per_year <= 12))
    return (slope * damping + slope_noise + slope_changes + walk_increments).cumsum(1)


def sample_level(rng: ProcessSampler, noise_scale: Tensor, steps_per_year: Tensor) -> Tensor:
    """The nonseasonal level: trend, low-frequency noise, a cycle and an initial transient."""
    trend = sample_trend(rng, noise_scale, steps_per_year)

    ar1_noise = rng.sample_ar1_noise(rng.sample_log_uniform(3, 600)) * noise_scale
    ar1_noise = rng.mask_series(ar1_noise * rng.sample_log_uniform(0.3, 3), 0.55)
    ar2_noise = rng.sample_ar2_noise(rng.sample_log_uniform(2, rng.step_count / 4)) * noise_scale
    ar2_noise = rng.mask_series(ar2_noise * rng.sample_log_uniform(0.3, 4), 0.3)

    cycle_period = rng.sample_log_uniform(4, rng.step_count / 2)
    envelope = (-rng.time / (cycle_period * rng.sample_log_uniform(0.3, 20))).exp()
    kernel = envelope * (2 * math.pi * (rng.time + 1) / cycle_period).sin()
    cycle = rng.sample_filtered_noise(kernel) * noise_scale * rng.sample_log_uniform(0.5, 8)
    cycle = rng.mask_series(cycle, 0.14)

    initial_offset = -rng.sample_log_uniform(0.5, 4)
    decay = (-rng.time / (rng.step_count * rng.sample_log_uniform(0.01, 0.3))).exp()
    initial_transient = rng.mask_series(initial_offset * decay, 0.1)
    initial_transient = initial_transient * torch.where(rng.sample_bernoulli(0.75), 1, -0.6)
    return trend + (ar1_noise + ar2_noise) + cycle + initial_transient


def sample_irregular_noise(
    rng: ProcessSampler, is_subdaily: Tensor, steps_per_year: Tensor
) -> Tensor:
    """Short-memory AR(1) noise plus white noise, attenuated in some series."""
    timescale = torch.where(
        is_subdaily, rng.sample_log_uniform(0.5, 30), rng.sample_log_uniform(0.15, 4)
    )
    noise = rng.sample_ar1_noise(timescale, rng.sample_innovations())
    noise = noise + rng.mask_series(rng.sample_white_noise() * rng.sample_uniform(), 0.5)
    is_attenuated = rng.sample_bernoulli(0.2 + 0.3 * (steps_per_year <= 4))
    return noise * torch.where(is_attenuated, rng.sample_uniform(0, 0.4), 1)


def sample_promotions(rng: ProcessSampler, steps_per_year: Tensor) -> Tensor:
    """Uplifts that last while AR(1) noise exceeds a threshold."""
    is_active = rng.sample_ar1_noise(rng.sample_log_uniform(0.3, 12)) > rng.sample_uniform(0.4, 1.6)
    uplifts = is_active * (1 + 0.3 * rng.sample_white_noise()) * rng.sample_log_uniform(0.2, 1.5)
    return rng.mask_series(uplifts, 0.1 * (steps_per_year > 12))


def sample_shot_noise(rng: ProcessSampler, steps_per_year: Tensor) -> Tensor:
    """Positive impulses, each with a fast rise and an exponential decay."""
    rate = rng.sample_log_uniform(0.005, 0.15)
    impulses = rng.sample_events(rate) * rng.sample_white_noise().abs()
    ramp = rng.time + rng.sample_uniform(0.2, 3)
    kernel = ramp * (-rng.time / rng.sample_log_uniform(1, 10)).exp()
    expected_std = (rate.sqrt() * kernel.norm(dim=1, keepdim=True)).clamp(min=0.1)
    noise = apply_causal_filter(impulses, kernel) / expected_std * rng.sample_log_uniform(0.1, 1)
    return rng.mask_series(noise, 0.06 * (steps_per_year > 12))


def sample_counts(rng: ProcessSampler, intensity: Tensor) -> Tensor:
    """Negative binomial counts with a mean proportional to `intensity`; lumpy in some series."""
    mean = (intensity * rng.sample_log_uniform(0.05, 200)).clamp(max=1e6)
    concentration = rng.sample_log_uniform(0.5, 200).expand_as(mean)
    counts = torch.poisson(mean * Gamma(concentration, concentration, validate_args=False).sample())
    size_noise = (rng.sample_white_noise() * rng.sample_uniform(0, 0.9)).exp()
    lumpy_counts = (counts * size_noise * rng.sample_log_uniform(1, 30)).round()
    return counts.where(rng.sample_bernoulli(0.85), lumpy_counts)


def sample_observations(
    rng: ProcessSampler,
    latent: Tensor,
    closed_mask: Tensor,
    noise_scale: Tensor,
    steps_per_year: Tensor,
) -> Tensor:
    """Transform `latent` (B, T) to positive amounts, counts, signed values or censored values."""
    latent = latent.nan_to_num(0, 0, 0)
    # Inverse Box-Cox transform above 0 (multiplicative near power 0, additive at 1); exp below 0.
    power = rng.sample_uniform(0.02, 1).where(rng.sample_bernoulli(0.5), 0.02)
    scaled_latent = power * latent.clamp(-12, 12)
    intensity = scaled_latent.exp().where(latent < 0, 1 + scaled_latent) ** (1 / power)
    intensity = intensity * ~closed_mask

    counts = sample_counts(rng, intensity)
    is_count = rng.sample_bernoulli(0.24 - 0.1 * (steps_per_year <= 12))
    values = counts.where(is_count, intensity * rng.sample_log_uniform(10, 1e5))
    signed_values = latent + rng.sample_normal() * noise_scale * 5
    values = signed_values.where(rng.sample_bernoulli(0.08), values)
    censored_values = (latent - rng.sample_normal() * noise_scale).clamp(min=0)
    return censored_values.where(rng.sample_bernoulli(0.025), values)


def add_measurement_artifacts(rng: ProcessSampler, values: Tensor) -> Tensor:
    """Apply saturation, sample-and-hold, runs of zeros and rounding, each to some series."""
    initial_magnitude = values[:, :1].abs()
    upper_limit = initial_magnitude * rng.sample_uniform(1, 2)
    values = values.minimum(upper_limit).where(rng.sample_bernoulli(0.02), values)
    updates = rng.sample_events(rng.sample_log_uniform(0.02, 0.5))
    last_update_indices = (rng.time * updates).cummax(1).values.long()
    values = values.gather(1, last_update_indices).where(rng.sample_bernoulli(0.02), values)
    zero_mask = rng.sample_ar1_noise(rng.sample_log_uniform(3, 100)) > rng.sample_uniform(1, 2.5)
    values = values * ~(zero_mask & rng.sample_bernoulli(0.04))
    is_rounded = rng.sample_bernoulli(0.3) & (initial_magnitude > 10)
    return values.round().where(is_rounded, values)


def add_missing_values(rng: ProcessSampler, values: Tensor) -> Tensor:
    """Set isolated steps and contiguous runs of `values` (B, T) to NaN in some series."""
    point_mask = rng.sample_events(rng.mask_series(rng.sample_log_uniform(0.003, 0.3), 0.1)) > 0
    run_mask = rng.sample_ar1_noise(rng.sample_log_uniform(2, 60)) > rng.sample_uniform(1.2, 2.5)
    missing_mask = point_mask | (run_mask & rng.sample_bernoulli(0.05))
    return values.where(~missing_mask, torch.nan)


def sample_frequencies(rng: ProcessSampler, bucket_index: int) -> tuple[Tensor, Tensor]:
    """Return seasonal periods (B, 3) and the number of steps per year (B, 1)."""
    indices = get_frequency_weights(bucket_index).multinomial(rng.series_count, replacement=True)
    periods = get_frequency_periods()[indices]
    random_period = rng.sample_log_uniform(2, min(200, rng.step_count / 3)).long()
    periods = periods.where(periods > 0, random_period)
    short_period, long_period = periods[:, :1], periods[:, 1:2]
    cycles_per_year = torch.where(short_period > 7, DAYS_PER_YEAR, WEEKS_PER_YEAR)
    steps_per_year = short_period * torch.where(short_period == long_period, 1, cycles_per_year)
    steps_per_year = steps_per_year.where(short_period != 52, WEEKS_PER_YEAR)
    # A nonseasonal series has a random sampling rate, but is usually yearly in the first bucket.
    is_yearly = rng.sample_bernoulli(0.8 if bucket_index == 0 else 0.0)
    random_steps_per_year = rng.sample_log_uniform(1, 400)
    return periods, steps_per_year.where((short_period > 1) | is_yearly, random_steps_per_year)


def generate_batch(series_count: int, bucket_index: int, step_count: int) -> tuple[Tensor, Tensor]:
    """Return synthetic series (B, T), NaN where missing, and their seasonal periods (B, 3)."""
    rng = ProcessSampler(series_count, step_count)
    seasonal_periods, steps_per_year = sample_frequencies(rng, bucket_index)
    noise_scale = rng.sample_log_uniform(0.008, 0.3) * (1 + 0.6 * (steps_per_year > 12))
    # An irregularity below 1 makes a series nearly deterministic.
    irregularity = rng.sample_log_uniform(0.02, 0.5).where(rng.sample_bernoulli(0.14), 1)
    calendar_effects, closed_mask = sample_calendar_effects(
        rng, seasonal_periods, steps_per_year, noise_scale, irregularity
    )
    noise_scale = noise_scale * irregularity
    noise = sample_irregular_noise(rng, detect_subdaily(seasonal_periods), steps_per_year)
    promotions = sample_promotions(rng, steps_per_year)
    shot_noise = sample_shot_noise(rng, steps_per_year)
    level = sample_level(rng, noise_scale, steps_per_year)
    anomalies = sample_anomalies(rng, (noise_scale * rng.sample_log_uniform(2, 12)).clamp(max=1))
    latent = level + calendar_effects + noise_scale * noise + promotions + shot_noise + anomalies

    values = sample_observations(rng, latent, closed_mask, noise_scale, steps_per_year)
    values = add_missing_values(rng, add_measurement_artifacts(rng, values))
    has_unknown_periods = rng.sample_bernoulli(0.02)
    return (
        values.where(values.isfinite(), torch.nan),
        seasonal_periods.where(~has_unknown_periods, 1),
    )
