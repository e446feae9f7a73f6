"""Recognising training rows by their contents, where their times do not settle it."""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from heedful.data.ragged import Integers, Ragged
from heedful.series.data.regression_dataset import RegressionDataset

type Hashes = NDArray[np.int32]

_TAIL_LENGTH = 12
_MIN_DISTINCT_VALUES = 4  # a tail with fewer, such as one of zeros, recurs by chance


def hash_rows(readings: RegressionDataset) -> Hashes:
    """A hash of each record's features, target and time. A row number is not hashed as a time."""
    cells = readings.records.inputs.assign(_target=readings.target)
    with np.errstate(over="ignore"):  # float32, so that a copy stored in that type is recognised
        cells = cells.astype(dict.fromkeys(cells.select_dtypes("float").columns, np.float32))
    if readings.layout.time:
        cells["_time"] = readings.records.times.values
    return pd.util.hash_pandas_object(cells, index=False).to_numpy().astype(np.int32)


def hash_tails(series: Ragged) -> Hashes:
    """A hash of the last values of each series, to find them again in a file with no times."""
    ends = (series.starts + series.lengths)[series.lengths >= _TAIL_LENGTH]
    tails = series.values[ends[:, None] + np.arange(-_TAIL_LENGTH, 0)]
    distinct_counts = 1 + (np.diff(np.sort(tails), axis=1) > 0).sum(1)
    return _hash_windows(tails[distinct_counts >= _MIN_DISTINCT_VALUES])


def count_seen_steps(series: Ragged, tail_hashes: Hashes, default_counts: Integers) -> Integers:
    """For each series, its steps up to the last tail in `tail_hashes`, or else the default."""
    if not len(tail_hashes) or len(series.values) < _TAIL_LENGTH:
        return default_counts
    hashes = _hash_windows(sliding_window_view(series.values, _TAIL_LENGTH))
    last_indices = np.flatnonzero(np.isin(hashes, tail_hashes)) + _TAIL_LENGTH - 1
    counts = np.zeros_like(default_counts)
    np.maximum.at(
        counts, series.get_series_indices()[last_indices], series.get_positions()[last_indices] + 1
    )
    return np.where(counts > 0, counts, default_counts)


def _hash_windows(windows: NDArray[np.float64]) -> Hashes:
    frame = pd.DataFrame(windows, copy=False)
    return pd.util.hash_pandas_object(frame, index=False).to_numpy().astype(np.int32)
