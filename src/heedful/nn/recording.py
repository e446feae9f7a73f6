"""Forward hooks that record or ablate attention, so that models need no code for it."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from heedful.nn.attention import (
    AttentionSteps,
    MultiHeadAttention,
    ScaledDotProductAttention,
    trace_attention,
)


class RecordedCall(NamedTuple):
    arguments: tuple[Any, ...]
    output: Tensor


@contextmanager
def _hook_this_thread(
    register: Callable[..., RemovableHandle], hook: Callable[..., Any], **options: Any
) -> Iterator[None]:
    """Register `hook` for the current thread only.

    On exit it is also disabled in any copy of the module that was made inside the block.
    """
    thread_id: int | None = threading.get_ident()

    def filtered_hook(*arguments: Any) -> Any:
        return hook(*arguments) if threading.get_ident() == thread_id else None

    try:
        with register(filtered_hook, **options):
            yield
    finally:
        thread_id = None


@contextmanager
def record_calls(module: nn.Module) -> Iterator[list[RecordedCall]]:
    """Collect the positional arguments and the output of each call of `module`."""
    calls: list[RecordedCall] = []
    with _hook_this_thread(
        module.register_forward_hook, lambda _, *call: calls.append(RecordedCall(*call))
    ):
        yield calls


@contextmanager
def record_attention(model: nn.Module) -> Iterator[dict[str, list[AttentionSteps]]]:
    """Collect the steps of each attention call in `model`, by the name of its module.

    Hooks trace the inputs again and are removed on leaving. The model's output does not change.
    Only the calls of the current thread are collected.
    """
    records: dict[str, list[AttentionSteps]] = defaultdict(list)

    def record_steps(
        name: str, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        records[name].append(trace_attention(*args, **kwargs))

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if isinstance(module, ScaledDotProductAttention):
                register, hook = module.register_forward_pre_hook, partial(record_steps, name)
                hooks.enter_context(_hook_this_thread(register, hook, with_kwargs=True))
        yield records


@contextmanager
def ablate_heads(layer: MultiHeadAttention) -> Iterator[None]:
    """Zero the output of head n in the nth equal slice of the batch.

    A batch of one row is broadcast to one row for each head.
    """

    def mask_heads(_: nn.Module, __: object, output: Tensor) -> Tensor:
        head_mask = 1 - torch.eye(layer.heads).to(output)
        return (
            output
            * head_mask.repeat_interleave(max(1, len(output) // layer.heads), 0)[..., None, None]
        )

    with _hook_this_thread(layer.attend.register_forward_hook, mask_heads):
        yield
