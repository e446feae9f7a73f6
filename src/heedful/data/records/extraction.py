"""Inference of the time, id and target columns of a table."""

import re
from itertools import chain

import numpy as np
import pandas as pd

from heedful.data.records.ids import find_id_columns, number_series
from heedful.data.records.layout import Layout, Records, SeriesOptions
from heedful.data.records.pivot_tables import fill_outline_labels, split_packed_ids
from heedful.data.records.total_rows import remove_total_rows
from heedful.data.records.wide_format import find_wide_time_columns, read_wide_table
from heedful.data.tables.table import TEXT, Names, Table, format_list
from heedful.data.time.dates import look_like_dates
from heedful.data.time.time_columns import (
    Roles,
    Times,
    Timestamps,
    assign_roles,
    find_time_columns,
    is_calendar,
    read_times,
    split_name_words,
)
from heedful.errors import DataError, OptionError

MAX_INPUT_COLUMNS = 500
_ROW_COUNTER_NAMES = r"no|n|nr|num|index|idx|row|row (id|no|number)|instant|id|record|obs|rownames"


def read_records(
    table: Table,
    options: SeriesOptions,
    wall_clock: bool,
    fitted: Layout | None = None,
    future: Table | None = None,
) -> tuple[Layout, Records]:
    """Return the layout and records of `table`, inferring the roles that `options` omits.

    A `fitted` layout is reused for those of its columns that `table` has.
    """
    packed = table.names[0]
    if packed not in (
        *resolve_present_columns(table, options.id_column),
        *(fitted.ids if fitted else ()),
    ):
        table = split_packed_ids(table)
    if fitted:
        table = table.match_column_case(
            [*fitted.time.values(), *fitted.ids, *fitted.targets, *fitted.covariates]
        )
    ignored = (
        table.resolve_columns(options.ignore, "--ignore")
        if fitted is None
        else resolve_present_columns(table, options.ignore)
    )
    covariates = [resolve_present_columns(table, names) for names in (options.known, options.past)]
    table = fill_outline_labels(
        table, [*resolve_present_columns(table, options.target), *chain(*covariates)]
    )
    has_header_target = options.target is not None and not resolve_present_columns(
        table, options.target
    )
    targets = [] if has_header_target else table.resolve_columns(options.target, "--target")
    ids = _resolve_role_columns(
        table, options.id_column, "--id-column", fitted.ids if fitted else ()
    )
    fitted_time_names = tuple(fitted.time.values()) if fitted and not fitted.across else ()
    time_names = _resolve_role_columns(
        table, options.time_column, "--time-column", fitted_time_names
    )
    known = _resolve_known_columns(table, options.known, future)
    past, static = (
        table.resolve_columns(options.past, "--past"),
        table.resolve_columns(options.static, "--static"),
    )
    named = [*ignored, *targets, *(ids or ()), *(time_names or ()), *known, *past]
    if duplicates := [name for name in named if named.count(name) > 1]:
        raise OptionError(f"{duplicates[0]!r} is named in two options. A column has only one role.")
    named += [name for name in static if name not in named and ids is not None]
    if len({*known, *past, *static}) > MAX_INPUT_COLUMNS:
        raise OptionError(f"The limit is {MAX_INPUT_COLUMNS} columns to learn from. Name fewer.")
    indexes = [
        name
        for name in table.names
        if name.startswith("Unnamed: ")
        and _is_row_counter(table, name, np.inf)
        and not find_time_columns(table, [name])
    ]
    unassigned = [name for name in table.names if name not in {*named, *indexes}]

    may_be_wide = (
        not targets
        and time_names is None
        and options.layout != "columns"
        and (fitted is None or fitted.across or options.layout == "rows")
    )
    if may_be_wide and (
        header := find_wide_time_columns(table, unassigned, forced=options.layout == "rows")
    ):
        if not (known or past):
            inputs = read_inputs(table, static, fitted)
            layout, records = read_wide_table(table, header, unassigned, ids, options, inputs)
            return layout, remove_total_rows(table, layout, records, options.aggregate)
        if not find_time_columns(table, [name for name in unassigned if name not in header]):
            raise DataError(
                f"{table.source} has a column for each period, so it cannot hold --known or --past "
                "columns. Write a row for each series and period, or pass --layout columns if "
                "each column is a series."
            )
    targets = table.resolve_columns(options.target, "--target")
    roles = (
        find_time_columns(table, unassigned)
        if time_names is None
        else assign_roles(table, time_names)
    )
    unassigned = [name for name in unassigned if name not in roles.values()]
    if not roles and time_names is None:
        _check_row_order(table, unassigned)
    is_resampled = options.every is not None
    times = (
        read_times(table, roles, options.date_order, wall_clock, is_resampled) if roles else None
    )
    timestamps = times.values if times else None
    if ids is None:
        candidates = [name for name in unassigned if not fitted or name not in fitted.targets]
        if options.every or options.aggregate:
            candidates = _drop_line_item_columns(table, candidates, targets, timestamps)
        ids = find_id_columns(
            table, candidates, timestamps, options.every is not None, options.aggregate is not None
        )
    keys, groups = number_series(table, ids, timestamps)
    unassigned = [name for name in unassigned if name not in (*ids, *static)]

    reasons = {
        name: "not a target" if targets else get_exclusion_reason(table, name, fitted)
        for name in unassigned
    }
    if not targets:
        targets = _select_default_targets(table, reasons, roles)
    left_out = dict.fromkeys(indexes, "a saved index") | dict.fromkeys(ignored, "ignored")
    left_out |= {
        name: reason or "not a target" for name, reason in reasons.items() if name not in targets
    }
    times = times or Times(pd.Series(groups).groupby(groups).cumcount().to_numpy() + 1.0)
    values = {name: table.numbers(name) for name in targets}
    inputs = read_inputs(table, [*known, *past, *static], fitted)
    categorical = tuple(name for name in inputs.columns if inputs[name].dtype == TEXT)
    layout = Layout(
        roles,
        tuple(ids),
        tuple(targets),
        left_out,
        known=tuple(known),
        past=tuple(past),
        static=tuple(static),
        categorical=categorical,
    )
    records = Records(keys, groups, times, values, inputs, table.frame.index)
    return layout, remove_total_rows(table, layout, records, options.aggregate)


def _check_row_order(table: Table, names: list[str]) -> None:
    """Refuse to take the row order for time where a counter suggests that the newest is first."""
    for name in names:
        is_age = split_name_words(name).endswith(" ago")
        if (is_age or re.fullmatch(_ROW_COUNTER_NAMES, split_name_words(name))) and _is_row_counter(
            table, name, 1.2
        ):
            steps = np.diff(table.numbers(name))
            if len(steps) > 1 and (steps > 0 if is_age else steps < 0).all():
                advice = "Reverse the rows" if is_age else f"If so, pass --time-column {name!r}"
                raise DataError(
                    f"In {table.source}, {name!r} suggests that the rows run from newest to "
                    f"oldest. {advice}, or pass --time-column none if the oldest row is first."
                )


def _drop_line_item_columns(
    table: Table, names: list[str], targets: list[str], timestamps: Timestamps | None
) -> list[str]:
    """Return `names` less the columns that describe an order's lines, for an order-level target.

    A shop export has a row for each line, and the order's total in its first row alone. A
    column such as the currency, which has one value in those rows and no others, is dropped too.
    """
    if timestamps is None or len(targets) != 1:
        return names
    is_blank = (table.read_labels(targets[0]).fillna("") == "").to_numpy(dtype=bool)
    is_continued = np.append(False, timestamps[1:] == timestamps[:-1])
    lines = np.flatnonzero(is_blank & is_continued)
    if not len(lines) or len(lines) < 0.9 * max(is_blank.sum(), is_continued.sum()):
        return names
    cells = table.frame[names].astype(TEXT).fillna("")
    current, previous = cells.iloc[lines].to_numpy(), cells.iloc[lines - 1].to_numpy()
    differs = ((current != previous) & (current != "")).any(axis=0)
    differs |= (current == "").all(axis=0) & (cells[~is_blank].nunique() == 1).to_numpy()
    return [name for name, is_dropped in zip(names, differs, strict=True) if not is_dropped]


def read_inputs(table: Table, names: list[str], fitted: Layout | None) -> pd.DataFrame:
    """Return the feature columns `names`, with their `fitted` types. Absent ones are all NA."""
    inputs = {}
    for name in names:
        if table.find_column(name) is None:
            as_text = fitted is not None and name in fitted.categorical
            inputs[name] = pd.Series(index=table.frame.index, dtype=TEXT if as_text else float)
        elif fitted:
            inputs[name] = table.read_feature(name, name in fitted.categorical)
        else:
            inputs[name] = table.read_feature(
                name,
                not (
                    table.is_numeric(name, include_booleans=True) or table.sample_cells(name).empty
                ),
            )
    return pd.DataFrame(inputs, index=table.frame.index).reset_index(drop=True)


def _resolve_known_columns(table: Table, names: Names, future: Table | None) -> list[str]:
    """Resolve `--known`. A column may exist only in `future`, as a holiday calendar does."""
    if future is None:
        return table.resolve_columns(names, "--known")
    extra = [name for name in future.names if table.find_column(name) is None]
    combined = pd.DataFrame(0, index=[0], columns=[*table.names, *extra])
    return Table(combined, table.source).resolve_columns(names, "--known")


def resolve_present_columns(table: Table, names: Names) -> list[str]:
    """Return the columns that `names` lists, skipping those that `table` lacks."""
    if isinstance(names, str):
        names = [names] if table.find_column(names) else names.split(",")
    return table.resolve_columns(
        [n for n in (() if names is None else names) if table.find_column(str(n))], ""
    )


def _resolve_role_columns(
    table: Table, names: Names, option: str, fitted: tuple[str, ...]
) -> list[str] | None:
    """Return the columns from `names` or else from `fitted`, or None to infer them."""
    if names is not None:
        is_none = isinstance(names, str) and names == "none" and not table.find_column("none")
        return [] if is_none else table.resolve_columns(names, option)
    return (
        table.resolve_columns(fitted, option)
        if fitted and all(map(table.find_column, fitted))
        else None
    )


def get_exclusion_reason(table: Table, name: str, fitted: Layout | None) -> str | None:
    """Return the reason why column `name` is not a measurement, or None if it is one."""
    if fitted and name in fitted.targets:
        return None
    if fitted and name in fitted.left_out:
        return fitted.left_out[name]
    cells = table.sample_cells(name)
    if cells.empty:
        return "empty"
    if look_like_dates(cells) and cells.nunique() > 1:
        return "dates"
    if not table.is_numeric(name):
        return "text"
    is_integer = cells.str.fullmatch(r"\d+(\.0)?").all()
    if is_calendar(table, name):
        return "calendar"
    if (
        is_integer
        and len(cells) >= 8
        and _is_row_counter(
            table, name, 1.2 if re.fullmatch(_ROW_COUNTER_NAMES, split_name_words(name)) else 1
        )
    ):
        return "a row counter"
    return "an id" if is_integer and re.fullmatch(r"(.* )?id", split_name_words(name)) else None


def _is_row_counter(table: Table, name: str, max_span_ratio: float) -> bool:
    """Return whether column `name` has unique integers, like row numbers.

    Their range must be below `max_span_ratio` times the row count.
    """
    if not table.sample_cells(name).str.fullmatch(r"\d{1,9}(\.0)?").all():
        return False
    values = pd.to_numeric(table.frame[name], errors="coerce").astype(float)
    return bool(values.max() - values.min() < max_span_ratio * len(values)) and values.is_unique


def _select_default_targets(
    table: Table, reasons: dict[str, str | None], roles: Roles
) -> list[str]:
    if "ds" in roles.values() and "y" in reasons:  # the convention of Prophet and Nixtla
        return ["y"]
    targets = [name for name, reason in reasons.items() if reason is None]
    counters = [name for name, reason in reasons.items() if reason == "a row counter"]
    if not targets and not counters:
        excluded = format_list(f"{name} ({reason})" for name, reason in reasons.items())
        raise DataError(
            f"{table.source} has no column of numbers to forecast"
            + (f", only {excluded}" if excluded else "")
            + ". Name one with --target."
        )
    return targets or counters[-1:]
