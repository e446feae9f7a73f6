"""Checks that a pretrained vocabulary covers the script (writing system) of a text.

A byte-level vocabulary encodes any text without error, but the model's output is then meaningless.
"""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from heedful.data.ragged import Flags
from heedful.data.text.corpus import Corpus
from heedful.data.text.tokens import Vocabulary
from heedful.errors import DataError

_MIN_TOKENS_PER_SCRIPT = 300
_SAMPLE_SIZE = 100_000  # characters
_MULTILINGUAL_CHECKPOINT = "google-bert/bert-base-multilingual-cased"
# The scripts for which its vocabulary passes `check_script`.
MULTILINGUAL_SCRIPTS = frozenset(
    [
        "ARABIC",
        "ARMENIAN",
        "BENGALI",
        "CJK",
        "CYRILLIC",
        "DEVANAGARI",
        "GEORGIAN",
        "GREEK",
        "GUJARATI",
        "GURMUKHI",
        "HANGUL",
        "HEBREW",
        "HIRAGANA",
        "KANNADA",
        "KATAKANA",
        "MALAYALAM",
        "TAMIL",
        "TELUGU",
        "THAI",
    ]
)


def check_script(
    corpus: Corpus, vocabulary: Vocabulary, model: str, advice: str, head: str | None
) -> None:
    """Raise DataError if `vocabulary` does not cover the main script of `corpus`.

    The message ends with `advice`, or suggests a multilingual encoder if one can supply `head`.
    """
    sample = " ".join(corpus.texts[:: len(corpus) // 1000 + 1])[:_SAMPLE_SIZE]
    scripts = Counter(_get_script(letter) for letter in sample if letter.isalpha())
    if not scripts or (script := scripts.most_common(1)[0][0]) == "LATIN":
        return
    if script not in _list_known_scripts(vocabulary):
        if head and script in MULTILINGUAL_SCRIPTS:
            training = "" if head == "mask" else ", and --train to fine-tune it"
            advice = f"Pass --pretrained {_MULTILINGUAL_CHECKPOINT}{training}."
        raise DataError(
            f"{model} cannot read {corpus.source}, which is mostly in {script.title()} letters. "
            f"{advice}"
        )


def find_unreadable_texts(texts: Sequence[str], vocabulary: Vocabulary) -> Flags:
    """Flag the texts in which most letters are not covered by `vocabulary`."""
    normalized = [unicodedata.normalize("NFKC", text) for text in texts]
    letters = sorted(filter(str.isalpha, set().union(*normalized)))
    if vocabulary.marks.published:
        unknown = {letter for letter in letters if _get_script(letter) != "LATIN"}
        known_scripts = _list_known_scripts(vocabulary) if unknown else set()
        unknown = {letter for letter in unknown if _get_script(letter) not in known_scripts}
    else:
        unknown = vocabulary.find_unknown_characters(letters)
    return np.array(
        [
            not unknown.isdisjoint(text)
            and 2 * sum(map(unknown.__contains__, text)) > sum(map(str.isalpha, text))
            for text in normalized
        ],
        dtype=bool,
    )


def clear_texts(corpus: Corpus, mask: Flags) -> Corpus:
    """Replace the texts in `mask` with empty ones, which keeps each row at its index."""
    texts = [
        "" if is_cleared else text for text, is_cleared in zip(corpus.texts, mask, strict=True)
    ]
    return replace(corpus, texts=texts)


def _list_known_scripts(vocabulary: Vocabulary) -> set[str]:
    counts = Counter(
        _get_script(text.lstrip()[0]) for text in vocabulary.token_texts if text.strip()
    )
    # Most Hangul and Han tokens are one character, so English vocabularies have a few hundred.
    return {
        script
        for script, count in counts.items()
        if count >= _MIN_TOKENS_PER_SCRIPT * (3 if script in ("HANGUL", "CJK") else 1)
    }


def _get_script(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]
