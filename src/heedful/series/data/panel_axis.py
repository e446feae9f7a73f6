"""Choose the time axis of a panel, and what a time with no row means."""

from dataclasses import replace

import numpy as np
import pandas as pd

from heedful.data.ragged import Integers
from heedful.data.records.aggregation import format_timestamp
from heedful.data.records.layout import Records
from heedful.data.time.time_axis import TimeAxis, infer_axis
from heedful.errors import DataError

_MANY_ABSENT = 0.1


def choose_axis(records: Records, source: str, fitted: TimeAxis | None) -> TimeAxis:
    moments = records.times.values
    follows = np.concatenate([[False], records.groups[1:] == records.groups[:-1]])
    if fitted and (fitted.unit == "steps") == (moments.dtype.kind != "M"):
        rows = len(moments) if fitted.unit != "time" else 100_000  # finer times miss a fixed step
        gaps = np.diff(fitted.to_ticks(moments[:rows]))[follows[1:rows]]
        in_step = gaps.min(initial=1) == 1 and (len(gaps) < 3 or (gaps == 1).any())
        if in_step and not fitted.find_off_axis(pd.unique(moments)).any():
            return fitted
    if not follows.any():
        raise DataError(
            f"No series in {source} has more than one row. Check --time-column and --id-column."
        )
    axis = infer_axis(moments, follows)
    if (off := axis.find_off_axis(moments)).any():
        at = off.argmax()
        raise DataError(
            f"{source}, row {records.rows[int(at)]}: most times are {axis.describe()}, but "
            f"{format_timestamp(moments[at])} is not. For uneven times, "
            "pass a period and a way to combine "
            "its rows, such as --every 1h --aggregate mean or --every W --aggregate sum. Or check "
            "--time-column."
        )
    return match_fitted_axis(axis, records, source, fitted)


def match_fitted_axis(
    axis: TimeAxis, records: Records, source: str, fitted: TimeAxis | None
) -> TimeAxis:
    """An axis for new data that steps as the fitted one does."""
    if fitted is None:
        return axis
    if axis.has_same_step(fitted):
        axis = replace(axis, open=fitted.open)
        if not axis.find_off_axis(records.times.values).any():
            return axis
        axis = replace(axis, open=()).exclude_closed_slots(records.times.values)
    raise DataError(
        f"The model learned from rows {fitted.describe()}, but {source} has rows "
        f"{axis.describe()}. Bring them to the model's period with --every and --aggregate, or "
        "train a new model."
    )


def infer_absent(records: Records, ticks: Integers, source: str) -> str:
    """Absent rows are gaps, unless they may well be the zeros of a list of sales."""
    gaps = np.diff(ticks)[np.diff(records.groups) == 0]
    share = 1 - len(gaps) / max(int(gaps.sum()), 1)
    if share > _MANY_ABSENT and not any((values <= 0).any() for values in records.values.values()):
        raise DataError(
            f"{source} has no row for {share:.0%} of its times, and no value is zero. Pass "
            "--absent zero if nothing happened at those times, or --absent gap if they are unknown."
        )
    return "gap"
