"""The HTML report pages of the text commands."""

from dataclasses import replace

import pandas as pd

from heedful.base.estimator import Estimator
from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.explain.explanation import Explanation
from heedful.base.redaction import redact_text, strip_directories
from heedful.base.sections import build_model_section, build_scores_sections
from heedful.report.page import Page, Section
from heedful.report.text_charts import (
    make_weights_chart,
)

_MAX_EXAMPLES = 12
_PAGE_TEXTS = {  # page title, score description, examples title
    "Translator": (
        "Translation",
        "BLEU counts the runs of words shared with the reference, and chrF the runs of letters. "
        "Both go up to 100.",
        "Translations of pairs that it had not seen",
    ),
    "TextGenerator": (
        "Text generation",
        "The loss is the mean surprise at a character, in nats. Lower is better.",
        "What it writes with no prompt",
    ),
    "Summarizer": (
        "Summaries",
        "ROUGE counts the words, pairs of words and longest sequence shared with the reference.",
        "Summaries of texts that it had not seen",
    ),
    "Answerer": (
        "Answers",
        "F1 gives credit for the words shared with a right answer. Both go up to 100.",
        "Answers on passages that it had not seen",
    ),
    "MaskFiller": ("Filling masks", "The share of hidden tokens guessed exactly.", ""),
    "TextClassifier": (
        "Text classification",
        "Macro F1 gives each label the same weight, however rare it is.",
        "Some of its mistakes",
    ),
}


def build_text_page(model: Estimator, evaluation: Evaluation) -> Page:
    (title, score_description, examples_title), scores = (
        _PAGE_TEXTS[type(model).__name__],
        evaluation.scores,
    )
    sections = build_scores_sections(evaluation, score_description)
    if evaluation.details is not None and len(evaluation.details):
        displayed = evaluation.details.iloc[:: len(evaluation.details) // _MAX_EXAMPLES + 1]
        sections.append(Section(examples_title, rows=displayed.astype(str).map(redact_text)))
    return Page(
        title=title,
        verdict=strip_directories(evaluation.verdict),
        figures=[(f"{scores[name][MODEL]:#.3g}", name) for name in scores.columns],
        sections=[*sections, build_model_section(model)],
    )


def add_alignment_section(page: Page, explanation: Explanation) -> Page:
    """Return `page` with a cross-attention chart for one output.

    The query for each output token is the token before it.
    """
    cross = explanation.attention["cross"]
    table = pd.DataFrame(
        cross.weights.mean((0, 1))[:-1], [*cross.queries.labels[1:]], [*cross.keys.labels]
    )
    section = Section(
        "What it attended to",
        "Each row is a token that the model wrote, and shows its attention over the source: the "
        "mean of all heads and layers. A weight is no proof of cause.",
        charts=[make_weights_chart(table)],
    )
    return replace(page, sections=[*page.sections[:-1], section, page.sections[-1]])
