"""Wide-format tables, with a column per time step and a row per series, year or day."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from heedful.data.ragged import Flags, Floats
from heedful.data.records.ids import has_id_name, number_series
from heedful.data.records.layout import Layout, Records, SeriesOptions
from heedful.data.records.total_rows import is_total_label
from heedful.data.tables.table import TEXT, Table
from heedful.data.time.period_headers import HeaderPeriods, find_header_parts, find_header_periods
from heedful.data.time.period_labels import YEAR_PATTERN
from heedful.data.time.time_columns import Times, is_wrapped, read_times
from heedful.data.time.time_parts import read_part
from heedful.data.time.time_roles import (
    Roles,
    assign_roles,
    find_calendar_columns,
    find_time_columns,
    find_year_part,
    split_name_words,
)
from heedful.errors import DataError

_STEP_STEMS = r"[vdtfwmh]?|step|period|time|hour|day|week|month|quarter|year"
_LAG_NAMES = r"(?i)(?:[dwmqyt] ?-|lag)[ _]?\d+"  # M-1 is one month ago
_MIN_HOURLY_CORRELATION = 0.6  # between the means of neighbouring columns; unrelated ones have 0


def find_wide_time_columns(table: Table, names: list[str], forced: bool) -> list[str]:
    """Return the columns that are time steps, or [] if `table` is not in wide format."""
    if parts := _find_part_columns(table, names, forced):
        return list(parts[2])
    if header := find_header_periods(names):
        others = [name for name in names if name not in header.labels]
        may_be_series = header.has_measures or all(map(str.isdecimal, header.labels))
        labels = [name for name in others if has_id_name(name) and not table.is_numeric(name)]
        has_row_ids = any(table.frame[name].is_unique for name in labels)
        if (
            forced
            or not (may_be_series and find_calendar_columns(table, others))
            or (has_row_ids and not header.has_measures)  # The date is an attribute of the row.
        ):
            return list(header.labels)
        return []
    titles = pd.Series(names, index=names, dtype=TEXT).str.lower()
    stems = titles.str.extract(r"^(\D*)\d+$")[0].dropna()
    numbered = list(stems.index[stems == stems.mode().iloc[0]]) if len(stems) else []
    if numbered and not table.is_numeric(numbered[0]):
        numbered = numbered[1:]  # as in M4, where V1 holds the ids
    others = [name for name in names if name not in set(numbered)]
    if forced:
        return numbered or [name for name in names if table.is_numeric(name)]
    if months := find_header_parts(names, "month"):  # of no stated year
        return list(months)
    if len(numbered) < 8 or find_time_columns(table, others):
        return []
    labels = [name for name in others if has_id_name(name) or not table.is_numeric(name)]
    has_time_stem = re.fullmatch(_STEP_STEMS, split_name_words(stems[numbered[0]]))
    has_unique_labels = has_time_stem and bool(labels) and not table.frame.duplicated(labels).any()
    return numbered if has_unique_labels or len(numbered) > len(table.frame) else []


def read_wide_table(
    table: Table,
    header: list[str],
    unassigned: list[str],
    ids: list[str] | None,
    options: SeriesOptions,
    static: pd.DataFrame,
) -> tuple[Layout, Records]:
    """Make the table long, given `header` from `find_wide_time_columns(unassigned)`.

    `static` holds the `--static` columns, with a row for each row of `table`.
    """
    header_names = set(header)
    others = [name for name in unassigned if name not in header_names]
    row_count = len(table.frame)
    row_roles: Roles = {}
    left_out: dict[str, str] = {}
    is_valid_date: Flags | slice = slice(None)
    if parts := _find_part_columns(table, unassigned, forced=True):
        row_roles, role, numbers = parts
        columns = {"value": header}
        roles, times, is_valid_date = _read_part_times(table, row_roles, role, numbers, options)
    else:
        if periods := find_header_periods(unassigned):
            totals = [name for name in others if is_total_label(name) and table.is_numeric(name)]
            _check_header(table, periods, [name for name in others if name not in totals])
            columns, labels = periods.group_by_measure()
            left_out = dict.fromkeys(periods.coarser, "a longer period") | dict.fromkeys(
                totals, "a total"
            )
            header_table = Table(
                pd.DataFrame({"time": labels}, dtype=TEXT), f"the header of {table.source}"
            )
            roles = (
                assign_roles(header_table, ["time"]) if periods.unit != "year" else {"year": "time"}
            )
            header_times = read_times(
                header_table, roles, options.date_order, False, options.every is not None
            )
            if periods.unit == "year":
                row_roles = find_year_part(table, [n for n in others if n not in (ids or ())])
        else:
            columns, roles, header_times = (
                {"value": header},
                {"step": "step"},
                Times(_number_steps(header)),
            )
        times = replace(header_times, values=np.tile(header_times.values, row_count))
        if row_roles:
            roles, times = _combine_with_years(table, row_roles, header_times)
    if options.target is not None:
        measures = Table(pd.DataFrame(0, index=[0], columns=[*columns]), table.source)
        columns = {
            name: columns[name] for name in measures.resolve_columns(options.target, "--target")
        }
    others = [name for name in others if name not in {*row_roles.values(), *left_out}]
    if ids is None:
        ids = _find_row_ids(table, others, list(row_roles.values()))
    if ids or row_roles:
        keys, groups = number_series(table, ids, None)
    else:
        ids, keys, groups = ["row"], pd.DataFrame({"row": table.frame.index}), np.arange(row_count)
    blank = np.full(row_count, np.nan)
    values = {
        target: np.stack([table.numbers(n) if n else blank for n in names], axis=1).ravel()[
            is_valid_date
        ]
        for target, names in columns.items()
    }
    step_count = len(next(iter(columns.values())))
    left_out |= {name: "not needed as an id" for name in others if name not in (*ids, *static)}
    rows = np.arange(row_count).repeat(step_count)[is_valid_date]
    records = Records(
        keys,
        groups[rows],
        times,
        values,
        static.iloc[rows].reset_index(drop=True),
        table.frame.index[rows],
    )
    layout = Layout(
        roles,
        tuple(ids),
        tuple(values),
        left_out,
        across=True,
        static=tuple(static.columns),
        categorical=tuple(name for name in static.columns if static[name].dtype == TEXT),
    )
    return layout, records


def _combine_with_years(table: Table, row_roles: Roles, years: Times) -> tuple[Roles, Times]:
    """The roles and times of the cells, row by row, where each column is one of `years`."""
    row_count, year_count = len(table.frame), len(years.values)
    # In year order, the rows show in which month a fiscal year starts.
    numbers = pd.DatetimeIndex(years.values).year.to_numpy()
    order = np.argsort(numbers)
    frame = table.frame[list(row_roles.values())].iloc[np.tile(np.arange(row_count), year_count)]
    cells = Table(frame.assign(year=numbers[order].repeat(row_count)), table.source)
    roles = {"year": "year"} | row_roles
    times = read_times(cells, roles, None)
    values = times.values.reshape(year_count, row_count)[np.argsort(order)]
    return roles, replace(times, values=values.T.ravel())


def _find_part_columns(
    table: Table, names: list[str], forced: bool
) -> tuple[Roles, str, dict[str, int | str]] | None:
    """Detect columns that subdivide each row's year, month or day, or return None.

    Return the time roles of the rows, the role of those columns, and the value of each.
    """
    for role in ("month", "quarter", "day", "hour", "clock"):
        if not (numbers := find_header_parts(names, role)):
            continue
        row_roles = find_time_columns(table, [name for name in names if name not in numbers])
        if role in ("month", "quarter") and list(row_roles) == ["date"]:  # such as FY2024
            header = find_header_periods(table.sample_cells(row_roles["date"]).unique().tolist())
            row_roles = {"year": row_roles["date"]} if header and header.unit == "year" else {}
        expected = {"month": [{"year"}], "quarter": [{"year"}], "day": [{"year", "month"}]}
        if set(row_roles) not in expected.get(role, [{"date"}, {"year", "month", "day"}]):
            continue
        may_be_ids = role == "hour" and all(map(str.isdecimal, numbers))
        if forced or not may_be_ids or _is_daily_profile(table, list(numbers)):
            return row_roles, role, numbers
    return None


def _is_daily_profile(table: Table, names: list[str]) -> bool:
    """Return whether adjacent column means correlate, as for 24 hours but not 24 stores."""
    means = pd.Series([pd.Series(table.numbers(name)).mean() for name in names]).dropna()
    return bool(means.nunique() > 1 and means.corr(means.shift()) > _MIN_HOURLY_CORRELATION)


def _read_part_times(
    table: Table, row_roles: Roles, role: str, numbers: dict[str, int | str], options: SeriesOptions
) -> tuple[Roles, Times, Flags]:
    """Return the roles, the row-major cell times, and a mask that excludes February 30 etc."""
    name = "time" if role == "clock" else role
    rows = np.arange(len(table.frame)).repeat(len(numbers))
    frame = table.frame[list(row_roles.values())].iloc[rows]
    frame = frame.assign(**{name: np.tile(list(numbers.values()), len(table.frame))})
    cells, is_valid_date = (
        Table(frame, table.source, notes=table.notes),
        np.ones(len(rows), dtype=bool),
    )
    if role == "day":
        month_starts = pd.DatetimeIndex(read_times(cells, row_roles, None).values)
        is_valid_date = read_part(cells, name, role) <= month_starts.days_in_month.to_numpy()
        cells = replace(cells, frame=frame[is_valid_date])
    roles = row_roles | {role: name}
    times = read_times(cells, roles, options.date_order, is_resampled=options.every is not None)
    return roles, times, is_valid_date


def _check_header(table: Table, periods: HeaderPeriods, others: list[str]) -> None:
    """Refuse a header in which a period is unreadable or occurs twice."""
    for name in others:
        if name not in periods.coarser and re.match(rf"{YEAR_PATTERN}(?!\d)", name):
            example = next(iter(periods.labels))
            raise DataError(
                f"{table.source}: column {name!r} is not a period like {example!r}. "
                "Rename it, or pass it to --ignore."
            )
    keys = {name: (periods.measures[name], key) for name, key in periods.periods.items()}
    if (repeated := Counter(keys.values()).most_common(1)[0])[1] > 1:
        first, second, *_ = (name for name, key in keys.items() if key == repeated[0])
        raise DataError(
            f"{table.source}: columns {first!r} and {second!r} are the same period. Rename one, or "
            "pass it to --ignore."
        )


def _find_row_ids(table: Table, names: list[str], time_names: list[str]) -> list[str]:
    """Return the columns that, with `time_names`, identify the rows. Prefer text columns."""
    if time_names and not table.frame.duplicated(time_names).any():
        return []
    filled = [name for name in names if len(table.sample_cells(name))]
    labels = [name for name in filled if has_id_name(name) or not table.is_numeric(name)]
    complete = [name for name in labels if table.read_labels(name).fillna("").ne("").all()]
    for candidates in (*([name] for name in complete), complete, *([name] for name in filled)):
        if candidates and not table.frame.duplicated([*time_names, *candidates]).any():
            return candidates
    return filled


def _number_steps(header: list[str]) -> Floats:
    """Return step numbers from 1, taken from the column names if each has a unique one."""
    names, positions = pd.Series(header), np.arange(1, len(header) + 1, dtype=float)
    numbers = names.str.extract(r"(\d+)$")[0].astype(float)
    if numbers.isna().any() or not numbers.is_unique or is_wrapped(np.asarray(numbers, np.float64)):
        return positions
    if is_wrapped(np.asarray(numbers, np.float64)[::-1]):
        return positions[::-1]
    if names.str.fullmatch(_LAG_NAMES).all():
        numbers = -numbers
    return np.asarray(numbers - numbers.min() + 1)
