"""The report of an image generator."""

from heedful.base.estimator import Estimator
from heedful.base.redaction import redact_text
from heedful.base.sections import build_model_section, build_scores_sections
from heedful.report.attention import Array
from heedful.report.chart import Chart
from heedful.report.page import Page, Section
from heedful.report.picture_charts import make_gallery

_MAX_EXAMPLES = 8


def build_generation_page(model: Estimator, texts: list[str], images: Array | None) -> Page:
    evaluation, sections = model.evaluation_, []
    if texts and images is not None:
        rows = zip(
            texts[:_MAX_EXAMPLES], images.reshape(len(texts), -1, *images.shape[1:]), strict=False
        )
        sections += [Section(text, charts=[_make_image_row(row[:12])]) for text, row in rows]
        attention_description = (
            "A drawing, and for each word the cells that attended to it most: the mean of all "
            "heads and layers. A weight is no proof of cause."
        )
        chart = model.explain(texts[0], rank=False).chart()
        sections.append(Section("What it attended to", attention_description, charts=[chart]))
    if (samples := evaluation.details) is not None:
        gallery_rows = [
            (name, list(row[:_MAX_EXAMPLES].numpy() / 255))
            for name, row in samples.pictures.items()
        ]
        text = (
            "Real pictures that it had not seen, the same rebuilt from their codes, drawings from "
            "their captions alone, and the training picture nearest to each drawing."
        )
        points = [
            f"{index}: {redact_text(caption)}"
            for index, caption in enumerate(samples.captions[:_MAX_EXAMPLES], 1)
        ]
        chart = make_gallery(gallery_rows, [str(index + 1) for index in range(len(points))])
        sections.append(Section("Held-out captions", text, charts=[chart], points=points))
    score_description = (
        "The surprise at each code of a held-out picture, given those before. Lower is better."
    )
    sections += [*build_scores_sections(evaluation, score_description), build_model_section(model)]
    return Page(title="Drawing", verdict=evaluation.verdict, sections=sections)


def _make_image_row(images: Array) -> Chart:
    return make_gallery([("", [*(images / 255)])])
