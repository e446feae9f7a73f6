"""Fitting the scales of a table's numeric columns, and applying them."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from heedful.data.ragged import Flags, Floats
from heedful.data.tables.columns import Channels, Encoding

MIN_PIXEL_COLUMNS = 30  # columns with one range needed to treat a table as images
MAX_CELL = 1e6  # standard deviations. Squares of it stay finite
_MAX_COLUMN_LEVELS, _MAX_TOTAL_LEVELS = 16, 2048  # per numeric column, and per table


def standardize(values: Floats, encodings: tuple[Encoding, ...]) -> Channels:
    cells = np.empty(values.shape, np.float32)
    for index, encoding in enumerate(encodings):
        cells[:, index] = ((values[:, index] - encoding.centre) / encoding.scale).clip(
            -MAX_CELL, MAX_CELL
        )
    return cells


def fit_numbers(
    encodings: tuple[Encoding, ...], values: Floats, is_training: Flags | None = None
) -> tuple[Encoding, ...]:
    """Fit the numeric `encodings`. A column that is constant in training is fitted on all rows."""
    level_count, fitted = (
        min(_MAX_COLUMN_LEVELS, max(2, _MAX_TOTAL_LEVELS // len(encodings))),
        list(encodings),
    )
    for index, encoding in enumerate(encodings):
        if encoding.categories:
            continue
        column = pd.Series(
            values[:, index] if is_training is None else values[is_training[:, index], index]
        )
        if is_training is None or column.min() < column.max():
            fitted[index] = Encoding.from_numbers(encoding.name, column, level_count)
    return (
        tuple(fitted)
        if any(encoding.categories for encoding in fitted)
        else _apply_common_scale(fitted, values)
    )


def _apply_common_scale(encodings: list[Encoding], values: Floats) -> tuple[Encoding, ...]:
    """Give many columns with one range, such as pixels, a common scale.

    Separate scales would amplify the columns that are nearly constant.
    """
    if len(encodings) >= MIN_PIXEL_COLUMNS:
        lows, highs = np.fmin.reduce(values), np.fmax.reduce(values)
        (low, high), count = Counter(zip(lows, highs, strict=True)).most_common(1)[0]
        if 2 * count > len(encodings) and low == lows.min() < highs.max() == high:
            scale = float(np.mean([e.scale**2 for e in encodings if len(e.levels) > 1]) ** 0.5)
            return tuple(replace(encoding, scale=scale) for encoding in encodings)
    return tuple(encodings)
