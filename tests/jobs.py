"""Every estimator, with a little data to learn from and a way to apply it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from drawn import halves, stripes
from samples import stores
from sentences import chases, noises, pairs
from tables import flats, with_gaps

import heedful


class Job(NamedTuple):
    kind: str
    options: dict
    data: Callable[[], tuple]  # the arguments of `fit`
    apply: Callable  # takes the model and those arguments
    checkpoint: str | None = None  # the kind of published model that it starts from

    def new(self, published=None, **options):
        start = {"pretrained": str(published(self.checkpoint)[0])} if self.checkpoint else {}
        return getattr(heedful, self.kind)(**self.options | start | options)

    def result(self, model, data=None):
        """As a flat list of plain values."""
        given = self.apply(model, *(data or self.data()))
        cells = np.asarray(given, dtype=object).ravel()
        return [float(c) if isinstance(c, int | float | np.number) else str(c) for c in cells]


def _table():
    return (with_gaps(flats(60))[0],)


def _questions():
    texts, first = chases(24)
    return (pd.DataFrame({"question": "Who chases?", "context": texts, "answer": first}),)


def _runs():
    return (stores(length=60).assign(x=lambda frame: frame["y"] + frame.index % 3),)


def _transform(model, table):
    return model.transform(table.head(8))


JOBS = {
    "Forecaster": Job("Forecaster", {"horizon": 3}, lambda: (stores(),), lambda m, x: m.predict(x)),
    "SeriesRegressor": Job(
        "SeriesRegressor", {"target": "y"}, _runs, lambda m, x: m.predict(x).head(8)
    ),
    "Imputer": Job("Imputer", {}, _table, _transform),
    "Imputer-rbm": Job("Imputer", {"method": "rbm"}, _table, _transform),
    "Denoiser": Job("Denoiser", {"noise": "10%", "clean": True}, _table, _transform),
    "Embedder": Job("Embedder", {}, _table, _transform),
    "RBM": Job("RBM", {"hidden_units": 8}, _table, _transform),
    "AnomalyDetector": Job("AnomalyDetector", {}, _table, lambda m, x: m.score_samples(x)),
    "Balancer": Job(
        "Balancer",
        {"label": "large", "folds": 0},
        lambda: (flats(80).assign(large=lambda frame: (frame["area"] > 115).astype(int)),),
        lambda m, x: m.resample(x).tail(8),
    ),
    "Translator": Job(
        "Translator",
        {},
        lambda: tuple(map(list, zip(*pairs(110), strict=True))),
        lambda m, x, _: m.predict(x[:2]),
    ),
    "Summarizer": Job("Summarizer", {}, lambda: chases(24), lambda m, x, _: m.predict(x[:2]), "t5"),
    "Answerer": Job(
        "Answerer",
        {},
        _questions,
        lambda m, x: m.predict(["Who chases?"], x["context"][0]),
        "distilbert-span",
    ),
    "TextGenerator": Job(
        "TextGenerator", {}, lambda: (noises(110),), lambda m, _: m.predict(["The"], max_tokens=8)
    ),
    "MaskFiller": Job(
        "MaskFiller", {}, lambda: (noises(110),), lambda m, _: m.candidates(["The [MASK] moos."], 3)
    ),
    "TextClassifier": Job(
        "TextClassifier", {}, lambda: chases(120), lambda m, x, _: m.predict_proba(x[:3])
    ),
    "ImageClassifier": Job(
        "ImageClassifier", {}, lambda: stripes(110), lambda m, x, _: m.predict_proba(x[:3])
    ),
    "ImageGenerator": Job(
        "ImageGenerator", {}, lambda: halves(160), lambda m, x, _: m.predict(x[:1])[0, ::4, ::4]
    ),
}
