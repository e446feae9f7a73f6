"""Number the series that id columns identify, and match different spellings of one id."""

import re
import string
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

import numpy as np
import pandas as pd

from heedful.data.ragged import Floats, Integers
from heedful.data.tables.table import TEXT, Table
from heedful.data.time.time_columns import Timestamps, is_calendar
from heedful.errors import DataError

_MAX_COMPARED_COLUMNS = 8
_MAX_Z_SCORE = 4.5  # Two spellings of one series exceed this once in 150,000 comparisons.


def number_series(
    table: Table, names: list[str], timestamps: Timestamps | None
) -> tuple[pd.DataFrame, Integers]:
    """Return a row of ids for each series, in natural order, and the series index of each row."""
    series_index = np.zeros(len(table.frame), dtype=np.int64)
    if not names:
        return pd.DataFrame(index=range(1)), series_index
    labels = {name: _factorize_labels(table, name) for name in names}
    for name, (codes, distinct) in labels.items():
        others = [labels[other][0] for other in names if other != name]
        codes = _merge_spellings(table, name, codes, distinct, others, timestamps)
        labels[name] = codes, distinct
        series_index = series_index * len(distinct) + codes
        if series_index.max() >= len(series_index) or not np.bincount(series_index).all():
            series_index = pd.factorize(series_index, sort=True)[0]  # Close gaps in the numbering.
    example = np.empty(series_index.max() + 1, dtype=np.int64)
    example[series_index] = np.arange(len(series_index))
    keys = {name: distinct[codes[example]] for name, (codes, distinct) in labels.items()}
    return pd.DataFrame(keys), series_index


def combine_codes(columns: Sequence[Integers], row_count: int = 0) -> Integers:
    """Return a code for each combination of `columns`, or `row_count` zeros if there are none."""
    combined = columns[0] if columns else np.zeros(row_count, dtype=np.int64)
    for codes in columns[1:]:
        is_constant = not combined.any()
        combined = codes if is_constant else pd.factorize(combined * (codes.max() + 1) + codes)[0]
    return combined


def normalize_label(label: str) -> str:
    """Remove differences of letter case, character width, spacing and a trailing `.0`."""
    label = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).strip(" .")
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)


def measure_roughness_ratio(
    table: Table, rows: Integers, merged: Integers, split: Integers, exclude: Container[str]
) -> float:
    """Return the mean absolute change within `split` groups, over that within `merged` groups.

    `rows` are in time order. The result is the lowest ratio of any measurement: about 1 or more if
    the `split` groups are one series, and near 0 if they are series of different levels.
    """
    ratios = [np.inf]
    for values in _read_measurements(table, rows, exclude):
        column = pd.Series(values)
        within, across = (column.groupby(groups).diff().abs().mean() for groups in (split, merged))
        if within > 0 and across > 0:  # A column that is constant in each group is another label.
            ratios.append(within / across)
    return float(min(ratios))


def _read_measurements(table: Table, rows: Integers, exclude: Container[str]) -> Iterator[Floats]:
    """Yield the leading numeric columns at `rows`. A column that cannot be parsed is skipped."""
    names = (name for name in table.names if name not in exclude and table.is_numeric(name))
    for _, name in zip(range(_MAX_COMPARED_COLUMNS), names, strict=False):
        if is_calendar(table, name):
            continue
        note_count = len(table.notes)
        try:
            values = table.numbers(name)[rows]
        except DataError:  # Reported later, if the column is used.
            continue
        finally:
            del table.notes[note_count:]
        yield values


def _factorize_labels(table: Table, name: str) -> tuple[Integers, pd.Index]:
    """Return codes into naturally sorted labels. `007`, `7` and `NA` are three labels."""
    column = table.frame[name]
    differs = pd.Series(column.array[1:]).ne(pd.Series(column.array[:-1]))
    run_starts = np.flatnonzero(np.append(True, differs.to_numpy(dtype=bool, na_value=True)))
    codes, distinct = column.iloc[run_starts].factorize()
    codes = codes.repeat(np.diff(run_starts, append=len(column)))
    text = [unicodedata.normalize("NFC", str(label)).strip() for label in distinct.tolist()]
    if (blank := np.array([*(not label for label in text), True])[codes]).any():
        raise DataError(
            f"{table.describe_cell(name, blank.argmax())} is empty, so "
            "the row is in no series. Fill it in."
        )
    if distinct.dtype == TEXT:
        distinct = pd.Index(text, dtype=TEXT)
    order = sorted(range(len(text)), key=lambda code: _get_natural_sort_key(text[code]))
    return np.argsort(order)[codes], pd.Index(distinct[order])


def _merge_spellings(
    table: Table,
    name: str,
    codes: Integers,
    distinct: pd.Index,
    other_ids: list[Integers],
    timestamps: Timestamps | None,
) -> Integers:
    """Give `north` the code of `North`, unless the data shows that they are two series."""
    text, variants = [str(label) for label in distinct.tolist()], defaultdict(list)
    for code, label in enumerate(text):
        variants[normalize_label(label)].append(code)
    for spellings in (spellings for spellings in variants.values() if len(spellings) > 1):
        rows = {code: np.flatnonzero(codes == code) for code in spellings}
        main = max(spellings, key=lambda code: len(rows[code]))
        for other in (code for code in spellings if code != main):
            if text[other] != text[main]:
                is_opaque = not (_has_plain_case(text[other]) or _has_plain_case(text[main]))
                if (
                    timestamps is None
                    or is_opaque
                    or _are_two_series(table, name, rows[main], rows[other], other_ids, timestamps)
                ):
                    continue
                table.notes.append(f"In {name!r}, {text[other]!r} is read as {text[main]!r}.")
            codes[rows[other]] = main
    return codes


def _has_plain_case(label: str) -> bool:
    """Whether `label` is cased as a typed word is, and not as a generated id such as `aB3x`."""
    return label in (label.lower(), label.upper(), string.capwords(label), label.capitalize())


def _are_two_series(
    table: Table,
    name: str,
    first_rows: Integers,
    second_rows: Integers,
    other_ids: list[Integers],
    timestamps: Timestamps,
) -> bool:
    """Whether two sets of rows share timestamps, or differ in level over the same time range."""
    rows = np.concatenate([first_rows, second_rows])
    times, is_second = timestamps[rows], np.arange(len(rows)) >= len(first_rows)
    groups = combine_codes([codes[rows] for codes in other_ids], len(rows))
    slots = pd.Series(combine_codes([groups, pd.factorize(times)[0]]))
    is_transactions = slots[~is_second].duplicated().mean() > 0.1
    if not is_transactions and slots[is_second].isin(slots[~is_second]).any():
        return True
    start = max(times[is_second].min(), times[~is_second].min())
    overlaps = (times >= start) & (times <= min(times[is_second].max(), times[~is_second].max()))
    for values in _read_measurements(table, rows[overlaps], exclude=(name,)):
        ranks = pd.Series(values).groupby(groups[overlaps]).rank(pct=True)
        by_spelling = ranks.groupby(is_second[overlaps])
        if by_spelling.ngroups == 2 and by_spelling.count().all():  # A Mann-Whitney U test.
            error = ranks.std() * np.sqrt((1 / by_spelling.count()).sum())
            if np.ptp(by_spelling.mean().to_numpy()) > _MAX_Z_SCORE * error:
                return True
    return False


def _get_natural_sort_key(label: str) -> list[tuple[str, int, str]]:
    """Return a key that sorts H2 before H10."""
    chunks = re.findall(r"(\D*)(\d{0,18})", label)
    return [(letters, int(digits or -1), digits) for letters, digits in chunks]
