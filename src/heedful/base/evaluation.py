"""The result of scoring a model on data that was used for neither training nor tuning."""

import warnings
from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path
from typing import Any, Self

import pandas as pd

from heedful.errors import HeedfulWarning
from heedful.option_names import render_options

MODEL = "heedful"
UNSCORED = "It was stopped unscored."


class EvaluationWarning(HeedfulWarning):
    """A model scored near chance or below a baseline, or its prediction interval failed."""


@dataclass(frozen=True)
class Evaluation:
    """A text summary (`verdict`) and a table of `scores` with one row for each method."""

    verdict: str
    scores: pd.DataFrame = field(default_factory=pd.DataFrame)
    baseline: str | None = None  # the name of the best baseline
    coverage: float | None = None  # of the band from the 0.1 to the 0.9 quantile
    details: Any = None  # the held-out predictions, which are not saved

    def __post_init__(self) -> None:
        object.__setattr__(self, "verdict", render_options(self.verdict))

    def __repr__(self) -> str:
        return self.verdict if self.scores.empty else f"{self.verdict}\n\n{self.scores}"

    def _repr_html_(self) -> str:
        return f"<p>{escape(self.verdict)}</p>{'' if self.scores.empty else self.scores.to_html()}"

    def adding(self, sentence: str) -> Self:
        """Return a copy with `sentence` appended to the verdict."""
        return replace(self, verdict=f"{self.verdict} {sentence}".strip())

    def prefaced(self, words: str) -> Self:
        """Return a copy with `words` prepended to the verdict."""
        return replace(self, verdict=f"{words} {self.verdict}")

    def report_problems(self, *problems: str | None) -> Self:
        """Start the verdict with `problems`, and issue each as an `EvaluationWarning`.

        The `check_*` functions of `heedful.base.verdict` return such a sentence, or None.
        """
        sentences = [problem for problem in problems if problem]
        package_directory = str(Path(__file__).parents[1])
        for sentence in sentences:
            warnings.warn(EvaluationWarning(sentence), skip_file_prefixes=(package_directory,))
        return replace(self, verdict=" ".join([*sentences, self.verdict]))

    def renewed(self, fresh: Evaluation | None) -> Evaluation:
        """Return `fresh`, the evaluation on rows newer than the training data.

        If `fresh` is None, return this evaluation, marked as dating from training.
        """
        if fresh is not None:
            return fresh.prefaced("On rows newer than its training:")
        preface = "There are no newer rows to score. On the data that it learned from:"
        return replace(self.prefaced(preface), details=None)

    def to_dict(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("verdict", "baseline", "coverage")}
        return fields | {"scores": self.scores.to_dict("index")}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        return replace(cls(**saved), scores=pd.DataFrame.from_dict(saved["scores"], orient="index"))
