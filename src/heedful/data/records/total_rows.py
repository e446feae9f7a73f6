"""Detect totals that stand beside their parts, by their sums, so that none is counted twice."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from heedful.data.ragged import Flags, Floats, Integers
from heedful.data.records.aggregation import take_records
from heedful.data.records.id_labels import combine_codes
from heedful.data.records.ids import has_id_name
from heedful.data.records.layout import Layout, Records
from heedful.data.tables.table import Table, format_list
from heedful.errors import DataError

_TOTAL_WORDS = re.compile(
    r"\b(sub ?)?tota(l|le|al)s?\b|^all\b|\bsum(me|a)?\b|gesamt|ensemble|итого|всего"
    r"|합계|소계|총계|전체|전국|合計|合计|小計|小计|総計|总计",
    re.IGNORECASE,
)
_MIN_VERIFIED_COUNT = 3  # Timestamps at which the sum must hold.
_MIN_VERIFIED_FRACTION = 0.9
_ROUNDING_TOLERANCE = 0.02  # The most that rounded parts may differ from their total, relatively.
_NAMED_TOLERANCE = 0.05  # A row that is labelled as a total may include unlisted parts.
_MAX_LABEL_COLUMNS = 20
_CANDIDATES_PER_COLUMN = 3  # The labels with the largest values.


def is_total_label(label: str) -> bool:
    return bool(_TOTAL_WORDS.search(label))


def remove_total_rows(
    table: Table, layout: Layout, records: Records, aggregate: str | None
) -> Records:
    """Return `records` without double counting, where a total and its parts are in one series.

    A sum takes the total rows alone, and a mean or last value takes the parts alone.
    """
    if aggregate is None:
        return records
    names = [
        name
        for name in table.names
        if (name in layout.left_out or has_id_name(name)) and name not in layout.ids
    ]
    if not names:
        return records
    positions = table.frame.index.get_indexer(records.rows)
    slots = combine_codes([records.groups, pd.factorize(records.times.values)[0]])
    is_retained = np.ones(len(slots), dtype=bool)
    if slots.max() + 1 == len(slots):
        return records
    columns = {name: table.frame[name].factorize(use_na_sentinel=False) for name in names}
    columns = {name: column for name, column in columns.items() if len(column[1]) > 1}
    for name in list(columns)[:_MAX_LABEL_COLUMNS] * 2:  # A subtotal can hide a grand total.
        codes, labels = columns[name]
        rows = np.flatnonzero(is_retained)
        codes = codes[positions[rows]]
        values = [column[rows] for column in records.values.values()]
        if not (match := _find_total(pd.Index(labels), codes, slots[rows], values)):
            continue
        total_codes, depth = match
        is_total = np.isin(codes, total_codes)
        subject = f"In {name!r}, {format_list(repr(str(label)) for label in labels[total_codes])}"
        if aggregate == "sum":
            has_value = is_total & ~np.isnan(np.stack(values)).all(axis=0)
            is_retained[rows] = np.isin(slots[rows], slots[rows][has_value]) == is_total
        elif depth == 1:
            is_retained[rows] = ~is_total
        else:
            raise DataError(
                f"{table.source} holds totals and subtotals. {subject} is the grand total. Remove "
                f"the subtotal rows, or pass --id-column {name!r}."
            )
        table.notes.append(f"{subject} is the total of the other rows, and is not counted twice.")
    return records if is_retained.all() else take_records(records, is_retained)


def describe_total_series(records: Records) -> Iterator[str]:
    """Yield a warning for each id value or target column that is the sum of the others."""
    if len(records.values) > 2:
        step = len(records.groups) // 1000 + 1
        matrix = np.array([values[::step] for values in records.values.values()])
        codes, slots = np.indices(matrix.shape).reshape(2, -1)
        names = pd.Index(records.values)
        if match := _find_total(names, codes, slots, [matrix.ravel()]):
            yield _describe_total(f"The column {format_list(map(repr, names[match[0]]))}")
    if len(records.keys) < 3:
        return
    timestamps = records.times.values
    recent = np.sort(pd.unique(timestamps))[-max(12, 100_000 // len(records.keys)) :][0]
    rows = np.flatnonzero(timestamps >= recent)
    ids = {name: records.keys[name].factorize() for name in records.keys.columns}
    for name, (codes, labels) in ids.items():
        others = [ids[other][0][records.groups[rows]] for other in ids if other != name]
        slots = combine_codes([pd.factorize(timestamps[rows])[0], *others])
        values = [next(iter(records.values.values()))[rows]]
        if match := _find_total(pd.Index(labels), codes[records.groups[rows]], slots, values):
            yield _describe_total(
                f"In {name!r}, {format_list(repr(str(x)) for x in labels[match[0]])}"
            )


def _describe_total(subject: str) -> str:
    return f"{subject} is the total of the other series. Do not add its forecast to theirs."


def _find_total(
    labels: pd.Index, codes: Integers, slots: Integers, columns: list[Floats]
) -> tuple[Integers, int] | None:
    """Return the codes of the `labels` whose rows are totals, and the levels of parts below them.

    `slots` number the sets of rows that share a series and a timestamp.
    """
    if len(codes) < _MIN_VERIFIED_COUNT * len(labels):
        return None
    named = np.flatnonzero([is_total_label(str(label)) for label in labels])
    for values in columns[:_CANDIDATES_PER_COLUMN]:
        sizes = np.bincount(codes, np.abs(np.nan_to_num(values)), len(labels))
        for candidate in (*np.argsort(-sizes)[:_CANDIDATES_PER_COLUMN, None], named):
            is_named = bool(np.isin(candidate, named).all())
            if depth := _count_levels(np.isin(codes, candidate), slots, values, is_named):
                return candidate, depth
    return None


def _count_levels(is_total: Flags, slots: Integers, values: Floats, is_named: bool) -> int:
    """Return how many times the other rows add up to the `is_total` rows, or 0 if they do not.

    The count is 1 for a total and its parts, and 2 with a level of subtotals between them.
    """
    values = np.nan_to_num(values)
    totals, sums = np.bincount(slots, values * is_total), np.bincount(slots, values * ~is_total)
    part_counts = np.bincount(slots, (values != 0) & ~is_total)
    has_total = (totals != 0) & (part_counts > 0)
    if np.count_nonzero(has_total) < _MIN_VERIFIED_COUNT:
        return 0
    depth = round(float(np.median(sums[has_total] / totals[has_total])))
    if depth < 1 or np.median(part_counts[has_total]) < depth + (not is_named):
        return 0
    if is_named:
        tolerance = _NAMED_TOLERANCE * np.abs(totals)
    else:
        decimals = next((n for n in range(6) if np.allclose(values.round(n), values, 1e-12, 0)), 6)
        rounding = 0.5 * 10.0**-decimals * np.sqrt(part_counts + 1) * 1.5
        tolerance = np.minimum(rounding, _ROUNDING_TOLERANCE * np.abs(totals))
        if np.std(totals[has_total]) <= 2 * np.median(tolerance[has_total]):
            return 0  # Nearly constant values can add up by coincidence.
    is_equal = np.abs(sums - depth * totals) <= tolerance + 1e-9 * np.abs(totals)
    return depth if is_equal[has_total].mean() >= _MIN_VERIFIED_FRACTION else 0
