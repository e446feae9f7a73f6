"""The estimator behind `heedful summarize`."""

import re
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd

from heedful.base.estimator import validate_integer
from heedful.base.evaluation import MODEL, Evaluation
from heedful.data.ragged import Integers
from heedful.data.tables.table import Table
from heedful.data.text.corpus import Corpus, split_sentences
from heedful.data.text.text_columns import (
    SUMMARY_NAME_PATTERN,
    extract_pairs,
    find_first_column,
    select_text_column,
)
from heedful.engine.decoding import GenerationConfig
from heedful.files import PathLike
from heedful.pretrained.checkpoint import Checkpoint
from heedful.text.base.pairs import PairEstimator
from heedful.text.base.translation_scores import retrieve_nearest_targets

_ROUGE_METRICS = {"rougeL": "ROUGE-L", "rouge1": "ROUGE-1", "rouge2": "ROUGE-2"}
_LEAD_BASELINE, _RETRIEVAL_BASELINE = (
    "the opening sentences",
    "the summary of the nearest training text",
)
_MAX_TOKENS = 128  # unless the user or the generation config sets a limit


@dataclass(kw_only=True, eq=False, repr=False)
class Summarizer(PairEstimator):
    """A pretrained encoder-decoder for summarization. `fit` is optional.

    See docs/summarize.md.
    """

    pretrained: PathLike | None = "google/flan-t5-base"
    max_tokens: int | None = None

    _MAX_HELD_OUT = 50
    _DEFAULT_GENERATION = GenerationConfig(beams=4, no_repeats=3)
    _TARGET_COLUMN_NAMES = SUMMARY_NAME_PATTERN
    _LONG_INPUT_WARNING = "longer than the model reads at once, so each part has its own summary"
    _SCRIPT_ADVICE = "Pass a T5 or BART checkpoint that was trained on that script as --pretrained."

    def _extract_pairs(self, table: Table) -> Corpus:
        """Return the pairs, with the column of long texts as the default source."""
        source, target = self._find_columns(table)
        target = self.target or target or find_first_column(table, (), SUMMARY_NAME_PATTERN)
        return extract_pairs(
            table, self.source or source or select_text_column(table, None, target), target
        )

    def _load_network(self, checkpoint: Checkpoint, to_train: bool) -> None:
        task = (checkpoint.config.get("task_specific_params") or {}).get("summarization", {})
        default_prefix = "summarize: " if checkpoint.config["model_type"] == "t5" else ""
        self._learned["instruction"] = task.get("prefix", default_prefix)
        super()._load_network(checkpoint, to_train)

    def _compute_output_limits(self, lengths: Integers) -> Integers:
        default = self._learned.get("max_new_tokens") or _MAX_TOKENS
        limit = default if self.max_tokens is None else self.max_tokens
        return np.full_like(lengths, validate_integer(limit, "--max-tokens", 1, 10**6))

    def _evaluate_outputs(
        self, test: Corpus, outputs: list[str], training: Corpus | None, scope: str
    ) -> Evaluation:
        """Compare ROUGE with the best lead-n baseline (n = 1, 2 or 3) and with retrieval."""
        lead_scores = [
            compute_rouge(
                [" ".join(split_sentences(text)[:count]) for text in test.texts], test.answers
            )
            for count in (1, 2, 3)
        ]
        best = max(lead_scores, key=lambda scores: scores["ROUGE-L"])
        rows = {MODEL: compute_rouge(outputs, test.answers), _LEAD_BASELINE: best}
        if training:
            rows[_RETRIEVAL_BASELINE] = compute_rouge(
                retrieve_nearest_targets(training, test.texts), test.answers
            )
        scores = pd.DataFrame(rows).T
        baseline = str(scores["ROUGE-L"].drop(MODEL).idxmax())
        score, baseline_score = scores["ROUGE-L"][[MODEL, baseline]]
        verdict = f"ROUGE-L {score:.1f} on {scope}, against {baseline_score:.1f} for {baseline}."
        examples = pd.DataFrame({"source": test.texts, "reference": test.answers, MODEL: outputs})
        evaluation = Evaluation(verdict, scores, baseline, details=examples)
        problem = f"The model does no better than {baseline}." if score <= baseline_score else None
        return evaluation.report_problems(problem)


def compute_rouge(outputs: list[str], references: list[str]) -> pd.Series:
    """Return the mean ROUGE F-measures on stemmed words.

    This uses a custom tokenizer, because the one in `rouge_score` drops non-ASCII characters.
    """
    from nltk.stem import PorterStemmer
    from rouge_score.rouge_scorer import RougeScorer

    stem = PorterStemmer().stem

    def tokenize_text(text: str) -> list[str]:
        matches = re.findall(r"[\u2e80-\u9fff]|[^\W_\u2e80-\u9fff]+", text.lower())
        return [stem(word) if len(word) > 3 else word for word in matches]

    scorer = RougeScorer(list(_ROUGE_METRICS), tokenizer=SimpleNamespace(tokenize=tokenize_text))
    rows = [
        [100 * row[key].fmeasure for key in _ROUGE_METRICS]
        for row in map(scorer.score, references, outputs, strict=True)
    ]
    return pd.DataFrame(rows, columns=list(_ROUGE_METRICS.values())).mean()
