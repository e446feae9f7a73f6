"""The sections and charts of a forecast report."""

from pathlib import PurePath

import numpy as np

from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.explain.masking import MASKING_TEXT
from heedful.base.verdict import format_count
from heedful.data.ragged import Integers
from heedful.report.chart import Chart
from heedful.report.effect_charts import make_effects_chart
from heedful.report.page import Page, Section
from heedful.report.series_charts import ForecastBand, make_series_chart
from heedful.series.base.patches import describe_correction_weight
from heedful.series.base.verdict import list_headline_figures
from heedful.series.data.panel import Panel
from heedful.series.data.windows import Origins, Windows
from heedful.series.forecast.explanation import ForecastExplanation
from heedful.series.forecast.model.network import ForecastNetwork
from heedful.series.forecast.prediction import Prediction, predict_windows
from heedful.series.forecast.pretrained_member import ChronosPredictor

_MAX_SERIES_TO_SHOW_ALL, _LARGEST_COUNT, _WORST_COUNT = 8, 6, 4  # series
_DISPLAYED_HORIZONS, _DISPLAYED_STEPS = 4, 60


def build_forecast_page(
    network: ForecastNetwork,
    panel: Panel,
    windows: Windows,
    evaluation: Evaluation,
    *,
    horizon: int,
    explanation: ForecastExplanation,
    facts: list[str],
    member: ChronosPredictor | None,
) -> Page:
    ranked = panel.rank_by_magnitude()
    displayed = (
        np.sort(ranked) if len(ranked) <= _MAX_SERIES_TO_SHOW_ALL else ranked[:_LARGEST_COUNT]
    )
    prediction = predict_windows(
        network, windows, Origins.from_series_ends(panel.series, displayed), member
    )
    charts = []
    for row, series in enumerate(displayed):
        past = panel.series.lengths[series]
        band = _build_band(
            network, panel, prediction, series, np.array([row]), np.array([past]), horizon
        )
        steps = max(_DISPLAYED_HORIZONS * horizon, 3 * network.shape.season, _DISPLAYED_STEPS)
        charts.append(_build_chart(panel, series, steps, band, "Forecast"))
    selection_note = (
        ""
        if len(displayed) == len(ranked)
        else f"The {len(displayed)} largest of {len(ranked):,} series. "
    )
    sections = [
        Section(
            "Forecast",
            f"{selection_note}The line is the median. Four values in five should fall in the band.",
            charts,
        ),
        *_build_backtest_sections(network, panel, evaluation, displayed),
        *_build_explanation_sections(
            explanation,
            "the local forecast" if member else "the forecast",
            panel.get_series_name(ranked[0]),
        ),
        Section("How the data was read", points=[*panel.describe(), *facts]),
    ]
    subject = panel.get_series_name(0) if len(panel.series) == 1 else f"{len(ranked):,} series"
    span = f"{format_count(horizon, 'step')} after {panel.format_time(panel.last.max())}"
    return Page(
        title=f"Forecast of {subject}",
        subtitle=f"From {PurePath(panel.source).name}: {span}, {panel.reading.axis.describe()}",
        verdict=evaluation.verdict,
        figures=list_headline_figures(evaluation),
        warnings=panel.notes,
        sections=sections,
    )


def _build_backtest_sections(
    network: ForecastNetwork, panel: Panel, evaluation: Evaluation, displayed: Integers
) -> list[Section]:
    if evaluation.baseline is None:
        return []
    text = (
        "Each method forecast the last stretches of the data without having seen them. MAE scores "
        "the median and RMSE the mean, in the data's own units. MASE and RMSSE divide them by each "
        "series' usual change. All are means over the series, and lower is better."
    )
    table = evaluation.scores.rename(columns=str.upper)
    table = table.sort_values(table.columns[0])
    if (backtests := evaluation.details) is None:
        return [Section("Backtest", text, table=table, highlight=MODEL)]

    def build_charts(selected: Integers) -> list[Chart]:
        backtest_charts, steps = [], backtests.truth.shape[1]
        for series in selected:
            rows = np.flatnonzero(backtests.origins.series == series)
            rows = rows[-max(_DISPLAYED_HORIZONS, _DISPLAYED_STEPS // steps) :]
            if len(rows):
                history_lengths = backtests.origins.past[rows]
                band = _build_band(
                    network, panel, backtests.prediction, series, rows, history_lengths, steps
                )
                span = panel.series.lengths[series] - history_lengths[0] + max(steps, 12)
                backtest_charts.append(_build_chart(panel, series, span, band, "Backtests"))
        return backtest_charts

    sections = [Section("Backtest", text, build_charts(displayed), table=table, highlight=MODEL)]
    if len(panel.series) > _MAX_SERIES_TO_SHOW_ALL:
        excess = backtests.errors[MODEL] / (backtests.errors[evaluation.baseline] + 0.05)
        worst = excess.nlargest(_WORST_COUNT).index.to_numpy()
        text = (
            f"{backtests.losing(evaluation.baseline).mean():.0%} of the series have more error "
            f"than {evaluation.baseline}. These compare worst with it."
        )
        sections.append(Section("The worst series", text, build_charts(worst)))
    return sections


def _build_explanation_sections(
    explanation: ForecastExplanation, subject: str, name: str
) -> list[Section]:
    text = (
        "Each row is a part of the horizon, and the darker cells are the stretches of the past "
        f"that it weighed most. {describe_correction_weight(explanation.transformer_share)} "
        "A weight shows where the model looked, and is not proof of cause."
    )
    tables = {"Covariates": explanation.variables, "Stretches of the past": explanation.stretches}
    return [
        Section(f"What {subject} drew on", text, [explanation.chart()]),
        Section(f"What mattered for {name}", MASKING_TEXT, [make_effects_chart(tables)]),
    ]


def _build_band(
    network: ForecastNetwork,
    panel: Panel,
    prediction: Prediction,
    series: int,
    rows: Integers,
    history_lengths: Integers,
    steps: int,
) -> ForecastBand:
    ticks = panel.first[series] + history_lengths[:, None] + np.arange(steps)
    quantiles = prediction.quantiles[rows, :steps]
    low, median, high = (quantiles[..., network.shape.levels.index(q)] for q in (0.1, 0.5, 0.9))
    return ForecastBand(
        panel.get_local_times(ticks.ravel()).reshape(ticks.shape), low, median, high
    )


def _build_chart(panel: Panel, series: int, steps: int, band: ForecastBand, label: str) -> Chart:
    history = panel.series[series][-steps:]
    times = panel.get_local_times(panel.last[series] + 1 + np.arange(-len(history), 0))
    return make_series_chart(
        panel.get_series_name(series), times, history, band, label, wide=len(panel.series) == 1
    )
