import numpy as np
import pandas as pd
import pytest
import torch

from heedful.engine.device import choose_hardware, use_seed
from heedful.errors import DataError, OptionError
from heedful.nn.models.builtin_forecaster import BuiltinForecastNetwork
from heedful.nn.models.patch_features import compute_features
from heedful.series.builtin.prediction import load_builtin_network
from heedful.series.pretraining.__main__ import app
from heedful.series.pretraining.corpus import read_corpus
from heedful.series.pretraining.synthetic import generate_batch
from heedful.series.pretraining.training import PretrainingConfig, pretrain_network, split_by_source

CPU = choose_hardware("cpu")


@pytest.fixture
def corpus_directory(tmp_path):
    generator = np.random.default_rng(0)
    for name in ("north.monthly", "south.monthly", "south.quarterly"):
        seasons = np.tile(generator.normal(100, 20, (6, 12)), 6)
        values = seasons + generator.normal(0, 2, seasons.shape)
        pd.DataFrame({"values": list(values)}).to_parquet(tmp_path / f"{name}.parquet")
    return tmp_path


def test_pretraining_lowers_the_loss_on_a_held_out_source(corpus_directory):
    files, tasks = split_by_source(read_corpus(corpus_directory), ["south"])
    assert [file.source for file in files] == ["north"]
    assert [task.name for task in tasks] == ["south.monthly", "south.quarterly"]
    config = PretrainingConfig(
        steps=24, patches_per_batch=64, batches_per_chunk=6, learning_rate=0.02
    )
    with use_seed(0, CPU.device):
        network = BuiltinForecastNetwork(width=64, layer_count=1)
        checks = pretrain_network(network, files, tasks[:1], config, CPU).checks
    assert checks[-1].validation_loss < 0.8 * checks[0].validation_loss


def test_the_command_writes_weights_that_load(corpus_directory, capsys):
    path = corpus_directory / "weights.safetensors"
    options = "--steps 2 --patches-per-batch 8 --batches-per-chunk 1 --device cpu"
    app(["--save", str(path), "--corpus", str(corpus_directory), *options.split()])
    assert load_builtin_network(path).step_out.weight.any()  # zero before training
    assert capsys.readouterr().out.splitlines()[-1].startswith("2,")


def test_features_do_not_depend_on_later_values():
    with use_seed(0, CPU.device):
        values, seasonal_periods = generate_batch(16, 1, 160)
    altered_values = torch.cat([values[:, :80], values[:, 80:] * 3 + 1], 1)
    original, altered = (compute_features(v, seasonal_periods) for v in (values, altered_values))
    torch.testing.assert_close(original.inputs[:, :5], altered.inputs[:, :5])
    assert not torch.allclose(original.inputs[:, 5], altered.inputs[:, 5])


def test_an_invalid_corpus_is_refused_by_name(corpus_directory):
    with pytest.raises(OptionError, match="no source named 'east'"):
        split_by_source(read_corpus(corpus_directory), ["east"])
    pd.DataFrame({"sales": [1.0]}).to_parquet(path := corpus_directory / "west.daily.parquet")
    with pytest.raises(DataError, match=r"west\.daily\.parquet .* column 'values'"):
        read_corpus(corpus_directory)
    path.rename(corpus_directory / "west.parquet")
    with pytest.raises(DataError, match=r"SOURCE\.FREQUENCY\.parquet"):
        read_corpus(corpus_directory)
