"""Attention(Q, K, V) = softmax(Q K^T / sqrt(d_k)) V, for one head and for many."""

import math
from contextlib import nullcontext
from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from heedful.nn.cache import Cache
from heedful.nn.masks import padding_mask
from heedful.nn.positions import RotaryPositions

# All but cuDNN, which builds a kernel plan for each new shape. Text batches have many shapes.
_GPU_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class AttentionSteps(NamedTuple):
    """Every value that attention computes, in order."""

    queries: Tensor  # (..., queries, d_k)
    keys: Tensor  # (..., keys, d_k)
    values: Tensor  # (..., keys, d_v)
    scores: Tensor  # (..., queries, keys)
    scaled: Tensor  # (..., queries, keys)
    weights: Tensor  # (..., queries, keys)
    output: Tensor  # (..., queries, d_v)

    @property
    def weighted(self) -> Tensor:
        """Each value times its weight, before the sum: (..., queries, keys, d_v)."""
        return self.weights.unsqueeze(-1) * self.values.unsqueeze(-3)


def trace_attention(
    queries: Tensor | ArrayLike,
    keys: Tensor | ArrayLike,
    values: Tensor | ArrayLike,
    mask: Tensor | ArrayLike | None = None,
) -> AttentionSteps:
    """Compute attention and return every intermediate value.

    A boolean `mask` is True where attending is allowed. A float `mask` is added to the scaled
    scores. A query whose keys are all masked gets zeros.
    """
    # 1. queries, keys and values.
    queries, keys, values = _convert_to_matrices(queries, keys, values)
    scores = queries @ keys.mT  # 2. how well each query matches each key
    scaled = scores / math.sqrt(keys.shape[-1])  # 3. keep the softmax from saturating
    weights = _apply_masked_softmax(scaled, mask)  # 4. each query's weights add up to 1
    output = weights @ values  # 5. weigh each value, and 6. sum
    return AttentionSteps(queries, keys, values, scores, scaled, weights, output)


class ScaledDotProductAttention(nn.Module):
    """The output of `trace_attention` from PyTorch's fused kernel, which keeps no steps.

    It is a module so that `record_attention` can hook on to it.
    """

    def forward(
        self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        if values.is_cpu and values.requires_grad and values.dtype == torch.bfloat16:
            # Here the fused backward pass is up to 8 times slower than the explicit steps.
            return trace_attention(queries, keys, values, mask).output
        is_grouped = queries.ndim > 2 and queries.shape[-3] > keys.shape[-3]
        with sdpa_kernel(_GPU_BACKENDS) if values.is_cuda else nullcontext():
            return nn.functional.scaled_dot_product_attention(
                queries, keys, values, mask, enable_gqa=is_grouped
            )


class MultiHeadAttention(nn.Module):
    """Concat(head_1, ..., head_h) W_O, where head_i = Attention(x W_Q, c W_K, c W_V).

    The context c is x itself for self-attention, and another sequence for cross-attention.
    With fewer `key_heads`, neighbouring heads share their keys and values.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        *,
        bias: bool = True,
        output: bool = True,
        rotary: RotaryPositions | None = None,
        head_width: int | None = None,
        key_heads: int | None = None,
    ) -> None:
        super().__init__()
        if heads < 1 or (head_width is None and width % heads):
            raise ValueError(f"Expected a width that {heads} heads can share, received {width}.")
        self.heads, self.head_width = heads, head_width or width // heads
        self.key_heads = key_heads or heads
        query_width, key_width = heads * self.head_width, self.key_heads * self.head_width
        self.query = nn.Linear(width, query_width, bias)
        self.key = nn.Linear(width, key_width, bias)
        self.value = nn.Linear(width, key_width, bias)
        self.rotary = rotary
        self.attend = ScaledDotProductAttention()
        self.output = nn.Linear(query_width, width, bias) if output else nn.Identity()

    def forward(
        self,
        x: Tensor,
        context: Tensor | None = None,
        mask: Tensor | None = None,
        cache: Cache | None = None,
    ) -> Tensor:
        """(batch, queries, width) and (batch, keys, width) to (batch, queries, width).

        With a `cache`, x holds only the tokens that are new since the last call.
        """
        queries, keys, values = self.project_inputs(x, context, cache)
        if self.rotary:
            start = cache.length if cache else 0
            queries, keys = self.rotary(queries, start), self.rotary(keys, start)
        if cache and context is None:
            keys, values = cache.extend(self, keys, values)
        heads = self.attend(queries, keys, values, mask)
        output: Tensor = self.output(heads.transpose(-3, -2).flatten(-2))
        return output

    def project_inputs(
        self, x: Tensor, context: Tensor | None, cache: Cache | None
    ) -> tuple[Tensor, ...]:
        """Return the queries, keys and values of each head."""

        def project_keys_and_values() -> tuple[Tensor, Tensor]:
            source = x if context is None else context
            return self.split_heads(self.key(source)), self.split_heads(self.value(source))

        keys_and_values = (
            cache.get_or_compute(self, project_keys_and_values)
            if cache and context is not None
            else project_keys_and_values()
        )
        return self.split_heads(self.query(x)), *keys_and_values

    def split_heads(self, x: Tensor) -> Tensor:
        return x.reshape(*x.shape[:-1], -1, self.head_width).transpose(-3, -2)


class GroupAttention(nn.Module):
    """Attention across the variates of a group, at each token position.

    The variates of a group are consecutive rows of the batch.
    """

    def __init__(self, attention: MultiHeadAttention) -> None:
        super().__init__()
        self.across = attention

    def forward(self, x: Tensor, mask: Tensor, variates: int) -> Tensor:
        """(rows, tokens, width), with a mask of padding, to the same shape."""
        grouped, is_real = (
            part.unflatten(0, (-1, variates)).transpose(1, 2) for part in (x, mask[:, 0, 0])
        )
        attended: Tensor = self.across(
            grouped.flatten(0, 1), mask=padding_mask(is_real.flatten(0, 1))
        )
        return attended.view(grouped.shape).transpose(1, 2).flatten(0, 1)


def _apply_masked_softmax(scaled: Tensor, mask: Tensor | ArrayLike | None) -> Tensor:
    if mask is None:
        return scaled.softmax(-1)
    mask = torch.as_tensor(mask, device=scaled.device)
    if mask.is_floating_point():
        if mask.any() and ((mask == 0) | (mask == 1)).all():
            raise ValueError(
                "Expected a boolean mask, or floats to add to the scores such as 0 and -inf. "
                "Received floats that are all 0 or 1. To attend where it is 1, pass mask == 1."
            )
        scaled, mask = scaled + mask.to(scaled.dtype), mask > -math.inf
    is_allowed = mask.bool()
    # Minus infinity would turn a wholly masked row, and its gradient, into NaN.
    return scaled.where(is_allowed, torch.finfo(scaled.dtype).min).softmax(-1) * is_allowed


def _convert_to_matrices(*arrays: Tensor | ArrayLike) -> tuple[Tensor, Tensor, Tensor]:
    tensors = [torch.atleast_2d(torch.as_tensor(array)) for array in arrays]
    dtype = tensors[0].dtype if tensors[0].is_floating_point() else torch.get_default_dtype()
    queries, keys, values = (tensor.to(dtype) for tensor in tensors)
    if queries.shape[-1] != keys.shape[-1] or keys.shape[-2] != values.shape[-2]:
        raise ValueError(
            "Expected queries (n, d_k), keys (m, d_k) and values (m, d_v), received "
            f"{tuple(queries.shape)}, {tuple(keys.shape)} and {tuple(values.shape)}."
        )
    if keys.ndim == queries.ndim == 4 and 1 < keys.shape[1] < queries.shape[1]:  # shared by groups
        group_size = queries.shape[1] // keys.shape[1]
        keys, values = (
            keys.repeat_interleave(group_size, 1),
            values.repeat_interleave(group_size, 1),
        )
    return queries, keys, values
