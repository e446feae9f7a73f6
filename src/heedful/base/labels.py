"""Label handling and scoring that the text and image classifiers share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import f1_score
from torch import Tensor

from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.near_duplicates import merge_groups
from heedful.base.verdict import check_accuracy, check_error, format_count, summarize_accuracy
from heedful.data.ragged import Flags, Floats, Integers
from heedful.data.tables.table import format_list
from heedful.errors import DataError

MAJORITY_BASELINE = "the most common label"
_MAX_LABEL_COUNT = 5000


def fit_labels(
    sample_labels: Sequence[Any], known_labels: list[Any], source: str, unit: str, advice: str
) -> dict[str, Any]:
    """Return all labels in sorted order, with their frequencies in `sample_labels`.

    `known_labels` are included. Raise DataError, ending in `advice`, if the number of labels is
    unusable.
    """
    counts = pd.Series(sample_labels, dtype=object).value_counts()
    labels = sorted({*known_labels, *counts.index}, key=lambda name: (isinstance(name, str), name))
    if not 2 <= len(labels) <= _MAX_LABEL_COUNT or (len(counts) > 20 and counts.median() < 2):
        raise DataError(
            f"{source} has {format_count(len(labels), 'label')} for "
            f"{format_count(len(sample_labels), unit)}: "
            f"{format_list(labels)}. It takes from 2 to {_MAX_LABEL_COUNT:,}, "
            f"most with several {unit}s. "
            f"{advice}"
        )
    if len({isinstance(name, str) for name in labels}) > 1:
        raise DataError(f"The labels mix text and numbers: {format_list(map(repr, labels))}.")
    frequencies = counts.reindex(labels, fill_value=0) / len(sample_labels)
    return {"labels": labels, "shares": frequencies.tolist(), "temperature": 1.0}


def normalize_labels(sample_labels: Sequence[Any], known_labels: Sequence[Any]) -> list[Any]:
    """Return JSON-serializable labels, typed like any of `known_labels` with the same text."""
    values = [label.item() if isinstance(label, np.generic) else label for label in sample_labels]
    values = [label if isinstance(label, int | float) else str(label) for label in values]
    by_text = dict(zip(convert_labels_to_text(known_labels).tolist(), known_labels, strict=True))
    return [
        by_text.get(text, label)
        for text, label in zip(convert_labels_to_text(values), values, strict=True)
    ]


def split_class_templates(groups: Integers, keys: Integers, labels: Sequence[Any]) -> Integers:
    """Regroup by exact `keys` the samples that are a majority of their group and their label.

    Such samples are similar because of their label. In a single group, none of them could be held
    out.
    """
    frame = pd.DataFrame(
        {"group": groups, "label": pd.factorize(convert_labels_to_text(labels))[0]}
    )
    shared_count = frame.groupby(["group", "label"]).transform("size")
    is_template = (2 * shared_count > frame.groupby("label").transform("size")) & (
        2 * shared_count > frame.groupby("group").transform("size")
    )
    return merge_groups(np.where(is_template, np.arange(len(groups)) + len(groups), groups), keys)


def get_pretrained_labels(names: Mapping[str, str]) -> dict[str, Any]:
    """Return the label state, as `fit_labels` does, from a checkpoint's `id2label`."""
    labels = [names[number] for number in sorted(names, key=int)]
    return {"labels": labels, "shares": [1 / len(labels) for _ in labels], "temperature": 1.0}


def get_label_indices(sample_labels: Sequence[Any], labels: Sequence[Any]) -> Integers:
    """Return the index in `labels` of each of `sample_labels`, or -1 if it is absent."""
    return np.asarray(pd.Index(labels).get_indexer(pd.Index(sample_labels)))


def flag_first_occurrences(sample_labels: Any) -> Flags:
    """Flag the first sample of each label, which must be in the training set."""
    return np.asarray(~pd.Series(sample_labels).duplicated())


def match_label_spellings(labels: Any, sample_labels: Any, source: str) -> list[str] | Evaluation:
    """Return `sample_labels` in the letter case of the model's `labels`.

    If none of them is in `labels`, return an Evaluation that says so.
    """
    model_labels = set(convert_labels_to_text(labels))
    by_casefold = {name.casefold(): name for name in sorted(model_labels)}
    texts: list[str] = convert_labels_to_text(sample_labels).tolist()
    names = [
        name if name in model_labels else by_casefold.get(name.casefold(), name) for name in texts
    ]
    if not model_labels.isdisjoint(names):
        return names
    return Evaluation(
        f"The labels in {source} ({format_list(dict.fromkeys(names))}) are not the model's "
        f"({format_list(labels)}), so there is no score."
    )


def fit_temperature(logits: Tensor, targets: Tensor) -> float:
    """Return the softmax temperature that minimises the cross-entropy of `logits`."""
    candidates: list[float] = np.geomspace(0.5, 4, 25).tolist()
    return min(
        candidates, key=lambda t: float(torch.nn.functional.cross_entropy(logits / t, targets))
    )


def compute_probabilities(logits: Tensor) -> Floats:
    """Apply softmax to `logits`, or a sigmoid to the single logit of a cross-encoder."""
    probabilities = logits.sigmoid() if logits.shape[-1] == 1 else logits.softmax(-1)
    return probabilities.double().numpy()


def evaluate_labels(
    true_labels: Any, predictions: Mapping[str, Any], scope: str, groups: Integers | None = None
) -> Evaluation:
    """Return accuracy and macro F1, with each sample's true and predicted label as details.

    In the test against chance, near duplicates that share an id in `groups` count as one sample.
    """
    targets, predicted = (
        convert_labels_to_text(true_labels),
        {name: convert_labels_to_text(row) for name, row in predictions.items()},
    )
    rows = [
        (np.mean(g == targets), f1_score(targets, g, average="macro")) for g in predicted.values()
    ]
    scores = pd.DataFrame(rows, list(predicted), ["accuracy", "macro F1"])
    verdict, baseline = summarize_accuracy(accuracy := scores["accuracy"], scope)
    details = pd.DataFrame({"label": targets, MODEL: predicted[MODEL]})
    # Cohen's chance agreement: the accuracy of the same predictions in a random order.
    true_rates, predicted_rates = (details[name].value_counts(normalize=True) for name in details)
    chance_accuracy = float((true_rates * predicted_rates).sum())
    sample_count = len(targets) if groups is None else len(np.unique(groups))
    return Evaluation(verdict, scores, baseline, details=details).report_problems(
        check_accuracy(accuracy[MODEL], chance_accuracy, sample_count)
        if len(true_rates) > 1
        else None,
        check_error(1 - accuracy[MODEL], 1 - accuracy[baseline], baseline),
    )


def add_training_verdict(evaluation: Evaluation, training_evaluation: Evaluation) -> Evaluation:
    """Append the verdict from training, as a loaded model lacks the data to fit baselines."""
    if not training_evaluation.baseline:
        return evaluation
    return evaluation.adding(f"When it was trained: {training_evaluation.verdict}")


def add_prediction_columns(
    frame: pd.DataFrame, classes: np.ndarray, probabilities: Any
) -> pd.DataFrame:
    """Add the columns `prediction` and `probability`, blank where `probabilities` are NaN."""
    predictions: Any = classes[probabilities.argmax(1)]
    if (is_blank := np.isnan(probabilities[:, 0])).any():
        predictions = pd.array(predictions)
        predictions[is_blank] = None
    for name, column in {"prediction": predictions, "probability": probabilities.max(1)}.items():
        while name in frame.columns:
            name = f"new_{name}"
        frame = frame.assign(**{name: column})
    return frame.reset_index(drop=True)


def convert_labels_to_text(labels: Any) -> np.ndarray:
    """Convert `labels` to strings, so that a file's text labels match a model's numeric ones."""
    return np.array([str(x).removesuffix(".0") if isinstance(x, float) else str(x) for x in labels])
