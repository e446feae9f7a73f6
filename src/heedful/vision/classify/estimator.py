"""The estimator behind `heedful classify` for images."""

from __future__ import annotations  # `inspect.signature` cannot resolve the lazy imports

import math
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassifierMixin
from torch import Tensor

from heedful.base import labels
from heedful.base.estimator import emit_warnings
from heedful.base.evaluation import MODEL, UNSCORED, Evaluation
from heedful.base.label_spellings import merge_spellings
from heedful.base.near_duplicates import group_images, merge_groups
from heedful.base.splits import evaluate_unseen_samples, split_randomly
from heedful.base.trainer import Trainer, apply_in_chunks
from heedful.base.verdict import check_training, format_count
from heedful.data.images.image_dataset import ImageDataset, convert_to_float_pixels
from heedful.data.images.image_files import Array
from heedful.data.ragged import Flags, Floats, Integers
from heedful.data.tables.table import format_list
from heedful.engine.budget import Budget
from heedful.engine.device import Hardware, choose_hardware
from heedful.engine.inference.optimization import optimize_for_inference
from heedful.engine.training import History
from heedful.errors import DataError, ModelError
from heedful.files import PathLike
from heedful.nn import PatchConfig, StackConfig, VisionTransformer
from heedful.pretrained.hub import get_display_name
from heedful.pretrained.vit import open_vit
from heedful.vision.base.estimator import TOO_FEW_IMAGES_MESSAGE, ImageEstimator
from heedful.vision.classify.baselines import PixelBaselines, read_thumbnails
from heedful.vision.classify.trainer import (
    MIN_STEPS,
    STACK,
    adapt_pretrained_vit,
    choose_patch_config,
    fine_tune_vit,
    train_from_scratch,
)

if TYPE_CHECKING:  # imported on use, as Matplotlib is slow to load
    from heedful.base.explain.explanation import Explanation
    from heedful.report.page import Page

_MAX_HELD_OUT, _MAX_HELD_OUT_PRETRAINED = 1400, 150
_BASELINE_FRACTION = 0.1  # of the budget
_LABEL_HINT = "Put each class in a folder of its own."


@dataclass(kw_only=True, eq=False, repr=False)
class ImageClassifier(ClassifierMixin, ImageEstimator):  # type: ignore[misc]
    """A Vision Transformer for image classification. See docs/classify-pictures.md.

    Methods accept a directory, a file, an array, a list of arrays, paths or Pillow images, or the
    result of `prepare`. With `pretrained`, that ViT is loaded on first use, and `fit` is optional.
    `case_sensitive` says whether labels that differ only in letter case are different classes. By
    default this is inferred from the images.
    """

    pretrained: PathLike | None = None
    case_sensitive: bool | None = None

    STORED_DATA = "the labels; a checksum of each picture"

    @property
    def classes_(self) -> np.ndarray:
        self._fitted_module()
        return np.array(self._learned["labels"])

    def fit(self, pictures: Any, y: Any = None) -> Self:
        """Train on one directory per class, an .npz with labels, or images and labels `y`."""
        budget = Budget(self.budget)
        return self._fit_dataset(self.prepare(pictures, y, to_train=True), budget)

    def predict(self, pictures: Any) -> np.ndarray:
        return np.asarray(self.classes_[self.predict_proba(pictures).argmax(1)])

    def predict_proba(self, pictures: Any) -> Floats:
        """Return probabilities of shape (images, classes)."""
        (network, hardware), dataset = self._prepare_network(), self.prepare(pictures)
        patch_config, device = network.patches.sight, hardware.device
        if dataset.channels > patch_config.channels:
            emit_warnings(["The model learned from grey pictures, and sees these in grey too."])

        def compute_logits(rows: Integers) -> Tensor:
            with hardware.autocast():
                pixels = dataset.read_pixels(rows, patch_config.shape, patch_config.resample)
                return cast(Tensor, network(convert_to_float_pixels(pixels, device)))

        label = "Labelling" if self.progress and "origin" in self._learned else None
        logits = apply_in_chunks(
            compute_logits, np.arange(len(dataset)), math.prod(patch_config.shape), device, 2, label
        )
        return labels.compute_probabilities(logits / self._learned["temperature"])

    def labelled(self, pictures: Any) -> pd.DataFrame:
        """Return a row for each image: its name, its input label if any, and the prediction."""
        dataset = self.prepare(pictures)
        return labels.add_prediction_columns(
            dataset.table(), self.classes_, self.predict_proba(dataset)
        )

    def evaluate(self, pictures: Any, y: Any = None, *, predicted: Any = None) -> Evaluation:
        """Return accuracy and macro F1 on the labelled images not seen in training.

        Pass the result of `predict` as `predicted` to avoid predicting again.
        """
        dataset, classes = self.prepare(pictures, y), self.classes_
        if dataset.labels is None:
            raise DataError(f"{dataset.source} has no labels to score against. {_LABEL_HINT}")
        true_labels = labels.match_label_spellings(classes, dataset.labels, dataset.source)
        if isinstance(true_labels, Evaluation):
            return true_labels

        targets, is_known, groups = (
            np.array(true_labels),
            np.isin(dataset.keys, self._training_hashes),
            dataset.keys,
        )
        if baselines := self._training_data:
            thumbnails, count = read_thumbnails(dataset, baselines.channels), len(baselines.targets)
            all_thumbnails = np.concatenate([baselines.thumbnails, thumbnails])
            all_labels = [*labels.convert_labels_to_text(classes[baselines.targets]), *true_labels]
            keys = np.concatenate([-1 - np.arange(count), dataset.keys])
            groups = _group_duplicates(all_thumbnails, keys, all_labels, strict=True)[count:]
            is_known |= groups < count

        def score(rows: Integers) -> Evaluation:
            model_labels = np.asarray(self.predict(dataset) if predicted is None else predicted)[
                rows
            ]
            indices = {
                labels.MAJORITY_BASELINE: np.full(len(rows), np.argmax(self._learned["shares"]))
            }
            indices |= baselines.predict(thumbnails[rows]) if baselines else {}
            predictions = {MODEL: model_labels} | {
                name: classes[row] for name, row in indices.items()
            }
            scope = f"{format_count(len(rows), 'picture')} from {dataset.source}"
            evaluation = labels.evaluate_labels(targets[rows], predictions, scope, groups[rows])
            return (
                evaluation
                if baselines
                else labels.add_training_verdict(evaluation, self.evaluation_)
            )

        return evaluate_unseen_samples(is_known, score, self.evaluation_)

    def prepare(
        self, pictures: Any, y: Any = None, *, array: str | None = None, to_train: bool = False
    ) -> ImageDataset:
        """Open and validate images, and return a dataset that several calls can reuse.

        In an .npz, the default `array` is `x_train` with `to_train`, and `x_test` otherwise.
        """
        opened = ImageDataset.open(pictures, array, "x_train" if to_train else "x_test")
        if opened is pictures and y is None:
            dataset = opened
        else:
            dataset = opened.label_by_directory(to_train) if y is None else opened.attach_labels(y)
            emit_warnings(dataset.notes)
        if to_train and dataset.labels is None:
            raise DataError(f"{dataset.source} has no labels to learn from. {_LABEL_HINT}")
        return dataset if to_train else self._match_training_depth(dataset)

    def explain(self, picture: Any, *, rank: bool = True) -> Explanation:
        """Return the attention weights for one image.

        With `rank`, also rank the attention heads by ablation, which takes one forward pass per
        head.
        """
        from heedful.vision.base.explanation import explain_classification

        if len(dataset := self.prepare(picture)) > 1:
            raise DataError(
                f"explain takes one picture, and {dataset.source} has {len(dataset):,}."
            )
        self._move_to_device()
        return explain_classification(self.module_, dataset, 0, self.classes_, rank, self.progress)

    def report(self, pictures: Any, evaluation: Evaluation | None = None) -> Page:
        """Return a page with the evaluation, confusion matrix and attention on `pictures`."""
        from heedful.vision.classify.reporting import build_classification_page

        self._move_to_device()
        return build_classification_page(
            self, self.prepare(pictures), evaluation or self.evaluation_
        )

    def describe(self) -> str:
        network = self._fitted_module()
        classes = f"{format_count(len(self.classes_), 'label')}: {format_list(self.classes_, 10)}"
        classes = classes if len(self._training_hashes) else classes.partition(":")[0]
        patch_config, config = network.patches.sight, network.stack.config
        return (
            f"{self._learned.get('origin', 'A Vision Transformer')}: "
            f"{format_count(config.layers, 'layer')}, {config.width} "
            f"wide. It sees {patch_config.width} x "
            f"{patch_config.height} pixels in patches of {patch_config.patch}, and knows {classes}."
        )

    def _fitted_module(self) -> Any:
        if self.pretrained and not hasattr(self, "module_"):
            self._load_checkpoint()
        return super()._fitted_module()

    def _load_checkpoint(self, to_train: bool = False) -> None:
        network, names = open_vit(self._locate_pretrained(), self.progress)
        if not (names or to_train):
            raise ModelError(f"{self.pretrained} has no labels yet. Fine-tune it with --train.")
        self._training_hashes, self._learned = (
            np.zeros(0, np.int64),
            labels.get_pretrained_labels(names),
        )
        origin = get_display_name(self._locate_pretrained())
        self._learned |= {"origin": origin, "trained_on": "Its makers' data."}
        self._learned |= _serialize_architecture(network.patches.sight, network.stack.config)
        self.evaluation_ = Evaluation(f"{origin} is used as published.")
        self._store_history(History())
        self.module_ = network

    def _prepare_network(self) -> tuple[VisionTransformer, Hardware]:
        """Return the network, prepared for inference, and its hardware.

        A pretrained network on a CPU gets packed weights. Others are too small to benefit.
        """
        precision = "auto" if self.precision == "int8" else self.precision
        hardware = choose_hardware(self.device, precision, is_wide=True)
        network: VisionTransformer = self._fitted_module().to(hardware.device)
        if "origin" not in self._learned or hardware.device.type != "cpu":
            return network, hardware
        return optimize_for_inference(network, self.precision), replace(
            hardware, precision=torch.float32
        )

    def _fit_in_place(self, dataset: ImageDataset, is_known: Flags, trainer: Trainer) -> None:
        thumbnails = read_thumbnails(dataset, dataset.channels)
        class_indices = self._fit_labels(dataset, thumbnails)
        network, targets = self.module_.to(trainer.hardware.device), torch.from_numpy(class_indices)
        is_pretrained = "origin" in self._learned
        max_held_out = _MAX_HELD_OUT_PRETRAINED if is_pretrained else _MAX_HELD_OUT
        groups = _group_duplicates(thumbnails, dataset.keys, class_indices)
        split = split_randomly(
            groups,
            is_known | labels.flag_first_occurrences(class_indices),
            max_held_out,
            trainer.seed,
        )
        baselines = PixelBaselines(
            thumbnails, class_indices, trainer.budget.allocate_seconds(_BASELINE_FRACTION)
        )
        self.evaluation_, self._training_data = Evaluation(UNSCORED), baselines
        if len(split.test):
            indices = baselines.take(split.training).predict(thumbnails[split.test])
        classifier_trainer = (fine_tune_vit if is_pretrained else train_from_scratch)(
            network, dataset, targets, split, trainer
        )
        if len(split.test):
            validation_outputs = (
                classifier_trainer.compute_logits(split.validation),
                targets[split.validation],
            )
            self._learned["temperature"] = labels.fit_temperature(*validation_outputs)
            indices = {
                MODEL: classifier_trainer.compute_logits(split.test).argmax(1).numpy()
            } | indices
            predictions = {method: self.classes_[row] for method, row in indices.items()}
            scope = format_count(len(split.test), "held-out picture")
            self.evaluation_ = labels.evaluate_labels(
                self.classes_[class_indices[split.test]], predictions, scope, groups[split.test]
            )
        else:
            self.evaluation_ = Evaluation(TOO_FEW_IMAGES_MESSAGE)
        if not is_pretrained:
            problem = check_training(trainer.history, MIN_STEPS)
            self.evaluation_ = self.evaluation_.report_problems(problem)
        classifier_trainer.refit(split)

    def _fit_labels(self, dataset: ImageDataset, thumbnails: Array) -> Integers:
        """Return each image's class index, and resize the head for the old and new labels."""
        if not hasattr(self, "module_") and self.pretrained:
            self._load_checkpoint(to_train=True)
        if hasattr(self, "module_") and not len(self._training_hashes):
            adapt_pretrained_vit(self.module_, dataset)
            self._learned |= _serialize_architecture(
                self.module_.patches.sight, self.module_.stack.config
            )

        def centre_pixels(rows: Integers) -> Array:
            pixels = thumbnails[rows].reshape(len(rows), -1)
            return np.asarray(pixels - pixels.mean(0))

        previous_labels = self._learned["labels"] if len(self._training_hashes) else []
        input_labels = labels.normalize_labels(dataset.labels or (), previous_labels)
        input_labels = merge_spellings(
            input_labels, previous_labels, centre_pixels, self.case_sensitive
        )
        self._learned |= labels.fit_labels(
            input_labels, previous_labels, dataset.source, "picture", _LABEL_HINT
        )
        if not hasattr(self, "module_"):
            self._learned |= _serialize_architecture(choose_patch_config(dataset), STACK)
            self.module_ = self._build_network()
        names = self._learned["labels"]
        self.module_.relabel(len(names), labels.get_label_indices(previous_labels, names).tolist())
        return labels.get_label_indices(input_labels, names)

    def _build_network(self) -> VisionTransformer:
        patch_config, config = (
            PatchConfig(**self._learned["sight"]),
            StackConfig(**self._learned["config"]),
        )
        return VisionTransformer(patch_config, config, len(self._learned["labels"]))


def _group_duplicates(
    thumbnails: Array, keys: Integers, targets: Any, strict: bool = False
) -> Integers:
    """Return an id for each image that its duplicates and near duplicates share."""
    groups = merge_groups(keys, group_images(thumbnails, strict))
    return labels.split_class_templates(groups, keys, targets)


def _serialize_architecture(patch_config: PatchConfig, config: StackConfig) -> dict[str, Any]:
    return {"sight": asdict(patch_config), "config": asdict(config)}
