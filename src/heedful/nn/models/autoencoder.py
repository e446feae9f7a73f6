"""Autoencoders: dense for rows, dilated for time series, and convolutional for images.

The last layer of each is initialized to zero, so the untrained network equals the baseline that it
corrects.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from heedful.nn.feed_forward import make_feed_forward

DILATIONS = (1, 3, 9, 27)  # the row offset that each layer of a time series network reads
MAX_RECEPTIVE_RADIUS = 128  # an upper bound, in rows or pixels


class ResidualMLP(nn.Module):
    """Gated residual layers.

    With `neighbours`, layer i also reads the rows `neighbours[i]` steps before and after each row.
    """

    def __init__(
        self, inputs: int, outputs: int, width: int, layers: int, neighbours: Sequence[int] = ()
    ) -> None:
        super().__init__()
        self.first, self.neighbours = nn.Linear(inputs, width), neighbours
        self.mixers = nn.ModuleList(nn.Linear(2 * width, width, False) for _ in neighbours)
        self.layers = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), make_feed_forward(width, width, "silu", gated=True))
            for _ in range(layers)
        )
        self.last = nn.Sequential(nn.LayerNorm(width), zero_parameters(nn.Linear(width, outputs)))

    def forward(self, x: Tensor, series: Tensor | None = None) -> Tensor:
        """Map (..., inputs) to (..., outputs).

        For time series, `series` (batch, rows) has the series index of each row.
        """
        x = self.first(x).float()
        for index, layer in enumerate(self.layers):
            if series is not None:
                adjacent_rows = [
                    shift_rows(x, series, direction * self.neighbours[index])
                    for direction in (-1, 1)
                ]
                x = x + self.mixers[index](torch.cat(adjacent_rows, -1))
            x = x + layer(x)
        return cast(Tensor, self.last(x).float())


class ResidualConvBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            _make_convolution(width, width),
            nn.SiLU(),
            zero_parameters(_make_convolution(width, width)),
        )

    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, x + self.layers(x))


def make_downsampling_stage(
    input_channels: int, output_channels: int, block_count: int = 1
) -> nn.Sequential:
    """Return an encoder stage that halves the height and width."""
    downsample = nn.Conv2d(input_channels, output_channels, 4, stride=2, padding=1)
    return nn.Sequential(
        downsample, *(ResidualConvBlock(output_channels) for _ in range(block_count))
    )


def make_upsampling_stage(
    input_channels: int, output_channels: int, block_count: int = 1, is_last: bool = False
) -> nn.Sequential:
    """Return a decoder stage that doubles the height and width."""
    projection = (
        zero_parameters(_make_convolution(input_channels, 4 * output_channels))
        if is_last
        else nn.Conv2d(input_channels, 4 * output_channels, 1)
    )
    return nn.Sequential(
        *(ResidualConvBlock(input_channels) for _ in range(block_count)),
        projection,
        nn.PixelShuffle(2),
    )


class Autoencoder(nn.Module):
    """PCA of flat inputs to `size` components, with learned corrections both ways.

    With a `picture` shape (channels, height, width), the encoder and decoder are convolutional.
    """

    centre: Tensor
    axes: Tensor
    scales: Tensor

    def __init__(
        self, inputs: int, size: int, width: int, picture: Sequence[int] | None = None
    ) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("axes", torch.zeros(size, inputs))
        self.register_buffer("scales", torch.ones(size))
        if picture is None:
            self.encoder: nn.Module = ResidualMLP(inputs, size, width, 2)
            self.decoder: nn.Module = ResidualMLP(size, inputs, width, 2)
            return
        channels, height, image_width = picture
        widths = (channels, 32, 64, 64)[: 3 + (min(height, image_width) > 32)]
        stages = list(pairwise(widths))
        grid = (widths[-1], -(-height >> len(stages)), -(-image_width >> len(stages)))
        flat_size, padding = (
            math.prod(grid),
            [-side_length % 2 ** len(stages) for side_length in (height, image_width)],
        )
        self.encoder = nn.Sequential(
            nn.Unflatten(1, tuple(picture)),
            nn.ZeroPad2d((0, padding[1], 0, padding[0])),
            _ChannelsLast(),
            *(make_downsampling_stage(*stage) for stage in stages),
            nn.Flatten(),
            ResidualMLP(flat_size, size, width, 1),
        )
        self.decoder = nn.Sequential(
            expansion := ResidualMLP(size, flat_size, width, 2),
            nn.Unflatten(1, grid),
            _ChannelsLast(),
            *(make_upsampling_stage(b, a, is_last=a == channels) for a, b in reversed(stages)),
            nn.ZeroPad2d((0, -padding[1], 0, -padding[0])),
            nn.Flatten(),
        )
        cast(nn.Linear, expansion.last[1]).reset_parameters()

    @torch.no_grad()
    def initialize(self, x: Tensor) -> None:
        """Initialize the principal axes from `x` (rows, inputs), which may contain NaN."""
        self.centre.copy_(x.nanmean(0).nan_to_num())
        centred = (x - self.centre).nan_to_num()
        rank = min(len(self.axes), *x.shape)
        _, singular_values, axes = torch.svd_lowrank(centred, min(rank + 16, *x.shape), niter=4)
        self.axes[:rank] = axes.T[:rank]
        self.scales[:rank] = (singular_values[:rank] / len(x) ** 0.5).clamp(
            min=1e-3 * singular_values[0] + 1e-6
        )

    def encode(self, x: Tensor, linear: bool = False) -> Tensor:
        """Return codes of about unit variance. With `linear`, return the PCA codes."""
        centred = (x - self.centre).nan_to_num()
        with torch.autocast(x.device.type, enabled=False):
            codes = centred @ self.axes.T / self.scales
        return codes if linear else codes + self.encoder(centred)

    def decode(self, codes: Tensor, linear: bool = False) -> Tensor:
        with torch.autocast(codes.device.type, enabled=False):
            x = self.centre + (codes * self.scales) @ self.axes
        return x if linear else x + self.decoder(codes)

    def forward(self, x: Tensor) -> Tensor:
        return self.decode(self.encode(x))


class PictureDenoiser(nn.Module):
    """A small U-Net on (batch, channels, height, width), of any size."""

    def __init__(self, channels: int, width: int = 48) -> None:
        super().__init__()
        self.down, self.up = (
            make_downsampling_stage(channels, width),
            make_upsampling_stage(width, channels, is_last=True),
        )
        self.inner = nn.Sequential(
            make_downsampling_stage(width, 2 * width), make_upsampling_stage(2 * width, width)
        )

    def forward(self, noisy: Tensor) -> Tensor:
        height, width = noisy.shape[2:]
        padded = nn.functional.pad(noisy - 0.5, (0, -width % 4, 0, -height % 4), "replicate")
        x = self.down(4 * padded.contiguous(memory_format=torch.channels_last))
        return cast(Tensor, noisy + self.up(x + self.inner(x))[..., :height, :width].float() / 4)


class _ChannelsLast(nn.Module):
    """Converts to the channels-last memory format, in which convolutions are fastest."""

    def forward(self, x: Tensor) -> Tensor:
        return x.contiguous(memory_format=torch.channels_last)


def zero_parameters[Layer: (nn.Linear, nn.Conv2d)](layer: Layer) -> Layer:
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


def _make_convolution(input_channels: int, output_channels: int) -> nn.Conv2d:
    return nn.Conv2d(input_channels, output_channels, 3, padding=1)


def shift_rows(x: Tensor, series: Tensor, offset: int, fill_value: float = 0) -> Tensor:
    """Shift the rows of `x` forward by `offset`, with `fill_value` at series boundaries."""
    source_indices = torch.arange(x.shape[1], device=x.device) - offset
    is_valid = (
        (series.roll(offset, 1) == series) & (source_indices >= 0) & (source_indices < x.shape[1])
    )
    return x.roll(offset, 1).where(is_valid[..., None], fill_value)
