"""A table's values as the search for constraints sees them, and the evidence that it requires."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heedful.base.trainer import sample_row_indices
from heedful.data.ragged import Flags, Floats
from heedful.data.tables.columns import Encoding
from heedful.unsupervised.constraints.enforcement import get_decimals
from heedful.unsupervised.constraints.relations import Constraint

MIN_ROWS = 10  # that a constraint is observed in
_SAMPLE_SIZE = 3000  # rows that propose constraints, which all rows then have to satisfy
_FALSE_POSITIVE_RATE = 1e-4  # for a table of independent columns


@dataclass(frozen=True)
class SearchSpace:
    values: Floats  # (row_count, column_count), with NaN for missing cells and unknown categories
    encodings: Sequence[Encoding]
    min_count: int  # a number that fewer rows share is not recorded in a constraint

    @cached_property
    def sample(self) -> Floats:
        return self.values[sample_row_indices(len(self.values), _SAMPLE_SIZE)]

    @cached_property
    def is_numeric(self) -> Flags:
        return np.array([not encoding.categories for encoding in self.encodings])

    @cached_property
    def steps(self) -> Floats:
        """The spacing of the values that each column is written with."""
        return np.array([10.0 ** -get_decimals(encoding) for encoding in self.encodings])

    @cached_property
    def ranges(self) -> Floats:
        """(2, column_count) of minima and maxima."""
        return np.array([np.fmin.reduce(self.values), np.fmax.reduce(self.values)])

    @cached_property
    def is_binary(self) -> Flags:
        low, high = self.ranges
        is_between = (self.values > low) & (self.values < high)
        return np.asarray((low < high) & ~is_between.any(0))

    @property
    def min_evidence(self) -> float:
        """Evidence is -log P(pattern | independent columns). This corrects for all the pairs."""
        return float(np.log(len(self.encodings) ** 2 / _FALSE_POSITIVE_RATE))

    def is_satisfied(self, constraint: Constraint) -> bool:
        return not any(
            constraint.measure_violation(values[:, constraint.columns]).any()
            for values in (self.sample, self.values)
        )
