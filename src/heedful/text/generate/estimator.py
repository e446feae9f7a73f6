"""The estimator behind `heedful generate`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import takewhile
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import Tensor

from heedful.base.estimator import emit_warnings, validate_integer
from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.splits import Split
from heedful.base.verdict import check_error, format_error_comparison
from heedful.data.ragged import Flags, Floats, Integers
from heedful.data.text.corpus import Corpus, find_blank_texts, load_corpus
from heedful.data.text.labelled_tokens import LabelledTokens
from heedful.data.text.sequences import Sequences
from heedful.data.text.tokens import Vocabulary
from heedful.engine.decoding import GenerationConfig
from heedful.errors import DataError, OptionError
from heedful.nn import TextDecoder
from heedful.pretrained.chat import ChatTemplate
from heedful.pretrained.checkpoint import Checkpoint
from heedful.text.base.batch_decoding import (
    DEFAULT_SAMPLING,
    BatchGenerator,
    resolve_generation_config,
)
from heedful.text.base.estimator import TextEstimator
from heedful.text.base.ngrams import compute_ngram_losses
from heedful.text.base.trainer import Batch, Examples, compute_example_losses, compute_target_losses
from heedful.text.generate.splits import split_text_tail

_HELD_OUT_CHARACTERS = 25_000  # for validation, and the same number for the test
_FINE_TUNING_CONTEXT = 256  # maximum tokens per window in fine-tuning
_MAX_TOKENS = 200  # unless the user or the generation config sets a limit
_REPLACEMENT_CHARACTER = "\N{REPLACEMENT CHARACTER}"
_LOSS_NAME = "loss per character"


@dataclass(kw_only=True, eq=False, repr=False)
class TextGenerator(TextEstimator[TextDecoder]):
    """A GPT-style decoder that continues a text. docs/generate.md has the options."""

    tokens: str = "subwords"
    context: int | None = None
    chat: bool = True

    _SAMPLE_NOUN, _KIND = "line", "decoder"

    def fit(self, data: Any, y: None = None) -> Self:
        """Train on a file, a string with line breaks, or a list of lines."""
        return self._fit_corpus(_chunk_lines(load_corpus(data)))

    def predict(self, prompts: Any, *, max_tokens: int | None = None, **decoding: Any) -> list[str]:
        """Return the continuation of each prompt.

        `decoding` accepts `temperature`, `top_k`, `top_p` and `beams`.
        """
        generation_config, rows, has_space, remaining = self._prepare_generation(
            prompts, max_tokens, **decoding
        )
        starts, needs_space = [len(row) for row in rows], has_space & (remaining > 0)
        while len(
            active_rows := np.flatnonzero(needs_space if needs_space.any() else remaining > 0)
        ):
            batch_generator = self._make_batch_generator(generation_config, needs_space.any())
            windows, limits, seeds = self._prepare_next_segment(
                [rows[index] for index in active_rows], active_rows, remaining[active_rows]
            )
            remaining[active_rows], needs_space[active_rows] = (
                remaining[active_rows] - limits,
                False,
            )
            for index, tokens in zip(
                active_rows, batch_generator.generate_tokens(windows, limits, seeds), strict=True
            ):
                rows[index] += tokens
                remaining[index] *= tokens[-1] not in self.vocabulary_.marks.ends
        texts = (
            self._decode_continuation(row[index:]) for row, index in zip(rows, starts, strict=True)
        )
        return [text[skip:] for text, skip in zip(texts, has_space.tolist(), strict=True)]

    def stream(
        self, prompt: str, *, max_tokens: int | None = None, **decoding: Any
    ) -> Iterator[str]:
        """Yield the output of `predict` for one prompt, in chunks as it is generated."""
        generation_config, (row,), (needs_space,), (limit,) = self._prepare_generation(
            prompt, max_tokens, **decoding
        )
        first, end = np.zeros(1, dtype=np.int64), len(row) + limit
        pending: list[int] = []
        while len(row) < end:
            batch_generator = self._make_batch_generator(
                generation_config, needs_space and not pending
            )
            windows, limits, seeds = self._prepare_next_segment(
                [row], first, np.array([end - len(row)])
            )
            for _, tokens in batch_generator.stream_tokens(windows, first, limits, seeds):
                row, pending = row + tokens, pending + tokens
                end = 0 if row[-1] in self.vocabulary_.marks.ends else end
                # A byte-level tokenizer can split one character over several tokens.
                if len(row) >= end or not self.vocabulary_.decode(pending).endswith(
                    _REPLACEMENT_CHARACTER
                ):
                    yield self._decode_continuation(pending)[int(needs_space) :]
                    pending, needs_space = [], False

    def loss(self, data: Any) -> float:
        """Return the cross-entropy of `data` in nats per character, in context-sized windows."""
        corpus = self._check_readable(_chunk_lines(load_corpus(data)))
        return float(
            compute_target_losses(self._prepare_network(), self._make_examples(corpus)).sum()
        ) / _count_characters(corpus)

    def log_probabilities(self, texts: Any) -> Floats:
        """Return the log-probability of each text at the start of a line."""
        corpus = self._check_readable(load_corpus(texts, strings_are_text=True))
        network = self._prepare_network()
        lines = self.vocabulary_.encode(corpus.texts).add_special_tokens(
            self._get_start_tokens(), ()
        )
        if (is_too_long := lines.lengths > self._get_decoder_context() + 1).any():
            raise DataError(
                f"{corpus.describe_lines(is_too_long)}: longer than the "
                f"{self._get_decoder_context()} tokens of the context."
            )

        def make_batch(rows: Integers, _: np.random.Generator | None) -> Batch:
            return _make_next_token_batch(lines.pad_rows(rows))

        return -compute_example_losses(
            network, Examples((lines.lengths,), make_batch, np.zeros(0, dtype=np.int64))
        )

    def replies(self) -> bool:
        """Return whether prompts are formatted as chat messages instead of being continued."""
        self._fitted_module()
        return self.chat and bool(self._learned.get("chat"))

    def check(self, max_tokens: int | None = None, **decoding: Any) -> GenerationConfig:
        """Validate the options of `predict`. The model need not be fitted."""
        if max_tokens is not None:
            validate_integer(max_tokens, "--max-tokens", 1, 10**7)
        return resolve_generation_config(
            DEFAULT_SAMPLING, self._get_checkpoint_generation_fields(), **decoding
        )

    def _prepare_generation(
        self, prompts: Any, max_tokens: int | None, **decoding: Any
    ) -> tuple[GenerationConfig, list[list[int]], Flags, Integers]:
        """Return the generation config and each prompt's tokens, space flag and token limit.

        The flag says that a trailing space was stripped from the prompt. A space belongs to the
        next word's token, so training data rarely has one as a separate token.
        """
        self.check(max_tokens, **decoding)
        corpus = self._check_readable(load_corpus(prompts, strings_are_text=True))
        vocabulary, context = self.vocabulary_, self._get_decoder_context()
        generation_config = self.check(max_tokens, **decoding)  # now with the checkpoint's defaults
        ends = vocabulary.marks.ends if vocabulary.marks.published else ()
        banned = [
            *generation_config.banned,
            *vocabulary.suppressed_tokens,
            *(set(vocabulary.marks.ends) - set(ends)),
        ]
        has_space = np.array([text.endswith(" ") for text in corpus.texts], dtype=bool)
        if has_space.any():
            has_subwords = any(
                text.startswith(" ") and text.strip() for text in vocabulary.token_texts
            )
            has_space &= has_subwords and not self.replies()
        texts = [
            text[:-1] if should_strip else text
            for text, should_strip in zip(corpus.texts, has_space, strict=True)
        ]
        rows = [row or self._get_start_tokens() for row in self._encode_prompts(texts)]
        if (is_too_long := np.array([len(row) > context for row in rows], dtype=bool)).any():
            emit_warnings(
                [
                    f"{corpus.describe_lines(is_too_long)}: the model looks "
                    f"back over {context} tokens at the most."
                ]
            )
        max_tokens = max_tokens or self._learned.get("max_new_tokens") or _MAX_TOKENS
        limits = np.full(len(rows), max_tokens)
        if vocabulary.marks.published:  # a model trained from scratch accepts any prompt
            limits[self._report_unreadable(corpus)] = 0
        return replace(generation_config, ends=ends, banned=banned), rows, has_space, limits

    def _make_batch_generator(
        self, generation_config: GenerationConfig, needs_space: Any
    ) -> BatchGenerator:
        """Return a `BatchGenerator`. With `needs_space`, its first token starts with a space."""
        if needs_space:
            texts = enumerate(self.vocabulary_.token_texts)
            generation_config = replace(
                generation_config, banned_first=[index for index, text in texts if text[:1] != " "]
            )
        return BatchGenerator(self._prepare_network(), generation_config)

    def _encode_prompts(self, texts: Sequence[str]) -> list[list[int]]:
        chat = self._learned["chat"] if self.replies() else (self.vocabulary_.marks.before, ())
        if isinstance(chat, dict):
            return [ChatTemplate(**chat).encode_prompt(text, self.vocabulary_) for text in texts]
        # Older files store token ids.
        encoded = self.vocabulary_.encode(texts).add_special_tokens(*chat)
        return [encoded[row] for row in range(len(encoded))]

    def _label_tokens(self, text: str) -> LabelledTokens:
        """Return the prompt's tokens. Those common to all prompts count as special tokens."""
        vocabulary, typed = self.vocabulary_, LabelledTokens.from_text(self.vocabulary_, text)
        tokens, *others = self._encode_prompts([text, "a", "b"])
        start = _count_common_prefix(tokens, *others)
        end = len(tokens) - _count_common_prefix(*(row[start:][::-1] for row in (tokens, *others)))
        if typed.ids != tokens[start:end]:
            typed = LabelledTokens.from_ids(vocabulary, tokens[start:end], is_special=False)
        return typed.add_special_tokens(vocabulary, tokens[:start], tokens[end:])

    def _get_start_tokens(self) -> list[int]:
        return list(self.vocabulary_.marks.before) or [self.vocabulary_.marks.start]

    def _decode_continuation(self, tokens: list[int]) -> str:
        """Decode `tokens`, without an incomplete final character.

        The prefix "a" is decoded with them, because some tokenizers drop a leading space.
        """
        anchor = self.vocabulary_.encode(["a"])[0]
        text = self.vocabulary_.decode([*anchor, *tokens])[len(self.vocabulary_.decode(anchor)) :]
        return text.rstrip(_REPLACEMENT_CHARACTER)

    def _get_decoder_context(self) -> int:
        return int(self._learned["window"])

    def _check_options(self, name: str, config: dict[str, Any], to_train: bool) -> None:
        if self.tokens != "subwords":
            raise OptionError(f"{name} keeps its own tokens. Leave out --tokens.")

    def _load_network(self, checkpoint: Checkpoint, to_train: bool) -> None:
        self._learned["chat"] = checkpoint.chat and asdict(checkpoint.chat)
        if self.context is not None:
            self._learned["window"] = validate_integer(
                self.context, "--context", 4, self._get_decoder_context()
            )
        super()._load_network(checkpoint, to_train)

    def _prepare_next_segment(
        self, rows: Sequence[list[int]], prompt_indices: Integers, remaining: Integers
    ) -> tuple[Sequences, Integers, Integers]:
        """Return the input windows, token limits and seeds for the next generation segment.

        The network was not trained on sequences longer than its context. A longer row is truncated
        to its last three quarters of a context and encoded again.
        """
        context = self._get_decoder_context()
        windows = Sequences.from_rows(
            [row if len(row) <= context else row[-context * 3 // 4 :] for row in rows]
        )
        seeds = np.column_stack(
            [np.full(len(rows), self._resolve_seed()), prompt_indices, list(map(len, rows))]
        )
        return windows, np.minimum(remaining, context + 1 - windows.lengths), seeds

    def _initialize_fit(self, corpus: Corpus) -> bool:
        if self.tokens not in ("subwords", "characters"):
            raise OptionError(f"--tokens must be subwords or characters, not {self.tokens!r}.")
        is_warm = super()._initialize_fit(corpus)
        if not is_warm:
            self._learned["window"] = validate_integer(self.context or 128, "--context", 4, 4096)
        self._learned["chat"] = None  # training on raw text disables the chat template
        return is_warm

    def _split_corpus(self, corpus: Corpus, keys: Integers, seen: Flags, seed: int) -> Split:
        return split_text_tail(corpus, keys, seen, _HELD_OUT_CHARACTERS)

    def _train_vocabulary(self, training: Corpus) -> Vocabulary:
        vocabulary = Vocabulary.train_bpe(
            ["\n", *training.texts], subwords=self.tokens == "subwords"
        )
        return vocabulary.with_special_tokens(vocabulary.encode(["\n"])[0], ())

    def _encode_corpus(self, corpus: Corpus) -> Integers:
        return self.vocabulary_.encode(["\n", *corpus.texts]).tokens.astype(np.int64)

    def _make_examples(self, corpus: Corpus) -> Examples:
        """Return consecutive windows. Training shifts each one back by a random offset."""
        tokens, context = self._encode_corpus(corpus), self._get_decoder_context()
        context = (
            min(context, _FINE_TUNING_CONTEXT) if self.vocabulary_.marks.published else context
        )
        starts = np.arange(0, len(tokens) - 1, context)

        def make_batch(rows: Integers, generator: np.random.Generator | None) -> Batch:
            shifts = generator.integers(context, size=len(rows)) if generator else 0 * rows
            first = np.maximum(starts[rows] - shifts, 0)
            windows = Sequences.from_rows([tokens[start : start + context + 1] for start in first])
            return _make_next_token_batch(windows.pad_rows(np.arange(len(rows))))

        counts = np.bincount(tokens[1:], minlength=len(self.vocabulary_))
        return Examples((np.minimum(context, len(tokens) - 1 - starts),), make_batch, counts)

    def _build_network(self) -> TextDecoder:
        return TextDecoder(len(self.vocabulary_), self._config, self._head_config)

    def _score(self, training: Corpus, validation: Corpus, test: Corpus) -> Evaluation:
        training_tokens, validation_tokens, test_tokens = (
            self._encode_corpus(part)[1:] for part in (training, validation, test)
        )
        losses_by_order = compute_ngram_losses(
            training_tokens, np.concatenate([validation_tokens, test_tokens]), len(self.vocabulary_)
        )
        order = 1 + int(
            np.argmin([loss[: len(validation_tokens)].sum() for loss in losses_by_order[1:]])
        )
        totals = {
            MODEL: float(compute_target_losses(self.module_, self._make_examples(test)).sum()),
            f"counting {order + 1}-grams": losses_by_order[order][len(validation_tokens) :].sum(),
            "counting single tokens": losses_by_order[0][len(validation_tokens) :].sum(),
        }
        scores = pd.Series(totals, name=_LOSS_NAME) / _count_characters(test)
        baseline = str(scores.drop(MODEL).idxmin())
        summary = (
            f"A loss of {scores[MODEL]:.3f} nats a character on the "
            f"last {_count_characters(test):,}, "
            "which were held out: "
            f"{format_error_comparison(scores[MODEL], scores[baseline], baseline)} "
            f"({scores[baseline]:.3f})."
        )
        samples = pd.DataFrame({"sample": self.predict([""] * 3, max_tokens=120)})
        evaluation = Evaluation(summary, scores.to_frame(), baseline, details=samples)
        return evaluation.report_problems(check_error(scores[MODEL], scores[baseline], baseline))


def _count_common_prefix(*rows: list[int]) -> int:
    return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False))))


def _make_next_token_batch(tokens: Tensor) -> Batch:
    return Batch((tokens[:, :-1],), tokens[:, 1:])


def _chunk_lines(corpus: Corpus) -> Corpus:
    """Append line breaks, and split long lines so that their last chunks can be held out."""
    if find_blank_texts(corpus.texts).all():
        raise DataError(f"There is no text in {corpus.source}.")
    chunks = [re.findall(r"(?s).{1,300}\S{0,100}\n?", f"{text}\n") for text in corpus.texts]
    lines = np.repeat(corpus.lines, [len(line) for line in chunks])
    return replace(corpus, texts=[chunk for line in chunks for chunk in line], lines=lines)


def _count_characters(corpus: Corpus) -> int:
    return sum(map(len, corpus.texts))
