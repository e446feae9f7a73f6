"""Anomaly scores from the reconstruction error and the reconstruction's distance from the mean."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heedful.base.trainer import Trainer, sample_row_indices
from heedful.data.ragged import Integers
from heedful.nn.columns import OneHotEncoding
from heedful.nn.models.autoencoder import Autoencoder
from heedful.unsupervised.base.autoencoding import VectorDataset

_INLIER_FRACTION = 0.75  # of the rows. The rest may be anomalies, and are not trained on
_INPUT_NOISE, _MASK_RATE = 0.5, 0.3  # the corruption of training inputs
_PROBABILITY_FLOOR_RATIO = 0.3  # of a category's frequency, so common ones never score high
_MAX_DEVIATION = 10.0  # standard deviations of an input


class ScoreTerms(NamedTuple):
    """The two terms of the score for each column or pixel, in squared standard deviations."""

    residual: Tensor
    distance: Tensor


class AnomalyScorer(nn.Module):
    """Computes anomaly scores. `plain` maps channels to columns, and is None for images."""

    usual: Tensor
    floor: Tensor

    def __init__(self, autoencoder: Autoencoder, plain: OneHotEncoding | None) -> None:
        super().__init__()
        self.autoencoder, self.plain = autoencoder, plain
        self.register_buffer("usual", torch.ones(2))  # the median sum of each part
        self.register_buffer(
            "floor", torch.zeros_like(autoencoder.centre)
        )  # the minimum probability of each category

    def reconstruct(self, x: Tensor) -> Tensor:
        outputs: Tensor = self.autoencoder(x.clamp(-_MAX_DEVIATION, _MAX_DEVIATION))
        return outputs if self.plain else outputs.clamp(0, 1)

    def compute_score_terms(self, x: Tensor) -> ScoreTerms:
        """Return the score terms. The residual of a category is twice its cross-entropy.

        A row with missing cells is scored on its known cells.
        """
        outputs = self.reconstruct(x)
        residual, distance = (outputs - x) ** 2, (outputs - self.autoencoder.centre) ** 2
        if self.plain and not (columns := self.plain.columns).numeric.all():
            probability = columns.sum_per_column(
                outputs.maximum(self.floor) * x.nan_to_num()
            ).clamp(1e-5, 1)
            residual = columns.sum_per_column(residual.nan_to_num()).where(
                columns.numeric, -2 * probability.log()
            )
            residual = residual.where(columns.sum_per_column(x.isnan().float()) == 0, torch.nan)
            distance = columns.sum_per_column(distance)
        known_fraction = (~residual.isnan()).float().mean(1, keepdim=True).clamp(min=1e-6)
        return ScoreTerms(residual.nan_to_num() / known_fraction, distance)

    def compute_contributions(self, x: Tensor) -> Tensor:
        """Return each column's contribution to the squared score."""
        residual, distance = self.compute_score_terms(x)
        return (residual / self.usual[0] + distance / self.usual[1]) / 2

    def forward(self, x: Tensor) -> Tensor:
        """Return each row's anomaly score, which is about 1 for a typical row."""
        return self.compute_contributions(x).sum(1).sqrt()

    def calibrate(self, vectors: VectorDataset, rows: Integers) -> None:
        """Set the scale of each score term to its median over `rows`.

        If most rows are identical the median is 0, so a fraction of the mean is the lower bound.
        """
        sums = vectors.apply(lambda x: torch.stack(self.compute_score_terms(x), 1).sum(2), rows)
        floor = 0.05 * sums.clamp(max=sums.quantile(0.99, 0)).mean(0) + 1e-3
        self.usual.copy_(sums.median(0).values.maximum(floor))


class RobustAutoencoderTrainer:
    """Trains a denoising autoencoder on the rows of each batch with the lowest error."""

    def __init__(self, network: AnomalyScorer, vectors: VectorDataset, trainer: Trainer) -> None:
        self._network, self._vectors, self._trainer = network, vectors, trainer

    def initialize(self, rows: Integers) -> None:
        x = self._vectors.take(rows[sample_row_indices(len(rows), 10_000)]).clamp(
            -_MAX_DEVIATION, _MAX_DEVIATION
        )
        self._network.floor.copy_(_PROBABILITY_FLOOR_RATIO * x.nanmean(0).nan_to_num())
        squared_distances = (x - x.nanmedian(0).values).square().nansum(1)
        self._network.autoencoder.initialize(
            x[squared_distances <= squared_distances.quantile(_INLIER_FRACTION)]
        )

    def train(self, rows: Integers) -> None:
        steps = min(4 * len(rows) ** 0.5, 1000)
        self._trainer.train(
            self._network,
            lambda: self._sample_batch(rows),
            self._compute_trimmed_loss,
            None,
            steps=steps,
            rate=3e-3,
        )

    def refit(self, held_out_fraction: float) -> None:
        rows = np.arange(self._vectors.count)
        self._trainer.refit(
            self._network,
            lambda: self._sample_batch(rows),
            self._compute_trimmed_loss,
            held_out_fraction,
        )

    def _sample_batch(self, rows: Integers) -> tuple[Tensor, Tensor]:
        is_pixels = self._vectors.is_pixels
        x = self._vectors.take(self._trainer.sample_indices(rows, 64 if is_pixels else 256))
        noisy = x + torch.randn_like(x) * _INPUT_NOISE * (0.3 if is_pixels else 1)
        is_masked = torch.rand_like(x) < _MASK_RATE * torch.rand_like(x[:, :1]) * 2 * (
            not is_pixels
        )
        return x, noisy.masked_fill(is_masked, torch.nan)

    def _compute_trimmed_loss(self, network: AnomalyScorer, batch: tuple[Tensor, Tensor]) -> Tensor:
        x, corrupted = batch
        outputs = network.autoencoder(corrupted.clamp(-_MAX_DEVIATION, _MAX_DEVIATION))
        errors = self._vectors.compute_residuals(outputs, x).square().sum(1)
        return errors.topk(int(_INLIER_FRACTION * len(errors)), largest=False).values.mean()
