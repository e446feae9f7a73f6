"""Classify series by where they end: current, late, stale, or with no common end."""

from typing import NamedTuple

import numpy as np

from heedful.data.ragged import Flags, Integers
from heedful.data.time.time_axis import DAY, TimeAxis

_MIN_LATE_STEPS, _MAX_LATE_STEPS = 3, 96  # Limits of a reporting delay: two days or two weeks.
_STALE_DAYS = 90
_STALE_SPAN_FRACTION = 0.2  # In a short table, a series is stale sooner than after _STALE_DAYS.
_ZERO_STALE_DAYS = 360  # Where absent rows are zeros, a series may rest for a year.
_MIN_CURRENT_FRACTION = 0.2  # Fewer current series do not define a common end.


class Ends(NamedTuple):
    last: Integers  # The last tick of each series.
    lag: Integers  # For a late series, the steps up to the common end. Otherwise 0.
    stale: Flags


def classify_ends(
    axis: TimeAxis, first: Integers, last: Integers, is_zero_filled: Flags, is_partition: bool
) -> Ends:
    """Classify series that run from ticks `first` to `last`.

    A series that `is_zero_filled` is extended to the newest tick, unless it is stale. With
    `is_partition`, these are some series of many, and the newest tick is taken as the common end.
    """
    newest = int(last.max())
    if axis.unit == "steps":  # Counted steps are not comparable between series.
        return Ends(last, np.zeros_like(last), np.zeros(len(last), dtype=bool))
    is_dormant = is_zero_filled & (newest - last >= _count_ticks(axis, newest, _ZERO_STALE_DAYS))
    last = np.where(is_zero_filled & ~is_dormant, newest, last)
    behind, span = newest - last, newest - int(first.min()) + 1
    cycle = min(axis.get_cycles(), default=0) if axis.unit == "time" and axis.step <= DAY else 0
    max_lag = min(np.clip(2 * cycle, _MIN_LATE_STEPS, _MAX_LATE_STEPS), max(span // 5, 2))
    is_current = behind <= max_lag
    largest_other = int(np.unique_counts(behind[~is_current]).counts.max(initial=0))
    current_count = int(np.count_nonzero(is_current))
    min_count = max(2, largest_other, _MIN_CURRENT_FRACTION * len(last))
    if current_count < min_count and not is_partition:
        return Ends(last, np.zeros_like(last), is_dormant)
    min_stale = min(_count_ticks(axis, newest, _STALE_DAYS), _STALE_SPAN_FRACTION * span)
    stale = is_dormant | (~is_current & (behind >= min_stale))
    return Ends(last, behind * (is_current & ~stale), stale)


def _count_ticks(axis: TimeAxis, newest: int, days: int) -> int:
    """Count the ticks in the `days` before the tick `newest`, and at least 2."""
    earlier = axis.to_timestamps(np.array([newest])) - np.timedelta64(days, "D")
    return max(2, int(newest - axis.to_ticks(earlier)[0]))
