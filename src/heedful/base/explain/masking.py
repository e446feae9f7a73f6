"""Occlusion analysis: mask one part of the input and measure the change in the output."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from torch import Tensor

MASKING_TEXT = (
    "Each variable, and each stretch of the past, was replaced by its mean in turn. A bar shows "
    "how far the result then moved, and through which part of the model. A dot shows the attention "
    "that it got, which can differ. Inputs that move together share their effect."
)


def compute_masking_effects[Input](
    run: Callable[[Input], tuple[Tensor, Tensor]],
    unmasked: Input,
    masks: Mapping[str, Callable[[], Input]],
    attention: ArrayLike | None,
) -> pd.DataFrame:
    """Return one row for each of `masks`, sorted by descending effect.

    `run` returns the output and its linear component. `effect` is the mask's mean absolute change
    as a fraction of the sum over all masks. `linear share` is the fraction of its change that comes
    from the linear component and not from the Transformer.
    """
    output, linear = run(unmasked)
    sizes = np.zeros((len(masks), 3))
    for row, mask in enumerate(masks.values()):
        masked, masked_linear = run(mask())
        change, linear_change = masked - output, masked_linear - linear
        sizes[row] = [
            float(part.abs().mean()) for part in (change, linear_change, change - linear_change)
        ]
    columns = {"effect": sizes[:, 0] / max(sizes[:, 0].sum(), 1e-12)}
    if attention is not None:
        columns["attention"] = np.asarray(attention)
    columns["linear share"] = sizes[:, 1] / sizes[:, 1:].sum(1).clip(1e-12)
    return pd.DataFrame(columns, list(masks)).sort_values("effect", ascending=False, kind="stable")


def format_lag_range(newest: int, oldest: int) -> str:
    """Return a label such as `8 to 14 steps back`."""
    return (
        f"{newest} to {oldest} steps back"
        if oldest > newest
        else f"{newest} step{'s' * (newest != 1)} back"
    )
