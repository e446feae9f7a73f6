"""Finding and decoding the image files in a directory."""

import glob
import os
import re
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps

from heedful.data.tables.table import format_list
from heedful.errors import DataError
from heedful.files import IMAGE_SUFFIXES

Array = NDArray[Any]
MAX_IMAGE_PIXELS = 80_000_000
_MAX_ASPECT_RATIO = 200  # long side / short side
# Pillow's raw modes, which end in a byte order.
_16_BIT_COLOUR_MODE = re.compile(r"(RGB[AX]?;16)([BLN])")
_WARNINGS_LOCK = threading.Lock()  # `warnings.catch_warnings` is not thread-safe


class DecodedImage(NamedTuple):
    pixels: Array  # (height, width, 1 or 3)
    alpha: Array | None


def is_image_path(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES


def find_image_files(path: Path) -> tuple[Path, list[str], list[str]]:
    """Return the root directory, and the relative paths of its images and other files.

    Hidden files and directories are skipped.
    """
    if glob.has_magic(str(path)) and not path.exists():
        raise DataError(f"No file is named {path}. Pass a directory of pictures, not a pattern.")
    root, names = (path, []) if path.is_dir() else (path.parent, [path.name])
    for directory, subdirectories, files in os.walk(path, followlinks=True):
        current = Path(directory)
        ancestors = (
            {parent.resolve() for parent in (current, *current.parents)}
            if subdirectories
            else set()
        )
        subdirectories[:] = (
            n for n in subdirectories if n[0] != "." and (current / n).resolve() not in ancestors
        )
        prefix = "".join(f"{part}/" for part in current.relative_to(root).parts)
        names += (prefix + name for name in files if name[0] != ".")
    names.sort(key=lambda name: name.split("/"))
    if heic := [name for name in names if name.lower().endswith((".heic", ".heif"))]:
        stems = {name.rpartition(".")[0] for name in names if name.lower().endswith(IMAGE_SUFFIXES)}
        if unconverted := [name for name in heic if name.rpartition(".")[0] not in stems]:
            raise DataError(
                f"In {root}, Pillow cannot read {format_list(unconverted)}. Export them as JPEG."
            )
    if not (image_names := [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]):
        raise DataError(f"{path} holds no pictures: {format_list(IMAGE_SUFFIXES, 12)}.")
    return root, image_names, [name for name in names if not name.lower().endswith(IMAGE_SUFFIXES)]


def describe_skipped_files(skipped_names: Sequence[str]) -> list[str]:
    """Count the skipped files by suffix. Warnings go into reports, and file names are private."""
    counts = Counter(Path(name).suffix.lower() or "with no suffix" for name in skipped_names)
    summary = format_list(f"{count:,} {suffix}" for suffix, count in counts.most_common())
    return [f"Skipped the files that are not pictures: {summary}."] if skipped_names else []


def decode_images(
    root: Path, names: Sequence[str], max_side: int | None, other_errors: Sequence[str] = ()
) -> Iterator[DecodedImage]:
    """Yield each decoded file, then raise one DataError for all failures and `other_errors`."""
    failures = []
    for name in names:
        try:
            yield _decode_image(root / name, max_side)
        except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
            cause = getattr(error, "strerror", None) or str(error).split(" file ")[0]
            failures.append(f"{root / name} ({cause})")
    if failures or other_errors:
        messages = (
            [f"Cannot read {format_list(failures, 10)}. Mend or remove them."] if failures else []
        )
        raise DataError(" ".join([*messages, *other_errors]))


def _decode_image(path: Path, max_side: int | None) -> DecodedImage:
    """Decode `path` with its EXIF orientation. Downscale an 8-bit image to `max_side`."""
    with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore"), Image.open(path) as file:
        if file.width * file.height > MAX_IMAGE_PIXELS:
            raise ValueError(f"over the limit of {MAX_IMAGE_PIXELS:,} pixels")
        if max(file.size) > _MAX_ASPECT_RATIO * min(file.size):
            raise ValueError(f"{file.width:,} x {file.height:,} pixels is a line, not a picture")
        if file.format != "MPO" and (pages := getattr(file, "n_frames", 1)) > 1:
            raise ValueError(f"it has {pages} pages, which have to be saved one by one")
        if file.tile and file.tile[0].args == "LA;16B":
            return _decode_deep_grey_with_alpha(file)
        if low_byte_tiles := _get_low_byte_tiles(file):
            return _decode_16_bit_colour(file, path, low_byte_tiles)
        if not max_side or _has_high_bit_depth(file):
            return extract_oriented_pixels(file)
        # Pillow resizes 1-bit and palette images by nearest neighbour, which drops thin lines.
        image = file if file.format in ("JPEG", "MPO") else _convert_to_8_bit(file)
        image.thumbnail((max_side, max_side))
        return extract_oriented_pixels(image)


def extract_oriented_pixels(image: Image.Image) -> DecodedImage:
    """Return the pixels and alpha of `image`, with its EXIF orientation applied."""
    if _has_high_bit_depth(image):
        pixels = np.array(ImageOps.exif_transpose(image))[..., None]
        return DecodedImage(pixels.astype(pixels.dtype.newbyteorder("="), copy=False), None)
    image = _convert_to_8_bit(ImageOps.exif_transpose(image))
    pixels, has_alpha = np.atleast_3d(np.array(image)), image.mode.endswith("A")
    return (
        DecodedImage(pixels[..., :-1], pixels[..., -1]) if has_alpha else DecodedImage(pixels, None)
    )


def _convert_to_8_bit(image: Image.Image) -> Image.Image:
    """Return `image` in mode L, LA, RGB or RGBA. A palette image that uses only greys is grey."""
    is_grey = image.mode in ("1", "L", "LA")
    if image.mode == "P":
        used = np.flatnonzero(image.histogram())
        palette = np.resize(image.getpalette() or 0, (256, 3))
        is_grey = not np.ptp(palette[used], axis=1).any()
    return image.convert(("L" if is_grey else "RGB") + "A" * image.has_transparency_data)


def _get_low_byte_tiles(file: ImageFile.ImageFile) -> list[Any]:
    """Return decoder tiles with the byte order swapped if `file` is 16-bit colour, or else none."""
    tiles = []
    for tile in file.tile:
        raw_mode, *options = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        if not (match := _16_BIT_COLOUR_MODE.fullmatch(str(raw_mode))):
            return []
        is_big_endian = match[2] == "B" or (match[2] == "N" and sys.byteorder == "big")
        swapped = match[1] + ("L" if is_big_endian else "B")
        tiles.append(tile._replace(args=(swapped, *options) if options else swapped))
    return tiles


def _decode_16_bit_colour(file: Image.Image, path: Path, low_byte_tiles: list[Any]) -> DecodedImage:
    """Pillow keeps only the high byte of 16-bit colour, so a second pass decodes the low byte."""
    high_bytes, alpha = extract_oriented_pixels(file)
    with Image.open(path) as second_pass:
        second_pass.tile = low_byte_tiles
        return DecodedImage(
            high_bytes.astype(np.uint16) << 8 | extract_oriented_pixels(second_pass).pixels, alpha
        )


def _decode_deep_grey_with_alpha(file: ImageFile.ImageFile) -> DecodedImage:
    """Pillow drops the low bytes, unless the four bytes of each pixel are decoded as RGBA."""
    file.tile = [tile._replace(args="RGBA") for tile in file.tile]
    grey_and_alpha = np.array(ImageOps.exif_transpose(file)).view(">u2").astype(np.uint16)
    return DecodedImage(grey_and_alpha[..., :1], (grey_and_alpha[..., 1] >> 8).astype(np.uint8))


def _has_high_bit_depth(image: Image.Image) -> bool:
    return image.mode in ("I", "F") or image.mode.startswith("I;")
