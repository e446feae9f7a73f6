"""Parsing and formatting numbers with decimal commas, thousands separators, signs and units."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from heedful.data.ragged import Flags, Floats, Integers
from heedful.data.tables.notation import Notation, parse_notation

TEXT = pd.StringDtype("pyarrow")
MISSING_WORDS = (
    *("", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", ".", "..", "..."),
    *("na", "n/a", "n.a.", "nan", "nat", "null", "none", "<na>", "#n/a"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
# What statistical offices print for an unavailable or suppressed value. These mean missing only
# among numbers, because elsewhere `x` is an ordinary category.
PLACEHOLDER = (
    r":(?: ?@?[a-z]{1,3})?|[xf]|\*+|/|·|\.{4}|-{3,}|\\n|n\.[dev]\.|[(\[](?:[a-z]|na)[)\]]"
    r"|#[^ ]+[!?]|#n/?[vdb]|#+"  # spreadsheet errors in any language
)
_EMPTY, _NULL = pa.scalar("", pa.large_string()), pa.scalar(None, pa.large_string())
SAMPLE_ROWS = 1000  # are looked at to tell what a column holds
_PROBE_CELLS = 1000  # are cast first, because a cast that fails is slow for each cell
_MIN_UNIT_FRACTION = 0.9  # Below it, a column such as 500ml, 1L, 2kg holds categories.
_CURRENCY_OR_PERCENT = r"^([+-]?)[$€£¥₩₹] ?| ?[$€£¥₩₹%]$"
_APOSTROPHES = "'\N{RIGHT SINGLE QUOTATION MARK}"
_GROUP_MARKS = {".": f", {_APOSTROPHES}", ",": f". {_APOSTROPHES}"}
_FOOTNOTE = r"(\d)[⁰¹²³⁴-⁹⁽⁾]+$"  # NFKC would turn these superscripts into digits
_RESPELLINGS = (
    ("[\N{MINUS SIGN}\N{HYPHEN}-\N{EM DASH}]", "-"),
    (r"(\d)[.,]-+", r"\1"),  # 12,- is a price without cents
    (r"^([$€£¥₩₹]) *-$|^- *([$€£¥₩₹])$", r"\1\2 0"),  # Excel's accounting format for zero
    (r"(,\d\d) ?S$", r"\1 DR"),  # Soll
    (r"(,\d\d) ?H$", r"\1 CR"),  # Haben
    ("∞", "inf"),
)
_PARTS = (
    r"^(?P<before>(?:\D*[A-Za-z]\.)?\D*?)"
    rf"(?P<digits>[.,]?\d(?:[\d.,{_APOSTROPHES}]| \d)*(?:[eE][+-]?\d+)?|(?i:inf(?:inity)?)$)"
    r"(?P<after>.*)$"
)


def _build_grammar(point: str, groups: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{groups}]\d{{2,3}})*[{groups}]\d{{3}}"
    mantissa = rf"(?:{grouped}|\d+)(?:[{point}]\d*)?|[{point}]\d+"
    return rf"(?i:[+-]?(?:(?:{mantissa})(?:e[+-]?\d+)?|inf|infinity))"


_GRAMMARS = {point: _build_grammar(point, groups) for point, groups in _GROUP_MARKS.items()}
_ANY_NUMBER = re.compile("|".join(_GRAMMARS.values()))


@dataclass(frozen=True)
class NumberCells:
    """Text cells, each split into its digits and the notation around them."""

    digits: pd.Series  # empty where the cell is not a number
    notations: list[Notation | None]
    notation_indexes: Integers

    @classmethod
    def from_text(cls, text: pd.Series) -> Self:
        text = text.fillna("")
        if (match_cells(text, f"{_ANY_NUMBER.pattern}|") & ~match_cells(text, "[+-].*")).all():
            is_filled = np.asarray(text != "", np.int64)
            return cls(text, [None, parse_notation("", "")], is_filled)
        cells = pa.array(text)
        if not pc.all(pc.string_is_ascii(cells)).as_py():
            cells = pc.replace_substring_regex(cells, _FOOTNOTE, r"\1")
            cells = pa.array(pd.Series(cells, dtype=TEXT).str.normalize("NFKC"))
        cells = pc.utf8_trim_whitespace(cells)
        for pattern, replacement in _RESPELLINGS:
            if pc.any(pc.match_substring_regex(cells, pattern)).as_py():
                cells = pc.replace_substring_regex(cells, pattern, replacement)
        parts = pc.extract_regex(cells, _PARTS)
        before, digits, after = (
            pd.Series(pc.struct_field(parts, index), dtype=TEXT).fillna("") for index in range(3)
        )
        is_valid = match_cells(digits, _ANY_NUMBER.pattern)
        indexes, affixes = (before + "\0" + after).where(is_valid, "").factorize()
        notations = [parse_notation(*pair.split("\0", 1)) if pair else None for pair in affixes]
        has_notation = np.array([notation is not None for notation in notations], bool)[indexes]
        return cls(digits.where(has_notation, ""), notations, indexes)

    def select(self, predicate: Callable[[Notation], object]) -> Flags:
        """Return a mask of the cells that are numbers and whose notation satisfies `predicate`."""
        matches = [notation is not None and predicate(notation) for notation in self.notations]
        return np.asarray(np.array(list(map(bool, matches)), bool)[self.notation_indexes])

    def count_notations(self) -> Counter[Notation]:
        counts = np.bincount(self.notation_indexes, minlength=len(self.notations)).tolist()
        pairs = zip(self.notations, counts, strict=True)
        return Counter({notation: count for notation, count in pairs if notation})

    def is_mostly_numbers(self) -> bool:
        """Whether most cells are numbers of one unit. Censored cells count for neither side."""
        units: Counter[str] = Counter()
        for notation, count in self.count_notations().items():
            if notation.unit:
                units["currency" if notation.is_currency else notation.unit] += count
        is_number = self.select(lambda notation: notation.is_certain)
        is_uncertain = self.select(lambda notation: not notation.is_certain)
        if self.digits[is_uncertain].str.contains(r"\d[.,]\d").any():
            is_number |= is_uncertain
        if max(units.values(), default=0) < _MIN_UNIT_FRACTION * units.total():
            is_number &= self.select(lambda notation: not notation.unit)
        is_number = is_number[~self.select(lambda notation: notation.is_censored)]
        return 2 * int(is_number.sum()) > len(is_number)

    def parse(self, mark: str, negative_markers: Iterable[str] = ()) -> Floats:
        """Return the signed values, with NaN for each cell that is not a number under `mark`."""
        values = parse_numbers(self.digits, mark)
        is_negative = self.select(
            lambda notation: notation.is_negative or notation.marker in negative_markers
        )
        return np.where(is_negative, 0 - values, values)


def parse_plain_numbers(text: pd.Series) -> Floats | None:
    """Parse `text` as plain floats. Return None if any cell uses another notation."""
    cells = pa.array(text.array)
    cells = pc.if_else(pc.equal(cells, _EMPTY), _NULL, cells)
    with suppress(pa.ArrowInvalid):
        if len(cells) > _PROBE_CELLS:
            cells[:_PROBE_CELLS].cast(pa.float64())
        return np.array(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))
    return None


def convert_durations(column: pd.Series) -> pd.Series:
    return column.dt.total_seconds() if column.dtype.kind == "m" else column


def find_typed_numbers(column: pd.Series) -> Flags:
    """Return a mask of the cells that are number objects, which must not be parsed as text."""
    if column.dtype != object:
        return np.zeros(len(column), bool)
    is_number = [isinstance(cell, Real | Decimal) and not isinstance(cell, bool) for cell in column]
    return np.array(is_number, bool)


def take_sample(column: pd.Series) -> pd.Series:
    return column if len(column) <= SAMPLE_ROWS else column.iloc[_select_sample_rows(len(column))]


@lru_cache(maxsize=8)
def _select_sample_rows(rows: int) -> Integers:
    """Rows at uneven distances, so that the sample does not fall in step with a cycle."""
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, SAMPLE_ROWS), replace=False))


def match_cells(text: pd.Series, pattern: str) -> Flags:
    """Like `str.fullmatch`, which falls back to a Python loop for a pattern with inline flags."""
    matches = pc.match_substring_regex(pa.array(text), f"^(?:{pattern})$")
    return np.array(matches.fill_null(False).to_numpy(zero_copy_only=False))


def normalize_cells(text: pd.Series) -> pd.Series:
    """Normalize digits, signs, spaces and case, and remove any currency or percent sign."""
    text = text.fillna("").str.normalize("NFKC").str.strip().str.lower()
    text = text.str.replace("\N{MINUS SIGN}", "-").str.replace(
        r"^\((.*\d.*)\)$", r"-\1", regex=True
    )
    return text.str.replace(_CURRENCY_OR_PERCENT, r"\1", regex=True)


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number, without considering the rest of its column."""
    if _ANY_NUMBER.fullmatch(cell):
        return True
    cell = unicodedata.normalize("NFKC", cell).strip()
    for pattern, replacement in _RESPELLINGS:
        cell = re.sub(pattern, replacement, cell)
    if not (parts := re.match(_PARTS, cell)) or not _ANY_NUMBER.fullmatch(parts["digits"]):
        return False
    notation = parse_notation(parts["before"], parts["after"])
    return notation is not None and notation.is_known_unit


def has_significant_zeros(cells: pd.Series) -> bool:
    """Whether trailing zeros tell cells apart, as in the versions 1.10 and 1.2."""
    if not cells.str.fullmatch(r"\d+\.\d+0").any() or not cells.str.fullmatch(r"[\d.]*").all():
        return False
    fractions = cells.str.extract(r"\.(\d+)$")[0].dropna()
    lengths = fractions.str.len()
    return bool((fractions.str.endswith("0") & (lengths > lengths.min())).any())


def infer_decimal_mark(columns: Iterable[pd.Series]) -> str | None:
    """Return the decimal mark under which more cells parse, or None for a tie."""
    point_margin = sum(
        int(_match_number_grammar(cells, ".").sum() - _match_number_grammar(cells, ",").sum())
        for cells in columns
    )
    return None if point_margin == 0 else "." if point_margin > 0 else ","


def parse_numbers(cells: pd.Series, mark: str) -> Floats:
    """Parse `cells` with the decimal `mark`, with NaN for each cell that is not a number."""
    digits = cells.where(_match_number_grammar(cells, mark)).str.replace(
        f"[{_GROUP_MARKS[mark]}]", "", regex=True
    )
    numbers = pa.array(digits.str.replace(",", ".")).cast(pa.float64())
    return np.array(numbers.to_numpy(zero_copy_only=False))


def format_numbers(
    values: Floats,
    decimals: int | None,
    examples: NumberCells,
    mark: str,
    negative_markers: Iterable[str],
) -> pd.Series:
    """Write `values` with the decimal mark, grouping, unit and signs of the cells in `examples`."""
    affixes: dict[bool, tuple[str, str]] = {}
    for notation, _ in examples.count_notations().most_common():
        if not (notation.is_censored or notation.is_flagged):
            is_negative = notation.is_negative or notation.marker in negative_markers
            affixes.setdefault(is_negative, (notation.before, notation.after))
    positive = affixes.get(False) or tuple(
        re.sub(r"(?i)[-()<>△▲▽▼]| ?\b[cd]r\b\.?", "", affix)
        for affix in affixes.get(True, ("", ""))
    )
    negative = affixes.get(True) or ("-" + positive[0].removeprefix("+"), positive[1])
    digits = examples.digits[examples.digits != ""]
    group_match = re.search(f"[{_GROUP_MARKS[mark]}]", "".join(digits.tolist()))
    min_decimals = min((len(cell.partition(mark)[2]) for cell in digits.tolist()), default=0)

    specification = "," * bool(group_match) + ("" if decimals is None else f".{decimals}f")
    text = pd.Series(
        [format(value, specification) for value in np.abs(values).tolist()], dtype=TEXT
    )
    if decimals is None or decimals > min_decimals:
        has_zeros = text.str.endswith("0")
        zeros = rf"(\.\d{{{min_decimals}}}\d*?)0+$"
        text[has_zeros] = (
            text[has_zeros].str.replace(zeros, r"\1", regex=True).str.removesuffix(".")
        )
    if group_match or mark != ".":  # through `_`, as the two marks may swap
        text = text.str.replace(",", "_").str.replace(".", mark)
        text = text.str.replace("_", group_match[0] if group_match else "")
    below_zero = values < 0
    result = positive[0] + text + positive[1] if any(positive) else text
    return result.mask(below_zero, negative[0] + text + negative[1]) if below_zero.any() else result


def _match_number_grammar(cells: pd.Series, mark: str) -> Flags:
    return match_cells(cells, _GRAMMARS[mark])
