"""The regressor's explanation and report."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import cast

import numpy as np
import torch
from torch import Tensor

from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.explain.explanation import Explanation
from heedful.base.explain.masking import MASKING_TEXT, compute_masking_effects, format_lag_range
from heedful.base.explain.tracing import (
    TraceTarget,
    label_embedding_terms,
    rank_heads,
    trace_network,
)
from heedful.data.ragged import Integers
from heedful.nn import record_attention
from heedful.nn.recording import record_calls
from heedful.report.attention import Tokens
from heedful.report.effect_charts import make_effects_chart, make_scatter_chart
from heedful.report.page import Page, Section
from heedful.report.series_charts import ForecastBand, make_series_chart
from heedful.series.base.patches import build_span_tokens, describe_correction_weight
from heedful.series.base.verdict import list_headline_figures
from heedful.series.data.regression_dataset import RegressionDataset
from heedful.series.regress.evaluation import HeldOutPredictions
from heedful.series.regress.inputs import RegressionInputs, RegressionPrediction
from heedful.series.regress.network import RegressionNetwork

_MASKED_ROWS, _DISPLAYED_SERIES, _DISPLAYED_ROWS = 512, 4, 400
_MASKED_VALUES = 4_000_000  # in the windows, which are run once for each variable


@torch.no_grad()
def explain_regression(
    network: RegressionNetwork,
    inputs: RegressionInputs,
    readings: RegressionDataset,
    rows: Integers,
) -> Explanation:
    """Return masking effects averaged over `rows`, and the attention for the last row."""
    histories = inputs.build_histories(readings)
    max_rows = min(_MASKED_ROWS, _MASKED_VALUES // len(network.ridge) + 1)
    windows = histories.make_batch(rows[:: len(rows) // max_rows + 1]).to(network.share.device)
    with record_attention(network) as records:
        network(windows)
    cross_weights = [
        calls[0].weights for name, calls in records.items() if "cross_attention" in name
    ]
    attention = torch.cat(cross_weights).mean((0, 1, 2)).cpu() if network.share > 0 else None

    def run(masked: Tensor) -> tuple[Tensor, Tensor]:
        estimate = network(masked)
        return estimate.mean, estimate.linear

    def masked(spans: slice, channels: slice) -> Tensor:
        changed = windows.clone()
        changed[:, spans, channels] = windows[:, spans, channels].mean(0)
        return changed

    edges = np.cumsum([0, *inputs.widths.values()]).tolist()
    spans = [format_lag_range(*span) for span in histories.spans] + ["the first rows"] * inputs.runs
    by_variable = {
        name: partial(masked, slice(None), slice(*edges[index : index + 2]))
        for index, name in enumerate(inputs.widths)
    }
    by_span = {
        name: partial(masked, slice(index, index + 1), slice(-1))
        for index, name in enumerate(spans)
    }
    variables = compute_masking_effects(run, windows, by_variable, None)
    stretches = compute_masking_effects(run, windows, by_span, attention)
    last = histories.make_batch(rows[-1:]).to(network.share.device)

    def run_last(copy_count: int) -> Tensor:
        return cast(Tensor, network(last.repeat(copy_count, 1, 1)).mean[:, None])

    # The spans are drawn on the column that mattered most.
    name, oldest = variables.index[0], int(histories.edges[-1])
    curve = histories.get_recent_rows(rows[-1])[:, edges[list(inputs.widths).index(name)]]
    span_ranges = [(oldest - 1 - old, oldest - new) for new, old in histories.spans]
    with record_calls(network.query) as calls:
        run_last(1)
    query_tokens = Tokens(
        ["the whole window"], terms=label_embedding_terms(embedding=calls[0].output)
    )
    keys = replace(build_span_tokens(spans, [*span_ranges, *[None] * inputs.runs], curve), marks=())
    trace_targets = {"past": TraceTarget("cross_attention", query_tokens, keys)}
    return Explanation(
        name=f"Attention in a prediction of {readings.layout.targets[0]}",
        subject=f"For the last row. The plot shows {name}.",
        attention=trace_network(network, run_last, trace_targets),
        heads=rank_heads(network, run_last, trace_targets),
        output="the prediction's distance from the mean",
        notes=[describe_correction_weight(float(network.share))],
        variables=variables,
        stretches=stretches,
        picture=make_effects_chart({"Variables": variables, "Stretches of the past": stretches}),
    )


def build_regression_page(
    readings: RegressionDataset,
    predict: Callable[[RegressionDataset, Integers], RegressionPrediction],
    levels: tuple[float, ...],
    evaluation: Evaluation,
    explanation: Explanation,
    facts: list[str],
) -> Page:
    records, target = readings.records, readings.layout.targets[0]
    displayed_rows = [
        np.flatnonzero(records.groups == group)[-_DISPLAYED_ROWS:]
        for group in records.groups[readings.ends[:_DISPLAYED_SERIES]]
    ]
    predicted, charts, start = predict(readings, np.concatenate(displayed_rows)), [], 0
    for rows in displayed_rows:
        part, start = slice(start, start + len(rows)), start + len(rows)
        low, high = (predicted.quantiles[part, levels.index(level)] for level in (0.1, 0.9))
        times = records.times.values[rows]
        band = ForecastBand(*(values[None] for values in (times, low, predicted.mean[part], high)))
        name = " ".join(
            f"{name} {ids.iloc[records.groups[rows[0]]]}" for name, ids in records.keys.items()
        )
        charts.append(
            make_series_chart(
                name or target,
                times,
                readings.target[rows],
                band,
                "Prediction",
                wide=len(displayed_rows) == 1,
            )
        )
    text = "The last rows of the first series. Rows that the model learned from flatter it."
    sections = [Section("Predictions", text, charts)]
    if evaluation.baseline is not None:
        held_out: HeldOutPredictions | None = evaluation.details
        sections.append(
            Section(
                "Held-out rows",
                f"Errors in the units of {target}, on rows that no method learned from.",
                []
                if held_out is None
                else [make_scatter_chart(target, held_out.truth, held_out.mean)],
                table=evaluation.scores.rename(columns=str.upper).sort_values("RMSE"),
                highlight=MODEL,
            )
        )
    return Page(
        title=f"Predictions of {target}",
        subtitle=f"From {PurePath(readings.source).name}",
        verdict=evaluation.verdict,
        figures=list_headline_figures(evaluation),
        warnings=readings.notes,
        sections=[
            *sections,
            Section("What mattered", MASKING_TEXT, [explanation.chart()]),
            Section("How the data was read", points=[*readings.describe(), *facts]),
        ],
    )
