"""The estimator behind `heedful classify` for text."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassifierMixin
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import accuracy_score
from torch import Tensor

from heedful.base.estimator import emit_warnings
from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.label_spellings import merge_spellings
from heedful.base.labels import (
    MAJORITY_BASELINE,
    add_prediction_columns,
    add_training_verdict,
    compute_probabilities,
    convert_labels_to_text,
    fit_labels,
    fit_temperature,
    flag_first_occurrences,
    get_label_indices,
    get_pretrained_labels,
    match_label_spellings,
    normalize_labels,
    split_class_templates,
)
from heedful.base.near_duplicates import match_sketches, sketch_texts
from heedful.base.splits import Split, decode_checksums, encode_checksums
from heedful.base.verdict import format_count
from heedful.data.io.writer import match_frame_type
from heedful.data.ragged import Flags, Floats, Integers
from heedful.data.tables.table import Table
from heedful.data.text.corpus import Corpus, align_answers, find_blank_texts, load_corpus
from heedful.data.text.text_columns import (
    LABEL_NAME_PATTERN,
    extract_corpus,
    find_first_column,
    is_headerless,
    select_label_column,
    select_text_column,
)
from heedful.data.text.text_tables import read_text_table
from heedful.data.text.tokens import MASK, Vocabulary, normalize_spaces
from heedful.engine.budget import Budget
from heedful.engine.device import use_seed
from heedful.engine.model_file import read_model
from heedful.errors import DataError, ModelError
from heedful.nn import PAD, PooledEncoder
from heedful.nn.vocabulary import TokenTable
from heedful.pretrained.checkpoint import Checkpoint
from heedful.text.base.estimator import TextEstimator
from heedful.text.base.trainer import Batch, Examples, compute_batch_logits, compute_states
from heedful.text.classify.evaluation import evaluate_text_labels, predict_baselines
from heedful.text.unmask import MaskFiller

_SINGLE_LABEL_TYPE = "single_label_classification"
_BASELINE_FRACTION = 0.15  # of the budget
_MAX_HEAD_TOKENS = 1_000_000  # that `_fit_head` encodes, in a few seconds
_MAX_SKETCH_COUNT = 200_000  # texts, at 16 bytes each in the model file
_TOKEN_DROPOUT_RATE = 0.15  # so that no label depends on a single word


@dataclass(kw_only=True, eq=False, repr=False)
class TextClassifier(ClassifierMixin, TextEstimator[PooledEncoder]):  # type: ignore[misc]
    """A Transformer encoder for text classification. docs/classify.md has the options.

    `pretrained` can also be the file of a saved `MaskFiller`. `case_sensitive` says whether labels
    that differ only in letter case are different classes. By default this is inferred from the
    texts.
    """

    text_column: str | None = None
    label: str | None = None
    case_sensitive: bool | None = None

    _SAMPLE_NOUN, _KIND, _HEAD = "text", "encoder", "labels"
    _MAX_HELD_OUT = 1000

    @property
    def classes_(self) -> np.ndarray:
        self._fitted_module()
        return np.array(self._learned["labels"])

    def fit(self, data: Any, y: Any = None) -> Self:
        """Train on a table of texts and labels, or on texts `data` and labels `y`."""
        corpus = self.prepare(data, y)
        is_warm = self.warm_start and self.__sklearn_is_fitted__() and len(self._training_hashes)
        known_labels = self._learned["labels"] if is_warm else []

        def vectorize(rows: Integers) -> Any:
            vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True)
            return vectorizer.fit_transform(corpus.take(rows).texts)

        labels = normalize_labels(corpus.answers, known_labels)
        labels = merge_spellings(labels, known_labels, vectorize, self.case_sensitive)
        return self._fit_corpus(replace(corpus, answers=labels))

    def predict(self, texts: Any) -> np.ndarray:
        """Return a label for each text of a list or frame, or None for an unreadable text."""
        probabilities = self.predict_proba(texts)
        labels, is_unreadable = (
            self.classes_[probabilities.argmax(1)],
            np.isnan(probabilities[:, 0]),
        )
        return np.where(is_unreadable, np.array(None), labels) if is_unreadable.any() else labels

    def predict_proba(self, texts: Any) -> Floats:
        """Return probabilities (texts, classes), with NaN for a text in an unsupported script.

        An empty text gets the class frequencies of the training data.
        """
        probabilities = self._predict_proba(corpus := self.texts_of(texts))
        if len(self.classes_) > 1:
            probabilities[find_blank_texts(corpus.texts)] = self._learned["shares"]
        return probabilities

    def score(self, texts: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. A text that the model cannot read counts as wrong."""
        predictions = convert_labels_to_text(self.predict(texts))
        return float(
            accuracy_score(convert_labels_to_text(y), predictions, sample_weight=sample_weight)
        )

    def labelled(self, data: Any) -> Any:
        """Return `data` as a table, with the added columns `prediction` and `probability`.

        Both are blank for an empty text, and for one in a script that the model cannot read.
        """
        table = read_text_table(data) if _is_table(data) else None
        corpus = self.texts_of(table or data)
        frame = (
            table.frame.assign(**table.originals) if table else pd.DataFrame({"text": corpus.texts})
        )
        probabilities = self._predict_proba(corpus)
        return match_frame_type(data, add_prediction_columns(frame, self.classes_, probabilities))

    def evaluate(self, data: Any, y: Any = None) -> Evaluation:
        """Return accuracy and macro F1 on the labelled texts not seen in training."""

        def score(unseen: Corpus) -> Evaluation:
            majority_label = self.classes_[np.argmax(self._learned["shares"])]
            predictions = {
                MODEL: self.predict(unseen),
                MAJORITY_BASELINE: [majority_label] * len(unseen),
            }
            scope = f"{format_count(len(unseen), 'text')} from {unseen.source}"
            if not self._training_data:
                return add_training_verdict(
                    evaluate_text_labels(unseen, predictions, scope), self.evaluation_
                )
            predictions |= predict_baselines(
                self._training_data, unseen.texts, self._baseline_seconds
            )
            return evaluate_text_labels(unseen, predictions, scope)

        self._fitted_module()
        corpus = self.prepare(data, y)
        labels = match_label_spellings(self.classes_, corpus.answers, corpus.source)
        if isinstance(labels, Evaluation):
            return labels
        return self._evaluate_unseen(replace(corpus, answers=labels), score)

    def prepare(self, data: Any, y: Any = None) -> Corpus:
        """Read and validate labelled texts, and return a `Corpus` for reuse in several calls."""
        if isinstance(data, Corpus) and y is None:
            return data
        if y is None:
            table = read_text_table(data)
            text, label = self._find_columns(table)
            label = label or select_label_column(table, self.label, text)
            cells, corpus = table.frame[label], extract_corpus(table, text, label)
            y = table.read_labels(label) if pd.api.types.is_string_dtype(cells.dropna()) else cells
        else:
            corpus = self.texts_of(data)
        labels = ["" if pd.isna(label) else label for label in pd.Series(list(y), dtype=object)]
        corpus = align_answers(corpus, labels, "the list of labels")
        if not len(corpus):
            raise DataError("There are no texts to learn from.")
        return corpus.drop_rows(
            find_blank_texts(corpus.texts) | find_blank_texts(corpus.answers), "no text or no label"
        )

    def _find_columns(self, table: Table) -> tuple[str, str | None]:
        """Return the text column of `table`, and its label column or None."""
        fitted_state = self._learned if self.__sklearn_is_fitted__() else {}
        text, label = fitted_state.get("columns") or (None, None)
        known_labels = {str(name).casefold() for name in fitted_state.get("labels", ())}
        candidates = (
            table.names
            if is_headerless(table)
            else filter(None, [find_first_column(table, (), LABEL_NAME_PATTERN)])
        )
        label_columns = [
            n
            for n in candidates
            if table.read_labels(n).str.casefold().isin(known_labels).mean() > 0.9
        ]
        label = find_first_column(table, [self.label, label, *label_columns])
        text = (
            find_first_column(table, [self.text_column, text]) if fitted_state else self.text_column
        )
        return select_text_column(table, text, label), label

    def has_labels(self, data: Any) -> bool:
        """Return whether `data` is a table with any value in the model's label column."""
        if not isinstance(data, Table) or (label := self._find_columns(data)[1]) is None:
            return False
        return bool(len(data.sample_cells(label)))

    def texts_of(self, data: Any) -> Corpus:
        """Return the texts of a list, or of a table's text column."""
        if not _is_table(data):
            return load_corpus(data, strings_are_text=True)
        table = read_text_table(data)
        return extract_corpus(table, self._find_columns(table)[0])

    def _predict_proba(self, corpus: Corpus) -> Floats:
        """Return (texts, classes), with NaN for the texts that are empty or unreadable."""
        self._check_readable(corpus)
        is_unreadable, is_empty = self._find_unreadable(corpus), find_blank_texts(corpus.texts)
        if is_unreadable.any():
            emit_warnings(
                [
                    f"{corpus.describe_lines(is_unreadable)}: the model "
                    "cannot read the script, so no label."
                ]
            )
        if is_empty.any():
            emit_warnings([f"{corpus.describe_lines(is_empty)}: no text to label."])
        probabilities = compute_probabilities(
            self._compute_logits(corpus) / self._learned["temperature"]
        )
        probabilities[is_unreadable | is_empty] = np.nan
        return probabilities

    def _open_checkpoint(self) -> Checkpoint:
        if not (path := Path(self._locate_pretrained())).is_file():
            return super()._open_checkpoint()
        header, tensors = read_model(path)
        if (kind := header["estimator"]) != MaskFiller.__name__:
            raise ModelError(
                f"{self.pretrained} holds a {kind}, not an encoder from heedful unmask."
            )
        return MaskFiller.restore(header, tensors).as_checkpoint(path.name)

    def _load_network(self, checkpoint: Checkpoint, to_train: bool) -> None:
        """With `to_train`, discard the pretrained head, because the labels are new."""
        names = {} if to_train else checkpoint.config.get("id2label", {"0": "0", "1": "1"})
        if names and checkpoint.config.get("problem_type") not in (None, _SINGLE_LABEL_TYPE):
            raise ModelError(f"{checkpoint.name} does not give one label to each text.")
        self._learned |= get_pretrained_labels(names)
        headless = replace(checkpoint, spec=replace(checkpoint.spec, heads={}))
        super()._load_network(headless if to_train else checkpoint, to_train)

    def _initialize_fit(self, corpus: Corpus) -> bool:
        is_warm = super()._initialize_fit(corpus)
        previous_labels, hint = self._learned.get("labels", []), "Check --label."
        self._learned |= fit_labels(corpus.answers, previous_labels, corpus.source, "text", hint)
        self._learned["columns"] = list(corpus.columns)
        self._store_sketches(corpus)
        if previous_labels:
            self._resize_head(get_label_indices(previous_labels, self._learned["labels"]))
        return is_warm

    def _store_sketches(self, corpus: Corpus) -> None:
        """Add to the hashes by which a saved model recognises near copies of its training texts."""
        sketches, known_sketches = self._sketch(corpus.texts[:_MAX_SKETCH_COUNT])
        joined = np.unique(np.concatenate([known_sketches, sketches]), axis=0)[:_MAX_SKETCH_COUNT]
        self._learned["sketches"] = encode_checksums(joined.view(np.uint32))

    def _find_near_copies(self, corpus: Corpus) -> Flags:
        if "sketches" not in self._learned:
            return super()._find_near_copies(corpus)
        return match_sketches(*self._sketch(corpus.texts))

    def _sketch(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the sketches of `texts` and those stored. The first call sets the boilerplate."""
        stored = self._learned.get("boilerplate")
        sketches, boilerplate = sketch_texts(
            texts, None if stored is None else decode_checksums(stored)
        )
        self._learned.setdefault("boilerplate", encode_checksums(boilerplate))
        known_sketches = decode_checksums(self._learned.get("sketches", "")).astype(np.uint32)
        return sketches, known_sketches.view(np.uint16).reshape(-1, sketches.shape[1])

    def _resize_head(self, old_indices: Integers) -> None:
        """Give the head one row per label, and copy its previous rows to `old_indices`."""
        old = self.module_.labels
        with use_seed(self._resolve_seed(), torch.device("cpu")):
            new = TokenTable(len(self._learned["labels"]), self._config.width)
        for name in ("weight", "bias"):
            new.get_parameter(name).data[old_indices] = old.get_parameter(name).data.cpu()
        self.module_.labels = new

    def _group_duplicates(self, corpus: Corpus, keys: Integers, strict: bool = False) -> Integers:
        return split_class_templates(
            super()._group_duplicates(corpus, keys, strict), keys, corpus.answers
        )

    def _fit_baselines(self, training: Corpus, test: Corpus, budget: Budget) -> None:
        self._baseline_seconds = seconds = budget.allocate_seconds(_BASELINE_FRACTION)
        if len(test):
            self._baseline_guesses = predict_baselines(training, test.texts, seconds)

    def _fit_head(self, examples: Examples) -> bool:
        """Linear discriminant analysis of the states, with the covariance of all of them."""
        if self.vocabulary_.marks.published or examples.token_count > _MAX_HEAD_TOKENS:
            return False
        states, targets = (part.cpu() for part in compute_states(self.module_, examples))
        counts = targets.bincount(minlength=len(self._learned["labels"]))
        mean, covariance = states.mean(0), states.T.cov()
        covariance += 0.01 * covariance.diagonal().mean() * torch.eye(len(mean))
        sums = torch.zeros(len(counts), len(mean)).index_add(0, targets, states - mean)
        centroids = sums / (counts[:, None] + 1)
        weight = torch.linalg.solve(covariance, centroids.T).T
        self.module_.labels.weight.data.copy_(weight)
        bias = (counts + 1).log() - (weight * (mean + centroids / 2)).sum(1)
        self.module_.labels.bias.data.copy_(bias)
        return True

    def _split_corpus(self, corpus: Corpus, keys: Integers, seen: Flags, seed: int) -> Split:
        return super()._split_corpus(
            corpus, keys, seen | flag_first_occurrences(corpus.answers), seed
        )

    def _train_vocabulary(self, training: Corpus) -> Vocabulary:
        return Vocabulary.train_bpe(normalize_spaces(training.texts), lower=True)

    def _make_window_examples(self, corpus: Corpus, labels: Integers) -> tuple[Examples, Integers]:
        """Return an example for each window of each text, and the text index of each window."""
        windows, text_indices = self.vocabulary_.encode_sentences(corpus.texts).split_into_windows(
            self._get_window_capacity()
        )
        windows, special_tokens = (
            self.vocabulary_.add_special_tokens(windows),
            self.vocabulary_.marks,
        )

        def make_batch(rows: Integers, generator: np.random.Generator | None) -> Batch:
            tokens = windows.pad_rows(rows, round_length=special_tokens.published)
            if generator and not special_tokens.published:
                is_masked = torch.from_numpy(generator.random(tokens.shape) < _TOKEN_DROPOUT_RATE)
                tokens = tokens.masked_fill(is_masked & (tokens != PAD), MASK)
            return Batch((tokens,), torch.from_numpy(labels[text_indices[rows]]))

        counts = np.bincount(labels, minlength=len(self._learned["labels"]))
        return Examples((windows.lengths,), make_batch, counts, label_smoothing=0.1), text_indices

    def _encode_labels(self, corpus: Corpus) -> Integers:
        return get_label_indices(corpus.answers, self._learned["labels"])

    def _make_examples(self, corpus: Corpus) -> Examples:
        return self._make_window_examples(corpus, self._encode_labels(corpus))[0]

    def _compute_logits(self, corpus: Corpus) -> Tensor:
        """Return logits (texts, classes), averaged over the windows of each text."""
        examples, text_indices = self._make_window_examples(
            corpus, np.zeros(len(corpus), dtype=np.int64)
        )
        sums = torch.zeros(len(corpus), len(self._learned["labels"]))
        for rows, logits, _ in compute_batch_logits(self._prepare_network(), examples):
            sums.index_add_(0, torch.from_numpy(text_indices[rows]), logits.cpu())
        return (
            sums
            / torch.from_numpy(np.bincount(text_indices, minlength=len(corpus)).clip(1))[:, None]
        )

    def _build_network(self) -> PooledEncoder:
        return PooledEncoder(
            len(self.vocabulary_), self._config, len(self._learned["labels"]), self._head_config
        )

    def _score(self, training: Corpus, validation: Corpus, test: Corpus) -> Evaluation:
        logits, labels = (
            self._compute_logits(validation),
            torch.from_numpy(self._encode_labels(validation)),
        )
        self._learned["temperature"] = fit_temperature(logits, labels)
        predictions = {MODEL: self.classes_[self._compute_logits(test).argmax(1).numpy()]}
        predictions |= self._baseline_guesses
        return evaluate_text_labels(test, predictions, format_count(len(test), "held-out text"))


def _is_table(data: Any) -> bool:
    return isinstance(data, Table) or nw.dependencies.is_into_dataframe(data)
