"""Charts for the text commands: lines, bars, intervals and attention heat maps."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter

from heedful.report.chart import ACCENT_COLOUR, MUTED_COLOUR, Chart, format_label

_COLOURS = (ACCENT_COLOUR, "#e07b00", MUTED_COLOUR)
_SIZE = (5.5, 3.3)
_MIN_LOG_VALUE = 1e-12  # of a logarithmic axis


def make_line_chart(title: str, table: pd.DataFrame, log_axis: str = "") -> Chart:
    """Plot each column of `table` against its index. `log_axis` is "x", "y" or empty."""

    def draw(figure: Figure) -> None:
        figure.set_layout_engine("constrained")
        axes = figure.subplots()
        for index, (name, column) in enumerate(table.items()):
            known, marker = column.dropna(), "osd"[index] if len(table) < 40 else ""
            # Equal lines both show.
            line_format, size = marker + ("-", "--", ":")[index], 6 - 1.5 * index
            axes.plot(
                known.index, known, line_format, label=name, color=_COLOURS[index], markersize=size
            )
        axes.set(title=title, xlabel=str(table.index.name).capitalize())
        if log_axis == "x":
            axes.set_xscale("log")
            axes.set_xticks(table.index, map(str, table.index))
            axes.xaxis.set_minor_locator(NullLocator())
        if log_axis == "y":
            axes.set(
                yscale="log",
                ylim=(max(_MIN_LOG_VALUE, table.min().min() / 3), table.max().max() * 5),
            )
            axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        else:
            axes.set_ylim(bottom=0)
        axes.grid(axis="y")
        axes.legend()

    return Chart(title, _SIZE, draw)


def make_bar_chart(title: str, table: pd.DataFrame) -> Chart:
    """Plot a group of bars for each column of `table`, with one bar for each row."""

    def draw(figure: Figure) -> None:
        figure.set_layout_engine("constrained")
        axes, positions, width = figure.subplots(), np.arange(table.shape[1]), 0.7 / len(table)
        for index, (name, row) in enumerate(table.iterrows()):
            bars = axes.bar(
                positions + index * width, row, width * 0.9, color=_COLOURS[index], label=name
            )
            axes.bar_label(bars, fmt="{:,.0f}", padding=2)
        axes.set_xticks(positions + (len(table) - 1) * width / 2, table.columns)
        axes.set(title=title, yticks=[], ylim=(0, table.max().max() * 1.3))
        axes.legend(ncols=len(table), loc="upper left")

    return Chart(title, _SIZE, draw)


def make_intervals_chart(title: str, effects: pd.DataFrame) -> Chart:
    """Plot each `topic`'s `effect` from `low` to `high`. These log ratios appear as ratios."""

    def draw(figure: Figure) -> None:
        figure.set_layout_engine("constrained")
        axes, positions = figure.subplots(), np.arange(len(effects))
        axes.axvline(1, color=MUTED_COLOUR, linewidth=0.8)
        axes.hlines(
            positions, np.exp(effects["low"]), np.exp(effects["high"]), ACCENT_COLOUR, alpha=0.5
        )
        axes.plot(np.exp(effects["effect"]), positions, "o", color=ACCENT_COLOUR, markersize=5)
        axes.set_yticks(positions, [format_label(topic, 32) for topic in effects["topic"]])
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.set(title=format_label(title, 80), ylim=(len(effects) - 0.5, -0.5))
        axes.grid(axis="x")

    return Chart(title, (11.0, 0.9 + 0.22 * len(effects)), draw)


def make_weights_chart(weights: pd.DataFrame) -> Chart:
    """Plot `weights` as a heat map, with queries as rows and keys as columns."""

    def draw(figure: Figure) -> None:
        figure.set_layout_engine("constrained")
        axes = figure.subplots()
        axes.pcolormesh(weights.to_numpy(), cmap="Blues", vmin=0)
        keys, queries = (
            [format_label(n.strip(), 16) for n in names] for names in weights.axes[::-1]
        )
        axes.set_xticks(np.arange(len(keys)) + 0.5, keys, rotation=60, ha="left")
        axes.set_yticks(np.arange(len(queries)) + 0.5, queries)
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        axes.set(aspect="equal", anchor="NW", ylim=(len(queries), 0))

    row_count, column_count = weights.shape
    return Chart("Attention", (11.0 if column_count > 18 else 5.5, 1.2 + 0.22 * row_count), draw)
