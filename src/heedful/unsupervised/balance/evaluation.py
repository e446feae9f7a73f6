"""Cross-validation of synthetic rows against the standard remedies for class imbalance."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.trainer import group_samples, sample_row_indices
from heedful.base.verdict import check_score
from heedful.data.ragged import Integers
from heedful.data.rows.dataset import Rows
from heedful.data.tables.columns import Channels
from heedful.engine.budget import Budget
from heedful.unsupervised.balance.baselines import (
    NO_BALANCING,
    Dataset,
    Fold,
    get_classifiers,
    oversample,
    score_remedies,
)
from heedful.unsupervised.balance.generation import count_rows_to_add, group_by_class
from heedful.unsupervised.base.autoencoding import make_one_hot_encoding

_MIN_ROWS, _MAX_ROWS, _MIN_CLASS_ROWS = 1000, 12_000, 200  # of the cross-validated sample
_CELLS_PER_SECOND = 20_000  # channel values in the sample, per second of budget
_MAX_ADDED_MULTIPLE = 3  # of the sample's size limit, for the rows that a remedy adds
_GRACE_SECONDS = 1.5  # that each classifier gets even if the budget is used up
_NEGLIGIBLE_WORK = 2e6  # rows x features x classes x folds, which a linear model always finishes
_CHANCE_MARGIN = 0.05  # of macro F1, above that of guessing


def cross_validate_remedies(
    rows: Rows,
    label: int,
    ratio: float,
    fold_count: int,
    generate: Callable[[Rows, float], Channels],
    budget: Budget,
) -> Evaluation:
    """Cross-validate each remedy for class imbalance, and return the evaluation.

    `generate` is called with a fold's training rows and a ratio, and returns the rows to add.
    """
    max_rows, seconds = _MAX_ROWS, budget.allocate_seconds(1)
    if seconds is not None:
        affordable = seconds * _CELLS_PER_SECOND / rows.schema.width
        max_rows = int(np.clip(affordable, _MIN_ROWS, _MAX_ROWS))
    rows = rows.select(_sample_classes(rows.cells, label, max_rows))
    classes, fold_indices = (
        group_by_class(rows.cells, label),
        _assign_folds(rows, label, fold_count),
    )
    if any(len(set(fold_indices[members])) < fold_count for members in classes):
        return Evaluation(f"No verdict: a class has too few different rows for {fold_count} folds.")
    scope, scored_ratio = f"Over {fold_count} folds", ratio
    while sum(count_rows_to_add(classes, scored_ratio)) > _MAX_ADDED_MULTIPLE * max_rows:
        scored_ratio /= 2
    if scored_ratio < ratio:
        scope += f", with classes brought up to {scored_ratio:.1%} of the largest to save time"
    classifiers = get_classifiers(len(classes))
    scores: dict[tuple[str, str, int], tuple[float, float]] = {}
    work = len(rows) * (rows.schema.width - len(classes)) * len(classes) * fold_count
    deadline = Budget(None) if work <= _NEGLIGIBLE_WORK else _extend_by_grace(budget)
    try:
        folds = []
        for index in range(fold_count):
            folds.append(_prepare_fold(rows, fold_indices != index, label, scored_ratio, generate))
            _check_budget(deadline)
        for name, make_classifier in classifiers.items():
            with warnings.catch_warnings(action="ignore"):  # of convergence, and of tiny classes
                results = [
                    score_remedies(partial(_make_before_deadline, make_classifier, deadline), f)
                    for f in folds
                ]
            deadline = _extend_by_grace(budget)
            for index, result in enumerate(results):
                scores |= {(name, remedy, index): pair for remedy, pair in result.items()}
    except TimeoutError:
        if not scores:
            return Evaluation("No verdict: the cross-validation needs a larger --budget.")
    frame = pd.DataFrame(scores, ["macro F1", "average precision"]).T
    evaluation = _summarize_scores(frame, scope, chance_score=1 / len(classes))
    for name in classifiers.keys() - set(frame.index.get_level_values(0)):
        evaluation = evaluation.adding(f"The budget ran out before the scores of {name}.")
    return evaluation


def _extend_by_grace(budget: Budget) -> Budget:
    seconds = budget.allocate_seconds(1)
    return budget if seconds is None else Budget(f"{max(seconds, _GRACE_SECONDS):.3f}")


def _check_budget(budget: Budget) -> None:
    if budget.allocate_seconds(1) == 0:
        raise TimeoutError


def _make_before_deadline(
    make_classifier: Callable[..., Any], budget: Budget, **options: Any
) -> Any:
    _check_budget(budget)
    return make_classifier(**options)


def _sample_classes(cells: Channels, label: int, max_rows: int) -> Integers:
    """Return about `max_rows` rows in the classes' proportions, but with enough of each."""
    classes = group_by_class(cells, label)
    minimum = min(_MIN_CLASS_ROWS, max(max_rows // len(classes), 20))
    sizes = (max(round(max_rows / len(cells) * len(members)), minimum) for members in classes)
    parts = [
        class_indices[sample_row_indices(len(class_indices), size)]
        for class_indices, size in zip(classes, sizes, strict=True)
    ]
    return np.sort(np.concatenate(parts))


def _assign_folds(rows: Rows, label: int, fold_count: int) -> Integers:
    """Return stratified fold indices. Near duplicates share a fold, whatever their labels."""
    unlabelled = np.where(np.arange(rows.cells.shape[1]) == label, np.float32(0), rows.cells)
    groups, random = group_samples(replace(rows, cells=unlabelled)), np.random.default_rng(0)
    group_folds = np.full(groups.max() + 1, -1)
    for members in sorted(group_by_class(rows.cells, label), key=len):
        class_groups = np.unique(groups[members])
        pending = random.permutation(class_groups[group_folds[class_groups] < 0])
        taken = group_folds[class_groups][group_folds[class_groups] >= 0]
        emptiest = np.argsort(np.bincount(taken, minlength=fold_count), kind="stable")
        group_folds[pending] = np.resize(emptiest, len(pending))
    return np.asarray(group_folds[groups])


def _prepare_fold(
    rows: Rows,
    is_training: Any,
    label: int,
    ratio: float,
    generate: Callable[[Rows, float], Channels],
) -> Fold:
    rows = rows.fit_scales(is_training[:, None])
    expand = make_one_hot_encoding(rows.schema)

    def to_dataset(cells: Channels) -> Dataset:
        """A column's blanks get a feature of their own, as they may tell the classes apart."""
        channels = expand(torch.from_numpy(cells))[:, expand.columns.owner != label]
        is_blank = np.isnan(cells[:, np.isnan(rows.cells).any(0)])
        features = np.hstack([channels.nan_to_num().clamp(-10, 10).numpy(), is_blank])
        return Dataset(features, cells[:, label].astype(np.int64))

    training = to_dataset(rows.cells[is_training])
    generated = generate(rows.select(np.flatnonzero(is_training)), ratio)
    added = oversample(training, ratio) | {MODEL: to_dataset(generated)}
    return Fold(training, to_dataset(rows.cells[~is_training]), added)


def _summarize_scores(scores: pd.DataFrame, scope: str, chance_score: float) -> Evaluation:
    """Summarize the fold `scores`.

    The new rows count as better than a remedy if the mean gain exceeds its standard error.
    """
    sentences, problems, means = [], [], scores.groupby(level=[0, 1], sort=False).mean()
    names = scores.index.unique(0)
    for name in names:
        fold_scores = pd.DataFrame(scores["macro F1"].xs(name).unstack(0))
        best = str(fold_scores.mean().drop(MODEL).idxmax())
        beats_unbalanced, beats_best = (
            _is_significant_gain(fold_scores[MODEL] - fold_scores[remedy])
            for remedy in (NO_BALANCING, best)
        )
        comparison = (
            "help most"
            if beats_best
            else f"help no more than {best}"
            if beats_unbalanced
            else "do not help"
        )
        others = ", and ".join(
            f"{fold_scores[remedy].mean():.3f} with {remedy}"
            for remedy in dict.fromkeys((NO_BALANCING, best))
        )
        sentences.append(
            f"For {name}, the new rows {comparison}: macro F1 is {fold_scores[MODEL].mean():.3f}, "
            f"against {others}."
        )
        if check_score(fold_scores[MODEL].mean(), fold_scores[best].mean(), best):
            problems.append(f"For {name}, the new rows are worse than {best}.")
    if (score := means["macro F1"].xs(MODEL, level=1).max()) < chance_score + _CHANCE_MARGIN * min(
        1, 4 * chance_score
    ):
        problems.insert(
            0,
            f"With the new rows, the classifiers are near chance: macro F1 is at most {score:.3f}, "
            f"where guessing gets {chance_score:.3f}.",
        )
    table = pd.concat({name: means.xs(name) for name in names}, axis=1)
    table.columns = table.columns.map("{0[1]}, {0[0]}".format)
    return Evaluation(f"{scope}. {' '.join(sentences)}", table, best).report_problems(*problems)


def _is_significant_gain(differences: pd.Series) -> bool:
    return bool(
        differences.mean() > max(np.std(differences, ddof=1) / len(differences) ** 0.5, 0.002)
    )
