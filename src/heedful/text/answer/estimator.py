"""The estimator behind `heedful answer`."""

from __future__ import annotations  # `inspect.signature` cannot resolve the lazy imports

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from heedful.base.estimator import emit_warnings
from heedful.base.evaluation import Evaluation
from heedful.base.verdict import format_count
from heedful.data.io.writer import match_frame_type
from heedful.data.ragged import Integers
from heedful.data.text.corpus import Corpus, find_blank_texts
from heedful.data.text.labelled_tokens import LabelledTokens, validate_single_text
from heedful.data.text.questions import read_questions
from heedful.data.text.sequences import Sequences
from heedful.data.text.tokens import Vocabulary
from heedful.errors import DataError, OptionError
from heedful.files import PathLike
from heedful.nn import SpanEncoder
from heedful.pretrained.scripts import clear_texts
from heedful.text.answer.evaluation import evaluate_answers
from heedful.text.base.estimator import TextEstimator
from heedful.text.base.trainer import Batch, Examples, compute_batch_logits

if TYPE_CHECKING:  # imported on use, as Matplotlib is slow to load
    from heedful.base.explain.explanation import Explanation

_MAX_WINDOW_LENGTH, _MAX_ANSWER_LENGTH = 384, 30  # tokens


class PassageWindow(NamedTuple):
    """A model input: a question, then tokens `first` to `last` of its passage at `offset`."""

    row: int
    passage: Any  # the tokenizer's Encoding
    first: int
    last: int
    offset: int
    tokens: list[int]


@dataclass(kw_only=True, eq=False, repr=False)
class Answerer(TextEstimator[SpanEncoder]):
    """A pretrained encoder for extractive question answering. See docs/answer.md."""

    pretrained: PathLike | None = "distilbert/distilbert-base-cased-distilled-squad"

    _SAMPLE_NOUN, _KIND, _HEAD = "question", "encoder", "span"
    _MAX_HELD_OUT = 100
    _SCRIPT_ADVICE = "Pass a BERT checkpoint that was trained on that script as --pretrained."

    def fit(self, data: Any, y: None = None) -> Self:
        """Fine-tune on a SQuAD file, or a table of `question`, `context` and `answer`."""
        corpus = _drop_unanswered(self.prepare(data))
        is_absent = [
            references[0].find_start(text) < 0
            for text, references in zip(corpus.texts, corpus.answers, strict=True)
        ]
        return self._fit_corpus(
            corpus.drop_rows(np.array(is_absent), "the answer is not in the passage")
        )

    def predict(self, data: Any, passages: Any = None) -> Any:
        """Return a table with the columns question, answer, score, start and end.

        `data` is a table, or the questions if `passages` is given. A single passage is used for all
        questions. The answer is `passage[start:end]`.
        """
        corpus = self.prepare(data, passages)
        self._check_readable(
            replace(corpus, texts=corpus.texts + corpus.questions, lines=np.tile(corpus.lines, 2))
        )
        if (empty := find_blank_texts(corpus.texts) | find_blank_texts(corpus.questions)).any():
            emit_warnings(
                [f"{corpus.describe_lines(empty)}: no question or no passage, so no answer."]
            )
        unreadable = self._report_unreadable(corpus)
        unreadable |= self._report_unreadable(replace(corpus, texts=corpus.questions))
        return match_frame_type(data, self._predict_answers(clear_texts(corpus, unreadable)))

    def evaluate(self, data: Any, outputs: Any = None) -> Evaluation:
        """Return F1 and exact match on the passages not seen in training.

        Pass `outputs` from `predict` to avoid predicting again.
        """
        corpus = self.prepare(data)
        predictions = self.predict(corpus) if outputs is None else outputs
        answers_by_line = dict(zip(corpus.lines, predictions["answer"], strict=True))

        def score(unseen: Corpus) -> Evaluation:
            scope = f"{format_count(len(unseen), 'question')} from {unseen.source}"
            return evaluate_answers(unseen, [answers_by_line[line] for line in unseen.lines], scope)

        self._fitted_module()
        return self._evaluate_unseen(_drop_unanswered(corpus), score)

    def explain(self, text: str, *, question: str | None = None, rank: bool = True) -> Explanation:
        """Return the attention weights for the passage `text` and `question`."""
        if question is None:
            return super().explain(text, rank=rank)
        self._fitted_module()
        vocabulary, question_tokens = (
            self.vocabulary_,
            self._label_tokens(validate_single_text(question)),
        )
        passage = LabelledTokens.from_text(
            vocabulary, validate_single_text(text)
        ).add_special_tokens(vocabulary, (), vocabulary.marks.after)
        return self._explain_sequences(
            [question_tokens + passage], [question, text], rank, len(question_tokens.ids)
        )

    def prepare(self, data: Any, passages: Any = None) -> Corpus:
        """Read and validate questions, and return a `Corpus` that several calls can reuse."""
        if passages is None:
            return data if isinstance(data, Corpus) else read_questions(data)
        questions, texts = (
            Corpus.from_texts(data, "the questions"),
            Corpus.from_texts(passages).texts,
        )
        if len(texts) not in (1, len(questions)):
            raise DataError(f"There are {len(questions):,} questions but {len(texts):,} passages.")
        texts = texts * len(questions) if len(texts) == 1 else texts
        return replace(questions, texts=texts, questions=questions.texts)

    def _split_passages(self, corpus: Corpus) -> list[PassageWindow]:
        """Split passages into windows that overlap by a third, so no answer is always split."""
        special_tokens, size = (
            self.vocabulary_.marks,
            min(_MAX_WINDOW_LENGTH, self._learned["window"]),
        )
        questions, distinct = (
            self.vocabulary_.encode_sentences(corpus.questions),
            list(set(corpus.texts)),
        )
        if (is_too_long := questions.lengths > size // 2).any():
            raise DataError(
                f"{corpus.describe_lines(is_too_long)}: a question "
                f"can have {size // 2} tokens at most."
            )
        passages, windows = (
            dict(zip(distinct, self.vocabulary_.encode_with_offsets(distinct), strict=True)),
            [],
        )
        for row in np.flatnonzero(questions.lengths).tolist():
            prefix, passage = (
                [*special_tokens.before, *questions[row], *special_tokens.after],
                passages[corpus.texts[row]],
            )
            capacity, tokens = size - len(prefix) - len(special_tokens.after), passage.ids
            for first in range(
                0, max(len(tokens) - capacity // 3, min(len(tokens), 1)), capacity - capacity // 3
            ):
                part = tokens[first : first + capacity]
                input_ids = [*prefix, *part, *special_tokens.after]
                windows.append(
                    PassageWindow(row, passage, first, first + len(part), len(prefix), input_ids)
                )
        return windows

    def _make_span_examples(self, windows: list[PassageWindow], spans: Tensor) -> Examples:
        sequences = Sequences.from_rows([window.tokens for window in windows])
        offsets = torch.tensor([window.offset for window in windows])

        def make_batch(rows: Integers, _: np.random.Generator | None) -> Batch:
            tokens = sequences.pad_rows(rows, round_length=True)
            segments = (torch.arange(tokens.shape[1]) >= offsets[rows, None]).long()
            return Batch((tokens, segments), spans[rows])

        return Examples(
            (sequences.lengths,), make_batch, np.ones(_MAX_WINDOW_LENGTH, dtype=np.int64)
        )

    def _make_examples(self, corpus: Corpus) -> Examples:
        """Return span examples. A window without the answer has the target span (0, 0)."""
        windows, spans = self._split_passages(corpus), []
        for row, passage, first, last, offset, _ in windows:
            start = (answer := corpus.answers[row][0]).find_start(corpus.texts[row])
            starts, ends = np.array(passage.offsets).T
            span = np.array([np.sum(ends <= start), np.sum(starts < start + len(answer.text)) - 1])
            spans.append((span - first + offset) * (first <= span[0] <= span[1] < last))
        return self._make_span_examples(windows, torch.from_numpy(np.stack(spans)))

    def _predict_answers(self, corpus: Corpus) -> pd.DataFrame:
        windows, best = self._split_passages(corpus), [(-np.inf, 0.0, 0, 0)] * len(corpus)
        examples = self._make_span_examples(windows, torch.zeros(len(windows), 2, dtype=torch.long))
        for rows, logits, _ in compute_batch_logits(self._prepare_network(), examples):
            for window_index, pair in zip(rows, logits.cpu().unflatten(0, (-1, 2)), strict=True):
                best[windows[window_index].row] = max(
                    best[windows[window_index].row], _find_best_span(windows[window_index], pair)
                )
        table = pd.DataFrame([span[1:] for span in best], columns=["score", "start", "end"])
        answers = [text[span[2] : span[3]] for text, span in zip(corpus.texts, best, strict=True)]
        return pd.DataFrame({"question": corpus.questions, "answer": answers}).join(table)

    def _train_vocabulary(self, training: Corpus) -> Vocabulary:
        raise OptionError("Answering has to start from a --pretrained encoder.")

    def _build_network(self) -> SpanEncoder:
        return SpanEncoder(len(self.vocabulary_), self._config, self._head_config)

    def _score(self, training: Corpus, validation: Corpus, test: Corpus) -> Evaluation:
        outputs = self._predict_answers(test)["answer"].tolist()
        return evaluate_answers(test, outputs, format_count(len(test), "held-out question"))


def _find_best_span(window: PassageWindow, logits: Tensor) -> tuple[float, float, int, int]:
    """Return the logit sum, probability, and start and end characters of the best span.

    The span is extended to word boundaries.
    """
    _, passage, first, last, offset, _ = window
    starts, ends = logits[:, offset : offset + last - first]
    allowed = (
        torch.ones(len(starts), len(starts), dtype=torch.bool).triu().tril(_MAX_ANSWER_LENGTH - 1)
    )
    sums = (starts[:, None] + ends).where(allowed, -torch.inf)
    start, end = (first + position for position in divmod(int(sums.argmax()), len(starts)))
    first_word, last_word = (
        passage.word_to_chars(passage.token_to_word(token_index)) for token_index in (start, end)
    )
    return (
        float(sums.max()),
        float((sums.max() - logits.logsumexp(1).sum()).exp()),
        first_word[0],
        last_word[1],
    )


def _drop_unanswered(corpus: Corpus) -> Corpus:
    if not any(corpus.answers):
        raise DataError(f"{corpus.source} has no right answers. Put them in a column named answer.")
    is_incomplete = np.array([not references for references in corpus.answers]) | find_blank_texts(
        corpus.questions
    )
    return corpus.drop_rows(is_incomplete, "no question or no answer")
