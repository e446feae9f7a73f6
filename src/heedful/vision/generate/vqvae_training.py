"""Training of the VQ-VAE that converts images to codes, without codebook collapse."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor, nn

from heedful.base.splits import Split
from heedful.base.trainer import Trainer, apply_in_chunks
from heedful.data.images.image_dataset import convert_to_float_pixels
from heedful.data.ragged import Integers
from heedful.errors import OptionError
from heedful.nn import VQVAE
from heedful.nn.noise_table import NoiseTable

_BATCH_SIZE, _MAX_STEPS = 16, 1250  # in each of the two stages
_MIN_STEPS = 30  # per stage of `draw`. With fewer, the weights stay near their initial values
_NOISE_STD = 0.12  # the noise replaces quantization in the first stage
_KMEANS_SAMPLE_SIZE = 30_000  # vectors


def train_vqvae(vqvae: VQVAE, pixels: Tensor, split: Split, trainer: Trainer) -> None:
    """Train with noise instead of quantization, fit the codebook by k-means, then the decoder.

    The encoder is frozen in the last stage. Otherwise it drifts away from the rarer codebook
    entries, which become unused.
    """
    order, device = trainer.iterate_batches(split.training, _BATCH_SIZE), trainer.hardware.device

    def sample_batch() -> tuple[Tensor, Tensor]:
        images = convert_to_float_pixels(
            apply_random_shift(pixels[next(order)], trainer.random), device
        )
        return images, torch.tensor(trainer.random.integers(2**31))

    settings: dict[str, Any] = {"rate": 3e-3, "pieces": 2, "weight_decay": 0.01, "averaging": 0.05}
    settings["steps"] = min(_MAX_STEPS, len(split.training))
    trainer.train(vqvae, sample_batch, _compute_noisy_loss, None, share=0.45, **settings)
    require_min_steps(trainer)
    if not trainer.history.interrupted:
        _fit_codebook(
            vqvae,
            apply_random_shift(
                pixels[trainer.sample_indices(split.training, 2000)], trainer.random
            ),
            trainer,
        )
        vqvae.encoder.requires_grad_(False)
        trainer.train(vqvae, sample_batch, _compute_quantized_loss, None, share=0.97, **settings)


def require_min_steps(trainer: Trainer) -> None:
    """Raise `OptionError` if the budget ended the last stage before `_MIN_STEPS`."""
    history = trainer.history
    if trainer.budget.allocate_seconds(1) is None or history.interrupted:
        return
    if (step_count := history.checks[-1].step) < _MIN_STEPS:
        raise OptionError(
            f"The budget allowed a stage of training only {step_count} of the {_MIN_STEPS} steps "
            "that it needs, so there is no model. Raise --budget to several minutes, or omit it."
        )


def encode_images(vqvae: VQVAE, pixels: Tensor, trainer: Trainer | None = None) -> Tensor:
    """Return codes (images, cells), computed in the precision of `trainer` if it is given."""
    device = vqvae.quantizer.book.device

    def encode_chunk(rows: Integers) -> Tensor:
        with trainer.hardware.autocast() if trainer else nullcontext():
            return vqvae.encode(convert_to_float_pixels(pixels[rows], device)).flatten(1).short()

    return apply_in_chunks(encode_chunk, np.arange(len(pixels)), pixels[0].numel(), device)


def decode_codes(vqvae: VQVAE, codes: Tensor, row_count: int) -> Tensor:
    """Decode grids of `row_count` rows of codes to uint8 (images, height, width, 3)."""
    device, grids = vqvae.quantizer.book.device, codes.unflatten(1, (row_count, -1))

    def decode_chunk(indices: Integers) -> Tensor:
        images = vqvae.decode(grids[indices].long().to(device))
        return (255 * images).round().byte().permute(0, 2, 3, 1)

    return apply_in_chunks(decode_chunk, np.arange(len(codes)), 48 * codes.shape[1], device)


def apply_random_shift(pixels: Tensor, random: np.random.Generator) -> Tensor:
    """Shift each image by up to 2 pixels along each axis, and repeat the edge pixels.

    A shifted image has different codes, so this serves as augmentation.
    """
    count, height, width, _ = pixels.shape
    row_indices, column_indices = (
        torch.from_numpy(
            (np.arange(side_length) + random.integers(-2, 3, (count, 1))).clip(0, side_length - 1)
        )
        for side_length in (height, width)
    )
    return pixels[
        torch.arange(count)[:, None, None], row_indices[:, :, None], column_indices[:, None, :]
    ]


def _compute_noisy_loss(vqvae: VQVAE, batch: tuple[Tensor, Tensor]) -> Tensor:
    vectors = vqvae.encode_latents(batch[0])
    noisy = vectors + _NOISE_STD * NoiseTable(int(batch[1])).normal(vectors)
    return _compute_reconstruction_loss(
        vqvae.decode_latents(nn.functional.normalize(noisy, dim=-1)), batch[0]
    )


def _compute_quantized_loss(vqvae: VQVAE, batch: tuple[Tensor, Tensor]) -> Tensor:
    return _compute_reconstruction_loss(
        vqvae.decode_latents(vqvae.quantizer.book[vqvae.encode(batch[0])]), batch[0]
    )


def _compute_reconstruction_loss(reconstructions: Tensor, images: Tensor) -> Tensor:
    """Return an L1 loss, which keeps flat colours, plus an L2 loss, which keeps thin lines."""
    return (reconstructions - images).abs().mean() + 4 * (reconstructions - images).square().mean()


@torch.no_grad()
def _fit_codebook(vqvae: VQVAE, pixels: Tensor, trainer: Trainer) -> None:
    """Set the codebook to the k-means centres of the encoder's vectors.

    Near-duplicate vectors count once, so that a uniform background does not take most entries.
    """
    codebook, device = vqvae.quantizer.book, trainer.hardware.device
    vectors = apply_in_chunks(
        lambda rows: vqvae.encode_latents(convert_to_float_pixels(pixels[rows], device)),
        np.arange(len(pixels)),
        pixels[0].numel(),
        device,
    ).flatten(0, 2)
    distinct = np.unique((vectors * 20).round().numpy(), axis=0, return_index=True)[1]
    vectors = vectors[torch.from_numpy(trainer.random.permutation(distinct)[:_KMEANS_SAMPLE_SIZE])]
    kmeans = KMeans(min(len(codebook), len(vectors)), max_iter=15, random_state=trainer.seed)
    centres = torch.from_numpy(kmeans.fit(vectors.numpy()).cluster_centers_)
    codebook[: len(centres)] = nn.functional.normalize(centres)
