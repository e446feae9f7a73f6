"""Denoising of numeric columns: a Wiener filter, and a dense network that corrects it."""

from typing import cast

import torch
from torch import Tensor, nn

from heedful.nn.columns import OneHotEncoding
from heedful.nn.models.autoencoder import DILATIONS, ResidualMLP, shift_rows

FILTER_RADIUS = 8  # rows on each side that the linear filter of a time series reads


class RowDenoiser(nn.Module):
    """A linear filter with a learned correction.

    The filter reads the other columns of a table, or the adjacent rows of a time series. Where one
    of those inputs is missing, only the network is used.
    """

    noise: Tensor
    centre: Tensor
    filter: Tensor

    def __init__(self, plain: OneHotEncoding, width: int, is_log: bool) -> None:
        super().__init__()
        self.plain, column_count = plain, plain.columns.count
        layers, neighbours = (len(DILATIONS), DILATIONS) if is_log else (2, ())
        self.dense = ResidualMLP(
            plain.columns.width + 3 * column_count, column_count, width, layers, neighbours
        )
        self.register_buffer("noise", torch.zeros(column_count))  # standard deviation per column
        self.register_buffer("centre", torch.zeros(column_count))
        self.register_buffer(
            "filter", torch.zeros(2 * FILTER_RADIUS + 1 if is_log else column_count, column_count)
        )

    def forward(self, cells: Tensor, series: Tensor | None = None, linear: bool = False) -> Tensor:
        """Return denoised `cells` (..., columns). With `linear`, apply only the filter.

        For time series, `series` (batch, rows) has the series index of each row.
        """
        x = (cells - self.centre).where(self.plain.columns.numeric, 0)
        with torch.autocast(x.device.type, enabled=False):
            if series is None:
                estimated_noise = x @ self.filter
            else:
                differences = (
                    shift_rows(x, series, offset, torch.nan) - x
                    for offset in range(-FILTER_RADIUS, FILTER_RADIUS + 1)
                )
                estimated_noise = cast(
                    Tensor, sum(map(torch.mul, differences, self.filter, strict=True))
                )
        # Preserves spikes.
        scaled_noise = (estimated_noise / self.noise.clamp(min=1e-9)).nan_to_num().clamp(-4, 4)
        if linear:
            return cells - self.noise * scaled_noise
        features = [
            self.plain(cells).clamp(-8, 8),
            scaled_noise,
            0.5 * estimated_noise.isnan(),
            0.5 * cells.isnan(),
        ]
        return cast(
            Tensor,
            cells
            - self.noise
            * (scaled_noise + self.dense(torch.cat(features, -1).nan_to_num(), series)),
        )
