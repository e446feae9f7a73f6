"""Names for the columns that a job adds to a table."""

from collections.abc import Iterable

import pandas as pd

from heedful.base.estimator import emit_warnings

_PREFIX = "heedful_"


def choose_column_names(frame: pd.DataFrame, names: Iterable[str]) -> dict[str, str]:
    """Map each of `names` to itself or, where `frame` has that column, to a prefixed name."""
    output_names = {}
    for name in names:
        output_names[name] = name
        while output_names[name] in frame.columns:
            output_names[name] = _PREFIX + output_names[name]
    if renamed := [name for name, new_name in output_names.items() if new_name != name]:
        emit_warnings(
            f"The input's column {name!r} is kept as it is. The result's is {output_names[name]!r}."
            for name in renamed
        )
    return output_names
