"""Synthetic captioned images, for trying `heedful draw` without a dataset."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 160, 70),
    "blue": (40, 80, 220),
    "yellow": (245, 215, 50),
    "purple": (140, 60, 180),
    "orange": (245, 140, 30),
    "black": (15, 15, 15),
    "white": (245, 245, 245),
}
_SIZES = {"small": (6, 8), "large": (11, 14)}  # the range of the radius
_OUTLINES = {  # the angle of the first corner, and each corner's distance from the centre
    "circle": (0, [0.9] * 40),
    "square": (45, [1.1] * 4),
    "triangle": (-90, [1.1] * 3),
    "diamond": (0, [0.7, 1.1] * 2),
    "star": (-90, [1.1, 0.48] * 5),
}
_SIDE_LENGTH, _SUPERSAMPLING = 32, 4


def captioned_shapes(count: int = 6000, seed: int = 0) -> tuple[list[str], NDArray[np.uint8]]:
    """Return captions such as `a large red star on blue`, and images (count, 32, 32, 3)."""
    random, captions = np.random.default_rng(seed), []
    images = np.empty((count, _SIDE_LENGTH, _SIDE_LENGTH, 3), np.uint8)
    for pixels in images:
        foreground, background = random.choice(list(COLOURS), 2, replace=False)
        size, shape = random.choice(list(_SIZES)), random.choice(list(_OUTLINES))
        radius, (start_angle, corner_radii) = random.uniform(*_SIZES[size]), _OUTLINES[shape]
        angles = np.radians(start_angle) + 2 * np.pi * np.arange(len(corner_radii)) / len(
            corner_radii
        )
        corners = radius * np.array(corner_radii) * np.array([np.cos(angles), np.sin(angles)])
        corners += random.uniform(radius + 1, _SIDE_LENGTH - radius - 1, (2, 1))
        image = Image.new("RGB", (_SUPERSAMPLING * _SIDE_LENGTH,) * 2, COLOURS[background])
        ImageDraw.Draw(image).polygon(
            (_SUPERSAMPLING * corners).T.ravel().tolist(), COLOURS[foreground]
        )
        pixels[:] = np.asarray(image.reduce(_SUPERSAMPLING))
        captions.append(f"a {size} {foreground} {shape} on {background}")
    return captions, images
