"""Backtests of a forecast network against naive baselines."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.verdict import format_count
from heedful.data.ragged import Floats, Ragged
from heedful.data.tables.table import format_list
from heedful.series.base.verdict import LINEAR, LOCAL_ONLY, PRETRAINED_ONLY, build_series_evaluation
from heedful.series.data.panel import Panel
from heedful.series.data.windows import Origins, Windows
from heedful.series.forecast.model.network import ForecastNetwork
from heedful.series.forecast.prediction import Prediction, predict_windows
from heedful.series.forecast.pretrained_member import ChronosPredictor

_TSB_RATE = 0.1
_MEAN = "the history's mean"
_YEAR_DAYS = (364, 365)  # 52 weeks keep the weekdays, and 365 days keep the dates


class BacktestDetails(NamedTuple):
    """The forecasts from each origin, the actual values, and the errors."""

    origins: Origins
    prediction: Prediction
    truth: Floats
    scales: Floats  # the MASE denominator of each series in the panel
    errors: pd.DataFrame  # the primary metric: a row for each series, a column for each method

    def losing(self, baseline: str) -> pd.Series[bool]:
        """Return whether the model's error exceeds that of `baseline` by over 0.5%, by series."""
        return self.errors[MODEL] > 1.005 * self.errors[baseline]


def evaluate_backtests(
    network: ForecastNetwork,
    panel: Panel,
    windows: Windows,
    origins: Origins,
    steps: int,
    member: ChronosPredictor | None,
) -> Evaluation | None:
    """Score the first `steps` after each of `origins`, or return None if all targets are missing.

    If most values are zero, the optimal median is zero too, so the verdict scores the mean by
    RMSSE.
    """
    series, shape = panel.series, network.shape
    targets = windows.get_targets(origins)[:, :steps]
    is_observed = ~np.isnan(targets)
    if not is_observed.any():
        return None
    prediction = predict_windows(network, windows, origins, member).truncate_steps(steps)
    history_lengths = series.lengths.copy()
    np.minimum.at(history_lengths, origins.series, origins.past)
    lags = _list_naive_lags(panel, shape.seasons, int(origins.past.max()))
    baselines = {
        name: windows.forecast_seasonal_naive(origins, lag, steps) for lag, name in lags.items()
    }
    baselines[_MEAN] = _compute_history_means(series, origins)
    is_sparse = series.is_sparse
    if is_sparse:
        baselines |= _compute_intermittent_baselines(series, origins)
    medians = {MODEL: prediction.median, LINEAR: prediction.linear} | baselines
    means = {MODEL: prediction.mean, LINEAR: prediction.linear_mean} | baselines
    if member:
        parts = prediction.members.transpose(2, 0, 1)
        medians[LOCAL_ONLY], means[LOCAL_ONLY], medians[PRETRAINED_ONLY], means[PRETRAINED_ONLY] = (
            parts
        )

    def compute_series_errors(forecasts: dict[str, Floats], power: int) -> pd.DataFrame:
        sums = {name: np.nansum(np.abs(f - targets) ** power, 1) for name, f in forecasts.items()}
        totals = pd.DataFrame(sums | {"count": is_observed.sum(1)}).groupby(origins.series).sum()
        totals = totals[totals["count"] > 0]
        return totals.div(totals.pop("count"), axis=0) ** (1 / power)

    mae, rmse, scales = (
        compute_series_errors(medians, 1),
        compute_series_errors(means, 2),
        series.compute_mase_scale(shape.season, history_lengths),
    )
    tables = {
        "mase": _scale_errors(mae, scales),
        "rmsse": _scale_errors(
            rmse,
            np.sqrt(series.compute_means(series.compute_abs_differences(1) ** 2, history_lengths)),
        ),
        "mae": mae,
        "rmse": rmse,
    }
    order = ["rmsse", "mase", "rmse", "mae"] if is_sparse else list(tables)
    details = BacktestDetails(origins, prediction, targets, scales, tables[order[0]])
    low, high = (prediction.quantiles[..., shape.levels.index(level)] for level in (0.1, 0.9))
    backtest_phrase = format_count(int(np.bincount(origins.series).max()), "backtest")
    truncation_note = " (too few rows to test the whole horizon)" if steps < shape.horizon else ""
    evaluation = build_series_evaluation(
        pd.DataFrame({name: tables[name].mean() for name in order}),
        f"{backtest_phrase} of {format_count(steps, 'step')}{truncation_note} "
        f"up to {panel.format_time(panel.last.max())}",
        ((low <= targets) & (targets <= high))[is_observed],
        details,
        # For intermittent demand, the mean is nearly optimal.
        chance_baseline=None if is_sparse else _MEAN,
    )
    if len(losing := details.losing(str(evaluation.baseline))) > 1:
        evaluation = evaluation.adding(
            f"That baseline wins on {losing.sum():,} of {len(losing):,} series."
        )
    if is_sparse and (target_sum := np.nansum(targets)) > 0:
        bias = prediction.mean[is_observed].sum() / target_sum - 1
        evaluation = evaluation.adding(
            f"Most values are zero, so this scores the mean by RMSSE. "
            f"Its total was off by {bias:+.0%}."
        )
    if unused := panel.reading.layout.left_out:
        evaluation = evaluation.adding(f"Not used: {format_list(unused, 12)}.")
    return evaluation


def _list_naive_lags(panel: Panel, seasons: tuple[int, ...], history_length: int) -> dict[int, str]:
    """Return each naive baseline's name by lag, for `seasons` and for all calendar cycles."""
    cycles = panel.reading.axis.get_cycles() | {1: "value"}
    steps_by_cycle = {name: lag for lag, name in cycles.items()}
    if week_steps := steps_by_cycle.get("week"):
        year_steps = [round(week_steps * days / 7) for days in _YEAR_DAYS]
        cycles = dict(zip(year_steps, ("52 weeks", "year"), strict=True)) | cycles
    lags = {name: lag for lag, name in cycles.items() if lag <= history_length}
    names = {lag: f"{lag} steps" for lag in seasons} | {lag: name for name, lag in lags.items()}
    return {lag: f"repeating the last {names[lag]}" for lag in sorted(names)}


def _compute_history_means(series: Ragged, origins: Origins) -> Floats:
    """Return the mean of all values before each origin: (origins, 1)."""
    values, series_indices = pd.Series(series.values), series.get_series_indices()
    last = series.starts[origins.series] + origins.past - 1
    total, count = (
        np.asarray(part.groupby(series_indices).cumsum())[last, None]
        for part in (values.fillna(0), values.notna())
    )
    return np.asarray(total / count)


def _scale_errors(errors: pd.DataFrame, scales: Floats) -> pd.DataFrame:
    """Divide `errors` by `scales`. Series with a zero scale are dropped, unless all have one."""
    scales = scales[errors.index]
    return errors[scales > 0].div(scales[scales > 0], axis=0) if scales.any() else errors


def _compute_intermittent_baselines(series: Ragged, origins: Origins) -> dict[str, Floats]:
    """Return the all-zero and TSB forecasts for intermittent demand, each (origins, 1).

    TSB (Teunter-Syntetos-Babai) smooths the probability and the size of a demand separately.
    """
    values, series_indices = pd.Series(series.values), series.get_series_indices()
    last = series.starts[origins.series] + origins.past - 1

    def smooth_values(observations: pd.Series) -> Floats:
        return np.asarray(
            observations.groupby(series_indices).ewm(alpha=_TSB_RATE, ignore_na=True).mean()
        )[last, None]

    probability, size = (
        smooth_values((values > 0).astype(float).where(values.notna())),
        smooth_values(values.where(values > 0)),
    )
    return {"all zeros": np.zeros_like(probability), "TSB": np.nan_to_num(probability * size)}
