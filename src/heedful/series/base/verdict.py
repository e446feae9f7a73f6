"""Summarising a series model against the best baseline and against its own linear part."""

from typing import Any

import pandas as pd

from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.verdict import (
    check_coverage,
    check_error,
    compute_error_reduction,
    format_error_comparison,
)
from heedful.data.ragged import Flags

LINEAR, LOCAL_ONLY, PRETRAINED_ONLY = (
    "the linear model",
    "the local model alone",
    "the published model alone",
)
BAND_COVERAGE = 0.8  # of the band from the 0.1 to the 0.9 quantile
_MIN_GAIN_OVER_CHANCE = 0.03  # on pure noise, the gain over the mean varies by about 2%


def build_series_evaluation(
    scores: pd.DataFrame, scope: str, is_covered: Flags, details: Any, chance_baseline: str | None
) -> Evaluation:
    """Return the Evaluation for `scores`. `scope` describes the test data, such as `8 backtests`.

    `is_covered` flags the held-out values inside the 80% interval. `chance_baseline` names the
    baseline that a model with no skill would equal.
    """
    errors = scores.iloc[:, 0]
    baseline = str(
        errors.drop([MODEL, LINEAR, LOCAL_ONLY, PRETRAINED_ONLY], errors="ignore").idxmin()
    )
    if LOCAL_ONLY in errors:
        comparisons = (
            format_error_comparison(errors[MODEL], errors[name], name)
            for name in (LOCAL_ONLY, PRETRAINED_ONLY)
        )
        component_summary = f"It has {', and '.join(comparisons)}."
    elif abs(compute_error_reduction(errors[MODEL], errors[LINEAR])) < 0.005:
        component_summary = "The Transformer adds nothing to its linear part."
    else:
        comparison = format_error_comparison(errors[MODEL], errors[LINEAR], "its linear part alone")
        component_summary = f"With the Transformer it has {comparison}."
    coverage = float(is_covered.mean())
    band_failure = check_coverage(coverage, BAND_COVERAGE, is_covered.size)
    comparison = format_error_comparison(errors[MODEL], errors[baseline], baseline)
    verdict = f"{comparison}, over {scope}. {component_summary}"
    verdict += "" if band_failure else f" The 80% band held {coverage:.0%} of the values."
    evaluation = Evaluation(verdict[0].upper() + verdict[1:], scores, baseline, coverage, details)
    return evaluation.report_problems(
        _check_skill(errors, chance_baseline) if chance_baseline else None,
        check_error(errors[MODEL], errors[baseline], baseline),
        band_failure,
    )


def _check_skill(errors: pd.Series, chance_baseline: str) -> str | None:
    if (
        errors[chance_baseline] > 0
        and compute_error_reduction(errors[MODEL], errors[chance_baseline]) < _MIN_GAIN_OVER_CHANCE
    ):
        return f"The model is near chance: it has no clear gain over {chance_baseline}."
    return None


def list_headline_figures(evaluation: Evaluation) -> list[tuple[str, str]]:
    """Return the main figures of `evaluation` as (value, caption) pairs."""
    if evaluation.baseline is None:
        return []
    errors = evaluation.scores.iloc[:, 0]
    references = (
        evaluation.baseline,
        *((LOCAL_ONLY, PRETRAINED_ONLY) if LOCAL_ONLY in errors else (LINEAR,)),
    )
    changes = {name: -compute_error_reduction(errors[MODEL], errors[name]) for name in references}
    return [
        *(
            (f"{c:+.0%}" if abs(c) >= 0.005 else "0%", f"error against {name}")
            for name, c in changes.items()
        ),
        (f"{evaluation.coverage:.0%}", "of values inside the 80% band"),
    ]
