"""Time series charts: a forecast with its prediction interval, and its attribution."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from heedful.report.chart import ACCENT_COLOUR, TEXT_COLOUR, Chart, format_label

Array = NDArray[Any]


class ForecastBand(NamedTuple):
    """One or more forecasts of a series: each field is (forecasts, steps)."""

    times: Array
    low: Array
    median: Array
    high: Array


def make_series_chart(
    name: str, times: Array, history: Array, band: ForecastBand, label: str, *, wide: bool
) -> Chart:
    width = 11.0 if wide else 5.5

    def draw(figure: Figure) -> None:
        axes = figure.add_axes((0.7 / width, 0.17, 1 - 0.8 / width, 0.7))
        future_times, low, median, high = (part.ravel() for part in band)
        is_sparse = np.isnan(history).mean() > 0.5  # a line cannot show isolated values
        if not np.isnan(history).all():
            axes.plot(
                times,
                history,
                "." if is_sparse else "-",
                color=TEXT_COLOUR,
                linewidth=0.9,
                label="Actual",
            )
        if len(future_times) == 1:
            axes.plot(future_times, median, "o", color=ACCENT_COLOUR, label=label)
            axes.vlines(
                future_times,
                low,
                high,
                color=ACCENT_COLOUR,
                alpha=0.25,
                linewidth=7,
                label="80% band",
            )
        else:
            axes.plot(future_times, median, color=ACCENT_COLOUR, linewidth=1.4, label=label)
            axes.fill_between(
                future_times,
                low,
                high,
                color=ACCENT_COLOUR,
                alpha=0.17,
                linewidth=0,
                label="80% band",
            )
        for origin in band.times[:, 0] if len(band.times) <= 12 and len(future_times) > 1 else ():
            axes.axvline(origin, color=ACCENT_COLOUR, linewidth=0.6, linestyle=":")
        axes.set_title(format_label(name, 70 if wide else 24))
        axes.legend(
            loc="lower right",
            bbox_to_anchor=(1, 0.97),
            ncols=3,
            fontsize=8,
            handlelength=1.2,
            columnspacing=1,
        )
        _style_axes(axes, times)

    return Chart(name, (width, 3.2 if wide else 2.4), draw)


def make_attribution_chart(
    name: str, times: Array, history: Array, forecast: Array, patch: int, heatmaps: dict[str, Array]
) -> Chart:
    """Plot the series above each of `heatmaps`, on a shared time axis."""
    history_length, horizon = len(history), len(forecast)

    def draw(figure: Figure) -> None:
        margins = {"left": 0.07, "right": 0.99, "top": 0.94, "bottom": 0.09, "hspace": 0.45}
        top, *below = figure.subplots(1 + len(heatmaps), sharex=True, gridspec_kw=margins)
        top.plot(times[:history_length], history, color=TEXT_COLOUR, linewidth=0.9)
        top.plot(
            times[history_length:],
            forecast,
            color=ACCENT_COLOUR,
            linewidth=1.4,
            marker="o" if horizon == 1 else "",
        )
        top.set_title(format_label(name, 70))
        _style_axes(top, times)
        rows = np.append(np.arange(0, horizon, patch), horizon)
        for axes, (title, weights) in zip(below, heatmaps.items(), strict=True):
            cells = axes.pcolormesh(
                times[: history_length + 1 : patch], rows, weights, cmap="Blues", vmin=0
            )
            axes.set(title=title, ylabel="Steps ahead", ylim=(horizon, 0))
            axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
            colorbar_axes = axes.inset_axes((0.8, 1.04, 0.19, 0.05))
            figure.colorbar(
                cells,
                colorbar_axes,
                location="top",
                format=PercentFormatter(1, 0),
                ticks=MaxNLocator(3),
            )
            colorbar_axes.tick_params(labelsize=7, length=0, pad=1)

    return Chart(f"What the forecast of {name} drew on", (11.0, 1.9 * (1 + len(heatmaps))), draw)


def _style_axes(axes: Axes, times: Array) -> None:
    axes.grid(axis="y")
    axes.set_axisbelow(True)
    axes.margins(x=0.01)
    axes.yaxis.set_major_locator(MaxNLocator(4))
    if times.dtype.kind == "M":
        locator = AutoDateLocator(minticks=3, maxticks=8)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
