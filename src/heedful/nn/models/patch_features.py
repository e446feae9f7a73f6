"""The built-in forecaster's input: the baselines' residual statistics at the end of each patch.

Shapes: B series, T time steps, N patches, J baselines, M forecast origins, H forecast steps.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from heedful.nn.models.baseline_forecasts import (
    ALTERNATE_LONG,
    BASELINE_COUNT,
    BASELINES,
    LONG,
    NONSEASONAL,
    SHORT,
    Baseline,
    SeriesStatistics,
    compute_series_statistics,
    fit_baselines,
)
from heedful.nn.models.running_statistics import (
    EPSILON,
    PATCH_LENGTH,
    apply_lag,
    compute_asinh,
    compute_patch_decayed_sums,
    compute_patch_ewma,
    get_constant_tensor,
    select_patch_ends,
    split_patches,
)

BIAS_DECAYS = (0.0, 0.6, 0.88, 0.98)
MAE_DECAYS = (0.9, 0.995)
DRIFT_DECAYS = (0.6, 0.88, 0.97, 0.998)
MAX_SCALED_VALUE = 300
NAIVE_INDEX = BASELINES.index(Baseline("value", NONSEASONAL, 0.0))
# The baselines whose residuals are network inputs at every time step.
RESIDUAL_INPUT_INDICES = tuple(
    BASELINES.index(baseline)
    for baseline in (
        Baseline("value", NONSEASONAL, 0.0),
        Baseline("value", NONSEASONAL, 0.95),
        Baseline("value", SHORT, 0.0),
        Baseline("value", SHORT, 0.8),
        Baseline("short_detrended", SHORT, 0.85),
        Baseline("value", LONG, 0.6),
        Baseline("short_detrended", LONG, 0.75),
        Baseline("short_detrended", ALTERNATE_LONG, 0.75),
    )
)
SUMMARY_FEATURE_COUNT = 14
INPUT_SIZE = (
    PATCH_LENGTH * (3 + len(RESIDUAL_INPUT_INDICES))  # 3: value, observed mask, zero indicator
    + BASELINE_COUNT * (len(BIAS_DECAYS) + len(MAE_DECAYS) + 1)  # 1: residual count
    + len(DRIFT_DECAYS)
    + SUMMARY_FEATURE_COUNT
)


@dataclass
class Features:
    """Features at each patch end. A scaled value is (value - last_value) / scale."""

    inputs: Tensor  # (B, N, INPUT_SIZE)
    last_value: Tensor  # (B, N), in original units
    scale: Tensor  # (B, N), the naive baseline's MAE; 0 while the series is constant
    scaled_zero: Tensor  # (B, N), the scaled value of 0
    scaled_level: Tensor  # (B, N), the scaled mean of the last short period
    biases: Tensor  # (B, N, J, len(BIAS_DECAYS)), EWMA of the residuals / scale
    relative_biases: Tensor  # like `biases`, but divided by the EWMA of the fitted values
    drifts: Tensor  # (B, N, len(DRIFT_DECAYS)), slope per time step / scale
    ewma: Tensor  # (B, J, T), as in BaselineStates
    anchors: Tensor  # (B, J, N), such that ewma + anchors = forecast - last_value
    periods: Tensor  # (B, J, 1)
    phase_offsets: Tensor  # (B, J, 1)

    def forecast_baselines(self, origins: Tensor, lead_times: Tensor) -> tuple[Tensor, Tensor]:
        """Return scaled baseline forecasts and their availability mask, both (B, M, H, J).

        `origins` (M,) are patch indices. `lead_times` (B, M, H) start at 1.
        """
        phases = lead_times[:, None] + self.phase_offsets[..., None]
        origin_times = (origins[:, None] + 1) * PATCH_LENGTH - 1
        indices = origin_times - (-phases) % self.periods[..., None]  # latest step of that phase
        ewma = self.ewma.gather(-1, indices.clamp(min=0).flatten(2)).view(indices.shape)
        available_mask = (indices >= 0) & ~ewma.isnan()
        scale = self.scale[:, None, origins, None].clamp(min=EPSILON)
        forecasts = ((ewma + self.anchors[:, :, origins, None]) / scale).where(available_mask, 0)
        return forecasts.permute(0, 2, 3, 1), available_mask.permute(0, 2, 3, 1)


def divide_by_scale(values: Tensor, scale: Tensor) -> Tensor:
    """Divide `values` (B, N, ...) by `scale` (B, N)."""
    return values / scale.clamp(min=EPSILON).view(*scale.shape, *[1] * (values.ndim - 2))


def compute_drifts(series: SeriesStatistics) -> Tensor:
    """EWMA of the seasonal difference per time step: (B, N, len(DRIFT_DECAYS))."""
    period = series.short_period
    slopes = (series.centered - apply_lag(series.centered, period)) / period
    pair_mask = series.observed_mask * apply_lag(series.observed_mask, period)
    return compute_patch_ewma(slopes[:, None], pair_mask[:, None], DRIFT_DECAYS)[:, :, 0]


def compute_summary_features(
    values: Tensor, series: SeriesStatistics, scale: Tensor, is_nonnegative: Tensor
) -> Tensor:
    """Describe the history up to each patch end: (B, N, SUMMARY_FEATURE_COUNT)."""
    last_centered = select_patch_ends(series.centered)
    short_period, long_period = series.short_period, series.long_period
    is_fractional = values.nan_to_num() != values.nan_to_num().round()
    is_integer = select_patch_ends(is_fractional.cumsum(-1)) == 0
    observed_count = select_patch_ends(series.observed_mask.cumsum(-1))
    running_maximum = select_patch_ends(series.centered.cummax(-1).values)

    def encode_magnitude(differences: Tensor) -> Tensor:
        return divide_by_scale(differences, scale).asinh()

    features = [
        encode_magnitude(last_centered + series.first_value.float()) / 3,
        encode_magnitude(running_maximum - last_centered) / 2,
        encode_magnitude(select_patch_ends(series.long_mean) - last_centered),
        encode_magnitude(select_patch_ends(series.short_mean) - last_centered),
        encode_magnitude(apply_lag(scale, 1)),
        is_nonnegative.float(),
        encode_magnitude(is_integer.float()),  # the quantization step of integer data
        select_patch_ends((values == 0).cumsum(-1)) / observed_count.clamp(min=1),
        observed_count.log1p() / 2 - 2,
        (observed_count / long_period).clamp(max=4) / 2,
        (observed_count / short_period).clamp(max=6) / 3,
        short_period.float().log().expand_as(scale) / 3,
        long_period.float().log().expand_as(scale) / 3,
        (short_period == long_period).float().expand_as(scale),
    ]
    return torch.stack(features, -1)


@torch.no_grad()
def compute_features(values: Tensor, seasonal_periods: Tensor) -> Features:
    """Compute the features of `values` (B, T), NaN where missing, T a multiple of PATCH_LENGTH.

    `seasonal_periods` (B, 3) holds the short, long and alternate long periods.
    """
    series = compute_series_statistics(values, seasonal_periods)
    states = fit_baselines(series, seasonal_periods)
    last_centered, centered_zero = select_patch_ends(series.centered), -series.first_value.float()
    is_nonnegative = select_patch_ends(series.running_minimum) >= centered_zero

    # One-step-ahead fitted values and residuals, (B, J, T).
    lags = states.periods - states.phase_offsets
    residual_mask = apply_lag((~states.ewma.isnan()).float(), lags) * series.observed_mask[:, None]
    fitted_values = apply_lag(states.ewma.nan_to_num(), lags) + apply_lag(states.anchors, 1)
    residuals = (series.centered[:, None] - fitted_values) * residual_mask

    # Residual statistics, (B, N, J, decay count).
    maes = compute_patch_ewma(residuals.abs(), residual_mask, MAE_DECAYS)
    residual_counts = compute_patch_decayed_sums(residual_mask, MAE_DECAYS[-1:])
    biases = compute_patch_ewma(residuals, residual_mask, BIAS_DECAYS)
    uncentered_fitted_values = fitted_values - centered_zero[..., None]
    fitted_means = compute_patch_ewma(uncentered_fitted_values, residual_mask, BIAS_DECAYS)
    relative_biases = (biases / fitted_means.clamp(min=EPSILON)).clamp(-1, 2)

    fast_mae, slow_mae = maes[:, :, NAIVE_INDEX].unbind(-1)
    scale = 0.5 * fast_mae + 0.5 * slow_mae
    scaled_values = divide_by_scale(
        split_patches(series.centered) - last_centered[..., None], scale
    )
    input_residuals = residuals[:, get_constant_tensor(RESIDUAL_INPUT_INDICES, values.device)]
    scaled_residuals = divide_by_scale(split_patches(input_residuals).transpose(1, 2), scale)
    scaled_biases = divide_by_scale(biases, scale)
    scaled_drifts = divide_by_scale(compute_drifts(series), scale)
    scaled_level = divide_by_scale(select_patch_ends(series.short_mean) - last_centered, scale)
    inputs = [
        compute_asinh(scaled_values) * split_patches(series.observed_mask),
        split_patches(series.observed_mask),
        split_patches((values == 0).float()),
        compute_asinh(scaled_residuals).flatten(2),
        compute_asinh(scaled_biases).flatten(2),
        ((divide_by_scale(maes, scale) + 0.03).log() * (residual_counts > 0)).flatten(2),
        residual_counts.flatten(2).log1p() / 4,
        (3 * scaled_drifts).asinh(),
        compute_summary_features(values, series, scale, is_nonnegative),
    ]
    return Features(
        inputs=torch.cat(inputs, -1).nan_to_num().clamp(-8, 8) * (scale > 0)[..., None],
        last_value=last_centered + series.first_value,
        scale=scale,
        scaled_zero=divide_by_scale(centered_zero - last_centered, scale).clamp(-1e6, 1e6),
        scaled_level=scaled_level.clamp(-MAX_SCALED_VALUE, MAX_SCALED_VALUE),
        biases=scaled_biases.clamp(-100, 100),
        relative_biases=relative_biases * is_nonnegative[..., None, None],
        drifts=scaled_drifts.clamp(-30, 30),
        ewma=states.ewma,
        anchors=select_patch_ends(states.anchors) - last_centered[:, None],
        periods=states.periods,
        phase_offsets=states.phase_offsets,
    )
