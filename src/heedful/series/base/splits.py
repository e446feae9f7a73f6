"""Splitting time into training, validation and backtest ranges."""

from dataclasses import dataclass

import numpy as np

from heedful.base.estimator import validate_integer
from heedful.data.ragged import Integers, Ragged
from heedful.errors import DataError, OptionError
from heedful.series.data.windows import OriginRange

_HELD_OUT_FRACTION = 0.15
_SUFFICIENT_VALUE_COUNT = 20_000  # in a held-out range, over all series
MIN_SERIES_LENGTH = 8
_MIN_LENGTH_TO_SCORE = 20


@dataclass(frozen=True)
class TemporalSplit:
    """The end indices of training and validation in each series. The rest is for backtests.

    The boundaries are at the same timestamp in every series, so that no series leaks another's
    future.
    """

    training: Integers
    validation: Integers
    ends: Integers
    backtest_steps: int  # the horizon, unless the data is too short

    @classmethod
    def from_series(
        cls,
        series: Ragged,
        end_offsets: Integers,
        horizon: int,
        validation: int | None = None,
        backtests: int | None = None,
        season: int = 1,
    ) -> TemporalSplit:
        """Hold out the last steps. `end_offsets` is how many steps before the latest each series
        ends.

        Short series hold out fewer steps, so that the training range covers more than one `season`.
        """
        for name, count, minimum in (("validation", validation, 1), ("backtests", backtests, 0)):
            if count is not None:
                validate_integer(count, name, minimum, 10**9)
        ends = series.lengths
        length = compute_typical_length(ends[end_offsets <= np.median(end_offsets)])
        if length < MIN_SERIES_LENGTH:
            raise DataError(
                f"The series have {length} rows, and learning needs at least {MIN_SERIES_LENGTH}."
            )
        preferred_length = min(
            int(_HELD_OUT_FRACTION * length), _SUFFICIENT_VALUE_COUNT // len(series)
        )
        segment_length = min(max(horizon, preferred_length), length // 4)
        segment_length = min(
            segment_length, max((length - int(1.4 * season)) // 2, length // 16, 1)
        )
        backtest_steps = horizon if backtests else min(horizon, segment_length)
        if backtests is None:
            backtests = segment_length // backtest_steps if length >= _MIN_LENGTH_TO_SCORE else 0
        test_length = backtests * backtest_steps
        held_out = test_length + (validation or segment_length)
        if length - held_out < MIN_SERIES_LENGTH // 2:
            raise OptionError(
                f"Validation and backtests would take {held_out} of {length} steps, and leave too "
                "few to learn from. Ask for fewer backtests or a shorter horizon."
            )
        training, validation_ends = (
            np.maximum(ends - np.maximum(steps - end_offsets, 0), 0)
            for steps in (held_out, test_length)
        )
        return cls(training, validation_ends, ends, backtest_steps)

    def get_training_origins(self, ends: Integers, lookback: int, season: int) -> OriginRange:
        """Return the origins before `ends` that have enough past and future steps to train on."""
        first = np.maximum(
            np.minimum(lookback // 2, ends // 3), np.where(ends > 1.2 * season, season, 0).clip(2)
        )
        min_future_steps = np.clip((ends - first) // 2, 1, max(1, self.backtest_steps // 2))
        return OriginRange(first, ends - min_future_steps, ends)

    def get_held_out_origins(self, ends: Integers) -> OriginRange:
        """Return the origins from the end of training onwards, with targets up to `ends`."""
        min_future_steps = np.clip(ends - self.training, 1, self.backtest_steps // 2 + 1)
        return OriginRange(np.maximum(self.training, 2), ends - min_future_steps, ends)


def compute_typical_length(lengths: Integers) -> int:
    """Return the length-weighted median of `lengths`, so that very short series have no effect."""
    sorted_lengths = np.sort(lengths)
    return int(sorted_lengths[np.searchsorted(np.cumsum(sorted_lengths), sorted_lengths.sum() / 2)])
