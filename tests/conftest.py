import functools
import os

import numpy as np
import pytest
import torch
from drawn import halves, stripes
from samples import stores
from sentences import chases, noises, pairs
from threadpoolctl import threadpool_limits

import heedful
from heedful.engine.training import Schedule
from heedful.option_names import use_flag_names

TRAINED_MODEL_FIXTURES = ("artist", "translator", "viewer", "generator", "filler", "classifier")

if "PYTEST_XDIST_WORKER" in os.environ:  # workers that each took every core would only wait
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    threadpool_limits(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a trained model are slow, and go to one worker, which trains it once."""
    for item in items:
        if names := [name for name in TRAINED_MODEL_FIXTURES if name in item.fixturenames]:
            item.add_marker(pytest.mark.slow)
            item.add_marker(pytest.mark.xdist_group(names[0]))


@pytest.fixture(autouse=True)
def flag_names():
    """Messages name flags in every test. `python_names` selects what a Python user sees."""
    with use_flag_names():
        yield


@pytest.fixture
def python_names(flag_names):
    with use_flag_names(False):
        yield


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a file, and give its path."""

    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture(scope="session")
def model():
    """Fitted on `stores()`. Tests must not change it."""
    return heedful.Forecaster(7).fit(stores())


@pytest.fixture(scope="session")
def translator():
    return heedful.Translator().fit(*zip(*pairs(), strict=True))


@pytest.fixture(scope="session")
def generator():
    return heedful.TextGenerator(context=24).fit(noises())


@pytest.fixture(scope="session")
def filler():
    return heedful.MaskFiller().fit(noises())


@pytest.fixture(scope="session")
def classifier():
    return heedful.TextClassifier().fit(*chases())


@pytest.fixture(scope="session")
def viewer():
    return heedful.ImageClassifier().fit(*stripes(200))


@pytest.fixture(scope="session")
def artist():
    """The images have few templates, and a split by near duplicates would hold out whole ones."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "heedful.vision.generate.estimator.group_images",
            lambda pixels, _: np.arange(len(pixels)),
        )
        return heedful.ImageGenerator().fit(*halves())


@pytest.fixture
def hasty(monkeypatch):
    """Train for two steps, where what is learned does not matter."""
    monkeypatch.setattr(Schedule, "compute_progress", lambda _, step, __: step / 2)
    monkeypatch.setattr("heedful.unsupervised.rbm.estimator._QUICK_STEPS", 3)
    monkeypatch.setattr("heedful.vision.generate.vqvae_training._MIN_STEPS", 0)


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """For a kind of checkpoint: its folder, and the oracle's model and tokenizer."""
    from published import build

    @functools.cache
    def checkpoint(kind):
        folder = tmp_path_factory.mktemp(kind)
        return folder, *build(kind, folder)

    return checkpoint
