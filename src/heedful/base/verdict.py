"""Sentences that compare a model with baselines, and checks for failed training."""

import math
from statistics import NormalDist

import pandas as pd

from heedful.base.evaluation import MODEL
from heedful.engine.training import History

_TIE_TOLERANCE = 0.005  # a smaller relative difference rounds to 0%
_Z_SCORE = NormalDist().inv_cdf(0.99)  # one-sided: a model with no skill passes once in 100 runs
_CHANCE_MARGIN = 0.1  # of the distance from chance to the nearer of 0 and 1: 55% beside 50%
_COVERAGE_MARGIN = 0.15  # an 80% interval may hold 65%, as neighbouring errors are correlated


def compute_error_reduction(error: float, baseline_error: float) -> float:
    """Return the relative reduction from `baseline_error` to `error`, negative if it is worse."""
    if error == baseline_error:
        return 0.0
    return 1 - error / baseline_error if baseline_error > 0 else -float("inf")


def format_error_comparison(error: float, baseline_error: float, baseline_name: str) -> str:
    """Return a phrase such as `31% less error than repeating last week`."""
    reduction = compute_error_reduction(error, baseline_error)
    if abs(reduction) < _TIE_TOLERANCE:
        return f"the same error as {baseline_name}"
    if reduction > 0:
        return f"{min(reduction, 0.99):.0%} less error than {baseline_name}"
    return (
        f"{-reduction:.0%} more error than {baseline_name}"
        if reduction > -9
        else f"far more error than {baseline_name}"
    )


def summarize_accuracy(accuracies: pd.Series, scope: str) -> tuple[str, str]:
    """Return a sentence that compares `accuracies`, and the name of the best baseline."""
    baseline = str(accuracies.drop(MODEL).idxmax())
    model_score, baseline_score = accuracies[MODEL], accuracies[baseline]
    comparison = format_error_comparison(1 - model_score, 1 - baseline_score, baseline)
    return (
        f"{model_score:.1%} right on {scope}: {comparison} ({baseline_score:.1%} right).",
        baseline,
    )


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def check_error(error: float, baseline_error: float, baseline_name: str) -> str | None:
    """Describe a loss to a baseline, for a metric where lower is better."""
    if compute_error_reduction(error, baseline_error) <= -_TIE_TOLERANCE:
        return f"The model is worse than {baseline_name}."
    return None


def check_score(score: float, baseline_score: float, baseline_name: str) -> str | None:
    """Describe a loss to a baseline, for a non-negative metric where higher is better."""
    return check_error(baseline_score, score, baseline_name)


def check_win(score: float, baseline_score: float, baseline_name: str) -> str | None:
    """Describe a tie or a loss, for a baseline so weak that any useful model has a higher score."""
    return f"The model does no better than {baseline_name}." if score <= baseline_score else None


def check_accuracy(accuracy: float, chance_accuracy: float, sample_count: float) -> str | None:
    """Describe an `accuracy` whose lower confidence bound is not clear of `chance_accuracy`."""
    lower_bound, _ = _compute_wilson_interval(accuracy, sample_count)
    figures = f"{accuracy:.1%} right, where guessing gets {chance_accuracy:.1%}"
    return _check_lower_bound(accuracy, lower_bound, chance_accuracy, figures)


def check_auroc(auroc: float, positive_count: int, negative_count: int) -> str | None:
    """Describe an `auroc` whose lower confidence bound (Hanley and McNeil) is not clear of 0.5."""
    variance = (
        auroc * (1 - auroc)
        + (positive_count - 1) * (auroc / (2 - auroc) - auroc**2)
        + (negative_count - 1) * (2 * auroc**2 / (1 + auroc) - auroc**2)
    ) / (positive_count * negative_count)
    lower_bound = auroc - _Z_SCORE * math.sqrt(max(variance, 0))
    figures = f"AUROC {auroc:.3f}, where guessing gets 0.500"
    return _check_lower_bound(auroc, lower_bound, 0.5, figures)


def check_coverage(coverage: float, nominal_coverage: float, sample_count: float) -> str | None:
    """Describe an interval whose `coverage` is significantly and materially below nominal."""
    _, upper_bound = _compute_wilson_interval(coverage, sample_count)
    if upper_bound < nominal_coverage and coverage < nominal_coverage - _COVERAGE_MARGIN:
        return f"The {nominal_coverage:.0%} band failed: it held only {coverage:.0%} of the values."
    return None


def check_training(history: History, min_steps: int) -> str | None:
    """Describe a run that kept its initial weights, or that the budget cut to `min_steps`."""
    if history.interrupted:
        return None
    if not history.best_step:
        return "Training did not lower the validation loss."
    if history.checks[-1].step == min_steps:
        return f"The budget ran out, and training took only {min_steps} steps. Raise --budget."
    return None


def _check_lower_bound(score: float, lower_bound: float, chance: float, figures: str) -> str | None:
    if lower_bound > chance + _CHANCE_MARGIN * min(chance, 1 - chance):
        return None
    if score > (1 + chance) / 2:
        return f"There are too few examples to show that the model is not near chance: {figures}."
    return f"The model is near chance: {figures}."


def _compute_wilson_interval(proportion: float, sample_count: float) -> tuple[float, float]:
    weight = _Z_SCORE**2 / max(sample_count, 1)
    centre = proportion + weight / 2
    radius = math.sqrt(weight * proportion * (1 - proportion) + weight**2 / 4)
    return (centre - radius) / (1 + weight), (centre + radius) / (1 + weight)
