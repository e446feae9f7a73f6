"""Joining and validating the future values of known covariates."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from heedful.data.ragged import Integers
from heedful.data.records.resampling import count_slots
from heedful.data.tables.columns import is_event_column
from heedful.data.tables.table import TEXT, Table, format_list
from heedful.data.time.dates import look_like_dates
from heedful.data.time.time_axis import TimeAxis, infer_axis
from heedful.data.time.time_columns import (
    Timestamps,
    find_time_columns,
    read_times,
    split_name_words,
)
from heedful.errors import DataError
from heedful.series.data.panel import Panel
from heedful.series.data.plan_ids import get_id_labels, match_plan_ids

_FULL_COVERAGE = 1 - 1e-9  # Fractions of a period add up to 1 only within rounding.
_FLAGS = dict.fromkeys(("1", "true", "yes", "y"), 1.0) | dict.fromkeys(
    ("0", "false", "no", "n"), 0.0
)
_MAX_EXAMPLES = 1000
_UNIT = r"[%$€£¥₩₹]"
_MAX_SCALE_RATIO = 20  # A fraction is 100 times smaller than its percentage.
_END_NAMES = r"\b(end|to|until|through|bis)\b|종료"


def join_future_covariates(
    panel: Panel, history: Table, future: Table, date_order: str | None
) -> Panel:
    """Join the known columns of `future` to every series that matches its id columns.

    Its values override future steps, and fill only the missing values of past steps.
    """
    layout = panel.reading.layout
    future = future.match_column_case([*layout.known, *layout.ids, *layout.time.values()])
    if not (names := [name for name in layout.known if name in future.names]):
        raise DataError(f"{future.source} has none of the columns named by --known.")
    for name in (name for name in layout.known if name not in names):
        if is_event_column(panel.inputs[name]):  # Any other column is refused by `check_future`.
            future.notes.append(
                f"{future.source} has no column {name!r}, so it plans no such event."
            )
    ids = match_plan_ids(panel, future)
    plans = _locate_plans(panel, future, ids, date_order)
    if layout.time and len(plans) and plans["_tick"].max() <= panel.last.min():
        future.notes.append(
            f"{future.source} ends at {panel.format_time(plans['_tick'].max())}. "
            "It plans nothing ahead."
        )
    keys = [plans[name] for name in (*ids.columns, "_tick")]
    series_index, ticks = panel.locate_steps()
    if not layout.time:
        ticks = ticks - panel.last[series_index]
    step_ids = [get_id_labels(panel, name).array[series_index] for name in ids.columns]
    steps = pd.MultiIndex.from_arrays([*step_ids, ticks]) if step_ids else pd.Index(ticks)

    inputs, is_future = panel.inputs.copy(), panel.make_grid().mask_from(panel.series.lengths)
    coverage = None if panel.coverage is None else panel.coverage.copy()
    for name in names:
        is_new = inputs[name].isna().all() and name not in layout.categorical
        if is_new and not future.is_numeric(name, include_booleans=True):
            layout = replace(layout, categorical=(*layout.categorical, name))
        is_text = name in layout.categorical
        column = _read_plan_column(history, future, name, panel.inputs[name], is_text).loc[
            plans.index
        ]
        planned = column.groupby(keys).agg("last" if is_text else "mean")
        planned = planned.reindex(steps).set_axis(inputs.index)
        recorded = inputs[name].astype(planned.dtype)
        is_replaced = planned.notna() & (is_future | recorded.isna())
        if coverage is not None and not (is_new and _is_event_list(column, plans)):
            slots = plans[column.notna()].drop_duplicates([*ids.columns, "_tick", "_slot"])
            fractions = slots.groupby([*ids.columns, "_tick"]).agg(
                size=("_share", "sum"), start=("_start", "min")
            )
            fractions = fractions.reindex(steps).set_axis(inputs.index)
            weight = np.minimum(coverage[name], fractions["start"]).where(is_replaced, 0)
            if not is_text:  # The history may hold the first days of a planned period.
                mean = (weight * recorded + fractions["size"] * planned) / (
                    weight + fractions["size"]
                )
                planned = planned.mask(weight > 0, mean)
            coverage[name] = coverage[name].mask(is_replaced, weight + fractions["size"])
        elif coverage is not None:
            coverage[name] = 1.0
        inputs[name] = recorded.mask(is_replaced, planned)
    return replace(
        panel,
        inputs=inputs,
        coverage=coverage,
        reading=replace(panel.reading, layout=layout),
        notes=[*panel.notes, *future.notes],
    )


def check_future(
    panel: Panel, step_counts: Integers, events: list[str], skipped: Integers | int = 0
) -> None:
    """Raise DataError if a known column lacks a value. Columns in `events` may be blank.

    The steps checked in each series are those after the first `skipped`, up to `step_counts`.
    """
    if not (names := [name for name in panel.reading.layout.known if name not in events]):
        return
    grid, lengths = panel.make_grid(), panel.series.lengths
    is_needed = grid.mask_from(lengths + skipped) & ~grid.mask_from(lengths + step_counts)
    is_needed &= ~np.repeat(panel.stale, grid.lengths)
    for name in names:
        is_missing = is_blank = panel.inputs[name].isna().to_numpy()
        if panel.coverage is not None:
            is_missing = is_blank | (panel.coverage[name] < _FULL_COVERAGE).to_numpy()
        if len(missing := np.flatnonzero(is_needed & is_missing)):
            series_index, ticks = panel.locate_steps()
            step = missing[ticks[missing].argmin()]
            suffix = (
                f" of {panel.get_series_name(series_index[step])}"
                if len(panel.series) > 1 or panel.lag.any()
                else ""
            )
            problem = (
                "no value for" if is_blank[step] else "values for only part of the period from"
            )
            raise DataError(
                f"{name!r} is --known, but has {problem} "
                f"{panel.format_time(ticks[step], series_index[step])}{suffix}. "
                "Give it for the whole "
                "horizon, in --future or in last rows whose target is blank."
            )


def _read_plan_column(
    history: Table, future: Table, name: str, recorded: pd.Series, is_text: bool
) -> pd.Series:
    """Read column `name` of `future`, in the notation that gave `history` its `recorded` values."""
    recorded, cells, history_name = (
        recorded.dropna(),
        future.sample_cells(name),
        history.find_column(name),
    )
    if recorded.empty or history_name is None:
        return future.read_feature(name, is_text)
    if not is_text and recorded.isin([0, 1]).all() and cells.isin(_FLAGS).all() and len(cells):
        return future.read_feature(name, True).map(_FLAGS).astype(float)
    if (planned := future.read_feature(name, is_text)).isna().all():
        return planned
    new, old = (
        [str(cell) for cell in column.dropna().unique()[:_MAX_EXAMPLES]]
        for column in (future.frame[name], history.frame[history_name])
    )
    if is_text:
        flags = cells.map(_FLAGS).astype(float)
        is_mismatch = flags.notna().all() and flags.any() and not recorded.isin(cells).any()
    else:
        units = [set(re.findall(_UNIT, " ".join(examples))) for examples in (new, old)]
        scales = [one[one != 0].abs().median() for one in (planned, recorded)]
        is_rescaled = not 1 / _MAX_SCALE_RATIO < scales[0] / scales[1] < _MAX_SCALE_RATIO
        is_mismatch = (all(units) and units[0] != units[1]) or (
            "%" in units[0] ^ units[1] and is_rescaled and not np.isnan(scales).any()
        )
    if is_mismatch:
        raise DataError(
            f"{future.source}, column {name!r} has values such as {max(new)!r}, but "
            f"{history.source} has values such as {max(old)!r}. Write both in one notation."
        )
    return planned


def _check_date_ranges(panel: Panel, future: Table, plans: pd.DataFrame, order: str | None) -> None:
    """Refuse a plan whose rows end in a later step than their `_tick`, as only that one is read."""
    layout = panel.reading.layout
    used = {*layout.left_out, *layout.known, *layout.time.values()}
    for name in future.names:
        if name in used or not re.search(_END_NAMES, split_name_words(name)):
            continue
        for candidate in (order,) if order else ("dmy", "mdy"):
            try:
                ends = read_times(future, {"date": name}, candidate).convert_to_match(panel.times)
            except DataError:
                continue
            if (panel.reading.axis.to_ticks(ends) <= plans["_tick"]).all():
                break
        else:
            if look_like_dates(future.sample_cells(name)):
                raise DataError(
                    f"{future.source} has date ranges that end in {name!r}. Write a row for each "
                    "time in a range, and remove that column."
                )


def _locate_plans(
    panel: Panel, future: Table, ids: pd.DataFrame, date_order: str | None
) -> pd.DataFrame:
    """Return the ids and `_tick` of each row. With no time column, rows are the steps ahead."""
    axis, names = panel.reading.axis, list(ids.columns)
    if not panel.reading.layout.time:
        return ids.assign(
            _tick=1 + (ids.groupby(names).cumcount() if names else np.arange(len(ids)))
        )
    timestamps, column = _read_timestamps(panel, future, date_order)
    plans = ids.assign(_time=timestamps)
    if (is_repeated := plans.duplicated().to_numpy()).any():
        raise DataError(
            f"{future.source}, row {plans.index[is_repeated][0]} repeats the time of an earlier row"
            f"{' for its ' + format_list(names) if names else ''}. "
            "Remove it, or add the id columns."
        )
    if panel.offsets is not None:
        return _locate_shifted_plans(panel, plans, names)
    always_open = replace(axis, open=())
    if panel.row_axis is None and (is_off := always_open.find_off_axis(timestamps)).any():
        raise DataError(
            f"{future.describe_cell(column, is_off.argmax())} is not "
            f"a time of {panel.source}, whose rows "
            f"come {axis.describe()}."
        )
    plans["_tick"] = axis.to_ticks(timestamps)
    if axis.unit != "steps":
        _check_date_ranges(panel, future, plans, date_order)
    # Open hours.
    plans = plans[~axis.find_off_axis(always_open.to_timestamps(always_open.to_ticks(timestamps)))]
    return plans if panel.row_axis is None else _assign_slots(panel, plans, names, panel.row_axis)


def _locate_shifted_plans(panel: Panel, plans: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Return the ids and `_tick` of plans for series whose phases differ."""
    if names != list(panel.reading.layout.ids):
        raise DataError(
            f"The series of {panel.source} have their rows at different times, so --future needs "
            f"the id columns {format_list(panel.reading.layout.ids)}. Add them."
        )
    series = pd.MultiIndex.from_arrays([get_id_labels(panel, name) for name in names])
    offsets = pd.Series(panel.offsets, series)[~series.duplicated()]
    offsets = offsets.reindex(pd.MultiIndex.from_frame(plans[names]))
    timestamps = (plans["_time"] - offsets.to_numpy()).dropna()
    ticks = panel.reading.axis.to_ticks(timestamps.to_numpy())
    is_on_axis = ~panel.reading.axis.find_off_axis(timestamps.to_numpy())
    return plans.loc[timestamps.index].assign(_tick=ticks)[is_on_axis]


def _read_timestamps(panel: Panel, future: Table, date_order: str | None) -> tuple[Timestamps, str]:
    """Return the time of each row, and the name of the first time column.

    In a short table the order of day and month is often ambiguous. The order that puts most dates
    in the horizon is used.
    """
    layout = panel.reading.layout
    roles = layout.time
    candidates = [name for name in future.names if name not in (*layout.ids, *layout.known)]
    detected = find_time_columns(future, candidates)
    has_parts = "date" in roles and "year" in detected and roles["date"] in detected.values()
    if has_parts or not all(map(future.find_column, roles.values())):
        roles = detected if detected and ("step" in detected) == ("step" in roles) else roles
    column = future.resolve_columns(list(roles.values()), "The time of the history")[0]
    try:
        return read_times(future, roles, date_order).convert_to_match(panel.times), column
    except DataError:
        matches = []
        for order in () if date_order else ("dmy", "mdy", "ymd"):
            with suppress(DataError):
                timestamps = read_times(future, roles, order).convert_to_match(panel.times)
                steps = np.unique(panel.reading.axis.to_ticks(timestamps)) - panel.last.max()
                matches.append(
                    (np.count_nonzero((steps > 0) & (steps <= panel.horizon)), timestamps)
                )
        matches.sort(key=lambda match: -match[0])
        if len(matches) < 2 or matches[0][0] == matches[1][0]:
            raise
        return matches[0][1], column


def _assign_slots(
    panel: Panel, plans: pd.DataFrame, names: list[str], row_axis: TimeAxis
) -> pd.DataFrame:
    """Add each row's `_slot` in its period, with the slot's `_start` and `_share` as fractions.

    A plan with one row for each period describes whole periods.
    """
    ordered = plans.sort_values([*names, "_time"])
    times = ordered["_time"].to_numpy()
    is_continuation = ordered.duplicated(names).to_numpy() if names else np.arange(len(times)) > 0
    starts, ends = panel.get_period_bounds(plans["_tick"].to_numpy())
    gaps = np.diff(times)[is_continuation[1:]]
    if not len(gaps) or gaps.min() > 0.8 * (ends - starts).min():
        return plans.assign(_slot=0, _start=0.0, _share=1.0)
    # The plan has coarser rows.
    if np.median(np.diff(row_axis.to_ticks(times))[is_continuation[1:]]) > 1:
        row_axis = infer_axis(times, is_continuation)
    timestamps = plans["_time"].to_numpy()
    slot_counts = np.maximum(count_slots(row_axis, starts, ends), 1)
    slots = (count_slots(row_axis, starts, timestamps + np.timedelta64(1, "us")) - 1).clip(0)
    return plans.assign(_slot=slots, _start=slots / slot_counts, _share=1 / slot_counts)


def _is_event_list(column: pd.Series, plans: pd.DataFrame) -> bool:
    """Whether `column` names scattered events, as a holiday calendar does, and not every slot."""
    is_named = column.dtype == TEXT or column.nunique() == 1
    return is_event_column(column) or (
        is_named and plans.groupby("_tick")["_share"].sum().median() < 0.5
    )
