"""Calendar features, which are known for any future timestamp."""

import numpy as np
import pandas as pd

from heedful.data.tables.columns import Channels, Encoding
from heedful.data.time.time_axis import DAY, WEEK, TimeAxis
from heedful.data.time.time_columns import Timestamps

_CYCLE_CHANNEL_COUNTS = {"day": 8, "week": 7, "month": 4, "year": 4}


def select_calendar_cycles(axis: TimeAxis, training: Timestamps) -> tuple[str, ...]:
    """Return the cycles that are at least two steps long and fit twice into `training`."""
    if axis.unit == "steps":
        return ()
    step = axis.step * (30 * DAY if axis.unit == "months" else 1)
    span = (training.max() - training.min()) / np.timedelta64(1, "us")
    lengths = {"day": DAY, "week": WEEK, "month": 30 * DAY, "year": 360 * DAY}
    if step != DAY or span < 360 * DAY:  # paydays show in daily data, and need many months to learn
        del lengths["month"]
    return tuple(name for name, length in lengths.items() if 2 * step <= length <= span / 2)


def get_variable_widths(encodings: tuple[Encoding, ...], cycles: tuple[str, ...]) -> dict[str, int]:
    """Return the channel count of each variable. All calendar cycles form the last one."""
    widths = {encoding.name: encoding.width for encoding in encodings}
    calendar = sum(_CYCLE_CHANNEL_COUNTS[cycle] for cycle in cycles)
    return widths | ({"the calendar": calendar} if calendar else {})


def encode_calendar(cycles: tuple[str, ...], timestamps: Timestamps) -> Channels:
    """Return a one-hot day of the week, and sine and cosine terms for the other `cycles`."""
    times = pd.DatetimeIndex(timestamps)
    phases = {
        "day": (times.hour + times.minute / 60 + times.second / 3600) / 24,
        "month": (times.day - 1) / times.days_in_month,
        "year": (times.day_of_year - 1) / 365.25,
    }
    parts = [np.empty((len(times), 0))]
    for cycle in cycles:
        if cycle == "week":
            parts.append(np.eye(7)[times.day_of_week])
        else:
            angles = (
                2
                * np.pi
                * np.outer(phases[cycle], np.arange(_CYCLE_CHANNEL_COUNTS[cycle] // 2) + 1)
            )
            parts += [np.sin(angles), np.cos(angles)]
    return np.concatenate(parts, axis=1).astype(np.float32)
