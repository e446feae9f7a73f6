"""Reading questions, passages and reference answers from a table or a SQuAD JSON file."""

import io
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from heedful.data.io.reader import RECORD_SUFFIXES
from heedful.data.io.source import decode_text, get_format_suffix, read_bytes
from heedful.data.tables.table import format_list
from heedful.data.text.corpus import Corpus
from heedful.data.text.text_columns import extract_corpus, find_first_column
from heedful.data.text.text_tables import read_text_table
from heedful.errors import DataError

_COLUMN_NAMES = (
    ("question", "query"),
    ("context", "passage", "text", "document"),
    ("answer", "answers"),
)


class Answer(NamedTuple):
    text: str
    start: int = 0  # the expected character offset in the passage

    def find_start(self, passage: str) -> int:
        """Return the index of the answer in `passage`, or -1 if it does not occur."""
        matches_start = passage.startswith(self.text, self.start)
        return self.start if matches_start else passage.find(self.text)


def read_questions(data: Any, **options: Any) -> Corpus:
    """Return a corpus of passages. Each of its `answers` is a list, which may be empty."""
    encoding = options.get("encoding")
    if isinstance(data, str | Path) and get_format_suffix(data) == ".json":
        return _parse_squad(decode_text(read_bytes(data), str(data), encoding), str(data))
    table = read_text_table(data, **options)
    questions, passages, answers = (find_first_column(table, names) for names in _COLUMN_NAMES)
    if questions is None or passages is None:
        raise DataError(
            f"{table.source} needs columns question and context, "
            f"but has {format_list(table.names)}. "
            "To ask about a plain text file, give --question."
        )
    cells = (
        (_read_nested_column(data, answers, encoding) or extract_corpus(table, answers).texts)
        if answers
        else []
    )
    corpus = replace(
        extract_corpus(table, passages), questions=extract_corpus(table, questions).texts
    )
    try:
        return replace(corpus, answers=list(map(_parse_answers, cells)))
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(
            f"Column {answers!r} of {table.source} must hold texts or lists of them."
        ) from error


def _read_nested_column(data: Any, name: str, encoding: str | None) -> list[Any]:
    """Return column `name` with its lists and objects, which the table reader makes text."""
    if not isinstance(data, str | Path):
        return list(nw.from_native(data, eager_only=True)[name].to_list())
    if get_format_suffix(data) not in RECORD_SUFFIXES:
        return []
    if get_format_suffix(data) in (".parquet", ".pq"):
        return pd.read_parquet(io.BytesIO(read_bytes(data)))[name].tolist()
    lines = decode_text(read_bytes(data), str(data), encoding).split("\n")
    return [json.loads(line).get(name) for line in lines if line.strip()]


def _parse_answers(cell: Any) -> list[Answer]:
    """Parse a string, a list, or a SQuAD object whose `text` and `answer_start` may be lists."""
    if isinstance(cell, Mapping):
        texts = np.atleast_1d(cell["text"])
        starts = np.broadcast_to(cell.get("answer_start", 0), texts.shape)
        return [Answer(str(text), int(start)) for text, start in zip(texts, starts, strict=True)]
    if pd.api.types.is_list_like(cell):
        return [answer for item in cell for answer in _parse_answers(item)]
    return [] if pd.isna(cell) or cell == "" else [Answer(str(cell))]


def _parse_squad(text: str, source: str) -> Corpus:
    try:
        rows = [
            (paragraph["context"], entry["question"], _parse_answers(entry.get("answers")))
            for article in json.loads(text)["data"]
            for paragraph in article["paragraphs"]
            for entry in paragraph["qas"]
        ]
        passages, questions, answers = map(list, zip(*rows, strict=True))
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise DataError(f"{source} is not in SQuAD's format. Name JSON Lines .jsonl.") from error
    return Corpus(source, passages, np.arange(len(rows)) + 1, answers, questions=questions)
