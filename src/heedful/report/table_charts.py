"""Charts of table columns and time series, for the unsupervised estimators."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from heedful.report.chart import ACCENT_COLOUR, MUTED_COLOUR, TEXT_COLOUR, Chart, format_label
from heedful.report.series_charts import Array

_BASELINE_COLOUR, _ALERT_COLOUR = "#b9c2cc", "#d55e00"


def make_errors_chart(errors: pd.DataFrame) -> Chart:
    """Plot each column's error for two methods. The line at 100% is the mean or mode."""

    def draw(figure: Figure) -> None:
        figure.set_layout_engine("constrained")
        axes, positions = figure.subplots(), np.arange(len(errors))
        axes.axvline(1, color=MUTED_COLOUR, linewidth=0.8)
        for name, colour, size in zip(
            errors.columns[1::-1], (_BASELINE_COLOUR, ACCENT_COLOUR), (9, 6), strict=True
        ):
            axes.plot(errors[name].clip(upper=2), positions, "o", color=colour, ms=size, label=name)
        axes.set_yticks(positions, [format_label(name, 28) for name in errors.index])
        axes.set(xlim=(0, None), ylim=(len(errors) - 0.5, -0.5))
        axes.set_xlabel("Error, as a share of that of the mean or mode")
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
        axes.grid(axis="y")
        figure.legend(loc="outside upper right", ncols=2)

    return Chart("Errors by column", (11.0, 1.1 + 0.22 * len(errors)), draw)


def make_distribution_chart(
    name: str, groups: Mapping[str, pd.Series], threshold: float | None = None
) -> Chart:
    """Plot the normalized histogram of one column for up to two `groups`."""

    def draw(figure: Figure) -> None:
        axes, combined = figure.add_axes((0.1, 0.17, 0.87, 0.68)), pd.concat(groups.values())
        for index, (label, values) in enumerate(groups.items()):
            colour = (ACCENT_COLOUR, _BASELINE_COLOUR)[len(groups) - 1 - index]
            if pd.api.types.is_numeric_dtype(combined):
                low, high = (
                    combined.quantile([0.005, 0.995]) if threshold is None else (0, 2.5 * threshold)
                )
                edges = np.histogram_bin_edges([low, high], min(40, combined.nunique()))
                fractions = np.histogram(values.clip(low, high), edges)[0] / len(values)
                axes.stairs(
                    fractions,
                    edges,
                    fill=not index,
                    color=colour,
                    linewidth=1.5 * index,
                    label=label,
                )
            else:
                names = combined.value_counts().index[:6]
                counts = values.value_counts(normalize=True).reindex(names, fill_value=0)
                axes.bar(
                    np.arange(len(names)) + 0.4 * index - 0.2,
                    counts,
                    0.4,
                    color=colour,
                    label=label,
                )
                axes.set_xticks(
                    range(len(names)),
                    [format_label(str(category), 11) for category in names],
                    size=7.5,
                )
        if threshold is not None:
            axes.axvline(threshold, color=_ALERT_COLOUR, label="Flagged from here")
        axes.set_title(format_label(name, 36))
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderpad=0)

    return Chart(name, (5.5, 2.4), draw)


def make_change_chart(name: str, before: Array, after: Array) -> Chart:
    def draw(figure: Figure) -> None:
        axes = figure.add_axes((0.14, 0.18, 0.82, 0.7))
        axes.axline((before[0], before[0]), slope=1, color=MUTED_COLOUR, linewidth=0.8)
        axes.plot(before, after, ".", color=ACCENT_COLOUR, alpha=0.5, markersize=3)
        axes.set(title=format_label(name), xlabel="Before", ylabel="After")

    return Chart(name, (5.5, 2.8), draw)


def make_time_series_chart(
    name: str, times: Array, lines: Mapping[str, Array], is_highlighted: Array | None = None
) -> Chart:
    """Plot up to two `lines`, the second in colour. Rows in `is_highlighted` are shaded."""

    def draw(figure: Figure) -> None:
        axes = figure.add_axes((0.06, 0.17, 0.93, 0.69))
        for (label, values), colour in zip(
            lines.items(), (TEXT_COLOUR, ACCENT_COLOUR), strict=False
        ):
            is_muted = colour == TEXT_COLOUR and len(lines) > 1
            axes.plot(
                times,
                values,
                color=MUTED_COLOUR if is_muted else colour,
                lw=0.8 if is_muted else 1.4,
                label=label,
            )
        if is_highlighted is not None:
            transform = axes.get_xaxis_transform()
            is_shaded = (
                is_highlighted | np.roll(is_highlighted, 1)
                if is_highlighted.sum() < 2
                else is_highlighted
            )
            axes.fill_between(
                times, 0, 1, is_shaded, color=_ALERT_COLOUR, alpha=0.18, lw=0, transform=transform
            )
        if times.dtype.kind == "M":
            axes.xaxis.set_major_locator(locator := AutoDateLocator())
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        axes.set_title(format_label(name, 90))
        if len(lines) > 1:
            axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderpad=0)

    return Chart(name, (11.0, 2.3), draw)
