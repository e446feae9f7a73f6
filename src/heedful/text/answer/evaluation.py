"""SQuAD exact match and F1, and a word-overlap baseline for question answering."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.verdict import check_win
from heedful.data.text.corpus import Corpus, split_sentences
from heedful.data.text.questions import Answer

_BASELINE_NAME = "the nearest sentence, less the question's words"


def evaluate_answers(test: Corpus, outputs: list[str], scope: str) -> Evaluation:
    methods = {
        MODEL: outputs,
        _BASELINE_NAME: list(
            map(_predict_baseline_answer, test.questions, test.texts, strict=True)
        ),
    }
    scores = pd.DataFrame(
        [
            100 * np.mean(list(map(_score_answer, predictions, test.answers, strict=True)), axis=0)
            for predictions in methods.values()
        ],
        list(methods),
        ["F1", "exact match"],
    )
    (f1, exact), (baseline_f1, baseline_exact) = scores.to_numpy()
    summary = (
        f"F1 {f1:.1f} and exact match {exact:.1f} on {scope}, "
        f"against {baseline_f1:.1f} and {baseline_exact:.1f} for {_BASELINE_NAME}."
    )
    references = [answers[0].text for answers in test.answers]
    examples = pd.DataFrame({"question": test.questions, "reference": references, MODEL: outputs})
    return Evaluation(summary, scores, _BASELINE_NAME, details=examples).report_problems(
        check_win(f1, baseline_f1, _BASELINE_NAME)
    )


def _normalize_words(text: str) -> list[str]:
    """Return the words of `text` in lower case, without ASCII punctuation or English articles."""
    return re.sub(r"\b(a|an|the)\b", " ", re.sub(r"[!-/:-@\[-`{-~]", "", text.lower())).split()


def _score_answer(output: str, answers: list[Answer]) -> tuple[float, bool]:
    """Return the best F1 and exact match of `output` over the reference `answers`."""
    predicted, references = (
        _normalize_words(output),
        [_normalize_words(answer.text) for answer in answers],
    )
    overlap_counts = [(Counter(predicted) & Counter(words)).total() for words in references]
    f1 = (
        2 * overlap / max(len(predicted + words), 1)
        for overlap, words in zip(overlap_counts, references, strict=True)
    )
    return max(f1), predicted in references


def _predict_baseline_answer(question: str, passage: str) -> str:
    question_words = set(_normalize_words(question))
    nearest = max(
        map(_normalize_words, split_sentences(passage)),
        key=lambda words: len(question_words.intersection(words)),
    )
    return " ".join(word for word in nearest if word not in question_words)
