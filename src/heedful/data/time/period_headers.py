"""Recognising column names that are periods, or parts of a year, a month or a day."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from heedful.data.tables.table import TEXT
from heedful.data.time.clocks import split_clocks
from heedful.data.time.period_labels import (
    PERIODS_PER_YEAR,
    YEAR_PATTERN,
    Period,
    parse_periods,
)
from heedful.data.time.time_parts import parse_month_names

_PART_LABELS = {  # the spelling of each part, and the sets of numbers that are complete
    "month": (r"(?:m|p|month|period)?[ _]?(\d\d?)[월月]?", [range(1, 13)]),
    "quarter": (r"(?:q|qtr|quarter|t)[ _]?(\d)|(\d)(?:q|/4| ?분기)", [range(1, 5)]),
    "day": (r"(?:d|day)?[ _]?(\d\d?)[일日]?", [range(1, 32)]),
    "hour": (r"(?:he?|hr|hour(?:[ _]ending)?)?[ _]?(\d\d?)[시時h]?", [range(1, 25), range(24)]),
}
_MIN_PERIODS = 3
_MIN_CLOCK_COLUMNS = 6
# A measure before or after the period: `sales_2019`, `GDP 2020 Q1`, `2020.01 male`.
_MEASURE_SPLITS = (
    r"(?P<measure>)(?P<label>.+)",
    r"(?P<label>.*\d[^ _]*?)[ _]+(?P<measure>\D+)",
    r"(?P<measure>\D+?)[ _.:-]+(?P<label>[^\W\d]+\W?[ _-]?\d.*)",
    r"(?P<measure>\D+?)[ _.:(-]*(?P<label>\d[^)]*)\)?",
)


class HeaderPeriods(NamedTuple):
    """The columns that are periods of `unit`. Each dictionary is keyed by column name."""

    unit: str
    labels: dict[str, str]
    measures: dict[str, str]
    periods: dict[str, tuple[Period, float]]  # with the seconds since midnight
    coarser: list[str]  # such as the years among months

    @property
    def has_measures(self) -> bool:
        return any(self.measures.values())

    def group_by_measure(self) -> tuple[dict[str, list[str]], list[str]]:
        """For each measure, its column at each period or "", and the labels of the periods."""
        labels = {self.periods[name]: label for name, label in self.labels.items()}
        names = {(self.measures[name], period): name for name, period in self.periods.items()}
        measures = dict.fromkeys(self.measures.values())
        columns = {
            (measure if len(measures) > 1 else "") or "value": [
                names.get((measure, period), "") for period in labels
            ]
            for measure in measures
        }
        return columns, list(labels.values())


def find_header_periods(names: list[str]) -> HeaderPeriods | None:
    """The `names` that are periods of the shortest unit that several of them have."""
    names = [name for name in names if re.search(r"\d\d", name)]
    if len(names) < _MIN_PERIODS:
        return None
    best, best_count = None, 0
    for pattern in _MEASURE_SPLITS:
        header = _parse_header(names, pattern) if best_count < len(names) else None
        if header and (count := len(header.labels) + len(header.coarser)) > best_count:
            best, best_count = header, count
    return best


def find_header_parts(names: list[str], role: str) -> dict[str, int | str]:
    """The `names` that together are all the months, quarters, days, hours or times of day."""
    if role == "clock":
        clocks = [name for name in names if re.match(r"\d\d?:\d\d", name)]
        return {name: name for name in clocks} if len(clocks) >= _MIN_CLOCK_COLUMNS else {}
    pattern, complete_sets = _PART_LABELS[role]
    matches = {name: re.fullmatch(pattern, name.lower()) for name in names}
    numbers = {name: int(match[match.lastindex or 0]) for name, match in matches.items() if match}
    if role == "month" and not numbers and len(names) >= PERIODS_PER_YEAR["month"]:
        months = zip(names, parse_month_names(names), strict=True)
        numbers = {name: int(month) for name, month in months if not np.isnan(month)}
    return dict(numbers) if sorted(numbers.values()) in map(list, complete_sets) else {}


def _parse_header(names: list[str], split_pattern: str) -> HeaderPeriods | None:
    splits = {name: match for name in names if (match := re.fullmatch(split_pattern, name))}
    labels = {name: split["label"].replace("_", " ") for name, split in splits.items()}
    distinct = list(dict.fromkeys(labels.values()))
    if len(distinct) < _MIN_PERIODS:
        return None
    clocks = split_clocks(pd.Series(distinct, dtype=TEXT))
    parsed = zip(parse_periods(clocks.dates.tolist()), np.nan_to_num(clocks.seconds), strict=True)
    by_label = {
        label: (period, seconds)
        for label, (period, seconds) in zip(distinct, parsed, strict=True)
        if period and (period.year < 100 or re.fullmatch(YEAR_PATTERN, str(period.year)))
    }
    counts = Counter(period.unit for period, _ in by_label.values())
    units = [unit for unit, count in counts.items() if count >= _MIN_PERIODS]
    if not units or 2 * len(by_label) <= len(distinct):
        return None
    unit = max(units, key=_count_per_year)
    periods = {name: by_label[label] for name, label in labels.items() if label in by_label}
    selected = [name for name, (period, _) in periods.items() if period.unit == unit]
    measures = {name: splits[name]["measure"] for name in selected}
    if len(selected) < 2 * len(set(measures.values())):  # most measures occur once
        return None
    return HeaderPeriods(
        unit,
        {name: labels[name] for name in selected},
        measures,
        {name: periods[name] for name in selected},
        [n for n, (p, _) in periods.items() if _count_per_year(p.unit) < _count_per_year(unit)],
    )


def _count_per_year(unit: str) -> int:
    return PERIODS_PER_YEAR.get(unit, PERIODS_PER_YEAR["ordinal"])
