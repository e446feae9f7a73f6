"""Small Transformers that learn from your own files on a CPU, and show what they attended to."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from heedful.errors import HeedfulError, HeedfulWarning

if TYPE_CHECKING:
    from heedful import nn
    from heedful.api import load, published_model
    from heedful.base.evaluation import EvaluationWarning
    from heedful.base.explain.worked_example import worked_example
    from heedful.data.io.reader import read_table
    from heedful.nn import trace_attention
    from heedful.series.batch_inference import predict_folder
    from heedful.series.forecast.estimator import Forecaster
    from heedful.series.regress.estimator import SeriesRegressor
    from heedful.text.answer.estimator import Answerer
    from heedful.text.bias import bias
    from heedful.text.classify.estimator import TextClassifier
    from heedful.text.generate.estimator import TextGenerator
    from heedful.text.summarize import Summarizer
    from heedful.text.translate.comparison import compare
    from heedful.text.translate.estimator import Translator
    from heedful.text.unmask import MaskFiller
    from heedful.unsupervised.anomalies.estimator import AnomalyDetector
    from heedful.unsupervised.balance.estimator import Balancer
    from heedful.unsupervised.denoise.estimator import Denoiser
    from heedful.unsupervised.embed.estimator import Embedder
    from heedful.unsupervised.impute.estimator import Imputer
    from heedful.unsupervised.rbm.estimator import RBM
    from heedful.vision.classify.estimator import ImageClassifier
    from heedful.vision.generate.estimator import ImageGenerator
    from heedful.vision.generate.shapes import captioned_shapes

__version__ = "0.1.0"
__all__ = [
    "RBM",
    "AnomalyDetector",
    "Answerer",
    "Balancer",
    "Denoiser",
    "Embedder",
    "EvaluationWarning",
    "Forecaster",
    "HeedfulError",
    "HeedfulWarning",
    "ImageClassifier",
    "ImageGenerator",
    "Imputer",
    "MaskFiller",
    "SeriesRegressor",
    "Summarizer",
    "TextClassifier",
    "TextGenerator",
    "Translator",
    "bias",
    "captioned_shapes",
    "compare",
    "load",
    "nn",
    "predict_folder",
    "published_model",
    "read_table",
    "trace_attention",
    "worked_example",
]

# Imported on first use, so that `heedful --help` waits for neither torch nor pandas.
_HOMES = {
    "Forecaster": "heedful.series.forecast.estimator",
    "SeriesRegressor": "heedful.series.regress.estimator",
    "predict_folder": "heedful.series.batch_inference",
    "MaskFiller": "heedful.text.unmask",
    "TextClassifier": "heedful.text.classify.estimator",
    "TextGenerator": "heedful.text.generate.estimator",
    "Translator": "heedful.text.translate.estimator",
    "compare": "heedful.text.translate.comparison",
    "Answerer": "heedful.text.answer.estimator",
    "Summarizer": "heedful.text.summarize",
    "bias": "heedful.text.bias",
    "Imputer": "heedful.unsupervised.impute.estimator",
    "Denoiser": "heedful.unsupervised.denoise.estimator",
    "Embedder": "heedful.unsupervised.embed.estimator",
    "AnomalyDetector": "heedful.unsupervised.anomalies.estimator",
    "RBM": "heedful.unsupervised.rbm.estimator",
    "Balancer": "heedful.unsupervised.balance.estimator",
    "ImageClassifier": "heedful.vision.classify.estimator",
    "ImageGenerator": "heedful.vision.generate.estimator",
    "captioned_shapes": "heedful.vision.generate.shapes",
    "EvaluationWarning": "heedful.base.evaluation",
    "load": "heedful.api",
    "published_model": "heedful.api",
    "worked_example": "heedful.base.explain.worked_example",
    "read_table": "heedful.data.io.reader",
    "trace_attention": "heedful.nn",
}


def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module("heedful.nn")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'heedful' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
