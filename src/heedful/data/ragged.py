"""Series of unequal length in one flat array."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Ragged:
    """Evenly spaced series, concatenated. Gaps are NaN, and no series starts with one."""

    values: Floats
    lengths: Integers

    @classmethod
    def from_series(cls, series: Sequence[Floats]) -> Self:
        return cls(
            np.concatenate(series).astype(float), np.array([len(values) for values in series])
        )

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, series: int) -> Floats:
        return self.values[self.starts[series] :][: self.lengths[series]]

    @cached_property
    def starts(self) -> Integers:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def is_sparse(self) -> bool:
        """Whether the values are mostly zero and never negative, as in intermittent demand."""
        return bool(np.nanmin(self.values) == 0 and np.mean(self.values == 0) > 0.5)

    def get_series_indices(self) -> Integers:
        """Return the series index of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def get_positions(self) -> Integers:
        """Return the index of each value within its series."""
        return np.arange(len(self.values)) - np.repeat(self.starts, self.lengths)

    def mask_from(self, ends: Integers) -> Flags:
        """Return a mask of the values at or after their series' index in `ends`."""
        return np.arange(len(self.values)) >= np.repeat(self.starts + ends, self.lengths)

    def compute_abs_differences(self, lag: int) -> Floats:
        """Return each value's absolute difference over `lag` steps, or NaN if it is unknown."""
        differences = np.full(len(self.values), np.nan)
        differences[lag:] = np.abs(self.values[lag:] - self.values[:-lag])
        differences[~self.mask_from(np.full(len(self), lag))] = np.nan
        return differences

    def compute_mase_scale(self, season: int, ends: Integers) -> Floats:
        """Return each series' mean absolute seasonal difference before `ends` (MASE scale).

        Where that is zero or unknown, use the one-step difference instead.
        """
        seasonal = self.compute_means(self.compute_abs_differences(season), ends)
        return (
            seasonal
            if seasonal.all()
            else np.where(
                seasonal > 0, seasonal, self.compute_means(self.compute_abs_differences(1), ends)
            )
        )

    def compute_means(self, values: Floats, ends: Integers) -> Floats:
        """Return each series' mean of `values` before `ends`, ignoring NaN, or 0 if empty."""
        is_included = ~np.isnan(values) & ~self.mask_from(ends)
        totals = np.add.reduceat(np.where(is_included, values, 0.0), self.starts)
        means: Floats = totals / np.maximum(np.add.reduceat(is_included, self.starts, dtype=int), 1)
        return means
