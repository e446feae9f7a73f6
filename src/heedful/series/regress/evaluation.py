"""Scoring the regressor against the mean, ridge regression and boosted trees."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.verdict import format_count, format_error_comparison
from heedful.data.ragged import Floats, Integers
from heedful.data.records.aggregation import format_timestamp
from heedful.data.tables.table import format_list
from heedful.engine.budget import Budget
from heedful.series.base.verdict import LINEAR, build_series_evaluation
from heedful.series.data.regression_dataset import RegressionDataset
from heedful.series.regress.boosted_trees import predict_with_trees
from heedful.series.regress.inputs import RegressionInputs, RegressionPrediction
from heedful.series.regress.trainer import RegressionTrainer, predict_standardised

MEAN, _TREES = "the mean", "boosted trees"
_TREES_BUDGET_FRACTION = 0.4  # of the time left after training. The refit uses the rest


class HeldOutPredictions(NamedTuple):
    rows: Integers
    truth: Floats
    mean: Floats
    low: Floats
    high: Floats


def score_held_out(
    trainer: RegressionTrainer,
    inputs: RegressionInputs,
    readings: RegressionDataset,
    budget: Budget,
) -> Evaluation:
    rows, histories, records = trainer.rows, trainer.histories, readings.records
    if not len(test := trainer.subsample_rows(rows.test)):
        return Evaluation("No verdict: too few new rows have a target to hold any out.")
    if rows.by_series:
        scope = f"{len(np.unique(records.groups[test])):,} held-out series"
    else:
        last = format_timestamp(records.times.values[test].max())
        scope = f"the last {format_count(len(rows.test), 'row')} with a target, up to {last}"
    training, seconds = (
        trainer.subsample_rows(rows.training),
        budget.allocate_seconds(_TREES_BUDGET_FRACTION),
    )
    trees = predict_with_trees(histories, readings.target, training, test, seconds)
    predicted = inputs.restore_units(predict_standardised(trainer.network, histories, test))
    baselines: dict[str, Floats | float] = {MEAN: inputs.centre, _TREES: trees.values}
    evaluation = score_predictions(
        readings, test, predicted, trainer.network.shape.levels, baselines, scope
    )
    return evaluation.adding(
        "The trees were reduced to save time, and a longer --budget may improve them."
        if trees.is_reduced
        else ""
    )


def describe_trees_at_training(evaluation: Evaluation) -> str:
    """Return the comparison with boosted trees from training, as the trees are not saved."""
    if _TREES not in evaluation.scores.index:
        return ""
    errors = evaluation.scores["rmse"]
    comparison = format_error_comparison(errors[MODEL], errors[_TREES], _TREES)
    return f"When it was trained, it had {comparison}."


def score_predictions(
    readings: RegressionDataset,
    rows: Integers,
    predicted: RegressionPrediction,
    levels: tuple[float, ...],
    baselines: dict[str, Floats | float],
    scope: str,
) -> Evaluation:
    targets = readings.target[rows]
    residuals = pd.DataFrame({MODEL: predicted.mean, LINEAR: predicted.linear} | baselines).sub(
        targets, axis=0
    )
    scores = pd.DataFrame({"rmse": (residuals**2).mean() ** 0.5, "mae": residuals.abs().mean()})
    low, high = (predicted.quantiles[:, levels.index(level)] for level in (0.1, 0.9))
    details = HeldOutPredictions(rows, targets, predicted.mean, low, high)
    evaluation = build_series_evaluation(
        scores, scope, (low <= targets) & (targets <= high), details, MEAN
    )
    unused = readings.layout.left_out
    return evaluation.adding(f"Not used: {format_list(unused, 12)}." if unused else "")
