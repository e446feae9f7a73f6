"""Token sequences in one flat array, and batching by length."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from heedful.data.ragged import Integers
from heedful.nn.vocabulary import PAD


@dataclass(frozen=True)
class Sequences:
    tokens: NDArray[np.int32]
    lengths: Integers

    @classmethod
    def from_rows(cls, rows: Sequence[Collection[int]]) -> Self:
        lengths = np.array([len(row) for row in rows], dtype=np.int64)
        return cls(np.fromiter(chain.from_iterable(rows), np.int32), lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, row: int) -> list[int]:
        return list(self.tokens[self.starts[row] :][: self.lengths[row]].tolist())

    @cached_property
    def starts(self) -> Integers:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def max_length(self) -> int:
        return int(self.lengths.max())

    def get_row_indices(self) -> Integers:
        """Return the row index of each token."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def pad_rows(self, rows: Integers, left: bool = False, round_length: bool = False) -> Tensor:
        """Return `rows` as a (rows, longest length) tensor, padded with `PAD`.

        `round_length` rounds the length up by at most a quarter. This limits the number of shapes,
        because PyTorch caches megabytes of kernels for each input shape of a wide network.
        """
        lengths = self.lengths[rows, None]
        padded_length = int(lengths.max())
        if round_length:
            padded_length = min(
                padded_length + -padded_length % 2 ** max(0, padded_length.bit_length() - 3),
                self.max_length,
            )
        positions = np.arange(padded_length) - (padded_length - lengths) * left
        tokens = self.tokens.take(self.starts[rows, None] + positions, mode="clip")
        return torch.from_numpy(
            np.where((positions >= 0) & (positions < lengths), tokens, PAD)
        ).long()

    def add_special_tokens(self, before: Sequence[int], after: Sequence[int]) -> Sequences:
        """Return the sequences with `before` prepended and `after` appended to each row."""
        positions = np.column_stack([self.starts, self.starts + self.lengths])
        positions = positions.repeat([len(before), len(after)], axis=1)
        special_ids = np.tile(np.array([*before, *after], dtype=np.int32), len(self))
        return Sequences(
            np.insert(self.tokens, positions.ravel(), special_ids),
            self.lengths + positions.shape[1],
        )

    def split_into_windows(self, max_length: int) -> tuple[Sequences, Integers]:
        """Split each row into the fewest near-equal windows of at most `max_length` tokens.

        Return the windows, and the row index of each window.
        """
        counts = -(-self.lengths // max_length)
        row_indices = np.repeat(np.arange(len(self)), counts)
        window_indices = np.arange(len(row_indices)) - np.repeat(np.cumsum(counts) - counts, counts)
        return Sequences(
            self.tokens, (self.lengths[row_indices] + window_indices) // counts[row_indices]
        ), row_indices


def batch_by_length(
    lengths: Sequence[Integers], tokens_per_batch: int, generator: np.random.Generator | None = None
) -> list[Integers]:
    """Return batches of row indices, sorted by length, of about `tokens_per_batch` tokens.

    `lengths` has one array, or two for source and target. With a `generator`, ties and the order of
    the batches are random.
    """
    first, last = lengths[0], lengths[-1]
    ties = generator.random(len(first)) if generator else np.arange(len(first))
    # Alternate ascending and descending order, so a batch that spans two lengths needs little
    # padding.
    order = np.lexsort((ties, np.where(first % 2, last, -last), first))
    batch_indices = np.cumsum(np.sum(lengths, axis=0)[order]) // tokens_per_batch
    batches = np.split(order, np.flatnonzero(np.diff(batch_indices)) + 1) if len(order) else []
    return (
        [batches[index] for index in generator.permutation(len(batches))] if generator else batches
    )
