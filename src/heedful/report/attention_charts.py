"""The explorer's head view and model view, as one static chart."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import PowerNorm, to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from heedful.report.attention import HEAD_COLOURS, Attention, AttentionIndex
from heedful.report.chart import GRID_COLOUR, MUTED_COLOUR, TEXT_COLOUR, Chart, format_label

_MAX_ROWS, _MIN_WEIGHT, _MAX_HEATMAP_PIXELS = 60, 0.01, 64


def make_attention_chart(title: str, attention: Attention, selection: AttentionIndex) -> Chart:
    row_count = min(_MAX_ROWS, max(len(attention.queries.labels), len(attention.keys.labels)))

    def draw(figure: Figure) -> None:
        figure.set_layout_engine("constrained", wspace=0.06)
        left, right = figure.subplots(1, 2)
        _draw_head_view(left, attention, selection, row_count)
        _draw_model_view(right, attention)
        right.set_title(format_label(f"{title}: {selection.attention}", 60), pad=22)

    return Chart(title, (11.0, max(5.5, 1.2 + 0.2 * row_count)), draw)


def _draw_head_view(
    axes: Axes, attention: Attention, selection: AttentionIndex, row_count: int
) -> None:
    """Draw the `row_count` queries around the selected one, and the highest-weight keys."""
    weights = attention.layers[selection.layer].weights[:, selection.token]
    queries = np.arange(len(attention.queries.labels))
    queries = np.sort(np.argsort(np.abs(queries - selection.token), kind="stable")[:row_count])
    keys = np.sort(np.argsort(-weights.max(0), kind="stable")[:row_count])
    for row, query in enumerate(queries.tolist()):
        is_selected = query == selection.token
        font = {
            "weight": "bold" if is_selected else "normal",
            "color": TEXT_COLOUR if is_selected else MUTED_COLOUR,
        }
        label = format_label(attention.queries.labels[query], 24)
        axes.text(-0.03, row, label, font, ha="right", va="center")
    for row, key in enumerate(keys):
        axes.text(1.03, row, format_label(attention.keys.labels[key], 24), va="center")

    x, start = np.linspace(0, 1, 24), np.searchsorted(queries, selection.token)
    smoothstep, handles = x**2 * (3 - 2 * x), []
    for head, head_weights in enumerate(weights[:, keys]):
        cycle, colour_index = divmod(head, len(HEAD_COLOURS))
        style, visible_keys = (
            "--" if cycle % 2 else "-",
            np.flatnonzero(head_weights >= _MIN_WEIGHT),
        )
        ends = visible_keys + 0.5 * (head + 0.5) / len(weights) - 0.25
        curves = [np.column_stack([x, start + (end - start) * smoothstep]) for end in ends]
        line_colours = [
            to_rgba(HEAD_COLOURS[colour_index], min(0.92, 0.06 + 2.2 * w))
            for w in head_weights[visible_keys]
        ]
        widths = 0.6 + 4 * head_weights[visible_keys]
        axes.add_collection(
            LineCollection(curves, colors=line_colours, linewidths=widths, ls=style)
        )
        handles.append(
            Line2D([], [], color=HEAD_COLOURS[colour_index], ls=style, label=str(head + 1))
        )
    axes.legend(handles=handles, title="Head", ncols=6, loc="upper center", bbox_to_anchor=(0.5, 0))
    axes.set(xlim=(-0.4, 1.4), ylim=(row_count - 0.5, -0.5))
    axes.set_title(f"Layer {selection.layer + 1}", loc="center", pad=22)
    axes.set_axis_off()


def _draw_model_view(axes: Axes, attention: Attention) -> None:
    """Draw a heat map for each head. A pixel that covers several weights shows the largest."""
    layer_count, head_count = len(attention.layers), len(attention.layers[0].weights)
    for row, layer in enumerate(attention.layers):
        heatmaps = layer.weights
        for axis in (1, 2):
            starts = np.arange(
                0, heatmaps.shape[axis], -(-heatmaps.shape[axis] // _MAX_HEATMAP_PIXELS)
            )
            heatmaps = np.maximum.reduceat(heatmaps, starts, axis)
        extent = (0.5, head_count + 0.5, row + 1.5, row + 0.5)
        norm = PowerNorm(0.5, 0, 1)
        axes.imshow(
            np.hstack(list(heatmaps)), "Blues", norm, extent=extent, interpolation="nearest"
        )
    axes.hlines(np.arange(layer_count + 1) + 0.5, 0.5, head_count + 0.5, GRID_COLOUR)
    axes.vlines(np.arange(head_count + 1) + 0.5, 0.5, layer_count + 0.5, GRID_COLOUR)
    axes.set(
        xticks=range(1, head_count + 1),
        yticks=range(1, layer_count + 1),
        ylim=(layer_count + 0.5, 0.5),
    )
    axes.set(xlabel="Head", ylabel="Layer", anchor="N")
    axes.tick_params(length=0)
