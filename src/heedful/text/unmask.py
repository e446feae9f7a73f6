"""The estimator behind `heedful unmask`."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from heedful.base.estimator import validate_integer
from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.verdict import check_score, format_count, summarize_accuracy
from heedful.data.ragged import Flags, Floats, Integers
from heedful.data.text.corpus import Corpus, find_blank_texts, load_corpus, split_sentences
from heedful.data.text.labelled_tokens import LabelledTokens
from heedful.data.text.sequences import Sequences
from heedful.data.text.tokens import Vocabulary, normalize_spaces
from heedful.errors import DataError, ModelError
from heedful.nn import PAD, TextEncoder
from heedful.pretrained.checkpoint import Checkpoint
from heedful.pretrained.mapping import ModelSpec
from heedful.text.base.estimator import TextEstimator
from heedful.text.base.ngrams import predict_from_neighbours
from heedful.text.base.trainer import Batch, Examples, compute_batch_logits, compute_example_losses

_MASK_PATTERN = re.compile(r"(?i)\[MASK\]|<mask>")
_MASK_RATE = 0.2
_MAX_LINE_LENGTH = 2000  # characters; longer training lines are split into sentences


@dataclass(kw_only=True, eq=False, repr=False)
class MaskFiller(TextEstimator[TextEncoder]):
    """A BERT-style masked language model. `TextClassifier` can be initialized from it."""

    _SAMPLE_NOUN, _KIND, _HEAD = "line", "encoder", "mask"

    def fit(self, data: Any, y: None = None) -> Self:
        """Train on a file, a string with line breaks, or a list of lines."""
        corpus = load_corpus(data)
        if (empty := find_blank_texts(corpus.texts)).all():
            raise DataError(f"There is no text in {corpus.source}.")
        corpus = corpus.take(np.flatnonzero(~empty))
        parts = [
            split_sentences(text) if len(text) > _MAX_LINE_LENGTH else [text]
            for text in corpus.texts
        ]
        lines = np.repeat(corpus.lines, [len(line) for line in parts])
        return self._fit_corpus(
            replace(corpus, texts=[part for line in parts for part in line], lines=lines)
        )

    def predict(self, texts: Any) -> list[str]:
        """Return each text with every `[MASK]` replaced by the most probable token."""
        corpus = load_corpus(texts, strings_are_text=True)
        table = self.candidates(corpus, top_k=1)
        predictions, filled_lines = iter(table["token"]), set(table["line"])
        return [
            _MASK_PATTERN.sub(lambda _: next(predictions), text) if line in filled_lines else text
            for line, text in zip(corpus.lines, corpus.texts, strict=True)
        ]

    def candidates(self, texts: Any, top_k: int = 5) -> pd.DataFrame:
        """Return the `top_k` tokens per mask, in the columns line, mask, token, probability."""
        corpus = load_corpus(texts, strings_are_text=True)
        self.check(corpus, top_k)
        parts = [_MASK_PATTERN.split(text) for text in corpus.texts]
        context = self._check_readable(replace(corpus, texts=list(map("".join, parts))))
        unreadable_lines = np.asarray(corpus.lines)[self._report_unreadable(context)]
        top_k = min(top_k, len(self.vocabulary_))
        lines = Sequences.from_rows(list(map(self._encode_with_masks, parts)))
        logits = self._compute_mask_logits(lines, lines.tokens == self.vocabulary_.marks.mask)

        # A mask after a space starts a word, and a mask after a letter continues one.
        labels = self.vocabulary_.token_texts
        starts_word = torch.tensor([label.startswith(" ") for label in labels])
        is_usable = torch.tensor([bool(label.strip()) for label in labels])
        is_usable[[*self.vocabulary_.suppressed_tokens, *self.vocabulary_.marks.ends]] = False
        preceding_characters = [f" {part}"[-1] for line in parts for part in line[:-1]]
        is_excluded = [
            ~starts_word if character.isspace() else starts_word & character.isalnum()
            for character in preceding_characters
        ]
        probabilities, tokens = (
            logits.where(is_usable & ~torch.stack(is_excluded), -1e9).softmax(-1).topk(top_k)
        )
        counts = [len(line) - 1 for line in parts]
        table = pd.DataFrame(
            {
                "line": np.repeat(corpus.lines, counts).repeat(top_k),
                "mask": np.concatenate([np.arange(count) + 1 for count in counts]).repeat(top_k),
                "token": [labels[token].strip() for token in tokens.flatten().tolist()],
                "probability": probabilities.flatten().double().numpy(),
            }
        )
        is_retained = (table["probability"] > 0) & ~table["line"].isin(unreadable_lines)
        return table[is_retained].reset_index(drop=True)

    def check(self, corpus: Corpus, top_k: int) -> None:
        """Validate the arguments of `candidates`. The model need not be fitted."""
        validate_integer(top_k, "--top-k", 1, 10**6)
        if not any(map(_MASK_PATTERN.search, corpus.texts)):
            raise DataError(
                f"There is no [MASK] in {corpus.source}. Put one where a word is wanted."
            )

    def log_probabilities(self, texts: Any) -> Floats:
        """Return each text's pseudo-log-likelihood, by masking one token at a time."""
        corpus = self._check_readable(load_corpus(texts, strings_are_text=True))
        network, (windows, text_indices) = self._prepare_network(), self._split_into_windows(corpus)
        copies = Sequences.from_rows([windows[row] for row in windows.get_row_indices()])
        is_masked = np.zeros(len(copies.tokens), dtype=bool)
        is_masked[
            copies.starts + np.arange(len(copies)) - windows.starts[windows.get_row_indices()]
        ] = True
        token_losses = compute_example_losses(
            network, self._make_masked_examples(copies, is_masked)
        )
        return -np.bincount(
            text_indices[windows.get_row_indices()], token_losses, len(corpus)
        ).astype(float)

    def as_checkpoint(self, name: str) -> Checkpoint:
        """Return this encoder as a `Checkpoint` to fine-tune for another task."""
        blueprint = ModelSpec(
            kind=self._KIND,
            stack=self._config,
            head_config=self._head_config,
            weights=dict(self.module_.state_dict()),
            max_length=self._learned.get("window", self._get_window_capacity()),
        )
        return Checkpoint(name, blueprint, self.vocabulary_, {})

    def _label_tokens(self, text: str) -> LabelledTokens:
        vocabulary, (first, *others) = self.vocabulary_, _MASK_PATTERN.split(text)
        tokens = LabelledTokens.from_sentence(vocabulary, first)
        for part in others:
            tokens += LabelledTokens.from_ids(vocabulary, [self._get_mask_id()], is_special=False)
            tokens += LabelledTokens.from_text(vocabulary, re.sub(r"\s+", " ", part).rstrip())
        return tokens.add_special_tokens(
            vocabulary, vocabulary.marks.before, vocabulary.marks.after
        )

    def _encode_with_masks(self, parts: list[str]) -> list[int]:
        """Return the tokens of `parts`, joined by mask tokens."""
        parts = [re.sub(r"\s+", " ", part) for part in (f" {parts[0]}", *parts[1:])]
        encoded = self.vocabulary_.encode([part.rstrip() for part in parts])
        return [
            token for index in range(len(parts)) for token in (*encoded[index], self._get_mask_id())
        ][:-1]

    def _get_mask_id(self) -> int:
        if (mask := self.vocabulary_.marks.mask) is None:
            raise ModelError(f"{self._learned['origin']} has no token for a mask.")
        return mask

    def _train_vocabulary(self, training: Corpus) -> Vocabulary:
        return Vocabulary.train_bpe(normalize_spaces(training.texts))

    def _split_into_windows(self, corpus: Corpus) -> tuple[Sequences, Integers]:
        return self.vocabulary_.encode_sentences(corpus.texts).split_into_windows(
            self._get_window_capacity()
        )

    def _make_masked_examples(self, windows: Sequences, is_masked: Flags) -> Examples:
        """Return examples masked at `is_masked`. Training samples a new mask for each batch."""
        special_tokens = self.vocabulary_.marks
        all_targets = windows.add_special_tokens(
            [PAD] * len(special_tokens.before), [PAD] * len(special_tokens.after)
        )
        fixed_targets = replace(all_targets, tokens=all_targets.tokens.copy())
        fixed_targets.tokens[np.flatnonzero(all_targets.tokens != PAD)[~is_masked]] = PAD
        inputs = self.vocabulary_.add_special_tokens(windows)

        def make_batch(rows: Integers, generator: np.random.Generator | None) -> Batch:
            targets = (all_targets if generator else fixed_targets).pad_rows(rows)
            if generator:
                draws = torch.from_numpy(generator.random(targets.shape)).where(targets != PAD, 1)
                targets[draws > max(_MASK_RATE, float(draws.min()))] = PAD
            return Batch(
                (inputs.pad_rows(rows).where(targets == PAD, self._get_mask_id()),), targets
            )

        counts = np.bincount(windows.tokens, minlength=len(self.vocabulary_))
        return Examples((inputs.lengths,), make_batch, counts)

    def _compute_mask_logits(self, lines: Sequences, is_masked: Flags) -> Tensor:
        """Return logits (masked tokens, vocabulary), in the order of the text."""
        windows, _ = lines.split_into_windows(self._get_window_capacity())
        counts = np.bincount(windows.get_row_indices()[is_masked], minlength=len(windows))
        batches = list(
            compute_batch_logits(
                self._prepare_network(), self._make_masked_examples(windows, is_masked)
            )
        )
        window_indices = np.concatenate([rows.repeat(counts[rows]) for rows, _, _ in batches])
        order = torch.from_numpy(window_indices.argsort(kind="stable"))
        return torch.cat([logits for _, logits, _ in batches]).cpu()[order]

    def _make_examples(self, corpus: Corpus) -> Examples:
        windows, _ = self._split_into_windows(corpus)
        return self._make_masked_examples(windows, _sample_evaluation_mask(windows))

    def _build_network(self) -> TextEncoder:
        return TextEncoder(len(self.vocabulary_), self._config, self._head_config)

    def _score(self, training: Corpus, validation: Corpus, test: Corpus) -> Evaluation:
        training_lines, lines = (
            self.vocabulary_.encode_sentences(part.texts) for part in (training, test)
        )
        # An unused token id.
        is_masked, separator_id = _sample_evaluation_mask(lines), len(self.vocabulary_)
        training_tokens, test_tokens = (
            part.add_special_tokens((), [separator_id]).tokens.astype(np.int64)
            for part in (training_lines, lines)
        )
        targets, positions = (
            lines.tokens[is_masked],
            np.flatnonzero(test_tokens != separator_id)[is_masked],
        )
        test_tokens[positions] = self._get_mask_id()
        predictions = {
            MODEL: self._compute_mask_logits(lines, is_masked).argmax(1).numpy(),
            "guessing from the two neighbours": predict_from_neighbours(
                training_tokens, test_tokens, positions
            ),
            "the most common token": np.bincount(training_lines.tokens).argmax(),
        }
        scores = pd.Series(
            {name: np.mean(prediction == targets) for name, prediction in predictions.items()}
        )
        summary, baseline = summarize_accuracy(scores, format_count(len(targets), "hidden token"))
        problem = check_score(scores[MODEL], scores[baseline], baseline)
        return Evaluation(summary, scores.to_frame("accuracy"), baseline).report_problems(problem)


def _sample_evaluation_mask(sequences: Sequences) -> Flags:
    """Return a reproducible mask of about 15% of the tokens, and at least one."""
    draws = np.random.default_rng(0).random(len(sequences.tokens))
    return np.asarray(draws <= max(0.15, draws.min()))
