"""Tests on the values of an integer column: is it a quantity, a set of codes, or identifiers?"""

from typing import SupportsInt

import numpy as np
import pandas as pd
from scipy.stats import kstest

from heedful.data.ragged import Floats

_MAX_SINGLETON_FRACTION = 0.25  # of rows whose value is unique, in a closed set of values
_MIN_GAP_EVIDENCE = 0.12  # repeats beside gaps, per row. A smooth distribution stays below 0.05
_MIN_COUNT_BESIDE_GAP = 8  # a count of 0 between two such counts has a probability under 0.001
_MIN_CODE_GAP = 3  # lattice steps. Converting and rounding a measurement leaves gaps of 2
_MAX_CODE_COUNT = 256
_MAX_MIXED_LENGTH_CODES = 20  # a longer list of codes has one length, less a leading zero
_MIN_Z_SCORE = 4  # of a rank correlation, high enough for dozens of columns to be tried
_MIN_MONOTONIC_FRACTION = 0.5  # of the variance that the values explain as unordered groups
_MIN_LONG_CODE = 3000  # above calendar years
_MIN_IDENTIFIER_COUNT = 20
_MIN_IDENTIFIER_DIGITS, _RANDOM_KEY_DIGITS, _LONG_IDENTIFIER_DIGITS = 4, 5, 8
_MIN_EXPECTED_COLLISIONS = 7  # independent draws have none with a probability under 0.001


def is_integer(values: Floats) -> bool:
    return bool(len(values) and (values % 1 == 0).all())


def has_gaps(values: Floats) -> bool:
    """Whether integer `values` repeat, yet skip integers that a smooth distribution would hit."""
    distinct, counts = np.unique(values, return_counts=True)
    if (counts == 1).sum() > _MAX_SINGLETON_FRACTION * len(values):
        return False
    repeats = (np.minimum(counts[:-1], counts[1:]) - 1)[np.diff(distinct) > 1]
    return bool(
        repeats.sum() >= max(_MIN_GAP_EVIDENCE * len(values), _MIN_COUNT_BESIDE_GAP)
        or repeats.max(initial=0) + 1 >= _MIN_COUNT_BESIDE_GAP
    )


def may_be_codes(values: Floats) -> bool:
    """Whether integer `values` form a closed set with irregular gaps, such as 1, 2, 5 and 9."""
    distinct, counts = np.unique(values, return_counts=True)
    is_zero_inflated = distinct[0] == 0 and 2 * counts[0] > len(values)
    if not 3 <= len(distinct) <= _MAX_CODE_COUNT or is_zero_inflated:
        return False
    low, high = np.quantile(distinct, [0.1, 0.9])
    if len(distinct) > _MAX_MIXED_LENGTH_CODES and _count_digits(high) - _count_digits(low) > 1:
        return False
    steps = (distinct - distinct[0]).astype(np.int64)
    step = np.gcd.reduce(steps)
    is_irregular = np.diff(steps).max() >= _MIN_CODE_GAP * step
    return bool(is_irregular and has_gaps((values - distinct[0]) / step))


def are_long_codes(values: Floats) -> bool:
    """Whether `values` have many digits and, unlike prices and doses, are not round."""
    distinct = np.unique(values)
    is_round = np.isin(distinct % 10, (0, 9)) | (distinct % 8 == 0)  # 4990, 4999 and 4096
    return bool(np.median(distinct) >= _MIN_LONG_CODE and is_round.mean() <= 0.6)


def are_round(values: Floats) -> bool:
    return bool((values % 10 == 0).mean() > 0.5)


def is_ordinal(column: pd.Series, others: pd.DataFrame) -> bool:
    """Whether some column of `others` rises or falls with `column`, as with a quantity."""
    is_known = column.notna()
    column, ranks = column[is_known], others[is_known].rank()
    ranks = ranks.loc[:, ranks.std() > 0]
    monotonic = ranks.corrwith(column.rank()) ** 2
    count, group_count = ranks.count(), column.nunique()
    grouped = ranks.groupby(column).transform("mean").where(ranks.notna()).var() / ranks.var()
    grouped = 1 - (1 - grouped) * (count - 1) / (count - group_count).clip(lower=1)  # adjusted R²
    is_significant = monotonic * count > _MIN_Z_SCORE**2
    is_monotonic = (monotonic >= _MIN_MONOTONIC_FRACTION * grouped) | (count < 2 * group_count)
    return bool((is_significant & is_monotonic).any())


def may_be_identifiers(values: Floats) -> bool:
    """Whether integer `values` are many, of one length, and not rounded."""
    return bool(
        len(np.unique(values)) >= _MIN_IDENTIFIER_COUNT
        and values.min() >= 10 ** (_MIN_IDENTIFIER_DIGITS - 1)
        and _count_digits(values.min()) == _count_digits(values.max())
        and not are_round(values)
    )


def are_long_identifiers(values: Floats) -> bool:
    """Whether `values` have as many digits as phone numbers."""
    return _count_digits(np.median(values)) >= _LONG_IDENTIFIER_DIGITS


def are_random_keys(values: Floats, is_lenient: bool) -> bool:
    """Whether `values` of one length repeat less or more than chance allows, or fill that length.

    With `is_lenient`, a length of `_RANDOM_KEY_DIGITS` is enough.
    """
    pair_count, distinct = len(values) * (len(values) - 1) / 2, np.unique(values)
    if len(distinct) == len(values) and pair_count / np.ptp(values) >= _MIN_EXPECTED_COLLISIONS:
        return True
    digit_count = _count_digits(distinct[0])
    fills_length = np.ptp(values) > 0.8 * 10**digit_count and is_uniform(distinct)
    return digit_count >= _RANDOM_KEY_DIGITS and (is_lenient or fills_length or has_gaps(values))


def is_unordered(values: Floats) -> bool:
    """Whether `values` are no closer to their neighbours than to any others."""
    shuffled = np.random.default_rng(0).permutation(values)
    return bool(np.abs(np.diff(values)).mean() > 0.75 * np.abs(np.diff(shuffled)).mean())


def is_uniform(values: Floats) -> bool:
    return bool(kstest(values, "uniform", (values.min(), np.ptp(values) or 1)).pvalue > 0.01)


def is_sort_key(values: Floats) -> bool:
    """Whether `values` rise like sorted random keys: evenly overall, and in irregular steps.

    A sorted measurement is not uniform, and the steps of a cumulative reading vary less.
    """
    steps = np.diff(values)
    return bool((steps > 0).all() and steps.std() > 0.7 * steps.mean() and is_uniform(values))


def _count_digits(value: SupportsInt) -> int:
    return len(str(int(value)))
