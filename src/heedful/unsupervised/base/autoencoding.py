"""Rows or images as flat vectors, with the reconstruction errors of an autoencoder."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from heedful.base.trainer import apply_in_chunks
from heedful.base.verdict import format_count
from heedful.data.images.image_arrays import ImageCollection
from heedful.data.ragged import Floats, Integers
from heedful.data.rows.dataset import Rows, Schema
from heedful.data.tables.columns import Channels
from heedful.nn.columns import OneHotEncoding
from heedful.nn.models.autoencoder import Autoencoder

MAX_SIDE_LENGTH = 64  # of the images that an autoencoder takes


@dataclass(frozen=True)
class VectorDataset:
    """A dataset whose `take` returns (rows, width) on `device`, with NaN where missing."""

    take: Callable[[Integers], Tensor]
    count: int
    width: int
    device: torch.device
    is_pixels: bool = False  # if True, values are from 0 to 1

    def apply(self, function: Callable[[Tensor], Tensor], rows: Integers | None = None) -> Tensor:
        rows = np.arange(self.count) if rows is None else rows
        return apply_in_chunks(
            lambda chunk: function(self.take(chunk)), rows, self.width, self.device
        )

    def compute_residuals(self, outputs: Tensor, x: Tensor) -> Tensor:
        """Return `outputs - x`, with 0 where `x` is missing.

        For a saturated pixel, an output beyond 0 or 1 on the same side also has the residual 0.
        """
        residuals = outputs - x.nan_to_num()
        if self.is_pixels:
            return residuals * ~((x <= 0) & (outputs < 0) | (x >= 1) & (outputs > 1))
        return residuals * ~x.isnan()

    def compute_errors(self, network: Autoencoder, rows: Integers, linear: bool = False) -> Floats:
        """Return each row's sum of squared residuals. With `linear`, use PCA."""

        def compute_chunk_errors(x: Tensor) -> Tensor:
            outputs = network.decode(network.encode(x, linear), linear)
            return (
                self.compute_residuals(outputs.clamp(0, 1) if self.is_pixels else outputs, x)
                .square()
                .sum(1)
            )

        return self.apply(compute_chunk_errors, rows).double().numpy()


def describe_autoencoder(config: dict[str, Any]) -> str:
    codes = f"with codes of {format_count(config['size'], 'number')}."
    if "picture" not in config:
        return f"A dense autoencoder, {config['width']} wide, {codes}"
    return "A convolutional autoencoder on {2} x {1} pixels, ".format(*config["picture"]) + codes


def make_one_hot_encoding(schema: Schema, extra_numeric_count: int = 0) -> OneHotEncoding:
    widths = [encoding.width for encoding in schema.encodings] + [1] * extra_numeric_count
    return OneHotEncoding(widths, schema.numeric.tolist() + [True] * extra_numeric_count)


def vectorize_cells(
    cells: Channels, encoding: OneHotEncoding, device: torch.device, max_deviation: float = np.inf
) -> VectorDataset:
    def take(rows: Integers) -> Tensor:
        channels: Tensor = encoding(torch.from_numpy(cells[rows])).to(device)
        return channels.clamp(-max_deviation, max_deviation)

    return VectorDataset(take, len(cells), encoding.columns.width, device)


def vectorize_images(images: ImageCollection, shape: Any, device: torch.device) -> VectorDataset:
    """Return `images` as flat vectors, resized to `shape` (channels, height, width)."""
    resized = images.resize(shape[1], shape[2], shape[0])
    take = partial(_load_flat_pixels, resized, device)
    return VectorDataset(take, len(resized), int(np.prod(shape)), device, is_pixels=True)


def make_image_config(data: Rows | ImageCollection) -> dict[str, Any]:
    """Return the image shape, limited to `MAX_SIDE_LENGTH`, and the white point.

    For a table, return an empty dictionary.
    """
    if isinstance(data, Rows):
        return {}
    scale = min(1, MAX_SIDE_LENGTH / max(data.size))
    side_lengths = [max(1, round(side_length * scale)) for side_length in data.size]
    return {"picture": [max(data.channels), *side_lengths], "white": data.get_white_point(0)}


def _load_flat_pixels(images: ImageCollection, device: torch.device, rows: Integers) -> Tensor:
    return images.get_pixels(rows).flatten(1).to(device)
