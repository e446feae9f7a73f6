"""Inference of whether a column is numeric, categorical, or unusable by a tabular model."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.stats import chi2_contingency, kruskal

from heedful.data.ragged import Floats
from heedful.data.records.extraction import get_exclusion_reason
from heedful.data.tables import column_names, integer_columns
from heedful.data.tables.numbers import has_significant_zeros
from heedful.data.tables.privacy import is_personal
from heedful.data.tables.table import Names, Table
from heedful.errors import DataError, OptionError

NUMBERS, CATEGORIES = "numbers", "categories"  # any other kind is a reason to pass a column through
UNREAD, FREE_TEXT, PERSONAL, IDENTIFIER = (
    "lists or binary cells",
    "free text or ids",
    "names or ids",
    "an id",
)
_SAMPLE_SIZE = 2000
_MAX_COMPARED_COLUMNS = 30  # that a column is tested against
_MAX_COMPARED_CATEGORIES = 20  # in a contingency table
_SIGNIFICANCE = 1e-4  # for each of the compared columns
_MIN_TEXT_WORDS, _BYTES_PER_WORD = 4, 6  # means. Chinese and Japanese have no spaces
_MAX_SENTENCE_CATEGORIES = 20  # such as the answers to a survey question
_MIN_IDENTIFIER = 1000
_MAX_NUMBERED_GROUPS = 20  # `line no` with no more values holds categories
_CODE_DIGITS = r"0\d+|\+\d{8,}|\d{16,}"
_WIDTH_VARIANTS = "[\uff00-\uffef\u3000\xa0\u202f]+|  +"  # full and half widths, and other spaces
_ALLELE_PAIRS = "(" + "|".join(letter * 2 for letter in "abcdefghijklmnopqrstuvwxyz") + ")+"


@dataclass(frozen=True, kw_only=True)
class KindOptions:
    """The user's options for the column kinds. A value of None is inferred."""

    categories: Names = None
    numbers: Names = None
    case_sensitive: bool | None = None
    prefers_identifiers: bool = False  # for a job that would rewrite an id that is read as numbers

    def resolve(self, table: Table) -> dict[str, str]:
        """Return the kind of each column that an option names."""
        numbers = table.resolve_columns(self.numbers, "--numbers")
        categories = table.resolve_columns(self.categories, "--categories")
        if both := [name for name in numbers if name in categories]:
            raise OptionError(f"{both[0]!r} is in both --numbers and --categories. Remove one.")
        return dict.fromkeys(numbers, NUMBERS) | dict.fromkeys(categories, CATEGORIES)


class KindInference:
    """Infers the kinds of a table's columns from a sample of its rows.

    `names` are the columns that may be compared with each other: no ignored one is among them.
    """

    def __init__(
        self,
        table: Table,
        names: Sequence[str],
        is_log: bool = False,
        prefers_identifiers: bool = False,
    ) -> None:
        self._table, self._names, self._is_log = table, names, is_log
        self._prefers_identifiers = prefers_identifiers

    def infer_kind(self, name: str) -> str:
        """Return `NUMBERS`, `CATEGORIES`, or the reason for which the column passes through."""
        table = self._table
        if name in table.originals or name in table.indexes:
            return UNREAD if name in table.originals else "the index"
        if (reason := get_exclusion_reason(table, name, None)) not in (None, "text", "calendar"):
            return str(reason)
        dtype, cells = table.frame[name].dtype, table.sample_cells(name)
        if pd.api.types.is_bool_dtype(dtype) or dtype.kind == "m":
            return NUMBERS
        is_text = isinstance(dtype, pd.CategoricalDtype) or not table.is_numeric(name)
        is_version = cells.nunique() <= min(
            _MAX_NUMBERED_GROUPS, len(cells) / 4
        ) and has_significant_zeros(cells)
        is_decimal_code = (
            column_names.has_code_name(name) and cells.str.contains(r"\.0*[1-9]").any()
        )
        if not (
            is_text or is_version or is_decimal_code or cells.str.fullmatch(_CODE_DIGITS).any()
        ):
            is_integer = reason is None and cells.str.fullmatch(r"\+?[\d ]+(\.0)?").mean() > 0.5
            is_integer = is_integer or column_names.has_identifier_name(name)  # even as 1,234,567
            if (kind := self._infer_integer_kind(name) if is_integer else NUMBERS) != CATEGORIES:
                return kind
        distinct_count = cells.nunique()
        if distinct_count > max(len(cells) / 2, 5) or has_sentences(table, name):
            return FREE_TEXT
        return PERSONAL if is_personal(name, _read_known_labels(self._sample, name)) else CATEGORIES

    def is_case_sensitive(self, name: str) -> bool:
        """Return whether categories that differ only in letter case appear to be distinct."""
        labels = read_spellings(self._table, name)
        distinct = labels.dropna().drop_duplicates()
        if not len(variants := distinct[distinct.str.lower().duplicated(keep=False)]):
            return False
        lower = variants.str.lower()
        styles = (lower, lower.str.upper(), lower.str.title(), lower.str.capitalize())
        is_irregular = ~np.any([(variants == style).to_numpy(bool) for style in styles], axis=0)
        is_symbol = (lower.str.len() <= 3).to_numpy(bool)  # mW and MW, unlike McLean and MCLEAN
        return bool(
            (is_irregular & is_symbol).any()
            or lower.str.fullmatch(_ALLELE_PAIRS).any()
            or read_categories(self._table, name, False).nunique() == 1
            or any(p_value < _SIGNIFICANCE for p_value in self._compare_spellings(name))
        )

    def _infer_integer_kind(self, name: str) -> str:
        column = self._read_numbers(name)
        values = column.dropna().to_numpy()
        if not integer_columns.is_integer(values) or values.min() < 0:
            return NUMBERS
        distinct_count, is_numbered = len(np.unique(values)), column_names.has_numbering_name(name)
        if distinct_count <= 2 and values.max() < _MIN_IDENTIFIER:  # a flag
            return NUMBERS
        is_long = np.median(values) >= _MIN_IDENTIFIER and not integer_columns.are_round(values)
        if is_numbered or (is_long and self._is_named_identifier(column, values)):
            return IDENTIFIER if is_long or distinct_count > _MAX_NUMBERED_GROUPS else CATEGORIES
        is_repeated = 2 * distinct_count <= len(values)
        if column_names.has_code_name(name) or (
            is_repeated and column_names.has_category_name(name)
        ):
            return CATEGORIES
        if column_names.has_quantity_name(name):
            return NUMBERS
        is_identifier = self._has_identifiers(column, values)
        if is_identifier and integer_columns.are_long_identifiers(values):
            return IDENTIFIER
        if integer_columns.may_be_codes(values) and not self._is_personal_attribute(column):
            is_code = integer_columns.are_long_codes(values) or not self._is_ordinal(column)
            return CATEGORIES if is_code else NUMBERS
        return IDENTIFIER if is_identifier else NUMBERS

    def _is_named_identifier(self, column: pd.Series, values: Floats) -> bool:
        """`Reynolds number` is no id: it follows another column, and is not uniform."""
        return column_names.has_identifier_name(str(column.name)) and (
            integer_columns.are_long_identifiers(values)
            or integer_columns.is_uniform(np.unique(values))
            or not self._is_ordinal(column)
        )

    def _has_identifiers(self, column: pd.Series, values: Floats) -> bool:
        if not integer_columns.may_be_identifiers(values):
            return False
        is_key = integer_columns.are_long_identifiers(values) or integer_columns.are_random_keys(
            values, self._prefers_identifiers and not self._is_log
        )
        if self._is_log:  # a reading may be long, or rise like a key, but then it is autocorrelated
            is_key = is_key and integer_columns.is_unordered(values)
        elif integer_columns.is_sort_key(values):
            return True
        return is_key and not self._is_ordinal(column) and not self._is_personal_attribute(column)

    def _is_personal_attribute(self, column: pd.Series) -> bool:
        """Whether `column` repeats only because people do, as a salary does on monthly rows."""
        for name in self._names[:_MAX_COMPARED_COLUMNS]:
            if name == column.name or name in self._table.originals:
                continue
            labels = _read_known_labels(self._sample, name)
            if (
                column.nunique() >= 0.9 * labels.nunique() > 0
                and is_personal(name, labels)
                and column[labels.index].groupby(labels).nunique().max() == 1
            ):
                return True
        return False

    def _is_ordinal(self, column: pd.Series) -> bool:
        others = self._numbers.drop(columns=column.name, errors="ignore")
        return integer_columns.is_ordinal(column, others)

    def _compare_spellings(self, name: str) -> Iterator[float]:
        """Yield p-values for other columns having one distribution across a value's spellings."""
        labels = _read_known_labels(self._sample, name)
        others = [other for other in self._names[:_MAX_COMPARED_COLUMNS] if other != name]
        groups = [rows for _, rows in labels.groupby(labels.str.lower()) if rows.nunique() > 1]
        for rows in sorted(groups, key=len, reverse=True)[:3]:
            for other in others:
                if other in self._numbers:
                    values = self._numbers.loc[rows.index, other].dropna()
                    samples = [sample for _, sample in values.groupby(rows)]
                    if len(samples) > 1 and values.nunique() > 1:
                        yield kruskal(*samples).pvalue
                elif other not in self._table.originals:
                    counts = pd.crosstab(rows, self._sample.read_feature(other, True)[rows.index])
                    counts = counts.loc[counts.sum(axis=1) >= 5]
                    counts = counts.loc[:, counts.sum() > 0]
                    if min(counts.shape) > 1 and counts.shape[1] <= _MAX_COMPARED_CATEGORIES:
                        yield chi2_contingency(counts).pvalue

    def _read_numbers(self, name: str) -> pd.Series:
        """Return the sampled column as floats, or all NaN if a cell is not a number.

        The error is raised later, when the whole column is read.
        """
        with suppress(DataError):
            return self._sample.read_feature(name, False).rename(name)
        return pd.Series(np.nan, self._sample.frame.index, name=name)

    @cached_property
    def _sample(self) -> Table:
        frame = self._table.frame
        indices = np.random.default_rng(0).permutation(len(frame))[:_SAMPLE_SIZE]
        return replace(self._table, frame=frame.iloc[np.sort(indices)], notes=[])

    @cached_property
    def _numbers(self) -> pd.DataFrame:
        names = [n for n in self._names[:_MAX_COMPARED_COLUMNS] if self._table.is_numeric(n)]
        return pd.DataFrame(
            {name: self._read_numbers(name) for name in names}, self._sample.frame.index
        )


def has_sentences(table: Table, name: str, min_words: int = _MIN_TEXT_WORDS) -> bool:
    """Whether a column has many distinct texts, of `min_words` words on average."""
    texts = table.sample_cells(name).drop_duplicates()
    return len(texts) > _MAX_SENTENCE_CATEGORIES and bool(
        texts.str.count(" ").mean() + 1 >= min_words
        or (texts.str.count(r"[^\x00-\x7f]") * 3).mean() >= min_words * _BYTES_PER_WORD
    )


def is_case_sensitive(table: Table, name: str) -> bool:
    return KindInference(table, table.names).is_case_sensitive(name)


def read_spellings(table: Table, name: str) -> pd.Series:
    """A column's categories. A code is the same whether it was stored as a float or not.

    Spellings that differ only in character width or in spaces become the most frequent of them.
    """
    labels = _strip_zero_fraction(table.read_labels(name))
    if not labels.str.contains(_WIDTH_VARIANTS).any():
        return labels
    distinct = labels.value_counts().index
    return match_widths(labels, distinct.tolist())


def match_widths(labels: pd.Series, known: Sequence[str]) -> pd.Series:
    """Replace each label with the first of `known` that differs at most in width or spaces."""
    by_key = {_fold_width(text): text for text in reversed(known)}
    matches = {text: by_key.get(_fold_width(text), text) for text in labels.dropna().unique()}
    return labels.map(matches).astype(labels.dtype)


def _fold_width(text: str) -> str:
    folded = re.sub(_WIDTH_VARIANTS, lambda match: unicodedata.normalize("NFKC", match[0]), text)
    return " ".join(folded.split())


def read_categories(table: Table, name: str, case_sensitive: bool) -> pd.Series:
    """Return `read_spellings`, lowercased unless `case_sensitive`, with NA for missing."""
    labels = read_spellings(table, name).mask(table.read_feature(name, as_text=True).isna())
    return labels if case_sensitive else labels.str.lower()


def _read_known_labels(table: Table, name: str) -> pd.Series:
    return read_categories(table, name, True).dropna()


def _strip_zero_fraction(text: pd.Series) -> pd.Series:
    if not text.str.endswith(".0").any():
        return text
    return text.str.replace(r"^(\d+)\.0$", r"\1", regex=True)
