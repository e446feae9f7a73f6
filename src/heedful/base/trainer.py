"""The trainer for tables and images: data splits, batch sampling and chunked inference."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from heedful.base.near_duplicates import group_images, group_rows, merge_groups
from heedful.base.splits import Split
from heedful.data.images.image_arrays import ImageCollection
from heedful.data.ragged import Flags, Integers
from heedful.data.rows.dataset import Rows
from heedful.engine.budget import Budget
from heedful.engine.device import Hardware, map_in_parallel
from heedful.engine.progress import show_progress_bar
from heedful.engine.training import History, Schedule, train
from heedful.nn.models.autoencoder import MAX_RECEPTIVE_RADIUS

MIN_TRAINING_STEPS = 200
MIN_SAMPLES_TO_EVALUATE = 40  # rows or images
MIN_REFIT_FRACTION = 0.05  # with a smaller held-out fraction, there is no refit
_MAX_HELD_OUT_COUNT = 2000
_PROBE_SIZE = 30_000  # rows
_NEGLIGIBLE_COPY_FRACTION = 0.01  # of the rows. It changes a verdict by at most as much
_BUDGET_STEP_FACTOR = 10  # a budget allows up to this multiple of the default step count
_CHUNK_VALUES, _LOG_CHUNK_LENGTH = 2**17, 2048


@dataclass
class Trainer:
    """Trains a network on rows or images within one time budget, and splits the data."""

    hardware: Hardware
    budget: Budget
    seed: int
    progress: bool
    history: History = field(default_factory=History)
    known_hashes: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    held_out_cells: tuple[Flags, Flags] | None = None  # validation and test, for an imputer

    def __post_init__(self) -> None:
        self.random = np.random.default_rng(self.seed)
        self._split_source: object = None

    def train[Batch](
        self,
        network: nn.Module,
        batch: Callable[[], Batch],
        loss: Callable[[Any, Batch], Tensor],
        validate: Callable[[Any], float] | None,
        *,
        steps: float,
        rate: float,
        share: float = 0.85,
        fewest: int = MIN_TRAINING_STEPS,
        **settings: Any,
    ) -> None:
        """Train `network` for at least `fewest` steps, or the fraction `share` of the time left.

        `rate` is the learning rate, and `settings` are further fields of `Schedule`.
        """
        seconds, steps = self.budget.allocate_seconds(share), max(int(steps), fewest)
        defaults: dict[str, Any] = {
            "muon": 1.0,
            "weight_decay": 0.1,
            "averaging": 0.15,
            "checks": 12,
        }
        self._schedule = Schedule(
            steps=steps * (1 if seconds is None else _BUDGET_STEP_FACTOR),
            seconds=seconds,
            learning_rate=rate,
            **defaults | settings,
        )
        self.history = self._run_training(
            network, batch, loss, validate, self._schedule, "Training"
        )

    def refit[Batch](
        self,
        network: nn.Module,
        batch: Callable[[], Batch],
        loss: Callable[[Any, Batch], Tensor],
        held_out_fraction: float,
    ) -> None:
        """Train briefly on all data, if `held_out_fraction` is at least `MIN_REFIT_FRACTION`."""
        if (
            held_out_fraction < MIN_REFIT_FRACTION
            or self.history.interrupted
            or not self.history.best_step
        ):
            return
        schedule = replace(
            self._schedule,
            steps=self.history.best_step // 6 + 2,
            seconds=self.budget.allocate_seconds(0.9),
            learning_rate=self._schedule.learning_rate / 3,
        )
        run = self._run_training(network, batch, loss, None, schedule, "Refitting on all the data")
        self.history.interrupted = run.interrupted

    @contextmanager
    def catch_late_interrupt(self) -> Iterator[None]:
        """Record a Ctrl-C in `history` if training has run, so that its weights are retained."""
        try:
            yield
        except KeyboardInterrupt:
            if not self.history.checks:
                raise
            self.history.interrupted = True

    def get_split(self, data: Rows | ImageCollection) -> Split:
        """Hold out 10% each for validation and test. Repeated calls return the same split.

        Near duplicates stay in one subset, and a time-ordered log is split by segments. The test
        set has no sample from an earlier training, and the training set has every category.
        """
        source = data.table if isinstance(data, Rows) else data
        if self._split_source is not source:
            self._split_source, self._split = source, self._draw_split(data)
        return self._split

    def find_known(self, data: Rows | ImageCollection) -> Flags:
        """Flag the samples that the model was trained on before this warm start."""
        if not len(self.known_hashes):
            return np.zeros(len(data), dtype=bool)
        return np.isin(hash_samples(data), self.known_hashes)

    def _draw_split(self, data: Rows | ImageCollection) -> Split:
        all_indices = np.arange(len(data))
        if len(data) < MIN_SAMPLES_TO_EVALUATE:
            return Split(all_indices, all_indices[:0], all_indices[:0])
        if isinstance(data, Rows) and data.series is not None:
            groups = all_indices // min(len(data) // 20, 2 * MAX_RECEPTIVE_RADIUS)
        else:
            groups = group_samples(data)
        order, known = self.random.permutation(groups.max() + 1), groups[self.find_known(data)]
        size = int(len(order) * min(0.1, _MAX_HELD_OUT_COUNT / len(data)))
        order = order[np.argsort(np.isin(order, known), kind="stable")]
        if isinstance(data, Rows):
            last_first = np.argsort(-np.argsort(order)[groups], kind="stable")
            order = order[~np.isin(order, groups[_find_first_of_categories(data, last_first)])]
        held_out = order[: 2 * size]
        test_size = min(len(held_out) // 2, int((~np.isin(held_out, known)).sum()))
        test, validation = (np.isin(groups, part) for part in np.split(held_out, [test_size]))
        return Split(*map(np.flatnonzero, (~test & ~validation, validation, test)))

    def sample_indices(self, rows: Integers, count: int) -> Integers:
        """Return `count` of `rows`, sampled with replacement."""
        return rows[self.random.integers(len(rows), size=count)]

    def iterate_batches(self, rows: Integers, batch_size: int) -> Iterator[Integers]:
        """Yield batches of `rows` indefinitely, reshuffled for each epoch."""
        order = rows[:0]
        while True:
            while len(order) < batch_size:
                order = np.concatenate([order, self.random.permutation(rows)])
            yield order[:batch_size]
            order = order[batch_size:]

    def sample_windows(self, rows: Integers, count: int, length: int) -> Integers:
        """Return random windows of consecutive entries of `rows`: (count, length)."""
        length = min(length, len(rows))
        starts = self.random.integers(1 - length, len(rows), size=count).clip(0, len(rows) - length)
        return np.asarray(rows[starts[:, None] + np.arange(length)])

    def _run_training(
        self,
        network: nn.Module,
        batch: Any,
        loss: Any,
        validate: Any,
        schedule: Schedule,
        label: str,
    ) -> History:
        batches: Iterator[Any] = (batch() for _ in iter(int, 1))
        progress_label = label if self.progress else None
        return train(
            network,
            batches,
            loss,
            validate=validate,
            schedule=schedule,
            hardware=self.hardware,
            label=progress_label,
        )


def apply_in_chunks(
    function: Callable[[Integers], Tensor],
    rows: Integers,
    width: int,
    device: torch.device,
    min_chunk_size: int = 16,
    label: str | None = None,
) -> Tensor:
    """Apply `function` to `rows` in cache-sized chunks, and concatenate the results.

    `width` is the approximate number of values that are computed for each row.
    """
    chunk_size = max(
        min_chunk_size, _CHUNK_VALUES * (1 if device.type == "cpu" else 64) // max(width, 256)
    )
    if not len(rows):
        return torch.zeros(0)
    first_chunk = torch.no_grad()(function)(rows[:chunk_size]).cpu()
    results = first_chunk.new_empty((len(rows), *first_chunk.shape[1:]))
    results[:chunk_size] = first_chunk

    @torch.no_grad()
    def process_chunk(start: int) -> None:
        results[start : start + chunk_size] = function(rows[start : start + chunk_size])
        update_progress(start / len(rows))

    with show_progress_bar(label) as update_progress:
        map_in_parallel(process_chunk, range(chunk_size, len(rows), chunk_size), device)
    return results


def apply_in_overlapping_chunks(
    function: Callable[[Integers], Tensor],
    row_count: int,
    device: torch.device,
    requested_mask: Any = None,
) -> Tensor:
    """Apply `function` to a time-ordered log in chunks that overlap by `MAX_RECEPTIVE_RADIUS` rows.

    `function` takes row indices of shape (1, length). A chunk after the first that has no row in
    `requested_mask` is skipped and filled with zeros.
    """

    @torch.no_grad()
    def process_chunk(start: int) -> Tensor | None:
        if (
            start
            and requested_mask is not None
            and not requested_mask[start : start + _LOG_CHUNK_LENGTH].any()
        ):
            return None
        first, last = (
            max(0, start - MAX_RECEPTIVE_RADIUS),
            min(row_count, start + _LOG_CHUNK_LENGTH + MAX_RECEPTIVE_RADIUS),
        )
        return function(np.arange(first, last)[None])[0, start - first :][:_LOG_CHUNK_LENGTH].cpu()

    first, *rest = map_in_parallel(process_chunk, range(0, row_count, _LOG_CHUNK_LENGTH), device)
    assert first is not None
    zeros = torch.zeros_like(first)
    return torch.cat([first, *(zeros if part is None else part for part in rest)])[:row_count]


def group_exact_duplicates(items: Any) -> Integers:
    """Return a group id from 0 for each row or image, which exact duplicates share.

    A very frequent item is a common case and not a duplicate, so each occurrence gets its own id.
    """
    keys = np.array([zlib.crc32(item.tobytes()) for item in items])
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    is_frequent = sizes[groups] > max(10, len(keys) / 200)
    return np.unique(np.where(is_frequent, -1 - np.arange(len(keys)), keys), return_inverse=True)[1]


def group_samples(data: Rows | ImageCollection) -> Integers:
    """Return a group id from 0 for each sample, which its copies and near copies share."""
    near = _group_near_rows(data) if isinstance(data, Rows) else group_images(data.images)
    exact = group_exact_duplicates(data.cells if isinstance(data, Rows) else data.images)
    return np.asarray(pd.factorize(merge_groups(near, exact))[0])


def hash_samples(data: Rows | ImageCollection) -> Integers:
    """Return a signed 32-bit hash of each image, or of each row's cells and timestamp."""
    if not isinstance(data, Rows):
        return np.array([zlib.crc32(image.tobytes()) for image in data.images], np.int64) - 2**31
    frame = pd.DataFrame(np.nan_to_num(data.cells, nan=np.inf) + 0.0, copy=False)
    if data.timestamps is not None:
        is_date = data.timestamps.dtype.kind == "M"
        frame["time"] = data.timestamps.astype("datetime64[us]" if is_date else float)
    return pd.util.hash_pandas_object(frame, index=False).to_numpy().view(np.int64) >> 32


def _group_near_rows(rows: Rows) -> Integers:
    """Group near copies, unless a sample of a large table shows that hardly any row has one."""
    is_numeric, cells = rows.schema.numeric, rows.cells
    if len(cells) > 2 * _PROBE_SIZE:
        probe = cells[sample_row_indices(len(cells), _PROBE_SIZE)]
        groups = group_rows(probe[:, is_numeric], probe[:, ~is_numeric])
        linked_fraction = np.mean(np.bincount(groups)[groups] > 1)
        # A row's copy is in the probe with the probability _PROBE_SIZE / len(cells).
        if linked_fraction * len(cells) / _PROBE_SIZE < _NEGLIGIBLE_COPY_FRACTION:
            return np.arange(len(cells))
    return group_rows(cells[:, is_numeric], cells[:, ~is_numeric])


def _find_first_of_categories(rows: Rows, indices: Integers) -> Integers:
    """Return the first of `indices` with each category, of any column."""
    is_first = np.zeros(len(indices), dtype=bool)
    for column in np.flatnonzero(~rows.schema.numeric):
        is_first |= ~pd.Index(rows.cells[indices, column]).duplicated()
    return indices[is_first]


def sample_row_indices(row_count: int, max_count: int) -> Integers:
    """Return a deterministic, sorted sample of up to `max_count` indices below `row_count`."""
    return np.sort(np.random.default_rng(0).permutation(row_count)[:max_count])


def compute_data_fingerprint(data: Rows | ImageCollection) -> list[int]:
    """Return the sample count and CRC-32 checksum of `data`."""
    items = data.cells if isinstance(data, Rows) else data.images
    parts = (
        np.array_split(items, len(items) // 10_000 + 1) if isinstance(items, np.ndarray) else items
    )
    return [
        len(items),
        reduce(lambda checksum, part: zlib.crc32(part.tobytes(), checksum), parts, 0),
    ]
