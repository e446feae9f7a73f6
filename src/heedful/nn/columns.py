"""Conversion between table cells and network channels.

A cell is a standardized number, a category code or NaN.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class ColumnChannels(nn.Module):
    """Gives each column one channel for each of its ascending `levels`.

    The levels of a categorical column are its codes. In a `numeric` column, a value between two
    levels is split between their channels (two-hot encoding), so that the weighted mean of the
    levels equals the value.
    """

    owner: Tensor
    value: Tensor
    numeric: Tensor
    member: Tensor
    up: Tensor
    down: Tensor

    def __init__(self, levels: Sequence[Sequence[float]], numeric: Sequence[bool]) -> None:
        super().__init__()
        owner = torch.tensor(
            [index for index, column_levels in enumerate(levels) for _ in column_levels]
        )
        value = torch.tensor([float(level) for column_levels in levels for level in column_levels])
        slopes = (owner.diff() == 0) / value.diff().clamp(min=1e-9)
        buffers = {
            "owner": owner,
            "value": value,
            "numeric": torch.tensor(list(map(bool, numeric))),
            "member": nn.functional.one_hot(owner).float(),
            "up": nn.functional.pad(slopes, (1, 0)),
            "down": nn.functional.pad(slopes, (0, 1)),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)
        self.count, self.width = len(levels), len(owner)

    def encode_cells(self, cells: Tensor, cumulative: bool = False) -> Tensor:
        """Map (..., columns) to channel weights (..., width).

        With `cumulative`, a number also sets all lower levels to 1 (thermometer encoding).
        """
        down = self.down * ~self.numeric[self.owner] if cumulative else self.down
        offsets = self.repeat_per_channel(cells).sub_(self.value)
        return torch.maximum(offsets * -self.up, offsets.mul_(down)).neg_().add_(1).clamp_(0, 1)

    def mask_unknown_categories(self, cells: Tensor) -> Tensor:
        """Return `cells` with NaN for categories that have no channel."""
        return cells.where(self.numeric | (cells >= 0), torch.nan)

    def repeat_per_channel(self, columns: Tensor) -> Tensor:
        """Map (..., columns) to (..., width) by repeating each column's value."""
        return columns.gather(-1, self.owner.expand(*columns.shape[:-1], -1))

    def sum_per_column(self, channels: Tensor) -> Tensor:
        """Map (..., width) to (..., columns) by summing each column's channels."""
        with torch.autocast(channels.device.type, enabled=False):
            return channels @ self.member

    def log_softmax(self, logits: Tensor) -> Tensor:
        """Apply log-softmax to the channels of each column separately."""
        logits = logits.clamp(-60, 60)
        return logits - self.repeat_per_channel(self.sum_per_column(logits.exp()).log())

    def argmax_per_column(self, scores: Tensor) -> Tensor:
        """Return the index of each column's highest channel in `scores` (..., width)."""
        column_indices, shape = self.owner.expand_as(scores), (*scores.shape[:-1], self.count)
        max_scores = scores.new_empty(shape).scatter_reduce_(
            -1, column_indices, scores, "amax", include_self=False
        )
        channel_indices = torch.arange(self.width, device=scores.device) * (
            scores == self.repeat_per_channel(max_scores)
        )
        return channel_indices.new_zeros(shape).scatter_reduce_(
            -1, column_indices, channel_indices, "amax"
        )

    def jitter_levels(self, channels: Tensor, offsets: Tensor) -> Tensor:
        """Return the levels of `channels`, with the numeric ones moved by `offsets`.

        An offset of -1 or 1 reaches the adjacent level.
        """
        slopes = torch.where(offsets < 0, self.up[channels], self.down[channels])
        return self.value[channels] + (offsets / slopes).where((slopes > 0) & self.numeric, 0)


class OneHotEncoding(nn.Module):
    """Encodes a number as one channel, and a category as `widths[i]` one-hot channels."""

    def __init__(self, widths: Sequence[int], numeric: Sequence[bool]) -> None:
        super().__init__()
        self.columns = ColumnChannels([range(width) for width in widths], numeric)

    def forward(self, cells: Tensor) -> Tensor:
        """Map (..., columns) to (..., channels). The channels of a missing cell are NaN."""
        columns = self.columns
        if columns.numeric.all():
            return cells
        repeated = columns.repeat_per_channel(cells)
        return repeated.where(
            columns.numeric[columns.owner] | repeated.isnan(), repeated == columns.value
        )

    def decode_cells(self, channels: Tensor) -> Tensor:
        selected = self.columns.argmax_per_column(channels)
        return channels.gather(-1, selected).where(
            self.columns.numeric, self.columns.value[selected]
        )
