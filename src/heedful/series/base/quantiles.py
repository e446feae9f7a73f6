"""Quantile levels, the pinball loss and interval calibration."""

from numbers import Real

import numpy as np
import torch
from torch import Tensor

from heedful.data.ragged import Floats
from heedful.errors import OptionError

_MAX_QUANTILE_COUNT = 25
_DEFAULT_INTERVAL_SCALE = 1.15  # errors on new data exceed those in training by about this much


def validate_quantiles(quantiles: object) -> tuple[float, ...]:
    levels = np.atleast_1d(np.asarray(quantiles, dtype=object))
    if not 0 < len(levels) <= _MAX_QUANTILE_COUNT or not all(
        isinstance(level, Real) and 0.001 <= float(level) <= 0.999 for level in levels
    ):
        raise OptionError(
            f"--quantiles takes up to {_MAX_QUANTILE_COUNT} levels from 0.001 to 0.999, such as "
            f"0.05,0.5,0.95, not {quantiles!r}."
        )
    return tuple(sorted({round(float(level), 6) for level in levels}))


def get_network_levels(requested: tuple[float, ...]) -> tuple[float, ...]:
    """Return the `requested` levels, 0.1 and 0.5, each with its complement, in ascending order."""
    return tuple(sorted({round(level, 6) for q in (*requested, 0.1, 0.5) for level in (q, 1 - q)}))


def format_quantile_name(level: float) -> str:
    return f"q{100 * level:g}"


def get_quantile_columns(quantiles: Floats, requested: tuple[float, ...]) -> dict[str, Floats]:
    """Return the `requested` levels except the median, by name, from (..., network levels)."""
    levels = get_network_levels(requested)
    return {format_quantile_name(q): quantiles[..., levels.index(q)] for q in requested if q != 0.5}


def build_offset_matrix(levels: tuple[float, ...]) -> Tensor:
    """Return the matrix from gaps between adjacent quantiles to offsets from the median.

    Its shape is (levels, levels - 1). With positive gaps, quantiles cannot cross. Gaps of 1 give
    the quantiles of a normal distribution with a mean absolute error of 1.
    """
    sums = torch.ones(len(levels), len(levels) - 1).tril(-1)
    normal: Tensor = 1.25 * torch.special.ndtri(torch.tensor(levels))
    return (sums - sums[len(levels) // 2]) * normal.diff()


def compute_pinball_loss(residuals: Tensor, levels: tuple[float, ...]) -> Tensor:
    """Return the pinball loss of `residuals` = target - quantile: (..., levels)."""
    level = residuals.new_tensor(levels)
    return torch.maximum(level * residuals, (level - 1) * residuals)


def fit_interval_scales(
    residuals: Tensor,
    offsets: Tensor,
    lower_bounds: Tensor,
    levels: tuple[float, ...],
    effective_sample_size: float,
) -> Tensor:
    """Return the scale of each symmetric pair of quantiles that calibrates its coverage.

    `residuals` and `lower_bounds` (n, 1) and `offsets` (n, levels) are relative to the median. The
    scale minimises the pair's pinball loss divided by its width, which also works with a point mass
    of zeros at the lower quantile. A small `effective_sample_size` shrinks it towards
    `_DEFAULT_INTERVAL_SCALE`.
    """
    widths = (offsets - offsets.flip(1)).abs().clamp_min(1e-9)
    factors = _DEFAULT_INTERVAL_SCALE * torch.logspace(-2, 3, 61, base=2, device=residuals.device)
    losses = torch.stack(
        [
            (
                compute_pinball_loss(residuals - (f * offsets).maximum(lower_bounds), levels)
                / widths
            ).sum(0)
            for f in factors
        ]
    )
    best = factors[(losses + losses.flip(1)).argmin(0)]
    shrinkage = effective_sample_size / (effective_sample_size + 2) if len(residuals) else 0.0
    return torch.lerp(
        torch.full_like(best, _DEFAULT_INTERVAL_SCALE).log(), best.log(), shrinkage
    ).exp()
