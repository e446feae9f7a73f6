"""Inference of which columns hold the time, and of the role of each."""

import re

import numpy as np
import pandas as pd

from heedful.data.tables.table import TEXT, Table, format_list
from heedful.data.time.clocks import split_clocks
from heedful.data.time.dates import look_like_dates
from heedful.data.time.period_labels import YEAR_PATTERN
from heedful.data.time.time_parts import (
    MAX_PART_VALUES,
    parse_month_names,
    parse_part_labels,
)
from heedful.errors import DataError

Roles = dict[str, str]  # from a part of time, such as "date", "hour" or "step", to its column

_PART_NAMES = {
    "year": r"y(ea)?rs?|yyyy|fy|(geschäfts)?jahr"
    r"|a[nñ]o|ann[eé]e|anno|jaar|år|rok|год|년|(회계)?[연년]도|年[度份]?",
    "half": r"half|half year|semester|semestre|halbjahr|반기",
    "quarter": r"quarter|qtr|quartal|trimestre|kwartaal|квартал|분기|四半期|季度",
    "month": r"month( name| no| num| number)?|mnth|mon?|mm|monat"
    r"|m[eê]s|mois|mese|maand|месяц|월|月份?",
    "week": r"week( of year| no| num| number)?|wk|woche|kw|semaine|semana|settimana|주차?|週|周",
    "day_of_year": r"doy|day ?of ?(the )?year|year day|[jy]day|julian( day)?|ordinal day",
    "day": r"day|dd|day of month|tag|jour|d[ií]a|giorno|일|日",
    "hour": r"(hour|hr)( ?ending| end| of day)?|he|hh|stunde|heure|hora|시|時",
    "minute": r"minute|분",
    "second": r"second|초",
}
DATED_NAMES = (
    r"(.* )?(date|datetime|timestamp)( .*)?|ds|dt|ts"
    r"|날짜|.*일자|일시|.*datum|fecha|дата|日付|日期|日時"
)
_STEP_NAMES = (
    r"time|t|steps?|time ?step|time idx|cycle|period|tick|epoch|day|week|month|hour|year"
    r"|time period|p[eé]r[ií]od[eo]|zeit(raum|punkt)?|temps|tiempo|시점|기간|연월|년월|年月|時点"
)
_PERIOD = r"(\w+ )?p[eé]r[ií]od[eo]?"
# Dates that record what happened to a row, from the least to the most likely to be its time.
_BOOKKEEPING = r"updated|modified|loaded|exported"
_SECONDARY_DATES = (
    r"paid|shipped|fulfilled|delivered|cancell?ed|refunded|closed|\bdue\b",
    r"created",
)
_CALENDAR = r"(is )?(week ?day|day ?of ?(week|year)|dow|doy|season|holiday|working ?day|weekend)"
_TIME_LABEL = (  # text that names a year or a numbered period
    rf"(?:^|\D){YEAR_PATTERN}(?:\D|$)|\d ?[년年월月주週]|(?:^|[^a-z])fy ?\d|^\d+[-/.]\d+[-/.]\d+"
    r"|^(?:q|w|wk|kw|day|week|month|quarter|year|period|tag|woche|jour|semaine|semana)[-. ]?\d"
    r"|^\d\d?[-/]\d\d?$"
)
_MAX_TIME_LABEL_LENGTH = 40
_MAX_CANDIDATES = 50  # columns that are searched for times by their content
_MAX_COMPARED_ROWS = 50_000
_MIN_FILLED_FRACTION = 0.98
_MAX_CYCLE_LABELS = 7  # a column of so few repeated labels, such as weekdays, is a category
_MAX_UNIX_GAP_SIZES = 4  # months have four lengths


def split_name_words(name: str) -> str:
    """Return `name` as lowercase words: `OrderDate` and `order_date` give `order date`."""
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).strip().lower()


def is_calendar(table: Table, name: str) -> bool:
    """Return whether column `name` is a calendar part, by its name and its numeric range.

    The range is checked because `hr` may also be a heart rate.
    """
    part = _match_time_part(name)
    if part is None and not re.fullmatch(_CALENDAR, split_name_words(name)):
        return False
    return not table.is_numeric(name) or _is_within_range(
        table, name, 0, MAX_PART_VALUES[part] if part else 366
    )


def find_time_columns(table: Table, names: list[str]) -> Roles:
    """Return the time columns among `names`: dates, a year and its parts, steps, or none.

    A likely time column is returned even if it cannot be parsed. Parsing then raises an error that
    names it, and the row order is not silently used as the time.
    """
    if roles := find_calendar_columns(table, names):
        return roles
    for pattern in (DATED_NAMES, _STEP_NAMES):
        for column in names:
            if re.fullmatch(pattern, split_name_words(column)) and len(table.sample_cells(column)):
                return assign_roles(table, [column])
    candidates = names[:_MAX_CANDIDATES]
    for column in candidates:
        if _is_within_range(table, column, 1500, 2100) and _is_evenly_spaced(table, column):
            return {"year": column}
    name = next((name for name in candidates if _may_be_time_column(table, name)), None)
    return {} if name is None else assign_roles(table, [name])


def find_calendar_columns(table: Table, names: list[str]) -> Roles:
    """Return the columns among `names` with dates and times of day, or a year and its parts."""
    named = [name for name in names if re.fullmatch(DATED_NAMES, split_name_words(name))]
    parts = _find_parts(table, names)
    candidates = dict.fromkeys(named + names[:_MAX_CANDIDATES])
    dates = [name for name in candidates if _is_date_column(table, name, name in named)]
    if "year" in parts and _is_year_column(table, parts["year"]):
        chains = ("month", "day"), ("day_of_year",), ("week",), ("quarter",), ("half",)
        roles = {"year": parts["year"]} | next(
            filter(None, (_take_leading_parts(parts, c) for c in chains)), {}
        )
        if roles.keys() & {"day", "day_of_year"}:
            roles |= _find_time_of_day(table, names, parts)
        if not dates or (dates == [parts["year"]] and len(roles) > 1):  # such as FY2024
            return roles
        is_by_day = roles.keys() & {"day", "day_of_year"}  # Its hours repeat a date too.
        if len(roles) > 1 and not is_by_day and _are_attributes(table, dates, [*roles.values()]):
            return roles
    if not dates:
        return {}
    date = max(dates, key=lambda name: _rank_date_column(table, name))
    has_clock = table.sample_cells(date).str.contains(r":(?:[1-9]|0[1-9])|(?:[1-9]0|[1-9]):").any()
    finer = _find_time_of_day(table, [name for name in names if name != date], parts)
    return {"date": date} | ({} if not finer or has_clock or table.frame[date].is_unique else finer)


def find_year_part(table: Table, names: list[str]) -> Roles:
    """Among `names`, a column that holds every month, quarter or week of a year, if any does."""
    for name in names[:_MAX_CANDIDATES]:
        part = _infer_part(table, name) or _match_time_part(name)
        if part in ("month", "quarter", "week"):
            numbers = parse_part_labels(table.sample_cells(name).unique().tolist(), part)
            expected = range(1, min(MAX_PART_VALUES[part], 52) + 1)
            if set(numbers.tolist()) == set(expected):
                return {part: name}
    return {}


def assign_roles(table: Table, names: list[str]) -> Roles:
    """Return the time role of each of `names`. Raise DataError if they do not form a time."""
    if len(names) == 1:
        name = names[0]
        is_dated = _is_date_column(table, name, has_time_name=True)
        if (
            not is_dated
            and _is_within_range(table, name, 1500, 2100)
            and (_match_time_part(name) or _is_evenly_spaced(table, name))
        ):
            return {"year": name}
        if is_dated or not table.is_numeric(name):
            return {"clock" if _is_time_of_day_column(table, name) else "date": name}
        return {"step": name}
    parts = {name: part for part, name in _find_parts(table, names).items()}
    roles: Roles = {}
    for name in names:
        part = parts.get(name) or _match_time_part(name)
        is_year = part == "year" and _is_year_column(table, name)
        dated = (
            "date" if not is_year and _is_date_column(table, name, has_time_name=not part) else None
        )
        roles[dated or ("clock" if _is_time_of_day_column(table, name) else part) or "?"] = name
    if names and ("?" in roles or len(roles) < len(names) or not {"date", "year"} & set(roles)):
        raise DataError(
            f"Cannot put a time together from {format_list(names)}. "
            "Give --time-column a date and a "
            f"time of day, or a year and columns named from: {', '.join(_PART_NAMES)}."
        )
    return roles


def _match_time_part(name: str) -> str | None:
    name = re.sub(
        r"^(?!per |a )\w+ (?=year|quarter|month|week|day$|hour)", "", split_name_words(name)
    )  # order year
    return next((part for part, names in _PART_NAMES.items() if re.fullmatch(names, name)), None)


def _find_parts(table: Table, names: list[str]) -> Roles:
    """Return the columns of time parts, by name or, if there is a year column, by content."""
    by_length = sorted(names, key=len, reverse=True)  # so that `year` wins over `launch year`
    parts = {
        part: name
        for name in by_length
        if (part := _match_time_part(name)) and is_calendar(table, name)
    }
    if "year" not in parts or parts.keys() & {"month", "week", "quarter", "day_of_year"}:
        return parts
    for name in names[:_MAX_CANDIDATES]:
        if name != parts["year"] and (part := _infer_part(table, name)):
            return {role: other for role, other in parts.items() if other != name} | {part: name}
    return parts


def _infer_part(table: Table, name: str) -> str | None:
    """Return the year part that column `name` holds, as in `Apr`, `Q1` or a `day` over 31."""
    labels = table.sample_cells(name).unique().tolist()
    if not 1 < len(labels) <= MAX_PART_VALUES["day_of_year"]:
        return None
    highest = parse_part_labels(labels, "day").max()
    if (
        _match_time_part(name) == "day"
        and MAX_PART_VALUES["day"] < highest <= MAX_PART_VALUES["day_of_year"]
    ):
        return "day_of_year"
    if not np.isnan(parse_month_names(labels)).any():
        return "month"
    if all(re.fullmatch(r"q0?[1-4]", label) for label in labels):
        return "quarter"
    if re.fullmatch(_PERIOD, split_name_words(name)) and not np.isnan(highest):
        return {2: "half", 4: "quarter", 12: "month", 52: "week", 53: "week"}.get(int(highest))
    return None


def _find_time_of_day(table: Table, names: list[str], parts: Roles) -> Roles:
    clock = next(
        (name for name in names[:_MAX_CANDIDATES] if _is_time_of_day_column(table, name)), None
    )
    return {"clock": clock} if clock else _take_leading_parts(parts, ("hour", "minute", "second"))


def _rank_date_column(table: Table, name: str) -> tuple[int, ...]:
    """Return a sort key that is highest for the date column most likely to be the time."""
    title, distinct_count = split_name_words(name), table.sample_cells(name).nunique()
    cells = table.frame[name].iloc[:: len(table.frame) // 1000 + 1].astype(TEXT).fillna("")
    is_filled = cells.str.strip().ne("").mean() >= _MIN_FILLED_FRACTION
    return (
        not re.search(_BOOKKEEPING, title),
        distinct_count > 1,
        bool(is_filled) or title == "date",
        *(not re.search(pattern, title) for pattern in _SECONDARY_DATES),
        round(np.log2(max(distinct_count, 1))),
    )


def _are_attributes(table: Table, dates: list[str], part_names: list[str]) -> bool:
    """Whether each of `dates` stays the same over many periods, as a store's opening date does."""
    rows = table.frame.iloc[:: len(table.frame) // _MAX_COMPARED_ROWS + 1]
    return all(
        name not in part_names
        and rows[[name, *part_names]].drop_duplicates().duplicated(name).mean() > 0.5
        for name in dates
    )


def _is_year_column(table: Table, name: str) -> bool:
    years = parse_part_labels(table.sample_cells(name).unique().tolist(), "year")
    return bool(2 * np.count_nonzero((years >= 1000) & (years <= 2200)) > len(years))


def _may_be_time_column(table: Table, name: str) -> bool:
    """Whether the name or the cells of a column suggest times, in whatever format."""
    cells = table.sample_cells(name)
    if cells.nunique() < 3:
        return False
    if table.is_numeric(name):  # Unix time in whole minutes
        numbers = pd.to_numeric(cells, errors="coerce")
        return bool(
            (numbers % 60 == 0).all()
            and find_serial_unit(table, name) is not None
            and (numbers.drop_duplicates().sort_values().diff().nunique() <= _MAX_UNIX_GAP_SIZES)
        )
    is_named = any(
        _match_time_part(word) for word in split_name_words(name).split() if len(word) > 3
    )
    if is_named and (cells.nunique() > _MAX_CYCLE_LABELS or table.frame[name].is_unique):
        return True
    labels = cells[cells.str.len() <= _MAX_TIME_LABEL_LENGTH].drop_duplicates()
    first_words = labels.str.extract(r"([^\W\d]{3,})")[0].fillna("").tolist()
    months = parse_month_names(first_words)
    has_month = ~np.isnan(months) & (len(set(months[~np.isnan(months)])) > 1)
    is_time = labels.str.contains(_TIME_LABEL).to_numpy(dtype=bool) | has_month
    return 2 * int(is_time.sum()) > cells.nunique() or _is_time_of_day_column(table, name)


def _take_leading_parts(parts: Roles, expected: tuple[str, ...]) -> Roles:
    """Return the longest prefix of `expected` that `parts` has. A minute requires an hour."""
    present_count = next(
        (count for count, part in enumerate(expected) if part not in parts), len(expected)
    )
    return {part: parts[part] for part in expected[:present_count]}


def _is_within_range(table: Table, name: str, low: float, high: float) -> bool:
    values = _parse_plain_numbers(table.sample_cells(name)).dropna()
    return len(values) > 0 and bool((values.between(low, high) & (values % 1 == 0)).all())


def _parse_plain_numbers(cells: pd.Series) -> pd.Series:
    """`cells` as numbers or NaN, ignoring a flag after a year, as in `2024*`."""
    if not pd.api.types.is_numeric_dtype(cells):
        cells = cells.astype(TEXT).str.replace(r"^(\d{4})[^\d.,]+$", r"\1", regex=True)
    return pd.to_numeric(cells, errors="coerce").astype(float)


def _is_evenly_spaced(table: Table, name: str) -> bool:
    """Return whether column `name` counts up or down in even steps, as years do."""
    values = _parse_plain_numbers(table.frame[name])
    steps = np.unique(np.diff(np.unique(values.dropna())))
    if len(steps) == 0 or values.nunique() <= 3 or steps[0] not in (1, 2, 4, 5, 10):
        return False
    changes = values.diff().abs()
    is_even = changes.eq(steps[0]).sum() >= 0.8 * max(changes.gt(0).sum(), 1)
    return bool(is_even and (len(steps) == 1 or values.is_unique))


def _is_time_of_day_column(table: Table, name: str) -> bool:
    if table.frame[name].dtype.kind in "Mfiub":
        return False
    cells = table.sample_cells(name)
    if not cells.str.contains(r"\d(?::\d|h\d| ?[ap]\.?m|[시時])").any():
        return False
    return bool(split_clocks(cells).dates.eq("").mean() > 0.5)


def _is_date_column(table: Table, name: str, has_time_name: bool) -> bool:
    """Return whether column `name` holds dates, by its dtype or its format.

    Serial day numbers and Unix times count only if `has_time_name`.
    """
    column = table.frame[name]
    if isinstance(column.dtype, pd.PeriodDtype) or pd.api.types.is_datetime64_any_dtype(column):
        return True
    cells = table.sample_cells(name)
    if cells.empty:
        return False
    is_constant = cells.nunique() == 1 and table.is_numeric(name)
    return (look_like_dates(cells) and (has_time_name or not is_constant)) or (
        has_time_name and find_serial_unit(table, name) is not None
    )


def find_serial_unit(table: Table, name: str) -> tuple[str, float] | None:
    """Return the origin and microseconds per unit of spreadsheet days or Unix time, or None."""
    values = pd.to_numeric(table.sample_cells(name), errors="coerce").dropna()
    if values.empty or look_like_dates(table.sample_cells(name)):
        return None
    is_dated = (
        re.fullmatch(DATED_NAMES, split_name_words(name))
        or "date" in split_name_words(name)
        or _match_time_part(name) == "month"
    )
    if is_dated and split_name_words(name) != "ts" and values.between(10_000, 80_000).all():
        return "1899-12-30", 86_400e6
    units = (unit for unit in (1e6, 1e3, 1.0, 1e-3) if (values * unit).between(3e14, 5e15).all())
    return ("1970-01-01", unit) if (unit := next(units, None)) else None
