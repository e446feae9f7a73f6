import json

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from samples import stores

import heedful
from heedful.engine.model_file import read_header
from heedful.errors import ModelError


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_a_loaded_model_is_the_saved_one(model, path):
    state = torch.get_rng_state()
    loaded = heedful.load(path)
    assert torch.equal(state, torch.get_rng_state())
    pd.testing.assert_frame_equal(loaded.predict(stores()), model.predict(stores()))
    pd.testing.assert_frame_equal(loaded.evaluation_.scores, model.evaluation_.scores)
    pd.testing.assert_frame_equal(loaded.history_, model.history_)
    assert loaded.reading_ == model.reading_


def test_a_cut_off_or_foreign_file_is_refused(path):
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ModelError, match="not a whole model file"):
        heedful.load(path)
    save_file({"weight": torch.ones(1)}, path)
    with pytest.raises(ModelError, match="not a whole model file"):
        heedful.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "Upgrade heedful"),
        ({"state": {}}, "damaged"),
        ({"estimator": "X"}, "holds a X"),
    ],
)
def test_a_header_that_cannot_be_used_is_refused(path, change, message):
    other = path.with_name("other.safetensors")
    save_file(load_file(path), other, {"heedful": json.dumps(read_header(path) | change)})
    with pytest.raises(ModelError, match=message):
        heedful.load(other)
