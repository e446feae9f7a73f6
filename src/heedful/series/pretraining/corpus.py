"""Reading a directory of real series, and sampling training windows from it.

Shapes: B series, T time steps.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor

from heedful.data.ragged import Floats
from heedful.errors import DataError
from heedful.series.pretraining.augmentation import apply_mixup, augment_series
from heedful.series.pretraining.frequencies import (
    BUCKET_LENGTHS,
    FREQUENCIES,
    get_frequency_periods,
    get_frequency_weights,
)
from heedful.series.pretraining.random_processes import ProcessSampler

FILE_SIZE_EXPONENT = 0.6  # a file's sampling weight is its value count to this power
FREQUENCY_SIZE_EXPONENT = 0.3  # likewise for a frequency and the total weight of its series
MIN_LENGTH_FRACTION = 0.3  # of the bucket length, for a series to be sampled in that bucket
MIN_FREQUENCY_WEIGHT = 1e-6  # so that a corpus of one frequency can fill every bucket
CORPUS_FREQUENCIES = [name for name, entry in FREQUENCIES.items() if all(entry.seasonal_periods)]


class CorpusFile(NamedTuple):
    """The series of one source at one frequency, each on a regular grid with NaN for gaps."""

    source: str
    frequency: str
    series: list[Floats]


def read_corpus(directory: Path) -> list[CorpusFile]:
    """Read each SOURCE.FREQUENCY.parquet file, whose column `values` has a list for each series."""
    if not (paths := sorted(directory.glob("*.parquet"))):
        raise DataError(f"{directory} has no SOURCE.FREQUENCY.parquet files.")
    return [read_corpus_file(path) for path in paths]


def read_corpus_file(path: Path) -> CorpusFile:
    source, _, frequency = path.stem.rpartition(".")
    if frequency not in CORPUS_FREQUENCIES:
        raise DataError(
            f"Expected {path} to be named SOURCE.FREQUENCY.parquet, where FREQUENCY is one of "
            f"{', '.join(CORPUS_FREQUENCIES)}."
        )
    try:
        column = pq.read_table(path)["values"].cast(pa.list_(pa.float64())).drop_null()
    except (KeyError, pa.ArrowException) as error:
        raise DataError(
            f"Expected {path} to be a Parquet file whose column 'values' has lists of numbers."
        ) from error
    series = [values for values in column.to_numpy() if not np.isnan(values).all()]
    if not series or any(np.isinf(values).any() for values in series):
        raise DataError(f"{path} has an infinite value, or no values. Write NaN for a gap.")
    return CorpusFile(source, frequency, series)


class CorpusSampler:
    """Samples augmented windows from `files`, whose values it holds on the default device."""

    def __init__(self, files: Sequence[CorpusFile]) -> None:
        all_series, frequency_indices, sampling_weights = [], [], []
        for file in files:
            lengths = np.array([len(values) for values in file.series])
            all_series += file.series
            frequency_indices += [list(FREQUENCIES).index(file.frequency)] * len(file.series)
            sampling_weights.append(lengths / lengths.sum() ** (1 - FILE_SIZE_EXPONENT))
        self.values = torch.tensor(np.concatenate(all_series), dtype=torch.float32)
        self.lengths = torch.tensor([len(values) for values in all_series])
        self.start_offsets = self.lengths.cumsum(0) - self.lengths  # into self.values
        self.frequency_indices = torch.tensor(frequency_indices)
        self.sampling_weights = torch.tensor(np.concatenate(sampling_weights))
        self.frequency_periods = get_frequency_periods()

    def compute_bucket_weights(self, bucket_index: int) -> Tensor:
        """Return each series' sampling weight in a length bucket, rebalanced by frequency."""
        min_length = int(BUCKET_LENGTHS[bucket_index] * MIN_LENGTH_FRACTION)
        weights = self.sampling_weights * (self.lengths >= self.lengths.max().clamp(max=min_length))
        totals = torch.zeros(len(FREQUENCIES), dtype=weights.dtype)
        totals = totals.index_add(0, self.frequency_indices, weights)
        size_factors = (totals / totals.max()) ** FREQUENCY_SIZE_EXPONENT
        target_totals = (
            get_frequency_weights(bucket_index).clamp(min=MIN_FREQUENCY_WEIGHT) * size_factors
        )
        return weights * (target_totals / totals.clamp(min=1e-9))[self.frequency_indices]

    def sample_indices(self, weights: Tensor, series_count: int) -> Tensor:
        """Sample series indices (B,), sorted by frequency so that two samples mostly align."""
        indices = weights.multinomial(series_count, replacement=True)
        return indices[self.frequency_indices[indices].argsort()]

    def sample_windows(self, series_indices: Tensor, step_count: int) -> Tensor:
        """Return a random window (B, T) of each series, padded with NaN after the series ends."""
        lengths = self.lengths[series_indices, None]
        max_start = (lengths - step_count * 0.7).maximum(lengths * 0.25)
        time = (torch.rand(len(series_indices), 1) * max_start).long() + torch.arange(step_count)
        flat_indices = self.start_offsets[series_indices, None] + time.minimum(lengths - 1)
        return self.values[flat_indices].where(time < lengths, torch.nan)

    def sample_batch(
        self, series_count: int, bucket_index: int, step_count: int
    ) -> tuple[Tensor, Tensor]:
        """Return augmented windows (B, T), NaN where missing, and their seasonal periods (B, 3)."""
        weights = self.compute_bucket_weights(bucket_index)
        indices = self.sample_indices(weights, series_count)
        partner_indices = self.sample_indices(weights, series_count)
        values = self.sample_windows(indices, step_count)
        partner_values = self.sample_windows(partner_indices, step_count)
        frequency_indices = self.frequency_indices[indices]
        same_frequency = frequency_indices == self.frequency_indices[partner_indices]
        rng = ProcessSampler(series_count, step_count)
        values = augment_series(rng, apply_mixup(rng, values, partner_values, same_frequency))
        return values, self.frequency_periods[frequency_indices]
