"""Describing the training data that a series model file contains, for `heedful info`."""

from collections.abc import Sequence

from heedful.base.verdict import format_count
from heedful.data.tables.columns import Encoding


def describe_stored_data(encodings: Sequence[Encoding], extras: Sequence[str] = ()) -> str:
    parts = ["column names", "the time range and the number of series"]
    if categorical := [encoding for encoding in encodings if encoding.categories]:
        value_count = sum(len(encoding.categories) for encoding in categorical)
        names = ", ".join(repr(encoding.name) for encoding in categorical)
        parts.append(f"{format_count(value_count, 'category value')} of {names}")
    if numeric_count := len(encodings) - len(categorical):
        columns = format_count(numeric_count, "numeric column")
        parts.append(f"the mean, the spread and perhaps the minimum of {columns}")
    return "; ".join([*parts, *extras])
