"""Training and sampling of the Transformer that generates the VQ-VAE codes of an image."""

from collections.abc import Callable
from itertools import takewhile

import numpy as np
import torch
from torch import Tensor

from heedful.base.splits import Split
from heedful.base.trainer import MIN_REFIT_FRACTION, Trainer, apply_in_chunks
from heedful.data.ragged import Integers
from heedful.data.text.sequences import Sequences
from heedful.data.text.tokens import UNKNOWN
from heedful.engine.decoding import GenerationConfig, decode
from heedful.nn import PAD, ImageTokenDecoder, TextToImageModel
from heedful.nn.models.vision import GuidedDecoder, make_empty_captions
from heedful.vision.generate.vqvae_training import (
    apply_random_shift,
    encode_images,
    require_min_steps,
)

_CAPTION_DROPOUT_RATE, _WORD_DROPOUT_RATE = 0.1, 0.02  # applied in training
_ENCODING_FRACTION = 0.2  # of the remaining budget, to encode the shifted versions
_MAX_VERSIONS, _MAX_ENCODED_IMAGES = 16, 60_000  # shifted versions per image, and in total


def train_token_decoder(
    model: TextToImageModel, captions: Sequences, pixels: Tensor, split: Split, trainer: Trainer
) -> tuple[Tensor, Callable[[], None]]:
    """Train the token decoder of `model`.

    Return the codes of the images, and a function that refits briefly on all of them.
    """
    random, device, token_decoder = trainer.random, trainer.hardware.device, model.painter
    encoding_budget, version_count = (
        trainer.budget.allocate_budget(_ENCODING_FRACTION),
        _MAX_ENCODED_IMAGES // len(pixels),
    )
    extra = takewhile(
        lambda _: encoding_budget.allocate_seconds(1) != 0,
        range(min(_MAX_VERSIONS, version_count) - 1),
    )
    codes = encode_images(model.coder, pixels, trainer)
    shifted_codes = (
        encode_images(model.coder, apply_random_shift(pixels, random), trainer) for _ in extra
    )
    versions, batch_size = (
        torch.stack([codes, *shifted_codes]),
        int(np.clip(2048 // codes.shape[1], 4, 32)),
    )

    def make_batch_sampler(rows: Integers) -> Callable[[], tuple[Tensor, Tensor]]:
        order = trainer.iterate_batches(rows, batch_size)

        def sample_batch() -> tuple[Tensor, Tensor]:
            selected = next(order)
            caption_tokens = _apply_caption_dropout(
                captions.pad_rows(selected, round_length=True), random
            )
            version_indices = torch.from_numpy(random.integers(len(versions), size=batch_size))
            target_codes = versions[version_indices, torch.from_numpy(selected)]
            return caption_tokens.to(device), target_codes.long().to(device)

        return sample_batch

    def compute_validation_loss(network: ImageTokenDecoder) -> float:
        rows = split.validation
        return float(compute_cross_entropy(network, captions.pad_rows(rows), codes[rows]).mean())

    count = len(split.training)
    trainer.train(
        token_decoder,
        make_batch_sampler(split.training),
        _compute_loss,
        compute_validation_loss if len(split.validation) else None,
        steps=min(60, 1600 / count**0.5) * count / batch_size / 2,
        rate=4e-3,
        pieces=2,
        share=0.85 if split.held_out_fraction >= MIN_REFIT_FRACTION else 0.98,
    )
    require_min_steps(trainer)
    refit_sampler = make_batch_sampler(np.concatenate(split))
    return codes, lambda: trainer.refit(
        token_decoder, refit_sampler, _compute_loss, split.held_out_fraction
    )


@torch.no_grad()
def initialize_code_embeddings(model: TextToImageModel) -> None:
    """Give similar codebook entries similar embeddings, so that training generalizes."""
    codebook, table = model.coder.quantizer.book, model.painter.table.weight
    projection = torch.randn(codebook.shape[1], table.shape[1]).to(table) * table.std()
    table[: len(codebook)] = 0.5 * table[: len(codebook)] + codebook @ projection


def compute_cross_entropy(
    token_decoder: ImageTokenDecoder, captions: Tensor, codes: Tensor
) -> Tensor:
    """Return the mean cross-entropy of the codes of each image."""
    device = token_decoder.table.weight.device

    def score_chunk(rows: Integers) -> Tensor:
        return token_decoder.compute_cross_entropy(
            captions[rows].to(device), codes[rows].long().to(device)
        )

    return apply_in_chunks(
        score_chunk, np.arange(len(codes)), 128 * codes.shape[1], device, min_chunk_size=4
    )


def sample_image_codes(
    token_decoder: ImageTokenDecoder,
    captions: Sequences,
    uniform_samples: Tensor,
    guidance: float,
    temperature: float,
) -> Tensor:
    """Return codes (images, cells), each sampled with its entry in `uniform_samples`."""
    device, (count, cell_count) = token_decoder.table.weight.device, uniform_samples.shape
    generation_config = GenerationConfig(
        start=token_decoder.start, banned=[token_decoder.start], temperature=temperature
    )

    def sample_chunk(rows: Integers) -> Tensor:
        prompts, limits = captions.pad_rows(rows).to(device), torch.full((len(rows),), cell_count)
        generated = decode(
            GuidedDecoder(token_decoder, guidance),
            prompts,
            limits.to(device),
            generation_config,
            uniform_samples[rows].to(device),
        )
        return torch.tensor([code for _, (code,) in generated]).view(cell_count, -1).T

    return apply_in_chunks(sample_chunk, np.arange(count), 32 * cell_count, device)


def _apply_caption_dropout(captions: Tensor, random: np.random.Generator) -> Tensor:
    """Drop whole captions at random, and replace random words with the unknown token.

    Classifier-free guidance needs an unconditional model, and prompts can contain unknown words.
    """
    is_word_dropped = torch.from_numpy(random.random(captions.shape) < _WORD_DROPOUT_RATE) & (
        captions != PAD
    )
    is_word_dropped[:, 0] = False
    is_caption_dropped = torch.from_numpy(random.random((len(captions), 1)) < _CAPTION_DROPOUT_RATE)
    return make_empty_captions(captions).where(
        is_caption_dropped, captions.masked_fill(is_word_dropped, UNKNOWN)
    )


def _compute_loss(token_decoder: ImageTokenDecoder, batch: tuple[Tensor, Tensor]) -> Tensor:
    return token_decoder.compute_cross_entropy(*batch).mean()
