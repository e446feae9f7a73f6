"""Random numbers sliced from a precomputed table.

Generating new ones would take longer than the matrix products of an RBM.
"""

import random
from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

_OFFSET_COUNT = 2**21
_INVERSE_CDFS: dict[str, Callable[[Tensor], Tensor]] = {
    "uniform": lambda shares: shares,
    "logistic": torch.logit,
    "normal": torch.special.ndtri,
    "gumbel": lambda shares: -(-shares.log()).log(),
}


class NoiseTable:
    """Samples noise with the shape, dtype and device of the tensor `like`.

    With `is_shared`, all rows get the same noise, so no result depends on the index of its row.
    """

    def __init__(self, seed: int, is_shared: bool = False) -> None:
        self._generator, self._is_shared = random.Random(seed), is_shared

    def uniform(self, like: Tensor) -> Tensor:
        return self._sample_noise("uniform", like)

    def logistic(self, like: Tensor) -> Tensor:
        return self._sample_noise("logistic", like)

    def normal(self, like: Tensor) -> Tensor:
        return self._sample_noise("normal", like)

    def gumbel(self, like: Tensor) -> Tensor:
        return self._sample_noise("gumbel", like)

    def _sample_noise(self, distribution: str, like: Tensor) -> Tensor:
        shape = like.shape[1:] if self._is_shared else like.shape
        start, size = self._generator.randrange(_OFFSET_COUNT), shape.numel()
        table = _build_table(
            distribution, (size // _OFFSET_COUNT + 2) * _OFFSET_COUNT, like.device, like.dtype
        )
        return table[start : start + size].view(shape)


@lru_cache(maxsize=8)
def _build_table(distribution: str, size: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    generator = torch.Generator().manual_seed(list(_INVERSE_CDFS).index(distribution))
    return _INVERSE_CDFS[distribution](
        torch.rand(size, generator=generator).clamp(1e-7, 1 - 1e-7)
    ).to(device, dtype)
