"""Selecting the estimator class for a model file or a pretrained model."""

from typing import Any

import heedful
from heedful.base.estimator import Estimator
from heedful.engine.model_file import read_model
from heedful.errors import ModelError
from heedful.files import PathLike


def load(path: PathLike) -> Any:
    """Return the fitted estimator that `save` wrote to `path`. No code in the file is executed."""
    header, tensors = read_model(path)
    estimator = getattr(heedful, str(header.get("estimator")), None)
    if not (isinstance(estimator, type) and issubclass(estimator, Estimator)):
        raise ModelError(
            f"{path} holds a {header.get('estimator')}, which this heedful does not have."
        )
    try:
        return estimator.restore(header, tensors)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ModelError(f"{path} is damaged: its contents do not make a model.") from error


def published_model(name: PathLike, progress: bool = True) -> Any:
    """Return a pretrained text or image model as the estimator for the task it was trained on."""
    from heedful.pretrained.checkpoint import open_checkpoint
    from heedful.pretrained.vit import is_vit
    from heedful.text.base.pretrained_encoder import PlainEncoder

    if is_vit(name, progress):
        return heedful.ImageClassifier(pretrained=name, progress=progress)
    blueprint = open_checkpoint(name, progress).spec
    estimator_classes = {
        "decoder": heedful.TextGenerator,
        "encoder-decoder": heedful.Summarizer,
        "labels": heedful.TextClassifier,
        "span": heedful.Answerer,
        "mask": heedful.MaskFiller,
    }
    matches = [
        kind for job, kind in estimator_classes.items() if job in (blueprint.kind, *blueprint.heads)
    ]
    return (matches or [PlainEncoder])[0](pretrained=name, progress=progress)
