"""Adjusting generated or imputed values until they satisfy a table's constraints."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from heedful.data.ragged import Flags, Floats, Integers
from heedful.data.tables.columns import UNKNOWN, Channels, Encoding
from heedful.unsupervised.constraints.relations import AllowedValues, Constraint, OneHot

_KINDS = {kind.__name__: kind for kind in Constraint.__subclasses__()}
_SIGNIFICANT_DECIMALS = 5  # that `Encoding.decode` writes below the scale of an unrounded column
_ROUNDING_SLACK = 1e-6  # of a step, for floating-point error in a bound


def get_decimals(encoding: Encoding) -> int:
    """Return the number of decimals with which the column's new values are written."""
    if encoding.decimals is not None:
        return encoding.decimals
    return _SIGNIFICANT_DECIMALS - int(np.floor(np.log10(encoding.scale)))


def to_values(cells: Channels | Floats, encodings: Sequence[Encoding]) -> Floats:
    """Convert standardized `cells` to the table's units. Category codes are unchanged."""
    return np.asarray(cells * [one.scale for one in encodings] + [one.centre for one in encodings])


def to_cells(values: Floats, encodings: Sequence[Encoding]) -> Floats:
    """The inverse of `to_values`, in float64."""
    centred = values - [one.centre for one in encodings]
    return np.asarray(centred / [one.scale for one in encodings])


def mask_unknown_categories(values: Floats, encodings: Sequence[Encoding]) -> Floats:
    is_category = np.array([bool(encoding.categories) for encoding in encodings])
    return np.where(is_category & (values == UNKNOWN), np.nan, values)


def serialize_constraints(constraints: Iterable[Constraint]) -> list[tuple[str, dict[str, Any]]]:
    return [(type(constraint).__name__, asdict(constraint)) for constraint in constraints]


def deserialize_constraints(saved: Iterable[tuple[str, dict[str, Any]]]) -> list[Constraint]:
    return [_KINDS[kind](**fields) for kind, fields in saved]


def enforce_constraints(
    constraints: Sequence[Constraint], encodings: Sequence[Encoding], values: Floats, is_free: Flags
) -> Floats:
    """Return `values` rounded as their columns are, changed only where `is_free`.

    Free cells are assigned a column at a time. Each gets the value nearest to its input that the
    cells assigned so far allow. Coarse columns come first, so that fine ones absorb the rounding.
    """
    proposals = mask_unknown_categories(values, encodings)
    for group in constraints:
        if isinstance(group, OneHot):
            columns = group.columns
            proposals[:, columns] = group.round_jointly(proposals[:, columns], is_free[:, columns])
    by_column = defaultdict(list)
    for constraint in constraints:
        for column in constraint.columns:
            by_column[column].append(constraint)
    solver = _Solver(
        by_column, encodings, proposals, np.where(is_free, np.nan, proposals), is_free.copy()
    )
    solver.propagate(constraints)
    for column in sorted(range(len(encodings)), key=lambda index: _rank_column(encodings[index])):
        solver.assign(column, np.flatnonzero(solver.is_pending[:, column]))
        solver.propagate(by_column[column])
    return solver.values


def restore_violations(constraints: Sequence[Constraint], values: Floats, valid: Floats) -> Floats:
    """Return `values` with the columns of each violated constraint taken from the rows `valid`."""
    values, has_changed = values.copy(), True
    while has_changed:
        has_changed = False
        for constraint in constraints:
            is_violated = constraint.measure_violation(values[:, constraint.columns]) > 0
            cells = np.ix_(is_violated, constraint.columns)
            has_changed |= not np.array_equal(values[cells], valid[cells], equal_nan=True)
            values[cells] = valid[cells]
    return values


def _rank_column(encoding: Encoding) -> float:
    """Categories come first, and among them a determinant has more values than its dependent."""
    if encoding.categories:
        return -encoding.width
    return float(encoding.scale * 10.0 ** get_decimals(encoding))


@dataclass
class _Solver:
    by_column: dict[int, list[Constraint]]
    encodings: Sequence[Encoding]
    proposals: Floats
    values: Floats  # NaN where `is_pending`
    is_pending: Flags

    def propagate(self, constraints: Iterable[Constraint]) -> None:
        """Solve each equation that has one pending cell, then the equations that this affects."""
        queue = [constraint for constraint in constraints if constraint.is_equation]
        while queue:
            columns = queue.pop().columns
            is_last = np.isnan(self.values[:, columns]).sum(1) == 1
            for column in columns:
                if len(rows := np.flatnonzero(is_last & self.is_pending[:, column])):
                    self.assign(column, rows)
                    queue.extend(other for other in self.by_column[column] if other.is_equation)

    def assign(self, column: int, rows: Integers) -> None:
        if not len(rows):
            return
        encoding, constraints = self.encodings[column], self.by_column[column]
        candidates = [one.values for one in constraints if isinstance(one, AllowedValues)]
        if not encoding.categories and not candidates:
            self.values[rows, column] = self._clip_number(column, rows)
        elif candidates:
            self._choose_candidate(column, rows, np.array(candidates[0]))
        else:
            self._choose_candidate(column, rows, np.arange(encoding.width, dtype=float))
        self.is_pending[rows, column] = False

    def _clip_number(self, column: int, rows: Integers) -> Floats:
        """Equations are applied last, so that they win where the bounds conflict."""
        decimals = get_decimals(self.encodings[column])
        steps = (self.proposals[rows, column] * 10.0**decimals).round()
        for constraint in sorted(self.by_column[column], key=lambda one: one.is_equation):
            x = self.values[np.ix_(rows, constraint.columns)]
            position = constraint.columns.index(column)
            low, high = (bound * 10.0**decimals for bound in constraint.get_bounds(x, position))
            first, last = np.ceil(low - _ROUNDING_SLACK), np.floor(high + _ROUNDING_SLACK)
            clipped = np.fmin(np.fmax(steps, first), last)
            steps = np.where(first > last, ((low + high) / 2).round(), clipped)
        return np.asarray((steps / 10.0**decimals).round(decimals))

    def _choose_candidate(self, column: int, rows: Integers, candidates: Floats) -> None:
        """Ties go to the nearest number, or to the most frequent category."""
        proposals = self.proposals[rows, column]
        self.values[rows, column] = candidates[
            np.searchsorted((candidates[1:] + candidates[:-1]) / 2, proposals)
        ]
        is_violated = self._measure_violation(column, rows) > 0
        rows, proposals = rows[is_violated], proposals[is_violated]
        if not len(rows):
            return
        violations = np.empty((len(rows), len(candidates)))
        for index, candidate in enumerate(candidates):
            self.values[rows, column] = candidate
            violations[:, index] = self._measure_violation(column, rows)
        distances = np.abs(candidates - proposals[:, None])
        if self.encodings[column].categories:
            distances = distances > 0
        self.values[rows, column] = candidates[np.lexsort((distances, violations))[:, 0]]

    def _measure_violation(self, column: int, rows: Integers) -> Floats:
        total = np.zeros(len(rows))
        for constraint in self.by_column[column]:
            total += constraint.measure_violation(self.values[np.ix_(rows, constraint.columns)])
        return total
