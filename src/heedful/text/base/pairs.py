"""The base class of `Translator` and `Summarizer`: an encoder-decoder trained on text pairs."""

from __future__ import annotations  # `inspect.signature` cannot resolve the lazy imports

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch

from heedful.base.estimator import emit_warnings
from heedful.base.evaluation import Evaluation
from heedful.base.redaction import redact_text
from heedful.base.verdict import format_count
from heedful.data.ragged import Flags, Integers
from heedful.data.tables.table import Table
from heedful.data.text.corpus import Corpus, align_answers, find_blank_texts, load_corpus
from heedful.data.text.labelled_tokens import LabelledTokens, validate_single_text
from heedful.data.text.sequences import Sequences
from heedful.data.text.text_columns import (
    extract_corpus,
    extract_pairs,
    find_first_column,
    has_pairs,
    select_text_column,
)
from heedful.data.text.text_tables import read_text_table
from heedful.data.text.tokens import END, Vocabulary, normalize_spaces
from heedful.engine.decoding import GenerationConfig
from heedful.errors import DataError
from heedful.nn import EncoderDecoder
from heedful.nn.models.language import SequenceToSequence
from heedful.pretrained.scripts import clear_texts
from heedful.text.base.batch_decoding import BatchGenerator, resolve_generation_config
from heedful.text.base.estimator import TextEstimator
from heedful.text.base.trainer import Batch, Examples

if TYPE_CHECKING:  # imported on use, as Matplotlib is slow to load
    from heedful.base.explain.explanation import Explanation
    from heedful.report.page import Page

_MAX_SEQUENCE_LENGTH = 512  # tokens per source or target, when training from scratch


@dataclass(kw_only=True, eq=False, repr=False)
class PairEstimator(TextEstimator[SequenceToSequence]):
    """`source` and `target` name the columns of a table of pairs."""

    source: str | None = None
    target: str | None = None

    _SAMPLE_NOUN = "pair"
    _KIND = "encoder-decoder"
    _DEFAULT_GENERATION: ClassVar[GenerationConfig]
    _TARGET_COLUMN_NAMES: ClassVar[str]  # conventional names of the target column
    _LONG_INPUT_WARNING: ClassVar[str]  # the warning for a source that is too long

    def fit(self, data: Any, y: Any = None) -> Self:
        """Train on a table of pairs, or on sources `data` and targets `y` (lists or files)."""
        return self._fit_corpus(self.prepare(data, y))

    def predict(self, texts: Any, **decoding: Any) -> list[str]:
        """Return an output for each text.

        `decoding` accepts `beams`, or `temperature`, `top_k` and `top_p`.
        """
        self.check(**decoding)
        corpus = self._check_readable(load_corpus(texts, strings_are_text=True))
        generation_config = self.check(**decoding)  # now with the checkpoint's defaults
        corpus = clear_texts(corpus, self._report_unreadable(corpus))
        if (
            is_too_long := self.vocabulary_.encode_sentences(corpus.texts).lengths
            > self._get_max_source_length()
        ).any():
            emit_warnings([f"{corpus.describe_lines(is_too_long)}: {self._LONG_INPUT_WARNING}."])
        outputs, is_truncated = self._generate_texts(
            self._prepare_network(), corpus.texts, generation_config
        )
        if is_truncated.any():
            emit_warnings(
                [
                    f"{corpus.describe_lines(is_truncated)}: the output reached "
                    "its limit of length, and ends there."
                ]
            )
        return outputs

    def evaluate(
        self, data: Any, y: Any = None, outputs: list[str] | None = None, *, training: Any = None
    ) -> Evaluation:
        """Score the model on the pairs not seen in training.

        Pass `outputs` from `predict` to avoid generating them again. A model file does not store
        its training pairs; pass them as `training` to add a nearest-neighbour retrieval baseline.
        """
        self._fitted_module()
        pairs = self._read_pairs(data, y)
        outputs_by_line = dict(zip(pairs.lines, outputs or self.predict(pairs), strict=True))

        def score(unseen: Corpus) -> Evaluation:
            scope = f"{format_count(len(unseen), 'pair')} from {unseen.source}"
            training_pairs = None if training is None else self.prepare(training)
            evaluation = self._evaluate_outputs(
                unseen, [outputs_by_line[line] for line in unseen.lines], training_pairs, scope
            )
            if training_pairs is None and self.evaluation_.baseline:
                return evaluation.adding(f"When it was trained: {self.evaluation_.verdict}")
            return evaluation

        return self._evaluate_unseen(_drop_incomplete_pairs(pairs), score)

    def report(self, evaluation: Evaluation | None = None, text: str | None = None) -> Page:
        """Return the report page, with the cross-attention for `text` or the first example."""
        from heedful.text.base.reporting import add_alignment_section

        page, examples = super().report(evaluation), (evaluation or self.evaluation_).details
        if not (text := text or (None if examples is None else examples["source"].iloc[0])):
            return page
        tokens = self.vocabulary_.encode_sentences([redact_text(text)])
        first_window = tokens.split_into_windows(min(self._get_max_source_length(), 40))[0][0]
        explanation = (
            self.explain(self.vocabulary_.decode(first_window), rank=False)
            if first_window
            else None
        )
        return add_alignment_section(page, explanation) if explanation else page

    def explain(
        self, text: str, *, target: str | None = None, instruct: bool = True, rank: bool = True
    ) -> Explanation:
        """Return the attention weights for generating `target` from `text`.

        `target` defaults to the model's output. With `instruct=False`, the task prefix of a model
        such as T5 is omitted.
        """
        network, vocabulary, special_tokens = (
            self._prepare_network(),
            self.vocabulary_,
            self.vocabulary_.marks,
        )
        instruction = vocabulary.encode_sentences([self._get_instruction() * instruct])[0]
        source = LabelledTokens.from_sentence(vocabulary, validate_single_text(text))
        source = source.add_special_tokens(
            vocabulary, [*special_tokens.before, *instruction], special_tokens.after
        )
        source.check_length(self._get_context_length())
        if target is None:
            (generated,) = self._generate_tokens(
                network, Sequences.from_rows([source.ids]), self.check(), has_special_tokens=True
            )
            target = vocabulary.decode(generated).strip()
        decoder_input = LabelledTokens.from_sentence(vocabulary, validate_single_text(target))
        decoder_input = decoder_input.add_special_tokens(
            vocabulary, [special_tokens.start, *special_tokens.before], special_tokens.after
        )
        return self._explain_sequences([source, decoder_input], [text, target], rank)

    def prepare(self, data: Any, y: Any = None) -> Corpus:
        """Read and validate pairs, and return a `Corpus` that several calls can reuse."""
        return _drop_incomplete_pairs(self._read_pairs(data, y))

    def check(self, **decoding: Any) -> GenerationConfig:
        """Validate the `decoding` options of `predict`. The model need not be fitted."""
        return resolve_generation_config(
            self._DEFAULT_GENERATION, self._get_checkpoint_generation_fields(), **decoding
        )

    def rewrite(
        self, network: SequenceToSequence, texts: Sequence[str], search: GenerationConfig
    ) -> list[str]:
        """Return the outputs of `network`, which may be a snapshot from training."""
        return self._generate_texts(network, texts, search)[0]

    def _generate_texts(
        self, network: SequenceToSequence, texts: Sequence[str], generation_config: GenerationConfig
    ) -> tuple[list[str], Flags]:
        """Return the outputs, and flags for those truncated at the length limit."""
        parts = [self._split_source(text) for text in texts]
        encoded = self.vocabulary_.encode_sentences(part for text in parts for part in text)
        sources, part_indices = encoded.split_into_windows(self._get_max_source_length())
        rows = np.repeat(np.arange(len(texts)), [len(text) for text in parts])[part_indices]
        outputs: list[list[str]] = [[] for _ in texts]
        is_truncated = np.zeros(len(texts), dtype=bool)
        for row, tokens in zip(
            rows, self._generate_tokens(network, sources, generation_config), strict=True
        ):
            outputs[row] += self.vocabulary_.decode(tokens).split()
            is_truncated[row] |= set(tokens[-1:]).isdisjoint(self.vocabulary_.marks.ends)
        return [" ".join(words) for words in outputs], is_truncated

    def sources_in(self, table: Table) -> Corpus:
        """Return the source texts of `table`, with their targets if it has any."""
        source, target = self._find_columns(table)
        target = target or find_first_column(table, (), self._TARGET_COLUMN_NAMES)
        if has_pairs(table):
            return self._extract_pairs(table)
        return extract_corpus(table, source or select_text_column(table, None, target), target)

    def _find_columns(self, table: Table) -> tuple[str | None, str | None]:
        """Return the requested or fitted source and target columns that `table` has."""
        fitted_columns = self._learned.get("columns") if self.__sklearn_is_fitted__() else None
        source, target = fitted_columns or (None, None)
        source = find_first_column(table, [self.source or (None if self.target else source)])
        target = find_first_column(table, [self.target or target])
        return source, None if target == source else target

    def _extract_pairs(self, table: Table) -> Corpus:
        source, target = self._find_columns(table)
        return extract_pairs(table, self.source or source, self.target or target)

    @abstractmethod
    def _compute_output_limits(self, lengths: Integers) -> Integers:
        """Return the maximum output length, in tokens, for each source length in `lengths`."""

    @abstractmethod
    def _evaluate_outputs(
        self, test: Corpus, outputs: list[str], training: Corpus | None, scope: str
    ) -> Evaluation: ...

    def _split_source(self, text: str) -> list[str]:
        """Split `text` into parts to process separately. Long parts are windowed later."""
        return [text]

    def _generate_tokens(
        self,
        network: SequenceToSequence,
        sources: Sequences,
        generation_config: GenerationConfig,
        has_special_tokens: bool = False,
    ) -> list[list[int]]:
        special_tokens = self.vocabulary_.marks
        # A checkpoint that does not force its first special token generates it itself.
        forced = self._get_checkpoint_generation_fields().get("forced", special_tokens.before)
        suppressed = set(self.vocabulary_.suppressed_tokens) - set(
            () if forced else special_tokens.before
        )
        banned = [*generation_config.banned, *suppressed]
        generation_config = replace(
            generation_config,
            start=special_tokens.start,
            forced=forced,
            ends=special_tokens.ends,
            banned=banned,
        )
        limits = np.minimum(
            self._compute_output_limits(sources.lengths), self._get_max_sequence_length()
        )
        seeds = (self._resolve_seed() << 24) + np.arange(len(sources))
        outputs = BatchGenerator(network, generation_config).generate_tokens(
            sources if has_special_tokens else self._add_source_tokens(sources), limits, seeds
        )
        # Strip a forced end token, so that a truncated output can be detected.
        lengths = limits - bool(generation_config.forced_last)
        return [tokens[:length] for tokens, length in zip(outputs, lengths, strict=True)]

    def _add_source_tokens(self, sources: Sequences) -> Sequences:
        """Add the special tokens to `sources`, and the instruction if the model has one."""
        instruction = self.vocabulary_.encode_sentences([self._get_instruction()])[0]
        return self.vocabulary_.add_special_tokens(sources.add_special_tokens(instruction, ()))

    def _get_instruction(self) -> str:
        return str(self._learned.get("instruction", ""))

    def _get_max_sequence_length(self) -> int:
        """Return the maximum number of tokens in a source or a target."""
        if "window" not in self._learned:
            return _MAX_SEQUENCE_LENGTH
        return int(
            self._learned["window"] - self._add_source_tokens(Sequences.from_rows([[]])).lengths[0]
        )

    def _get_max_source_length(self) -> int:
        """Return the longest source, in tokens, that the model handles reliably."""
        return (
            self._get_max_sequence_length()
            if "window" in self._learned
            else int(self._learned["longest"])
        )

    def _read_pairs(self, data: Any, y: Any) -> Corpus:
        if y is None:
            return data if isinstance(data, Corpus) else self._extract_pairs(read_text_table(data))
        targets = load_corpus(y)
        name = "the second list" if targets.source == "the text" else targets.source
        return align_answers(load_corpus(data), targets.texts, name)

    def _train_vocabulary(self, training: Corpus) -> Vocabulary:
        return Vocabulary.train_bpe(
            normalize_spaces(training.texts + training.answers)
        ).with_special_tokens((), (END,))

    def _tokenize_pairs(self, corpus: Corpus) -> tuple[Sequences, Sequences, Integers]:
        """Return the sources, the targets, and the rows where both are within the limit."""
        sources, targets = map(self.vocabulary_.encode_sentences, (corpus.texts, corpus.answers))
        usable_rows = np.flatnonzero(
            np.maximum(sources.lengths, targets.lengths) <= self._get_max_sequence_length()
        )
        if not len(usable_rows):
            raise DataError(
                f"{corpus.describe_lines(np.ones(len(corpus), dtype=bool))}: longer "
                f"than {self._get_max_sequence_length()} "
                "tokens, which leaves too few pairs to learn from."
            )
        return sources, targets, usable_rows

    def _record_corpus_statistics(self, corpus: Corpus) -> list[str]:
        sources, targets, usable_rows = self._tokenize_pairs(corpus)
        self._learned["columns"] = corpus.columns or self._learned.get("columns")
        length_ratio = float((targets.lengths / sources.lengths.clip(1))[usable_rows].max())
        for name, value in {
            "longest": int(sources.lengths[usable_rows].max()),
            "stretch": length_ratio,
        }.items():
            self._learned[name] = max(value, self._learned.get(name, 0))
        if not (is_too_long := ~np.isin(np.arange(len(corpus)), usable_rows)).any():
            return []
        return [
            f"Left out {corpus.describe_lines(is_too_long)}: longer than "
            f"{self._get_max_sequence_length()} tokens."
        ]

    def _make_examples(self, corpus: Corpus) -> Examples:
        """Return teacher-forcing examples: the decoder input is the target shifted right."""
        sources, targets, usable_rows = self._tokenize_pairs(corpus)
        sources, targets = (
            self._add_source_tokens(sources),
            self.vocabulary_.add_special_tokens(targets),
        )
        start = self.vocabulary_.marks.start

        def make_batch(rows: Integers, _: np.random.Generator | None) -> Batch:
            coarse = self.vocabulary_.marks.published
            answers = targets.pad_rows(usable_rows[rows], round_length=coarse)
            decoder_input = torch.nn.functional.pad(answers[:, :-1], (1, 0), value=start)
            return Batch(
                (sources.pad_rows(usable_rows[rows], round_length=coarse), decoder_input), answers
            )

        lengths, target_tokens = (
            (sources.lengths[usable_rows], targets.lengths[usable_rows]),
            targets.tokens,
        )
        return Examples(
            lengths, make_batch, np.bincount(target_tokens, minlength=len(self.vocabulary_)), 0.1
        )

    def _build_network(self) -> SequenceToSequence:
        return EncoderDecoder(len(self.vocabulary_), self._config, self._head_config)

    def _score(self, training: Corpus, validation: Corpus, test: Corpus) -> Evaluation:
        outputs = self.rewrite(self._prepare_network(), test.texts, self.check())
        return self._evaluate_outputs(
            test, outputs, training, format_count(len(test), "held-out pair")
        )

    def _describe_architecture(self) -> str:
        return f"{super()._describe_architecture()}, with a decoder"


def _drop_incomplete_pairs(pairs: Corpus) -> Corpus:
    """Drop the pairs that lack a source or a target, silently if they lack both."""
    pairs = pairs.take(
        np.flatnonzero(~(find_blank_texts(pairs.texts) & find_blank_texts(pairs.answers)))
    )
    if not len(pairs):
        raise DataError(f"There are no pairs in {pairs.source}.")
    return pairs.drop_rows(
        find_blank_texts(pairs.texts) | find_blank_texts(pairs.answers), "one side is empty"
    )
