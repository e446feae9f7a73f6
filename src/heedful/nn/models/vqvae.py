"""A VQ-VAE, which converts between an image and a grid of codebook indices."""

from typing import cast

import torch
from torch import Tensor, nn

from heedful.nn.models.autoencoder import make_upsampling_stage

CELL_SIZE = 4  # the side length of a grid cell, in pixels


class VectorQuantizer(nn.Module):
    """Maps each vector to the nearest of `size` codebook entries.

    The entries are low-dimensional unit vectors.
    """

    book: Tensor

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("book", nn.functional.normalize(torch.randn(size, width)))

    def forward(self, vectors: Tensor) -> Tensor:
        """Map (..., width) to codes (...). Autocast is off, as bfloat16 confuses close entries."""
        with torch.autocast(vectors.device.type, enabled=False):
            return (vectors @ self.book.T).argmax(-1)


class VQVAE(nn.Module):
    """A VQ-VAE for images (batch, 3, height, width) with values from 0 to 1.

    `CELL_SIZE` must divide the height and width. A code depends only on its own cell, so it has the
    same meaning in any kind of image. Only the decoder reads adjacent cells.
    """

    def __init__(self, codes: int, width: int = 32, code_width: int = 8) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(3, 4 * width, CELL_SIZE, CELL_SIZE),
            nn.SiLU(),
            nn.Conv2d(4 * width, 4 * width, 1),
            nn.SiLU(),
            nn.Conv2d(4 * width, code_width, 1),
        )
        self.quantizer = VectorQuantizer(codes, code_width)
        self.decoder = nn.Sequential(
            nn.Conv2d(code_width, 2 * width, 3, padding=1),
            make_upsampling_stage(2 * width, width, 2),
            make_upsampling_stage(width, 3, is_last=True),
        )

    def encode_latents(self, images: Tensor) -> Tensor:
        """Return the latents (batch, rows, columns, code_width) before quantization."""
        x = (4 * images - 2).contiguous(memory_format=torch.channels_last)
        return nn.functional.normalize(self.encoder(x).permute(0, 2, 3, 1).float(), dim=-1)

    def decode_latents(self, latents: Tensor) -> Tensor:
        return cast(Tensor, self.decoder(3 * latents.permute(0, 3, 1, 2)).float() / 4 + 0.5)

    def encode(self, images: Tensor) -> Tensor:
        """Return the codebook indices (batch, rows, columns)."""
        return cast(Tensor, self.quantizer(self.encode_latents(images)))

    def decode(self, codes: Tensor) -> Tensor:
        return self.decode_latents(self.quantizer.book[codes]).clamp(0, 1)
