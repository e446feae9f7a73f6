"""Rows below the header that are not data: units, totals, repeated headers and footers."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from heedful.data.io.grid import Grid, get_cell_kind
from heedful.data.ragged import Floats, Integers
from heedful.data.tables.notation import parse_notation
from heedful.data.tables.numbers import (
    PLACEHOLDER,
    NumberCells,
    infer_decimal_mark,
    match_cells,
    parse_plain_numbers,
)

_SAMPLE_ROWS = 20  # are enough to tell the kind of a column
_SAMPLE_CELLS = 20_000  # Fewer rows of a very wide table are sampled.
_MAX_FOOTER_ROWS = 200
_MAX_UNIT_ROWS = 12  # Some portals list a series' code, unit and release date below its name.
_MAX_GRAND_TOTALS = 3  # The last rows may hold a total and a mean of all the others.
_LABEL_COLUMNS = 4  # The label of a total is in one of the first columns.
_MAX_SUMMED_COLUMNS = 30
# In rounding errors: a sum this large, or a mean of values this varied, hardly agrees by chance.
_PRECISE_SUM, _PRECISE_MEAN = 1000, 50
_NOTE = re.compile(
    r"(?i)[(\N{FULLWIDTH LEFT PARENTHESIS}]?"
    r"(?:(?:data )?sources?|(?:foot)?notes?|legend|quellen?|fuentes?|fonte|bron|stand|remarks?"
    r"|자료|출처|주|단위|資料|出典|注|来源|资料来源)"
    r"\s?\d?\s*[:)\N{FULLWIDTH COLON}\N{FULLWIDTH RIGHT PARENTHESIS}]"
    r"|©|※|\*+\s*\w|#\s|_{3}|copyright\b|data (?:from|extracted)\b|last updated?\b"
    r"|(?:generated|exported|downloaded|printed) (?:on|at|by|from)\b|end of (?:report|file)"
    r"|\(\d+ rows?( affected)?\)"
)
_RULE = re.compile(r"[-=+]+|(?::?-{3,}:?)+")
_TOTAL_WORD = (
    r"(?:grand |sub-? ?|sous-)?tota(?:l|ls|le|al|ux)(?: général| general| geral)?|sum|summa|suma"
    r"|(?:zwischen|gesamt)?summe|(?:ins)?gesamt(?:ergebnis)?|razem|ogółem|celkem|toplam|итого|всего"
    r"|yhteensä|i alt|ensemble|all|overall|world|average|mean|(?:합|총|소|총합)? *계|전체|전국|평균"
    r"|[合総总總小]?[計计]|総数|全国|平均"
)
_TOTAL_LABEL = rf"(?i)\s*(?:(?:{_TOTAL_WORD})(?:[ :(].*)?|.* (?:(?:sub)?total|소계|합계|요약):?\s*)"
# These are names too, so they count only in a column of dates or numbers.
_SUMMARY_LABEL = (
    r"(?i)\s*(?:(?:max|min)(?:imum|\.)?|median|count|std\.? ?(?:dev)?|ytd|trailer):?\s*"
)


def find_footer(grid: Grid, body: Integers, has_sentences: bool) -> int:
    """Return the index in `body` of the first row of trailing notes, or `len(body)`."""
    if len(body) < 2:
        return len(body)
    kinds = ["word"] * grid.cells.shape[1] if has_sentences else _infer_column_kinds(grid, body)
    start = len(body)
    for index in range(len(body) - 1, max(0, len(body) - _MAX_FOOTER_ROWS), -1):
        cells = grid.get_rows([body[index]])[0]
        filled = [(cell, kind) for cell, kind in zip(cells, kinds, strict=True) if cell]
        (first, first_kind), is_set_off = filled[0], body[index] > body[index - 1] + 1
        has_marker, is_lone = bool(_NOTE.match(first)), len(filled) == 1
        if set(kinds) == {"word"}:  # any text may be data here
            if not is_lone:
                break
            start = index if has_marker and is_set_off else start
            continue
        values = [get_cell_kind(cell) == kind for cell, kind in filled if kind != "word"]
        is_caption = len(filled) == 2 and first.endswith(":")
        is_footnote = len(filled) == 2 and values[-1:] == [False] and _is_sentence(filled[1][0])
        if any(values) and not (is_caption or is_footnote or (has_marker and not all(values))):
            break
        is_stray = is_lone and len(kinds) > 1 and first_kind != "word" == get_cell_kind(first)
        if has_marker or is_stray or (is_set_off and (is_footnote or _is_sentence(first))):
            start = index
    return start


def _is_sentence(cell: str) -> bool:
    return get_cell_kind(cell) == "word" and (":" in cell or len(cell.split()) > 3)


def find_non_data_rows(grid: Grid, body: Integers, header: list[str] | None) -> dict[str, Integers]:
    """Return the positions of the rows of `body` that are not data, by their description."""
    if len(body) < 3:
        return {}
    kinds = _infer_column_kinds(grid, body)
    if "number" not in kinds:
        return {}
    unit_rows = repeated_headers = body[:0]
    if header:
        repeated_headers = _find_repeated_headers(grid, body, header)
        body = body[~np.isin(body, repeated_headers)]
        unit_rows = body[: _count_unit_rows(grid.get_rows(body[:_MAX_UNIT_ROWS]), kinds)]
    return {
        "units or other metadata": unit_rows,
        "a copy of the header": repeated_headers,
        "totals": _find_totals(grid, body[len(unit_rows) :], kinds),
    }


def _infer_column_kinds(grid: Grid, body: Integers) -> list[str]:
    """Return the most frequent kind of cell in each column, among the fuller rows of `body`."""
    rows = body[np.unique(np.linspace(0, len(body) - 1, 5 * _SAMPLE_ROWS).astype(int))]
    counts = grid.filled[rows].sum(1)
    rows = rows[2 * counts > counts.max()]
    row_count = np.clip(_SAMPLE_CELLS // grid.cells.shape[1], 3, _SAMPLE_ROWS)
    kinds = []
    for cells in zip(*grid.get_rows(rows[:: len(rows) // row_count + 1]), strict=True):
        counter = Counter(filter(None, map(get_cell_kind, cells)))
        kinds.append(max(counter, key=counter.__getitem__, default="word"))
    return kinds


def _find_repeated_headers(grid: Grid, body: Integers, header: list[str]) -> Integers:
    column = max(index for index, name in enumerate(header) if name)
    rows = body[grid.cells.iloc[:, column].eq(header[column]).to_numpy(dtype=bool)[body]]
    return rows[np.array([cells == header for cells in grid.get_rows(rows)], bool)]


def _count_unit_rows(rows: list[list[str]], kinds: list[str]) -> int:
    """Count the leading `rows` that have words, and no values, in the columns of numbers."""
    for count, cells in enumerate(rows):
        pairs = [(cell, kind) for cell, kind in zip(cells, kinds, strict=True) if kind != "word"]
        if any(get_cell_kind(cell) in ("number", kind) for cell, kind in pairs):
            return count
        if _RULE.fullmatch("".join(cells)) and not count:  # no units, or a line under the header
            continue
        words = [
            cell
            for cell, _ in pairs
            if get_cell_kind(cell) and not re.fullmatch(PLACEHOLDER, cell.lower())
        ]
        is_only_cell = len(words) == sum(map(bool, map(get_cell_kind, cells))) and len(cells) > 1
        if not words or not (len(words) > 1 or is_only_cell or _is_unit(words[0])):
            return count
    return len(rows)


def _is_unit(cell: str) -> bool:
    notation = parse_notation("", f" {cell}")
    return cell[0] in "([" or bool(notation and notation.is_known_unit and notation.unit)


def _find_totals(grid: Grid, body: Integers, kinds: list[str]) -> Integers:
    """Return the rows that are labelled as totals and whose sums or means agree.

    A label in a column of dates or numbers needs no agreement. The last row may have an unknown or
    empty label. Rows with a date of their own belong to a series named Total, and stay.
    """
    if len(body) < 3:
        return body[:0]
    has_label, is_misplaced = np.zeros((2, len(body)), bool)
    for column, kind in enumerate(kinds[:_LABEL_COLUMNS]):
        if kind != "number" or column == 0:
            pattern = _TOTAL_LABEL if kind == "word" else f"{_TOTAL_LABEL}|{_SUMMARY_LABEL}"
            matches = match_cells(grid.cells.iloc[:, column], pattern)[body]
            has_label |= matches
            is_misplaced |= matches & (kind != "word")
    if has_label.sum() > 1:
        for column in (index for index, kind in enumerate(kinds) if kind != "word"):
            cells = grid.get_column(column, body[has_label])
            if kinds[column] == "date" or cells.str.fullmatch(r"(19|20)\d\d").all():
                has_label[has_label] = cells.str.strip().eq("") | is_misplaced[has_label]
    label_column = grid.filled[body[0]].argmax()
    last_label = get_cell_kind(grid.get_rows(body[-1:])[0][label_column])
    is_last_unlabelled = last_label != kinds[label_column]
    if not has_label.any() and not is_last_unlabelled:
        return body[:0]

    columns = [index for index, kind in enumerate(kinds) if kind == "number"][-_MAX_SUMMED_COLUMNS:]
    parsed = [_parse_with_precision(grid.get_column(column, body)) for column in columns]
    values, precisions = np.column_stack([one[0] for one in parsed]), [one[1] for one in parsed]
    is_total = is_misplaced.copy()
    has_label[-1] |= is_last_unlabelled
    candidates = np.flatnonzero(has_label)
    edges = [-1, *candidates.tolist(), len(body)]
    all_parts = values[~has_label] if len(candidates) else values
    for previous, row, following in zip(edges, edges[1:], edges[2:], strict=False):
        groups = [values[previous + 1 : row], values[row + 1 : following]]
        if row == 0 or row >= len(body) - _MAX_GRAND_TOTALS:
            # Another label, such as World Bank, may belong to one of the parts.
            groups += [all_parts, values[:row] if row else values[1:]]
        is_labelled = row < len(body) - 1 or not is_last_unlabelled or bool(is_misplaced[row])
        is_total[row] |= any(
            _is_aggregate(values[row], parts, precisions, is_labelled) for parts in groups
        )
    return body[is_total]


def _parse_with_precision(text: pd.Series) -> tuple[Floats, float]:
    """Return a column's values, with NaN for words, and the unit of its last printed digit."""
    cells = NumberCells.from_text(text.iloc[:: len(text) // 1000 + 1])
    mark = infer_decimal_mark([cells.digits]) or "."
    decimals = max(len(cell.partition(mark)[2]) for cell in cells.digits)
    values = parse_plain_numbers(text) if mark == "." else None
    if values is None:
        values = NumberCells.from_text(text).parse(mark, ("cr", "△", "▲"))
    return np.where(np.abs(values) < 1e150, values, np.nan), 10.0**-decimals


def _is_aggregate(row: Floats, parts: Floats, precisions: list[float], is_labelled: bool) -> bool:
    """Whether most columns of `row` are the sums of `parts`.

    If the row `is_labelled` as a total, one precise sum is enough, and so are means throughout.
    """
    counts, sums = (~np.isnan(parts)).sum(0), np.nansum(parts, 0)
    is_testable = ~np.isnan(row) & ((np.abs(parts) > 0).sum(0) >= 2)
    if not is_testable.any():
        return False
    rounding = np.array(precisions) / 2 + 1e-9 * np.abs(sums)
    # Rounding errors add up like a random walk. Small integers are counts, and must be exact.
    tolerance = np.minimum(rounding * (1 + np.sqrt(counts)), rounding + 0.002 * np.abs(sums))
    is_sum = (np.abs(row - sums) <= tolerance)[is_testable]
    if 2 * is_sum.sum() > len(is_sum) or not is_labelled:
        return bool(2 * is_sum.sum() > len(is_sum))
    means = sums / counts.clip(1)
    deviations = np.nansum(np.abs(parts - means), 0) / counts.clip(1)
    is_mean = (np.abs(row - means) <= rounding)[is_testable]
    has_precise_sum = (is_sum & (np.abs(sums) > _PRECISE_SUM * rounding)[is_testable]).any()
    has_precise_mean = (deviations > _PRECISE_MEAN * rounding)[is_testable].any()
    return bool(has_precise_sum or (is_mean.all() and has_precise_mean))
