"""The kinds of constraint. Values are float64 numbers or category codes, and NaN is unknown.

Each method takes `x` of shape (row_count, len(columns)). An unknown value violates nothing.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from heedful.data.ragged import Flags, Floats

type Bounds = tuple[Floats, Floats]  # NaN where there is no bound


@dataclass(frozen=True)
class Constraint:
    """The fields of every subclass are JSON-serializable."""

    columns: list[int]

    def measure_violation(self, x: Floats) -> Floats:
        """Return 0 for each row that satisfies the constraint, and else a positive distance."""
        raise NotImplementedError

    def get_bounds(self, x: Floats, position: int) -> Bounds:
        """Return the interval that the other values of each row allow for `x[:, position]`."""
        return np.full(len(x), np.nan), np.full(len(x), np.nan)

    @property
    def is_equation(self) -> bool:
        """Whether all but one of the values determine the last."""
        return False


@dataclass(frozen=True)
class Linear(Constraint):
    """`low <= x @ coefficients <= high`: a sum, or an inequality if `low` is None."""

    coefficients: list[float]
    low: float | None
    high: float
    non_negative: list[bool]

    @property
    def is_equation(self) -> bool:
        return self.low is not None

    def measure_violation(self, x: Floats) -> Floats:
        total = x @ self.coefficients
        excess = total - self.high
        if self.low is not None:
            excess = np.maximum(excess, self.low - total)
        return np.asarray(excess > 0, float)

    def get_bounds(self, x: Floats, position: int) -> Bounds:
        others = np.arange(len(self.columns)) != position
        coefficients, non_negative = np.array(self.coefficients), np.array(self.non_negative)
        terms = (x * coefficients)[:, others]
        smallest = np.where(non_negative & (coefficients > 0), 0, np.nan)[others]
        largest = np.where(non_negative & (coefficients < 0), 0, np.nan)[others]
        high = self.high - np.where(np.isnan(terms), smallest, terms).sum(1)
        low = np.nan if self.low is None else self.low
        ends = low - np.where(np.isnan(terms), largest, terms).sum(1), high
        first, second = (end / coefficients[position] for end in ends)
        return (first, second) if coefficients[position] > 0 else (second, first)


@dataclass(frozen=True)
class Product(Constraint):
    """`x[2] = factor * x[0] * x[1] ** exponent` within `tolerance`. `exponent` is 1 or -1."""

    factor: float
    exponent: int
    tolerance: float

    @property
    def is_equation(self) -> bool:
        return True

    @np.errstate(all="ignore")
    def measure_violation(self, x: Floats) -> Floats:
        result = self.factor * x[:, 0] * x[:, 1] ** self.exponent
        return np.asarray(np.abs(result - x[:, 2]) > self.tolerance, float)

    @np.errstate(all="ignore")
    def get_bounds(self, x: Floats, position: int) -> Bounds:
        margin = np.array([[-self.tolerance], [self.tolerance]])
        first, second = self.factor * x[:, 0], x[:, 1] ** self.exponent
        if position == 2:
            ends = first * second + margin
        elif position == 1:
            ends = ((x[:, 2] + margin) / first) ** self.exponent
        else:
            ends = (x[:, 2] + margin) / (self.factor * second)
        ends[~np.isfinite(ends)] = np.nan
        return ends.min(0), ends.max(0)


@dataclass(frozen=True)
class OneHot(Constraint):
    """At most one column has its value of `on`. If `is_exhaustive`, exactly one has."""

    on: list[float]
    off: list[float]
    is_exhaustive: bool

    def measure_violation(self, x: Floats) -> Floats:
        on_count = (x == self.on).sum(1)
        is_empty = (x == self.off).all(1) & self.is_exhaustive
        return np.asarray((on_count - 1).clip(0) + is_empty, float)

    def round_jointly(self, x: Floats, is_free: Flags) -> Floats:
        """Turn on the free column that is nearest to `on`, and turn the other free ones off."""
        scores = np.where(is_free, (x - self.off) / np.subtract(self.on, self.off), -np.inf)
        is_on = np.arange(len(self.columns)) == scores.argmax(1)[:, None]
        if not self.is_exhaustive:
            is_on &= scores > 1 - scores.clip(0).sum(1, keepdims=True)
        return np.where(is_free, np.where(is_on, self.on, self.off), x)


@dataclass(frozen=True)
class AllowedValues(Constraint):
    """One numeric column takes only these `values`."""

    values: list[float]

    def measure_violation(self, x: Floats) -> Floats:
        return np.asarray(~np.isin(x[:, 0], self.values) & ~np.isnan(x[:, 0]), float)


@dataclass(frozen=True)
class AllowedPairs(Constraint):
    """Where `x[0]` is `keys[i]`, the category `x[1]` is one of `allowed[i]`."""

    keys: list[float]
    allowed: list[list[int]]

    _CODE_RANGE: ClassVar[int] = 2**20  # above any category code, so that a pair is one number

    def measure_violation(self, x: Floats) -> Floats:
        pairs = [
            key * self._CODE_RANGE + code
            for key, codes in zip(self.keys, self.allowed, strict=True)
            for code in codes
        ]
        is_listed = np.isin(x[:, 0], self.keys) & ~np.isnan(x[:, 1])
        return np.asarray(is_listed & ~np.isin(x @ [self._CODE_RANGE, 1], pairs), float)


@dataclass(frozen=True)
class ConditionalRange(Constraint):
    """Where `x[0]` is `keys[i]`, the number `x[1]` is from `lows[i]` to `highs[i]`.

    `keys` are sorted. Equal ends make a functional dependency, and None is no bound.
    """

    keys: list[float]
    lows: list[float | None]
    highs: list[float | None]

    def measure_violation(self, x: Floats) -> Floats:
        low, high = self.get_bounds(x, 1)
        return np.asarray(np.fmax(np.fmax(low - x[:, 1], x[:, 1] - high), 0))

    def get_bounds(self, x: Floats, position: int) -> Bounds:
        if position == 0:
            return super().get_bounds(x, position)
        indices = np.searchsorted(self.keys, x[:, 0]).clip(max=len(self.keys) - 1)
        is_listed = np.array(self.keys)[indices] == x[:, 0]
        low, high = (np.array(ends, float)[indices] for ends in (self.lows, self.highs))
        return np.where(is_listed, low, np.nan), np.where(is_listed, high, np.nan)
