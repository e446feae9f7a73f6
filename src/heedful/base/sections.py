"""Report sections that the text and image models share."""

from heedful.base.estimator import Estimator
from heedful.base.evaluation import MODEL, Evaluation
from heedful.report.page import Section
from heedful.report.text_charts import make_line_chart


def build_scores_sections(evaluation: Evaluation, description: str) -> list[Section]:
    """Return the section of scores in a list, which is empty if there are no scores."""
    section = Section(
        "Against the baselines", description, table=evaluation.scores, highlight=MODEL
    )
    return [] if evaluation.scores.empty else [section]


def build_model_section(model: Estimator) -> Section:
    names = {"training_loss": "Training", "validation_loss": "Validation"}
    losses = model.history_.set_index("step")[list(names)].rename(columns=names).astype(float)
    chart = make_line_chart("Loss for each answer, in nats", losses.dropna(axis=1, how="all"))
    details = [model.describe(), model._get_summary()["trained on"]]
    return Section("The model", charts=[chart] * (len(losses) > 0), points=details)
