"""`heedful compare`: the Transformer and the LSTM, on the same pairs for the same wall time."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from heedful.base.evaluation import Evaluation
from heedful.base.method_wrappers import use_torch_defaults
from heedful.base.splits import Split, split_randomly
from heedful.base.verdict import format_count
from heedful.data.ragged import Flags, Integers
from heedful.data.text.corpus import Corpus
from heedful.engine.budget import Budget
from heedful.engine.decoding import GenerationConfig
from heedful.engine.device import choose_hardware
from heedful.engine.progress import show_progress_bar
from heedful.engine.training import History
from heedful.errors import DataError
from heedful.nn.models.language import TextNetwork
from heedful.report.page import Page, Section
from heedful.text.base.trainer import Examples, TextTrainer
from heedful.text.base.translation_scores import compute_bleu_and_chrf
from heedful.text.translate.estimator import Translator
from heedful.text.translate.recall import (
    GAPS,
    NETWORKS,
    SYMBOL_COUNT,
    measure_gradient_decay,
    measure_recall,
)

MODELS = {"Transformer": "transformer", "LSTM": "lstm"}
_DATA_FRACTIONS = (1 / 9, 1 / 3, 1)
# Per run.
_MAIN_BUDGET_FRACTION, _SUBSET_BUDGET_FRACTION, _RECALL_BUDGET_FRACTION = 0.19, 0.05, 0.0125
_SNAPSHOT_PAIR_COUNT = 100  # validation pairs that each snapshot translates


@dataclass(frozen=True, kw_only=True, repr=False)
class Comparison:
    """The results of `compare`. Translation quality is measured by BLEU and chrF."""

    source: str
    evaluation: Evaluation  # the main runs: quality, speed and size
    by_time: pd.DataFrame
    by_length: pd.DataFrame
    by_amount: pd.DataFrame
    recall: pd.DataFrame
    gradients: pd.DataFrame  # a column for each model, and a row for each distance

    def __repr__(self) -> str:
        return repr(self.evaluation)

    def report(self) -> Page:
        return _build_comparison_page(self)


@dataclass(kw_only=True, eq=False, repr=False)
class _TrialTranslator(Translator):
    """A `Translator` with a fixed split, for one run of the comparison.

    It can save a snapshot at each validation. Snapshots are scored after the timed training.
    """

    split: Split
    saves_snapshots: bool = False

    _REFIT_THRESHOLD = 1.0
    _MIN_STEPS = 1  # the runs are compared at equal time

    def _split_corpus(self, corpus: Corpus, keys: Integers, seen: Flags, seed: int) -> Split:
        return self.split

    def _make_validator(self, validation: Corpus) -> Callable[[TextNetwork], float]:
        loss, self.stages = super()._make_validator(validation), list[Any]()

        def validate(network: TextNetwork) -> float:
            self.stages += [copy.deepcopy(network)] if self.saves_snapshots else []
            return loss(network)

        return validate

    def _score(self, training: Corpus, validation: Corpus, test: Corpus) -> Evaluation:
        subset = validation.take(range(min(len(validation), _SNAPSHOT_PAIR_COUNT)))
        snapshot_outputs = (
            self.rewrite(snapshot, subset.texts, GenerationConfig()) for snapshot in self.stages
        )
        self.qualities = [
            compute_bleu_and_chrf(outputs, subset.answers) for outputs in snapshot_outputs
        ]
        started = time.perf_counter()
        self.outputs = self.rewrite(self.module_, test.texts, GenerationConfig())
        self.writing_speed = len(self.vocabulary_.encode_sentences(self.outputs).tokens) / (
            time.perf_counter() - started
        )
        return Evaluation("")

    def _group_duplicates(self, corpus: Corpus, keys: Integers, strict: bool = False) -> Integers:
        return keys

    def _check_training(
        self, history: History, fitting: TextTrainer, examples: Examples
    ) -> str | None:
        """Report no problem: a trial is never saved, and no improvement is a valid result."""
        return None

    def _get_budget_warnings(self, passes: float) -> list[str]:
        return []


@use_torch_defaults()
def compare(data: Any, y: Any = None, *, budget: str | float = "10m", **options: Any) -> Comparison:
    """Train both kinds of translator on pairs, and both on a recall task, in about `budget`.

    `data`, `y` and the other options are those of `Translator`. Translations are greedy.
    """
    seconds, settings = Budget(budget).allocate_seconds(1) or 0.0, Translator(**options)
    hardware, seed = choose_hardware(settings.device, settings.precision), settings._resolve_seed()
    pairs = settings.prepare(data, y)
    groups = settings._group_duplicates(pairs, pairs.hash_texts())
    split = split_randomly(groups, np.zeros(len(pairs), dtype=bool), 500, seed)
    if not len(split.test):
        raise DataError(
            f"It takes 100 different pairs to compare on, and {pairs.source} has fewer. "
            "Near copies count as one pair."
        )
    test, shuffled = pairs.take(split.test), np.random.default_rng(seed).permutation(split.training)

    def run_trial(
        model: str, budget_fraction: float, data_fraction: float = 1, saves_snapshots: bool = False
    ) -> _TrialTranslator:
        trial_split = split._replace(training=shuffled[: round(data_fraction * len(shuffled))])
        overrides: dict[str, Any] = {
            "architecture": MODELS[model],
            "budget": f"{budget_fraction * seconds:f}",
            "random_state": seed,
        }
        return _TrialTranslator(
            **options | overrides, split=trial_split, saves_snapshots=saves_snapshots
        ).fit(pairs)

    main_trials = {
        model: run_trial(model, _MAIN_BUDGET_FRACTION, saves_snapshots=True) for model in MODELS
    }
    by_amount = [
        {
            "model": model,
            "pairs": len(trial.split.training),
            **compute_bleu_and_chrf(trial.outputs, test.answers),
        }
        for fraction in _DATA_FRACTIONS
        for model in MODELS
        for trial in [run_trial(model, _SUBSET_BUDGET_FRACTION, fraction)]
    ]
    recall: list[dict[str, Any]] = []
    with show_progress_bar("Recall task" if settings.progress else None) as show_progress:
        for gap, model in ((gap, model) for gap in GAPS for model in NETWORKS):
            result = measure_recall(model, gap, _RECALL_BUDGET_FRACTION * seconds, hardware, seed)
            recall.append({"model": model, "gap": gap, **result})
            show_progress(len(recall) / len(GAPS) / len(NETWORKS))
    return Comparison(
        source=pairs.source,
        evaluation=_summarize_trials(
            main_trials, test, pd.DataFrame(recall), _MAIN_BUDGET_FRACTION * seconds
        ),
        by_time=pd.DataFrame(
            {"model": model, "seconds": second, **metrics}
            for model, trial in main_trials.items()
            for second, metrics in zip(trial.history_["seconds"], trial.qualities, strict=True)
        ),
        by_length=_score_by_length(main_trials, test),
        by_amount=pd.DataFrame(by_amount),
        recall=pd.DataFrame(recall),
        gradients=measure_gradient_decay(seed),
    )


def _summarize_trials(
    main_trials: dict[str, _TrialTranslator], test: Corpus, recall: pd.DataFrame, seconds: float
) -> Evaluation:
    scores = pd.DataFrame(
        {
            model: compute_bleu_and_chrf(trial.outputs, test.answers)
            | {
                "tokens trained a second": trial.tokens_seen_ / trial.history_["seconds"].iloc[-1],
                "tokens written a second": trial.writing_speed,
                "weights": sum(weight.numel() for weight in trial.module_.parameters()),
            }
            for model, trial in main_trials.items()
        }
    ).T
    best, worst = scores["chrF"].sort_values(ascending=False).index
    formatted_scores = {
        name: f"BLEU {row.BLEU:.1f}, chrF {row.chrF:.1f}, {row.weights / 1e6:.1f}M weights"
        for name, row in scores.iterrows()
    }
    relation = "is ahead of" if scores.chrF[best] - scores.chrF[worst] >= 1 else "is level with"
    max_gaps = recall[recall["accuracy"] >= 0.9].groupby("model")["gap"].max()
    gaps = ", ".join(f"{name} {max_gaps.get(name, 'none')}" for name in NETWORKS)
    summary = (
        f"With up to {seconds:.3g} s each, the {best} "
        f"({formatted_scores[best]}) {relation} the {worst} "
        f"({formatted_scores[worst]}) on {format_count(len(test), 'held-out pair')}. "
        "The longest gap over which "
        f"each learned to recall one of {SYMBOL_COUNT} symbols, of up to {GAPS[-1]}: {gaps}."
    )
    return Evaluation(summary, scores)


def _score_by_length(main_trials: dict[str, _TrialTranslator], test: Corpus) -> pd.DataFrame:
    """Return the scores of the test pairs in up to five bins of source length."""
    lengths = next(iter(main_trials.values())).vocabulary_.encode_sentences(test.texts).lengths
    edges = np.quantile(lengths, np.linspace(0, 1, min(5, len(test) // 10) + 1)[1:-1])
    groups = pd.Series(lengths).groupby(np.searchsorted(edges, lengths)).indices.values()
    return pd.DataFrame(
        {"model": model, "source tokens": lengths[rows].mean(), "pairs": len(rows)}
        | compute_bleu_and_chrf([trial.outputs[row] for row in rows], test.take(rows).answers)
        for model, trial in main_trials.items()
        for rows in map(np.asarray, groups)
    )


def _build_comparison_page(result: Comparison) -> Page:
    # Matplotlib is slow to import.
    from heedful.report.text_charts import make_bar_chart, make_line_chart

    def pivot_by_model(table: pd.DataFrame, index_column: str, value: str = "chrF") -> pd.DataFrame:
        return table.pivot_table(value, index_column, "model", sort=False).sort_index()

    scores = result.evaluation.scores
    translation_charts = [
        make_line_chart(
            "Quality against time: chrF on validation pairs",
            pivot_by_model(result.by_time, "seconds"),
        ),
        make_bar_chart("Tokens a second", scores.filter(like="a second")),
        make_line_chart(
            "Quality by sentence length: chrF", pivot_by_model(result.by_length, "source tokens")
        ),
        make_line_chart(
            "Quality by amount of training data: chrF", pivot_by_model(result.by_amount, "pairs")
        ),
    ]
    recall_charts = [
        make_line_chart(
            "Share recalled", pivot_by_model(result.recall, "gap", "accuracy"), log_axis="x"
        ),
        make_line_chart("Gradient, relative to the last token's", result.gradients, log_axis="y"),
    ]
    return Page(
        title="Transformer against LSTM",
        subtitle=f"From {PurePath(result.source).name}",
        verdict=result.evaluation.verdict,
        sections=[
            Section(
                "Translation",
                "Both had the same pairs, tokens, optimiser and wall time, and translate greedily. "
                "The runs by amount of data are shorter ones, all given the same time.",
                table=scores,
                charts=translation_charts,
            ),
            Section(
                "Memory over distance",
                "Small networks of each kind had the same time to learn to repeat one of "
                f"{SYMBOL_COUNT} symbols after a gap of fillers. The "
                "gradient is that of the loss on "
                "each source token before training. Where it vanishes, that token teaches nothing.",
                charts=recall_charts,
            ),
        ],
    )
