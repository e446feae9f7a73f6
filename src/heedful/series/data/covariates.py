"""The covariates of each series, from its start to one horizon after its end."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import numpy as np
import pandas as pd

from heedful.data.ragged import Integers
from heedful.data.tables.columns import (
    Channels,
    Encoding,
    describe_unused_columns,
    encode_columns,
    find_target_leaks,
    fit_encodings,
)
from heedful.data.tables.table import format_list
from heedful.data.time.calendar import encode_calendar, get_variable_widths, select_calendar_cycles
from heedful.series.data.panel import Panel

_MEDIAN_WINDOW = 9  # Recorded rows. A promotion of up to 4 rows does not move their median.


@dataclass(frozen=True)
class Covariates:
    """Covariate encodings. The channel order is past-only, known in advance, calendar."""

    past: tuple[Encoding, ...] = ()
    ahead: tuple[Encoding, ...] = ()  # static columns too
    calendar: tuple[str, ...] = ()

    @classmethod
    def fit(cls, panel: Panel, ends: Integers, calendar: bool) -> Self:
        """Fit scales and categories on the steps before `ends`."""
        layout, grid = panel.reading.layout, panel.make_grid()
        training = panel.inputs[~grid.mask_from(ends)]
        span = panel.get_local_times(np.array([panel.first.min(), (panel.first + ends).max()]))
        return cls(
            fit_encodings(training[list(layout.past)]),
            fit_encodings(training[[*layout.known, *layout.static]]),
            select_calendar_cycles(panel.reading.axis, span) if calendar else (),
        )

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        past, ahead = (tuple(map(Encoding.from_dict, saved[part])) for part in ("past", "ahead"))
        return cls(past, ahead, tuple(saved["calendar"]))

    @property
    def widths(self) -> dict[str, int]:
        return get_variable_widths((*self.past, *self.ahead), self.calendar)

    def get_slices_excluding(self, names: tuple[str, ...]) -> tuple[slice, ...]:
        """Return the channel slice of each column that is not in `names`."""
        columns = (*self.past, *self.ahead)
        ends = accumulate(column.width for column in columns)
        return tuple(
            slice(end - column.width, end)
            for column, end in zip(columns, ends, strict=True)
            if column.name not in names
        )

    def encode(self, panel: Panel) -> Channels | None:
        if not self.widths:
            return None
        series_indices, ticks = panel.locate_steps()
        ticks, inverse = np.unique(ticks, return_inverse=True)
        encodings = (*self.past, *self.ahead)
        parts = [encode_columns(encodings, fill_absent_inputs(panel, encodings), series_indices)]
        if self.calendar:
            parts.append(encode_calendar(self.calendar, panel.get_local_times(ticks))[inverse])
        return np.concatenate(parts, axis=1)

    def collect_warnings(self, panel: Panel) -> list[str]:
        """Return warnings about unused or incomplete columns, and about target leakage."""
        layout, grid = panel.reading.layout, panel.make_grid()
        notes, past = (
            describe_unused_columns(layout.covariates, self.widths),
            ~grid.mask_from(panel.series.lengths),
        )
        for encoding in (*self.past, *self.ahead):
            is_blank = (
                panel.inputs[encoding.name][past].isna().to_numpy()[~np.isnan(panel.series.values)]
            )
            if encoding.events:
                notes.append(f"{encoding.name!r} is mostly blank, which is read as no event.")
            elif is_blank.mean() > 0.05:
                substitute = "usual" if panel.reading.absent == "zero" else "last"
                notes.append(
                    f"{encoding.name!r} is missing at {is_blank.mean():.0%} of the steps, where "
                    f"its {substitute} value stands in. --future can give it for the past too."
                )
        if self.ahead:
            channels = encode_columns(self.ahead, panel.inputs, grid.get_series_indices())[past]
            if leaks := find_target_leaks(self.ahead, channels, panel.series.values):
                notes.append(
                    f"The target is all but given by {format_list(leaks)}. "
                    "If that is not truly known "
                    "ahead, the verdict flatters the model: move it to --past."
                )
        return notes


def fill_absent_inputs(panel: Panel, encodings: tuple[Encoding, ...]) -> pd.DataFrame:
    """Return `panel.inputs` with each series' usual value where an absent row counts as zero.

    The last value would carry a promotion into days without sales, and a marker for unknown would
    reveal that the target is zero. The usual value is the most frequent category, 0 for a flag or
    a discount, and otherwise the median of the previous rows.
    """
    if panel.reading.absent != "zero":
        return panel.inputs
    grid, inputs = panel.make_grid(), panel.inputs.copy()
    series_index, is_past = grid.get_series_indices(), ~grid.mask_from(panel.series.lengths)
    is_zero = np.zeros_like(is_past)
    is_zero[is_past] = panel.series.values == 0
    for encoding in (encoding for encoding in encodings if not encoding.events):
        column = inputs[encoding.name]
        if not (is_absent := is_zero & column.isna().to_numpy()).any():
            continue
        recorded = column[is_past].dropna()
        by_series = recorded.groupby(series_index[recorded.index])
        if encoding.categories:
            modes = by_series.value_counts().groupby(level=0).head(1).index
            fill_values = pd.Series(modes.get_level_values(1), modes.get_level_values(0))
            fill_values = fill_values.reindex(series_index).set_axis(column.index)
        else:
            medians = by_series.rolling(_MEDIAN_WINDOW, min_periods=1).median().droplevel(0)
            is_binary = recorded.isin((0, 1)).groupby(series_index[recorded.index]).transform("all")
            is_flag = is_binary | (by_series.transform("min") == 0)
            fill_values = (
                medians.mask(is_flag, 0).reindex(column.index).groupby(series_index).ffill()
            )
        inputs[encoding.name] = column.mask(is_absent, fill_values)
    return inputs
