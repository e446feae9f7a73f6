"""Forecast series that end a few steps before the others, through the same last date."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from heedful.data.ragged import Floats, Ragged
from heedful.series.data.panel import Panel
from heedful.series.data.panel_loader import change_horizon
from heedful.series.data.windows import Origins
from heedful.series.forecast.prediction import Prediction
from heedful.series.forecast.tables import build_forecast_table, build_total_table

_BAND_DIGITS = 6  # Significant digits of a band's width that float32 forecasts hold.


def select_late_series(panel: Panel) -> Panel:
    """Return the late series of `panel`, with covariates up to the common last date."""
    extended = change_horizon(panel, panel.horizon + int(panel.lag.max()))
    return extended.select_series(panel.lag > 0)


def forecast_late_series(
    panel: Panel,
    predict_from_ends: Callable[[Panel], Prediction],
    step_count: int,
    quantiles: tuple[float, ...],
    total: bool,
) -> Iterator[pd.DataFrame]:
    """Yield result rows for the late series, indexed by their series in `panel`.

    Each series is forecast up to the common end, a horizon at a time. Those medians extend its
    history for the next forecast, whose quantiles are widened by the uncertainty that they add.
    """
    late, horizon, series_index = (
        select_late_series(panel),
        panel.horizon,
        np.flatnonzero(panel.lag),
    )
    grid, lengths = late.make_grid(), late.series.lengths
    values = np.full(len(grid.values), np.nan)
    values[~grid.mask_from(lengths)] = late.series.values
    is_signed = np.fmin.reduceat(late.series.values, late.series.starts) < 0
    floor, added_variance = np.where(is_signed, -np.inf, 0), np.zeros(len(lengths))
    while True:
        series = Ragged(values[~grid.mask_from(lengths)], lengths)
        inputs = late.inputs[~grid.mask_from(lengths + horizon)].reset_index(drop=True)
        current = replace(late, series=series, inputs=inputs, horizon=horizon)
        origins = Origins.from_series_ends(series, np.arange(len(series)))
        prediction = predict_from_ends(current)
        variance = np.ptp(prediction.quantiles, axis=2) ** 2  # In squared band widths.
        prediction = _widen_quantiles(prediction, variance, added_variance, floor)
        counts = np.minimum(late.series.lengths + late.lag - lengths, horizon)
        if not counts.any():
            break
        rows, steps = np.nonzero(np.arange(horizon) < counts[:, None])
        values[grid.starts[rows] + lengths[rows] + steps] = prediction.median[rows, steps]
        if not total:
            table = build_forecast_table(current, origins, prediction, quantiles)
            yield table.iloc[rows * horizon + steps].set_axis(series_index[rows])
        growth = variance[np.arange(len(counts)), np.maximum(counts - 1, 0)] - variance[:, 0]
        added_variance, lengths = added_variance + growth.clip(0), lengths + counts
    tabulate = build_total_table if total else build_forecast_table
    table = tabulate(current, origins, prediction.truncate_steps(step_count), quantiles)
    yield table.set_axis(series_index.repeat(1 if total else step_count))


def _widen_quantiles(
    prediction: Prediction, variance: Floats, added_variance: Floats, floor: Floats
) -> Prediction:
    """Spread the quantiles around the median, as if `added_variance` were part of `variance`."""
    if not added_variance.any():
        return prediction
    scale = np.sqrt(1 + added_variance[:, None] / np.where(variance > 0, variance, np.inf))
    median = prediction.median[..., None]
    quantiles = median + (prediction.quantiles - median) * scale[..., None]
    resolution = 10.0 ** (_BAND_DIGITS - np.ceil(np.log10(variance.clip(1e-200)) / 2))[..., None]
    quantiles = np.where(quantiles == median, median, np.rint(quantiles * resolution) / resolution)
    return prediction._replace(quantiles=np.maximum(quantiles, floor[:, None, None]))
