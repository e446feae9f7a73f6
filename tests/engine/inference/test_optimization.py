import pytest
import torch
from published import MODELS
from safetensors.torch import save_file

import heedful
from heedful import nn
from heedful.engine.inference.linear_kernels import (
    Int8Linear,
    PrepackedLinear,
    has_bfloat16,
    has_x86_kernels,
)
from heedful.engine.inference.mapped_weights import create_temporary_mmap, map_tensors
from heedful.engine.inference.optimization import optimize_for_inference
from heedful.errors import OptionError

x86 = pytest.mark.skipif(not has_x86_kernels(torch.device("cpu")), reason="needs x86 kernels")


@pytest.mark.parametrize(
    ("precision", "tolerance"),
    [
        pytest.param("auto", 0.02 if has_bfloat16(torch.device("cpu")) else 0.002, marks=x86),
        ("bfloat16", 0.02),
        pytest.param("int8", 0.03, marks=x86),
    ],
)
@torch.no_grad()
def test_a_faster_copy_is_near_the_plain_network_and_leaves_it_alone(precision, tolerance):
    torch.manual_seed(0)
    network = nn.TextDecoder(3000, nn.StackConfig(width=384, heads=4, layers=1, feed_forward=512))
    for weight in network.eval().parameters():
        weight.add_(torch.randn_like(weight) * 0.03)
    tokens = torch.randint(3000, (2, 9))
    plain, faster = network.logits(network(tokens)), optimize_for_inference(network, precision)
    assert 0 < (faster.logits(faster(tokens)) - plain).norm() / plain.norm() < tolerance
    assert torch.equal(network.logits(network(tokens)), plain)
    assert optimize_for_inference(network, precision) is faster
    assert optimize_for_inference(network, "float32") is network


@x86
@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("precision", ["auto", "int8"])
@torch.no_grad()
def test_every_family_runs_with_all_its_matrices_packed(published, monkeypatch, kind, precision):
    monkeypatch.setattr("heedful.engine.inference.optimization._WORTH_PACKING", 1)
    network = heedful.published_model(published(kind)[0])._fitted_module()
    tokens = [torch.arange(4, 44).view(4, 10)] * (1 + isinstance(network, nn.EncoderDecoder))
    plain, near = (
        one.logits(one(*tokens)) for one in (network, optimize_for_inference(network, precision))
    )
    assert 0 < (near - plain).norm() / plain.norm() < 0.25  # a wrong product is off by about 1


@x86
@pytest.mark.parametrize("has_qint8", [True, False])
def test_int8_bears_huge_features_and_rows_of_any_size(monkeypatch, has_qint8):
    if not has_qint8:
        monkeypatch.delattr(torch, "quantize_per_channel", raising=False)
    torch.manual_seed(0)
    weight, x = torch.randn(64, 256), torch.randn(72, 256)
    x[:, 0], x[:, 1], weight[:, :2] = x[:, 0] + 200, x[:, 1] * 100, weight[:, :2] / 100
    layer, x = Int8Linear(weight, None, x[8:]), x[:8] * torch.tensor([50, *[1] * 7])[:, None]
    for rows in (x, x[1:2]):
        right = rows @ weight.T
        assert ((layer(rows) - right).norm(dim=1) / right.norm(dim=1))[-7:].max() < 0.04


@x86
def test_weights_laid_out_for_onednn_give_the_plain_product():
    weight, bias, x = torch.randn(64, 256), torch.randn(64), torch.randn(3, 5, 256)
    product = PrepackedLinear(weight, bias, torch.float32)(x)
    torch.testing.assert_close(product, x @ weight.T + bias, atol=1e-4, rtol=1e-4)


@x86
@pytest.mark.parametrize("variates", [1, 2])
@torch.no_grad()
def test_a_forecaster_in_int8_is_near_the_plain_one(variates):
    torch.manual_seed(0)
    sizes = {"width": 384, "heads": 4, "layers": 1, "feed_forward": 512}
    config = nn.StackConfig(**sizes, norm="rms", group_attention=True)
    patching = nn.SeriesPatchConfig(patch=8, levels=(0.1, 0.5), context=64, horizon=16, clock=64)
    network, past = nn.QuantileEncoder(config, patching).eval(), torch.randn(3, variates, 40)
    future = torch.full((3, variates, 9), torch.nan)
    plain = network(past, future)
    assert (
        0
        < (optimize_for_inference(network, "int8")(past, future) - plain).norm() / plain.norm()
        < 0.06
    )


def test_a_passing_view_is_another_mapping_unless_the_weight_has_changed(tmp_path):
    save_file({"a": torch.ones(3), "b": torch.randn(4, 6)}, path := tmp_path / "m.safetensors")
    weight = torch.nn.Parameter(map_tensors(path)["b"].T.chunk(3)[1], requires_grad=False)
    assert torch.equal(view := create_temporary_mmap(weight), weight)
    assert view.data_ptr() != weight.data_ptr()
    assert not create_temporary_mmap(weight.zero_()).any()


def test_arm_gets_no_x86_kernels_whatever_engine_pytorch_reports(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    network = torch.nn.Linear(2, 2)
    assert optimize_for_inference(network, "auto") is network
    with pytest.raises(OptionError, match="needs an x86 processor"):
        optimize_for_inference(network, "int8")
