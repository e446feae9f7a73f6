"""Training a classifier with each remedy for class imbalance, and scoring it on real rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.neighbors import NearestNeighbors

from heedful.data.ragged import Flags, Floats, Integers
from heedful.data.tables.columns import Channels
from heedful.unsupervised.balance.generation import count_rows_to_add, group_by_class

NO_BALANCING = "no balancing"
_MAX_BOOSTED_CLASSES = 5  # boosting grows a tree for each class, and a forest one for all
_SMOTE_NEIGHBOURS = 5


class Dataset(NamedTuple):
    features: Channels
    labels: Integers

    def extend(self, other: Dataset) -> Dataset:
        features = np.concatenate([self.features, other.features])
        return Dataset(features, np.concatenate([self.labels, other.labels]))


class Fold(NamedTuple):
    training: Dataset
    test: Dataset
    added: dict[str, Dataset]  # the rows that each oversampling remedy adds to `training`


def get_classifiers(class_count: int) -> dict[str, Callable[..., Any]]:
    """Return a constructor for a linear model and for a tree ensemble, by name."""
    linear = {"a linear model": partial(LogisticRegression, max_iter=300, tol=1e-3)}
    if class_count > _MAX_BOOSTED_CLASSES:
        forest = partial(RandomForestClassifier, 30, max_samples=0.5, random_state=0)
        return linear | {"a random forest": forest}
    options = {"learning_rate": 0.15, "max_iter": 60, "early_stopping": False, "random_state": 0}
    return linear | {"boosted trees": partial(HistGradientBoostingClassifier, **options)}


def oversample(training: Dataset, ratio: float) -> dict[str, Dataset]:
    """Return the rows that duplication and SMOTE (Chawla et al., 2002) would add."""
    features, random = training.features, np.random.default_rng(0)
    classes, starts, ends = group_by_class(training.labels[:, None], 0), [], []
    for members, count in zip(classes, count_rows_to_add(classes, ratio), strict=True):
        indices = neighbours = np.arange(count) % len(members)
        if count and (neighbour_count := min(_SMOTE_NEIGHBOURS, len(members) - 1)):
            search = NearestNeighbors(n_neighbors=neighbour_count).fit(features[members])
            nearest = search.kneighbors(return_distance=False)
            neighbours = nearest[indices, random.integers(neighbour_count, size=count)]
        starts.append(members[indices])
        ends.append(members[neighbours])
    first, second = features[np.concatenate(starts)], features[np.concatenate(ends)]
    interpolated = first + random.random((len(first), 1), np.float32) * (second - first)
    labels = training.labels[np.concatenate(starts)]
    return {"duplication": Dataset(first, labels), "SMOTE": Dataset(interpolated, labels)}


def score_remedies(
    make_classifier: Callable[..., Any], fold: Fold
) -> dict[str, tuple[float, float]]:
    """Return the macro F1 and the rare classes' mean average precision for each remedy."""
    (x, y), (x_test, y_test) = fold.training, fold.test
    classes, y, counts = np.unique(y, return_inverse=True, return_counts=True)
    y_test = np.searchsorted(classes, y_test)

    def predict(features: Channels, labels: Integers, queries: Channels, **options: Any) -> Floats:
        probabilities, seen = np.zeros((len(queries), len(classes))), np.unique(labels)
        probabilities[:, seen] = (
            make_classifier(**options).fit(features, labels).predict_proba(queries)
            if len(seen) > 1
            else 1
        )
        return probabilities

    def score(probabilities: Floats, power: float = 0.0) -> tuple[float, float]:
        rare = np.argsort(counts)[:-1]
        precision = _compute_average_precision(y_test[:, None] == rare, probabilities[:, rare])
        return _compute_macro_f1(y_test, probabilities / counts**power), precision

    out_of_fold = np.empty((len(y), len(classes)))
    for fit_indices, held_out_indices in StratifiedKFold(2, shuffle=True, random_state=0).split(
        x, y
    ):
        out_of_fold[held_out_indices] = predict(x[fit_indices], y[fit_indices], x[held_out_indices])
    power = max(
        np.linspace(0, 1.2, 13), key=lambda p: _compute_macro_f1(y, out_of_fold / counts**p)
    )
    unbalanced = predict(x, y, x_test)
    scores = {
        NO_BALANCING: score(unbalanced),
        "class weights": score(predict(x, y, x_test, class_weight="balanced")),
        "a tuned threshold": score(unbalanced, power),
    }
    for name, added in fold.added.items():
        features, labels = fold.training.extend(added)
        scores[name] = score(predict(features, np.searchsorted(classes, labels), x_test))
    return scores


def _compute_average_precision(is_positive: Flags, scores: Floats) -> float:
    """As `sklearn.metrics.average_precision_score`, but for all columns at once."""
    retrieved_counts = rankdata(-scores, "max", axis=0)
    hit_counts = rankdata(np.where(is_positive, -scores, np.inf), "max", axis=0)
    totals = (is_positive * hit_counts / retrieved_counts).sum(0)
    return float((totals / is_positive.sum(0).clip(1)).mean())


def _compute_macro_f1(labels: Integers, scores: Floats) -> float:
    """As `sklearn.metrics.f1_score`, whose input checks cost more than the small fits here."""
    predicted, class_count = scores.argmax(1), scores.shape[1]
    hits = np.bincount(labels[predicted == labels], minlength=class_count)
    totals = np.bincount(np.concatenate([labels, predicted]), minlength=class_count)
    return float((2 * hits / totals.clip(1)).mean())
