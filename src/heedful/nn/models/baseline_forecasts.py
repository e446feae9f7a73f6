"""The baseline forecasts that the built-in forecaster mixes. They are causal and have no weights.

Shapes: B series, T time steps, J baselines.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from heedful.nn.models.running_statistics import (
    MIN_DECAY,
    apply_lag,
    compute_median_of_three,
    compute_rolling_mean,
    compute_seasonal_ewma,
    get_constant_tensor,
)

# Indices into (1, *seasonal_periods). For daily data, that is (1, 7, 364, 365).
NONSEASONAL, SHORT, LONG, ALTERNATE_LONG = range(4)


class Baseline(NamedTuple):
    """Forecast = the anchor of `source` + the EWMA of `source` at the target's seasonal phase."""

    source: str
    period_index: int
    decay: float


BASELINES = (
    *(Baseline("value", NONSEASONAL, decay) for decay in (0.0, 0.5, 0.8, 0.95, 0.995)),
    Baseline("rolling_median", NONSEASONAL, 0.0),
    Baseline("short_mean", NONSEASONAL, 0.0),
    Baseline("running_minimum", NONSEASONAL, 0.0),
    *(Baseline("value", SHORT, decay) for decay in (0.0, 0.5, 0.8, 0.95)),
    Baseline("seasonal_lag", SHORT, 0.6),
    Baseline("seasonal_median", SHORT, 0.5),
    *(Baseline("short_detrended", SHORT, decay) for decay in (0.5, 0.85, 0.97)),
    *(Baseline("value", LONG, decay) for decay in (0.0, 0.6, 0.9)),
    Baseline("short_detrended", LONG, 0.75),
    Baseline("long_detrended", LONG, 0.8),
    Baseline("short_detrended", ALTERNATE_LONG, 0.75),
    Baseline("smoothed", LONG, 0.75),  # must be last: only the last baseline has a phase offset
)
BASELINE_COUNT = len(BASELINES)


@dataclass
class SeriesStatistics:
    """Running statistics in original units. `centered` is the series minus `first_value`."""

    first_value: Tensor  # (B, 1), the first observation
    centered: Tensor  # (B, T), forward-filled
    observed_mask: Tensor  # (B, T), 0.0 or 1.0
    elapsed_steps: Tensor  # (B, T), 1 at the first observation
    short_mean: Tensor  # (B, T), rolling mean over `short_period`
    long_mean: Tensor  # (B, T), rolling mean over `long_period`
    running_minimum: Tensor  # (B, T)
    short_period: Tensor  # (B, 1)
    long_period: Tensor  # (B, 1)


@dataclass
class BaselineStates:
    """The state of each baseline after each time step, in the units of `centered`."""

    ewma: Tensor  # (B, J, T), NaN until the seasonal phase has an observation
    anchors: Tensor  # (B, J, T), the rolling mean removed from a detrended source, otherwise 0
    periods: Tensor  # (B, J, 1)
    phase_offsets: Tensor  # (B, J, 1), the delay of the source's rolling window, in time steps


def compute_series_statistics(values: Tensor, seasonal_periods: Tensor) -> SeriesStatistics:
    """Center `values` (B, T) on the first observation, forward-fill, and compute statistics."""
    time, is_observed = torch.arange(values.shape[-1], device=values.device), ~values.isnan()
    first_index = is_observed.int().argmax(-1, keepdim=True)
    first_value = values.gather(-1, first_index).nan_to_num()
    last_observed_indices = (time * is_observed).cummax(-1).values
    centered = (values - first_value).nan_to_num().float().gather(-1, last_observed_indices)
    observed_mask = is_observed.float()
    short_period, long_period = seasonal_periods[:, :1], seasonal_periods[:, 1:2]
    return SeriesStatistics(
        first_value=first_value,
        centered=centered,
        observed_mask=observed_mask,
        elapsed_steps=time - first_index + 1,
        short_mean=compute_rolling_mean(centered, observed_mask, short_period),
        long_mean=compute_rolling_mean(centered, observed_mask, long_period),
        running_minimum=centered.cummin(-1).values,
        short_period=short_period,
        long_period=long_period,
    )


def compute_smoothing_radius(short_period: Tensor, long_period: Tensor) -> Tensor:
    """Radius (B, 1) of a window of about long_period / 20, aligned to `short_period`."""
    radius = (long_period + 20) // 40 * (long_period > 10)
    radius = radius + (long_period > 10) * (long_period <= 20)
    aligned_radius = radius // short_period * short_period + short_period // 2
    return radius.where(short_period == long_period, aligned_radius)


def fit_baselines(series: SeriesStatistics, seasonal_periods: Tensor) -> BaselineStates:
    """Compute the state of every baseline in BASELINES. `seasonal_periods` is (B, 3)."""
    values, mask, short_period = series.centered, series.observed_mask, series.short_period
    radius = compute_smoothing_radius(short_period, series.long_period)
    zeros = torch.zeros_like(values)

    def remove_trend(trend: Tensor, period: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return values - trend, mask * (series.elapsed_steps >= period), trend

    sources = {  # (values, mask, anchor)
        "value": (values, mask, zeros),
        "rolling_median": (compute_median_of_three(values, mask, 1), mask, zeros),
        "short_mean": (series.short_mean, mask, zeros),
        "running_minimum": (series.running_minimum, mask, zeros),
        "seasonal_lag": (apply_lag(values, short_period), apply_lag(mask, short_period), zeros),
        "seasonal_median": (compute_median_of_three(values, mask, short_period), mask, zeros),
        "short_detrended": remove_trend(series.short_mean, short_period),
        "long_detrended": remove_trend(series.long_mean, series.long_period),
        "smoothed": (compute_rolling_mean(values, mask, 2 * radius + 1), mask, zeros),
    }
    source_names, period_indices, decays = zip(*BASELINES, strict=True)
    source_values, source_masks, anchors = (
        torch.stack(tensors, 1)
        for tensors in zip(*(sources[name] for name in source_names), strict=True)
    )
    all_periods = pad(seasonal_periods, (1, 0), value=1)
    periods = all_periods[:, get_constant_tensor(period_indices, values.device), None]
    decay = get_constant_tensor(decays, values.device).clamp(min=MIN_DECAY)[:, None]
    return BaselineStates(
        ewma=compute_seasonal_ewma(source_values, source_masks, periods, decay),
        anchors=anchors,
        periods=periods,
        phase_offsets=pad(radius, (BASELINE_COUNT - 1, 0))[..., None],
    )
