"""Charts for images: galleries, attention overlays and a confusion matrix."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from PIL import Image

from heedful.report.attention import Array
from heedful.report.chart import TEXT_COLOUR, Chart, format_label

_MAX_LABELS = 25


def make_gallery(
    rows: Sequence[tuple[str, Sequence[Array]]], captions: Sequence[str] = ()
) -> Chart:
    """Plot labelled rows of images (height, width, 1 or 3) with values from 0 to 1."""
    column_count = max(len(images) for _, images in rows)
    side_length = min(10 / column_count, 3.2)

    def draw(figure: Figure) -> None:
        grid = figure.subplots(len(rows), column_count, squeeze=False)
        top = 1 - 0.25 / figure.get_figheight()
        figure.subplots_adjust(
            0.08, 0.01, 0.08 + side_length * column_count / 11 * 0.99, top, 0.05, 0.05
        )
        for axes in grid.flat:
            axes.set(xticks=[], yticks=[], frame_on=False)
        for row_axes, (label, images) in zip(grid, rows, strict=True):
            row_axes[0].set_ylabel(label, rotation=0, ha="right", va="center")
            for axes, image in zip(row_axes, images, strict=False):
                axes.imshow(image.clip(0, 1), cmap="gray", vmin=0, vmax=1, interpolation="none")
        for axes, caption in zip(grid[0], captions, strict=False):
            axes.set_title(
                format_label(caption[-int(13 * side_length) :]), fontsize=8, fontweight="normal"
            )

    return Chart("Pictures", (11.0, side_length * len(rows) + 0.3), draw)


def overlay_heatmap(image: Array, weights: Array) -> Array:
    """Return the uint8 `image` with `weights` overlaid as a heat map, scaled to [0, 1]."""
    size, intensities = image.shape[1::-1], np.float32(weights / (weights.max() or 1))
    heatmap = np.asarray(Image.fromarray(intensities).resize(size, Image.Resampling.BILINEAR))[
        ..., None
    ]
    dimmed = 0.1 + 0.6 * image.mean(2, keepdims=True) / 255
    return np.asarray(dimmed + 0.75 * heatmap * (np.array([1.0, 0.45, 0.0]) - dimmed))


def make_confusion_chart(targets: pd.Series, predictions: pd.Series) -> Chart:
    """Plot the confusion matrix of up to `_MAX_LABELS` labels, those with most errors."""
    is_wrong = targets != predictions
    error_counts = pd.concat([targets[is_wrong], predictions[is_wrong]]).value_counts()
    names = sorted(list(dict.fromkeys([*error_counts.index, *targets]))[:_MAX_LABELS])
    counts = pd.crosstab(targets, predictions).reindex(index=names, columns=names, fill_value=0)

    def draw(figure: Figure) -> None:
        figure.set_layout_engine("constrained")
        axes, positions = figure.subplots(), np.arange(len(names)) + 0.5
        fractions = (
            counts.to_numpy() / targets.value_counts().reindex(names).fillna(1).to_numpy()[:, None]
        )
        axes.pcolormesh(fractions, cmap="Blues", norm=PowerNorm(0.5, 0, 1))
        for row, column in zip(*fractions.nonzero(), strict=True):
            colour = "white" if fractions[row, column] > 0.35 else TEXT_COLOUR
            count = str(counts.iat[row, column])
            axes.text(column + 0.5, row + 0.5, count, color=colour, ha="center", va="center")
        tick_labels = [format_label(name, 20) for name in names]
        axes.set_xticks(positions, tick_labels, rotation=45, ha="right")
        axes.set_yticks(positions, tick_labels)
        axes.set(xlabel="Predicted", ylabel="True label", aspect="equal", ylim=(len(names), 0))
        axes.tick_params(length=0)

    return Chart("Confusion matrix", (11.0, 2.2 + 0.34 * len(names)), draw)
