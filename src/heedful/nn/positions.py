"""Position encodings. Without them, attention ignores the order of the tokens."""

import math
from functools import lru_cache

import torch
from torch import Tensor, nn


class SinusoidalPositions(nn.Module):
    """Add sin(p / 10000^(2i / width)) at feature 2i of position p, and the cosine at 2i + 1."""

    def forward(self, x: Tensor) -> Tensor:
        tokens, width = x.shape[-2:]
        angles = _compute_angles(tokens, width, 10_000.0, x.device)
        waves = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)
        return x + waves[:, :width].to(x.dtype)


class LearnedPositions(nn.Module):
    """Add a trained vector for each of the first `tokens` positions."""

    def __init__(self, tokens: int, width: int, spread: float = 0.02) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(tokens, width) * spread)

    def forward(self, x: Tensor, position_ids: Tensor | None = None) -> Tensor:
        """Add the vectors of `position_ids`, which default to 0, 1, 2 and so on."""
        tokens = x.shape[-2] if position_ids is None else int(position_ids.max()) + 1
        if tokens > len(self.table):
            raise ValueError(f"Expected at most {len(self.table)} tokens, received {tokens}.")
        return x + (self.table[:tokens] if position_ids is None else self.table[position_ids])


class RotaryPositions(nn.Module):
    """Rotate features 2i and 2i + 1 at position p by the angle p / base^(2i / head_width).

    Applied to queries and keys, it makes their dot product depend only on relative position.
    """

    def __init__(self, base: float = 10_000.0) -> None:
        super().__init__()
        self.base = base

    def forward(self, x: Tensor, start: int = 0) -> Tensor:
        """Rotate `x` (batch, heads, tokens, head_width), whose first position is `start`."""
        end = start + x.shape[-2]
        rotations = _compute_rotations(1 << end.bit_length(), x.shape[-1], self.base, x.device)[
            start:end
        ]
        pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * rotations).flatten(-2).to(x.dtype)


class RelativePositions(nn.Module):
    """A learned attention bias for each head and relative distance bucket, as in T5.

    The buckets grow logarithmically up to the distance `reach`.
    """

    def __init__(self, heads: int, buckets: int, reach: int, causal: bool) -> None:
        super().__init__()
        self.table = nn.Embedding(buckets, heads)
        self.reach, self.causal = reach, causal

    def forward(self, tokens: int, past: int = 0) -> Tensor:
        """Return the bias, with shape (1, heads, tokens, past + tokens)."""
        position_ids = torch.arange(past + tokens, device=self.table.weight.device)
        offsets = position_ids - position_ids[past:, None]
        buckets_per_direction = self.table.num_embeddings // (1 if self.causal else 2)
        distance, exact_bucket_count = (
            (-offsets).clamp(min=0) if self.causal else offsets.abs(),
            buckets_per_direction // 2,
        )
        log_fraction = (distance.clamp(min=1) / exact_bucket_count).log() / math.log(
            self.reach / exact_bucket_count
        )
        log_buckets = (
            exact_bucket_count
            + (log_fraction * (buckets_per_direction - exact_bucket_count)).long()
        ).clamp(max=buckets_per_direction - 1)
        buckets = distance.where(distance < exact_bucket_count, log_buckets) + (
            offsets > 0
        ) * buckets_per_direction * (not self.causal)
        bias: Tensor = self.table(buckets)
        return bias.permute(2, 0, 1)[None]


def _compute_angles(tokens: int, width: int, base: float, device: torch.device) -> Tensor:
    frequencies: Tensor = base ** (-torch.arange(0, width, 2, device=device) / width)
    return torch.arange(tokens, device=device)[:, None] * frequencies


@lru_cache(maxsize=32)
@torch.inference_mode(False)  # cached inference tensors could not be used in training
def _compute_rotations(tokens: int, width: int, base: float, device: torch.device) -> Tensor:
    return torch.polar(torch.ones((), device=device), _compute_angles(tokens, width, base, device))
