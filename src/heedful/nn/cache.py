"""The KV cache, with which each decoding step computes only the newest token."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

Tensors = tuple[Tensor, ...]


class Cache:
    """A KV cache: tensors with one row for each sequence, keyed by their layer."""

    def __init__(self, room: int = 64) -> None:
        """Each key or value buffer is allocated with `room` spare tokens, and grows as needed."""
        self._spare_capacity = room
        self.length = 0  # the number of tokens before the current call
        self.states: dict[Hashable, Tensors] = {}  # replaced at each step, as an LSTM's are
        self._static_entries: dict[Hashable, Tensors] = {}
        self._buffers: dict[Hashable, Tensors] = {}

    def get_or_compute(self, layer: Hashable, compute: Callable[[], Tensors]) -> Tensors:
        """Return the cached result of `compute` for `layer`, and compute it on first use.

        This is for tensors that depend only on the prompt, such as cross-attention keys and values.
        """
        if layer not in self._static_entries:
            self._static_entries[layer] = compute()
        return self._static_entries[layer]

    def extend(self, layer: Hashable, *tensors: Tensor) -> Tensors:
        """Append `tensors` (batch, heads, tokens, head_width), and return all cached tokens."""
        start, end = self.length, self.length + tensors[0].shape[-2]
        buffers = self._buffers.get(layer, tuple(part[..., :0, :] for part in tensors))
        if end > buffers[0].shape[-2]:
            buffers = self._buffers[layer] = tuple(self._grow_buffer(old, end) for old in buffers)
        for buffer, part in zip(buffers, tensors, strict=True):
            buffer[..., start:end, :] = part
        return tuple(buffer[..., :end, :] for buffer in buffers)

    def select(self, rows: Tensor, same_prompts: bool = False) -> None:
        """Keep only `rows`, in that order.

        Pass `same_prompts` if each row keeps its prompt, as when beams are reordered.
        """
        for store in (self.states, *([] if same_prompts else [self._static_entries])):
            for layer, tensors in store.items():
                store[layer] = tuple(tensor.index_select(0, rows) for tensor in tensors)
        for layer, buffers in self._buffers.items():
            self._buffers[layer] = tuple(
                self._select_buffer_rows(buffer, rows) for buffer in buffers
            )

    def _grow_buffer(self, buffer: Tensor, required_length: int) -> Tensor:
        larger = buffer.new_empty(
            *buffer.shape[:-2], required_length + self._spare_capacity, buffer.shape[-1]
        )
        larger[..., : self.length, :] = buffer[..., : self.length, :]
        return larger

    def _select_buffer_rows(self, buffer: Tensor, rows: Tensor) -> Tensor:
        """Return a buffer of the selected `rows`. Only the first `length` tokens are copied."""
        selected = buffer.new_empty(len(rows), *buffer.shape[1:])
        torch.index_select(
            buffer[..., : self.length, :], 0, rows, out=selected[..., : self.length, :]
        )
        return selected
