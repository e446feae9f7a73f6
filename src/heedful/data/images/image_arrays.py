"""Reading and writing images as directories, files or arrays."""

import posixpath
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from heedful.data.images.image_files import (
    Array,
    decode_images,
    describe_skipped_files,
    find_image_files,
    is_image_path,
)
from heedful.data.io.source import MAX_INPUT_BYTES, is_parquet_directory
from heedful.data.ragged import Integers
from heedful.data.tables.table import format_list
from heedful.errors import DataError, OptionError, OutputError
from heedful.files import (
    ARRAY_SUFFIXES,
    IMAGE_SUFFIXES,
    PathLike,
    write_directory_atomically,
    write_file_atomically,
)

_TIFF_SUFFIXES = (".tif", ".tiff")
_WHITE_POINTS = (1.0, 255.0, 4095.0, 65535.0)
_FLOAT_HEADROOM = 3  # noise added to floats overshoots white by up to this factor
_MAX_WHITE_RATIO = (
    20  # 12-bit and 16-bit data may be one camera's, but 0-1 and 0-255 floats are not
)


@dataclass(frozen=True)
class ImageCollection:
    """Images in memory, each (height, width, 1 or 3). Array input is viewed, not copied."""

    images: Sequence[Array] | Array
    source: str
    names: Sequence[str] | None = None  # file paths relative to the root directory
    labels: Sequence[str] | None = None  # parent directories, or an archive's `y`
    alphas: dict[int, Array] = field(default_factory=dict)
    layout: str = "nhwc"  # the axis order of the input array
    notes: list[str] = field(default_factory=list)
    white_points: dict[str, float] = field(default_factory=dict)  # by dtype, for the whole set

    def __post_init__(self) -> None:
        white_points = _find_white_points(self.images, self.white_points)
        object.__setattr__(self, "white_points", white_points)

    def __len__(self) -> int:
        return len(self.images)

    @property
    def channels(self) -> set[int]:
        return {shape[2] for shape in self._get_shapes()}

    @property
    def size(self) -> tuple[int, int]:
        """The median height and width."""
        height, width, _ = np.median(self._get_shapes(), 0).astype(int).tolist()
        return height, width

    def get_white_point(self, index: int) -> float:
        """Return the value of white for image `index`. Images of one dtype share it."""
        return self.white_points[self.images[index].dtype.name]

    def with_white_points(self, white_points: dict[str, float]) -> Self:
        """Use the `white_points` of the training set, so that no result depends on the batch."""
        compatible = {
            dtype: white
            for dtype, white in white_points.items()
            if self.white_points.get(dtype, 0) <= _MAX_WHITE_RATIO * white
        }
        return replace(self, white_points=self.white_points | compatible)

    def take(self, rows: Integers, max_side: int | None = None) -> Self:
        """Return the pixels of `rows`, cropped to `max_side`, with this set's white points."""
        crop = np.s_[:max_side, :max_side]
        alphas = {new: self.alphas[old][crop] for new, old in enumerate(rows) if old in self.alphas}
        images = [self.images[row][crop] for row in rows]
        return replace(self, images=images, alphas=alphas, names=None, labels=None)

    def table(self) -> pd.DataFrame:
        """Return a frame with the name and label of each image."""
        return make_image_table(len(self), self.names, self.labels)

    def describe(self) -> list[str]:
        sizes = (
            "mixed sizes" if len(set(self._get_shapes())) > 1 else "{1} x {0}".format(*self.size)
        )
        kind = "colour" if 3 in self.channels else "grey"
        return [f"{len(self):,} {kind} picture{'s' * (len(self) > 1)}, {sizes}."]

    def resize(self, height: int, width: int, channels: int) -> Self:
        """Return the images resized into one array, with transparency composited on white."""
        if isinstance(self.images, np.ndarray) and self._get_shapes() == [
            (height, width, channels)
        ]:
            return self
        resized = np.empty((len(self), height, width, channels), np.float16)
        for index in range(len(self)):
            pixels = self.get_pixels(np.array([index]))
            if index in self.alphas:
                pixels = 1 - (1 - pixels) * torch.from_numpy(self.alphas[index] / np.float32(255))
            pixels = pixels.mean(1, keepdim=True) if channels == 1 else pixels
            resized[index] = torch.nn.functional.interpolate(
                pixels, (height, width), mode="bilinear", antialias=True
            )[0].permute(1, 2, 0)
        return replace(self, images=resized, alphas={}, white_points={"float16": 1.0})

    def get_pixels(self, rows: Integers) -> Tensor:
        """Return `rows` as (rows, channels, height, width), with black at 0 and white at 1.

        The selected images must have the same shape and dtype.
        """
        if isinstance(self.images, np.ndarray):
            selected = self.images[rows]
        else:
            selected = np.stack([self.images[index] for index in rows])
        return torch.from_numpy(
            selected.astype(np.float32) / self.get_white_point(rows[0])
        ).permute(0, 3, 1, 2)

    def to_input_layout(self) -> Any:
        """Return an array with the input's axis order, or a list if the images have names."""
        if self.names:
            return [image[..., 0] if image.shape[2] == 1 else image for image in self.images]
        images = np.asarray(self.images)
        shapes = {"nhw": images[..., 0], "nchw": images.transpose(0, 3, 1, 2), "hwc": images[0]}
        return shapes.get(self.layout, images)

    def _get_shapes(self) -> list[tuple[int, ...]]:
        is_uniform = isinstance(self.images, np.ndarray)
        return [image.shape for image in self.images[: 1 if is_uniform else None]]


def make_image_table(
    count: int, names: Sequence[str] | None, labels: Sequence[Any] | None
) -> pd.DataFrame:
    """Return a frame with each image's file name or zero-based index, and any label."""
    id_column: dict[str, Any] = {"file": names} if names else {"image": range(count)}
    return pd.DataFrame(id_column | ({} if labels is None else {"label": labels}))


def open_source(
    source: Any,
    array: str | None = None,
    max_side: int | None = None,
    default_array: str = "x_train",
) -> Any:
    """Return an ImageCollection for image data, a 2-D array for an array file with at most two
    axes, and otherwise `source` itself.

    Files with a side over `max_side` are downscaled while decoding. From an .npz archive, `array`
    is read, or `default_array` if that is None.
    """
    if isinstance(source, str | Path):
        path = Path(source)
        if array is not None and path.suffix.lower() != ".npz":
            raise OptionError(f"--array is for .npz files, and {path} is not one.")
        if is_parquet_directory(path):
            return source
        if is_image_path(path):
            return _read_files(path, max_side)
        return (
            _read_array(path, array, default_array)
            if path.suffix.lower() in ARRAY_SUFFIXES
            else source
        )
    if isinstance(source, list | tuple) and source and np.ndim(source[0]) > 1:
        images = [_convert_array(np.asarray(image)[None], "the data").images[0] for image in source]
        return ImageCollection(images, "the data", [str(index) for index in range(len(images))])
    return (
        _convert_array(np.asarray(source), "the data") if getattr(source, "ndim", 0) > 2 else source
    )


def write_images(collection: ImageCollection, path: PathLike) -> None:
    """Write `collection` to an array file or an image file.

    If `path` has no suffix, write a new directory of lossless files.
    """
    suffix = Path(path).suffix.lower()
    check_destination(collection, path)
    if not suffix:
        names = collection.names or [
            f"{index:0{len(str(len(collection)))}}" for index in range(len(collection))
        ]
        with write_directory_atomically(path) as directory:
            for index, name in enumerate(names):
                values = _get_file_values(collection, index)
                suffixes = _get_lossless_suffixes(values)
                file = directory / (name if name.lower().endswith(suffixes) else name + suffixes[0])
                file.parent.mkdir(parents=True, exist_ok=True)
                _save_image(values, file)
        return
    with write_file_atomically(path) as temporary_path:
        if suffix in IMAGE_SUFFIXES:
            _save_image(_get_file_values(collection, 0), temporary_path)
            return
        with open(temporary_path, "wb") as stream:
            if suffix == ".npy":
                np.save(stream, collection.to_input_layout())
            else:
                np.savez_compressed(stream, images=collection.to_input_layout())


def check_destination(collection: ImageCollection, path: PathLike) -> None:
    suffix = Path(path).suffix.lower()
    if suffix not in ("", *ARRAY_SUFFIXES, *IMAGE_SUFFIXES):
        raise OutputError(
            f"Cannot write pictures to {path}. Name a folder, or a .npy or .png file."
        )
    if suffix in IMAGE_SUFFIXES and len(collection) > 1:
        raise OutputError(f"{path} cannot hold {len(collection):,} pictures. Name a folder.")
    if suffix in ARRAY_SUFFIXES and len({image.shape for image in collection.images}) > 1:
        raise OutputError(f"{path} cannot hold pictures of mixed sizes. Name a folder.")
    if suffix in ("", *_TIFF_SUFFIXES):
        return
    if collection.alphas and suffix not in (".png", ".webp", ".avif"):
        raise OutputError(f"{path} cannot hold transparency. Name a .png file or a folder.")
    if suffix in IMAGE_SUFFIXES:
        values = _get_file_values(collection, 0)
        if values.dtype != np.uint8 and suffix not in _get_lossless_suffixes(values):
            raise OutputError(f"{path} cannot hold these {values.dtype} pixels. Name a .tif file.")


def _get_file_values(collection: ImageCollection, index: int) -> Array:
    """Return the pixels and any alpha. Only an array with an 8-bit range changes its dtype."""
    values, white = collection.images[index], collection.get_white_point(index)
    if white <= 255 and values.dtype != np.uint16 and not collection.names:
        values = np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8)
    if index in collection.alphas:
        scale = np.iinfo(values.dtype).max // 255
        values = np.dstack([values, collection.alphas[index].astype(values.dtype) * scale])
    return values[..., 0] if values.shape[2] == 1 else values


def _get_lossless_suffixes(values: Array) -> tuple[str, ...]:
    fits_png = values.dtype == np.uint8 or (values.dtype == np.uint16 and values.ndim == 2)
    return (".png",) if fits_png else _TIFF_SUFFIXES


def _save_image(values: Array, path: Path) -> None:
    if path.suffix.lower() in _TIFF_SUFFIXES and values.dtype != np.uint8:
        import tifffile  # Pillow cannot write 16-bit colour

        values = values.astype(np.float32) if values.dtype.kind == "f" else values
        tifffile.imwrite(path, values, photometric="minisblack" if values.ndim == 2 else "rgb")
    elif path.suffix.lower() in _TIFF_SUFFIXES:
        Image.fromarray(values).save(path)
    else:
        Image.fromarray(values).save(path, quality=95)


def _find_white_points(
    images: Sequence[Array] | Array, known: dict[str, float]
) -> dict[str, float]:
    """Return `known` plus the lowest standard white point that fits each other dtype."""
    peaks: dict[str, float] = {}
    known = {"uint8": 255.0} | known
    for array in [images] if isinstance(images, np.ndarray) else images:
        if (dtype := array.dtype.name) not in known:
            peak = max(float(array.max(initial=0)), -float(array.min(initial=0)))
            peaks[dtype] = max(peaks.get(dtype, 0), peak)
    for dtype, peak in peaks.items():
        headroom = _FLOAT_HEADROOM if dtype.startswith("float") else 1
        known[dtype] = next((white for white in _WHITE_POINTS if peak <= headroom * white), peak)
    return known


def _read_files(path: Path, max_side: int | None) -> ImageCollection:
    root, names, skipped_names = find_image_files(path)
    images, byte_count = [], 0
    alphas: dict[int, Array] = {}
    for index, (image, alpha) in enumerate(decode_images(root, names, max_side)):
        images.append(image)
        alphas |= {} if alpha is None else {index: alpha}
        if (byte_count := byte_count + image.nbytes) > MAX_INPUT_BYTES:
            raise DataError(f"{path} unpacks to over {MAX_INPUT_BYTES >> 30} GiB. Split it.")
    directories = [posixpath.dirname(name) or "." for name in names]
    labels = directories if len(set(directories)) > 1 else None
    return ImageCollection(
        images, str(path), names, labels, alphas, notes=describe_skipped_files(skipped_names)
    )


def _read_array(path: Path, name: str | None, default_array: str) -> Any:
    labels, notes = None, []
    try:
        with open(path, "rb") as stream:
            values = np.load(stream)
            if not isinstance(values, np.ndarray):
                archive, names = values, list(values)
                multidimensional = (key for key in names if archive[key].ndim > 1)
                name = name or (
                    default_array if default_array in names else next(multidimensional, names[0])
                )
                if name not in names:
                    raise OptionError(f"{path} has no array {name!r}. It has {format_list(names)}.")
                values, label_key = archive[name], "labels" if name == "images" else f"y{name[1:]}"
                labels = (
                    archive[label_key].ravel() if label_key in names and label_key != name else None
                )
                if len(names) > 1 + (labels is not None):
                    notes = [
                        f"Read {name!r} of {format_list(names)}. --array picks another for INPUT."
                    ]
    except OptionError:
        raise
    except MemoryError as error:
        raise DataError(f"{path} is damaged, or too large for this machine's memory.") from error
    except (OSError, ValueError, EOFError, IndexError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or "it is damaged, or holds more than numbers"
        raise DataError(f"Cannot read {path}: {cause}.") from error
    if values.ndim <= 2:
        return values.reshape(len(values), -1)
    labels_match = labels is not None and len(labels) == len(values)
    label_names = labels.astype(str).tolist() if labels_match and labels is not None else None
    return replace(_convert_array(values, str(path)), labels=label_names, notes=notes)


def _convert_array(values: Array, source: str) -> ImageCollection:
    if values.ndim == 3:
        layout = "hwc" if values.shape[2] == 3 else "nhw"
        images = values[None] if layout == "hwc" else values[..., None]
    else:
        layout = "nhwc" if values.ndim != 4 or values.shape[3] in (1, 3) else "nchw"
        images = values if layout == "nhwc" else values.transpose(0, 2, 3, 1)
    if images.ndim != 4 or images.shape[3] not in (1, 3) or not images.size:
        raise DataError(
            f"{source} has the shape {values.shape}. Pictures are (count, height, width), with a "
            "last axis of 3 for colour."
        )
    if images.dtype.kind not in "buif":
        raise DataError(f"{source} holds {images.dtype}, and pictures are numbers.")
    if images.dtype.kind == "f" and not (finite := np.isfinite(images).all((1, 2, 3))).all():
        raise DataError(f"{source}, picture {finite.argmin()} has missing or infinite values.")
    return ImageCollection(images, source, layout=layout)
