"""A table whose cells keep their input form until a column is requested as numbers or labels."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from heedful.data.ragged import Flags, Floats, Integers
from heedful.data.tables import numbers
from heedful.data.tables.number_checks import check_units, find_missing_codes, find_negative_markers
from heedful.data.tables.numbers import TEXT as TEXT
from heedful.data.tables.numbers import NumberCells
from heedful.errors import DataError, OptionError

Names = str | Iterable[str] | None
Codes = str | float | Iterable[str | float] | None
EMPTY_ROW = "an empty row"  # in notes
_NO_BREAK_SPACE = "[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
_MAX_MAGNITUDE = 1e150  # The square of a larger number overflows.


class ParsedColumn(NamedTuple):
    values: Floats  # NaN for missing and infinite cells
    is_censored: Flags
    infinite_signs: Integers


@dataclass
class Table:
    """A data frame with its source name and its parsing options.

    `frame` is indexed by the row numbers that the user sees, so that messages can cite them.
    """

    frame: pd.DataFrame
    source: str
    separator: str = ","
    decimal: str | None = None
    missing_values: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)  # warning messages for the user
    indexes: tuple[str, ...] = ()  # the columns that were a frame's index
    originals: dict[str, pd.Series] = field(default_factory=dict)  # columns converted to text
    negative: str | None = None  # which of "cr" and "dr" marks a negative amount
    excluded_rows: pd.DataFrame | None = None  # units, totals and empty rows, by row number
    is_delimited: bool = False  # whether the source has no types, so that all cells are text
    arrow_types: dict[str, pa.DataType] = field(default_factory=dict)
    keeps_outliers: bool = False  # whether a single 9999 is a value, for a job that looks for such

    def __post_init__(self) -> None:
        self._samples: dict[str, pd.Series] = {}
        self._holds_numbers: dict[str, bool] = {}
        if self.decimal not in (None, ".", ","):
            raise OptionError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        if self.negative not in (None, "cr", "dr"):
            raise OptionError(f"--negative must be cr or dr, not {self.negative!r}.")
        if not all(self.frame.shape):
            raise DataError(f"{self.source} has no rows of data.")
        if not self.frame.columns.is_unique:
            repeated = self.frame.columns[self.frame.columns.duplicated()]
            raise DataError(f"{self.source} has two columns named {repeated[0]!r}. Rename one.")

    def with_missing_values(self, codes: Codes) -> Table:
        """Return a copy in which `codes` also mean missing, with its own `notes` list."""
        codes = (
            str(codes).split(",")
            if isinstance(codes, str | Real)
            else ()
            if codes is None
            else codes
        )
        extra_codes = tuple(str(code) for code in codes)  # type: ignore[union-attr]
        return replace(
            self, missing_values=self.missing_values + extra_codes, notes=list(self.notes)
        )

    def with_blank_rows(self) -> Table:
        """Return a copy whose `frame` includes the empty rows that lie between rows of data."""
        if (excluded := self.excluded_rows) is None:
            return self
        is_blank = excluded.astype(TEXT).fillna("").map(str.strip).eq("").all(axis=1).to_numpy()
        is_blank = is_blank & (excluded.index < self.frame.index[-1])
        if not is_blank.any():
            return self
        frame = self.frame.reindex(self.frame.index.union(excluded.index[is_blank]))
        frame = frame.fillna("") if self.is_delimited else frame
        notes = [note for note in self.notes if not note.endswith(f"{EMPTY_ROW}, not data.")]
        return replace(self, frame=frame, excluded_rows=excluded[~is_blank], notes=notes)

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    def find_column(self, name: str) -> str | None:
        """Return the column that matches `name` in any letter case, or None."""
        if name in self.frame.columns:
            return name
        return self._names_by_folded_name.get(_fold_name(name))

    def match_column_case(self, names: Iterable[str]) -> Table:
        """Return the table with each column that matches one of `names` renamed to it.

        Matching ignores letter case.
        """
        renames = {
            column: name for name in names if (column := self.find_column(name)) not in (None, name)
        }
        return replace(self, frame=self.frame.rename(columns=renames)) if renames else self

    def resolve_columns(self, names: Names, option: str) -> list[str]:
        """Return the columns that `names` lists, or raise DataError that cites `option`.

        Commas separate names, unless the whole string is the name of a column.
        """
        columns = []
        for name in [names] if isinstance(names, str | int) else () if names is None else names:
            for part in (
                [str(name)] if self.find_column(str(name)) is not None else str(name).split(",")
            ):
                if (column := self.find_column(part)) is None:
                    raise DataError(
                        f"{option} names {part!r}, but {self.source} has no such column. "
                        f"It has {format_list(self.names, 12)}."
                    )
                columns.append(column)
        return list(dict.fromkeys(columns))

    def describe_cell(self, name: str, row_index: int | np.integer) -> str:
        """Return the file, column and row of a cell, for an error message."""
        return f"{self.source}, column {name!r}, row {self.frame.index[int(row_index)]}"

    def sample_cells(self, name: str) -> pd.Series:
        """Return a sample of the non-missing cells of column `name`, as normalized text."""
        if name not in self._samples:
            column = numbers.convert_durations(self.frame[name])
            for cells in (numbers.take_sample(column), column):
                text = cells if cells.dtype == TEXT else cells.astype(TEXT)
                if (
                    not self.missing_values
                    and (values := numbers.parse_plain_numbers(text)) is not None
                ):
                    text = text.iloc[np.flatnonzero(~np.isnan(values))].str.lower()
                else:
                    text = numbers.normalize_cells(text.dropna())
                    text = text[~self._find_missing_cells(text)]
                if len(text):
                    break
            self._samples[name] = text
        return self._samples[name]

    def is_numeric(self, name: str, include_booleans: bool = False) -> bool:
        """Return whether most non-missing cells of column `name` are numbers.

        `numbers` raises an error for the other cells. A boolean column counts only if
        `include_booleans`.
        """
        column = numbers.convert_durations(self.frame[name])
        if pd.api.types.is_numeric_dtype(column):
            return (include_booleans or not pd.api.types.is_bool_dtype(column)) and bool(
                column.notna().any()
            )
        if column.dtype == TEXT and not self.missing_values:
            values = numbers.parse_plain_numbers(numbers.take_sample(column))
            if values is not None and not np.isnan(values).all():
                return True
        if name not in self._holds_numbers:
            self._holds_numbers[name] = self._sample_number_cells(name).is_mostly_numbers()
        return self._holds_numbers[name]

    def numbers(self, name: str) -> Floats:
        """Return column `name` as floats, with NaN for missing and infinite cells.

        A censored cell such as `<0.5` is read as its limit, and a duration as seconds. Raise
        DataError if a cell is not a number.
        """
        return self._parse_column(name).values

    def get_blank_mask(self, name: str) -> Flags:
        """Return a mask of the gaps in a column of numbers. An infinite cell is not a gap."""
        parsed = self._parse_column(name)
        return np.asarray(np.isnan(parsed.values) & (parsed.infinite_signs == 0))

    def get_infinite_signs(self, name: str) -> Integers:
        """Return -1 or 1 for each infinite cell in a column of numbers, and 0 for the others."""
        return self._parse_column(name).infinite_signs

    def get_unusable_mask(self, name: str) -> Flags:
        """Return a mask of the censored and infinite cells, which a job must not rewrite."""
        parsed = self._parse_column(name)
        return np.asarray(parsed.is_censored | (parsed.infinite_signs != 0))

    def read_labels(self, name: str) -> pd.Series:
        """Return column `name` as text, NFC-normalized and stripped of outer whitespace."""
        codes, distinct = self.frame[name].factorize()
        text = pd.Series(distinct.astype(str), dtype=TEXT).str.normalize("NFC").str.strip()
        if text.str.contains(_NO_BREAK_SPACE).any():  # each label takes its first spelling
            text = text.groupby(text.str.replace(_NO_BREAK_SPACE, " ", regex=True)).transform(
                "first"
            )
        return pd.Series(text.array.take(codes, allow_fill=True), self.frame.index)

    def read_feature(self, name: str, as_text: bool) -> pd.Series:
        """Return column `name` as a model feature: floats, or lowercase text if `as_text`."""
        if not as_text:
            return pd.Series(self.numbers(name), self.frame.index)
        text = self.read_labels(name).str.lower()
        return text.mask(text.isin(["", "n/a", "#n/a", "?", "nan", "null", *self._missing_codes]))

    def format_numbers(self, name: str, values: Floats, decimals: int | None) -> pd.Series:
        """Format `values` as text, in the notation of the cells of column `name`."""
        examples = self._sample_number_cells(name)
        markers = find_negative_markers(examples, self.negative, self._describe_column(name))
        return numbers.format_numbers(
            values, decimals, examples, self.get_decimal_mark(name), markers
        )

    def get_decimal_mark(self, name: str) -> str:
        """Return the decimal mark of a column of text."""
        return self._infer_decimal_mark(name, self._sample_number_cells(name).digits)

    def _parse_column(self, name: str) -> ParsedColumn:
        column = numbers.convert_durations(self.frame[name])
        is_censored = np.zeros(len(column), bool)
        if self.frame[name].dtype.kind == "m":
            self._add_note(f"{self._describe_column(name)}: durations are read as seconds.")
        if pd.api.types.is_numeric_dtype(column):
            values = column.to_numpy(dtype=float, na_value=np.nan, copy=True)
        elif (is_typed := numbers.find_typed_numbers(column)).any():
            # Their magnitudes, with no decimal mark, take part in the check for mixed units.
            magnitudes = column[is_typed].astype(float).map("{:.0e}".format)
            text = column.mask(is_typed, magnitudes).astype(TEXT)
            values, is_censored = self._parse_text(name, text)
            values[is_typed] = column[is_typed].astype(float)
        else:
            values, is_censored = self._parse_text(name, column.astype(TEXT))
        if self.missing_values:
            values[np.isin(values, self._numeric_missing_codes)] = np.nan
        infinite_signs = np.zeros(len(values), np.int64)
        if (is_infinite := np.abs(values) > _MAX_MAGNITUDE).any():
            self._add_note(
                f"{self.describe_cell(name, is_infinite.argmax())} is "
                "infinite or nearly so. Such cells "
                f"({is_infinite.sum():,} in this column) are not used as numbers."
            )
            infinite_signs[is_infinite], values[is_infinite] = np.sign(values[is_infinite]), np.nan
        if "none" not in self.missing_values:
            is_code, notes = find_missing_codes(
                values, lambda mask: self._quote_cell(name, mask), self.keeps_outliers
            )
            values[is_code] = np.nan
            for note in notes:
                self._add_note(note)
        return ParsedColumn(values, is_censored, infinite_signs)

    def _parse_text(self, name: str, text: pd.Series) -> tuple[Floats, Flags]:
        """Return the values, and a mask of the censored cells. Distinct cells are parsed once."""
        points_are_decimal = self.decimal == "." or (not self.decimal and self.separator != ";")
        if points_are_decimal and (values := numbers.parse_plain_numbers(text)) is not None:
            return values, np.zeros(len(text), bool)
        indexes, distinct = text.fillna("").factorize()
        text = pd.Series(distinct, dtype=TEXT)
        cells = NumberCells.from_text(text)
        is_missing = self._find_missing_numbers(text, cells)
        if (is_missing & (cells.digits != "")).any():  # such as --missing-values "<0.5"
            cells = NumberCells.from_text(text.mask(is_missing))

        def describe(mask: Flags) -> str:
            return self._quote_cell(name, mask[indexes])

        markers = find_negative_markers(cells, self.negative, self._describe_column(name))
        values = cells.parse(self._infer_decimal_mark(name, cells.digits), markers)
        is_invalid = np.isnan(values) & ~is_missing
        has_unknown_unit = cells.select(lambda notation: not notation.is_known_unit)
        if 2 * has_unknown_unit.sum() <= (~is_missing).sum():
            is_invalid |= has_unknown_unit
        if is_invalid.any():
            raise DataError(
                f"{describe(is_invalid)} is not a number. Correct or remove it, pass it to "
                "--missing-values, or leave the column out with --ignore."
            )
        check_units(cells, values, describe)
        if (is_censored := cells.select(lambda notation: notation.is_censored)).any():
            self._add_note(
                f"{describe(is_censored)} is a limit. Such cells ({is_censored[indexes].sum():,} "
                "in this column) count as that limit, and are never rewritten."
            )
        return values[indexes], is_censored[indexes]

    def _find_missing_numbers(self, text: pd.Series, cells: NumberCells) -> Flags:
        is_candidate = (cells.digits == "").to_numpy(dtype=bool) | bool(self.missing_values)
        words = numbers.normalize_cells(text[is_candidate])
        is_missing = np.zeros(len(text), bool)
        is_missing[is_candidate] = self._find_missing_cells(words) | words.str.fullmatch(
            numbers.PLACEHOLDER
        )
        return is_missing

    def _sample_number_cells(self, name: str) -> NumberCells:
        """Parse the original text of the sampled cells, without missing-value placeholders."""
        sample, column = self.sample_cells(name), self.frame[name]
        row_numbers = sample.index[~sample.str.fullmatch(numbers.PLACEHOLDER)][
            : numbers.SAMPLE_ROWS
        ]
        return NumberCells.from_text(column[column.index.isin(row_numbers)].astype(TEXT))

    def _describe_column(self, name: str) -> str:
        return f"{self.source}, column {name!r}"

    def _quote_cell(self, name: str, mask: Flags) -> str:
        cell = str(self.frame[name].iloc[int(mask.argmax())])
        return f"{self.describe_cell(name, mask.argmax())}: {cell[:60]!r}"

    def _add_note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def _infer_decimal_mark(self, name: str, cells: pd.Series) -> str:
        """Return the decimal mark of `cells`, or raise DataError if it is ambiguous.

        Try the `decimal` option, then `cells`, then the other columns, then the default for
        `separator`.
        """
        if mark := self.decimal or numbers.infer_decimal_mark([cells]):
            return mark
        ambiguous_cells = cells[cells.str.contains(r"\d[.,]\d")]
        if ambiguous_cells.empty:
            return "."
        if mark := self._shared_decimal_mark:
            return mark
        if self.separator == "," or (self.separator != ";" and "." in ambiguous_cells.iloc[0]):
            return "."
        raise DataError(
            f"{self.source}, column {name!r}: the mark in "
            f"{ambiguous_cells.iloc[0]!r} may set off decimals "
            "or thousands. Name the decimal mark with --decimal . or --decimal ,"
        )

    @cached_property
    def _shared_decimal_mark(self) -> str | None:
        names = (
            name for name in self.names[:200] if pd.api.types.is_string_dtype(self.frame[name])
        )
        return numbers.infer_decimal_mark(self._sample_number_cells(name).digits for name in names)

    @cached_property
    def _names_by_folded_name(self) -> dict[str, str]:
        return {_fold_name(name): name for name in reversed(self.names)}

    @cached_property
    def _missing_codes(self) -> pd.Series:
        return numbers.normalize_cells(
            pd.Series([str(code) for code in self.missing_values], dtype=TEXT)
        )

    @cached_property
    def _numeric_missing_codes(self) -> Floats:
        """Each code as written, with a decimal point if need be, and rounded to float32."""
        codes = numbers.parse_numbers(self._missing_codes, self.decimal or ".")
        codes = np.where(np.isnan(codes), numbers.parse_numbers(self._missing_codes, "."), codes)
        is_small = np.abs(codes) < 2**24  # float32 would round a larger one to another integer
        return np.append(codes, codes[is_small].astype(np.float32))

    def _find_missing_cells(self, cells: pd.Series) -> Flags:
        return cells.isin([*numbers.MISSING_WORDS, *self._missing_codes]).to_numpy(dtype=bool)


def format_list(items: Iterable[object], max_count: int = 6) -> str:
    """Join the first `max_count` items and count the others: `a, b, c and 4 more`."""
    names = [str(item) for item in items]
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()
