"""The model file: safetensors, with everything except tensors as JSON in its metadata."""

import json
from collections.abc import Iterable
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import SafetensorError, safe_open

from heedful.errors import ModelError
from heedful.files import PathLike, write_file_atomically

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 1
Header = dict[str, Any]


def write_model(path: PathLike, header: Header, tensors: dict[str, Tensor]) -> None:
    version_fields = {
        "format": FORMAT,
        "heedful": version("heedful"),
        "saved": date.today().isoformat(),
    }
    write_tensors(
        path, tensors, {"heedful": json.dumps(version_fields | header, default=_convert_to_json)}
    )


def write_tensors(path: PathLike, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    from safetensors.torch import save  # here, so that `heedful info` needs no torch

    weights = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(weights, metadata))


def read_header(path: PathLike) -> Header:
    """Return the JSON header of the model file at `path`, without importing torch."""
    if not Path(path).is_file():
        raise ModelError(f"There is no model file {path}.")
    try:
        with safe_open(path, "numpy") as file:
            header: Header = json.loads((file.metadata() or {})["heedful"])
        is_newer_format = header["format"] > FORMAT
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        advice = " A checkpoint is for --resume." if Path(path).suffix == ".checkpoint" else ""
        raise ModelError(f"{path} is not a whole model file written by --save.{advice}") from error
    if is_newer_format:
        raise ModelError(
            f"{path} has format {header['format']}, and this heedful reads up to {FORMAT}. "
            "Upgrade heedful."
        )
    return header


def read_model(path: PathLike) -> tuple[Header, dict[str, Tensor]]:
    header = read_header(path)
    with safe_open(path, "pt") as file:
        return header, file.get_tensors()


def _convert_to_json(value: object) -> object:
    """Convert an option such as a NumPy scalar, an array or a pandas Index to a JSON value."""
    if isinstance(value, np.generic):
        return value.item()
    return list(value) if isinstance(value, Iterable) else str(value)
