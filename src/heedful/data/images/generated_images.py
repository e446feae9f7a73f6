"""Writing images that were generated from captions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from heedful.data.images.image_arrays import ImageCollection, write_images
from heedful.data.images.image_files import Array
from heedful.data.io.writer import write_table
from heedful.files import IMAGE_SUFFIXES

_UPSCALE_FACTOR, _GAP_PIXELS, _GRID_COLUMNS = 4, 1, 16


def write_generated_images(captions: Sequence[str], images: Array, path: Path) -> None:
    """Write `images` as a grid, an array, or a directory for `read_captioned_images`.

    Each caption must have the same number of images.
    """
    images_per_caption = len(images) // len(captions)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        write_images(
            ImageCollection(
                make_image_grid(
                    images, images_per_caption if images_per_caption > 1 else len(images)
                )[None],
                "",
            ),
            path,
        )
        return
    names = [f"{index + 1:0{len(str(len(images)))}}.png" for index in range(len(images))]
    write_images(ImageCollection(images, "", None if path.suffix else names), path)
    if not path.suffix:
        table = pd.DataFrame({"file_name": names, "text": np.repeat(captions, images_per_caption)})
        write_table(table, path / "metadata.csv")


def make_image_grid(images: Array, column_count: int) -> Array:
    """Tile `images` into one image with at most `column_count` columns. Upscale a small grid."""
    column_count = min(column_count, max(_GRID_COLUMNS, int(len(images) ** 0.5)))
    margins = (0, -len(images) % column_count), (0, _GAP_PIXELS), (0, _GAP_PIXELS), (0, 0)
    cells = np.pad(images, margins, constant_values=255)
    rows = cells.reshape(-1, column_count, *cells.shape[1:]).swapaxes(1, 2)
    grid = rows.reshape(-1, column_count * cells.shape[2], 3)[:-_GAP_PIXELS, :-_GAP_PIXELS]
    zoom = _UPSCALE_FACTOR if len(images) <= _GRID_COLUMNS**2 else 1
    return np.asarray(grid.repeat(zoom, 0).repeat(zoom, 1))
