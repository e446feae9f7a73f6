"""Inference optimization: a faster copy of a network, made without changing its code."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack
from typing import cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from heedful.engine.inference import linear_kernels
from heedful.engine.inference.mapped_weights import create_temporary_mmap
from heedful.errors import OptionError
from heedful.nn import (
    GroupAttention,
    MultiHeadAttention,
    QuantileEncoder,
    Stack,
    TokenTable,
    VisionTransformer,
)
from heedful.nn.models.language import SequenceToSequence, SpanEncoder, TextNetwork
from heedful.nn.recording import record_calls

_WORTH_PACKING = 2**17  # weights in a matrix. Smaller ones stay in the processor's cache
_copies: WeakKeyDictionary[nn.Module, tuple[list[object], nn.Module]] = WeakKeyDictionary()


def optimize_for_inference[Network: nn.Module](network: Network, precision: str) -> Network:
    """Return a cached copy of `network` with faster large linear layers and shared other weights.

    The copy is rebuilt after `network` is modified. Return `network` itself if no optimization
    applies.
    """
    device = next(network.parameters()).device
    if precision == "int8" and not linear_kernels.has_x86_kernels(device):
        raise OptionError("--precision int8 needs an x86 processor, and --device cpu.")
    if precision == "float32" or (
        precision == "auto" and not linear_kernels.has_x86_kernels(device)
    ):
        return network
    if any(layer._forward_hooks or layer._forward_pre_hooks for layer in network.modules()):
        return network  # the copy would not call the hooks of the layers that it replaces
    fingerprint = [precision, *_compute_fingerprint(network)]
    if network not in _copies or _copies[network][0] != fingerprint:
        track_edits(network)
        _copies[network] = fingerprint, _WeightPacker(network, precision).pack_network()
    return cast(Network, _copies[network][1])


def track_edits(network: nn.Module) -> None:
    """Make in-place edits through `.data` increment each parameter's `_version`."""
    for weight in network.parameters():
        if type(weight) is nn.Parameter:
            weight.__class__ = TrackedParameter


class TrackedParameter(nn.Parameter):
    """A parameter whose `.data` shares its version counter.

    A checksum would also detect edits, but would read all weights for each prediction.
    """

    data = property(Tensor.detach, Tensor.data.__set__)  # type: ignore[attr-defined]


def _compute_fingerprint(network: nn.Module) -> Iterator[object]:
    """Yield values that change when a layer, a setting or a weight is edited or replaced."""
    for layer in network.modules():
        settings = [value for value in vars(layer).values() if isinstance(value, int | float | str)]
        yield id(layer), type(layer), settings
    for weight in network.parameters():
        yield id(weight), weight.data_ptr(), weight.is_inference() or weight._version


def invalidate_inference_cache(network: nn.Module) -> None:
    """Discard the optimized copy of `network`, after its weights have changed."""
    _copies.pop(network, None)


class FusedQKVAttention(MultiHeadAttention):
    """Self-attention whose `query` layer computes queries, keys and values in one product."""

    def project_inputs(
        self, x: Tensor, context: Tensor | None, cache: object
    ) -> tuple[Tensor, ...]:
        counts = [self.heads, self.key_heads, self.key_heads]
        return self.split_heads(self.query(x)).split_with_sizes(counts, -3)


class FoldedGroupAttention(nn.Module):
    """Folds the value and output projections for a single variate, which attends only to itself."""

    def __init__(self, whole: GroupAttention, alone: nn.Module) -> None:
        super().__init__()
        self.whole, self.alone = whole, alone

    def forward(self, x: Tensor, mask: Tensor, variates: int) -> Tensor:
        return cast(Tensor, self.alone(x) if variates == 1 else self.whole(x, mask, variates))


class FastRMSNorm(nn.Module):
    """RMSNorm in four operations. PyTorch's has no CPU kernel and takes twice as long."""

    def __init__(self, norm: nn.RMSNorm) -> None:
        super().__init__()
        width = len(norm.weight)
        self.factor = norm.weight.detach() * width**0.5
        self.floor = self.factor.new_tensor((width * (norm.eps or 0)) ** 0.5)

    def forward(self, x: Tensor) -> Tensor:
        size = torch.linalg.vector_norm(x, 2, -1, True).hypot_(self.floor)
        return cast(Tensor, (x * self.factor).div_(size))


class _WeightPacker:
    def __init__(self, network: nn.Module, precision: str) -> None:
        self._precision = precision
        self._copy = copy.deepcopy(network, {id(weight): weight for weight in network.parameters()})
        self._samples = _collect_calibration_inputs(self._copy) if precision == "int8" else {}

    @torch.no_grad()
    def pack_network(self) -> nn.Module:
        output_layer = (
            None if isinstance(self._copy, SpanEncoder) else getattr(self._copy, "softmax", None)
        )
        if (
            isinstance(output_layer, TokenTable)
            and output_layer.weight.numel() >= 8 * _WORTH_PACKING
        ):
            output_layer.product = self._build_linear(
                output_layer, create_temporary_mmap(output_layer.weight), output_layer.bias, False
            )
        self._pack_children(self._copy, False)
        return self._copy

    def _pack_children(self, parent: nn.Module, is_hidden: bool, name: str = "") -> None:
        if isinstance(parent, MultiHeadAttention) and "self_attention" in name:
            self._fuse_projections(parent)
        for key, child in list(parent.named_children()):
            if isinstance(child, GroupAttention) and child.across.key_heads == child.across.heads:
                value, output = child.across.value, cast(nn.Linear, child.across.output)
                folded_weight = create_temporary_mmap(output.weight) @ create_temporary_mmap(
                    value.weight
                )
                bias = None if value.bias is None else output(value.bias)
                setattr(
                    parent,
                    key,
                    FoldedGroupAttention(child, self._build_linear(value, folded_weight, bias)),
                )
            if isinstance(child, nn.RMSNorm):
                setattr(parent, key, FastRMSNorm(child))
            elif type(child) is nn.Linear and child.weight.numel() >= _WORTH_PACKING:
                setattr(
                    parent,
                    key,
                    self._build_linear(
                        child, create_temporary_mmap(child.weight), child.bias, is_hidden
                    ),
                )
            else:
                self._pack_children(child, is_hidden or isinstance(child, Stack), f"{name}.{key}")

    def _fuse_projections(self, attention: MultiHeadAttention) -> None:
        projections = (attention.query, attention.key, attention.value)
        if any(type(layer) is not nn.Linear for layer in projections):  # replaced by the user
            return
        weight = torch.cat([create_temporary_mmap(layer.weight) for layer in projections])
        bias = (
            None if attention.key.bias is None else torch.cat([layer.bias for layer in projections])
        )
        attention.query = cast(nn.Linear, self._build_linear(attention.query, weight, bias))
        attention.__class__ = FusedQKVAttention
        del attention.key, attention.value

    def _build_linear(
        self, original: nn.Module, weight: Tensor, bias: Tensor | None, is_hidden: bool = True
    ) -> nn.Module:
        """Return the fastest linear layer for `weight` that takes the inputs of `original`.

        Only layers with `is_hidden` use bfloat16, whose precision is too low for large logits.
        """
        weight, device = weight.detach().contiguous(), weight.device
        bias = None if bias is None else bias.detach()
        if weight.numel() >= _WORTH_PACKING:
            if self._precision == "int8":
                return linear_kernels.Int8Linear(weight, bias, self._samples[original])
            if is_hidden and linear_kernels.has_bfloat16(device):
                return linear_kernels.PrepackedLinear(weight, bias)
            if is_hidden and self._precision == "bfloat16":
                return linear_kernels.BFloat16Linear(weight, bias)
            if linear_kernels.has_fbgemm(device):
                return linear_kernels.HalfLinear(weight, bias)
        unquantized = nn.Linear(weight.shape[1], len(weight), bias is not None, device="meta")
        unquantized.load_state_dict({"weight": weight, "bias": bias}, strict=False, assign=True)
        return unquantized


@torch.no_grad()
def _collect_calibration_inputs(network: nn.Module) -> dict[nn.Module, Tensor]:
    """Return sample inputs of each linear layer, for int8 calibration.

    Fixed random network inputs are enough to reveal the outlier features.
    """
    generator, samples = torch.Generator().manual_seed(0), {}
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    with ExitStack() as hooks:
        calls = {layer: hooks.enter_context(record_calls(layer)) for layer in layers}
        if isinstance(network, QuantileEncoder):
            random_walks = torch.randn(4, 1, 256, generator=generator).cumsum(2)
            network(random_walks, torch.full((4, 1, 2 * network.patching.patch), torch.nan))
        elif isinstance(network, VisionTransformer):
            height, width, channels = network.patches.sight.shape
            coarse_noise = torch.rand(2, channels, 8, 8, generator=generator)
            network(nn.functional.interpolate(coarse_noise, (height, width), mode="bilinear"))
        elif isinstance(network, TextNetwork):
            tokens = torch.randint(
                min(5000, len(network.table.weight)), (2, 32), generator=generator
            )
            states = network(*[tokens] * (1 + isinstance(network, SequenceToSequence)))
            head = getattr(network, "head", None)
            samples[network.softmax] = head(states) if head else states
    inputs = samples | {layer: layer_calls[0].arguments[0] for layer, layer_calls in calls.items()}
    return {layer: x.flatten(0, -2) for layer, x in inputs.items()}
