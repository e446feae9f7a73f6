"""An image dataset that is validated once and decoded on demand at the network's input size."""

import re
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from heedful.data.images.image_arrays import ImageCollection, make_image_table, open_source
from heedful.data.images.image_files import (
    Array,
    DecodedImage,
    decode_images,
    describe_skipped_files,
    extract_oriented_pixels,
    find_image_files,
    is_image_path,
)
from heedful.data.ragged import Integers
from heedful.data.tables.table import format_list
from heedful.errors import DataError, OptionError

_THUMBNAIL_SIDE = 128  # files are downscaled to this side length for validation
_DECODE_SIZE_FACTOR = 8  # files are decoded at up to this multiple of the requested side length
_SPLIT_NAME = re.compile(r"(?i)(.*[ _-])?(train|test|val|valid|validation)(ing)?([ _-].*|\d*)")


class PixelRange(NamedTuple):
    """The values of black and white for images of one dtype."""

    type: str
    black: float
    white: float

    @classmethod
    def from_extremes(cls, type: str, low: float, high: float) -> PixelRange:
        """Return the standard range that covers `low` to `high`, or a custom one if none does."""
        white_points = [white for white in (1, 255, 4095, 65535) if high <= 1.05 * white]
        if low < -0.1 * high or not white_points or (type.startswith("float") and 1.05 < high < 16):
            return cls(type, min(low, 0), max(high, 1))
        return cls(type, 0, white_points[0])


@dataclass(frozen=True, kw_only=True)
class ImageDataset:
    """Images with their shapes, checksums and labels.

    `pictures` is the directory that contains `names`, or the images in memory.
    """

    source: str
    pictures: Path | Sequence[Array] | Array
    names: Sequence[str] | None
    shapes: Integers  # (images, 3): height, width, channels. For files, at most `_THUMBNAIL_SIDE`
    keys: Integers  # checksums, equal for duplicates
    labels: Sequence[Any] | None = None  # or captions
    depth: PixelRange | None = None  # of the images that are not uint8
    notes: Sequence[str] = ()
    is_folder: bool = False

    @classmethod
    def open(cls, source: Any, array: str | None = None, default_array: str = "x_train") -> Self:
        """Open a directory, an image file, an array or its file, or a list of images or paths."""
        if isinstance(source, cls):
            return source
        if isinstance(source, str | Path) and is_image_path(Path(source)):
            if array is not None:
                raise OptionError(f"--array is for .npz files, and {source} is not one.")
            root, names, skipped_names = find_image_files(Path(source))
            dataset = cls.from_files(str(source), root, names)
            return replace(
                dataset,
                notes=describe_skipped_files(skipped_names),
                is_folder=Path(source).is_dir(),
            )
        if isinstance(source, str | Path) and not Path(source).exists():
            raise DataError(f"There is no file or folder {source}.")
        if isinstance(source, Image.Image) or (_is_numeric_array(source) and source.ndim == 2):
            source = [source]
        if isinstance(source, Iterable) and not (
            _is_numeric_array(source) or isinstance(source, str)
        ):
            source = list(source)
            if source and all(isinstance(item, str | Path) for item in source):
                return cls.from_files("the data", Path(), list(map(str, source)))
            source = [
                _composite_on_white(extract_oriented_pixels(i)) if isinstance(i, Image.Image) else i
                for i in source
            ]
        if not isinstance(
            pictures := open_source(source, array, default_array=default_array), ImageCollection
        ):
            name = source if isinstance(source, str | Path) else "The data"
            raise DataError(
                f"{name} holds no pictures. Give a folder, a picture's file, or an array "
                "(count, height, width), with a last axis of 3 for colour."
            )
        metadata: dict[str, Any] = {
            "labels": pictures.labels,
            "notes": pictures.notes,
            "names": None,
        }
        return cls(
            source=pictures.source,
            pictures=pictures.images,
            **metadata,
            **_collect_metadata(pictures.images),
        )

    @classmethod
    def from_files(
        cls, source: str, root: Path, names: Sequence[str], other_errors: Sequence[str] = ()
    ) -> Self:
        metadata = _collect_metadata(
            map(_composite_on_white, decode_images(root, names, _THUMBNAIL_SIDE, other_errors))
        )
        return cls(source=source, pictures=root, names=names, **metadata)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def channels(self) -> int:
        return int(self.shapes[:, 2].max())

    def describe(self) -> str:
        kind = "colour" if self.channels == 3 else "grey"
        count = len(set(self.names)) if self.names else len(self)
        return f"{count:,} {kind} picture{'s' * (count > 1)}"

    def match_pixel_range(self, fitted_range: Sequence[Any] | None) -> Self:
        """Return the dataset with the training `fitted_range`, if it is compatible.

        The scaling of an image then does not depend on the other images.
        """
        if not self.depth:
            return self
        if (
            fitted_range
            and fitted_range[0] == self.depth.type
            and self.depth.white <= 20 * fitted_range[2]
        ):
            return replace(self, depth=PixelRange(*fitted_range))
        return (
            replace(self, depth=PixelRange("uint16", 0, 65535))
            if self.depth.type == "uint16"
            else self
        )

    def get_median_size(self, max_side: int) -> tuple[float, float]:
        """Return the median height and width, scaled down to at most `max_side`."""
        height, width = np.median(self.shapes[:, :2], 0).tolist()
        scale = min(1.0, max_side / max(height, width))
        return height * scale, width * scale

    def table(self) -> pd.DataFrame:
        return make_image_table(len(self), self.names, self.labels)

    def attach_labels(self, labels: Any, noun: str = "label") -> Self:
        """Return the dataset with `labels`. Raise DataError for a directory, which has no order."""
        if self.is_folder:
            raise DataError(
                f"The folder {self.source} has no order to match the {noun}s. Give a list of paths."
            )
        return self._with_labels(labels, noun)

    def _with_labels(self, labels: Any, noun: str = "label") -> Self:
        label_column = pd.Series(
            list(np.ravel(labels) if hasattr(labels, "shape") else labels), dtype=object
        )
        if len(label_column) != len(self):
            raise DataError(f"There are {len(self):,} pictures, and {len(label_column):,} {noun}s.")
        if (is_missing := label_column.isna() | (label_column.astype(str).str.strip() == "")).any():
            names = self.table().iloc[:, 0][is_missing]
            raise DataError(
                f"These pictures of {self.source} have no {noun}: {format_list(names)}."
            )
        return replace(self, labels=label_column.tolist())

    def label_by_directory(self, required: bool) -> Self:
        """Return the dataset labelled by the first directory level at which paths differ."""
        if self.labels is not None or not (self.is_folder and self.names):
            return self
        paths = [unicodedata.normalize("NFC", name).split("/")[:-1] for name in self.names]
        depth = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False))))
        labels = ["".join(path[depth : depth + 1]) for path in paths]
        split_names = sorted(filter(_SPLIT_NAME.fullmatch, set(labels)))
        # Train and test splits.
        if required and len({"train" in part.lower() for part in split_names}) == 2:
            raise DataError(
                f"{self.source} is divided into {format_list(split_names)}, "
                "which are not classes. Give "
                "--train the folder that holds a folder for each class."
            )
        if required or all(labels) or not any(labels):
            return self._with_labels(labels) if any(labels) else self
        unlabelled_description = f"{labels.count(''):,} of the pictures"
        note = (
            f"Folders are not taken for labels, as the top folder holds {unlabelled_description}."
        )
        return replace(self, notes=[*self.notes, note])

    def read_pixels(
        self, rows: Integers, shape: tuple[int, int, int], resample: int = Image.Resampling.BILINEAR
    ) -> Tensor:
        """Return `rows` as uint8 (rows, height, width, channels), resized to `shape`.

        The aspect ratio is not preserved. Transparency in files is composited on white.
        """
        height, width, channels = shape
        if isinstance(self.pictures, Path):
            names = [(self.names or ())[index] for index in rows]
            images = map(
                _composite_on_white,
                decode_images(self.pictures, names, _DECODE_SIZE_FACTOR * max(shape)),
            )
        else:
            images = map(self.pictures.__getitem__, rows.tolist())
        resized = np.empty((len(rows), *shape), np.uint8)
        for index, pixels in enumerate(images):
            if self.depth and pixels.dtype != np.uint8:
                fractions = (pixels - float(self.depth.black)) / (
                    self.depth.white - self.depth.black
                )
                pixels = np.rint(255 * fractions.clip(0, 1)).astype(np.uint8)
            if pixels.shape != shape:
                image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
                image = image.convert("L" if channels == 1 else "RGB")
                image = image.resize((width, height), resample)
                pixels = np.asarray(image).reshape(shape)
            resized[index] = pixels
        return torch.from_numpy(resized)


def convert_to_float_pixels(pixels: Tensor, device: torch.device) -> Tensor:
    """Convert `ImageDataset.read_pixels` output to (rows, channels, height, width) in [0, 1]."""
    return pixels.to(device).permute(0, 3, 1, 2) / 255


def _is_numeric_array(source: Any) -> bool:
    return isinstance(source, Tensor) or (
        isinstance(source, np.ndarray) and source.dtype.kind in "buif"
    )


def _composite_on_white(decoded: DecodedImage) -> Array:
    pixels, alpha = decoded
    if alpha is None:
        return pixels
    white = np.iinfo(pixels.dtype).max
    return np.asarray(np.rint(white - (white - pixels) * (alpha[..., None] / 255)), pixels.dtype)


def _hash_pixels(pixels: Array) -> int:
    """Return a checksum that is equal for an image's file, array, grey and RGB forms."""
    if pixels.dtype == np.uint8 and max(pixels.shape[:2]) > _THUMBNAIL_SIDE:
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        pixels = np.atleast_3d(image)
    is_grey = pixels.shape[2] == 1 or (pixels == pixels[..., :1]).all()
    return zlib.crc32((pixels[..., 0] if is_grey else pixels).tobytes())


def _collect_metadata(images: Iterable[Array]) -> dict[str, Any]:
    rows, value_ranges = [], []
    for pixels in images:
        rows.append((*pixels.shape, _hash_pixels(pixels)))
        if pixels.dtype != np.uint8:
            value_ranges.append((pixels.dtype.name, float(pixels.min()), float(pixels.max())))
    metadata, depth = np.array(rows), None
    if value_ranges:
        types, lows, highs = zip(*value_ranges, strict=True)
        depth = PixelRange.from_extremes(types[0], min(lows), max(highs))
    return {"shapes": metadata[:, :3], "keys": metadata[:, 3], "depth": depth}
