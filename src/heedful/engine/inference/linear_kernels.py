"""Replacements for `nn.Linear` with lower-precision weights and faster kernels.

Generating a token reads every weight once, so it is limited by memory bandwidth and smaller weights
are faster. Every private PyTorch operator that heedful uses is in this file.
"""

import math
import platform
import warnings
from collections.abc import Callable

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn

_HADAMARD_BLOCK_SIZE = 32  # features that are rotated together before quantization
_INPUT_LEVELS = 63  # on each side of zero. An eighth bit would overflow AVX2's 16-bit sums


def has_x86_kernels(device: torch.device) -> bool:
    """Return whether `device` is an x86 CPU with oneDNN.

    PyTorch can report an x86 engine on ARM, so the machine type is checked instead.
    """
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


def has_fbgemm(device: torch.device) -> bool:
    """Return whether FBGEMM is usable. It is fastest for one row, but `torch.qint8` is
    deprecated.
    """
    if not (has_x86_kernels(device) and hasattr(torch, "quantize_per_channel")):
        return False
    return torch.backends.quantized.engine in ("x86", "fbgemm")


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` is an x86 CPU with native bfloat16. Emulation is far slower."""
    native = has_x86_kernels(device) and torch.cpu._is_avx512_bf16_supported()
    return bool(native and torch.ops.mkldnn._is_mkldnn_bf16_supported())


class HalfLinear(nn.Module):
    """Weights kept in float16, and multiplied in float32."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.packed = torch.ops.quantized.linear_prepack_fp16(weight, bias)
        self.multiply = torch.ops.quantized.linear_dynamic_fp16._op  # without its slow wrapper

    def forward(self, x: Tensor) -> Tensor:
        product: Tensor = self.multiply(x, self.packed)
        return product


class BFloat16Linear(nn.Module):
    """Weights and products in bfloat16."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = weight.bfloat16(), None if bias is None else bias.bfloat16()

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x.bfloat16(), self.weight, self.bias).float()


class PrepackedLinear(nn.Module):
    """A linear layer in `dtype`, with its weights prepacked in oneDNN's memory layout."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype = torch.bfloat16
    ) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), 16)
        self.bias = None if bias is None else bias.to(dtype)

    def forward(self, x: Tensor) -> Tensor:
        multiply, lowered = torch.ops.mkldnn._linear_pointwise, x.to(self.packed.dtype)
        product: Tensor = multiply(lowered, self.packed, self.bias, "none", [], "")
        return product.float()


class Int8Linear(nn.Module):
    """A linear layer with 8-bit weights and 7-bit inputs, calibrated on `sample` (rows, features).

    A Transformer's states have outlier features that would leave no quantization levels for the
    rest. So the inputs are centred, rescaled against the weights, and rotated by a Hadamard matrix.
    The weights get the inverse transform, which leaves the product unchanged.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, sample: Tensor) -> None:
        super().__init__()
        centre, block = sample.median(0).values, math.gcd(weight.shape[1], _HADAMARD_BLOCK_SIZE)
        sizes = nn.functional.normalize(sample - centre).norm(dim=0) + 1e-6
        sizes = ((sizes + 0.3 * sizes.mean()) / (weight.norm(dim=0) + 1e-6)).sqrt()
        self.shift, self.factor = -centre / sizes, 1 / sizes
        self.mixing = torch.tensor(hadamard(block) / block**0.5).float()
        self.bias = nn.functional.linear(centre, weight, bias)
        weight = self._apply_hadamard(weight * sizes)
        scales = weight.abs().amax(1).clamp(min=1e-12).double() / 127
        prepare = _prepare_fbgemm_product if has_fbgemm(weight.device) else _prepare_onednn_product
        self.multiply = prepare(weight, scales)

    def forward(self, x: Tensor) -> Tensor:
        """Normalise each row first, because the kernel uses one quantization range for all rows."""
        x = self._apply_hadamard(torch.addcmul(self.shift, x, self.factor))
        if x.numel() == x.shape[-1]:
            single_row_output: Tensor = self.multiply(x)
            return single_row_output.add_(self.bias)
        row_scales = x.abs().amax(-1, keepdim=True).clamp_(min=1e-12)
        product = self.multiply(x.div_(row_scales))
        return torch.addcmul(self.bias, product, row_scales, out=product)

    def _apply_hadamard(self, x: Tensor) -> Tensor:
        return x.reshape(-1, self.mixing.shape[0]).mm(self.mixing).view_as(x)


def _prepare_fbgemm_product(weight: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*quantized tensor creation functions.*deprecated")
        quantized = torch.quantize_per_channel(weight, scales, 0 * scales.long(), 0, torch.qint8)
    packed = torch.ops.quantized.linear_prepack(quantized, None)
    multiply = torch.ops.quantized.linear_dynamic._op
    return lambda x: multiply(x, packed, True)


def _prepare_onednn_product(weight: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a `torch.int8` kernel: as fast as FBGEMM for many rows, 2 to 4 times
    slower for one.
    """
    packed = torch.ops.onednn.qlinear_prepack((weight / scales[:, None]).round().char(), None)
    weights = packed, scales.float(), 0 * scales.long()

    def multiply(x: Tensor) -> Tensor:
        step = max(float(x.abs().max()), 1e-12) / _INPUT_LEVELS
        rounded = (x / step + _INPUT_LEVELS).round_().byte()
        product: Tensor = torch.ops.onednn.qlinear_pointwise(
            rounded, step, _INPUT_LEVELS, *weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return product

    return multiply
