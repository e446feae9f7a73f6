"""Checks on a column of numbers: missing-value codes, mixed units and ambiguous signs."""

from collections.abc import Callable

import numpy as np

from heedful.data.ragged import Flags, Floats
from heedful.data.tables.numbers import NumberCells
from heedful.errors import DataError

type DescribeCell = Callable[[Flags], str]  # names the first cell of a mask, for a message

_NINES = (99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 99999.9, 999999)
_HIGH_CODES = (*_NINES, 9999999, 99999999, 999999999, 32767, 65535, 2**31 - 1)
_OTHER_CODES = (999.25, 6999, 7777, 7999, 8888, 9998, 32768, 2**31, 666666666, 888888888)
_FILL_VALUES = (1e20, 9.96921e36, 3.4028235e38)  # of climate models, NetCDF and raster files
# Such a value is missing if it is far from the others. A high code may be a real maximum.
_CERTAIN_CODES = (*(-code for code in _HIGH_CODES + _OTHER_CODES + _FILL_VALUES), *_FILL_VALUES)
_CODES = np.array([*_CERTAIN_CODES, *_HIGH_CODES], float)
# Surveys use these beside 99, 999 or 9999, for answers such as "refused".
_COMPANION_CODES = (77, 88, 97, 98, 777, 888, 997, 998, 7777, 8888, 9997, 9998)
_CODE_TOLERANCE = 1e-7  # relative, for a code that was stored as float32
_MIN_LONE_CODE = 999  # A single 99 is too likely to be a measurement.
_FAR_RANGES = 5  # A value this many ranges away from all the others is not one of them.
_MIN_OTHER_VALUES = 10  # Fewer say too little about the range of a column.
_MIN_REPEATS = 3
_MAX_TAIL_RATIO = 10  # Of the ranges above and below the median. Beyond it, high values are normal.
_MAX_SCALE_RATIO = 5  # Between the medians of the cells with a unit and of those without.


def find_missing_codes(
    values: Floats, describe: DescribeCell, keeps_outliers: bool = False
) -> tuple[Flags, list[str]]:
    """Return a mask of the cells that hold a missing-value code, and notes on them.

    A value that may be either a code or a measurement raises `DataError`. With `keeps_outliers`,
    it is a measurement if it occurs only once.
    """
    is_missing, notes = np.zeros(len(values), bool), list[str]()
    if not (masks := _find_candidates(values)):
        return is_missing, notes
    others = values[~np.isnan(values) & ~np.logical_or.reduce(list(masks.values()))]
    suspects = []
    for code, mask in masks.items():
        count = int(mask.sum())
        if -code in masks and abs(code) <= others.max(initial=0):  # a price and its refund
            continue
        if _is_certain_code(code, count, others):
            is_missing |= mask
            notes.append(
                f"{describe(mask)} is read as a missing-value code, in {count:,} of the column's "
                "cells. If it is a real value, pass --missing-values none."
            )
        elif _is_possible_code(code, count, others) and (count > 1 or not keeps_outliers):
            suspects.append(code)
    if suspects:
        codes = ",".join(f"{code:.12g}" for code in suspects)
        raise DataError(
            f"{describe(masks[suspects[0]])} is unlike the other values ({others.min():g} to "
            f"{others.max():g}). If it means missing, pass --missing-values {codes}. If it is a "
            "real value, pass --missing-values none."
        )
    return is_missing, notes


def _find_candidates(values: Floats) -> dict[float, Flags]:
    """Return a mask for each well-known code in `values`, and for a repeated negative minimum."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    margins = _CODE_TOLERANCE * np.abs(_CODES)
    masks = {
        code: mask
        for code in _CODES[(low <= _CODES + margins) & (high >= _CODES - margins)].tolist()
        if (mask := _match_code(values, code)).any()
    }
    if high in masks and high in _NINES:
        companions = (code for code in _COMPANION_CODES if high / 2 < code < high)
        masks |= {code: mask for code in companions if (mask := values == code).any()}
    is_lowest = values == low  # any number can serve as a code, such as -200
    is_known = any(mask[is_lowest.argmax()] for mask in masks.values())
    if low < 0 and not is_known and is_lowest.sum() >= _MIN_REPEATS:
        masks[float(low)] = is_lowest
    return masks


def _match_code(values: Floats, code: float) -> Flags:
    if abs(code) in _FILL_VALUES:  # programs print them with differing precision
        return np.asarray(np.isclose(values, code, rtol=_CODE_TOLERANCE))
    return np.asarray((values == code) | (values == np.float32(code)))


def _is_certain_code(code: float, count: int, others: Floats) -> bool:
    """Whether `code` is far from `others`, or two of three weaker signs agree."""
    if code not in _CERTAIN_CODES:
        return False
    low, high = (others.min(), others.max()) if len(others) else (0, 0)
    gap, span = max(low - code, code - high), high - low
    evidence = int(count > 1) + int(gap > span) + int(code < 0 <= low)
    return bool(gap > _FAR_RANGES * span or (evidence >= 2 and high >= 0))


def _is_possible_code(code: float, count: int, others: Floats) -> bool:
    if not len(others) or _looks_like_price(code, others):
        return False
    low, high = others.min(), others.max()
    gap, span = max(low - code, code - high), high - low
    if code in _CERTAIN_CODES and code < 0 <= low:
        return True
    if len(others) < _MIN_OTHER_VALUES or len(distinct := np.unique(others)) < 2:
        return False
    if gap > _FAR_RANGES * span:
        return count > 1 or abs(code) >= _MIN_LONE_CODE
    if count < _MIN_REPEATS:
        return False
    if code > 0:
        median = np.median(others)
        return bool(gap > span and high - median < _MAX_TAIL_RATIO * (median - low))
    if code in _CERTAIN_CODES and code <= -_MIN_LONE_CODE:  # among real negative values
        frequencies = np.unique_counts(others[others < 0]).counts
        return bool(count >= _MIN_REPEATS * frequencies.max(initial=1))
    # Such as -1 among ages of 20 to 80, but not as the first step of a scale.
    is_isolated = gap > max(span / 4, 2 * np.diff(distinct).min())
    return bool(is_isolated and low >= 0 and code.is_integer())


def _looks_like_price(code: float, others: Floats) -> bool:
    """Whether `code` ends like a third of `others`, as 99.99 does beside 4.99 and 999 beside 49."""
    modulus = 10 if float(code).is_integer() else 1
    endings = np.abs(np.unique(others)) % modulus
    is_alike = np.isclose(endings, abs(code) % modulus)
    return bool(abs(code) in _NINES and is_alike.sum() >= max(_MIN_REPEATS, len(endings) / 3))


def check_units(cells: NumberCells, values: Floats, describe: DescribeCell) -> None:
    """Raise `DataError` for two units, or for a unit on only the larger or smaller `values`."""
    notations = {notation.unit: notation for notation in cells.count_notations()}
    if len(notations) < 2:
        return
    is_nonzero = np.abs(values) > 0  # zero is the same in any unit
    masks = {
        unit: mask
        for unit in notations
        if (mask := is_nonzero & cells.select(lambda one, unit=unit: one.unit == unit)).any()  # type: ignore[misc]
    }
    units = sorted(masks, key=lambda unit: not unit)
    if len(units) < 2:
        return
    if not units[1] and notations[units[0]].is_known_unit:
        with_unit, without_unit = (np.median(np.abs(values[masks[unit]])) for unit in units)
        is_same_scale = 1 / _MAX_SCALE_RATIO < with_unit / without_unit < _MAX_SCALE_RATIO
        if is_same_scale or notations[units[0]].is_currency:
            return
    raise DataError(
        f"{describe(masks[units[0]])} and {describe(masks[units[1]])} are in different units. "
        "Convert the column to one unit, or leave it out with --ignore."
    )


def find_negative_markers(cells: NumberCells, negative: str | None, column: str) -> set[str]:
    """Return those of CR, DR, △ and ▲ that mean a negative number in `column`."""
    notations = list(cells.count_notations())
    markers = {notation.marker for notation in notations}
    sides, triangles = markers & {"cr", "dr"}, markers & {"△", "▲"}
    if any({"▼", "▽"} & set(notation.before) for notation in notations):
        triangles = set()  # beside a fall, they mark a rise
    if len(triangles) > 1:
        raise DataError(f"{column} has both △ and ▲. Write its negative numbers with a minus sign.")
    if not negative and sides and (len(sides) > 1 or "" not in markers):
        raise DataError(
            f"{column} marks amounts as credit (CR) or debit (DR), and either can be the negative "
            "side. Pass --negative cr as in a ledger, or --negative dr as in a bank statement."
        )
    return triangles | ({negative} if negative else sides)
