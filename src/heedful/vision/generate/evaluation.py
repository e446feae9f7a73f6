"""Evaluation of an image generator: caption use, codebook usage and memorization."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.splits import Split
from heedful.base.verdict import check_accuracy, check_error, format_count, format_error_comparison
from heedful.data.ragged import Integers
from heedful.data.text.sequences import Sequences
from heedful.nn import TextToImageModel
from heedful.nn.models.vision import make_empty_captions
from heedful.nn.models.vqvae import CELL_SIZE
from heedful.vision.generate.token_generation import compute_cross_entropy
from heedful.vision.generate.vqvae_training import decode_codes

_FREQUENCY_BASELINE, _UNCONDITIONAL_BASELINE = (
    "counting the codes in each cell",
    "the same model with no caption",
)
_COPY_RATIO = 0.25  # of the distance from held-out images to their nearest training image
_MAX_SAMPLE_COUNT, _DISTANCE_BLOCK_SIZE = 48, 1000


@dataclass(frozen=True)
class GenerationSamples:
    """Held-out captions, each with its real, reconstructed, generated and nearest image."""

    captions: list[str]
    pictures: dict[str, Tensor]


def evaluate_image_generator(
    model: TextToImageModel,
    texts: list[str],
    captions: Sequences,
    pixels: Tensor,
    codes: Tensor,
    split: Split,
    generate: Callable[[list[str]], Tensor],
) -> Evaluation:
    test, token_decoder = split.test, model.painter
    test_captions, target_codes = captions.pad_rows(test), codes[test]
    other_indices = torch.arange(len(test)).roll(len(test) // 2)
    conditional_losses, unconditional_losses, mismatched_losses = (
        compute_cross_entropy(token_decoder, prompts, target_codes)
        for prompts in (
            test_captions,
            make_empty_captions(test_captions),
            test_captions[other_indices],
        )
    )
    baseline_loss, model_loss = (
        _compute_frequency_loss(codes, split, token_decoder.start),
        float(conditional_losses.mean()),
    )
    nats = pd.Series(
        {
            MODEL: model_loss,
            _UNCONDITIONAL_BASELINE: float(unconditional_losses.mean()),
            _FREQUENCY_BASELINE: baseline_loss,
        }
    )
    scores = (nats / math.log(2)).to_frame("bits a code")
    differing = (test_captions != test_captions[other_indices]).any(1)
    match_accuracy = float((conditional_losses < mismatched_losses)[differing].float().mean())

    ignores_captions = differing.any() and check_accuracy(match_accuracy, 0.5, int(differing.sum()))

    sample_rows = test[:: len(test) // _MAX_SAMPLE_COUNT + 1]
    generated = generate([texts[row] for row in sample_rows])
    distance, nearest_rows = find_nearest_images(generated, pixels, split.training)
    real_distance = find_nearest_images(pixels[sample_rows], pixels, split.training)[0]
    used_code_count = len(codes[split.training].unique())
    sentences = [
        f"On {format_count(len(test), 'held-out caption')}, it predicts the picture's codes with "
        f"{format_error_comparison(model_loss, baseline_loss, _FREQUENCY_BASELINE)}.",
        "A picture's own caption fits it better than another's "
        f"{match_accuracy:.0%} of the time, where "
        "chance is 50%." * bool(differing.any()),
        f"Its drawings lie {distance.median():.3f} from the nearest training picture, and new "
        f"real pictures {real_distance.median():.3f}.",
        f"{used_code_count:,} of {token_decoder.start:,} codes are in use.",
    ]
    images = {
        "Real": pixels[sample_rows],
        "Rebuilt": decode_codes(model.coder, codes[sample_rows], pixels.shape[1] // CELL_SIZE),
        "Drawn": generated,
        "Nearest": pixels[nearest_rows],
    }
    samples = GenerationSamples([texts[row] for row in sample_rows], images)
    return Evaluation(
        " ".join(filter(None, sentences)), scores, _FREQUENCY_BASELINE, details=samples
    ).report_problems(
        "The model is near chance at matching pictures to captions." if ignores_captions else None,
        check_error(model_loss, baseline_loss, _FREQUENCY_BASELINE),
        "Its drawings copy training pictures."
        if distance.median() < _COPY_RATIO * real_distance.median()
        else None,
    )


def find_nearest_images(images: Tensor, pixels: Tensor, rows: Integers) -> tuple[Tensor, Integers]:
    """Return each image's RMS distance to the nearest of `pixels[rows]`, and that row."""
    queries, blocks = (
        images.flatten(1) / 255,
        np.array_split(rows, len(rows) // _DISTANCE_BLOCK_SIZE + 1),
    )
    distances = torch.empty(len(queries), len(rows))
    for block, part in zip(blocks, distances.split([*map(len, blocks)], 1), strict=True):
        part[:] = torch.cdist(queries, pixels[block].flatten(1) / 255)
    min_distances, indices = distances.min(1)
    return min_distances / math.sqrt(queries.shape[1]), rows[indices.numpy()]


def _compute_frequency_loss(codes: Tensor, split: Split, codebook_size: int) -> float:
    """Return the test cross-entropy of per-cell code frequencies, smoothed across cells."""
    training_codes, test_codes = codes[split.training].T, codes[split.test].T.long()
    counts = torch.stack(
        [cell.bincount(minlength=codebook_size) for cell in training_codes]
    ).double()
    counts += 50 * (counts.sum(0) + 1) / (counts.sum() + codebook_size)
    return float(-(counts / counts.sum(1, keepdim=True)).gather(1, test_codes).log().mean())
