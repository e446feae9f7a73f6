"""Attributing a forecast to its covariates and to patches of the past."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from heedful.base.explain.explanation import Explanation
from heedful.base.explain.masking import compute_masking_effects, format_lag_range
from heedful.base.explain.tracing import (
    ForwardPass,
    TraceTarget,
    label_embedding_terms,
    rank_heads,
    trace_network,
)
from heedful.base.verdict import format_count
from heedful.data.ragged import Floats
from heedful.nn import QuantileEncoder, record_attention
from heedful.nn.recording import record_calls
from heedful.report.attention import Array, Attention, Tokens
from heedful.report.series_charts import make_attribution_chart
from heedful.series.base.patches import build_span_tokens, describe_correction_weight
from heedful.series.data.panel import Panel
from heedful.series.data.windows import Batch, Origins, Windows
from heedful.series.forecast.model.network import ForecastNetwork
from heedful.series.forecast.prediction import predict_windows
from heedful.series.forecast.pretrained_member import MAX_CHRONOS_CONTEXT, ChronosPredictor

_MASKED_WINDOWS, _MASKED_VALUES = 48, 4_000_000  # they are run once for each variable


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ForecastExplanation(Explanation):
    """An Explanation that includes the weights of the linear forecaster, which has no heads."""

    linear: Floats  # absolute weights: (future patches, past patches). Rows sum to 1
    transformer_share: float  # the weight of the Transformer's correction


@torch.no_grad()
def explain_forecast(
    network: ForecastNetwork,
    panel: Panel,
    windows: Windows,
    series: int,
    names: list[str],
    member: ChronosPredictor | None = None,
) -> ForecastExplanation:
    """Explain the latest forecast of `series`. Masking effects also average over
    earlier origins.
    """
    shape, length, correction_weight = (
        network.shape,
        panel.series.lengths[series],
        float(network.share[1]),
    )
    window_count = windows.limit_count(_MASKED_WINDOWS, _MASKED_VALUES)
    origin_offsets = np.linspace(0, min(length // 3, 20 * shape.lookback), window_count).astype(int)
    origins = Origins(
        np.full(len(origin_offsets), series),
        length - origin_offsets,
        np.full(len(origin_offsets), length),
    )
    batch, name = (
        windows.make_batch(origins).to(network.share.device),
        panel.get_series_name(series),
    )
    plot = SeriesPlot(
        panel, series, predict_windows(network, windows, origins[:1], member).median[0]
    )

    def run(rows: int) -> Tensor:
        last = Batch._make(part[:1].repeat_interleave(rows, 0) for part in batch)
        return cast(Tensor, network(last).median)

    trace_targets = _build_trace_targets(network, run, plot, names)
    attention = trace_network(network, run, trace_targets)
    notes = [describe_correction_weight(correction_weight)]
    if member and (ensemble_member := member.member).network:
        attention |= _trace_pretrained(ensemble_member.network, windows, origins[:1], plot)
        notes = [
            f"“Published” is {ensemble_member.label}, which gives "
            f"{ensemble_member.shares[1]:.0%} of the "
            f"forecast. All else is of the local model. {notes[0]}"
        ]
    maps = {"Linear weights": (linear := _summarize_linear_weights(network))}
    maps |= {"Attention": attention["past"].weights.mean((0, 1))} if correction_weight else {}
    times = panel.get_local_times(
        panel.last[series] + 1 + np.arange(-shape.lookback, shape.horizon)
    )
    history, (variables, stretches) = (
        plot.get_history(shape.lookback),
        _rank_masked_inputs(network, windows, batch, names),
    )
    return ForecastExplanation(
        name=f"Attention in the forecast of {name}",
        subject=(
            f"{format_count(shape.horizon, 'step')} after {panel.format_time(panel.last[series])}"
        ),
        attention=attention,
        heads=rank_heads(network, run, trace_targets),
        output="the local forecast's distance from the last value",
        notes=notes,
        variables=variables,
        stretches=stretches,
        picture=make_attribution_chart(name, times, history, plot.forecast, shape.patch, maps),
        linear=linear,
        transformer_share=correction_weight,
    )


class SeriesPlot(NamedTuple):
    """A series and its forecast, on which patches are drawn."""

    panel: Panel
    series: int
    forecast: Floats

    def get_history(self, steps: int) -> Floats:
        observed = self.panel.series[self.series][-steps:]
        return np.concatenate([np.full(steps - len(observed), np.nan), observed])

    def build_tokens(
        self, starts: Sequence[int | None], patch: int, lookback: int, terms: dict[str, Array]
    ) -> Tokens:
        """Return a token for each patch in `starts`, which are relative to the first
        forecast step.
        """
        first = self.panel.last[self.series] + 1
        labels = [
            "separator" if start is None else self.panel.format_time(first + start)
            for start in starts
        ]
        spans = [
            None if start is None else (lookback + start, lookback + start + patch)
            for start in starts
        ]
        return build_span_tokens(
            labels, spans, np.append(self.get_history(lookback), self.forecast), terms
        )


def _build_trace_targets(
    network: ForecastNetwork, run: ForwardPass, plot: SeriesPlot, names: list[str]
) -> dict[str, TraceTarget]:
    shape = network.shape
    with record_calls(network.positions) as calls:
        run(1)
    embedded, starts = calls[0].arguments[0][0], range(-shape.lookback, shape.horizon, shape.patch)

    def build_patch_tokens(part: slice) -> Tokens:
        terms = label_embedding_terms(
            embedding=embedded[part], position=network.positions.table[part]
        )
        return plot.build_tokens(starts[part], shape.patch, shape.lookback, terms)

    first_future_patch = shape.past_patches
    past, future, first = map(
        build_patch_tokens,
        (
            slice(first_future_patch),
            slice(first_future_patch, None),
            slice(first_future_patch, first_future_patch + 1),
        ),
    )
    return {
        "past": TraceTarget("cross_attention", future, past),
        "horizon": TraceTarget("self_attention", future, future),
        "covariates": TraceTarget("^across", first, Tokens(names), row=first_future_patch),
    }


def _trace_pretrained(
    network: QuantileEncoder, windows: Windows, origin: Origins, plot: SeriesPlot
) -> dict[str, Attention]:
    """Return the pretrained network's attention over time for the target variate."""
    lookback, patch = (
        min(int(origin.past[0]), MAX_CHRONOS_CONTEXT, network.patching.context),
        network.patching.patch,
    )
    values = windows.make_unfilled_variates(origin, lookback).to(network.separator.device)
    starts = [*range(-lookback // patch * patch, 0, patch), None, *range(0, windows.horizon, patch)]

    def run(_: int) -> Tensor:
        return cast(Tensor, network(values[..., :lookback], values[..., lookback:]))

    with record_calls(network.stack) as calls:
        run(1)
    tokens = plot.build_tokens(
        starts, patch, lookback, label_embedding_terms(embedding=calls[0].arguments[0][0])
    )
    return trace_network(network, run, {"published": TraceTarget("self_attention", tokens, tokens)})


def _summarize_linear_weights(network: ForecastNetwork) -> Floats:
    start, patch = network.linear, network.shape.patch
    sizes = start.plain.lerp(start.log, start.log_share).abs().T.unflatten(1, (-1, patch))
    linear = torch.stack([part.sum((0, 2)) for part in sizes.split(patch)])
    return (linear / linear.sum(1, keepdim=True)).cpu().numpy()


def _rank_masked_inputs(
    network: ForecastNetwork, windows: Windows, batch: Batch, names: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the masking effects of the covariates and of the patches, with their mean
    attention.
    """
    shape, uses_transformer = network.shape, bool(network.share[1] > 0)
    with record_attention(network) as records:
        network(batch)
    weights = {name: calls[0].weights.mean((0, 1, 2)).cpu() for name, calls in records.items()}
    over_time = torch.stack([w for name, w in weights.items() if "cross_attention" in name]).mean(0)
    across = weights.get("across.attention.attend")

    def run(masked: Batch) -> tuple[Tensor, Tensor]:
        forecast = network(masked)
        return forecast.median, forecast.linear

    fill_values = batch.inputs[:, : shape.lookback].mean(1, keepdim=True)
    if windows.inputs is not None:  # for what is constant in a series, the mean of all series
        constant = (batch.inputs == batch.inputs[:1, :1]).all(1).all(0)
        fill_values = fill_values.where(~constant, windows.inputs.channels.mean(0).to(fill_values))
    edges = np.cumsum([0, *shape.variables]).tolist()
    by_variable = {
        name: partial(
            _mask_batch, batch, slice(None), slice(*edges[index : index + 2]), fill_values
        )
        for index, name in enumerate(names)
    }
    by_patch = {
        format_lag_range(shape.lookback - start - shape.patch + 1, shape.lookback - start): partial(
            _mask_batch,
            batch,
            slice(start, start + shape.patch),
            slice(shape.column_channels),
            fill_values,
        )
        for start in range(0, shape.lookback, shape.patch)
    }
    return (
        compute_masking_effects(run, batch, by_variable, across if uses_transformer else None),
        compute_masking_effects(run, batch, by_patch, over_time if uses_transformer else None),
    )


def _mask_batch(batch: Batch, steps: slice, channels: slice, fill_values: Tensor) -> Batch:
    """Write `fill_values` to `channels` at `steps`. For a range of steps, mask the target too."""
    past, inputs = batch.past.clone(), batch.inputs.clone()
    inputs[:, steps, channels] = fill_values[..., channels]
    if steps.stop is not None:
        past[:, steps] = past.mean(1, keepdim=True)
    return batch._replace(past=past, inputs=inputs)
