"""The report of an image classifier."""

import numpy as np

from heedful.base.estimator import Estimator
from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.redaction import strip_directories
from heedful.base.sections import build_model_section, build_scores_sections
from heedful.base.trainer import sample_row_indices
from heedful.data.images.image_dataset import ImageDataset
from heedful.report.page import Page, Section
from heedful.report.picture_charts import make_confusion_chart, make_gallery, overlay_heatmap
from heedful.vision.base.explanation import compute_class_attention_map, explain_classification

_MAX_EXAMPLES = 8


def build_classification_page(
    model: Estimator, dataset: ImageDataset, evaluation: Evaluation
) -> Page:
    score_description = "Macro F1 gives each label the same weight, however rare it is."
    sections = build_scores_sections(evaluation, score_description)
    if (details := evaluation.details) is not None:
        chart = make_confusion_chart(details["label"], details[MODEL])
        text = "Each row counts the pictures of one label, by what the model took them for."
        sections.append(Section("Confusion matrix", text, charts=[chart]))
    network, images, heatmaps, captions = model.module_, [], [], []
    for index in sample_row_indices(len(dataset), _MAX_EXAMPLES).tolist():
        explanation = explain_classification(network, dataset, index, model.classes_, False, False)
        attention = explanation.attention["encoder"]
        image = np.asarray(attention.keys.picture)
        images.append(image / 255)
        heatmaps.append(
            overlay_heatmap(
                image, compute_class_attention_map(attention, network.patches.sight.grid)
            )
        )
        captions.append(explanation.subject.rpartition(": ")[2].split(",")[0])
    attention_section = Section(
        "What it attended to",
        "Some pictures under their predicted labels. The glow shows how much of each patch reaches "
        "the class token through all the layers. A weight is no proof of cause.",
        charts=[make_gallery([("Picture", images), ("Attention", heatmaps)], captions)],
    )
    return Page(
        title="Picture classification",
        verdict=strip_directories(evaluation.verdict),
        figures=[(f"{score[MODEL]:#.3g}", str(name)) for name, score in evaluation.scores.items()],
        sections=[*sections, attention_section, build_model_section(model)],
    )
