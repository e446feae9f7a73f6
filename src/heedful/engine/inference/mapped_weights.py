"""Weights that are memory-mapped from a safetensors file and read on demand."""

from functools import partial
from pathlib import Path

from safetensors import safe_open
from torch import Tensor


def map_tensors(path: Path) -> dict[str, Tensor]:
    with safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    for name, tensor in tensors.items():
        tensor.untyped_storage().map_again = partial(_map_tensor, path.absolute(), name)
    return tensors


def create_temporary_mmap(weight: Tensor) -> Tensor:
    """Return `weight` through a separate memory mapping, for a single read.

    Pages stay resident as long as their mapping exists, so these are released with the result.
    """
    map_again = getattr(weight.untyped_storage(), "map_again", None)
    if map_again is None or weight._version:  # not from a file, or changed since
        return weight
    remapped: Tensor = map_again()
    return remapped.as_strided(weight.shape, weight.stride(), weight.storage_offset())


def _map_tensor(path: Path, name: str) -> Tensor:
    with safe_open(path, "pt") as file:
        tensor: Tensor = file.get_tensor(name)
        return tensor
