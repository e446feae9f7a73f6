"""Vocabularies: pretrained, or trained on the user's text as subwords, characters or words.

Trained tokens consist of whole characters, never bytes, so each token is readable in any script and
a model cannot generate part of a character. As a result, an unseen character is unknown.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from tokenizers import (
    Encoding,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    trainers,
)

from heedful.data.tables.table import format_list
from heedful.data.text.corpus import Corpus
from heedful.data.text.sequences import Sequences

UNKNOWN, START, END, MASK = SPECIAL = range(4)
_SPECIAL_TOKEN_NAMES = ["[UNKNOWN]", "[START]", "[END]", "[MASK]"]
# No token spans two matches: a word, up to 3 digits, or punctuation, with its leading space.
_PRETOKENIZER_PATTERN = r"\n| ?[\p{L}\p{M}]+| ?\p{N}{1,3}| ?[^\s\p{L}\p{M}\p{N}]+|[^\S\n]+(?!\S)|\s"
# Scripts without spaces, and symbols, are split into characters. Punctuation is dropped.
_WORD_PATTERN = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{S}#*]|[\p{L}\p{M}\p{N}&&[^\p{Han}]]+"
# Typographic characters are normalized to ASCII, unless the training text contains them.
_ASCII_REPLACEMENTS = dict(zip("\u2018\u2019\u201c\u201d\u2013\xa0", "''\"\"- ", strict=True))
_ENCODE_BATCH_SIZE = 10_000  # lines per call, as the tokenizer's results are large


@dataclass(frozen=True, kw_only=True)
class SpecialTokens:
    """The vocabulary size and the ids of the special tokens."""

    size: int  # rows of the embedding table, some of which may be unused
    published: bool = False
    unknown: int | None = UNKNOWN
    mask: int | None = MASK
    start: int = START
    ends: Sequence[int] = (END,)
    before: Sequence[int] = ()  # `before` and `after` are added to each text
    after: Sequence[int] = ()


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer, marks: SpecialTokens) -> None:
        tokenizer.encode_special_tokens = True  # "[END]" in a user's text is only text
        self._tokenizer, self.marks = tokenizer, marks

    @classmethod
    def train_bpe(cls, texts: Sequence[str], *, subwords: bool = True, lower: bool = False) -> Self:
        """Train a byte-pair encoding on `texts`. The merge count grows with the text length.

        With `subwords=False` there are no merges, so each token is one character.
        """
        tokenizer = Tokenizer(models.BPE(unk_token=_SPECIAL_TOKEN_NAMES[UNKNOWN]))
        alphabet = set().union(*texts)
        replacements = [
            normalizers.Replace(*pair)
            for pair in _ASCII_REPLACEMENTS.items()
            if pair[0] not in alphabet
        ]
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.NFC(), *replacements, *[normalizers.Lowercase()] * lower]
        )
        tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_PRETOKENIZER_PATTERN), "isolated")
        tokenizer.decoder = decoders.Fuse()
        merges = min(3 * sum(map(len, texts)) ** 0.5, 16_000)
        trainer = trainers.BpeTrainer(
            vocab_size=int(len(alphabet) + merges) if subwords else 0,
            min_frequency=2,
            max_token_length=24,
            special_tokens=_SPECIAL_TOKEN_NAMES,
            show_progress=False,
        )
        tokenizer.train_from_iterator(texts, trainer)
        return cls(tokenizer, SpecialTokens(size=tokenizer.get_vocab_size()))

    @classmethod
    def train_word_level(cls, texts: Sequence[str]) -> Self:
        """Train a vocabulary of lowercase whole words, whose sequences begin with `START`."""
        tokenizer = Tokenizer(models.WordLevel(unk_token=_SPECIAL_TOKEN_NAMES[UNKNOWN]))
        tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
        tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_WORD_PATTERN), "removed", invert=True)
        trainer = trainers.WordLevelTrainer(
            special_tokens=_SPECIAL_TOKEN_NAMES, show_progress=False
        )
        tokenizer.train_from_iterator(texts, trainer)
        return cls(tokenizer, SpecialTokens(size=tokenizer.get_vocab_size(), before=(START,)))

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        return cls(Tokenizer.from_str(saved["tokenizer"]), SpecialTokens(**saved["marks"]))

    def to_dict(self) -> dict[str, Any]:
        return {"tokenizer": self._tokenizer.to_str(), "marks": asdict(self.marks)}

    def __reduce__(self) -> tuple[object, tuple[dict[str, Any]]]:
        return self.from_dict, (self.to_dict(),)

    def __len__(self) -> int:
        return self.marks.size

    def with_special_tokens(self, before: Sequence[int], after: Sequence[int]) -> Vocabulary:
        return Vocabulary(self._tokenizer, replace(self.marks, before=before, after=after))

    def encode(self, texts: Sequence[str]) -> Sequences:
        """Encode `texts` unchanged, without special tokens."""
        blocks = [
            Sequences.from_rows(
                [
                    row.ids
                    for row in self._tokenizer.encode_batch_fast(block, add_special_tokens=False)
                ]
            )
            for block in (
                texts[start : start + _ENCODE_BATCH_SIZE]
                for start in range(0, max(len(texts), 1), _ENCODE_BATCH_SIZE)
            )
        ]
        tokens, lengths = zip(*((block.tokens, block.lengths) for block in blocks), strict=True)
        return Sequences(np.concatenate(tokens), np.concatenate(lengths))

    def encode_with_special_tokens(self, text: str) -> list[int]:
        """Encode a rendered chat template, parsing special token names as special tokens."""
        return list(self._template_tokenizer.encode(text, add_special_tokens=False).ids)

    @cached_property
    def _template_tokenizer(self) -> Tokenizer:
        """A copy of the tokenizer, because toggling `encode_special_tokens` is not thread-safe."""
        return Tokenizer.from_str(self._tokenizer.to_str())

    def compile_special_token_pattern(self, extra: str) -> re.Pattern[str]:
        """Return a pattern that matches the name of any special token, or `extra`."""
        added = self._tokenizer.get_added_tokens_decoder().values()
        names = [extra, *(token.content for token in added if token.special)]
        return re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))

    def encode_sentences(self, texts: Iterable[str]) -> Sequences:
        """Encode `texts` with each run of whitespace collapsed to one space."""
        return self.encode([text[self.marks.published :] for text in normalize_spaces(texts)])

    def encode_with_offsets(self, texts: Sequence[str]) -> list[Encoding]:
        """Encode `texts`, with the character offsets and the word index of each token."""
        return list(self._tokenizer.encode_batch(texts, add_special_tokens=False))

    def add_special_tokens(self, sequences: Sequences) -> Sequences:
        return sequences.add_special_tokens(self.marks.before, self.marks.after)

    def decode(self, tokens: Iterable[int]) -> str:
        return str(self._tokenizer.decode(list(tokens)))

    def decode_each_token(self, tokens: Iterable[int]) -> list[str]:
        """Return the text of each token, with a leading space if it starts a word."""
        anchor = self.encode(["a"])[0]
        texts = self._tokenizer.decode_batch([[*anchor, token] for token in tokens], False)
        return [text[len(self._tokenizer.decode(anchor, False)) :] for text in texts]

    @cached_property
    def suppressed_tokens(self) -> list[int]:
        """The special and unused token ids that must not be generated. End tokens are allowed."""
        special = [
            token_id
            for token_id, token in self._tokenizer.get_added_tokens_decoder().items()
            if token.special
        ]
        unused_ids = range(self._tokenizer.get_vocab_size(), len(self))
        tokens = (token for token in (*special, *unused_ids) if token < len(self))
        return [token for token in tokens if token not in self.marks.ends]

    @cached_property
    def token_texts(self) -> list[str]:
        """The result of `decode_each_token` for the whole vocabulary."""
        return self.decode_each_token(range(len(self)))

    def find_unknown_characters(self, characters: Sequence[str]) -> set[str]:
        encoded = self.encode(characters)
        return {
            characters[index]
            for index in encoded.get_row_indices()[encoded.tokens == self.marks.unknown]
        }

    def describe_unknown_characters(self, corpus: Corpus) -> list[str]:
        """Return a warning about the out-of-vocabulary characters in `corpus`, or []."""
        normalized = [unicodedata.normalize("NFC", text) for text in corpus.texts]
        present = sorted(letter for letter in set().union(*normalized) if not letter.isspace())
        if not (unknown := self.find_unknown_characters(present)):
            return []
        has_unknown = np.array([not unknown.isdisjoint(text) for text in normalized])
        return [
            f"{corpus.describe_lines(has_unknown)}: the model cannot read "
            f"{format_list(map(repr, sorted(unknown)))}, "
            "which its vocabulary does not have."
        ]


def normalize_spaces(texts: Iterable[str]) -> list[str]:
    """Put one space before each word, so that it has the same tokens at the start of a line."""
    return ["".join(f" {word}" for word in text.split()) for text in texts]
