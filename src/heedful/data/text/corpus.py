"""Texts with their source line numbers, for error messages."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from heedful.data.io.source import decode_text, get_source_name, read_bytes
from heedful.data.ragged import Flags, Integers
from heedful.data.tables.table import format_list
from heedful.errors import DataError

# A sentence does not end after an initial or a title such as Mr., or before a lowercase letter.
_SENTENCE_END = re.compile(
    r"(?<=\S[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|No|vs)\.)(?<!\bMrs\.)\s+(?![\sa-z])"
    r"|(?<=[。\uff01\uff1f])"
)
_PUNCTUATION = re.compile(r"[\"'\u2018-\u201f。、]|[.,!?;:]+(?![^\s\"'\u2018-\u201f])")


@dataclass(frozen=True)
class Corpus:
    """A list of texts. `answers` holds their translations or labels, if there are any."""

    source: str
    texts: list[str]
    lines: Integers
    answers: list[Any] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)  # one question about each text
    origin: str = ""  # a sentence that says which columns were read
    columns: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # warning messages for the user
    groups: Integers | None = None  # an id shared by near-duplicates, set for training

    @classmethod
    def from_texts(cls, texts: Iterable[Any], source: str = "the text") -> Self:
        """Build a corpus from a string or an iterable of strings. Missing cells become ""."""
        if (
            isinstance(texts, bytes | Mapping)
            or not isinstance(texts, Iterable)
            or hasattr(texts, "columns")
        ):
            raise DataError(f"Expected a list of strings, received {type(texts).__name__}.")
        cells = [texts] if isinstance(texts, str) else list(texts)
        for line, cell in enumerate(cells, 1):
            if not isinstance(cell, str) and pd.isna(cell) is not True:
                raise DataError(f"Item {line} of {source} is a {type(cell).__name__}, not text.")
            if isinstance(cell, str) and re.search("[\ud800-\udfff]", cell):
                raise DataError(f"Item {line} of {source} holds bytes that are not UTF-8 text.")
        strings = [str(cell) if isinstance(cell, str) else "" for cell in cells]
        return cls(source, strings, np.arange(1, len(cells) + 1))

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: Sequence[int] | Integers) -> Self:
        return replace(
            self,
            texts=[self.texts[row] for row in rows],
            lines=self.lines[np.asarray(rows, dtype=int)],
            answers=[self.answers[row] for row in rows] if self.answers else [],
            questions=[self.questions[row] for row in rows] if self.questions else [],
            groups=None if self.groups is None else self.groups[np.asarray(rows, dtype=int)],
        )

    def describe_lines(self, mask: Flags) -> str:
        """Return the source and the lines that `mask` selects, such as `a.txt, lines 3, 8`."""
        lines = np.unique(self.lines[mask])
        return f"{self.source}, line{'s' * (len(lines) > 1)} {format_list(lines)}"

    def drop_rows(self, is_unusable: Flags, reason: str) -> Self:
        """Return the corpus without the `is_unusable` rows, with a warning that gives `reason`.

        Raise DataError if no row remains.
        """
        if not is_unusable.any():
            return self
        if is_unusable.all():
            raise DataError(
                f"{self.describe_lines(is_unusable)}: {reason}, so nothing is left to learn from."
            )
        note = f"Left out {self.describe_lines(is_unusable)}: {reason}."
        return replace(self.take(np.flatnonzero(~is_unusable)), notes=(*self.notes, note))

    def hash_texts(self) -> Integers:
        """Return a 32-bit hash of each text that ignores case, punctuation and spacing."""
        normalized = (unicodedata.normalize("NFKC", text).casefold() for text in self.texts)
        words = (" ".join(_PUNCTUATION.sub("", text).split()).encode() for text in normalized)
        digests = b"".join(hashlib.blake2s(text, digest_size=4).digest() for text in words)
        return np.frombuffer(digests, "<u4").astype(np.int64)


def find_blank_texts(texts: Iterable[Any]) -> Flags:
    return np.array([not str(text).strip() for text in texts], dtype=bool)


def split_sentences(text: str) -> list[str]:
    parts = _SENTENCE_END.split(text)
    return [part for part in parts if part.strip()] or [""]


def split_lines(text: str) -> list[str]:
    """Split `text` at line feeds, or at carriage returns if it has no line feed.

    Other line separators are ignored, so that parallel files stay aligned.
    """
    lines = text.split("\n") if "\n" in text else text.split("\r")
    return [line.removesuffix("\r") for line in lines[: len(lines) - (lines[-1] == "")]]


def read_text(path: str | Path, encoding: str | None = None) -> str:
    source = get_source_name(path)
    text = decode_text(read_bytes(path), source, encoding)
    if not text.strip():
        raise DataError(f"{source} is empty: there is no text on line 1 or after it.")
    return text


def read_lines(path: str | Path, encoding: str | None = None) -> Corpus:
    return Corpus.from_texts(split_lines(read_text(path, encoding)), get_source_name(path))


def load_corpus(data: Any, strings_are_text: bool = False) -> Corpus:
    """Return `data`, which is a path or a list of texts, as a corpus.

    A string is read as a path, unless it contains a line feed or `strings_are_text` is set.
    """
    if isinstance(data, Corpus):
        return data
    if isinstance(data, str) and not strings_are_text:
        return Corpus.from_texts(split_lines(data)) if "\n" in data else read_lines(data)
    return read_lines(data) if isinstance(data, Path) else Corpus.from_texts(data)


def align_answers(texts: Corpus, answers: Sequence[Any], name: str) -> Corpus:
    """Return `texts` with one of `answers` for each. Trailing empty lines are ignored.

    Raise DataError if the lengths differ otherwise.
    """
    common_length = min(len(texts), len(answers))
    if not find_blank_texts([*texts.texts[common_length:], *answers[common_length:]]).all():
        raise DataError(
            f"{texts.source} has {len(texts):,} lines and {name} has {len(answers):,}, so line "
            f"{common_length + 1:,} has no partner. Line n of one "
            "must belong to line n of the other."
        )
    return replace(texts, answers=[*answers[: len(texts)], *[""] * (len(texts) - common_length)])
