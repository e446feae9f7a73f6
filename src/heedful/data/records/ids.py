"""Infer the id columns of a table of series. Every command that reads series uses these rules."""

import re
from itertools import combinations

import numpy as np
import pandas as pd

from heedful.data.ragged import Integers
from heedful.data.records.id_labels import combine_codes, measure_roughness_ratio, number_series
from heedful.data.tables.table import Table, format_list
from heedful.data.time.time_columns import Timestamps, is_calendar, split_name_words
from heedful.errors import DataError

__all__ = ["find_id_columns", "has_id_name", "number_series"]

type Columns = dict[str, Integers]  # The factorized codes of each column.

_ENTITY_WORDS = (
    r"sku|ean|upc|gtin|asin|series|store|shop|item|product|part|unit|dept|department|station"
    r"|sensor|site|device|meter|machine|region|country|city|symbol|ticker|branch|tag|tagname"
    r"|material|article|warehouse|outlet"
)
_ID_NAMES = rf"(.* )?(id|key|code|{_ENTITY_WORDS})( (no|nbr|num|number))?"
_ATTRIBUTE_NAMES = (  # Codes that describe one row, and not a series.
    r"(.* )?(promo|promotion|coupon|discount|voucher|status|reason|tax|postal|post|zip|payment)"
    r" (id|key|code)"
)
_TIME_PART_NAMES = r"period|time|slot|interval|hour|\bhr\b|minute|month|week|quarter|\bday\b"
_TRANSACTION_NAMES = r"customer|client|user|order|invoice|receipt|transaction"
_MIN_SERIES_ROWS = 5  # Mean rows per value, below which a column labels rows and not series.
_MAX_SEARCH_CELLS = 200_000  # The key of a larger table is searched on a sample of timestamps.
_MAX_REGULARITY_ROWS = 20_000  # The leading rows, on which interleaved series are tested.
_MIN_SAMPLE_TIMESTAMPS = 12
_MAX_GRID_DISPERSION = 0.05  # Below this, each value has the same row count at every timestamp.
_MAX_ERROR_FRACTION = 0.02  # So few duplicate rows are errors, and no sign of another id column.
_MAX_REGULAR_GAPS = 6  # Months and holidays give a regular series a few distinct gap lengths.
_MIN_REGULAR_FRACTION = 0.75  # Business days score 0.8, and a random label at most about 0.5.
_MAX_INTERLEAVED_COLUMNS = 6  # Bounds the number of column combinations that are tested.
_SPLIT_RATIO = 0.35  # Roughness ratio of two series whose levels are over 3 noise deviations apart.
_AMBIGUOUS_RATIO = 0.7  # The same at 1.5 deviations. Above it, a split hardly changes a result.
_CALENDAR_CYCLE_DAYS = (1, 7, 365.25)


def has_id_name(name: str) -> bool:
    return bool(re.fullmatch(_ID_NAMES, split_name_words(name)))


def find_id_columns(
    table: Table,
    names: list[str],
    timestamps: Timestamps | None,
    pooled: bool = False,
    aggregated: bool = False,
) -> list[str]:
    """Return the columns among `names` that identify a series.

    Args:
        table: The table, with a row for each series and timestamp.
        names: The candidate columns.
        timestamps: The time of each row, or None if only the row order gives it.
        pooled: Whether rows are resampled into periods, as with `--every`.
        aggregated: Whether rows that share a series and timestamp are combined.

    Raises:
        DataError: If the data does not settle whether a column is an id.
    """
    labels, numeric = _factorize_candidates(table, names)
    frequent = {name: codes for name, codes in labels.items() if _has_long_groups(codes)}
    if timestamps is None:
        return [name for name, codes in frequent.items() if has_id_name(name) or _is_sorted(codes)]
    time_codes, distinct = pd.factorize(timestamps, sort=True)
    key, has_duplicates = _find_key(labels, numeric, time_codes)
    if has_duplicates and (pooled or aggregated):
        return _select_transaction_ids(table, frequent)
    columns = labels | numeric
    if (
        has_duplicates
        or not key
        or len(distinct) > _count_longest_series_rows(columns, key, time_codes)
    ):
        others = {name: codes for name, codes in columns.items() if name not in key}
        series_index = combine_codes([columns[name] for name in key], len(time_codes))
        interleaved = _find_interleaved_ids(table, others, labels, series_index, timestamps)
        if interleaved:
            return [name for name in names if name in key + interleaved]
    if pooled and len(np.unique(np.diff(distinct))) > _MAX_REGULAR_GAPS:
        return _select_transaction_ids(table, frequent)
    if len(distinct) == len(timestamps):
        return _select_unaligned_ids(table, labels, timestamps)
    for name in key:
        is_numbered = name in numeric or table.sample_cells(name).str.fullmatch(r"[pm]\d\d?").all()
        if (is_numbered and re.search(_TIME_PART_NAMES, split_name_words(name))) or (
            is_calendar(table, name) and not has_id_name(name)
        ):
            raise DataError(
                f"{table.source} has a row for each {name!r} within each time. If that is a part "
                "of the time, turn it into a time of day or a date, or pass --time-column none "
                f"--ignore {name!r} if the rows run from oldest to newest. "
                f"If not, pass --id-column {','.join(key)!r}."
            )
    return [name for name in names if name in key]


def _factorize_candidates(table: Table, names: list[str]) -> tuple[Columns, Columns]:
    """Return the label columns, and the numeric columns that may be ids or measurements."""
    labels: Columns = {}
    numeric: Columns = {}
    for name in names:
        cells, is_numeric = table.sample_cells(name), table.is_numeric(name)
        if cells.empty or (is_calendar(table, name) and (is_numeric or not has_id_name(name))):
            continue
        is_integer = is_numeric and cells.str.fullmatch(r"\d+(\.0)?").all()
        if is_numeric and not is_integer and 2 * cells.nunique() > len(cells):
            continue
        codes = table.frame[name].factorize(use_na_sentinel=False)[0]
        is_label = not is_numeric or (is_integer and has_id_name(name))
        (labels if is_label else numeric)[name] = codes
    return labels, numeric


def _find_key(labels: Columns, numeric: Columns, time_codes: Integers) -> tuple[list[str], bool]:
    """Return the columns that separate rows of one timestamp, and whether duplicates remain."""
    row_count, time_count = len(time_codes), int(time_codes.max()) + 1
    if time_count == row_count:
        return [], False
    columns = {
        name: codes
        for name, codes in (labels | numeric).items()
        if _is_dense(codes, time_count, name in labels)
    }
    sample_size = max(_MIN_SAMPLE_TIMESTAMPS, time_count * _MAX_SEARCH_CELLS // row_count)
    sample_size = max(_MIN_SAMPLE_TIMESTAMPS, sample_size // max(len(columns), 1))
    selections: list[Integers | slice] = [slice(None)]
    if 2 * sample_size < time_count:
        is_sampled = np.zeros(time_count, dtype=bool)
        is_sampled[np.random.default_rng(0).choice(time_count, sample_size, replace=False)] = True
        selections.insert(0, np.flatnonzero(is_sampled[time_codes]))
    for rows in selections:
        subset = {name: pd.factorize(codes[rows])[0] for name, codes in columns.items()}
        key = _eliminate_columns(subset, set(labels), pd.factorize(time_codes[rows])[0])
        if not _count_duplicates([columns[name] for name in key], time_codes):
            return key, False
    return key, True


def _eliminate_columns(columns: Columns, labels: set[str], time_codes: Integers) -> list[str]:
    """Start from all `columns`, and drop each one that the rest do not need, least id-like first.

    Forward selection cannot find a grid, where no single column removes many duplicates.
    """
    is_grid = dict.fromkeys(columns, False)
    if len(columns) > 1:
        dispersion = {name: _measure_dispersion(columns[name], time_codes) for name in columns}
        is_grid = {name: value < _MAX_GRID_DISPERSION for name, value in dispersion.items()}
        order = sorted(
            columns,
            key=lambda name: (
                name in labels and has_id_name(name),
                is_grid[name],
                name in labels,
                -round(dispersion[name], 1),
                -list(columns).index(name),  # Of two equivalent columns, the first is retained.
            ),
        )
        columns = _drop_redundant_columns({name: columns[name] for name in order}, time_codes)
    row_count, time_count, key = len(time_codes), int(time_codes.max()) + 1, list(columns)
    for name, codes in columns.items():  # Columns that separate rows by chance remain.
        others = combine_codes([columns[other] for other in key if other != name], row_count)
        series_index = combine_codes([others, codes])
        before, after = (_count_duplicates([one], time_codes) for one in (others, series_index))
        is_named = name in labels and has_id_name(name)
        if (
            before <= (0 if is_named else _MAX_ERROR_FRACTION * row_count)
            or after >= (0.7 if name in labels else 0.1) * before
            or not _is_dense(series_index, time_count, name in labels or is_grid[name])
        ):
            key.remove(name)
    return key[::-1]


def _drop_redundant_columns(columns: Columns, time_codes: Integers) -> Columns:
    """Drop, in order, each column that separates no rows that the remaining ones do not."""
    suffixes = [time_codes]  # suffixes[n] combines the time and the last n columns.
    for codes in reversed(columns.values()):
        is_unique = suffixes[-1].max() + 1 == len(time_codes)
        suffixes.append(suffixes[-1] if is_unique else combine_codes([suffixes[-1], codes]))
    max_code, retained = suffixes.pop().max(), np.zeros_like(time_codes)
    needed: Columns = {}
    for name, codes in columns.items():
        if combine_codes([suffixes.pop(), retained]).max() < max_code:
            needed[name], retained = codes, combine_codes([retained, codes])
    return needed


def _is_dense(series_index: Integers, time_count: int, is_label: bool) -> bool:
    """Whether groups are long enough. Those of a numeric column must cover many timestamps."""
    min_rows = 2 if is_label else max(2, 0.3 * time_count)
    return bool(len(series_index) >= min_rows * (series_index.max() + 1))


def _measure_dispersion(codes: Integers, time_codes: Integers) -> float:
    """Return how each value's row count varies by timestamp: 0 in a full grid, 1 if random."""
    per_timestamp = np.bincount(combine_codes([codes, time_codes])).astype(float)
    expected = (np.bincount(codes).astype(float) ** 2).sum() / (time_codes.max() + 1)
    return float(((per_timestamp**2).sum() - expected) / len(codes))


def _count_duplicates(columns: list[Integers], time_codes: Integers) -> int:
    """Count the rows that repeat the timestamp and the `columns` of an earlier row."""
    series_index = combine_codes(columns, len(time_codes))
    pairs = np.sort(series_index * (time_codes.max() + 1) + time_codes)
    return int(np.count_nonzero(pairs[1:] == pairs[:-1]))


def _count_longest_series_rows(columns: Columns, key: list[str], time_codes: Integers) -> int:
    """Count the rows of the longest series."""
    return int(np.bincount(combine_codes([columns[name] for name in key], len(time_codes))).max())


def _find_interleaved_ids(
    table: Table, columns: Columns, labels: Columns, series_index: Integers, timestamps: Timestamps
) -> list[str]:
    """Return the `columns` that split series into regular ones with alternating timestamps."""
    columns = {
        name: codes for name, codes in columns.items() if codes.max() and _has_long_groups(codes)
    }
    names = sorted(columns, key=lambda name: (not has_id_name(name), name not in labels))
    names = [name for name in names if name in labels or not series_index.max()]
    if not (names := names[:_MAX_INTERLEAVED_COLUMNS]):
        return []
    rows = np.lexsort((timestamps, series_index))[:_MAX_REGULARITY_ROWS]
    series_index, times = series_index[rows], timestamps[rows].astype(float)
    merged_fraction, merged_gap = _measure_regularity(series_index, times)
    best: list[str] = []
    ambiguous: list[str] = []
    best_count = series_index.max() + 1
    for size in (1, 2, 3):
        for subset in combinations(names, size):
            split = combine_codes([series_index, *(columns[name][rows] for name in subset)])
            is_alternating = np.count_nonzero(np.diff(split)) > 0.2 * len(split)
            if split.max() + 1 <= best_count or not (is_alternating and _has_long_groups(split)):
                continue
            fraction, gap = _measure_regularity(split, times)
            if fraction < _MIN_REGULAR_FRACTION or gap < 1.5 * merged_gap * (merged_fraction > 0.7):
                continue
            is_label = all(name in labels for name in subset)
            is_named = is_label and all(map(has_id_name, subset))
            count = (split.max() + 1) / (series_index.max() + 1)
            if not is_named and _is_calendar_cycle(gap, count, timestamps):
                continue
            if not is_label and all(_is_flag(table, name) for name in subset):
                continue
            ratio = measure_roughness_ratio(table, rows, series_index, split, exclude=subset)
            is_clear = fraction > merged_fraction + 0.2
            if (
                is_named
                or (is_label and is_clear)
                or (ratio < _SPLIT_RATIO and (is_label or is_clear))
            ):
                best, best_count = list(subset), split.max() + 1
            elif ratio < (_AMBIGUOUS_RATIO if is_label else _SPLIT_RATIO):
                ambiguous = ambiguous or list(subset)
    if ambiguous and not best:
        raise _create_ambiguity_error(table, ambiguous)
    return best


def _is_flag(table: Table, name: str) -> bool:
    return bool(table.sample_cells(name).str.fullmatch(r"[01](\.0)?|true|false").all())


def _measure_regularity(series_index: Integers, times: Timestamps) -> tuple[float, float]:
    """Return the fraction of gaps that equal their series' median gap, and the median gap."""
    gaps = pd.Series(times).groupby(series_index).diff()
    medians = gaps.groupby(series_index).transform("median")
    is_regular = ((gaps - medians).abs() <= 0.1 * medians) & (medians > 0)
    return float(is_regular.sum() / max(gaps.count(), 1)), float(gaps.median())


def _is_calendar_cycle(gap: float, value_count: float, timestamps: Timestamps) -> bool:
    """Whether values that recur after `gap` may name hours, weekdays or months in any language."""
    days = gap / 86_400e6 if timestamps.dtype.kind == "M" else 0
    return value_count >= 4 and any(abs(days / cycle - 1) < 0.01 for cycle in _CALENDAR_CYCLE_DAYS)


def _select_unaligned_ids(table: Table, labels: Columns, timestamps: Timestamps) -> list[str]:
    """Return the ids of irregular readings that never share a timestamp."""
    if not labels:
        return []
    order = np.argsort(timestamps)
    rows = order[:_MAX_REGULARITY_ROWS]
    times, merged = timestamps[rows].astype(float), np.zeros_like(rows)
    regular_fraction = _measure_regularity(merged, times)[0]
    for name, codes in labels.items():
        is_attribute = (  # Such as a `weather_code` that recurs within one regular series.
            regular_fraction >= _MIN_REGULAR_FRACTION
            and codes.max() > 0
            and not _is_sorted(pd.factorize(codes[order])[0])
            and not re.search(rf"^(id|key)$|\b({_ENTITY_WORDS})\b", split_name_words(name))
        )
        if has_id_name(name) and not is_attribute and len(codes) >= 2 * (codes.max() + 1):
            return [name]
    for name, codes in labels.items():
        is_alternating = np.count_nonzero(np.diff(codes[rows])) > 0.2 * len(rows)
        if (
            (regular_fraction < 0.5 or has_id_name(name))
            and is_alternating
            and _has_long_groups(codes)
            and measure_roughness_ratio(table, rows, merged, codes[rows], (name,)) < _SPLIT_RATIO
        ):
            raise _create_ambiguity_error(table, [name])
    return []


def _select_transaction_ids(table: Table, labels: Columns) -> list[str]:
    """Return the ids of transactions, which only a column's name can settle."""
    names = [name for name in labels if not re.match(_TRANSACTION_NAMES, split_name_words(name))]
    if named := [
        name
        for name in names
        if has_id_name(name) and not re.fullmatch(_ATTRIBUTE_NAMES, split_name_words(name))
    ]:
        return named
    if varying := [name for name in names if labels[name].max()]:
        raise _create_ambiguity_error(table, varying)
    return []


def _create_ambiguity_error(table: Table, names: list[str]) -> DataError:
    return DataError(
        f"Should {table.source} be split into a series for each {format_list(names)}? Pass "
        f"--id-column {names[0]!r}, or --id-column none for one series."
    )


def _has_long_groups(codes: Integers) -> bool:
    return bool(len(codes) >= _MIN_SERIES_ROWS * (codes.max() + 1))


def _is_sorted(codes: Integers) -> bool:
    """Whether there are several values, and the rows of each are contiguous."""
    return bool(0 < np.count_nonzero(np.diff(codes)) == codes.max())
