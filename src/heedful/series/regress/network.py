"""The regressor's network: ridge regression on a window, corrected by a Transformer.

Each span of the window is a token. One query, computed from the whole window, attends to them and
outputs a correction to the ridge prediction and the quantile widths.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from heedful.nn import LearnedPositions, Stack, StackConfig
from heedful.series.base.quantiles import build_offset_matrix


@dataclass(frozen=True, kw_only=True)
class RegressionConfig:
    spans: int
    channels: int
    levels: tuple[float, ...]
    width: int = 48


class RegressionOutput(NamedTuple):
    """The network's output, in standard deviations of the target."""

    linear: Tensor  # (batch,)
    mean: Tensor  # (batch,)
    offsets: Tensor  # (batch, levels), from the mean to each quantile


class RegressionNetwork(nn.Module):
    ridge: Tensor  # (spans * channels + 1,), the intercept last
    ladder: Tensor
    spread: Tensor  # the typical error of the ridge regression
    share: Tensor  # the weight of the Transformer's correction
    widening: Tensor

    def __init__(self, shape: RegressionConfig) -> None:
        super().__init__()
        self.shape, width = shape, shape.width
        self.embed = nn.Sequential(
            nn.Linear(shape.channels, width), nn.GELU(), nn.Linear(width, width)
        )
        self.positions = LearnedPositions(shape.spans, width, spread=0.1)
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(shape.spans * shape.channels + 1, width)
        self.stack = Stack(
            StackConfig(
                width=width,
                heads=4,
                layers=2,
                feed_forward=2 * width,
                dropout=0.1,
                cross_attention=True,
            )
        )
        self.head = nn.Linear(width, len(shape.levels) + 1)
        for weight in self.head.parameters():
            nn.init.zeros_(weight)
        self.register_buffer("ridge", torch.zeros(shape.spans * shape.channels + 1))
        self.register_buffer("ladder", build_offset_matrix(shape.levels), persistent=False)
        self.register_buffer("spread", torch.ones(()))
        self.register_buffer("share", torch.ones(()))
        self.register_buffer("widening", torch.ones(len(shape.levels)))

    def forward(self, windows: Tensor) -> RegressionOutput:
        """Predict from `windows` of shape (batch, spans, channels)."""
        flat = windows.flatten(1)
        linear = (flat * self.ridge[:-1]).sum(1) + self.ridge[-1]
        tokens = self.norm(self.positions(self.embed(windows)))
        query = self.query(torch.cat([flat * 0.3, linear[:, None]], 1))[:, None]
        output = self.head(self.stack(query, context=tokens))[:, 0].float()
        gaps = (self.share * output[:, 2:]).clamp(-6, 4).exp() * self.spread
        change = output[:, 0] * self.spread + output[:, 1] * linear
        return RegressionOutput(
            linear, linear + self.share * change, gaps @ self.ladder.T * self.widening
        )
