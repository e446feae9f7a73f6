"""Forecasts and backtests as output tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from heedful.base.evaluation import Evaluation
from heedful.data.ragged import Floats
from heedful.series.base.quantiles import get_quantile_columns
from heedful.series.data.panel import Panel
from heedful.series.data.windows import Origins
from heedful.series.forecast.evaluation import BacktestDetails
from heedful.series.forecast.prediction import Prediction

OUTPUT_COLUMNS = ("target", "forecast", "mean")


@dataclass(frozen=True, repr=False)
class Backtest:
    """Each origin's forecasts, and their MAE, RMSE, MASE, pinball loss and coverage."""

    verdict: str
    forecasts: Any  # a row for each series, origin and step
    by_series: Any
    by_step: Any
    errors: Any  # `by_series` and `by_step` in one table

    def __repr__(self) -> str:
        return f"{self.verdict}\n\n{self.by_series}"


def build_forecast_table(
    panel: Panel, origins: Origins, prediction: Prediction, requested_quantiles: tuple[float, ...]
) -> pd.DataFrame:
    """Return a row for each origin and step."""
    steps = prediction.mean.shape[1]
    series = origins.series.repeat(steps)
    ticks = ((panel.first[origins.series] + origins.past)[:, None] + np.arange(steps)).ravel()
    columns = {"forecast": prediction.median, "mean": prediction.mean}
    columns |= get_quantile_columns(prediction.quantiles, requested_quantiles)
    labels = panel.make_key_columns(series, ticks) | {"target": panel.targets[series]}
    return pd.DataFrame(
        labels | {name: column.ravel() for name, column in columns.items()}, copy=False
    )


def build_total_table(
    panel: Panel, origins: Origins, prediction: Prediction, requested_quantiles: tuple[float, ...]
) -> pd.DataFrame:
    """Return a row of totals for each origin, dated by the first step of its horizon."""
    mean = np.array([[float(f"{total:.14g}")] for total in prediction.mean.sum(1)])
    summed = prediction._replace(mean=mean, quantiles=prediction.total[:, None])
    return build_forecast_table(panel, origins, summed, requested_quantiles)


def build_backtest_tables(
    panel: Panel,
    evaluation: Evaluation,
    requested_quantiles: tuple[float, ...],
    levels: tuple[float, ...],
) -> Backtest:
    details: BacktestDetails = evaluation.details
    origins, prediction, targets = details.origins, details.prediction, details.truth
    steps = targets.shape[1]
    forecasts = build_forecast_table(panel, origins, prediction, requested_quantiles)
    column_index = forecasts.columns.tolist().index("forecast")
    forecasts.insert(column_index, "actual", targets.ravel())
    forecasts.insert(column_index, "ahead", np.tile(np.arange(1, steps + 1), len(origins)))
    ticks = (panel.first[origins.series] + origins.past - 1).repeat(steps)
    zoned = panel.times.zone and panel.make_key_columns(origins.series.repeat(steps), ticks)
    forecasts.insert(
        column_index,
        "origin",
        zoned[panel.reading.layout.time["date"]] if zoned else panel.get_local_times(ticks),
    )

    residuals = targets[..., None] - prediction.quantiles
    requested_levels = np.array(requested_quantiles)
    requested_residuals = residuals[..., [levels.index(level) for level in requested_quantiles]]
    is_covered = (residuals[..., levels.index(0.1)] >= 0) & (residuals[..., levels.index(0.9)] <= 0)
    scales = np.where(details.scales > 0, details.scales, np.nan)[origins.series, None]
    cells: dict[str, Floats] = {
        "mae": np.abs(targets - prediction.median),
        "rmse": (targets - prediction.mean) ** 2,
        "mase": np.abs(targets - prediction.median) / scales,
        "pinball": np.maximum(
            requested_levels * requested_residuals, (requested_levels - 1) * requested_residuals
        ).mean(2),
        "coverage": np.where(np.isnan(targets), np.nan, is_covered),
    }
    errors = pd.DataFrame({name: cell.ravel() for name, cell in cells.items()})
    by_series, by_step = (
        errors.groupby(key).mean().assign(rmse=lambda means: means["rmse"] ** 0.5)
        for key in (origins.series.repeat(steps), forecasts["ahead"])
    )
    names = panel.keys.iloc[by_series.index].assign(target=panel.targets[by_series.index])
    by_series = pd.concat([names, by_series], axis=1).reset_index(drop=True)
    by_step = by_step.reset_index()
    combined = pd.concat([by_series, by_step.astype({"ahead": "Int64"})], ignore_index=True)
    combined = combined[[*names.columns, "ahead", *cells]]
    return Backtest(evaluation.verdict, forecasts, by_series, by_step, combined)
