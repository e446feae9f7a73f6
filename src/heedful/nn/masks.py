"""Masks that broadcast to (batch, heads, queries, keys). Combine them with `&`."""

import torch
from torch import Tensor


def causal_mask(tokens: int, device: torch.device | None = None, past: int = 0) -> Tensor:
    """Let each token attend to itself and to earlier ones: (tokens, past + tokens)."""
    return torch.ones(tokens, past + tokens, dtype=torch.bool, device=device).tril(past)


def padding_mask(real: Tensor) -> Tensor:
    """Return a mask (batch, 1, 1, keys) that is False where `real` (batch, keys) is False."""
    return real.bool()[:, None, None, :]
