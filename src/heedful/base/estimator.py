"""The base class of all estimators: scikit-learn's conventions and a single model file."""

import copy
import secrets
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from torch import Tensor, nn

from heedful.base.evaluation import Evaluation
from heedful.base.method_wrappers import use_torch_defaults, wrap_methods
from heedful.engine.device import use_seed
from heedful.engine.distributed import broadcast_value
from heedful.engine.model_file import Header, write_model
from heedful.engine.training import History, ValidationRecord
from heedful.errors import HeedfulWarning, ModelError, OptionError
from heedful.files import AnchoredPath, PathLike
from heedful.option_names import restore_flags

_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])  # warnings point at the caller's line
_STATE_PREFIX = "state/"  # for tensors other than weights: a JSON header is limited to 100 MB
_UNSAVED_OPTIONS = (
    "device",
    "precision",
    "budget",
    "progress",
    "warm_start",
    "pretrained",
)  # these options describe a run, not the fitted model


class UnfittedError(ModelError, NotFittedError):  # type: ignore[misc]
    """Both a ModelError and a NotFittedError, so that scikit-learn recognises it."""


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(BaseEstimator, ABC):  # type: ignore[misc]  # scikit-learn has no types
    """Options are stored unchanged and validated by `fit`. Fitted attributes end in `_`."""

    budget: str | float | None = None
    random_state: int | None = 0
    device: str = "auto"
    precision: str = "auto"
    progress: bool = True
    warm_start: bool = False

    STORED_DATA: ClassVar[str]  # what of the training data a model file holds, for `heedful info`

    if TYPE_CHECKING:  # fitted attributes, so neither dataclass fields nor options

        def __post_init__(self) -> None:
            self.evaluation_: Evaluation
            self.history_: pd.DataFrame
            self._anchored_pretrained: AnchoredPath

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        wrap_methods(cls)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "pretrained":  # it is opened on first use, perhaps after a `chdir`
            super().__setattr__("_anchored_pretrained", AnchoredPath.from_name(value or ""))
        super().__setattr__(name, value)

    def save(self, path: PathLike) -> None:
        """Write the fitted model, with none of its training rows, for `heedful.load`."""
        module = self._fitted_module()
        options = {name: v for name, v in self.get_params().items() if name not in _UNSAVED_OPTIONS}
        parameter_count = sum(weight.numel() for weight in module.parameters())
        evaluation = self.evaluation_.to_dict()
        evaluation["verdict"] = restore_flags(evaluation["verdict"])
        summary = self._get_summary() | {
            "network": f"{self.describe()} {parameter_count:,} trained weights.",
            "verdict": evaluation["verdict"],
        }
        if "stored data" not in summary and hasattr(self, "STORED_DATA"):
            summary["stored data"] = self.STORED_DATA
        losses = self.history_.astype(object).where(self.history_.notna(), None)
        state, tensors = self._get_state(), module.state_dict()
        for name, value in list(state.items()):
            if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
                tensors[_STATE_PREFIX + name] = torch.tensor(state.pop(name))
        header = {
            "estimator": type(self).__name__,
            "summary": summary,
            "options": options,
            "evaluation": evaluation,
            "history": losses.to_dict("list"),
            "state": state,
        }
        write_model(path, header, tensors)

    @classmethod
    @use_torch_defaults()
    def restore(cls, header: Header, tensors: dict[str, Tensor]) -> Self:
        """Rebuild a fitted estimator from the `header` and `tensors` of a model file."""
        estimator, state, weights = cls(**header["options"]), dict(header["state"]), dict(tensors)
        for name in tensors:
            if name.startswith(_STATE_PREFIX):
                state[name.removeprefix(_STATE_PREFIX)] = weights.pop(name).numpy().copy()
        with use_seed(0, torch.device("cpu")):
            estimator._set_state(state)
        estimator._fitted_module().eval().load_state_dict(weights)
        estimator.evaluation_ = Evaluation.from_dict(header["evaluation"])
        estimator.history_ = pd.DataFrame(header["history"])
        return estimator

    @abstractmethod
    def describe(self) -> str:
        """Return a one-sentence description of the fitted model and its inputs."""

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "module_")

    @abstractmethod
    def _get_summary(self) -> dict[str, str]:
        """Return the fields that `heedful info` displays."""

    @abstractmethod
    def _get_state(self) -> dict[str, Any]:
        """Return the fitted state other than weights, as JSON data or top-level integer arrays."""

    @abstractmethod
    def _set_state(self, state: dict[str, Any]) -> None:
        """Restore the result of `_get_state`, and build `module_` to load the weights into."""

    def _fitted_module(self) -> nn.Module:
        if not self.__sklearn_is_fitted__():
            raise UnfittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        module: nn.Module = self.module_
        return module

    def _locate_pretrained(self) -> str:
        """Return `pretrained`, made absolute if it is a local path that a `chdir` has broken."""
        return self._anchored_pretrained.locate()

    def _fit_atomically(self, fit_copy: Callable[[Self], bool]) -> Self:
        """Fit a copy and adopt its state, so that an error leaves this estimator unchanged.

        `fit_copy` returns True if Ctrl-C interrupted it. KeyboardInterrupt is then raised after the
        state is adopted.
        """
        is_warm_start = self.warm_start and self.__sklearn_is_fitted__()
        estimator_copy = copy.deepcopy(self) if is_warm_start else type(self)(**self.get_params())
        if hasattr(self, "pretrained"):
            estimator_copy._anchored_pretrained = self._anchored_pretrained
        interrupted = fit_copy(estimator_copy)
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(vars(estimator_copy))
        if interrupted:
            raise KeyboardInterrupt
        return self

    def _store_history(self, history: History) -> None:
        self.history_ = pd.DataFrame(history.checks, columns=list(ValidationRecord._fields))

    def _resolve_seed(self) -> int:
        if self.random_state is None:
            return int(broadcast_value(secrets.randbits(32)))
        return validate_integer(self.random_state, "--seed", 0, 2**32 - 1)


def validate_integer(value: object, option: str, minimum: int, maximum: int) -> int:
    """Return `value` as an int, or raise OptionError if it is not an integer in the range."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not minimum <= int(value) <= maximum
    ):
        raise OptionError(
            f"{option} must be a whole number from {minimum} to {maximum:,}, not {value!r}."
        )
    return int(value)


def emit_warnings(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(HeedfulWarning(message), skip_file_prefixes=(_PACKAGE_DIRECTORY,))
