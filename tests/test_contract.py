"""What every estimator promises alike."""

import copy
import gzip
import json
import random
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from jobs import JOBS
from sklearn.base import clone

import heedful
from heedful.base.estimator import Estimator
from heedful.engine.training import Schedule
from heedful.errors import ModelError, OptionError

SAVED = Path(__file__).parent / "saved"
pytestmark = [
    pytest.mark.usefixtures("hasty"),
    pytest.mark.filterwarnings("ignore::heedful.HeedfulWarning"),
    pytest.mark.parametrize("name", JOBS),
]


def weights(model):
    return torch.cat([weight.detach().flatten().cpu() for weight in model.module_.parameters()])


def surroundings():
    numbers = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    return numbers, torch.get_num_threads(), torch.is_grad_enabled()


def test_it_is_seeded_silent_and_harmless(name, published, capfd):
    job = JOBS[name]
    model, data = job.new(published), job.data()
    given, before, _ = copy.deepcopy(data), surroundings(), capfd.readouterr()
    assert model.fit(*data) is model
    result, twin = job.result(model, data), clone(model).fit(*data)
    assert capfd.readouterr() == ("", "")
    assert surroundings() == before
    for part, original in zip(data, given, strict=True):
        assert part.equals(original) if hasattr(part, "equals") else np.array_equal(part, original)
    assert torch.equal(weights(twin), weights(model))
    np.testing.assert_equal(job.result(twin), result)
    assert not torch.equal(weights(job.new(published, random_state=1).fit(*data)), weights(model))


def test_it_is_saved_whole_and_cloned_empty(name, published, tmp_path):
    job = JOBS[name]
    model = job.new(published).fit(*job.data())
    model.save(path := tmp_path / "a.safetensors")
    loaded = heedful.load(path)
    assert type(loaded) is type(model)
    np.testing.assert_equal(job.result(loaded), job.result(model))
    assert (loaded.evaluation_.verdict, loaded.describe()) == (
        model.evaluation_.verdict,
        model.describe(),
    )
    pd.testing.assert_frame_equal(loaded.history_.astype(float), model.history_.astype(float))
    assert b" chases a " not in path.read_bytes()
    assert clone(model).get_params() == model.get_params()
    if not job.checkpoint:
        with pytest.raises(ModelError, match="not fitted"):
            job.result(clone(model))
    with pytest.raises(OptionError, match="--budget"):
        model.set_params(budget="soon").fit(*job.data())
    np.testing.assert_equal(job.result(model), job.result(loaded))


def test_ctrl_c_leaves_a_model_to_save(name, published, monkeypatch, tmp_path):
    job, done, steps = JOBS[name], Schedule.compute_progress, []

    def stop_at_the_first_validated_stage(schedule, step, seconds):
        steps.append(step)
        if step == 2 and (name != "ImageGenerator" or steps.count(1) > 2):
            raise KeyboardInterrupt
        return done(schedule, step, seconds)

    monkeypatch.setattr(Schedule, "compute_progress", stop_at_the_first_validated_stage)
    with pytest.raises(KeyboardInterrupt):
        (model := job.new(published)).fit(*job.data())
    model.save(tmp_path / "a.safetensors")
    assert job.result(heedful.load(tmp_path / "a.safetensors"))


def test_a_file_of_the_first_format_still_opens(name, tmp_path):
    """tests/saved/make.py wrote these. They are never written again: a new format adds its own."""
    (path := tmp_path / "a.safetensors").write_bytes(
        gzip.decompress((SAVED / "1" / f"{name}.safetensors.gz").read_bytes())
    )
    expected = json.loads((SAVED / "1" / f"{name}.json").read_text(encoding="utf-8"))
    result = JOBS[name].result(heedful.load(path).set_params(precision="float32"))
    if name == "Summarizer":  # its random weights tie between beams, so another test has its logits
        assert [bool(summary) for summary in result] == [True, True]
        return
    roughly = partial(pytest.approx, rel=0.02, abs=1e-3, nan_ok=True)
    assert result == [cell if isinstance(cell, str) else roughly(cell) for cell in expected]
    kinds = [getattr(heedful, public) for public in heedful.__all__]
    estimators = {k.__name__ for k in kinds if isinstance(k, type) and issubclass(k, Estimator)}
    assert estimators <= set(JOBS)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_trained_on_a_gpu_it_opens_on_a_cpu(name, published, tmp_path):
    job = JOBS[name]
    model = job.new(published, device="cuda", precision="bfloat16").fit(*job.data())
    assert next(model.module_.parameters()).is_cuda
    on_gpu = job.result(model)
    model.save(tmp_path / "a.safetensors")
    loaded = heedful.load(tmp_path / "a.safetensors").set_params(device="cpu")
    assert len(job.result(loaded)) == len(on_gpu)
    assert torch.equal(weights(loaded), weights(model))
