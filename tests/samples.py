"""Small series with known structure, and short ways to read and fit them."""

import numpy as np
import pandas as pd

import heedful
from heedful.data.records.layout import SeriesOptions
from heedful.series.data.panel import read_panel

BRIEF = 0.001  # a budget that is spent before training starts, so the result depends on no clock


def wave(length, season=7, noise=0.3, seed=0):
    steps = np.arange(length)
    errors = np.random.default_rng(seed).normal(0, noise, length)
    return (20 + 5 * np.sin(2 * np.pi * steps / season) + errors).round(2)


def dated(values, freq="D", start="2024-01-01"):
    return pd.DataFrame({"date": pd.date_range(start, periods=len(values), freq=freq), "y": values})


def stores(names=("a", "b", "c"), length=140):
    parts = [
        dated((seed + 1) * wave(length, seed=seed)).assign(store=name)
        for seed, name in enumerate(names)
    ]
    return pd.concat(parts, ignore_index=True)


def panel_of(data, horizon=7, missing_values=None, **options):
    table = heedful.read_table(data, missing_values=missing_values)
    return read_panel(table, SeriesOptions(**options), horizon)


def next_times(panel, count):
    """The time columns of the first series' next steps, as lists."""
    labels = panel.make_key_columns(
        np.zeros(count, dtype=int), panel.last[0] + 1 + np.arange(count)
    )
    return {name: list(values) for name, values in labels.items()}


def times(*texts):
    return [pd.Timestamp(text) for text in texts]
