"""Denoising tasks for images and rows: their training batches and their baselines."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter
from torch import Tensor

from heedful.base.trainer import (
    Trainer,
    apply_in_chunks,
    apply_in_overlapping_chunks,
    sample_row_indices,
)
from heedful.data.images.image_arrays import ImageCollection
from heedful.data.images.image_files import Array
from heedful.data.ragged import Integers
from heedful.data.rows.dataset import Rows
from heedful.data.tables.columns import Channels
from heedful.nn.models.vector_denoiser import FILTER_RADIUS, RowDenoiser
from heedful.unsupervised.denoise import noise as noises

_TILE_SIZE, _CROP_SIZE, _MAX_TILES = 40, 32, 100_000  # for training
_INFERENCE_TILE_SIZE, _OVERLAP = 448, 32  # the overlap exceeds the receptive radius


class DenoisingBatch(NamedTuple):
    inputs: tuple[Tensor, ...]  # the noisy values first
    target: Tensor
    noise: Tensor


class DenoisingTask(ABC):
    """Builds denoising batches from `examples`. Each `rows` argument indexes `examples`."""

    BASELINE_NAME: str
    examples: Rows | ImageCollection

    @abstractmethod
    def make_batch(
        self, rows: Integers, is_clean: bool, generator: torch.Generator | None
    ) -> DenoisingBatch: ...

    @abstractmethod
    def sample_batch(self, rows: Integers, is_clean: bool, trainer: Trainer) -> DenoisingBatch:
        """Return a batch of a random sample of `rows`."""

    @abstractmethod
    def get_baselines(self, network: Any) -> list[Callable[..., Tensor]]:
        """Return the baseline at each of its settings. The best is used for comparison."""

    @abstractmethod
    def get_default_steps(self) -> float: ...


class ImageDenoisingTask(DenoisingTask):
    BASELINE_NAME = "the best Gaussian blur"

    def __init__(
        self, dataset: ImageCollection, channels: int, noise: float, device: torch.device
    ) -> None:
        self.examples: ImageCollection = extract_tiles(dataset, channels)
        self._noise, self._device = torch.tensor(noise, dtype=torch.float32, device=device), device

    def make_batch(
        self, rows: Integers, is_clean: bool, generator: torch.Generator | None
    ) -> DenoisingBatch:
        return self._corrupt_images(self.examples.get_pixels(rows), is_clean, generator)

    def sample_batch(self, rows: Integers, is_clean: bool, trainer: Trainer) -> DenoisingBatch:
        x, random = self.examples.get_pixels(trainer.sample_indices(rows, 32)), trainer.random
        top, left = (
            random.integers(max(side_length - _CROP_SIZE, 0) + 1) for side_length in x.shape[2:]
        )
        flips = [axis for axis in (2, 3) if len(rows) < 5000 and random.random() < 0.5]
        return self._corrupt_images(
            x[..., top : top + _CROP_SIZE, left : left + _CROP_SIZE].flip(flips), is_clean, None
        )

    def get_baselines(self, network: Any) -> list[Callable[..., Tensor]]:
        def blur(size: float, x: Tensor) -> Tensor:
            return x.new_tensor(gaussian_filter(x.cpu(), (0, 0, size, size))).clamp(0, 1)

        return [partial(blur, size) for size in (0.3, 0.45, 0.6, 0.8, 1.1, 1.6)]

    def get_default_steps(self) -> float:
        return float(np.clip(25 * len(self.examples) ** 0.5, 400, 2000))

    def _corrupt_images(
        self, x: Tensor, is_clean: bool, generator: torch.Generator | None
    ) -> DenoisingBatch:
        """Add noise to `x`. Half of the inputs are clipped to [0, 1], as image files are."""
        x, normal_samples = (
            x.to(self._device),
            torch.randn(2, *x.shape, generator=generator).to(self._device),
        )
        x = x if is_clean else noises.resample_clipped_noise(x, self._noise, normal_samples[0])
        noisy, target = noises.make_training_pair(x, self._noise, is_clean, normal_samples[1])
        noisy[::2] = noisy[::2].clamp(0, 1)
        return DenoisingBatch((noisy,), target, self._noise)


class RowDenoisingTask(DenoisingTask):
    BASELINE_NAME = "the best linear filter"

    def __init__(self, rows: Rows, noise: Tensor) -> None:
        self.examples: Rows = rows
        self._noise = noise

    def make_batch(
        self, rows: Integers, is_clean: bool, generator: torch.Generator | None
    ) -> DenoisingBatch:
        rows = rows if self.examples.series is None else np.atleast_2d(rows)
        x, *series = self._load_inputs(rows)
        normal_samples = torch.randn(x.shape, generator=generator).to(x.device)
        noisy, target = noises.make_training_pair(x, self._noise, is_clean, normal_samples)
        return DenoisingBatch((noisy, *series), target, self._noise)

    def sample_batch(self, rows: Integers, is_clean: bool, trainer: Trainer) -> DenoisingBatch:
        is_time_series = self.examples.series is not None
        return self.make_batch(
            trainer.sample_windows(rows, 8, 128)
            if is_time_series
            else trainer.sample_indices(rows, 512),
            is_clean,
            None,
        )

    def get_baselines(self, network: Any) -> list[Callable[..., Tensor]]:
        return [partial(network, linear=True)]

    def get_default_steps(self) -> float:
        return float(min(5 * len(self.examples) ** 0.5, 2000))

    def initialize_filter(self, network: RowDenoiser, rows: Integers, is_clean: bool) -> None:
        """Fit the Wiener filter: the inverse data covariance times the noise covariance."""
        numeric, variances = self.examples.schema.numeric, self._noise.cpu().double().numpy() ** 2
        cells = np.where(numeric, self.examples.cells[rows], 0)
        if self.examples.series is None:
            cells = cells[sample_row_indices(len(cells), 50_000)]
            covariance = noises.compute_covariance(cells) + np.diag(variances * is_clean + 1e-6)
            weights = _solve_wiener_filter(covariance, variances)
            network.centre.copy_(torch.from_numpy(cells).nanmean(0).nan_to_num())
        else:
            weights = np.stack(
                [
                    self._fit_filter_taps(rows, cells[:, index], variance, is_clean)
                    for index, variance in enumerate(variances)
                ],
                1,
            )
        network.filter.copy_(torch.from_numpy(weights).float())

    def denoise_cells(self, network: RowDenoiser) -> Channels:
        def denoise_chunk(rows: Integers) -> Tensor:
            cells: Tensor = network(*self._load_inputs(rows))
            return cells

        (row_count, width), device = self.examples.cells.shape, self._noise.device
        if self.examples.series is None:
            return apply_in_chunks(denoise_chunk, np.arange(row_count), 4 * width, device).numpy()
        return apply_in_overlapping_chunks(denoise_chunk, row_count, device).numpy()

    def _fit_filter_taps(
        self, rows: Integers, column: Channels, variance: float, is_clean: bool
    ) -> Any:
        """Return the filter taps for `column`. They sum to 0, so a constant is preserved."""
        size = 2 * FILTER_RADIUS + 1
        if len(column) < 3 * size or not variance:
            return np.zeros(size)
        segment_ids = self._load_inputs(rows)[1].cpu().numpy()
        windows = sliding_window_view(column, size)[
            segment_ids[size - 1 :] == segment_ids[: 1 - size]
        ]
        windows = windows[sample_row_indices(len(windows), 20_000)]
        covariance = (
            noises.compute_covariance(windows) + (variance * is_clean + 1e-9) * np.eye(size) + 100
        )
        return _solve_wiener_filter(covariance, np.full(size, variance))[:, FILTER_RADIUS]

    def _load_inputs(self, rows: Integers) -> tuple[Tensor, ...]:
        """Return the cells, and for a time series an id that changes at each discontinuity."""
        parts: list[Any] = [self.examples.cells[rows]]
        if self.examples.series is not None:
            parts.append(self.examples.segments[rows] + rows - np.arange(rows.shape[-1]))
        return tuple(torch.as_tensor(part, device=self._noise.device) for part in parts)


def _solve_wiener_filter(covariance: Any, variances: Any) -> Any:
    """Return the inverse of `covariance` times the noise covariance.

    The gain is limited to 1 in each direction, so no more than the whole signal is removed.
    """
    deviations = np.sqrt(variances.clip(1e-12))
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(deviations, deviations))
    return (
        (eigenvectors / eigenvalues.clip(1))
        @ eigenvectors.T
        * np.outer(1 / deviations, deviations)
        * (variances > 0)
    )


def extract_tiles(dataset: ImageCollection, channels: int) -> ImageCollection:
    """Cut `dataset` into tiles of equal size.

    If `channels` is 1, each colour channel becomes a separate tile.
    """
    height, width = (min(side_length, _TILE_SIZE) for side_length in dataset.size)
    if isinstance(dataset.images, np.ndarray) and dataset.images.shape[1:] == (
        height,
        width,
        channels,
    ):
        return dataset
    origins = [
        (image_index, top, left, first_channel)
        for image_index, (image_height, image_width, channel_count) in enumerate(
            image.shape for image in dataset.images
        )
        for top, left, first_channel in product(
            range(0, image_height - height + 1, height),
            range(0, image_width - width + 1, width),
            range(0, channel_count, channels),
        )
    ]
    white_points, tiles = (
        [dataset.get_white_point(image_index) for image_index in range(len(dataset))],
        [],
    )
    for image_index, top, left, first_channel in (
        origins[origin_index] for origin_index in sample_row_indices(len(origins), _MAX_TILES)
    ):
        tile = dataset.images[image_index][
            top : top + height, left : left + width, first_channel : first_channel + channels
        ]
        dtype = np.float16 if tile.itemsize == 1 else np.float32  # float16 holds 11 bits
        tiles.append((tile / white_points[image_index]).astype(dtype))
    return (
        ImageCollection(np.stack(tiles), dataset.source)
        if tiles
        else extract_tiles(dataset.resize(height, width, channels), channels)
    )


def denoise_images(
    network: Any, dataset: ImageCollection, channels: int, device: torch.device
) -> ImageCollection:
    """Return the denoised images, in their original sizes and dtypes.

    Large images are processed in overlapping tiles, which avoids seams.
    """

    def denoise_chunk(rows: Integers) -> Tensor:
        x = dataset.get_pixels(rows)
        flat = x.reshape(-1, channels, *x.shape[2:])
        result = torch.empty_like(flat)
        for top, left in product(
            *(range(0, side_length, _INFERENCE_TILE_SIZE) for side_length in x.shape[2:])
        ):
            top_overlap, left_overlap, extent = (
                min(top, _OVERLAP),
                min(left, _OVERLAP),
                _INFERENCE_TILE_SIZE + _OVERLAP,
            )
            tile = network(
                flat[..., top - top_overlap : top + extent, left - left_overlap : left + extent].to(
                    device
                )
            )
            inner = tile[
                ...,
                top_overlap : top_overlap + _INFERENCE_TILE_SIZE,
                left_overlap : left_overlap + _INFERENCE_TILE_SIZE,
            ]
            result[..., top : top + _INFERENCE_TILE_SIZE, left : left + _INFERENCE_TILE_SIZE] = (
                inner
            )
        return result.reshape(x.shape).permute(0, 2, 3, 1) * dataset.get_white_point(rows[0])

    def denoise_to_dtype(image: Array, rows: Integers) -> Array:
        values = apply_in_chunks(denoise_chunk, rows, image.size, device, 1).numpy()
        if image.dtype.kind in "iu":
            values = values.round().clip(np.iinfo(image.dtype).min, np.iinfo(image.dtype).max)
        return values > 0.5 if image.dtype == bool else values.astype(image.dtype)

    images = dataset.images
    if isinstance(images, np.ndarray):
        return replace(dataset, images=denoise_to_dtype(images[0], np.arange(len(images))))
    return replace(
        dataset,
        images=[denoise_to_dtype(one, np.array([index]))[0] for index, one in enumerate(images)],
    )
