"""The tokens of one text, with display labels that match the input text."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from heedful.data.text.tokens import Vocabulary, normalize_spaces
from heedful.errors import DataError

MAX_EXPLAINED_TOKENS = 512
_WHITESPACE_SYMBOLS = str.maketrans({" ": "␣", "\n": "↵", "\r": "↵", "\t": "⇥"})


@dataclass(frozen=True)
class LabelledTokens:
    """An (id, label, is_special) tuple for each token of a text."""

    tokens: tuple[tuple[int, str, bool], ...] = ()

    @classmethod
    def from_text(cls, vocabulary: Vocabulary, text: str) -> LabelledTokens:
        """Tokenize `text`, and label each token with its substring.

        Tokens that share one character get numbered labels, such as `1/2`.
        """
        (encoded,), labels = vocabulary.encode_with_offsets([text]), []
        for (start, end), span_tokens in groupby(
            encoded.offsets, lambda span: _trim_leading_space(text, *span)
        ):
            substring, count = text[start:end] or " ", len(list(span_tokens))
            label = substring.strip() or substring.translate(_WHITESPACE_SYMBOLS)
            labels += [label] if count == 1 else [f"{label} {n + 1}/{count}" for n in range(count)]
        return cls(tuple((*pair, False) for pair in zip(encoded.ids, labels, strict=True)))

    @classmethod
    def from_sentence(cls, vocabulary: Vocabulary, text: str) -> LabelledTokens:
        """Tokenize `text` with whitespace collapsed, as `Vocabulary.encode_sentences` does."""
        return cls.from_text(vocabulary, normalize_spaces([text])[0][vocabulary.marks.published :])

    @classmethod
    def from_ids(
        cls, vocabulary: Vocabulary, ids: Sequence[int], is_special: bool = True
    ) -> LabelledTokens:
        labels = (
            label.strip() or label.translate(_WHITESPACE_SYMBOLS)
            for label in vocabulary.decode_each_token(ids)
        )
        return cls(tuple((*pair, is_special) for pair in zip(ids, labels, strict=True)))

    def add_special_tokens(
        self, vocabulary: Vocabulary, before: Sequence[int], after: Sequence[int]
    ) -> LabelledTokens:
        return self.from_ids(vocabulary, before) + self + self.from_ids(vocabulary, after)

    def __add__(self, other: LabelledTokens) -> LabelledTokens:
        return LabelledTokens(self.tokens + other.tokens)

    @property
    def ids(self) -> list[int]:
        return [token for token, _, _ in self.tokens]

    def require_text(self) -> None:
        if all(is_special for _, _, is_special in self.tokens):
            raise DataError("There is no text to explain.")

    def check_length(self, max_tokens: int) -> None:
        if len(self.tokens) > (max_tokens := min(max_tokens, MAX_EXPLAINED_TOKENS)):
            raise DataError(
                f"The text has {len(self.tokens):,} tokens, and up "
                f"to {max_tokens:,} can be explained "
                "with this model. Give a part of it."
            )


def validate_single_text(text: object) -> str:
    if not isinstance(text, str):
        raise DataError(f"explain takes one text, not a {type(text).__name__}.")
    return text


def _trim_leading_space(text: str, start: int, end: int) -> tuple[int, int]:
    """Return the span without the leading space that the first token of a word has."""
    return start + (end - start > 1 and text[start] == " "), end
