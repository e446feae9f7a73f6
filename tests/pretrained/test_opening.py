import json
import shutil

import pytest

import heedful
from heedful.errors import DataError, ModelError


@pytest.fixture
def folder(published, tmp_path):
    return shutil.copytree(published("llama")[0], tmp_path / "copy")


def write(name):
    return heedful.TextGenerator(pretrained=name).predict("The", max_tokens=2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "mamba"}, "family 'mamba'"),
        ({"hidden_act": "mish"}, "hidden_act = 'mish'"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "rope_type = 'yarn'"),
        ({"intermediate_size": 7}, "do not fit its config"),
        ({"num_hidden_layers": 3}, "lacks 'layers.2"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(folder, change, message):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(ModelError, match=message):
        write(folder)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_half_a_file(folder, name):
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(ModelError, match=f"{name} is damaged"):
        write(folder)


def test_pickled_weights_are_not_read(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(ModelError, match="Only safetensors"):
        write(folder)


def test_a_model_for_another_job(published):
    with pytest.raises(ModelError, match="needs decoder"):
        write(published("bert")[0])
    with pytest.raises(ModelError, match="--train"):
        heedful.TextClassifier(pretrained=published("bert")[0]).predict("The dog")


def test_korean_for_an_english_model(folder):
    with pytest.raises(DataError, match=r"cannot read.*Hangul.*--train"):
        heedful.TextGenerator(pretrained=folder).predict("오늘 날씨가 좋다")
