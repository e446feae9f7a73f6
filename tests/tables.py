"""Made-up tables, logs and pictures whose truth is known."""

import numpy as np
import pandas as pd


def flats(count=600, seed=0):
    """`price` follows from `area` and `town`, and `rooms` from `area`."""
    random = np.random.default_rng(seed)
    area, town = random.uniform(20, 150, count).round(1), random.choice(["Oslo", "Bodø"], count)
    price = area * np.where(town == "Oslo", 9, 4) + random.normal(0, 15, count) + 100
    columns = {"area": area, "rooms": (area // 30 + 1).astype(int), "town": town}
    return pd.DataFrame(columns | {"price": price.round(2)})


def with_gaps(frame, share=0.1):
    hidden = np.random.default_rng(1).random(frame.shape) < share
    return frame.mask(hidden), pd.DataFrame(hidden, frame.index, frame.columns)


def sensors(hours=1500):
    """Two daily waves. `flow` also carries the weather that `heat` shows."""
    random, wave = np.random.default_rng(0), np.sin(np.arange(hours) * np.pi / 12)
    weather = pd.Series(random.normal(size=hours)).ewm(span=12).mean().to_numpy() * 3
    time = pd.date_range("2024-01-01", periods=hours, freq="h")
    return pd.DataFrame({"time": time, "heat": 20 + weather + wave, "flow": 9 + weather - 3 * wave})


def discs(count=300, side=12, seed=0):
    """A bright disc somewhere on grey: two numbers describe it."""
    centres = np.random.default_rng(seed).uniform(3, side - 3, (2, count, 1, 1))
    rows, columns = np.indices((side, side))
    distance = np.hypot(rows - centres[0], columns - centres[1])
    return (60 + 140 * (3 - distance).clip(0, 1)).astype(np.uint8)


def noisy(images, noise=25):
    values = images + np.random.default_rng(5).normal(0, noise, images.shape)
    return values.round().clip(0, 255).astype(np.uint8)


def rmse(first, second):
    return float(np.sqrt(np.mean((np.asarray(first, float) - np.asarray(second, float)) ** 2)))
