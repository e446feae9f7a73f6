"""What keeps individuals out of a model file: personal columns, and their exact numbers."""

import numpy as np
import pandas as pd

from heedful.data.ragged import Floats
from heedful.data.tables.column_names import (
    has_identifier_name,
    has_impersonal_name,
    has_personal_name,
)
from heedful.data.tables.person_names import are_person_names

MIN_SHARED_COUNT = 5  # rows that must have a value for it to describe a group, not an individual
_MAX_SMALL_INTEGER = 100  # flags, counts and ratings up to here identify nobody
_MAX_GROUP_COUNT = 5  # a column `customer` with no more values holds customer types
_MIN_ENTITY_COUNT = 20  # distinct values from which a sparse column may list individuals
_MIN_ROWS_PER_CATEGORY = 10  # on average
_MAX_CHECKED_NAMES = 200
_MIN_MATCH_FRACTION = 0.9  # of the distinct values

# These patterns are RE2, for pyarrow.
_CONTACT = (
    r"[^@\s]+@[^@\s]+\.\pL+"  # e-mail address
    r"|\+\d[\d ().-]{7,}|\(?\d{2,4}\)?[ .-]\d{2,4}[ .-]\d{4}"  # phone or social security number
    r"|\d{1,3}(\.\d{1,3}){3}|[A-Z]{2}\d\d( ?[A-Z\d]{4}){3}[ A-Z\d]*"  # IP address, IBAN
)
_FULL_NAME = (
    r"\p{Lu}\S*(,? \S+){0,2},? \p{Lu}\S+"
    r"|[김이박최정강조윤장임한오서신권황안송류전홍고문양손배백]\p{Hangul}{2}"
)
_SERIAL_NUMBER = r"\S*\d{3}\S*|[\da-fA-F-]{8,}"


def is_personal(name: str, cells: pd.Series) -> bool:
    """Whether the text `cells` of the column `name` list people or other individual records."""
    distinct = cells.drop_duplicates()

    def matches(pattern: str) -> bool:
        return bool(distinct.str.fullmatch(pattern).mean() >= _MIN_MATCH_FRACTION)

    if matches(_CONTACT):
        return True
    is_named = has_personal_name(name) or (has_identifier_name(name) and matches(r".*\d.*"))
    if is_named and len(distinct) > _MAX_GROUP_COUNT:
        return True
    if has_impersonal_name(name) and not is_named:
        return False
    if are_person_names(distinct.iloc[:_MAX_CHECKED_NAMES].tolist()):
        return True
    if len(distinct) < _MIN_ENTITY_COUNT and not is_named:
        return False
    is_sparse = len(cells) < _MIN_ROWS_PER_CATEGORY * len(distinct)
    if matches(_FULL_NAME):  # surnames repeat less than words such as Manager or Street
        surname_count = distinct.str.replace(r".* ", "", regex=True).nunique()
        return is_sparse or 2 * surname_count > len(distinct)
    return is_sparse and matches(_SERIAL_NUMBER) and not matches(r"[\d.]+")


def blur_levels(levels: Floats, values: Floats, is_shared: np.typing.ArrayLike = False) -> Floats:
    """Move each of `levels` off the value that it equals, to a round number towards the median.

    Args:
        levels: Ascending values of a column, such as its quantiles.
        values: The column, without NaN.
        is_shared: For each level, whether so many rows have it that it stays. Small integers stay.
    """
    distinct = np.unique(values)
    if len(distinct) < 2:
        return levels
    indices = np.searchsorted(distinct, levels).clip(max=len(distinct) - 1)
    gaps = distinct[np.where(2 * indices < len(distinct) - 1, indices + 1, indices - 1)] - levels
    # A third of the gap, rounded by at most an eighth of it, keeps the levels apart and in order.
    units = 10 ** np.floor(np.log10(np.abs(gaps) / 4).clip(-300))
    blurred = ((levels + gaps / 3) / units).round() * units
    is_small_integer = (levels % 1 == 0) & (np.abs(levels) <= _MAX_SMALL_INTEGER)
    return np.asarray(np.where(is_small_integer | np.asarray(is_shared), levels, blurred))
