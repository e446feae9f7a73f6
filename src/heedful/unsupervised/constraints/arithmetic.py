"""Finding inequalities, sums and products among numeric columns."""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations, product

import numpy as np

from heedful.data.ragged import Floats, Integers
from heedful.unsupervised.constraints.relations import Constraint, Linear, Product
from heedful.unsupervised.constraints.search_space import MIN_ROWS, SearchSpace

_SCREEN_SIZE = 64  # rows that eliminate most candidates before the sample is read
_MIN_SCREEN_HITS = 3  # rows in which a triple holds with no term of 0
_MAX_TRIPLE_COLUMNS = 48  # the search over triples of columns is cubic
_PRODUCT_FORMS = ((1, 1), (0.01, 1), (1, -1), (100, -1))  # (factor, exponent), with percentages
_MAX_RELATIVE_TOLERANCE = 0.1  # of a term's standard deviation, for an equation up to rounding
_FLOAT_TOLERANCE = 1e-3  # of a step
# An inequality that so many rows satisfy fails in under 1% of new ones, so weak evidence will do.
_LARGE_ROW_COUNT, _WEAK_EVIDENCE = 100, 2.0


def find_inequalities(space: SearchSpace, columns: Integers) -> Iterator[Linear]:
    """Find `a <= b`, `a < b` and `a + b <= c` where independent columns would violate them."""
    columns = columns[~space.is_binary[columns]]
    screen = space.sample[:: len(space.sample) // _SCREEN_SIZE + 1]
    for greater in columns.tolist():
        is_lesser = ~(screen[:, columns] > screen[:, [greater]]).any(0) & (columns != greater)
        lesser = [
            column
            for column in columns[is_lesser].tolist()
            if not (space.sample[:, column] > space.sample[:, greater]).any()
        ]
        parts = [column for column in lesser if space.ranges[0, column] >= 0]
        pairs = combinations(parts, 2) if len(columns) <= _MAX_TRIPLE_COLUMNS else ()
        for terms in chain(([column] for column in lesser), pairs):
            if constraint := _fit_inequality(space, [*terms, greater]):
                yield constraint


def _fit_inequality(space: SearchSpace, columns: list[int]) -> Linear | None:
    x = _get_complete_rows(space.sample, columns)
    if len(x) < MIN_ROWS:
        return None
    step = space.steps[columns].min()
    margin = _FLOAT_TOLERANCE * step
    coefficients = [1.0] * (len(columns) - 1) + [-1.0]
    slack = -(x @ coefficients)
    if slack.min() < -margin or slack.max() < margin:
        return None
    evidence = np.inf
    for term in x.T[:-1]:  # the violations to expect if this term alone were shuffled
        limits = term + slack + margin
        # A sum has to explain violations beyond those of `term <= greater`.
        ceiling = x[:, -1] + margin if len(columns) > 2 else np.inf
        above = np.searchsorted(np.sort(term), np.broadcast_arrays(limits, ceiling), "right")
        evidence = min(evidence, (above[1] - above[0]).sum() / len(x))
    is_weak_enough = len(x) >= _LARGE_ROW_COUNT and len(columns) == 2
    if evidence < (_WEAK_EVIDENCE if is_weak_enough else space.min_evidence):
        return None
    for high in (margin - step, margin):  # the strict inequality first
        constraint = _make_linear(space, columns, coefficients, None, high)
        if space.is_satisfied(constraint):
            return constraint
    return None


def find_equations(space: SearchSpace, columns: Integers) -> Iterator[Constraint]:
    """Find linear equations, products and ratios that hold up to the rounding of the columns."""
    supports = set()
    for constraint in chain(_find_triples(space, columns), _find_linear_equations(space, columns)):
        support = frozenset(constraint.columns)
        if support not in supports and space.is_satisfied(constraint):
            supports.add(support)
            yield constraint


def _find_triples(space: SearchSpace, columns: Integers) -> Iterator[Constraint]:
    """Search all triples, which needs no row that is complete in more than three columns."""
    columns = columns[~space.is_binary[columns]][:_MAX_TRIPLE_COLUMNS]
    screen = space.sample[:: len(space.sample) // _SCREEN_SIZE + 1, columns]
    first, second = screen[:, :, None], screen[:, None]
    with np.errstate(all="ignore"):
        results = [first + second, *(k * first * second**e for k, e in _PRODUCT_FORMS)]
    for (index, column), (form, result) in product(enumerate(columns), enumerate(results)):
        errors = np.abs(result - screen[:, index, None, None])
        tolerance = 1.5 * space.steps[column]
        is_informative = (np.abs(result) > 2 * tolerance) & (first * second != 0)
        hit_counts = (is_informative & (errors <= tolerance)).sum(0)
        is_match = ~(errors > tolerance).any(0) & (hit_counts >= _MIN_SCREEN_HITS)
        for pair in columns[np.argwhere(is_match)].tolist():
            if len(set(triple := [*pair, int(column)])) == 3 and (
                constraint := _fit_product(space, triple, *_PRODUCT_FORMS[form - 1])
                if form
                else _fit_linear_equation(space, triple)
            ):
                yield constraint


def _fit_product(
    space: SearchSpace, columns: list[int], factor: float, exponent: int
) -> Product | None:
    x = _get_complete_rows(space.sample, columns)
    informative = np.unique(x[~np.isin(x, (0, 1)).any(1)], axis=0)
    step = space.steps[columns[2]]
    if len(informative) < MIN_ROWS or step / 2 > _MAX_RELATIVE_TOLERANCE * x[:, 2].std():
        return None
    return Product(columns, factor, exponent, float(step * (0.5 + _FLOAT_TOLERANCE)))


def _find_linear_equations(space: SearchSpace, columns: Integers) -> Iterator[Linear]:
    """Regress each column on the earlier independent ones, as far back as complete rows allow."""
    is_known, basis = ~np.isnan(space.sample), list[int]()
    for column in columns.tolist():
        is_complete, inputs = is_known[:, column], list[int]()
        for other in reversed(basis):
            if (narrowed := is_complete & is_known[:, other]).sum() > len(inputs) + MIN_ROWS:
                is_complete = narrowed
                inputs.append(other)
        x = space.sample[np.ix_(is_complete, [*inputs, column])][: 2 * len(inputs) + _SCREEN_SIZE]
        terms = _select_terms(x, space.steps[[*inputs, column]]) if inputs else []
        support = [*sorted(inputs[term] for term in terms), column]
        if terms and (constraint := _fit_linear_equation(space, support)):
            yield constraint
        else:
            basis.append(column)


def _select_terms(x: Floats, steps: Floats) -> list[int]:
    """Return the inputs that predict the last column of `x` up to rounding, or none."""
    centred = x - x.mean(0)
    scales = centred.std(0).clip(1e-300)
    inputs, target = (centred / scales)[:, :-1], centred[:, -1]
    precision = np.linalg.inv(inputs.T @ inputs + 1e-10 * np.eye(inputs.shape[1]))
    weights = precision @ (inputs.T @ target)
    noise = np.sqrt(np.square(target - inputs @ weights).sum() / (len(x) - x.shape[1]))
    standard_errors = max(noise, _FLOAT_TOLERANCE * steps[-1]) * np.sqrt(
        np.abs(precision.diagonal())
    )
    is_term = np.abs(weights) > 5 * standard_errors
    rounding = steps[-1] + (np.abs(weights / scales[:-1]) * steps[:-1])[is_term].sum()
    return np.flatnonzero(is_term).tolist() if noise <= rounding / 2 else []


def _fit_linear_equation(space: SearchSpace, columns: list[int]) -> Linear | None:
    """Fit the last of `columns` to the others, with the roundest coefficients that are right."""
    x = _get_complete_rows(space.sample, columns)
    if len(x) < len(columns) + MIN_ROWS or len(np.unique(x, axis=0)) < len(columns) + 3:
        return None
    centred, steps = x - x.mean(0), space.steps[columns]
    fitted = np.append(-np.linalg.lstsq(centred[:, :-1], centred[:, -1])[0], 1)
    for coefficients in (fitted.round(), fitted.round(2), fitted.round(4), fitted):
        totals, term_steps = x @ coefficients, np.abs(coefficients) * steps
        centre, radius = (totals.max() + totals.min()) / 2, np.ptp(totals) / 2
        term_scales = np.abs(coefficients) * centred.std(0)
        max_radius = min(term_steps.sum() / 2, _MAX_RELATIVE_TOLERANCE * term_scales.min())
        if radius > max_radius or not coefficients.all():
            continue
        totals = space.values[:, columns] @ coefficients
        margin = _FLOAT_TOLERANCE * term_steps.min()
        if np.nanmax(np.abs(totals - centre)) > 2 * max_radius + margin:
            return None
        low, high = np.nanmin(totals) - margin, np.nanmax(totals) + margin
        # New values are rounded even where the real ones are not, so one has to fit in between.
        widening = max(0.501 * term_steps.min() - (high - low) / 2, 0)
        return _make_linear(space, columns, coefficients.tolist(), low - widening, high + widening)
    return None


def _make_linear(
    space: SearchSpace,
    columns: list[int],
    coefficients: Sequence[float],
    low: float | None,
    high: float,
) -> Linear:
    non_negative = (space.ranges[0, columns] >= 0).tolist()
    return Linear(columns, list(coefficients), low, high, non_negative)


def _get_complete_rows(values: Floats, columns: list[int]) -> Floats:
    x = values[:, columns]
    return np.asarray(x[~np.isnan(x).any(1)])
