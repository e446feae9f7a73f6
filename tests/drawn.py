"""Tiny pictures whose labels and captions are known."""

import numpy as np

INKS = {"red": (230, 20, 20), "green": (20, 200, 20), "blue": (20, 20, 230), "pink": (240, 80, 240)}
GROUNDS = {"black": 0, "grey": 120, "white": 240, "yellow": (240, 240, 0)}
SIDES = {"left": np.s_[:, :4], "right": np.s_[:, 4:], "top": np.s_[:4], "bottom": np.s_[4:]}


def stripes(count, seed=0, side=12):
    """Noisy grey stripes of any phase, and which way each runs."""
    random = np.random.default_rng(seed)
    waves = np.sin(np.arange(side) * 1.3 + random.uniform(0, 7, (count, 1, 1))).repeat(side, 1)
    upright = np.arange(count) % 2 == 0
    waves = np.where(upright[:, None, None], waves, waves.swapaxes(1, 2))
    pictures = 128 + 70 * waves + random.normal(0, 15, waves.shape)
    return pictures.clip(0, 255).astype(np.uint8), np.where(upright, "upright", "level")


def half(ink, ground, side="left"):
    picture = np.full((8, 8, 3), GROUNDS[ground], np.uint8)
    picture[SIDES[side]] = INKS[ink]
    return picture


def halves(count=330):
    """Any one half is inked, with a little noise. No picture is blue on white."""
    random = np.random.default_rng(0)
    pairs = [
        (ink, ground) for ink in INKS for ground in GROUNDS if (ink, ground) != ("blue", "white")
    ]
    chosen = [pairs[at % len(pairs)] for at in range(count)]
    pictures = np.stack([half(*pair, random.choice(list(SIDES))) for pair in chosen])
    pictures += random.integers(0, 9, (count, 1, 1, 3), np.uint8)
    return [f"{ink} on {ground}" for ink, ground in chosen], pictures
