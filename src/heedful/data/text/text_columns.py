"""Selection of the columns that hold texts and their translations, summaries or labels."""

import re
from collections.abc import Iterable
from dataclasses import replace

from heedful.data.tables.table import TEXT, Table, format_list
from heedful.data.text.corpus import Corpus
from heedful.errors import DataError

TEXT_NAME_PATTERN = (
    "text|sentence|message|review|comment|body|content|utterance|tweet|document|article"
)
# Only with a target column; alone, it may mean provenance.
_SOURCE_NAME_PATTERN = "source|src|input"
LABEL_NAME_PATTERN = "label|category|class|intent|target|sentiment|topic|y"
TRANSLATION_NAME_PATTERN = "translation|reference|target|tgt|output"
SUMMARY_NAME_PATTERN = r"(summary|abstract|highlights|target)_?\d?"
_OTHER_NAME_PATTERN = "id|question|context|answer|english|en|eng|de|fr|es|ko|ja|zh|ru|pt"


def is_known_column_name(cell: str) -> bool:
    pattern = "|".join(
        (
            TEXT_NAME_PATTERN,
            _SOURCE_NAME_PATTERN,
            LABEL_NAME_PATTERN,
            TRANSLATION_NAME_PATTERN,
            SUMMARY_NAME_PATTERN,
            _OTHER_NAME_PATTERN,
        )
    )
    return bool(re.fullmatch(pattern, cell, re.IGNORECASE))


def is_headerless(table: Table) -> bool:
    return table.names[0] == "column_1"


def find_first_column(table: Table, names: Iterable[str | None], pattern: str = "") -> str | None:
    """Return the first of `names` in `table`, or else the first column matching `pattern`."""
    matching = (
        name for name in table.names if pattern and re.fullmatch(pattern, name, re.IGNORECASE)
    )
    return next(
        filter(None, (name and table.find_column(name) for name in (*names, *matching))), None
    )


def extract_pairs(table: Table, source: str | None, target: str | None) -> Corpus:
    """Return a corpus of the `source` and `target` columns.

    They default to columns with conventional names, or else to the first two text columns.
    """
    named = [
        _resolve_optional_column(table, source, "--source"),
        _resolve_optional_column(table, target, "--target"),
    ]
    sources = (
        f"{TEXT_NAME_PATTERN}|{_SOURCE_NAME_PATTERN}"
        if find_first_column(table, (), TRANSLATION_NAME_PATTERN)
        else TEXT_NAME_PATTERN
    )
    for index, pattern in enumerate((sources, TRANSLATION_NAME_PATTERN)):
        if named[index] is None and (match := find_first_column(table, (), pattern)) not in named:
            named[index] = match
    remaining = (
        n
        for n in (table.names if len(table.names) == 2 else _find_text_columns(table))
        if n not in named
    )
    first, second = (name or next(remaining, None) for name in named)
    if first is None or second is None or first == second:
        raise DataError(
            f"{table.source} needs two columns of text, but has "
            f"{format_list(table.names)}. Put a tab "
            "between a sentence and its translation, name --source and --target, or give two files."
        )
    return extract_corpus(table, first, second)


def select_text_column(table: Table, requested: str | None, excluded: str | None) -> str:
    """Return `requested`, or a column with a name such as `text`, or the first long column."""
    if name := _resolve_optional_column(table, requested, "--text-column"):
        return name
    matching_names = [
        name for name in table.names if re.fullmatch(TEXT_NAME_PATTERN, name, re.IGNORECASE)
    ]
    names = [
        name
        for name in matching_names or _find_text_columns(table) or table.names
        if name != excluded
    ]
    if not names:
        raise DataError(f"{table.source} has no column of text. It has {format_list(table.names)}.")
    lengths = [
        sum(map(len, cells := table.sample_cells(name))) / max(len(cells), 1) for name in names
    ]
    return next(
        name for name, size in zip(names, lengths, strict=True) if size >= 0.7 * max(lengths)
    )


def select_label_column(table: Table, requested: str | None, text: str) -> str:
    """Return `requested`, or a column named like `label`, or the only one with repeats."""
    if name := _resolve_optional_column(table, requested, "--label"):
        return name
    others = [name for name in table.names if name != text]
    matching_names = [
        name for name in others if re.fullmatch(LABEL_NAME_PATTERN, name, re.IGNORECASE)
    ]
    if not matching_names and re.fullmatch(LABEL_NAME_PATTERN, text, re.IGNORECASE):
        raise DataError(
            f"{table.source} has {format_list(table.names, 12)}, and "
            "none looks like a column of text. "
            "Name the two columns with --text-column and --label."
        )
    repeating = [name for name in others if 1 < table.frame[name].nunique() < len(table.frame)]
    if len(candidates := matching_names or (repeating if len(others) > 1 else others)) != 1:
        raise DataError(
            f"Name the column of labels with --label. {table.source} "
            f"has {format_list(table.names, 12)}."
        )
    return candidates[0]


def extract_corpus(table: Table, name: str, answers: str | None = None) -> Corpus:
    """Return column `name` as a corpus, with the column `answers` if it is given.

    Generated names such as `column_1` are not recorded in `Corpus.columns`.
    """
    lines = table.frame.index.to_numpy()
    corpus = Corpus(
        table.source, _read_text_cells(table, name), lines + (lines[0] == 0)
    )  # frames count from 0
    origin = f"{table.source}: reads column {name!r}"
    return replace(
        corpus,
        answers=_read_text_cells(table, answers) if answers else [],
        columns=(name, answers) if answers and not is_headerless(table) else (),
        origin=f"{origin}, with the right results in {answers!r}." if answers else f"{origin}.",
        notes=tuple(table.notes),
    )


def _read_text_cells(table: Table, name: str) -> list[str]:
    return table.frame[name].astype(TEXT).fillna("").tolist()


def _resolve_optional_column(table: Table, name: str | None, option: str) -> str | None:
    return table.resolve_columns([name], option)[0] if name else None


def _find_text_columns(table: Table) -> list[str]:
    """Return the non-empty columns that are not numeric and not named like ids."""
    return [
        name
        for name in table.names
        if len(table.sample_cells(name))
        and not re.fullmatch(r"(?i)(.*[ _])?(id|key)|Unnamed: \d+", name)
        and not table.is_numeric(name)
    ]


def has_pairs(table: Table) -> bool:
    """Return whether a headerless table has two text columns of similar mean length."""
    sizes = [table.sample_cells(name).str.len().mean() for name in _find_text_columns(table)[:2]]
    return is_headerless(table) and len(sizes) == 2 and max(sizes) < 3 * min(sizes)
