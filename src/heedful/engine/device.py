"""Device and precision selection, random seeds and worker threads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import torch

from heedful.engine.inference.linear_kernels import has_bfloat16
from heedful.errors import OptionError


@dataclass(frozen=True)
class Hardware:
    """A device and the dtype of its matrix multiplications. Weights stay in float32."""

    device: torch.device
    precision: torch.dtype

    def autocast(self) -> torch.autocast:
        is_reduced_precision = self.precision != torch.float32
        return torch.autocast(self.device.type, torch.bfloat16, enabled=is_reduced_precision)


def choose_hardware(
    device: str = "auto", precision: str = "auto", is_wide: bool = False
) -> Hardware:
    """Resolve `auto`, and raise OptionError for an unavailable `device` or `precision`.

    `auto` never selects `mps`, which has not been benchmarked. It selects bfloat16 on a GPU that
    supports it, and on such a CPU if `is_wide` is set. A narrow network gains too little from it.
    """
    is_available = {
        "cpu": True,
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
    }
    if device == "auto":
        device = "cuda" if is_available["cuda"] else "cpu"
    if device not in is_available:
        raise OptionError(f"--device must be auto, cpu, cuda or mps, not {device!r}.")
    if not is_available[device]:
        raise OptionError(f"PyTorch finds no {device} device here. Pass --device cpu.")
    if precision == "auto":
        has_native_bfloat16 = device == "cuda" and torch.cuda.is_bf16_supported(
            including_emulation=False
        )
        has_native_bfloat16 = has_native_bfloat16 or (
            is_wide and has_bfloat16(torch.device(device))
        )
        precision = "bfloat16" if has_native_bfloat16 else "float32"
    if precision == "int8":
        raise OptionError(
            "--precision int8 is for applying a text model or a published one, not for training."
        )
    if precision not in ("float32", "bfloat16"):
        raise OptionError(f"--precision must be auto, float32 or bfloat16, not {precision!r}.")
    return Hardware(torch.device(device), getattr(torch, precision))


@contextmanager
def use_seed(seed: int, device: torch.device) -> Iterator[None]:
    """Seed PyTorch inside the block, and restore the caller's random state afterwards."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


class WorkerPool:
    """A thread pool that divides PyTorch's threads among independent work items.

    Small models gain little from parallelism within one matrix product. Use it as a context
    manager. On a GPU or with one thread, items are processed sequentially.
    """

    def __init__(self, max_workers: int, device: torch.device) -> None:
        self._threads = torch.get_num_threads()
        self.count = max(1, min(max_workers, self._threads)) if device.type == "cpu" else 1
        self._pool = ThreadPoolExecutor(
            self.count, initializer=_set_thread_count, initargs=(self._threads // self.count,)
        )

    def map[Piece, Result](
        self, function: Callable[[Piece], Result], items: Iterable[Piece]
    ) -> list[Result]:
        return list(self._pool.map(function, items) if self.count > 1 else map(function, items))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)
        torch.set_num_threads(self._threads)


def _set_thread_count(thread_count: int) -> None:
    torch.get_num_threads()  # initialises the thread, or it would later adopt another's count
    torch.set_num_threads(thread_count)


def map_in_parallel[Piece, Result](
    function: Callable[[Piece], Result], items: Sequence[Piece], device: torch.device
) -> list[Result]:
    with WorkerPool(len(items), device) as workers:
        return workers.map(function, items)
