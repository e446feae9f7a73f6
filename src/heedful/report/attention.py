"""A model's recorded attention as NumPy arrays, for the explorer and the charts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Box = tuple[float, float, float, float]  # left, top, width and height, from 0 to 1
# The colour-blind-safe palette of Okabe and Ito, without black and yellow.
HEAD_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")


@dataclass(frozen=True, eq=False)
class Tokens:
    """Words, segments of a `curve`, or patches of a `picture`. The last two have `boxes`."""

    labels: Sequence[str]
    marks: Sequence[int] = ()  # the indices of special tokens, such as [CLS]
    terms: Mapping[str, Array] = field(default_factory=dict)  # embedding and position, by name
    boxes: Sequence[Box | None] | None = None
    curve: Array | None = None  # (steps,), NaN in a gap
    picture: Array | None = None  # (height, width, 3) of uint8


@dataclass(frozen=True, eq=False)
class Layer:
    inputs: Array  # (queries, width)
    queries: Array  # (heads, queries, d_k)
    keys: Array  # (heads, keys, d_k)
    values: Array  # (heads, keys, d_v)
    weights: Array  # (heads, queries, keys)
    bias: Array | None  # added to the scaled scores: minus infinity where masked. Axes can be 1
    unturned: Array | None  # the queries before rotary positions
    output: Array | None  # (queries, width), after the output matrix if there is one


@dataclass(frozen=True, eq=False)
class Attention:
    """One kind of a model's attention, such as its encoder's, through all the layers."""

    queries: Tokens
    keys: Tokens
    layers: Sequence[Layer]

    @property
    def weights(self) -> Array:
        """(layers, heads, queries, keys)."""
        return np.stack([layer.weights for layer in self.layers])

    def rollout(self) -> Array | None:
        """Return the attention rollout of self-attention, or None for cross-attention.

        Each layer's mean weights are averaged with the identity, for the residual connection, and
        the results are multiplied.
        """
        if self.queries is not self.keys:
            return None
        identity = np.eye(len(self.keys.labels), dtype=np.float32)
        mixed = [(layer.weights.mean(0) + identity) / 2 for layer in self.layers]
        return np.asarray(reduce(np.matmul, reversed(mixed)))


class AttentionIndex(NamedTuple):
    """The selected attention kind, layer, head and token. Indices start at 0."""

    attention: str
    layer: int
    head: int
    token: int
