"""Wrappers that isolate public estimator methods from the caller's PyTorch state."""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import wraps
from inspect import getattr_static, isfunction, isgenerator
from typing import Any, Never

import torch

from heedful.errors import HeedfulError

# `explain` and `report` use Matplotlib's settings and PyTorch's generator, which all threads share.
# `_fitted_module` opens a pretrained checkpoint on first use.
_DRAWING_LOCK = threading.RLock()
_METHOD_LOCKS = {
    "explain": _DRAWING_LOCK,
    "report": _DRAWING_LOCK,
    "_fitted_module": threading.RLock(),
}
_has_torch_defaults = ContextVar("has_torch_defaults", default=False)


class _Float32Default:
    """The default dtype belongs to the process, so the last thread to leave restores it."""

    def __init__(self) -> None:
        self._lock, self._thread_count = threading.Lock(), 0
        self._caller_dtype = torch.float32

    def __enter__(self) -> None:
        with self._lock:
            if not self._thread_count:
                self._caller_dtype = torch.get_default_dtype()
                torch.set_default_dtype(torch.float32)
            self._thread_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._thread_count -= 1
            if not self._thread_count and self._caller_dtype != torch.float32:
                torch.set_default_dtype(self._caller_dtype)


_float32_default = _Float32Default()


@contextmanager
def use_torch_defaults() -> Iterator[None]:
    """Suspend the caller's `no_grad`, `inference_mode`, autocast, default dtype and device.

    A nested block changes nothing, so that the library's own `no_grad` blocks stay in force.
    """
    with ExitStack() as stack:
        if not _has_torch_defaults.get():
            stack.enter_context(_has_torch_defaults.set(True))
            stack.enter_context(_float32_default)
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                stack.enter_context(torch.autocast(device_type, enabled=False))
            if torch.get_default_device().type != "cpu":
                stack.enter_context(torch.device("cpu"))
        yield


def wrap_methods(estimator_class: type) -> None:
    """Wrap the public methods that this package gives the class, inherited ones included."""
    for name in dir(estimator_class):
        method = getattr_static(estimator_class, name, None)
        if (
            isfunction(method)
            and (not name.startswith("_") or name in _METHOD_LOCKS)
            and method.__module__.startswith("heedful.")
            and not hasattr(method, "is_wrapped")
        ):
            setattr(estimator_class, name, _wrap_method(method, _METHOD_LOCKS.get(name)))


def _wrap_method(method: Callable[..., Any], lock: Any) -> Callable[..., Any]:
    @wraps(method)
    def wrapper(self: object, *arguments: Any, **options: Any) -> Any:
        try:
            with lock or ExitStack(), use_torch_defaults():
                result = method(self, *arguments, **options)
        except HeedfulError as error:
            error.estimator_name = error.estimator_name or type(self).__name__
            raise
        return _wrap_generator(result) if isgenerator(result) else result

    wrapper.is_wrapped = True  # type: ignore[attr-defined]
    return wrapper


def _wrap_generator[Item](items: Generator[Item, Never, object]) -> Generator[Item]:
    """The caller's state applies between two items, and the defaults while one is computed."""
    try:
        while True:
            with use_torch_defaults():
                item = next(items)
            yield item
    except StopIteration:
        return
    finally:
        items.close()
