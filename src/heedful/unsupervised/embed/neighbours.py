"""A contrastive loss that preserves neighbourhoods, which reconstruction alone does not."""

import numpy as np
import torch
from torch import Tensor

from heedful.base.trainer import Trainer, apply_in_chunks, sample_row_indices
from heedful.data.ragged import Integers
from heedful.unsupervised.base.autoencoding import VectorDataset

_NEIGHBOUR_COUNT, _PCA_COMPONENTS = 6, 50
_MAX_ROWS, _MAX_CANDIDATES = 100_000, 20_000
_CODE_SCALE = 6.0  # codes have about unit variance, and neighbours should be this much closer


class NeighbourSampler:
    """Samples pairs of a row and one of its nearest neighbours in PCA space."""

    def __init__(self, vectors: VectorDataset, rows: Integers, centre: Tensor) -> None:
        self._rows = rows[sample_row_indices(len(rows), _MAX_ROWS)]
        self._candidates = self._rows[sample_row_indices(len(self._rows), _MAX_CANDIDATES)]
        x = (
            vectors.take(self._candidates[:: len(self._candidates) // 5000 + 1]) - centre
        ).nan_to_num()
        axes = torch.svd_lowrank(x, min(_PCA_COMPONENTS, *x.shape))[2]
        queries, candidates = (
            vectors.apply(lambda x: (x - centre).nan_to_num() @ axes, indices)
            for indices in (self._rows, self._candidates)
        )
        half_squares, count = (
            candidates.square().sum(1) / 2,
            min(_NEIGHBOUR_COUNT + 1, len(candidates)),
        )

        def find_nearest(indices: Integers) -> Tensor:
            return (
                torch.addmm(-half_squares, queries[indices], candidates.T)
                .topk(count)
                .indices[:, 1:]
            )

        self._nearest = apply_in_chunks(
            find_nearest, np.arange(len(queries)), 1000, queries.device
        ).numpy()

    def sample_pairs(self, count: int, trainer: Trainer) -> Integers:
        """Return `count` row indices, followed by the index of one neighbour of each."""
        indices, ranks = (trainer.random.integers(size, size=count) for size in self._nearest.shape)
        return np.concatenate(
            [self._rows[indices], self._candidates[self._nearest[indices, ranks]]]
        )


def compute_neighbour_loss(codes: Tensor) -> Tensor:
    """Return the InfoNCE loss of `codes`, which are in the order of `sample_pairs`.

    Similarity is t-SNE's heavy-tailed Cauchy kernel, which separates the clusters.
    """
    first, second = (_CODE_SCALE * codes).chunk(2)
    log_similarity = -(first[:, None] - second).square().sum(2).log1p()
    return -log_similarity.log_softmax(1).diagonal().mean()
