"""Arrays as text that arrays.js reads: deflated bytes in base64, with their kind and shape."""

import base64
import zlib
from typing import Any

import numpy as np

from heedful.report.attention import Array

PackedArray = dict[str, Any]


def pack_exact(array: Array) -> PackedArray:
    """Pack `array` as float32, for values that the page computes with."""
    return _compress_array(array.astype("<f4"), "exact")


def pack_rounded(array: Array) -> PackedArray:
    """Pack `array` to two decimals, for values that the page only displays."""
    return _compress_array(
        np.rint(array.astype(float) * 100).clip(-2e9, 2e9).astype("<i4"), "rounded"
    )


def pack_weights(array: Array, min_weight: float) -> PackedArray:
    """Pack each weight as one byte, in steps of 0.1% below 10% and of 1% above.

    Weights below `min_weight` become 0.
    """
    codes = np.where(array < 0.0995, np.rint(array * 1000), np.rint(array * 100) + 90)
    return _compress_array((codes * (array >= min_weight)).astype(np.uint8), "weights")


def _compress_array(array: Array, kind: str) -> PackedArray:
    """Deflate `array` with its bytes grouped by significance, which compresses better."""
    planes = np.ascontiguousarray(array).reshape(-1, 1).view(np.uint8).T.tobytes()
    text = base64.b64encode(zlib.compress(planes, 4)).decode()
    return {"kind": kind, "shape": array.shape, "bytes": text}
