"""The columns of a table that a report may show for individual rows."""

import pandas as pd

from heedful.data.images.image_arrays import ImageCollection, make_image_table
from heedful.data.rows.column_selection import IGNORED
from heedful.data.rows.dataset import Rows
from heedful.data.tables.table import Names
from heedful.errors import OptionError


def resolve_displayed_columns(
    data: Rows | ImageCollection, show: Names, color: str | None = None
) -> list[str]:
    """Return the columns that `color` and `show` name. Only `color` may name an ignored one."""
    if isinstance(data, ImageCollection):
        if show not in (None, "file", ["file"]) or (show and not data.names):
            raise OptionError("Pictures take only --show file, and only if they are files.")
        return ["file"] if show else []
    colored, displayed = (
        data.table.resolve_columns(color, "--color"),
        data.table.resolve_columns(show, "--show"),
    )
    displayed = [name for name in displayed if name not in colored]
    if ignored := [name for name in displayed if data.schema.left_out.get(name) == IGNORED]:
        raise OptionError(
            f"{ignored[0]!r} is ignored, so no report has it. Remove it from --show or --ignore."
        )
    return colored + displayed


def describe_images(images: ImageCollection, displayed: list[str]) -> pd.DataFrame:
    """Return each image's index, or its file name if that is `displayed`, and any label."""
    return make_image_table(len(images), images.names if displayed else None, images.labels)
