"""The Transformer block, and the stack of them that every model configures."""

from dataclasses import dataclass
from functools import partial
from typing import Self, cast

import torch
from torch import Tensor, nn

from heedful.nn.attention import GroupAttention, MultiHeadAttention
from heedful.nn.cache import Cache
from heedful.nn.dropout import Dropout
from heedful.nn.feed_forward import make_feed_forward
from heedful.nn.masks import causal_mask
from heedful.nn.positions import LearnedPositions, RelativePositions, RotaryPositions


@dataclass(frozen=True, kw_only=True)
class StackConfig:
    """The configuration of a `Stack`. The defaults give an encoder.

    Set `causal` for a GPT, and also `cross_attention` for the decoder of an encoder-decoder.
    """

    width: int
    heads: int
    layers: int
    feed_forward: int
    dropout: float = 0.0
    causal: bool = False
    cross_attention: bool = False
    group_attention: bool = False  # attend across variates after attending across time
    activation: str = "gelu"
    bias: bool = True
    gated: bool = False
    head_width: int | None = None  # None means width // heads
    key_heads: int | None = None  # for grouped-query attention
    norm: str = "layer"  # or rms
    norm_eps: float = 1e-5
    norm_first: bool = True
    positions: int = 0  # the number of learned position embeddings
    rotary_base: float | None = None  # enables rotary positions in self-attention
    relative_buckets: int = 0  # enables a learned relative position bias
    relative_reach: int = 128

    def make_norm(self) -> nn.Module:
        return (nn.RMSNorm if self.norm == "rms" else nn.LayerNorm)(self.width, self.norm_eps)


class Residual(nn.Module):
    """x + layer(norm(x)). Older models have norm(x + layer(x)), which is less stable to train."""

    def __init__(self, layer: nn.Module, config: StackConfig) -> None:
        super().__init__()
        self.norm = config.make_norm()
        self.norm_first = config.norm_first
        self.layer = layer
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor, *others: Tensor | Cache | int | None) -> Tensor:
        if self.norm_first:
            return cast(Tensor, x + self.dropout(self.layer(self.norm(x), *others)))
        return cast(Tensor, self.norm(x + self.dropout(self.layer(x, *others))))


class Block(nn.Module):
    """Self-attention, any group or cross-attention, then a feed-forward layer on each token."""

    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        width, hidden, bias = config.width, config.feed_forward, config.bias
        rotary = RotaryPositions(config.rotary_base) if config.rotary_base else None
        attention = partial(
            MultiHeadAttention,
            width,
            config.heads,
            bias=bias,
            head_width=config.head_width,
            key_heads=config.key_heads,
        )
        self.self_attention = Residual(attention(rotary=rotary), config)
        self.group_attention = (
            Residual(GroupAttention(attention()), config) if config.group_attention else None
        )
        self.cross_attention = Residual(attention(), config) if config.cross_attention else None
        layer = make_feed_forward(width, hidden, config.activation, bias=bias, gated=config.gated)
        self.feed_forward = Residual(layer, config)

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        context: Tensor | None = None,
        context_mask: Tensor | None = None,
        cache: Cache | None = None,
        variates: int = 1,
    ) -> Tensor:
        if (context is None) != (self.cross_attention is None):
            raise ValueError("Expected a context if, and only if, the block has cross-attention.")
        x = self.self_attention(x, None, mask, cache)
        if self.group_attention is not None:
            x = self.group_attention(x, mask, variates)
        if self.cross_attention is not None:
            x = self.cross_attention(x, context, context_mask, cache)
        return cast(Tensor, self.feed_forward(x))


class Stack(nn.Module):
    """A sequence of blocks and one normalization, on (batch, tokens, width).

    The normalization follows pre-norm blocks, and precedes post-norm blocks.
    """

    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.config = config
        self.positions = (
            LearnedPositions(config.positions, config.width) if config.positions else None
        )
        self.relative = (
            RelativePositions(
                config.heads, config.relative_buckets, config.relative_reach, config.causal
            )
            if config.relative_buckets
            else None
        )
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = config.make_norm()

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        context: Tensor | None = None,
        context_mask: Tensor | None = None,
        cache: Cache | None = None,
        variates: int = 1,
    ) -> Tensor:
        tokens, past = x.shape[-2], cache.length if cache else 0
        if self.positions:
            default_ids = torch.arange(past + tokens, device=x.device)
            position_ids = (
                default_ids if mask is None else (mask[:, 0, 0].cumsum(-1) - 1).clamp(min=0)
            )
            x = self.positions(x, position_ids[..., past:])
        if self.config.causal and tokens > 1:
            causal = causal_mask(tokens, x.device, past)
            mask = causal if mask is None else mask & causal
        if self.relative:
            bias = self.relative(tokens, past)
            mask = bias if mask is None else bias.where(mask, -torch.inf)
        x = x if self.config.norm_first else self.norm(x)
        for block in self.blocks:
            x = block(x, mask, context, context_mask, cache, variates)
        return cast(Tensor, self.norm(x)) if self.config.norm_first else x

    def initialize_as_identity(self) -> Self:
        """Zero the last weight matrix of each residual branch, to allow a higher learning rate."""
        for module in self.modules():
            if isinstance(module, Residual):
                *_, last_linear = (
                    layer for layer in module.modules() if isinstance(layer, nn.Linear)
                )
                nn.init.zeros_(last_linear.weight)
        return self
