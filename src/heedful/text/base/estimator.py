"""The fit lifecycle that all text estimators share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from heedful.base.estimator import emit_warnings
from heedful.base.evaluation import UNSCORED, Evaluation
from heedful.base.near_duplicates import group_texts, merge_groups
from heedful.base.splits import Split, TrainingDataMixin, evaluate_unseen_samples, split_randomly
from heedful.base.verdict import check_training, format_count
from heedful.data.ragged import Flags, Integers
from heedful.data.text.corpus import Corpus
from heedful.data.text.tokens import Vocabulary
from heedful.engine.budget import Budget
from heedful.engine.device import choose_hardware, use_seed
from heedful.engine.inference.optimization import invalidate_inference_cache
from heedful.engine.training import History
from heedful.errors import OptionError
from heedful.nn import HeadConfig
from heedful.nn.models.language import TextNetwork
from heedful.text.base.model import TextModel
from heedful.text.base.sizing import plan_training, tuning_plan
from heedful.text.base.trainer import (
    Examples,
    TextTrainer,
    compute_target_losses,
    initialize_output_bias,
)


@dataclass(kw_only=True, eq=False, repr=False)
class TextEstimator[Network: TextNetwork](TrainingDataMixin, TextModel[Network]):
    """Base class of the trainable text models.

    A subclass converts texts to examples, builds the network, and scores it against baselines.
    """

    _SAMPLE_NOUN: ClassVar[str]  # the word for one sample in messages
    _MAX_HELD_OUT: ClassVar[int] = 500
    _REFIT_THRESHOLD: ClassVar[float] = 0.08  # refit if a larger fraction of the texts is held out
    # Steps that run even after the budget ends. Fine-tuning has fewer, as its steps are slower.
    _MIN_STEPS: ClassVar[int] = 40
    _MIN_TUNING_STEPS: ClassVar[int] = 10

    def _fit_corpus(self, corpus: Corpus) -> Self:
        return self._fit_atomically(lambda estimator_copy: estimator_copy._fit_in_place(corpus))

    def _fit_in_place(self, corpus: Corpus) -> bool:
        """Train with validation, score on the test set, and optionally refit on all texts.

        Return True if Ctrl-C interrupted it.
        """
        budget, hardware = Budget(self.budget), choose_hardware(self.device, self.precision)
        seed, keys = self._resolve_seed(), corpus.hash_texts()
        is_warm = self._initialize_fit(corpus)
        corpus = replace(corpus, groups=(groups := self._group_duplicates(corpus, keys)))
        split = self._split_corpus(corpus, groups, np.isin(keys, self._training_hashes), seed)
        if is_warm:
            self._check_readable(corpus)
        else:
            emit_warnings(corpus.notes)
            self.vocabulary_ = self._train_vocabulary(corpus.take(split.training))
        training, validation, test = map(corpus.take, split)
        emit_warnings(self._record_corpus_statistics(corpus))
        examples = self._make_examples(training)
        should_refit = len(test) and len(training) < (1 - self._REFIT_THRESHOLD) * len(corpus)
        self._fit_baselines(training, test, budget)
        seconds = budget.allocate_seconds(0.78 if should_refit else 0.99)
        if self.vocabulary_.marks.published:
            hardware = choose_hardware(self.device, self.precision, is_wide=True)
            plan = tuning_plan(
                examples.token_count, len(examples.lengths[0]), seconds, self._config
            )
        else:
            plan = plan_training(
                examples.token_count, seconds, hardware.device, self._config if is_warm else None
            )
        plan = replace(
            plan, min_steps=self._MIN_TUNING_STEPS if plan.is_fine_tuning else self._MIN_STEPS
        )

        with use_seed(seed, hardware.device):
            self._config, previous_network = plan.config, self.module_ if is_warm else None
            self.module_ = self._build_network()
            if previous_network:
                _copy_weights(self.module_, previous_network)
            else:
                initialize_output_bias(self.module_, examples)
            trainer = TextTrainer(self.module_, hardware, seed, plan)
            validate = self._make_validator(validation) if len(validation) else None
            history = trainer.run(examples, seconds, validate, self._get_progress_label("Training"))
            self._store_history(history)
            problem = self._check_training(history, trainer, examples)
            try:
                self.evaluation_ = self._evaluate_held_out(
                    training, validation, test
                ).report_problems(problem)
            except KeyboardInterrupt:  # keep the weights even without an evaluation
                self.evaluation_, history.interrupted = Evaluation(UNSCORED), True
            self._training_hashes = np.union1d(
                self._training_hashes, keys if should_refit else np.delete(keys, split.test)
            )
            if should_refit and not history.interrupted:
                trainer.plan = replace(plan, steps=history.best_step // 4 + 1, rate=plan.rate / 3)
                label = self._get_progress_label("Refitting on all the text")
                history = trainer.run(
                    self._make_examples(corpus), budget.allocate_seconds(0.97), None, label
                )
                invalidate_inference_cache(self.module_)
        self.tokens_seen_, self._training_data = trainer.tokens_seen, corpus
        self._learned["trained_on"] = (
            f"{format_count(len(corpus), self._SAMPLE_NOUN)}, in {trainer.epochs:.1f} passes "
            f"over {examples.token_count:,} tokens."
        )
        if trainer.epochs < 1 and not history.interrupted:
            emit_warnings(self._get_budget_warnings(trainer.epochs))
        return history.interrupted

    def _initialize_fit(self, corpus: Corpus) -> bool:
        """Validate the options, and return whether there is a network to warm-start from."""
        if not hasattr(self, "module_") and self.pretrained:
            self._check_before_download(corpus, to_train=True)
            self._load_checkpoint(self._open_checkpoint(), to_train=True)
        elif not hasattr(self, "module_"):
            self._training_hashes, self._learned, self._head_config = (
                np.zeros(0, dtype=np.int64),
                {},
                HeadConfig(),
            )
        return hasattr(self, "module_")

    def _group_duplicates(self, corpus: Corpus, keys: Integers, strict: bool = False) -> Integers:
        """Return an id for each text that its copies and near copies share."""
        return merge_groups(keys, group_texts(corpus.texts, strict))

    def _fit_baselines(self, training: Corpus, test: Corpus, budget: Budget) -> None:
        """Fit any baselines that take long, before training takes the rest of the `budget`."""

    def _fit_head(self, examples: Examples) -> bool:
        """Fit only the output layer, in closed form. Return False if this job cannot."""
        return False

    def _check_training(
        self, history: History, trainer: TextTrainer, examples: Examples
    ) -> str | None:
        """Return a description of any training problem, or None.

        Raise OptionError if the budget ended before training improved on the initial weights.
        """
        is_untrained = not (history.best_step or history.interrupted or len(self._training_hashes))
        if is_untrained and self.budget is not None and trainer.epochs < 1:
            cause = (
                f"The budget of {self.budget} ran out after {trainer.epochs:.0%} of the text, "
                "before training had improved the model"
            )
            if not self._fit_head(examples):
                raise OptionError(f"{cause}. Raise --budget.")
            return f"{cause}, so only its output layer is fitted. Raise --budget."
        return check_training(history, trainer.plan.min_steps)

    def _evaluate_unseen(self, corpus: Corpus, score: Callable[[Corpus], Evaluation]) -> Evaluation:
        """Also exclude near duplicates of the training texts, if those are still in memory."""
        emit_warnings(corpus.notes)
        is_known = np.isin(corpus.hash_texts(), self._training_hashes)
        if training := self._training_data:
            texts, answers = training.texts + corpus.texts, training.answers + corpus.answers
            combined = replace(Corpus.from_texts(texts), answers=answers)
            groups = self._group_duplicates(combined, combined.hash_texts(), strict=True)[
                len(training) :
            ]
            is_known |= groups < len(training)
            corpus = replace(corpus, groups=groups)
        else:
            is_known |= self._find_near_copies(corpus)
        return evaluate_unseen_samples(
            is_known, lambda rows: score(corpus.take(rows)), self.evaluation_
        )

    def _find_near_copies(self, corpus: Corpus) -> Flags:
        """Flag near copies of training texts that are no longer in memory, if the job can."""
        return np.zeros(len(corpus), dtype=bool)

    def _split_corpus(self, corpus: Corpus, keys: Integers, is_known: Flags, seed: int) -> Split:
        return split_randomly(keys, is_known, self._MAX_HELD_OUT, seed)

    def _make_validator(self, validation: Corpus) -> Callable[[TextNetwork], float]:
        return partial(_compute_mean_loss, self._make_examples(validation))

    def _evaluate_held_out(self, training: Corpus, validation: Corpus, test: Corpus) -> Evaluation:
        if not len(test):
            return Evaluation("There is too little new text to hold any out, so there is no score.")
        return self._score(training, validation, test)

    def _get_budget_warnings(self, epochs: float) -> list[str]:
        return [f"Training got through {epochs:.0%} of the text. Give a longer --budget."]

    def _get_progress_label(self, text: str) -> str | None:
        return text if self.progress else None

    @abstractmethod
    def _train_vocabulary(self, training: Corpus) -> Vocabulary: ...

    def _record_corpus_statistics(self, corpus: Corpus) -> list[str]:
        """Record length statistics of `corpus`, and return warnings about unusable texts."""
        return []

    @abstractmethod
    def _make_examples(self, corpus: Corpus) -> Examples: ...

    @abstractmethod
    def _score(self, training: Corpus, validation: Corpus, test: Corpus) -> Evaluation: ...


def _copy_weights(network: TextNetwork, source_network: TextNetwork) -> None:
    """Copy the weights of `source_network`, which may lack a head, into `network`."""
    weights = network.state_dict()
    for name, weight in source_network.state_dict().items():
        if not weight.is_meta:
            weights[name].copy_(weight)


def _compute_mean_loss(examples: Examples, network: TextNetwork) -> float:
    return float(compute_target_losses(network, examples).mean())
