"""Masks of known cells, for training and evaluating imputation."""

import numpy as np
from numpy.random import Generator

from heedful.base.trainer import group_samples
from heedful.data.ragged import Flags, Integers
from heedful.data.rows.dataset import Rows

_MIN_BLOCK_LENGTH, _MAX_BLOCK_LENGTH = 6, 48  # in rows, for columns with no gaps of their own
_MAX_ROWS, _MAX_SERIES_ROWS = 3000, 5000  # that contain cells to score
_SERIES_FRACTION = 0.05  # of a time series' rows, masked per column and held-out set
_MAX_BLOCK_FRACTION = 0.2  # of a column's known cells, so that most are left to train on


def sample_random_mask(shape: tuple[int, ...], random: Generator) -> Flags:
    """Return a random mask with a different masking rate for each row."""
    return np.asarray(
        random.random(shape, np.float32) < random.uniform(0.05, 0.5, (*shape[:-1], 1))
    )


def sample_block_mask(shape: tuple[int, ...], random: Generator) -> Flags:
    """Return a mask of blocks of several lengths, each in one column or in all.

    `shape` is (windows, rows, columns).
    """
    window_count, row_count, _ = shape
    hidden = np.zeros(shape, dtype=bool)
    for max_length in (2, 12, 36, 72):
        for column_count, probability in ((shape[2], 0.05), (1, 0.015)):
            length = int(random.integers(max_length // 3, max_length)) % max(row_count // 4, 1) + 1
            is_selected = (
                random.random((window_count, row_count // length + 2, column_count)) < probability
            )
            hidden |= is_selected[:, (np.arange(row_count) + random.integers(length)) // length]
    return hidden


def select_held_out_cells(rows: Rows, random: Generator) -> tuple[Flags, Flags]:
    """Return validation and test masks of known cells. Near duplicates get the same mask."""
    known = ~np.isnan(rows.cells)
    if rows.series is not None:
        return _hold_out_blocks(known, random)
    groups = group_samples(rows)
    group_count = int(groups.max()) + 1
    size, ranks = min(group_count // 2, _MAX_ROWS), random.permutation(group_count)[groups]
    hidden = random.random((2 * size + 1, known.shape[1])) < max(0.1, 0.3 / known.shape[1])
    is_selected = known & hidden[ranks.clip(max=2 * size)] & (ranks < 2 * size)[:, None]
    return is_selected & (ranks < size)[:, None], is_selected & (ranks >= size)[:, None]


def find_runs(mask: Flags) -> tuple[Integers, Integers, Integers]:
    """Return the column, the first row and the length of each run of True down a column."""
    columns, edges = np.nonzero(np.diff(mask.T, prepend=False, append=False))
    return columns[::2], edges[::2], edges[1::2] - edges[::2]


def _hold_out_blocks(known: Flags, random: Generator) -> tuple[Flags, Flags]:
    """Validation cells also include blocks unlike the real gaps, which new data may have."""
    test = known & _copy_real_gaps(~known, known, random)
    test |= known & _draw_blocks(known.shape, 1.0, random) & ~test.any(0)
    available = known & ~test
    validation = _copy_real_gaps(~known, available, random)
    validation |= _draw_blocks(known.shape, 0.6, random)
    validation |= _draw_blocks((len(known), 1), 0.2, random)
    return validation & available, test


def _copy_real_gaps(gaps: Flags, available: Flags, random: Generator) -> Flags:
    """Copy the longest gap and a sample of all to other rows, with the gaps that coincide."""
    hidden = np.zeros_like(gaps)
    columns, starts, lengths = find_runs(gaps)
    max_lengths = (_MAX_BLOCK_FRACTION * (~gaps).sum(0)).clip(1, _MAX_SERIES_ROWS).astype(int)
    if not len(lengths := np.minimum(lengths, max_lengths[columns])):
        return hidden
    gaps_above = np.concatenate([[0], gaps.sum(1).cumsum()])
    cell_counts = gaps_above[starts + lengths] - gaps_above[starts]
    cell_limit = min(_SERIES_FRACTION * len(gaps), _MAX_SERIES_ROWS) * gaps.any(0).sum()
    longest = lengths.argmax()
    runs = np.append(longest, random.integers(len(lengths), size=int(cell_limit)))
    runs = runs[: np.searchsorted(cell_counts[runs].cumsum(), cell_limit) + 1]
    targets = random.integers(len(gaps) - lengths[runs] + 1)
    # The longest gap may be the only one, so it goes where the most cells can be scored.
    available_above = np.concatenate([[0], available[:, columns[longest]].cumsum()])
    overlaps = available_above[lengths[longest] :] - available_above[: -lengths[longest]]
    targets[0] = random.choice(np.flatnonzero(overlaps == overlaps.max()))
    offsets = np.arange(lengths[runs].sum()) - np.repeat(
        lengths[runs].cumsum() - lengths[runs], lengths[runs]
    )
    source_rows, target_rows = (
        np.repeat(first, lengths[runs]) + offsets for first in (starts[runs], targets)
    )
    indices, gap_columns = np.nonzero(gaps[source_rows])
    hidden[target_rows[indices], gap_columns] = True
    return hidden


def _draw_blocks(shape: tuple[int, ...], density: float, random: Generator) -> Flags:
    """Hide blocks of the default lengths in each column. `density` scales their number."""
    (row_count, column_count), hidden = shape, np.zeros(shape, dtype=bool)
    longest = int(np.clip(row_count // 60, 1, _MAX_BLOCK_LENGTH))
    shortest = max(1, longest * _MIN_BLOCK_LENGTH // _MAX_BLOCK_LENGTH)
    cell_count = density * min(_SERIES_FRACTION * row_count, _MAX_SERIES_ROWS)
    for column in range(column_count):
        for start in random.integers(row_count, size=round(2 * cell_count / (shortest + longest))):
            hidden[start : start + random.integers(shortest, longest + 1), column] = True
    return hidden
