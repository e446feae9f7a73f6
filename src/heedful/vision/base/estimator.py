"""The fit lifecycle that the two image estimators share."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from heedful.base.estimator import Estimator
from heedful.base.evaluation import UNSCORED, Evaluation
from heedful.base.splits import TrainingDataMixin, decode_checksums, encode_checksums
from heedful.base.trainer import Trainer
from heedful.data.images.image_dataset import ImageDataset
from heedful.data.ragged import Flags, Integers
from heedful.engine.budget import Budget
from heedful.engine.device import choose_hardware, use_seed
from heedful.engine.inference.optimization import invalidate_inference_cache

TOO_FEW_IMAGES_MESSAGE = "There are too few new pictures to hold any out, so there is no score."


@dataclass(kw_only=True, eq=False, repr=False)
class ImageEstimator(TrainingDataMixin, Estimator):
    """A subclass builds a network for an album, trains it and scores it.

    Attributes:
        evaluation_: the scores on held-out pictures beside the baselines', and the verdict.
        history_: the losses during training.
        module_: the torch network.
    """

    if TYPE_CHECKING:  # fitted attributes, which must not be dataclass fields

        def __post_init__(self) -> None:
            self.module_: Any
            self._training_hashes: Integers  # hashes of the training images
            self._learned: dict[str, Any]  # JSON-serializable state to save

    def _fit_dataset(self, dataset: ImageDataset, budget: Budget) -> Self:
        hardware, seed = (
            choose_hardware(self.device, self.precision, is_wide=True),
            self._resolve_seed(),
        )
        trainer = Trainer(hardware, budget, seed, self.progress)

        def fit_copy(estimator_copy: Self) -> bool:
            if not hasattr(estimator_copy, "module_"):
                estimator_copy._training_hashes, estimator_copy._learned = np.zeros(0, np.int64), {}
            estimator_copy.evaluation_ = Evaluation(UNSCORED)
            with use_seed(seed, hardware.device), trainer.catch_late_interrupt():
                estimator_copy._fit_in_place(
                    estimator_copy._match_training_depth(dataset),
                    np.isin(dataset.keys, estimator_copy._training_hashes),
                    trainer,
                )
            invalidate_inference_cache(estimator_copy.module_)
            estimator_copy._store_history(trainer.history)
            estimator_copy._learned.setdefault("depth", dataset.depth)
            estimator_copy._training_hashes = np.union1d(
                estimator_copy._training_hashes, dataset.keys
            )
            estimator_copy._learned["trained_on"] = f"{dataset.describe()}."
            return trainer.history.interrupted

        return self._fit_atomically(fit_copy)

    @abstractmethod
    def _fit_in_place(self, dataset: ImageDataset, is_known: Flags, trainer: Trainer) -> None:
        """Build or extend `module_`, train it, and set `evaluation_`.

        Images flagged in `is_known` are never held out.
        """

    @abstractmethod
    def _build_network(self) -> torch.nn.Module: ...

    def _match_training_depth(self, dataset: ImageDataset) -> ImageDataset:
        """Return `dataset` with the pixel depth of the training images, if fitted."""
        if hasattr(self, "module_"):
            return dataset.match_pixel_range(self._learned.get("depth"))
        return dataset

    def _move_to_device(self) -> torch.device:
        """Move the fitted network to the inference device, and return that device."""
        self._fitted_module().to(device := choose_hardware(self.device).device)
        return device

    def _get_summary(self) -> dict[str, str]:
        return {"trained on": self._learned["trained_on"]}

    def _get_state(self) -> dict[str, Any]:
        return {"seen": encode_checksums(self._training_hashes), "learned": self._learned}

    def _set_state(self, state: dict[str, Any]) -> None:
        self._training_hashes, self._learned = decode_checksums(state["seen"]), state["learned"]
        self.module_ = self._build_network()
