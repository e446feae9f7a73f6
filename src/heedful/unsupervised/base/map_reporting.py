"""Report sections for embeddings: scatter plots, reconstructions and RBM weights."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from heedful.base.evaluation import Evaluation
from heedful.data.images.image_arrays import ImageCollection
from heedful.data.images.image_files import Array
from heedful.data.ragged import Integers
from heedful.data.rows.dataset import Rows
from heedful.data.tables.table import Names
from heedful.errors import OptionError
from heedful.report.page import Section
from heedful.report.picture_charts import make_gallery
from heedful.report.point_map import ScatterPlot
from heedful.unsupervised.base.shown_columns import describe_images, resolve_displayed_columns

_MAX_LISTED_UNITS, _FILTER_GRID = 24, (5, 12)


def get_colour_values(data: Rows | ImageCollection, color: str | None) -> pd.Series | None:
    """Return the values that colour the points. Images use their labels, if they have any."""
    if isinstance(data, ImageCollection):
        if color not in (None, "label") or (color and data.labels is None):
            raise OptionError("Pictures take --color label, if they have labels or lie in folders.")
        return None if data.labels is None else pd.Series(data.labels)
    if color is None:
        return None
    name, *_ = data.table.resolve_columns(color, "--color")
    if data.table.is_numeric(name):
        return pd.Series(data.table.numbers(name))
    return data.table.read_labels(name).replace("", None).astype(object)


def make_map_section(
    data: Rows | ImageCollection,
    displayed: Integers,
    maps: Mapping[str, Array],
    color: str | None,
    evaluation: Evaluation,
    show: Names = None,
) -> Section:
    """Return scatter plots of `maps`, which has each method's codes for rows `displayed`.

    A point's tooltip has its row number, and only the columns that `color` and `show` name.
    """
    values, thumbnails = get_colour_values(data, color), []
    if isinstance(data, ImageCollection):
        tooltip_cells = describe_images(data, resolve_displayed_columns(data, show)).iloc[displayed]
        height, width = (min(side_length, 32) for side_length in data.size)
        resized = data.take(displayed).resize(height, width, max(data.channels))
        thumbnails = list(
            (255 * np.asarray(resized.images, np.float32).clip(0, 1)).astype(np.uint8)
        )
    else:
        tooltip_cells = (
            data.table.frame[resolve_displayed_columns(data, show, color)]
            .iloc[displayed]
            .rename_axis("row")
        )
        tooltip_cells = tooltip_cells.reset_index(allow_duplicates=True)
    tooltips = [
        "\n".join(f"{name}: {cell}" for name, cell in zip(tooltip_cells.columns, row, strict=True))
        for row in tooltip_cells.itertuples(index=False)
    ]
    charts = [
        ScatterPlot(
            method,
            ", ".join(
                f"{name} {value:.3g}" for name, value in evaluation.scores.T.get(method, {}).items()
            ),
            _project_to_2d(codes),
            tooltips,
            None if values is None else values.iloc[displayed],
            thumbnails,
        )
        for method, codes in maps.items()
    ]
    text = f"{len(displayed):,} of {len(data):,}. Point at one to see what it is."
    if max(codes.shape[1] for codes in maps.values()) > 2:
        text += " The codes are shown along their two main directions."
    return Section("The map", text, charts)


def make_reconstruction_section(
    data: ImageCollection, displayed: Integers, reconstructions: Array
) -> Section:
    originals = [data.images[index] / data.get_white_point(index) for index in displayed]
    return Section(
        "There and back",
        charts=[make_gallery([("Given", originals), ("From its code", list(reconstructions))])],
    )


def make_units_section(weights: Array, names: list[str], image_shape: list[int] | None) -> Section:
    """Describe `weights` (hidden units, visible units), by descending norm."""
    order = np.argsort(-np.linalg.norm(weights, axis=1))
    if image_shape:
        order = order[
            np.linspace(
                0, len(order) - 1, min(len(order), _FILTER_GRID[0] * _FILTER_GRID[1])
            ).astype(int)
        ]
        filters = weights[order] / np.abs(weights[order]).max(1, keepdims=True) / 2 + 0.5
        filters = filters.reshape(-1, *image_shape).transpose(0, 2, 3, 1)
        rows = [
            ("", list(filters[index : index + _FILTER_GRID[1]]))
            for index in range(0, len(filters), _FILTER_GRID[1])
        ]
        text = "Brightness in the light parts turns a unit on, and in the dark parts off."
        return Section("What the hidden units learned", text, [make_gallery(rows)])

    def list_top_inputs(unit_weights: Array) -> str:
        return ", ".join(
            names[at]
            for at in np.argsort(-unit_weights)[:6]
            if unit_weights[at] > 0.3 * np.abs(unit_weights).max()
        )

    table = [
        (unit + 1, list_top_inputs(weights[unit]), list_top_inputs(-weights[unit]))
        for unit in order[:_MAX_LISTED_UNITS]
    ]
    listing = pd.DataFrame(table, columns=["Unit", "Turned on by", "Turned off by"]).astype(str)
    return Section(
        "What the hidden units learned", "A column of numbers counts when it is high.", rows=listing
    )


def _project_to_2d(codes: Array) -> Array:
    if codes.shape[1] > 2 and len(codes) > 2 and codes.std(0).any():
        return np.asarray(PCA(2, random_state=0).fit_transform(codes))
    return np.column_stack(
        [codes[:, 0], codes[:, 1] if codes.shape[1] > 1 else np.arange(len(codes))]
    )
