"""Lookback windows of series, whose inputs use no target values after the forecast origin."""

from dataclasses import astuple, dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import embedding

from heedful.data.ragged import Floats, Integers, Ragged

_VALUES_PER_CHUNK = 2**18  # small enough to stay in the processor's cache
_COVARIATES_PER_CHUNK = 4_000_000  # the network makes about five copies of these values
_MIN_CONSTANT_HISTORY = 8  # a shorter constant history does not imply a constant future
_MAX_SCALED_VALUE = 1e6  # in scaled units, so that squares do not overflow float32


@dataclass(frozen=True)
class Origins:
    """Forecast origins: the series index, the history length and the end of the targets."""

    series: Integers
    past: Integers
    end: Integers

    @classmethod
    def from_series_ends(cls, series: Ragged, series_indices: Integers) -> Self:
        return cls(series_indices, series.lengths[series_indices], series.lengths[series_indices])

    def __len__(self) -> int:
        return len(self.series)

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(np.concatenate, zip(astuple(self), astuple(other), strict=True)))

    def __getitem__(self, rows: slice | Integers) -> Self:
        return type(self)(self.series[rows], self.past[rows], self.end[rows])


@dataclass(frozen=True)
class OriginRange:
    """The origins `first`, `first + stride`, ... `last` of each series.

    Targets are available up to `end`.
    """

    first: Integers
    last: Integers
    end: Integers
    stride: int = 1

    @classmethod
    def from_stride(cls, starts: Integers, ends: Integers, stride: int) -> Self:
        """Return origins `stride` apart, counted back from `ends`, and not before `starts`."""
        counts = (ends - np.maximum(starts, 2)) // stride
        return cls(ends - counts * stride, ends - stride, ends, stride)

    def __len__(self) -> int:
        return int(self._cumulative_counts[-1])

    def get_origins(self, indices: Integers) -> Origins:
        """Return the origins at `indices`, which count through the series in order."""
        series = np.searchsorted(self._cumulative_counts, indices, side="right") - 1
        offsets = indices - self._cumulative_counts[series]
        return Origins(series, self.first[series] + offsets * self.stride, self.end[series])

    def sample(self, max_count: int) -> Origins:
        """Return all origins, or a fixed random sample of `max_count` of them.

        A regular stride could alias with a season.
        """
        if len(self) <= max_count:
            return self.get_origins(np.arange(len(self)))
        return self.get_origins(
            np.sort(np.random.default_rng(0).choice(len(self), max_count, replace=False))
        )

    @cached_property
    def _cumulative_counts(self) -> Integers:
        counts = np.maximum((self.last - self.first) // self.stride + 1, 0)
        return np.concatenate([[0], np.cumsum(counts)])


class Batch(NamedTuple):
    """Windows, centred on the last value and scaled by the mean absolute step so far."""

    past: Tensor  # (batch, lookback), with gaps and steps before the series start filled
    seen: Tensor  # (batch, lookback), 1 where `past` was measured
    height: Tensor  # (batch, 1), the scaled last value, without centring
    floor: Tensor  # (batch, 1), scaled zero if the series was never negative, else very negative
    future: Tensor  # (batch, horizon), zero where unknown
    weight: Tensor  # (batch, horizon), converts an error to MASE units; zero where unknown
    squared_weight: Tensor  # the same for squared errors: converts to standard deviations
    inputs: Tensor  # (batch, lookback + horizon, channels) of covariates, zero where unknown

    def to(self, device: torch.device) -> Batch:
        return Batch(*(tensor.to(device) for tensor in self))

    def subsample(self, max_count: int) -> Batch:
        """Return a fixed random sample of at most `max_count` windows."""
        shuffled = torch.randperm(len(self.past), generator=torch.Generator().manual_seed(0))
        return Batch(*(tensor[shuffled[:max_count]] for tensor in self))

    def select_steps(self, steps: Tensor) -> Batch:
        """Return the batch with only the given `steps` of the horizon."""
        return self._replace(
            future=self.future[:, steps],
            weight=self.weight[:, steps],
            squared_weight=self.squared_weight[:, steps],
        )

    def split_into_chunks(self) -> list[Batch]:
        """Split the batch into chunks that limit the memory of a forward pass."""
        size = _compute_chunk_size(self.past.shape[1], self.future.shape[1], self.inputs.shape[2])
        return [Batch(*parts) for parts in zip(*(t.split(size) for t in self), strict=True)]


class Inputs(NamedTuple):
    """The covariates of all series, concatenated. Each series is extended by one horizon."""

    channels: Tensor  # (steps, channels)
    past_only: int  # how many of the first channels are hidden after an origin
    varying: tuple[slice, ...]  # the channels of each column that is not static


class Windows:
    """Builds batches from series. Centring uses float64, so values near 1e12 keep precision."""

    def __init__(
        self, series: Ragged, lookback: int, horizon: int, season: int, inputs: Inputs | None = None
    ) -> None:
        self.inputs = inputs
        self.series, self.lookback, self.horizon, self.season = series, lookback, horizon, season
        self._filled = _fill_gaps(series, season)
        self._totals = _accumulate_abs_differences(series, self._filled)
        negative = np.append(np.flatnonzero(series.values < 0), len(series.values))
        self._first_negative = negative[negative.searchsorted(series.starts)] - series.starts
        self.channel_count = 0 if inputs is None else inputs.channels.shape[1]
        self.chunk_size = _compute_chunk_size(lookback, horizon, self.channel_count)

    def limit_count(self, window_count: int, max_values: int) -> int:
        """`window_count`, or fewer if their covariates would exceed `max_values`. At least 2."""
        window_values = (self.lookback + self.horizon) * max(self.channel_count, 1)
        return min(window_count, max(2, max_values // window_values))

    def get_scaling(self, origins: Origins) -> tuple[Floats, Floats, Floats]:
        """Return each window's last value, scale unit and lower bound, each (batch, 1)."""
        last = (self.series.starts[origins.series] + origins.past - 1)[:, None]
        floor = np.where(self._first_negative[origins.series] < origins.past, -np.inf, 0.0)
        past, value = origins.past[:, None], self._filled[last]
        unit = self._totals[last] / np.maximum(past - 1, 1)  # the mean size of a step so far
        unit = np.where((unit == 0) & (past < _MIN_CONSTANT_HISTORY), 0.1 * np.abs(value), unit)
        return value, unit, floor[:, None]

    def get_targets(self, origins: Origins) -> Floats:
        """Return the values after each origin, of shape (batch, horizon), NaN if unknown."""
        steps = origins.past[:, None] + np.arange(self.horizon)
        values = self.series.values.take(
            self.series.starts[origins.series, None] + steps, mode="clip"
        )
        return np.where(steps < origins.end[:, None], values, np.nan)

    def forecast_seasonal_naive(self, origins: Origins, season: int, steps: int) -> Floats:
        """Return the seasonal naive forecast, or the last value if history is under `season`."""
        period = np.where(origins.past >= season, season, 1)[:, None]
        ends = (self.series.starts[origins.series] + origins.past)[:, None]
        return np.asarray(self._filled[ends - period + np.arange(steps) % period])

    def make_batch(
        self, origins: Origins, scales: Floats | None = None, covariates: bool = True
    ) -> Batch:
        """Return the batch for `origins`.

        The loss weights express errors in units of `scales`, which has shape (2, series).
        """
        steps = origins.past[:, None] + np.arange(-self.lookback, 0)
        has_started = steps >= 0
        if not has_started.all():  # repeat the first season backward, or the first value
            period = np.where(origins.past >= self.season, self.season, 1)[:, None]
            steps = np.where(has_started, steps, steps % period)
        flat_indices = self.series.starts[origins.series, None] + steps
        last, unit, floor = self.get_scaling(origins)
        per_unit = _invert_or_zero(unit)
        future = (self.get_targets(origins) - last) * per_unit
        scale = np.stack([unit, unit]) if scales is None else scales[:, origins.series, None]
        weights = np.divide(unit, scale, out=np.zeros_like(scale), where=scale > 0)
        arrays = (
            (self._filled[flat_indices] - last) * per_unit,
            has_started & ~np.isnan(self.series.values[flat_indices]),
            last * per_unit,
            np.where(floor == 0, -last * per_unit, -_MAX_SCALED_VALUE),
            np.nan_to_num(future),
            *(weights * ~np.isnan(future)),
        )
        tensors = [
            torch.from_numpy(array).float().clamp_(-_MAX_SCALED_VALUE, _MAX_SCALED_VALUE)
            for array in arrays
        ]
        if self.inputs is None or not covariates:
            return Batch._make([*tensors, torch.empty(len(origins), 0, 0)])
        steps = np.concatenate([steps, origins.past[:, None] + np.arange(self.horizon)], axis=1)
        inputs = self._gather_channels(self.inputs, origins, steps)
        inputs[:, self.lookback :, : self.inputs.past_only] = 0
        return Batch._make([*tensors, inputs])

    def make_unfilled_variates(self, origins: Origins, context_length: int) -> Tensor:
        """Return the scaled target and each non-static covariate, without filling gaps.

        The shape is (batch, variates, context_length + horizon). Values unknown at the origin are
        NaN. A categorical column is target-encoded from the values before the origin.
        """
        steps = origins.past[:, None] + np.arange(-context_length, self.horizon)
        flat_indices = self.series.starts[origins.series, None] + steps
        last, unit, _ = self.get_scaling(origins)
        values = (self.series.values.take(flat_indices, mode="clip") - last) * _invert_or_zero(unit)
        target = (
            torch.from_numpy(np.where(steps < 0, np.nan, values))
            .float()
            .clamp_(-_MAX_SCALED_VALUE, _MAX_SCALED_VALUE)
        )
        target[:, context_length:] = torch.nan
        if self.inputs is None:
            return target[:, None]
        channels, variates = self._gather_channels(self.inputs, origins, steps.clip(0)), [target]
        channels[torch.from_numpy(steps < 0)] = torch.nan
        channels[:, context_length:, : self.inputs.past_only] = torch.nan
        centred = (target - target.nanmean(1, keepdim=True))[..., None]
        for part in (channels[..., column_slice] for column_slice in self.inputs.varying):
            if part.shape[2] > 1:
                sums, counts = (part * centred).nansum(1), (part + 0 * centred).nansum(1)
                part = part * (sums / (counts + 1))[:, None]
            variates.append(part.sum(2))
        return torch.stack(variates, 1)

    def _gather_channels(self, inputs: Inputs, origins: Origins, steps: Integers) -> Tensor:
        starts = self.series.starts[origins.series] + origins.series * self.horizon
        return embedding(torch.from_numpy(starts[:, None] + steps), inputs.channels)


def _invert_or_zero(unit: Floats) -> Floats:
    return np.asarray(np.divide(1, unit, out=np.zeros_like(unit), where=unit > 0))


def _compute_chunk_size(lookback: int, horizon: int, channel_count: int) -> int:
    window_count = max(16, _VALUES_PER_CHUNK // (lookback + 4 * horizon + 128))
    covariate_values = (lookback + horizon) * max(channel_count, 1)
    return min(window_count, max(1, _COVARIATES_PER_CHUNK // covariate_values))


def _fill_gaps(series: Ragged, season: int) -> Floats:
    """Fill gaps causally: with the last value if short, else the value a season earlier."""
    if not np.isnan(series.values).any():
        return series.values
    values = pd.Series(series.values)
    phases = series.get_series_indices() * season + series.get_positions() % season
    nearby = values.ffill(limit=season // 8) if season >= 8 else values
    return np.asarray(nearby.fillna(values.groupby(phases).ffill()).ffill())


def _accumulate_abs_differences(series: Ragged, filled: Floats) -> Floats:
    """Return the cumulative sum of absolute one-step differences within each series."""
    totals = np.zeros_like(filled)
    np.abs(np.subtract(filled[1:], filled[:-1], out=totals[1:]), out=totals[1:])
    totals[series.starts] = 0
    for series_totals in np.split(totals, series.starts[1:]):  # separately, to keep precision
        series_totals.cumsum(out=series_totals)
    return totals
