"""Noise level estimation, and training pairs for denoising. Noise is assumed Gaussian."""

import re

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from heedful.base.estimator import emit_warnings
from heedful.base.trainer import sample_row_indices
from heedful.data.ragged import Floats, Integers
from heedful.data.rows.dataset import Rows
from heedful.data.tables.columns import Channels
from heedful.data.tables.table import format_list
from heedful.data.time.time_columns import is_calendar
from heedful.errors import OptionError

RECORRUPTION_RATIO = 0.5  # the noise added to noisy data, relative to its existing noise
_MAX_DISCRETE_VALUES = 8  # a column with at most this many values holds codes or counts
_MIN_NOISE_LEVEL = 2e-3
_MAX_UNEXPLAINED_VARIANCE = 0.8  # above this fraction, noise is not separable from signal


def parse_noise_level(noise: float | str, unit: Floats | float) -> Floats:
    """Return `noise`, a standard deviation or a percentage of `unit`, in units of `unit`."""
    match = re.fullmatch(r"(\d*\.?\d+(?:e[+-]?\d+)?) ?(%?)", str(noise).strip())
    if not match or not 0 < float(match[1]) < 1e30:
        raise OptionError(f"--noise must be above 0, such as 25 or 10%, not {noise!r}.")
    return np.asarray(float(match[1]) / np.where(bool(match[2]), 100, unit))


def make_training_pair(
    x: Tensor, noise: Tensor, is_clean: bool, normal_samples: Tensor
) -> tuple[Tensor, Tensor]:
    """Return a training input and its target. `normal_samples` are standard normal.

    For noisy data, extra noise is added to the input and subtracted from the target, scaled so that
    their noises are independent (Recorrupted-to-Recorrupted: Pang and others, 2021). The optimal
    prediction of the target is then the clean data.
    """
    if is_clean:
        return x + noise * normal_samples, x
    return (
        x + RECORRUPTION_RATIO * noise * normal_samples,
        x - noise * normal_samples / RECORRUPTION_RATIO,
    )


def resample_clipped_noise(pixels: Tensor, noise: Tensor | float, normal_samples: Tensor) -> Tensor:
    """Resample the noise that was clipped at 0 and 1."""
    return pixels + noise * normal_samples.abs() * ((pixels == 1).float() - (pixels == 0).float())


def estimate_image_noise(tiles: Tensor) -> float:
    """Estimate the noise level from the low-variance principal components of flat patches.

    Noise is isotropic, and flat patches have almost no signal in those directions. Each iteration
    resamples the clipped noise at the previous estimate.
    """
    noise, normal_samples = (
        0.0,
        torch.randn(tiles.shape, generator=torch.Generator().manual_seed(0)),
    )
    for _ in range(10):
        patches = torch.nn.functional.unfold(
            resample_clipped_noise(tiles, noise, normal_samples), min(4, *tiles.shape[2:]), stride=2
        )
        patches = patches.mT.flatten(0, 1)
        patches = patches - patches.mean(1, keepdim=True)
        axes = torch.linalg.eigh(patches.T @ patches).eigenvectors[:, 1:]  # the first is the mean
        low_variance, high_variance = (
            (patches @ axes).square().tensor_split([axes.shape[1] // 4 + 1], 1)
        )
        is_flat = high_variance.sum(1) <= high_variance.sum(1).median()
        noise = float(low_variance[is_flat].mean().nan_to_num().sqrt())
    return noise


def estimate_column_noise(rows: Rows, requested: float | str | None) -> Floats:
    """Return each column's noise level in standard deviations, or 0 to leave it unchanged."""
    encodings = rows.schema.encodings
    is_continuous = np.array(
        [
            len(encoding.levels) > min(len(encoding.exact), _MAX_DISCRETE_VALUES)
            for encoding in encodings
        ]
    )
    is_continuous &= [
        not is_calendar(rows.table, rows.get_column_name(i)) for i in range(len(encodings))
    ]
    if requested is not None:
        return np.asarray(
            parse_noise_level(requested, np.array([encoding.scale for encoding in encodings]))
            * is_continuous
        )
    levels, cells = np.zeros(len(encodings)), rows.cells[:, is_continuous]
    if rows.series is not None:
        levels[is_continuous] = estimate_series_noise(cells, rows.segments)
    elif is_continuous.any():
        levels[is_continuous] = estimate_table_noise(cells[sample_row_indices(len(cells), 50_000)])
    levels[levels < _MIN_NOISE_LEVEL] = 0
    if len(unresolved := np.array(rows.schema.names)[is_continuous & (levels == 0)]):
        advice = "state the --noise" + ", or name a --time-column" * (rows.series is None)
        emit_warnings(
            [
                f"No noise can be told from signal in {format_list(unresolved)}. "
                f"To change those, {advice}."
            ]
        )
    return levels


def estimate_series_noise(cells: Channels, series: Integers) -> Floats:
    """Estimate the noise from third differences.

    They cancel a smooth signal, and multiply the noise variance by 20.
    """
    third_differences = np.diff(cells, 3, axis=0)[series[3:] == series[:-3]]
    return np.asarray(pd.DataFrame(np.abs(third_differences)).median().fillna(0) / 0.6745 / 20**0.5)


def estimate_table_noise(cells: Channels) -> Floats:
    """Return the highest noise levels that are consistent with the correlations.

    The noise variance of a column is proportional to its unexplained variance.
    """
    covariance = compute_covariance(cells) + 1e-6 * np.eye(cells.shape[1])
    unexplained = 1 / np.diag(np.linalg.inv(covariance))
    deviations = np.sqrt(unexplained)
    noise_fraction = np.linalg.eigvalsh(covariance / np.outer(deviations, deviations))[0]
    return np.asarray(
        np.sqrt(noise_fraction)
        * deviations
        * (unexplained < _MAX_UNEXPLAINED_VARIANCE * np.diag(covariance))
    )


def compute_covariance(cells: Channels) -> Floats:
    """Return the covariance of the complete rows, if over 30% are complete.

    Otherwise use all rows, with missing cells at the column mean.
    """
    is_complete = ~np.isnan(cells).any(1)
    frame = pd.DataFrame(cells[is_complete] if is_complete.mean() > 0.3 else cells, dtype=float)
    centred = (frame - frame.mean()).fillna(0).to_numpy()
    return np.asarray(centred.T @ centred / max(len(centred), 1))
