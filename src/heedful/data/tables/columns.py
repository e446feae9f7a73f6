"""Encoding of numeric and categorical columns with missing values as standardized channels."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr

from heedful.data.tables.integer_columns import has_gaps, is_integer
from heedful.data.tables.privacy import MIN_SHARED_COUNT, blur_levels

Channels = NDArray[np.float32]
MAX_FEATURE_CATEGORIES = 32  # rarer and unseen categories are all encoded as unknown
MAX_OUTPUT_CATEGORIES = 256  # for a column that the model must also output
UNKNOWN = -1  # the code of any other category
_MAX_SUPPORT_SIZE, _MAX_SUPPORT_VALUE = 64, 1000  # more, or larger, may be individuals' values
_MAX_Z_SCORE = 8.0  # in standard deviations


@dataclass(frozen=True)
class Encoding:
    """The mapping of a column to channels: one for a number, or one per category."""

    name: str
    categories: tuple[str, ...] = ()
    centre: float = 0.0
    scale: float = 1.0
    logged_from: float | None = None  # the training minimum, if a log scale is used
    events: bool = False  # whether a blank means "no event" rather than "unknown"
    levels: tuple[float, ...] = ()  # ascending quantile grid of the values
    exact: tuple[int, ...] = ()  # indices of point-mass levels, such as 0 among amounts
    decimals: int | None = None  # decimal places of the values; None if over 8
    spellings: tuple[str, ...] = ()  # the most frequent spelling of each category
    case_sensitive: bool = False  # otherwise the categories are in lower case
    support: tuple[float, ...] = ()  # the allowed outputs, for integers with gaps

    @classmethod
    def fit(cls, name: str, column: pd.Series) -> Self | None:
        """Fit an encoding to `column`. Return None if the column is empty or constant."""
        values = column.dropna()
        events = is_event_column(column)
        if values.empty or ((values == values.iloc[0]).all() and not events):
            return None
        if events and pd.api.types.is_float_dtype(values):
            return cls(name, scale=abs(float(values.iloc[0])) or 1.0, events=True)
        if not pd.api.types.is_float_dtype(values):
            return cls(name, tuple(_sort_by_count(values)[:MAX_FEATURE_CATEGORIES]), events=events)
        # right-skewed.
        use_log_scale = bool(values.min() > 0 and values.mean() > 1.15 * values.median())
        numbers = np.log(values.to_numpy()) if use_log_scale else values.to_numpy()
        return cls(
            name,
            (),
            float(numbers.mean()),
            float(numbers.std()),
            float(values.min()) if use_log_scale else None,
        )

    @classmethod
    def from_numbers(cls, name: str, column: pd.Series, max_levels: int) -> Self:
        """Fit a numeric encoding that `decode` can invert, with up to `max_levels` levels."""
        values = _remove_outliers(column.dropna().to_numpy())
        levels, counts = np.unique(values, return_counts=True)
        exact, support = np.arange(len(levels)), _find_support(values)
        if len(levels) > max_levels:
            uniform = np.linspace(0, 1, max_levels)
            quantiles = (uniform + ndtr(6.4 * uniform - 3.2)) / 2  # oversample the tails
            level_indices = np.searchsorted(
                counts.cumsum(), [0, *quantiles[1:-1] * len(values), len(values)]
            )
            levels, counts = levels[np.unique(level_indices)], counts[np.unique(level_indices)]
            exact = np.flatnonzero(counts > len(values) / max_levels)
        is_shared = np.isin(np.arange(len(levels)), exact) & (counts >= MIN_SHARED_COUNT)
        levels = blur_levels(levels, values, is_shared | np.isin(levels, support))
        return cls(
            name,
            centre=float(values.mean()),
            scale=float(values.std()) if len(levels) > 1 else 1.0,
            levels=tuple(levels.tolist()),
            exact=tuple(exact.tolist()),
            decimals=_count_decimals(values[:: len(values) // 10_000 + 1]),
            support=tuple(support.tolist()),
        )

    @classmethod
    def from_categories(
        cls, name: str, column: pd.Series, original_labels: pd.Series, case_sensitive: bool
    ) -> Self:
        """Fit a categorical encoding that `decode` can invert.

        `column` is lowercase unless `case_sensitive`. `original_labels` has the input spellings.
        """
        categories = tuple(_sort_by_count(column)[:MAX_OUTPUT_CATEGORIES])
        if case_sensitive:
            return cls(name, categories, spellings=categories, case_sensitive=True)
        spellings_by_count = _sort_by_count(original_labels)[::-1]
        spelling_by_label = dict(
            zip(spellings_by_count.str.lower(), spellings_by_count, strict=True)
        )
        return cls(
            name, categories, spellings=tuple(spelling_by_label[label] for label in categories)
        )

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        return cls(**{key: tuple(v) if isinstance(v, list) else v for key, v in saved.items()})  # type: ignore[arg-type]

    @property
    def width(self) -> int:
        return len(self.categories) or 1

    def encode_cells(self, column: pd.Series) -> NDArray[np.float64]:
        """Return the category code or the z-score of each cell, with NaN if it is missing."""
        if self.categories:
            codes = pd.Index(self.categories).get_indexer(pd.Index(column))
            return np.where(column.isna(), UNKNOWN if self.events else np.nan, codes)
        values = column.to_numpy(dtype=float)
        if self.events:
            values = np.nan_to_num(values)
        if self.logged_from:
            values = np.log(values.clip(self.logged_from / 2))
        return np.asarray((values - self.centre) / self.scale)

    def encode(self, column: pd.Series) -> Channels:
        """Return the channels, of shape (rows, width), with NaN for a missing cell."""
        cells = self.encode_cells(column)[:, None]
        if self.categories:
            return np.where(np.isnan(cells), np.float32(np.nan), cells == np.arange(self.width))
        return np.asarray(cells.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE), np.float32)

    def decode(self, cells: NDArray[Any], bounded: bool = True) -> NDArray[Any]:
        """Invert `encode_cells`, and round to the precision of the training column.

        If `bounded`, clip to the training range. A column that was never negative stays
        non-negative.
        """
        if self.categories:
            return np.asarray(np.asarray(self.spellings, dtype=object)[cells.astype(int)])
        values = cells.astype(float) * self.scale + self.centre
        floor = 0 if self.levels[0] >= 0 else -np.inf
        values = values.clip(*((self.levels[0], self.levels[-1]) if bounded else (floor, np.inf)))
        if self.support:
            support = np.array(self.support)
            nearest = support[np.searchsorted((support[1:] + support[:-1]) / 2, values)]
            values = np.where((values > support[0]) & (values < support[-1]), nearest, values)
        # As many digits as float32 holds.
        float32_decimals = 5 - int(np.floor(np.log10(self.scale)))
        rounded = values.round(float32_decimals if self.decimals is None else self.decimals) + 0.0
        if bounded and self.decimals is None:  # rounding may have left the range
            return np.asarray(rounded.clip(self.levels[0], self.levels[-1]))
        return np.asarray(rounded)


def _sort_by_count(column: pd.Series) -> pd.Index:
    return column.value_counts().sort_index().sort_values(ascending=False, kind="stable").index


def _remove_outliers(values: NDArray[Any]) -> NDArray[Any]:
    """Drop values further from the central range than 10 times its width.

    Such outliers would dominate the scale.
    """
    tail_fraction = min(0.5, max(0.005, 1 / len(values)))
    low, high = np.quantile(values, [tail_fraction, 1 - tail_fraction], method="nearest")
    if len(values) < 20 or low == high:
        return values
    return np.asarray(
        values[(values >= low - 10 * (high - low)) & (values <= high + 10 * (high - low))]
    )


def _find_support(values: NDArray[Any]) -> NDArray[Any]:
    """Return the values of a column of small integers with gaps, such as 7, 14 and 28, or none."""
    if np.abs(values).max() > _MAX_SUPPORT_VALUE or not is_integer(values):
        return values[:0]
    distinct = np.unique(values)
    return distinct if len(distinct) <= _MAX_SUPPORT_SIZE and has_gaps(values) else values[:0]


def _count_decimals(values: NDArray[Any]) -> int | None:
    candidates = (n for n in range(9) if np.allclose(values.round(n), values, 1e-14, 0))
    return next(candidates, None)


def is_event_column(column: pd.Series) -> bool:
    """Return whether `column` is mostly blank, with labels or one number on scattered rows."""
    is_filled = column.notna().to_numpy()
    if not 0 < is_filled.mean() < 0.5 or np.count_nonzero(np.diff(is_filled)) < 3:
        return False
    return not pd.api.types.is_float_dtype(column) or column.nunique() == 1


def describe_unused_columns(names: Iterable[str], used: Container[str]) -> list[str]:
    unused = [name for name in names if name not in used]
    return [f"{name!r} is not used: it does not vary before the held-out rows." for name in unused]


def describe_unseen_values(encodings: tuple[Encoding, ...], frame: pd.DataFrame) -> Iterator[str]:
    """Yield a warning for each column with unseen categories or out-of-range numbers."""
    for encoding in (encoding for encoding in encodings if encoding.name in frame):
        column = frame[encoding.name].dropna()
        if encoding.categories:
            is_unseen = ~column.isin(encoding.categories) & (
                encoding.width < MAX_FEATURE_CATEGORIES
            )
        else:
            is_unseen = pd.Series(
                np.abs(encoding.encode(column)[:, 0]) >= _MAX_Z_SCORE, column.index
            )
        if is_unseen.any():
            yield (
                f"{encoding.name!r} has values unlike those learned from, such as "
                f"{column[is_unseen].iloc[0]}. Results that use them "
                "are less sure than their bands."
            )


def fit_encodings(training: pd.DataFrame) -> tuple[Encoding, ...]:
    """Return an encoding for each column that varies in `training`."""
    return tuple(filter(None, (Encoding.fit(name, training[name]) for name in training.columns)))


def encode_columns(
    encodings: tuple[Encoding, ...], frame: pd.DataFrame, series_indices: NDArray[Any]
) -> Channels:
    """Return the concatenated channels of all `encodings`.

    A missing value is forward-filled within its series, or else set to the training mean.
    """
    parts = [np.empty((len(frame), 0), np.float32)]
    for encoding in encodings:
        channels = encoding.encode(frame[encoding.name])
        if np.isnan(channels).any():
            channels = pd.DataFrame(channels).groupby(series_indices).ffill().fillna(0).to_numpy()
        parts.append(channels)
    return np.concatenate(parts, axis=1)


def find_target_leaks(
    encodings: tuple[Encoding, ...], channels: Channels, target: NDArray[Any]
) -> list[str]:
    """Return up to 3 columns that predict `target` linearly and almost exactly, if any.

    Such columns are probably target leakage.
    """
    rows = np.flatnonzero(~np.isnan(target))
    rows = rows[:: len(rows) // 5000 + 1]
    y, starts = target[rows], np.cumsum([0, *(encoding.width for encoding in encodings)])
    columns = {}
    for encoding, start in zip(encodings, starts, strict=False):
        if not encoding.categories:
            z = channels[rows, start].astype(float)
            columns[encoding.name] = np.exp(z * encoding.scale) if encoding.logged_from else z

    def compute_residual_fraction(names: list[str]) -> float:
        design = np.column_stack([np.ones(len(y)), *(columns[name] for name in names)])
        centred = y - y.mean()
        return float(np.var(centred - design @ np.linalg.lstsq(design, centred)[0]) / y.var())

    selected: list[str] = []
    while len(y) >= 30 and y.var() > 0 and len(selected) < min(3, len(columns)):
        selected.append(min(columns, key=lambda name: compute_residual_fraction([*selected, name])))
        if compute_residual_fraction(selected) < 0.002:
            return selected
    return []
