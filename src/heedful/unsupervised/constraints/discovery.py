"""Finding the constraints that every row of a table satisfies, and not by chance."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

from heedful.data.ragged import Floats, Integers
from heedful.data.tables.columns import Encoding
from heedful.unsupervised.constraints.arithmetic import find_equations, find_inequalities
from heedful.unsupervised.constraints.enforcement import mask_unknown_categories
from heedful.unsupervised.constraints.relations import (
    AllowedPairs,
    AllowedValues,
    ConditionalRange,
    Constraint,
    OneHot,
)
from heedful.unsupervised.constraints.search_space import MIN_ROWS, SearchSpace

_MAX_PAIRED_COLUMNS = 200  # the search over pairs of columns is quadratic
_MAX_CONSTRAINTS = 300  # of each kind, which bounds the time that enforcing them takes
_MAX_DISTINCT_NUMBERS = 32  # of a numeric column that acts as a set of codes
_MAX_SINGLETON_FRACTION = 0.01  # estimates how often a new row has an unseen value (Good-Turing)
_MIN_ROWS_TO_BOUND = 20  # of a category, for its range of a number to be informative


def discover_constraints(
    values: Floats, encodings: Sequence[Encoding], min_count: int = 1
) -> list[Constraint]:
    """Search `values` (row_count, column_count) of numbers, category codes and NaN.

    No constraint records a number that fewer than `min_count` rows share.
    """
    if len(values) < MIN_ROWS:
        return []
    space = SearchSpace(mask_unknown_categories(values, encodings), encodings, min_count)
    groups = list(islice(_find_one_hot_groups(space), _MAX_CONSTRAINTS))
    group_indices = -1 - np.arange(len(encodings))
    for index, group in enumerate(groups):
        group_indices[group.columns] = index
    varying = np.flatnonzero(space.ranges[0] < space.ranges[1])
    columns = np.sort(varying[np.argsort(group_indices[varying] >= 0)][:_MAX_PAIRED_COLUMNS])
    numeric = columns[space.is_numeric[columns]]
    value_sets = list(filter(None, (_find_value_set(space, column) for column in numeric)))
    dependencies = list(
        islice(_find_dependencies(space, columns, value_sets, group_indices), _MAX_CONSTRAINTS)
    )
    determinants = {dependency.columns[0] for dependency in dependencies}
    determinants.update(column for group in groups for column in group.columns)
    quantities = numeric[group_indices[numeric] < 0]
    return [
        *groups,
        *(one for one in value_sets if one.columns[0] in determinants or _has_holes(space, one)),
        *dependencies,
        *islice(find_inequalities(space, quantities), _MAX_CONSTRAINTS),
        *islice(find_equations(space, quantities), _MAX_CONSTRAINTS),
    ]


def _find_one_hot_groups(space: SearchSpace) -> Iterator[OneHot]:
    """Grow a set of mutually exclusive values from each binary column, nearest columns first."""
    binary = np.flatnonzero(space.is_binary)
    # Either value may be the one that is on, so each column gives two indicators.
    columns, on = np.repeat(binary, 2), space.ranges[::-1, binary].T.ravel()
    off = space.ranges[:, binary].T.ravel()
    indicators = (space.sample[:, columns] == on).astype(np.float32)
    is_exclusive = (indicators.T @ indicators == 0) & (columns[:, None] != columns)
    counts, is_grouped = indicators.sum(0), np.zeros(len(space.encodings), bool)
    for start in np.flatnonzero(counts <= counts[np.arange(len(counts)) ^ 1]):
        if is_grouped[columns[start]]:
            continue
        members, is_candidate = [start], is_exclusive[start].copy()
        distances = np.abs(columns - columns[start] - 0.5)
        while len(candidates := np.flatnonzero(is_candidate)):
            members.append(candidates[distances[candidates].argmin()])
            is_candidate &= is_exclusive[members[-1]]
        members.sort()
        known_counts = (~np.isnan(space.sample[:, columns[members]])).sum(0)
        rates = counts[members] / known_counts.clip(1)
        expected_overlaps = (counts[members].sum() * rates.sum() - counts[members] @ rates) / 2
        fields = columns[members].tolist(), on[members].tolist(), off[members].tolist()
        group = OneHot(*fields, is_exhaustive=True)
        # Exactly one is far stronger evidence than at most one, as rows with none count too.
        evidence = expected_overlaps + known_counts.min() * np.prod(1 - rates)
        if not space.is_satisfied(group):
            group, evidence = OneHot(*fields, is_exhaustive=False), expected_overlaps
        if len(members) > 1 and evidence >= space.min_evidence and space.is_satisfied(group):
            is_grouped[group.columns] = True
            yield group


def _find_value_set(space: SearchSpace, column: int) -> AllowedValues | None:
    for values in (space.sample[:, column], space.values[:, column]):
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        is_shared = counts >= space.min_count
        rare_count = counts[~is_shared | (counts == 1)].sum()
        if not 1 < is_shared.sum() <= _MAX_DISTINCT_NUMBERS or (
            rare_count > _MAX_SINGLETON_FRACTION * counts.sum()
        ):
            return None
    return AllowedValues([int(column)], distinct[is_shared].tolist())


def _has_holes(space: SearchSpace, value_set: AllowedValues) -> bool:
    """Whether rounding alone can give a value that is not in `value_set`."""
    return bool(np.diff(value_set.values).max() > 1.5 * space.steps[value_set.columns[0]])


def _find_dependencies(
    space: SearchSpace, columns: Integers, value_sets: list[AllowedValues], group_indices: Integers
) -> Iterator[Constraint]:
    """Find the columns whose values a discrete column determines or restricts."""
    categories = columns[~space.is_numeric[columns]].tolist()
    for determinant in chain(categories, (one.columns[0] for one in value_sets)):
        others = columns[group_indices[columns] != group_indices[determinant]]
        for dependent in _screen_dependents(space, determinant, others).tolist():
            pair = [determinant, dependent]
            fit = _fit_ranges if space.is_numeric[dependent] else _fit_pairs
            if fit(space, pair, space.sample) and (constraint := fit(space, pair, space.values)):
                yield constraint


def _screen_dependents(space: SearchSpace, determinant: int, columns: Integers) -> Integers:
    """Drop the numeric columns whose ranges overlap, and are wide, for all keys."""
    rows = space.sample[~np.isnan(space.sample[:, determinant])]
    if len(rows) < MIN_ROWS:
        return columns[:0]
    order = np.argsort(rows[:, determinant])
    starts = np.unique(rows[order, determinant], return_index=True)[1]
    values = rows[:, columns][order]
    lows, highs = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    is_separated = np.fmax.reduce(lows) > np.fmin.reduce(highs)
    return columns[~space.is_numeric[columns] | is_separated | (lows == highs).any(0)]


def _get_complete_pairs(values: Floats, pair: list[int]) -> tuple[Floats, Integers, Floats]:
    """Return the distinct keys, and each complete row's key index and dependent value."""
    x = values[:, pair]
    x = x[~np.isnan(x).any(1)]
    keys, key_indices = np.unique(x[:, 0], return_inverse=True)
    return keys, key_indices, x[:, 1]


def _fit_pairs(space: SearchSpace, pair: list[int], values: Floats) -> AllowedPairs | None:
    keys, key_indices, codes = _get_complete_pairs(values, pair)
    if len(codes) < MIN_ROWS:
        return None
    width = space.encodings[pair[1]].width
    pair_indices = key_indices * width + codes.astype(int)
    counts: Integers = np.bincount(pair_indices, minlength=len(keys) * width).reshape(-1, width)
    frequencies, key_counts, is_seen = counts.sum(0) / len(codes), counts.sum(1), counts > 0
    # One row of a key shows each of its categories. The other rows are the evidence.
    evidence = -(key_counts - is_seen.sum(1)) * np.log(is_seen @ frequencies)
    if (is_seen.sum(1) == 1).all() and evidence.sum() >= space.min_evidence:
        is_allowed = is_seen
    else:
        threshold = space.min_evidence + np.log(counts.size)
        is_closed = (evidence >= threshold) & ~(counts == 1).any(1)
        is_expected = np.outer(key_counts, frequencies) >= threshold
        is_allowed = is_seen | ~(is_expected | is_closed[:, None])
    if not (is_restricted := ~is_allowed.all(1)).any():
        return None
    allowed = [np.flatnonzero(row).tolist() for row in is_allowed[is_restricted]]
    return AllowedPairs(pair, keys[is_restricted].tolist(), allowed)


def _fit_ranges(space: SearchSpace, pair: list[int], values: Floats) -> ConditionalRange | None:
    """Find bins, a functional dependency, or keys for which the number is constant."""
    keys, key_indices, numbers = _get_complete_pairs(values, pair)
    if len(numbers) < MIN_ROWS:
        return None
    counts, ranked = np.bincount(key_indices), np.sort(numbers)
    groups = np.split(numbers[np.lexsort((numbers, key_indices))], counts.cumsum()[:-1])
    lows, highs = np.array([(group[0], group[-1]) for group in groups]).T
    covered = np.searchsorted(ranked, highs, "right") - np.searchsorted(ranked, lows)
    is_constant = lows == highs
    evidence = -(counts - 2 + is_constant).clip(0) * np.log(covered / len(numbers))
    is_partition = is_constant.all() or covered.sum() == len(numbers)
    if is_partition and evidence.sum() >= space.min_evidence:
        is_anchor = is_bounded = np.ones(len(keys), bool)
    else:
        is_anchor = is_constant & (evidence >= space.min_evidence + np.log(len(keys)))
        is_bounded = is_anchor | (counts >= _MIN_ROWS_TO_BOUND)
    if not is_anchor.any() or not (is_bounded := is_bounded & (counts >= space.min_count)).any():
        return None
    is_fixed = is_anchor & is_constant
    has_low = is_fixed | (lows > highs[is_anchor].min())
    has_high = is_fixed | (highs < lows[is_anchor].max())
    indices, count = np.flatnonzero(is_bounded), space.min_count
    return ConditionalRange(
        pair,
        keys[indices].tolist(),
        [_average(groups[i][:count]) if has_low[i] else None for i in indices],
        [_average(groups[i][-count:]) if has_high[i] else None for i in indices],
    )


def _average(values: Floats) -> float:
    """The mean, which is exact where all `values` are equal."""
    return float(values[0] + (values - values[0]).mean())
