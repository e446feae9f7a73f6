"""Vision Transformers: an image classifier on patches, and a text-to-image decoder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from heedful.nn.cache import Cache
from heedful.nn.masks import padding_mask
from heedful.nn.models.autoencoder import make_downsampling_stage, zero_parameters
from heedful.nn.models.language import EncoderDecoder, HeadConfig
from heedful.nn.models.vqvae import VQVAE
from heedful.nn.positions import LearnedPositions
from heedful.nn.stack import Stack, StackConfig
from heedful.nn.vocabulary import PAD, TokenTable


@dataclass(frozen=True, kw_only=True)
class PatchConfig:
    """The input size, normalization and patch size of a vision network."""

    height: int
    width: int
    channels: int
    patch: int
    convolutions: bool = False  # use a convolutional stem, which needs less data
    mirror: bool = False
    mean: Sequence[float] = (0.5,)  # of each channel, or of all
    spread: Sequence[float] = (0.25,)
    resample: int = 2  # Pillow's filter for resizing; 2 is bilinear

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def grid(self) -> tuple[int, int]:
        return self.height // self.patch, self.width // self.patch


class PatchEmbedding(nn.Module):
    """Embeds images (batch, channels, height, width) as a class token and patch tokens.

    Pixel values are from 0 to 1.
    """

    def __init__(self, sight: PatchConfig, width: int) -> None:
        super().__init__()
        self.sight = sight
        self.first = nn.Parameter(torch.zeros(1, 1, width))
        self.embed: nn.Module = nn.Conv2d(sight.channels, width, sight.patch, sight.patch)
        if sight.convolutions:
            widths = (sight.channels, 32, 64, 64)[: sight.patch.bit_length()]
            stages = (make_downsampling_stage(*pair) for pair in pairwise(widths))
            self.embed = nn.Sequential(*stages, nn.Conv2d(widths[-1], width, 1))

    def forward(self, images: Tensor) -> Tensor:
        mean, std = (
            images.new_tensor(values)[:, None, None]
            for values in (self.sight.mean, self.sight.spread)
        )
        x = ((images - mean) / std).contiguous(memory_format=torch.channels_last)
        patches = self.embed(x).flatten(2).mT.float()
        return torch.cat([self.first.expand(len(patches), -1, -1), patches], 1)


class VisionTransformer(nn.Module):
    """An image classifier that reads the final state of the class token.

    With `sight.mirror`, the logits of an image and of its horizontal flip are averaged. The flip
    has extra head weights, so it can indicate another label, as a mirrored b is a d.
    """

    def __init__(self, sight: PatchConfig, config: StackConfig, labels: int) -> None:
        super().__init__()
        rows, columns = sight.grid
        self.patches = PatchEmbedding(sight, config.width)
        self.stack = Stack(replace(config, positions=1 + rows * columns)).initialize_as_identity()
        self.head = zero_parameters(nn.Linear(config.width, labels))
        self.mirror = nn.Parameter(torch.zeros(labels, config.width)) if sight.mirror else None

    def forward(self, images: Tensor, mirrored: Tensor | None = None) -> Tensor:
        """Map (batch, channels, height, width) to logits.

        With `mirrored` (batch,), each image is scored in that one orientation.
        """
        if mirrored is None and self.mirror is not None:
            all_mirrored = images.new_ones(len(images), dtype=torch.bool)
            return cast(Tensor, (self(images, ~all_mirrored) + self(images, all_mirrored)) / 2)
        return self.compute_logits(self.extract_features(images, mirrored), mirrored)

    def extract_features(self, images: Tensor, mirrored: Tensor | None = None) -> Tensor:
        if mirrored is not None:
            images = images.flip(3).where(mirrored[:, None, None, None], images)
        return cast(Tensor, self.stack(self.patches(images))[:, 0])

    def compute_logits(self, features: Tensor, mirrored: Tensor | None = None) -> Tensor:
        logits: Tensor = self.head(features).float()
        if mirrored is None or self.mirror is None:
            return logits
        return logits + mirrored[:, None] * (features @ self.mirror.T)

    def resize_patch_grid(self, rows: int, columns: int) -> None:
        """Resize the grid to `rows` by `columns` patches, interpolating the position table."""
        patch_config, positions = self.patches.sight, cast(LearnedPositions, self.stack.positions)
        class_position, old_positions = positions.table.detach().split(
            [1, len(positions.table) - 1]
        )
        planes = old_positions.T.unflatten(1, patch_config.grid)[None]
        new_positions = (
            nn.functional.interpolate(planes, (rows, columns), mode="bicubic")[0].flatten(1).T
        )
        positions.table = nn.Parameter(torch.cat([class_position, new_positions]))
        self.patches.sight = replace(
            patch_config, height=rows * patch_config.patch, width=columns * patch_config.patch
        )

    def relabel(self, labels: int, old_indices: Sequence[int]) -> None:
        """Replace the head with one of `labels` outputs.

        Row i of the old head is copied to row `old_indices[i]`.
        """
        old = {name: self.get_parameter(name).detach() for name in ("head.weight", "head.bias")}
        old |= {"mirror": self.mirror.detach()} if self.mirror is not None else {}
        self.head = zero_parameters(nn.Linear(self.head.in_features, labels))
        if self.patches.sight.mirror:
            self.mirror = nn.Parameter(torch.zeros_like(self.head.weight))
        for name, weights in old.items():
            self.get_parameter(name).data[list(old_indices)] = weights[: len(old_indices)]


class ImageTokenDecoder(EncoderDecoder):
    """Generates the codes of an image from its caption, in raster order.

    Both sequences begin with a start token.
    """

    def __init__(self, words: int, codes: int, config: StackConfig, decoder_layers: int) -> None:
        super().__init__(codes + 1, config, HeadConfig(decoder_layers=decoder_layers))
        self.words, self.start = TokenTable(words, config.width), codes

    def encode(self, source: Tensor) -> tuple[Tensor, ...]:
        return (self.encoder(self.words(source), padding_mask(source != PAD)),)

    def compute_cross_entropy(self, captions: Tensor, codes: Tensor) -> Tensor:
        """Return the mean cross-entropy of each image's `codes` (batch, cells)."""
        logits = self.logits(self(captions, self.shift_right(codes)))
        token_losses = nn.functional.cross_entropy(
            logits.flatten(0, 1), codes.flatten(), reduction="none"
        )
        return token_losses.view_as(codes).mean(1)

    def shift_right(self, codes: Tensor) -> Tensor:
        """Return the decoder input: `codes` shifted right, after the start token."""
        return nn.functional.pad(codes[:, :-1], (1, 0), value=self.start)


@dataclass(frozen=True)
class GuidedDecoder:
    """Classifier-free guidance: unconditional + `strength` * (conditional - unconditional)."""

    painter: ImageTokenDecoder
    strength: float

    def next_logits(self, prompts: Tensor, newest: Tensor, cache: Cache) -> Tensor:
        paired_prompts = torch.cat([prompts, make_empty_captions(prompts)])
        conditional, unconditional = self.painter.next_logits(
            paired_prompts, newest.repeat(2, 1), cache
        ).chunk(2)
        # The ratio of two tiny probabilities is noise, which guidance would amplify.
        is_unlikely = conditional < conditional.amax(1, keepdim=True) - 5
        return unconditional.lerp(conditional, self.strength).masked_fill(is_unlikely, -torch.inf)


class TextToImageModel(nn.Module):
    """The VQ-VAE and the image token decoder of a text-to-image model."""

    def __init__(self, words: int, codes: int, config: StackConfig, decoder_layers: int) -> None:
        super().__init__()
        self.coder = VQVAE(codes)
        self.painter = ImageTokenDecoder(words, codes, config, decoder_layers)


def make_empty_captions(captions: Tensor) -> Tensor:
    """Return `captions` with only the start token, for the unconditional logits."""
    return nn.functional.pad(captions[:, :1], (0, captions.shape[1] - 1), value=PAD)
