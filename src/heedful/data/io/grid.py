"""The cells of a text file or a sheet, before the table among them is found."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from heedful.data.ragged import Flags, Integers
from heedful.data.tables.numbers import MISSING_WORDS, PLACEHOLDER, TEXT, is_number

_DATE = re.compile(r"\d{1,4}(?! (?i:rows?|records?)\b)([-/. ]\w{1,9}){1,2}([ T]\d.*)?")
_PLACEHOLDER = re.compile(PLACEHOLDER)
_MAX_NUMBER_LENGTH = 64  # characters. A longer cell is a word without further tests.


@dataclass(frozen=True)
class Grid:
    """`cells` holds text, and is indexed by the row numbers that the user sees."""

    cells: pd.DataFrame
    content: bytes | None = None  # of a text file, to tell a blank line from a row of empty cells

    @cached_property
    def flat_cells(self) -> pa.ChunkedArray:
        """All cells, one column after another, so that one kernel call covers a wide table."""
        columns = (column.array.__arrow_array__() for _, column in self.cells.items())
        return pa.chunked_array(
            [chunk for column in columns for chunk in column.chunks], pa.large_string()
        )

    @cached_property
    def filled(self) -> Flags:
        """(rows, columns): whether a cell holds more than white space."""
        is_empty = pc.or_(pc.equal(self.flat_cells, ""), pc.utf8_is_space(self.flat_cells))
        return np.asarray(~is_empty.to_numpy().reshape(self.cells.shape[::-1]).T)

    def get_rows(self, positions: Iterable[int]) -> list[list[str]]:
        """Return the stripped cells of the rows at `positions`."""
        row_count, column_count = self.cells.shape
        indexes = np.add.outer(np.fromiter(positions, int), np.arange(column_count) * row_count)
        cells = pc.utf8_trim_whitespace(self.flat_cells.take(indexes.ravel()))
        return cells.to_numpy().reshape(indexes.shape).tolist()  # type: ignore[no-any-return]

    def get_column(self, column: int, positions: Integers) -> pd.Series:
        return self.cells.iloc[:, column].iloc[positions].astype(TEXT).reset_index(drop=True)

    def find_empty_records(self, start: int, stop: int) -> Integers:
        """Return the rows from `start` to `stop` that have cells, all of them empty."""
        rows = np.flatnonzero(~self.filled[start:stop].any(1)) + start
        if self.content is None or not len(rows):
            return rows
        lines = self.content.splitlines()
        line_indexes = np.arange(len(self.cells))
        if len(lines) != len(self.cells):  # some cells hold line breaks
            breaks = pc.count_substring_regex(self.flat_cells, r"\r\n|\r|\n").to_numpy()
            line_indexes += breaks.reshape(self.cells.shape[::-1]).sum(0).cumsum()
        has_cells = [bool(lines[index].strip(b" ")) for index in line_indexes[rows]]
        return rows[np.array(has_cells, bool)]


def get_cell_kind(cell: str) -> str:
    """Return "number", "date", "word", or an empty string for a missing cell."""
    if len(cell) > _MAX_NUMBER_LENGTH:
        return "word"
    if cell.lower() in MISSING_WORDS or (cell[:1] == ":" and _PLACEHOLDER.fullmatch(cell)):
        return ""
    return "number" if is_number(cell) else "date" if _DATE.fullmatch(cell) else "word"
