"""Dropout that can use one random number per call.

On a CPU, generating the mask is the main cost of dropout.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

import torch
from torch import Tensor, nn

_OFFSET_COUNT = 2**20
_random_source: ContextVar[random.Random | None] = ContextVar("source", default=None)


class Dropout(nn.Module):
    """Sets a fraction `rate` of the values to zero.

    Inside `use_dropout_source`, the mask is a random slice of a precomputed table.
    """

    def __init__(self, rate: float = 0.0) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.rate):
            return x
        if (source := _random_source.get()) is None:
            return nn.functional.dropout(x, self.rate)
        start = source.randrange(_OFFSET_COUNT)
        mask = _build_mask_table(
            self.rate, (x.numel() // _OFFSET_COUNT + 2) * _OFFSET_COUNT, x.device, x.dtype
        )
        return x * mask[start : start + x.numel()].view(x.shape)


@contextmanager
def use_dropout_source(source: random.Random | None) -> Iterator[None]:
    """Draw dropout offsets from `source` in this thread.

    A generator that is shared between threads would give nondeterministic results.
    """
    token = _random_source.set(source)
    try:
        yield
    finally:
        _random_source.reset(token)


@lru_cache(maxsize=4)
def _build_mask_table(rate: float, size: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    is_retained = torch.rand(size, generator=torch.Generator().manual_seed(0)) >= rate
    return (is_retained / (1 - rate)).to(device, dtype)
