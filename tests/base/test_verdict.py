import pytest

from heedful.base.evaluation import Evaluation, EvaluationWarning
from heedful.base.verdict import (
    check_accuracy,
    check_auroc,
    check_coverage,
    check_error,
    check_score,
    format_error_comparison,
)


@pytest.mark.parametrize(
    ("error", "baseline", "words"),
    [
        (0.69, 1, "31% less error than x"),
        (1.2, 1, "20% more error than x"),
        (0, 0, "the same error as x"),
        (1, 0, "far more error than x"),
    ],
)
def test_wins_and_losses_are_as_plain(error, baseline, words):
    assert format_error_comparison(error, baseline, "x") == words


@pytest.mark.parametrize(
    ("check", "arguments", "expected"),
    [
        (check_auroc, (0.55, 5000, 5000), "is near chance"),
        (check_auroc, (0.7, 100, 100), None),
        (check_accuracy, (0.62, 0.5, 40), "is near chance"),
        (check_accuracy, (0.62, 0.5, 4000), None),
        (check_accuracy, (0.05, 0.001, 1000), None),
        (check_accuracy, (1.0, 0.5, 4), "too few examples"),
        (check_coverage, (0.08, 0.8, 12), "band failed"),
        (check_coverage, (0.5, 0.8, 4), None),
        (check_error, (1.1, 1.0, "x"), "worse than x"),
        (check_score, (1.1, 1.0, "x"), None),
    ],
)
def test_checks_describe_only_significant_problems(check, arguments, expected):
    problem = check(*arguments)
    assert expected in problem if expected else problem is None


def test_problems_come_first_and_are_warnings():
    with pytest.warns(EvaluationWarning, match="Bad news"):
        assert (
            Evaluation("A score.").report_problems(None, "Bad news.").verdict
            == "Bad news. A score."
        )
