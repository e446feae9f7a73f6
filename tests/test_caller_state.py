"""Estimators work whatever PyTorch state, working directory and threads their caller has."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import torch
from jobs import JOBS
from samples import stores

import heedful
from heedful.base.method_wrappers import use_torch_defaults
from heedful.nn import MultiHeadAttention, record_attention
from heedful.nn.recording import ablate_heads

pytestmark = pytest.mark.filterwarnings("ignore::heedful.HeedfulWarning")


@contextmanager
def use_unusual_torch_state():
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.no_grad(), torch.autocast("cpu"):
            yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.usefixtures("hasty")
@pytest.mark.parametrize("name", ["Embedder", "RBM"])
def test_fit_and_load_ignore_the_callers_torch_state(name, tmp_path):
    job = JOBS[name]
    expected = job.result(job.new().fit(*job.data()))
    with use_unusual_torch_state():
        job.new().fit(*job.data()).save(tmp_path / "m.safetensors")
        model = heedful.load(tmp_path / "m.safetensors")
        np.testing.assert_equal(job.result(model), expected)
        assert torch.get_default_dtype() == torch.float64
        assert torch.is_inference_mode_enabled()
    assert not any(weight.is_inference() for weight in model.module_.parameters())


@pytest.mark.parametrize("name", JOBS)
def test_every_estimator_has_wrapped_methods(name):
    model = getattr(heedful, JOBS[name].kind)
    assert all(method.is_wrapped for method in (model.fit, model.describe, model.save))


def test_a_nested_call_keeps_the_librarys_no_grad():
    with use_torch_defaults(), torch.no_grad(), use_torch_defaults():
        assert not torch.is_grad_enabled()


def test_a_relative_checkpoint_is_found_after_chdir(published, monkeypatch, tmp_path):
    directory = published("gpt2")[0]
    monkeypatch.chdir(directory.parent)
    model = heedful.TextGenerator(pretrained=directory.name)
    expected = heedful.TextGenerator(pretrained=directory.name).predict(["The"], max_tokens=3)
    monkeypatch.chdir(tmp_path)
    with use_unusual_torch_state():
        assert model.predict(["The"], max_tokens=3) == expected


def test_hooks_ignore_other_threads():
    layer, x = MultiHeadAttention(8, 2), torch.randn(1, 3, 8)
    expected = layer(x)
    with record_attention(layer) as records, ablate_heads(layer), ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(layer, x).result(), expected)
    assert not records


def test_explain_and_predict_run_from_several_threads(model):
    panel = model.prepare(stores())
    calls = [lambda: model.explain(panel).heads, lambda: model.predict(panel)] * 2
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda call: call(), calls))
    for index, expected in enumerate(call() for call in calls[:2]):
        for result in results[index::2]:
            pd.testing.assert_frame_equal(result, expected)
