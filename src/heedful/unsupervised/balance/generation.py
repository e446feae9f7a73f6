"""Synthetic rows for rare classes, from Gibbs chains at real rows with the label clamped."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.random import Generator
from torch import Tensor

from heedful.base.trainer import Trainer, apply_in_chunks
from heedful.data.ragged import Floats, Integers
from heedful.data.rows.dataset import Rows, Schema
from heedful.data.tables.columns import Channels, Encoding
from heedful.nn.models.tabular_rbm import TabularRBM
from heedful.nn.noise_table import NoiseTable
from heedful.unsupervised.base import rbm_training
from heedful.unsupervised.constraints.discovery import discover_constraints
from heedful.unsupervised.constraints.enforcement import (
    enforce_constraints,
    mask_unknown_categories,
    restore_violations,
    to_cells,
    to_values,
)
from heedful.unsupervised.constraints.relations import AllowedValues, OneHot

_GIBBS_STEPS, _MAX_ATTEMPTS = 10, 4
_INTERPOLATION_FRACTION = 0.3  # from a chain's start to its end; 1 would blur the class boundaries
_BLANK_INDICATOR = Encoding("blank", categories=("no", "yes"))
# Constraints that the nearest valid value satisfies.
_ROUNDING_CONSTRAINTS = (AllowedValues, OneHot)


class NewRows(NamedTuple):
    cells: Floats  # NaN where the source row is blank
    sources: Integers  # the real row at which each chain started
    copy_count: int  # of the rows that equal a real one after several tries


def group_by_class(cells: Channels | Integers, label: int) -> list[Integers]:
    return [np.flatnonzero(cells[:, label] == code) for code in np.unique(cells[:, label])]


def count_rows_to_add(classes: list[Integers], ratio: float) -> list[int]:
    target_count = round(ratio * max(map(len, classes)))
    return [max(0, target_count - len(rows)) for rows in classes]


def train_class_balanced(
    network: TabularRBM, cells: Channels, label: int, trainer: Trainer, is_warm_start: bool = False
) -> None:
    """Train on class-balanced batches, so that rare classes are modelled well."""
    classes, device = group_by_class(cells, label), trainer.hardware.device
    loss = rbm_training.ContrastiveDivergence(1, False, NoiseTable(trainer.seed))

    def sample_balanced_indices(count: int) -> Integers:
        return np.concatenate(
            [trainer.sample_indices(rows, count // len(classes) + 1) for rows in classes]
        )

    def draw_batch() -> Tensor:
        batch = torch.as_tensor(
            cells[sample_balanced_indices(rbm_training.BATCH_SIZE)], device=device
        )
        return network.encode_visible(batch, loss.noise_source)

    if not is_warm_start:
        distinct, resampled = np.unique(sample_balanced_indices(50_000), return_inverse=True)
        network.initialize(
            *(torch.as_tensor(x, device=device) for x in (cells[distinct], resampled))
        )
    steps = rbm_training.get_default_steps(len(cells) - max(map(len, classes)))
    loss.train(network, draw_batch, trainer, steps)


def generate_rows(network: TabularRBM, rows: Rows, label: int, ratio: float, seed: int) -> NewRows:
    """Return the rows that balance the classes. A duplicate of a real row is resampled."""
    classes, random = group_by_class(rows.cells, label), np.random.default_rng(seed)
    counts, schema = count_rows_to_add(classes, ratio), rows.schema
    cells, sources = np.empty((sum(counts), len(schema.encodings))), np.empty(sum(counts), np.int64)
    if not len(cells):
        return NewRows(cells, sources, 0)
    constraints, copy_count = _RowConstraints(rows), 0
    for members, pending in zip(
        classes, np.split(np.arange(len(cells)), np.cumsum(counts)[:-1]), strict=True
    ):
        if not len(pending):
            continue
        real = rows.cells[members]
        real_hashes = _hash_rows(schema, real)
        starts = random.permutation(max(len(pending), len(real)))[: len(pending)] % len(real)
        for _ in range(_MAX_ATTEMPTS):
            samples = _sample_chains(network, schema, real, starts, int(random.integers(2**31)))
            sources[pending] = members[starts]
            cells[pending] = constraints.apply(samples, members, starts)
            is_copy = np.isin(_hash_rows(schema, cells[pending]), real_hashes)
            if not len(pending := pending[is_copy]):
                break
            starts = _sample_with_same_blanks(real, starts[is_copy], random)
        copy_count += len(pending)
    return NewRows(cells, sources, copy_count)


def _sample_with_same_blanks(real: Channels, starts: Integers, random: Generator) -> Integers:
    """Return a random row that is blank where each of `starts` is, so that no rate shifts."""
    _, patterns, counts = np.unique(
        np.packbits(np.isnan(real), 1), axis=0, return_inverse=True, return_counts=True
    )
    offsets = (counts.cumsum() - counts)[patterns[starts]]
    return np.argsort(patterns, kind="stable")[offsets + random.integers(counts[patterns[starts]])]


class _RowConstraints:
    """A table's constraints. Whether a cell is blank counts as one more column of categories."""

    def __init__(self, rows: Rows) -> None:
        self._rows, is_blank = rows, np.isnan(rows.cells)
        is_blank = is_blank[:, is_blank.any(0)]
        self._encodings = [*rows.schema.encodings, *[_BLANK_INDICATOR] * is_blank.shape[1]]
        self._values = mask_unknown_categories(np.hstack([rows.values, is_blank]), self._encodings)
        self._constraints = discover_constraints(self._values, self._encodings)

    def apply(self, drawn: Channels, members: Integers, starts: Integers) -> Floats:
        """Return valid cells for the rows `drawn` from the real rows `members[starts]`.

        Numbers are solved for where they are in an equation. Cells that still violate a constraint,
        or leave the range of the class `members`, get their real row's values.
        """
        encodings, real, width = self._encodings, self._values[members], drawn.shape[1]
        values, is_free = real[starts], np.zeros((len(starts), len(encodings)), bool)
        is_free[:, :width] = ~np.isnan(self._rows.cells[members[starts]])
        values[is_free] = to_values(drawn, encodings[:width])[is_free[:, :width]]
        low, high = np.fmin.reduce(real), np.fmax.reduce(real)
        is_numeric = np.array([not encoding.categories for encoding in encodings])
        solvable = [
            constraint
            for constraint in self._constraints
            if constraint.is_equation or isinstance(constraint, _ROUNDING_CONSTRAINTS)
        ]
        values = enforce_constraints(solvable, encodings, values, is_free & is_numeric)
        values = np.where(is_numeric & ((values < low) | (values > high)), real[starts], values)
        values = restore_violations(self._constraints, values, real[starts])
        return to_cells(values[:, :width], encodings[:width])


def _sample_chains(
    network: TabularRBM, schema: Schema, real: Channels, starts: Integers, seed: int
) -> Channels:
    """Sample rows from Gibbs chains that start at `real[starts]`.

    Columns that are constant in the class stay constant, and numbers stay within its range.
    """
    device, (low, high) = (
        network.order.device,
        (reduction.reduce(real) for reduction in (np.fmin, np.fmax)),
    )
    constant = torch.as_tensor(np.where(low == high, low, np.float32(np.nan)), device=device)
    fixed = ~network.encode_visible(constant[None]).isnan()

    def sample_chunk(indices: Integers) -> Tensor:
        noise_source, rows = (
            NoiseTable(seed + int(indices[0])),
            torch.as_tensor(real[starts[indices]], device=device),
        )
        v = network.fill_mean_field(
            network.encode_visible(rows.where(constant.isnan(), constant), noise_source)
        )
        drawn, gaussian_slice = (
            network.machine().gibbs(v, _GIBBS_STEPS, noise_source, fixed),
            network.machine.units.gaussian,
        )
        drawn[:, gaussian_slice] = v[:, gaussian_slice].lerp(
            drawn[:, gaussian_slice], _INTERPOLATION_FRACTION
        )
        return network.decode_visible(drawn)

    drawn = apply_in_chunks(
        sample_chunk, np.arange(len(starts)), network.machine.units.count, device
    ).numpy()
    is_bounded = (schema.numeric | (low == high) & (low >= 0)) & ~np.isnan(low)
    return np.where(is_bounded, drawn.clip(low, high), drawn)


def _hash_rows(schema: Schema, cells: Channels | Floats) -> Integers:
    """Return a hash of each row, which is equal for rows that decode to the same values."""
    keys = np.zeros(len(cells), np.uint64)
    for column, encoding in zip(cells.T, schema.encodings, strict=True):
        values = encoding.decode(column, bounded=False) if encoding.levels else column.astype(float)
        keys = pd.util.hash_array(keys ^ np.where(np.isnan(values), np.inf, values).view(np.uint64))
    return keys.view(np.int64)
