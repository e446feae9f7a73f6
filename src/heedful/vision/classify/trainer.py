"""Training of a Vision Transformer, from scratch or by fine-tuning."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from heedful.base.splits import Split
from heedful.base.trainer import MIN_REFIT_FRACTION, MIN_TRAINING_STEPS, Trainer, apply_in_chunks
from heedful.data.images.image_dataset import ImageDataset, convert_to_float_pixels
from heedful.data.ragged import Integers
from heedful.engine.budget import Budget
from heedful.nn import PatchConfig, StackConfig, VisionTransformer

STACK = StackConfig(width=96, heads=3, layers=3, feed_forward=192)
_MAX_SIDE_LENGTH, _MAX_PATCHES_PER_SIDE = 64, 10  # in pixels, and in patches
MIN_STEPS = 60  # from scratch; these run even after the budget ends
# The first steps learn only the label shares. On fewer pictures, that can raise the validation loss
# for long enough to stop training early.
_MIN_VALIDATION_COUNT = 50
_MAX_HEAD_VIEWS = 500  # views
_MIN_VIEWS_PER_LABEL, _MIN_VIEWS = 2, 32  # for the head, regardless of the budget
# Upscaling limits for small images in a pretrained network.
MAX_UPSCALE_FACTOR, _MIN_PRETRAINED_SIDE = 5, 160


def choose_patch_config(dataset: ImageDataset) -> PatchConfig:
    size = dataset.get_median_size(_MAX_SIDE_LENGTH)
    patch = next(
        side_length for side_length in (2, 4, 8) if max(size) / side_length <= _MAX_PATCHES_PER_SIDE
    )
    height, width = (patch * max(1, round(side_length / patch)) for side_length in size)
    return PatchConfig(
        height=height, width=width, channels=dataset.channels, patch=patch, convolutions=True
    )


def adapt_pretrained_vit(network: VisionTransformer, dataset: ImageDataset) -> None:
    """Set `mirror=True`, and shrink the patch grid of `network` if it would upscale the images by
    more than `MAX_UPSCALE_FACTOR`.
    """
    patch_config = network.patches.sight = replace(network.patches.sight, mirror=True)
    longer_side = max(patch_config.height, patch_config.width)
    if (
        scale := max(
            _MIN_PRETRAINED_SIDE, MAX_UPSCALE_FACTOR * max(dataset.get_median_size(longer_side))
        )
        / longer_side
    ) < 1:
        network.resize_patch_grid(
            *(max(1, round(scale * patch_count)) for patch_count in patch_config.grid)
        )


@dataclass
class ClassifierTrainer:
    """Trains `network` to predict `targets` from the images that `load_images` returns.

    `augment` converts a batch of training images to the inputs of the network.
    """

    network: VisionTransformer
    load_images: Callable[[Integers], Tensor]
    augment: Callable[[Tensor, np.random.Generator], tuple[Tensor, ...]]
    targets: Tensor
    trainer: Trainer
    micro_batch_size: int  # each step has two micro-batches

    def train(self, split: Split, epochs: float, **settings: Any) -> None:
        """Train for `epochs` on `split.training`. `settings` go to `trainer.train`."""

        def compute_validation_loss(network: VisionTransformer) -> float:
            if not network.head.weight.any():  # a new head ignores its input, and cannot be kept
                return math.nan
            logits = self.compute_logits(split.validation, network)
            return float(_compute_cross_entropy(logits, self.targets[split.validation]))

        steps, next_batch = (
            epochs * len(split.training) / self.micro_batch_size / 2,
            self._make_batch_sampler(split.training),
        )
        validate = compute_validation_loss if len(split.validation) else None
        self.trainer.train(
            self.network, next_batch, _compute_loss, validate, steps=steps, pieces=2, **settings
        )

    def refit(self, split: Split) -> None:
        if self.trainer.budget.allocate_seconds(1) == 0:
            return
        next_batch = self._make_batch_sampler(np.concatenate(split))
        self.trainer.refit(self.network, next_batch, _compute_loss, split.held_out_fraction)

    def compute_logits(self, rows: Integers, network: VisionTransformer | None = None) -> Tensor:
        return self.map_rows(rows, lambda chunk: (network or self.network)(self.load_images(chunk)))

    def map_rows(self, rows: Integers, function: Callable[[Integers], Tensor]) -> Tensor:
        hardware, values_per_image = (
            self.trainer.hardware,
            math.prod(self.network.patches.sight.shape),
        )

        def run_with_autocast(chunk: Integers) -> Tensor:
            with hardware.autocast():
                return function(chunk).float()

        return apply_in_chunks(
            run_with_autocast, rows, values_per_image, hardware.device, min_chunk_size=4
        )

    def _make_batch_sampler(self, rows: Integers) -> Callable[[], tuple[Tensor, ...]]:
        order, device = (
            self.trainer.iterate_batches(rows, self.micro_batch_size),
            self.trainer.hardware.device,
        )

        def sample_batch() -> tuple[Tensor, ...]:
            images = self.load_images(selected := next(order))
            return *self.augment(images, self.trainer.random), self.targets[selected].to(device)

        return sample_batch


def train_from_scratch(
    network: VisionTransformer,
    dataset: ImageDataset,
    targets: Tensor,
    split: Split,
    trainer: Trainer,
) -> ClassifierTrainer:
    pixels, count = (
        dataset.read_pixels(np.arange(len(dataset)), network.patches.sight.shape),
        len(split.training),
    )

    def load_images(rows: Integers) -> Tensor:
        return convert_to_float_pixels(pixels[rows], trainer.hardware.device)

    classifier_trainer = ClassifierTrainer(
        network, load_images, _apply_random_affine, targets, trainer, 32 if count < 10_000 else 64
    )
    budget_fraction = 0.8 if split.held_out_fraction >= MIN_REFIT_FRACTION else 0.97
    epochs = min(60, 1500 / count**0.5)
    if len(split.validation) < _MIN_VALIDATION_COUNT:
        split = split._replace(validation=split.validation[:0])
    classifier_trainer.train(
        split,
        epochs,
        rate=3e-3,
        early_stopping_rounds=6,
        share=budget_fraction,
        min_steps=MIN_STEPS,
    )
    return classifier_trainer


def fine_tune_vit(
    network: VisionTransformer,
    dataset: ImageDataset,
    targets: Tensor,
    split: Split,
    trainer: Trainer,
) -> ClassifierTrainer:
    """Train the head alone, and then all weights except the matrices of the blocks.

    This adapts the first layers, as a new image domain requires, with few trainable parameters.
    """

    def load_images(rows: Integers) -> Tensor:
        patch_config = network.patches.sight
        return convert_to_float_pixels(
            dataset.read_pixels(rows, patch_config.shape, patch_config.resample),
            trainer.hardware.device,
        )

    classifier_trainer = ClassifierTrainer(
        network, load_images, _sample_mirror_flags, targets, trainer, 8
    )
    _train_head(
        classifier_trainer,
        split.training,
        trainer.budget.allocate_budget(0.15 if len(split.validation) else 0.8),
    )
    if (
        len(split.validation)
        and not trainer.history.interrupted
        and trainer.budget.allocate_seconds(1) != 0
    ):
        for name, weight in network.named_parameters():
            weight.requires_grad_(weight.ndim == 1 or ".blocks." not in name)
        settings = {"muon": 0.1, "weight_decay": 0.01, "checks": 4, "fewest": 20, "share": 0.8}
        classifier_trainer.train(split, min(4, 12_000 / len(split.training)), rate=2e-3, **settings)
    return classifier_trainer


def _train_head(classifier_trainer: ClassifierTrainer, rows: Integers, head_budget: Budget) -> None:
    """Train the head on frozen features. View 2n is image n, and view 2n + 1 its mirror."""
    network, trainer, device = (
        classifier_trainer.network,
        classifier_trainer.trainer,
        classifier_trainer.trainer.hardware.device,
    )

    def extract_features(views: Integers) -> Tensor:
        mirrored = torch.from_numpy(views % 2 == 1).to(device)
        return network.extract_features(classifier_trainer.load_images(views // 2), mirrored)

    views, feature_chunks = trainer.random.permutation([*(2 * rows), *(2 * rows + 1)]), []
    labels = pd.Series(classifier_trainer.targets.numpy()[views // 2])
    is_required = (labels.groupby(labels).cumcount() < _MIN_VIEWS_PER_LABEL).to_numpy()
    min_count = max(int(is_required.sum()), _MIN_VIEWS)
    views = np.concatenate([views[is_required], views[~is_required]])[
        : max(_MAX_HEAD_VIEWS, min_count)
    ]
    for chunk in np.array_split(views, len(views) // 32 + 1):
        feature_chunks.append(classifier_trainer.map_rows(chunk, extract_features))
        if head_budget.allocate_seconds(1) == 0 and sum(map(len, feature_chunks)) >= min_count:
            break
    encoded_views = torch.from_numpy(views[: sum(map(len, feature_chunks))])
    tensors = [
        part.to(device)
        for part in (
            torch.cat(feature_chunks),
            encoded_views % 2 == 1,
            classifier_trainer.targets[encoded_views // 2],
        )
    ]
    order = trainer.iterate_batches(np.arange(len(encoded_views)), 128)
    for name, weight in network.named_parameters():
        weight.requires_grad_(name.startswith(("head", "mirror")))
    trainer.train(
        network,
        lambda: next(order),
        lambda model, indices: _compute_cross_entropy(
            model.compute_logits(tensors[0][indices], tensors[1][indices]), tensors[2][indices]
        ),
        None,
        steps=0,
        rate=2e-3,
        muon=None,
        share=0.05,
        min_steps=MIN_TRAINING_STEPS,
    )


def _sample_mirror_flags(images: Tensor, random: np.random.Generator) -> tuple[Tensor, ...]:
    return images, torch.from_numpy(random.random(len(images)) < 0.5).to(images.device)


def _apply_random_affine(images: Tensor, random: np.random.Generator) -> tuple[Tensor, ...]:
    """Apply a small random affine transform to about 60% of `images`, as augmentation.

    No image is mirrored, because that can change its label.
    """
    count = len(images)
    perturbations = random.uniform(-1, 1, (count, 2, 3)) * (0.13, 0.13, 0.14)
    perturbations *= random.random((count, 1, 1)) < 0.6
    matrices = torch.from_numpy(np.eye(2, 3) + perturbations).to(images)
    grid = nn.functional.affine_grid(matrices, list(images.shape), align_corners=False)
    return (nn.functional.grid_sample(images, grid, "bilinear", "border", False),)


def _compute_loss(network: nn.Module, batch: tuple[Tensor, ...]) -> Tensor:
    return _compute_cross_entropy(network(*batch[:-1]), batch[-1])


def _compute_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return nn.functional.cross_entropy(logits, targets, label_smoothing=0.1)
