"""A regressor's fitted preprocessing: from rows to windows, and from outputs to target units."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from heedful.data.ragged import Floats, Integers
from heedful.data.tables.columns import Channels, Encoding, encode_columns, fit_encodings
from heedful.data.time.calendar import encode_calendar, get_variable_widths, select_calendar_cycles
from heedful.data.time.time_axis import TimeAxis
from heedful.errors import DataError
from heedful.series.data.histories import Histories
from heedful.series.data.regression_dataset import RegressionDataset
from heedful.series.regress.network import RegressionOutput

_AGE = "the series' age"
_MIN_POINT_MASS = 0.02  # the fraction of targets at an extreme that marks it as a bound


class RegressionPrediction(NamedTuple):
    """Predictions in the target's original units."""

    linear: Floats  # (rows,)
    mean: Floats  # (rows,)
    quantiles: Floats  # (rows, levels)


@dataclass(frozen=True)
class RegressionInputs:
    encodings: tuple[Encoding, ...]
    calendar: tuple[str, ...]
    window: int
    runs: bool  # whether there are many series, so that age and first rows are features
    centre: float
    scale: float
    lowest: float | None
    highest: float | None

    @classmethod
    def fit(cls, readings: RegressionDataset, training: Integers, window: int, runs: bool) -> Self:
        """Fit on the `training` records and the unlabelled records before them in their series."""
        groups, timestamps = readings.records.groups, readings.records.times.values
        latest = np.full(groups[-1] + 1, -1)
        np.maximum.at(latest, groups[training], training)
        encodings = fit_encodings(
            _get_input_columns(readings, runs)[np.arange(len(groups)) <= latest[groups]]
        )
        if not any(encoding.name != _AGE for encoding in encodings):
            raise DataError(
                f"No column of {readings.source} varies, so there is nothing to learn from."
            )
        calendar: tuple[str, ...] = ()
        if timestamps.dtype.kind == "M" and len(gaps := np.diff(timestamps)[np.diff(groups) == 0]):
            axis = TimeAxis("time", float(np.median(gaps.astype(np.int64))))
            calendar = select_calendar_cycles(axis, timestamps[training])
        y = readings.target[training]
        return cls(
            encodings,
            calendar,
            window,
            runs,
            float(y.mean()),
            float(y.std()) or 1e-30,
            *_infer_bounds(y),
        )

    def drop_violated_bounds(self, readings: RegressionDataset) -> Self:
        """Return a copy without each bound that a target in `readings` violates."""
        low, high = np.nanmin(readings.target), np.nanmax(readings.target)
        return replace(
            self,
            lowest=None if self.lowest is None or low < self.lowest else self.lowest,
            highest=None if self.highest is None or high > self.highest else self.highest,
        )

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        encodings = tuple(map(Encoding.from_dict, saved["encodings"]))
        return cls(**{**saved, "encodings": encodings, "calendar": tuple(saved["calendar"])})

    @property
    def widths(self) -> dict[str, int]:
        return get_variable_widths(self.encodings, self.calendar)

    def encode_channels(self, readings: RegressionDataset) -> Channels:
        records = readings.records
        channels = encode_columns(
            self.encodings, _get_input_columns(readings, self.runs), records.groups
        )
        if not self.calendar:
            return channels
        return np.hstack([channels, encode_calendar(self.calendar, records.times.values)])

    def build_histories(self, readings: RegressionDataset) -> Histories:
        return Histories(
            self.encode_channels(readings), readings.records.groups, self.window, self.runs
        )

    def standardise_target(self, readings: RegressionDataset) -> Floats:
        return ((readings.target - self.centre) / self.scale).clip(-1e6, 1e6)

    def restore_units(self, estimate: RegressionOutput) -> RegressionPrediction:
        quantiles = (estimate.mean[:, None] + estimate.offsets).sort(1).values
        digits = 6 - int(np.ceil(np.log10(self.scale)))  # the precision of float32
        return RegressionPrediction(
            *(
                (self.centre + self.scale * part.double().numpy())
                .round(digits)
                .clip(self.lowest, self.highest)
                for part in (estimate.linear, estimate.mean, quantiles)
            )
        )


def _infer_bounds(target: Floats) -> tuple[float | None, float | None]:
    """Return the lower and upper bounds of `target`, or None for an end without a point mass.

    The lower bound defaults to 0 if no value is negative.
    """
    values, counts = np.unique(target, return_counts=True)
    is_point_mass = (counts > _MIN_POINT_MASS * len(target)) & (counts > 5 * np.median(counts)) | (
        len(values) == 2
    )
    low, high = (float(values[end]) if is_point_mass[end] else None for end in (0, -1))
    return 0.0 if low is None and values[0] >= 0 else low, high


def _get_input_columns(readings: RegressionDataset, has_many_series: bool) -> pd.DataFrame:
    timestamps = readings.records.times.values
    has_age = has_many_series and timestamps.dtype.kind != "M"
    return readings.records.inputs.assign(**{_AGE: timestamps} if has_age else {})
