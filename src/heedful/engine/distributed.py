"""Data-parallel training under `torchrun`. In a single process, no communication occurs.

Every process runs the whole job with the same seed. They divide the micro-batches of each step, and
rank 0 broadcasts any value that could differ, such as the time.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, distributed, nn

from heedful.errors import OptionError


def join_process_group(device: str = "auto") -> None:
    """Initialise the process group from the environment that `torchrun` sets."""
    use_gpus = device in ("auto", "cuda") and torch.cuda.is_available()
    if use_gpus and int(os.environ["LOCAL_WORLD_SIZE"]) > torch.cuda.device_count():
        raise OptionError("There are more processes than GPUs. Start fewer, or pass --device cpu.")
    if use_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("cpu:gloo,cuda:nccl" if use_gpus else "gloo")


def leave_process_group() -> None:
    if _is_initialized():
        distributed.destroy_process_group()


def get_world_size() -> int:
    return distributed.get_world_size() if _is_initialized() else 1


def get_rank() -> int:
    return distributed.get_rank() if _is_initialized() else 0


def broadcast_value(value: float) -> float:
    """Return the `value` of rank 0 in every process."""
    if get_world_size() == 1:
        return value
    distributed.broadcast(shared := torch.tensor(value, dtype=torch.float64), 0)
    return float(shared)


class DistributedReplica:
    """A model under `DistributedDataParallel`, which averages the processes' gradients."""

    def __init__(self, model: nn.Module, loss: Callable[[Any], Tensor]) -> None:
        self._model = model
        self._parallel = nn.parallel.DistributedDataParallel(_LossModule(model, loss))

    def backward(self, micro_batches: Sequence[Any]) -> Tensor:
        """Backpropagate this rank's subset of `micro_batches`, and return the loss over
        all ranks.
        """
        self._model.zero_grad()
        value: Tensor = self._parallel(micro_batches[get_rank() :: get_world_size()])
        value.backward()
        distributed.all_reduce(value := value.detach())
        return value / get_world_size()


class _LossModule(nn.Module):
    """Computes the loss inside `forward`, the only method that DistributedDataParallel tracks."""

    def __init__(self, model: nn.Module, loss: Callable[[Any], Tensor]) -> None:
        super().__init__()
        self.model, self._loss = model, loss

    def forward(self, micro_batches: Sequence[Any]) -> Tensor:
        # DistributedDataParallel waits for a gradient of every weight, even an unused one.
        parameter_sum = sum(weight.flatten()[:1].sum() for weight in self.parameters())
        return (
            get_world_size()
            * torch.stack([self._loss(micro_batch) for micro_batch in micro_batches]).sum()
            + 0 * parameter_sum
        )


def _is_initialized() -> bool:
    return distributed.is_available() and distributed.is_initialized()
