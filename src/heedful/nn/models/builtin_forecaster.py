"""A causal patch Transformer that forecasts quantiles by mixing and correcting baseline forecasts.

Shapes: B series, T time steps, M forecast origins, P = PATCH_LENGTH, J baselines, Q quantiles.
A block is P consecutive forecast steps. Block 0 starts one step after the origin.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, softplus

from heedful.nn.models.baseline_forecasts import BASELINE_COUNT, BASELINES, SHORT, Baseline
from heedful.nn.models.patch_features import (
    BIAS_DECAYS,
    DRIFT_DECAYS,
    INPUT_SIZE,
    MAX_SCALED_VALUE,
    Features,
)
from heedful.nn.models.running_statistics import PATCH_LENGTH, compute_asinh
from heedful.nn.stack import Stack, StackConfig

MAX_CONTEXT_LENGTH = 2048
MAX_BLOCK_COUNT = 48  # training covers horizons up to MAX_BLOCK_COUNT * PATCH_LENGTH = 768
QUANTILE_LEVELS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
# Relative distances between adjacent quantiles, from the median to either tail.
QUANTILE_SPACINGS = (0.8, 0.85, 1.0, 1.5, 1.3, 3.0)
ATTENTION_HEAD_WIDTH = 64
STEP_WIDTH = 64  # the decoder's hidden size per forecast step
MASKED_LOGIT = -30
DRIFT_DAMPING_STEPS = 16  # drift extrapolation is linear below this lead time, logarithmic above
# The decoder also receives each baseline forecast as a difference from this one.
REFERENCE_INDEX = BASELINES.index(Baseline("value", SHORT, 0.8))


class DecoderOutputs[T](NamedTuple):
    """The slices of the decoder's output, in order. As tensors, each is (B, M, P, size)."""

    mixture_logits: T
    contrast_coefficients: T  # of each baseline's difference from the mixture
    bias_coefficients: T
    relative_bias_coefficients: T
    drift_coefficients: T
    growth_coefficients: T  # of the drift multiplied by mixture / level
    median_offset: T
    log_spread: T
    quantile_increments: T  # before softplus; lower quantiles, then upper


OUTPUT_SIZES = DecoderOutputs(
    mixture_logits=BASELINE_COUNT,
    contrast_coefficients=BASELINE_COUNT,
    bias_coefficients=len(BIAS_DECAYS),
    relative_bias_coefficients=len(BIAS_DECAYS),
    drift_coefficients=len(DRIFT_DECAYS),
    growth_coefficients=len(DRIFT_DECAYS),
    median_offset=1,
    log_spread=1,
    quantile_increments=len(QUANTILE_LEVELS) - 1,
)


def sum_products(coefficients: Tensor, terms: Tensor) -> Tensor:
    """Dot product over the last dimension, which is kept with size 1."""
    return (coefficients * terms).sum(-1, keepdim=True)


def combine_baselines(
    outputs: DecoderOutputs[Tensor],
    baseline_forecasts: Tensor,
    available_mask: Tensor,
    features: Features,
    origins: Tensor,
    lead_times: Tensor,
) -> Tensor:
    """Mix `baseline_forecasts` (B, M, P, J) and correct bias and drift: (B, M, P, 1)."""
    mixture_weights = outputs.mixture_logits.where(available_mask, MASKED_LOGIT).softmax(-1)
    mixture = sum_products(mixture_weights, baseline_forecasts)
    contrasts = (baseline_forecasts - mixture.detach()) * available_mask

    scaled_zero = features.scaled_zero[:, origins, None, None]
    biases = mixture_weights @ features.biases[:, origins]
    weighted_magnitudes = mixture_weights * (baseline_forecasts - scaled_zero)
    proportional_biases = weighted_magnitudes @ features.relative_biases[:, origins]
    proportional_biases = proportional_biases.clamp(-MAX_SCALED_VALUE, MAX_SCALED_VALUE)

    level_magnitude = (features.scaled_level[:, origins, None, None] - scaled_zero).abs()
    level_ratio = ((mixture.detach() - scaled_zero) / level_magnitude.clamp(min=0.1)).clamp(0, 4)
    damped_lead_times = (lead_times[..., None] / DRIFT_DAMPING_STEPS).asinh()
    trends = features.drifts[:, origins, None] * DRIFT_DAMPING_STEPS * damped_lead_times
    trend_coefficients = outputs.drift_coefficients + outputs.growth_coefficients * level_ratio
    return (
        mixture
        + 0.05 * sum_products(outputs.contrast_coefficients, contrasts)
        + 0.3 * sum_products(outputs.bias_coefficients, biases)
        + 0.3 * sum_products(outputs.relative_bias_coefficients, proportional_biases)
        + 0.2 * sum_products(trend_coefficients, trends)
    )


class BuiltinForecastNetwork(nn.Module):
    """A zero-shot quantile forecaster. Submodule names are the keys of its weights file."""

    cumulative_spacings: Tensor

    def __init__(self, width: int = 256, layer_count: int = 6) -> None:
        super().__init__()
        config = StackConfig(
            width=width,
            heads=width // ATTENTION_HEAD_WIDTH,
            layers=layer_count,
            feed_forward=4 * width,
            causal=True,
            activation="squared_relu",
            bias=False,
            norm="rms",
            rotary_base=1000.0,
        )
        # Patch embedding.
        self.embed = nn.Sequential(
            nn.Linear(INPUT_SIZE, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )
        # Causal Transformer over the patches.
        self.stack = Stack(config).initialize_as_identity()
        # Embedding of the block index.
        self.block = nn.Embedding(MAX_BLOCK_COUNT, width)
        # Block decoder input layer: the origin's hidden state and the block's baseline forecasts.
        self.block_in = nn.Linear(width + PATCH_LENGTH * BASELINE_COUNT, 2 * width)
        # Block decoder output layer: one hidden state per forecast step.
        self.block_out = nn.Linear(2 * width, PATCH_LENGTH * STEP_WIDTH)
        # Step decoder input layer: baseline forecasts and their differences from the reference.
        self.step_in = nn.Linear(2 * BASELINE_COUNT, STEP_WIDTH)
        # Step decoder residual layer.
        self.step_hidden = nn.Linear(STEP_WIDTH, STEP_WIDTH)
        # Step decoder output layer: the concatenated DecoderOutputs.
        self.step_out = nn.Linear(STEP_WIDTH, sum(OUTPUT_SIZES))
        # increments @ cumulative_spacings gives each quantile's distance from the median.
        spacings = torch.tensor(QUANTILE_SPACINGS)[:, None].expand(-1, len(QUANTILE_SPACINGS))
        self.register_buffer("cumulative_spacings", spacings.triu(), persistent=False)
        nn.init.normal_(self.block.weight, std=0.3)
        nn.init.zeros_(self.step_out.weight)
        nn.init.zeros_(self.step_out.bias)

    def forward(self, features: Features, origins: Tensor, block_indices: Tensor) -> Tensor:
        """Forecast `block_indices` (B, M) from patches `origins` (M,): scaled, (B, M, P, Q)."""
        block_lead_times = torch.arange(1, PATCH_LENGTH + 1, device=block_indices.device)
        lead_times = block_indices[..., None] * PATCH_LENGTH + block_lead_times
        forecasts, available_mask = features.forecast_baselines(origins, lead_times)
        forecasts = forecasts.clamp(-MAX_SCALED_VALUE, MAX_SCALED_VALUE).contiguous()
        available_mask = available_mask.contiguous()
        patch_states = self.stack(self.embed(features.inputs).float())
        # Blocks beyond the trained range share the last embedding. Their lead times stay exact.
        block_states = self.block(block_indices.clamp(max=MAX_BLOCK_COUNT - 1))
        outputs = self.decode_blocks(
            patch_states[:, origins] + block_states, forecasts, available_mask
        )
        with torch.autocast(forecasts.device.type, enabled=False):  # quantiles need float32
            median = combine_baselines(
                outputs, forecasts, available_mask, features, origins, lead_times
            )
            return self.compute_quantiles(outputs, median, lead_times)

    def decode_blocks(
        self, origin_states: Tensor, baseline_forecasts: Tensor, available_mask: Tensor
    ) -> DecoderOutputs[Tensor]:
        """Decode `origin_states` (B, M, width), given `baseline_forecasts` (B, M, P, J)."""
        encoded_forecasts = compute_asinh(baseline_forecasts)
        differences = baseline_forecasts - baseline_forecasts[..., REFERENCE_INDEX, None]
        block_inputs = torch.cat([origin_states, encoded_forecasts.flatten(2)], -1)
        step_inputs = torch.cat(
            [encoded_forecasts, compute_asinh(differences) * available_mask], -1
        )
        hidden = self.block_out(gelu(self.block_in(block_inputs)))
        hidden = hidden.unflatten(-1, (PATCH_LENGTH, STEP_WIDTH)) + self.step_in(step_inputs)
        hidden = hidden + self.step_hidden(gelu(hidden))
        return DecoderOutputs(*self.step_out(gelu(hidden)).float().split(list(OUTPUT_SIZES), -1))

    def compute_quantiles(
        self, outputs: DecoderOutputs[Tensor], median: Tensor, lead_times: Tensor
    ) -> Tensor:
        """Offset `median` (B, M, P, 1) and expand it to non-crossing quantiles (B, M, P, Q)."""
        spread = (outputs.log_spread.clamp(-8, 6) + 0.15 * lead_times[..., None].log()).exp()
        median = median + 0.3 * outputs.median_offset * spread.detach()
        increments = softplus(outputs.quantile_increments) * 0.5
        lower_increments, upper_increments = increments.chunk(2, -1)
        lower_offsets = -(lower_increments @ self.cumulative_spacings).flip(-1)
        upper_offsets = upper_increments @ self.cumulative_spacings
        offsets = torch.cat([lower_offsets, torch.zeros_like(median), upper_offsets], -1)
        return median + spread * offsets
