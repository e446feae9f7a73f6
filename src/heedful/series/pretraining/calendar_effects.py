"""The seasons, weekdays and holidays of synthetic series, on a log scale.

Shapes: B series, T time steps. Per-series parameters are (B, 1), and processes are (B, T).
"""

import math

import torch
from torch import Tensor

from heedful.series.pretraining.random_processes import ProcessSampler

DAYS_PER_YEAR = 365.25
WEEKS_PER_YEAR = 52.18
SATURDAY, SUNDAY = 5, 6
MAX_SHORT_PERIOD = 288
HOLIDAY_COUNT = 7
MAJOR_HOLIDAY_INDEX, MOVABLE_HOLIDAY_INDEX = 0, 1
TRADING_DAY_FREQUENCY = 0.348  # cycles per month


def detect_subdaily(seasonal_periods: Tensor) -> Tensor:
    """Return True (B, 1) where the short period is a day and the long period is a week."""
    short_period, long_period = seasonal_periods[:, :1], seasonal_periods[:, 1:2]
    return (short_period != long_period) & (short_period > 7)


def sample_holiday_effects(
    rng: ProcessSampler, date: Tensor, year_length: Tensor, has_weekdays: Tensor
) -> Tensor:
    """Holidays on fixed dates, on fixed weekdays and on a movable date, with leads and lags.

    `date` (B, T) and `year_length` (B, 1) are in days for subdaily series, otherwise in steps.
    """
    date_in_year, year_index = (date % year_length).floor(), (date / year_length).long()
    week_length = (year_length / 52).clamp(min=0.3)
    effects = torch.zeros(rng.series_count, rng.step_count)
    for index in range(HOLIDAY_COUNT):
        offset = date_in_year - (rng.sample_uniform() * year_length).floor()
        if index == MOVABLE_HOLIDAY_INDEX:  # varies by about a month between years, like Easter
            annual_shifts = (torch.rand(rng.series_count, 16) * year_length / 11).floor()
            offset = offset - annual_shifts.gather(1, year_index % 16)
        offset = (offset + year_length / 2) % year_length - year_length / 2
        weekday_offset = offset + (date - offset.round()) % 7 - 3
        offset = weekday_offset.where(rng.sample_bernoulli(0.3) & has_weekdays, offset)

        lead_timescale = rng.sample_log_uniform(0.2, 2.5) * week_length
        lag_timescale = rng.sample_log_uniform(0.2, 2) * week_length
        lead_kernel = (offset / lead_timescale).clamp(max=0).exp() * (offset < -0.5)
        lag_kernel = (-offset / lag_timescale).clamp(max=0).exp() * (offset >= 0.5)
        effect = (offset.abs() < 0.5) * (rng.sample_normal() - 0.7 * (year_length > 100))
        lead_effect = lead_kernel * (rng.sample_normal() + 0.4)
        lag_effect = lag_kernel * (rng.sample_normal() - 0.3) * 0.6
        effect = effect + rng.mask_series(lead_effect + lag_effect, 0.5)

        is_common = index in (MAJOR_HOLIDAY_INDEX, MOVABLE_HOLIDAY_INDEX)
        effect = rng.mask_series(effect, 0.8 if is_common else 0.45 * (year_length > 40))
        effects = effects + effect * (1.6 if index == MAJOR_HOLIDAY_INDEX else 0.8)
    return effects


def sample_calendar_effects(
    rng: ProcessSampler,
    seasonal_periods: Tensor,
    steps_per_year: Tensor,
    noise_scale: Tensor,
    irregularity: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return the seasonal and holiday effects, and the mask of closed steps, both (B, T)."""
    short_period, long_period = seasonal_periods[:, :1], seasonal_periods[:, 1:2]
    is_subdaily, is_weekly = detect_subdaily(seasonal_periods), steps_per_year.round() == 52
    is_daily, has_weekdays = (short_period != long_period) & ~is_subdaily, short_period == 7
    phase = rng.time + torch.randint(0, 100_000, (rng.series_count, 1))
    date = (phase // short_period).where(is_subdaily, phase)
    weekday = date % 7

    # Primary seasonality, with a time-varying amplitude and profile.
    amplitude = noise_scale * rng.sample_log_uniform(0.5, 10) * (1 + is_subdaily)
    amplitude = amplitude.clamp(max=rng.sample_uniform(0.3, 0.9)) * (short_period > 1)
    amplitude = rng.mask_series(amplitude, 0.78 + 0.15 * is_subdaily - 0.15 * is_weekly)
    period = steps_per_year.where(is_weekly, short_period)
    dummy_weight = torch.where(
        short_period <= 12, rng.sample_uniform(), rng.mask_series(rng.sample_uniform(0, 0.4), 0.5)
    )

    def sample_profile() -> Tensor:
        fourier_series = rng.sample_fourier_series(period, phase)
        dummies = rng.sample_seasonal_dummies(period, phase, MAX_SHORT_PERIOD)
        return (1 - dummy_weight) * fourier_series + dummy_weight * dummies

    def sample_modulation() -> Tensor:
        noise = rng.sample_ar1_noise(short_period * rng.sample_log_uniform(1, 80))
        return rng.mask_series(noise * rng.sample_log_uniform(0.04, 0.5), 0.75) * irregularity

    primary = sample_profile() * (sample_modulation() * 0.7).exp()
    for _ in range(2):
        primary = primary + sample_profile() * sample_modulation()
    weekend_weights = (weekday == SUNDAY) + (weekday == SATURDAY) * rng.sample_uniform(0.2, 1.1)

    year_length = torch.where(is_subdaily, DAYS_PER_YEAR, steps_per_year)
    holidays = sample_holiday_effects(rng, date, year_length, has_weekdays)
    holidays = holidays * (noise_scale * rng.sample_log_uniform(1, 8)).clamp(max=0.7)
    holidays = rng.mask_series(holidays, 0.5) * (year_length >= 12)

    # Day-of-week effects. In subdaily series, they also alter the intraday profile.
    weekend_weights = rng.mask_series(weekend_weights * (is_subdaily | has_weekdays), 0.6)
    weekends = rng.sample_normal() - 0.6 + is_subdaily * sample_profile() * rng.sample_uniform()
    weekends = weekends - is_subdaily * primary * rng.sample_uniform(0, 0.7)
    weekends = weekend_weights * weekends * (1 + sample_modulation())
    weekdays = is_subdaily * rng.sample_seasonal_dummies(long_period, weekday, 7)
    weekdays = weekdays * rng.sample_uniform(0, 0.25) * (1 + sample_profile() * 0.5)

    # Secondary seasonality.
    annual = rng.sample_fourier_series(steps_per_year, phase, 8)
    annual_modulation = rng.sample_ar2_noise(steps_per_year.clamp(max=400) / 3)
    annual = annual * (1 + annual_modulation * rng.sample_uniform(0, 0.4))
    annual = annual * (noise_scale * rng.sample_log_uniform(0.3, 6)).clamp(max=0.8)
    annual = rng.mask_series(annual, 0.65) * (is_daily | is_subdaily)
    monthly = rng.sample_fourier_series(steps_per_year / 12, phase, 4) * noise_scale
    monthly = monthly * rng.sample_log_uniform(0.3, 2)
    monthly = rng.mask_series(monthly, 0.18) * (is_daily | is_weekly)
    trading_days = (2 * math.pi * TRADING_DAY_FREQUENCY * phase).sin() * noise_scale
    trading_days = rng.mask_series(trading_days * rng.sample_uniform(), 0.3) * (short_period == 12)

    closed_on_sunday = (weekday == SUNDAY) & rng.sample_bernoulli(0.1) & has_weekdays
    closes_overnight = is_subdaily & rng.sample_bernoulli(0.1)
    is_night = (phase % short_period) / short_period < rng.sample_uniform(0.2, 0.55)
    effects = amplitude * (primary + weekends + weekdays) + holidays + annual + monthly
    return effects + trading_days, closed_on_sunday | (closes_overnight & is_night)
