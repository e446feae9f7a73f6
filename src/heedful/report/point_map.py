"""An SVG scatter plot with tooltips, which needs no JavaScript."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex

from heedful.report.attention import HEAD_COLOURS
from heedful.report.chart import ACCENT_COLOUR, MUTED_COLOUR, format_label
from heedful.report.page import encode_data_url
from heedful.report.series_charts import Array

_COLOURS = (*HEAD_COLOURS, "#332288", "#999933", "#882255", "#1d2733")
_OTHER_COLOUR, _SIDE_LENGTH, _LEGEND_COLUMNS = "#c5ccd4", 500, 5
_STYLE = (
    ".point:hover circle { r: 7px; stroke: #000; opacity: 1 }"
    ".point image { display: none; image-rendering: pixelated }"
    ".point:hover image { display: inline }"
)


@dataclass(frozen=True)
class ScatterPlot:
    title: str
    caption: str
    points: Array  # (count, 2)
    tooltips: Sequence[str]
    values: pd.Series | None = None  # to colour by
    thumbnails: Sequence[Array] = ()  # of uint8, shown in the corner
    wide: bool = False

    def svg(self) -> str:
        colours, legend = _assign_colours(self.values, len(self.points))
        low, high = np.quantile(self.points, [0.002, 0.998], axis=0)
        fractions = ((self.points - low) / (high - low + 1e-12)).clip(0, 1)
        top = 70 if len(self.thumbnails) else 46
        positions = [8, top + _SIDE_LENGTH - 100] + fractions * [
            _SIDE_LENGTH - 16,
            100 - _SIDE_LENGTH,
        ]
        parts = [
            f'<text y="16" font-size="15" font-weight="bold">{escape(self.title)}</text>',
            f'<text y="35" fill="{MUTED_COLOUR}">{escape(self.caption)}</text>',
        ]
        for index, (x, y) in enumerate(positions):
            corner = f'x="{_SIDE_LENGTH - 64}" width="64" height="64"'
            thumbnail = (
                f'<image {corner} href="{encode_data_url(self.thumbnails[index])}"/>'
                if len(self.thumbnails)
                else ""
            )
            lines = "\n".join(format_label(line, 80) for line in self.tooltips[index].split("\n"))
            parts.append(
                f'<g class="point"><circle cx="{x:.1f}" cy="{y:.1f}" '
                f'r="2.6" fill="{colours[index]}" '
                f'opacity="0.75"><title>{escape(lines)}</title></circle>{thumbnail}</g>'
            )
        bottom = top + _SIDE_LENGTH - 76
        for index, (label, colour) in enumerate(legend.items()):
            x, y = index % _LEGEND_COLUMNS * 100, bottom + index // _LEGEND_COLUMNS * 18
            parts.append(f'<circle cx="{x + 6}" cy="{y - 4}" r="5" fill="{colour}"/>')
            parts.append(f'<text x="{x + 15}" y="{y}">{escape(format_label(label, 12))}</text>')
        height = bottom + (len(legend) + _LEGEND_COLUMNS - 1) // _LEGEND_COLUMNS * 18
        box = f"0 0 {_SIDE_LENGTH} {height}"
        return f'<svg viewBox="{box}" font-size="12"><style>{_STYLE}</style>{"".join(parts)}</svg>'


def _assign_colours(values: pd.Series | None, count: int) -> tuple[list[str], dict[str, str]]:
    """Return a colour for each point, and the legend.

    Numeric `values` with more distinct values than `_COLOURS` are coloured by rank.
    """
    if values is None:
        return [ACCENT_COLOUR] * count, {}
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > len(_COLOURS):
        colormap = colormaps["viridis"].with_extremes(bad=_OTHER_COLOUR)
        legend = {f"{values.quantile(q):.4g}": to_hex(colormap(q)) for q in np.linspace(0, 1, 5)}
        return [to_hex(colormap(rank)) for rank in values.rank(pct=True)], legend
    common = dict(zip(sorted(values.value_counts().index[: len(_COLOURS)]), _COLOURS, strict=False))
    legend = {str(name).removesuffix(".0"): colour for name, colour in common.items()}
    other_entry = {} if values.isin(list(common)).all() else {"any other": _OTHER_COLOUR}
    return values.map(common).fillna(_OTHER_COLOUR).tolist(), legend | other_entry
