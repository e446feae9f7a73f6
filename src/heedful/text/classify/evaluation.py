"""The baselines for text classification, and the misclassified examples for the report."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_union
from sklearn.preprocessing import OneHotEncoder, normalize
from sklearn.utils import gen_batches

from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.labels import MAJORITY_BASELINE, convert_labels_to_text, evaluate_labels
from heedful.data.ragged import Integers
from heedful.data.text.corpus import Corpus

TFIDF = "TF-IDF with logistic regression"
CENTROIDS = "TF-IDF with the nearest label centroid"
_MAX_FEATURES = 10_000  # per vectorizer
# Thai, Lao, Myanmar, Khmer, kana and Han have no spaces between words, so a letter is a token.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_TOKEN_PATTERN = rf"[^\W{_UNSPACED}]+|\S"
_MIN_EPOCHS, _MAX_EPOCHS = 4, 8
_PREDICTION_BATCH_SIZE = 2000
_MIN_SECONDS, _DEFAULT_SECONDS = 4, 120
# Work per second on one core. The rates choose the method, so that no result depends on a clock.
_WORD_RATE, _NGRAM_RATE = 1e6, 3e5  # characters vectorised without and with letter n-grams
_UPDATE_RATE = 1.5e8  # nonzero features times labels times epochs


def predict_baselines(training: Corpus, texts: list[str], seconds: float | None) -> dict[str, Any]:
    """Fit the baselines on `training` in about `seconds`, and return their labels for `texts`.

    The features are words, word pairs and letter n-grams. Where time is short, the n-grams go
    first, then some of the texts, and the nearest centroid replaces a regression on many labels.
    """
    constant = {MAJORITY_BASELINE: [Counter(training.answers).most_common(1)[0][0]] * len(texts)}
    stage_seconds = (_DEFAULT_SECONDS if seconds is None else max(seconds, _MIN_SECONDS)) / 2
    character_count, label_count = sum(map(len, training.texts)), len(set(training.answers))
    if (fraction := _WORD_RATE * stage_seconds / character_count) < 1:
        order = np.random.default_rng(0).permutation(len(training))
        training = training.take(order[: int(fraction * len(order)) + 1])

    def count_epochs(nonzero_count: float) -> int:
        return min(int(_UPDATE_RATE * stage_seconds / (label_count * nonzero_count)), _MAX_EPOCHS)

    shared = {"sublinear_tf": True, "max_features": _MAX_FEATURES, "dtype": np.float32}
    vectorizers = [TfidfVectorizer(token_pattern=_TOKEN_PATTERN, ngram_range=(1, 2), **shared)]
    has_time = character_count <= _NGRAM_RATE * stage_seconds
    if has_time and count_epochs(3 * character_count) >= _MIN_EPOCHS:  # 3 lengths of n-gram
        vectorizers.append(TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), **shared))
    vectorizer = make_union(*vectorizers)
    features, queries = vectorizer.fit_transform(training.texts), vectorizer.transform(texts)
    classes, targets = np.unique(convert_labels_to_text(training.answers), return_inverse=True)
    if len(classes) == 1:
        return constant
    if (epoch_count := count_epochs(features.nnz)) >= _MIN_EPOCHS:
        name, predict = TFIDF, _fit_regression(features, targets, epoch_count)
    else:
        name, predict = CENTROIDS, _fit_centroids(features, targets)
    batches = gen_batches(len(texts), _PREDICTION_BATCH_SIZE)
    indices = np.concatenate([predict(queries[batch]) for batch in batches])
    return {name: classes[indices]} | constant


def _fit_regression(features: Any, targets: Integers, epoch_count: int) -> Callable[[Any], Any]:
    """The fixed `epoch_count` bounds the time, and regularises in place of a penalty."""
    schedule = {"max_iter": epoch_count, "tol": None, "learning_rate": "constant", "eta0": 1.0}
    model = SGDClassifier("log_loss", penalty=None, random_state=0, **schedule)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of many rare labels
        model.fit(features, targets)
    return lambda queries: model.predict(queries)


def _fit_centroids(features: Any, targets: Integers) -> Callable[[Any], Any]:
    one_hot = OneHotEncoder(dtype=np.float32).fit_transform(targets[:, None])
    centroids = normalize(one_hot.T @ features).T.toarray(order="C")
    return lambda queries: (queries @ centroids).argmax(1)


def evaluate_text_labels(test: Corpus, predictions: Mapping[str, Any], scope: str) -> Evaluation:
    evaluation = evaluate_labels(test.answers, predictions, scope, test.groups)
    examples = pd.DataFrame({"text": test.texts}).join(evaluation.details)
    return replace(evaluation, details=examples[examples["label"] != examples[MODEL]])
