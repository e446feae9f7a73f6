"""Detect stuck sensors. Their values are reported, and never changed."""

from collections.abc import Callable, Iterator

import numpy as np

from heedful.data.ragged import Ragged

_MIN_STUCK_RUN = 12


def find_stuck_runs(
    series: Ragged,
    season: int,
    get_name: Callable[[int], str],
    format_time: Callable[[int, int], str],
) -> Iterator[str]:
    """Yield a warning about a long constant nonzero run in a series that otherwise varies."""
    min_length = max(_MIN_STUCK_RUN, min(season, 48) - 1)
    is_repeat = np.append(False, series.values[1:] == series.values[:-1])
    is_repeat[series.starts] = False
    is_nonzero_repeat = is_repeat & (series.values != 0)
    edges = np.flatnonzero(np.diff(is_nonzero_repeat, prepend=False, append=False)).reshape(-1, 2)
    starts, lengths = edges[:, 0] - 1, edges[:, 1] - edges[:, 0] + 1
    starts, lengths = starts[lengths >= min_length], lengths[lengths >= min_length]
    if not len(starts):
        return
    series_indices = np.searchsorted(series.starts, starts, side="right") - 1
    repeat_fraction = series.compute_means(is_repeat.astype(float), series.lengths)[series_indices]
    is_improbable = (repeat_fraction < 0.5) & (
        series.lengths[series_indices] * repeat_fraction ** (lengths - 1.0) < 1e-6
    )
    if is_improbable.any():
        longest_run = np.flatnonzero(is_improbable)[lengths[is_improbable].argmax()]
        series_index, start = int(series_indices[longest_run]), starts[longest_run]
        other_count = len(set(series_indices[is_improbable])) - 1
        yield (
            f"{get_name(series_index)} is stuck at {series.values[start]:.12g} "
            f"for {lengths[longest_run]:,} "
            f"steps from {format_time(series_index, start - series.starts[series_index])}"
            + (f", and {other_count:,} other series stick too" if other_count else "")
            + ". If these are no real readings, blank them or pass the value to --missing-values."
        )
