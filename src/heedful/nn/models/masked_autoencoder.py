"""A masked autoencoder that predicts a distribution for each missing cell of a row."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from heedful.nn.columns import ColumnChannels
from heedful.nn.models.autoencoder import DILATIONS, MAX_RECEPTIVE_RADIUS, ResidualMLP
from heedful.nn.noise_table import NoiseTable

_MAX_INPUT_DEVIATION, _MAX_TARGET_DEVIATION = 6.0, 50.0  # in standard deviations
# Rows, and time steps, that are searched for the known value on either side of a gap.
MAX_ANCHOR_DISTANCE = MAX_RECEPTIVE_RADIUS - sum(DILATIONS)


class TimeContext(NamedTuple):
    """The inputs that a time series has in addition to its cells."""

    series: Tensor  # (batch, rows)
    calendar: Tensor  # (batch, rows, channels)
    elapsed: Tensor  # (batch, rows), the time in typical steps

    @property
    def segments(self) -> Tensor:
        """(batch, rows) of ids that change with the series, and at each long break in time."""
        is_break = (self.series.diff() != 0) | (self.elapsed.diff() > MAX_ANCHOR_DISTANCE)
        return nn.functional.pad(is_break.cumsum(1), (1, 0))


class CellDistribution(NamedTuple):
    log_probabilities: Tensor  # (..., channels), of each column's levels
    level_mean: Tensor  # (..., columns), under those probabilities
    regression_mean: Tensor  # (..., columns), a second estimate of a number's mean


class MaskedAutoencoder(nn.Module):
    """Predicts the missing cells of a table or a time series.

    With `calendar` channels the input is a time series, and the network corrects linear
    interpolation across each gap. Sampled numbers are jittered around their levels, except for the
    levels that are `exact`.
    """

    prior: Tensor
    exact: Tensor

    def __init__(
        self,
        columns: ColumnChannels,
        exact: Sequence[bool],
        width: int,
        layers: int,
        calendar: int | None,
    ) -> None:
        super().__init__()
        self.columns, self.is_log = columns, calendar is not None
        time_channel_count = 0 if calendar is None else 5 * columns.count + calendar
        self.dense = ResidualMLP(
            columns.width + 2 * columns.count + time_channel_count,
            columns.width + 3 * columns.count,
            width,
            len(DILATIONS) if self.is_log else layers,
            DILATIONS if self.is_log else (),
        )
        self.register_buffer("exact", torch.tensor(exact), persistent=False)
        self.register_buffer("prior", torch.zeros(3, columns.width))

    @torch.no_grad()
    def initialize(self, cells: Tensor) -> None:
        """Initialize each level's log frequency, mean input and normal score from `cells`."""
        columns, cells = self.columns, self.columns.mask_unknown_categories(cells)
        counts = columns.encode_cells(cells).nansum(0) + 0.01
        frequencies = counts / columns.repeat_per_channel(columns.sum_per_column(counts))
        # On the CPU, as a sum over all columns needs float64, which MPS lacks.
        cumulative = frequencies.cpu().double().cumsum(0) - columns.owner.cpu()
        midpoints = cumulative.float().to(frequencies.device) - frequencies / 2
        normal_scores = (
            torch.special.ndtri(midpoints.clamp(1e-4, 1 - 1e-4)) * columns.numeric[columns.owner]
        )
        mean_inputs = columns.encode_cells(cells, cumulative=True).nanmean(0).nan_to_num()
        self.prior.copy_(torch.stack([frequencies.log(), mean_inputs, normal_scores]))

    def forward(self, cells: Tensor, context: TimeContext | None = None) -> CellDistribution:
        """Return the distribution of each cell.

        A Gaussian term over the levels learns a number's trend quickly, and unconstrained logits
        learn the rest.
        """
        columns, (log_prior, mean_inputs, normal_scores) = self.columns, self.prior
        cells = columns.mask_unknown_categories(cells)
        numbers = cells.clamp(-_MAX_INPUT_DEVIATION, _MAX_INPUT_DEVIATION) * columns.numeric
        features = [
            columns.encode_cells(cells, cumulative=True) - mean_inputs,
            numbers,
            0.5 * ~cells.isnan(),
        ]
        interpolated: Tensor | float = 0.0
        if context is not None:
            interpolated, *anchor_features = interpolate_gaps(
                self._clamp_outliers(cells) * columns.numeric, context
            )
            features += [
                part.clamp(-_MAX_INPUT_DEVIATION, _MAX_INPUT_DEVIATION)
                for part in (interpolated, *anchor_features)
            ]
            features.append(context.calendar)
        outputs = self.dense(torch.cat(features, -1).nan_to_num_(), context and context.segments)
        free_logits, centre, log_precision, correction = outputs.split(
            [columns.width, *[columns.count] * 3], -1
        )
        precision = columns.repeat_per_channel(0.2 * log_precision.clamp(max=6).exp())
        gaussian_penalty = precision * (normal_scores - columns.repeat_per_channel(centre)) ** 2
        log_probabilities = columns.log_softmax(log_prior + 0.5 * free_logits - gaussian_penalty)
        return CellDistribution(
            log_probabilities,
            columns.sum_per_column(log_probabilities.exp() * columns.value),
            interpolated + correction,
        )

    def compute_loss_terms(
        self, distribution: CellDistribution, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each cell's cross-entropy, and the mean squared error of its two means."""
        target_weights, targets = (
            self.columns.encode_cells(targets.nan_to_num()),
            self._clamp_outliers(targets.nan_to_num()),
        )
        squared_errors = (distribution.level_mean - targets) ** 2 + (
            distribution.regression_mean - targets
        ) ** 2
        return -self.columns.sum_per_column(
            distribution.log_probabilities * target_weights
        ), squared_errors / 2 * self.columns.numeric

    def compute_cell_losses(
        self, cells: Tensor, targets: Tensor, context: TimeContext | None = None
    ) -> Tensor:
        """Return the squared error of each number, and the cross-entropy of each category."""
        distribution = self(cells, context)
        squared_errors = (self._estimate_mean(distribution) - self._clamp_outliers(targets)) ** 2
        return squared_errors.where(
            self.columns.numeric, self.compute_loss_terms(distribution, targets)[0]
        )

    def predict_cells(self, cells: Tensor, context: TimeContext | None = None) -> Tensor:
        """Return the mean of each number, and the mode of each category."""
        distribution, columns = self(cells, context), self.columns
        modes = columns.value[columns.argmax_per_column(distribution.log_probabilities)]
        return self._estimate_mean(distribution).where(columns.numeric, modes)

    def draw(self, cells: Tensor, context: TimeContext | None, seed: int) -> Tensor:
        """Sample the missing cells in several passes, each conditioned on the earlier ones."""
        noise_source, exact = NoiseTable(seed), self.exact
        is_missing = cells.isnan()
        if self.is_log:
            # Each pass doubles the cells.
            cell_passes = (noise_source.uniform(cells) * 255 + 1).log2().floor()
        else:
            cell_passes = (
                noise_source.uniform(cells).where(is_missing, 2).argsort(-1).argsort(-1) % 12
            )
        for pass_index in cell_passes[is_missing].unique():
            distribution = self(cells, context)
            channels = self.columns.argmax_per_column(
                distribution.log_probabilities + noise_source.gumbel(distribution.log_probabilities)
            )
            samples = self.columns.jitter_levels(
                channels,
                (noise_source.uniform(cells) - noise_source.uniform(cells)) * ~exact[channels],
            )
            if self.is_log:
                is_continuous = self.columns.numeric & ~exact[channels]
                samples += (distribution.regression_mean - distribution.level_mean) * is_continuous
            cells = samples.where(is_missing & (cell_passes == pass_index), cells)
        return cells

    def _clamp_outliers(self, cells: Tensor) -> Tensor:
        return cells.clamp(-_MAX_TARGET_DEVIATION, _MAX_TARGET_DEVIATION)

    def _estimate_mean(self, distribution: CellDistribution) -> Tensor:
        """Return each number's mean. Time series use only `regression_mean`.

        The levels are too coarse for them, as adjacent values can be very close.
        """
        return (
            distribution.regression_mean
            if self.is_log
            else (distribution.regression_mean + distribution.level_mean) / 2
        )


def interpolate_gaps(x: Tensor, context: TimeContext) -> tuple[Tensor, ...]:
    """Interpolate the gaps of `x` (batch, rows, columns) linearly in time.

    Return the interpolated values, the known values before and after, and a proximity feature for
    each of those two.
    """
    row_indices, is_known = torch.arange(x.shape[1], device=x.device)[:, None], ~x.isnan()
    before = row_indices.where(is_known, 0).cummax(1).values
    after = row_indices.where(is_known, x.shape[1] - 1).flip(1).cummin(1).values.flip(1)
    anchor_values, anchor_weights, series_indices = [], [], context.series[..., None].expand_as(x)
    elapsed = context.elapsed[..., None].expand_as(x)
    for anchor_indices in (before, after):
        distance, value = (
            (elapsed.gather(1, anchor_indices) - elapsed).abs(),
            x.gather(1, anchor_indices),
        )
        is_near = (distance <= MAX_ANCHOR_DISTANCE) & (
            (anchor_indices - row_indices).abs() <= MAX_ANCHOR_DISTANCE
        )
        is_valid = (
            (series_indices.gather(1, anchor_indices) == series_indices) & ~value.isnan() & is_near
        )
        anchor_values.append(value.where(is_valid, 0))
        anchor_weights.append(is_valid / (distance + 1e-6))
    interpolated = (anchor_values[0] * anchor_weights[0] + anchor_values[1] * anchor_weights[1]) / (
        anchor_weights[0] + anchor_weights[1] + 1e-12
    )
    return interpolated, *anchor_values, *(weight.clamp(max=2).sqrt() for weight in anchor_weights)
