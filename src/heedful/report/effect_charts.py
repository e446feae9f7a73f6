"""Charts of feature importance, and of predictions against targets."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from heedful.report.chart import ACCENT_COLOUR, MUTED_COLOUR, TEXT_COLOUR, Chart, format_label
from heedful.report.series_charts import Array

_MAX_BARS, _MAX_POINTS = 10, 1500


def make_effects_chart(tables: dict[str, pd.DataFrame]) -> Chart:
    """Plot the top rows of each table of masking effects as bars, with attention as dots."""
    tables = {title: table.head(_MAX_BARS) for title, table in tables.items() if len(table)}
    bar_count = max(map(len, tables.values()))

    def draw(figure: Figure) -> None:
        figure.set_layout_engine("constrained", wspace=0.08)
        for axes, (title, table) in zip(
            figure.subplots(1, len(tables), squeeze=False)[0], tables.items(), strict=True
        ):
            positions, linear = np.arange(len(table)), table["effect"] * table["linear share"]
            axes.barh(positions, linear, 0.6, color="#a9c7f5", label="Linear part")
            axes.barh(
                positions,
                table["effect"] - linear,
                0.6,
                linear,
                color=ACCENT_COLOUR,
                label="Transformer",
            )
            if "attention" in table:
                axes.plot(
                    table["attention"],
                    positions,
                    "o",
                    color=TEXT_COLOUR,
                    markersize=4,
                    label="Attention",
                )
            axes.set_yticks(positions, [format_label(name, 28) for name in table.index])
            axes.set(title=title, ylim=(bar_count - 0.5, -0.5), xlabel="Share of all effects")
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]))
            axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=3)

    return Chart("What mattered", (11.0, 1.4 + 0.24 * bar_count), draw)


def make_scatter_chart(name: str, targets: Array, predicted: Array) -> Chart:
    def draw(figure: Figure) -> None:
        axes, step = figure.add_axes((0.14, 0.15, 0.82, 0.75)), len(targets) // _MAX_POINTS + 1
        limits = [targets.min(), targets.max()]
        axes.plot(limits, limits, color=MUTED_COLOUR, linewidth=0.8)
        axes.plot(
            targets[::step], predicted[::step], ".", color=ACCENT_COLOUR, alpha=0.4, markersize=4
        )
        axes.set(title=format_label(name), xlabel="Actual", ylabel="Predicted")

    return Chart(name, (5.5, 3.4), draw)
