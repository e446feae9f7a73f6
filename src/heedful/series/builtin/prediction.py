"""Forecasting with the built-in network: any number of series, of any lengths and magnitudes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from safetensors.torch import load_file
from torch import Tensor

from heedful.data.ragged import Floats
from heedful.engine.device import map_in_parallel
from heedful.errors import DataError, OptionError
from heedful.nn.models.builtin_forecaster import (
    MAX_CONTEXT_LENGTH,
    QUANTILE_LEVELS,
    BuiltinForecastNetwork,
)
from heedful.nn.models.patch_features import compute_features
from heedful.nn.models.running_statistics import PATCH_LENGTH

WEIGHTS_PATH = Path(__file__).with_name("weights.safetensors")
CPU_BATCH_PATCHES, GPU_BATCH_PATCHES = 512, 32_768  # a CPU batch has to fit in the cache
MAGNITUDE_RANGE = (1e-6, 1e12)  # outside it, the float32 features underflow or overflow


def load_builtin_network(path: Path = WEIGHTS_PATH) -> BuiltinForecastNetwork:
    """Return the network with the weights in `path`, in float32 and in evaluation mode."""
    with torch.random.fork_rng(devices=[]):
        network = BuiltinForecastNetwork()
    network.load_state_dict(load_file(path))
    return network.eval()


def predict_quantiles(
    network: BuiltinForecastNetwork,
    histories: Sequence[ArrayLike],
    seasonal_periods: tuple[int, int, int],
    horizon: int,
) -> Floats:
    """Forecast `horizon` steps of each history: (series, horizon, len(QUANTILE_LEVELS)).

    NaN marks a missing value. `seasonal_periods` is (short, long, alternate long), such as
    (7, 364, 365) for daily data, (12, 12, 12) for monthly data or (1, 1, 1) for no season.
    A forecast depends on no other history, and is nonnegative if its history is.
    """
    if not 1 <= seasonal_periods[0] <= min(seasonal_periods[1:]) or horizon < 1:
        raise OptionError(
            "Expected horizon >= 1, and seasonal_periods (short, long, alternate long) with "
            f"1 <= short <= long. Received {horizon} and {seasonal_periods}."
        )
    contexts = [select_context(history, index) for index, history in enumerate(histories)]
    device = network.cumulative_spacings.device
    quantiles = np.empty((len(contexts), horizon, len(QUANTILE_LEVELS)))

    def predict_batch(indices: list[int]) -> None:
        values = torch.from_numpy(np.stack([contexts[index] for index in indices])).to(device)
        quantiles[indices] = forecast_contexts(network, values, seasonal_periods, horizon).cpu()

    batch_patches = CPU_BATCH_PATCHES if device.type == "cpu" else GPU_BATCH_PATCHES
    map_in_parallel(predict_batch, batch_by_length(contexts, batch_patches), device)
    return quantiles


def select_context(history: ArrayLike, series_index: int) -> Floats:
    """Return the last values, from the first observed one, left-padded to whole patches."""
    values = np.asarray(history, dtype=np.float64)[-MAX_CONTEXT_LENGTH:]
    if np.isinf(values).any() or np.isnan(values).all():
        raise DataError(
            f"Series {series_index} has an infinite value, or no value, "
            f"in its last {MAX_CONTEXT_LENGTH:,} steps."
        )
    values = values[np.isnan(values).argmin() :]
    return np.concatenate([np.full(-len(values) % PATCH_LENGTH, np.nan), values])


def batch_by_length(contexts: Sequence[Floats], batch_patches: int) -> list[list[int]]:
    """Return batches of indices. Lengths in a batch are equal, as padding changes a forecast."""
    indices_by_patch_count = defaultdict(list)
    for index, context in enumerate(contexts):
        indices_by_patch_count[len(context) // PATCH_LENGTH].append(index)
    return [
        indices[start : start + batch_patches // patch_count]
        for patch_count, indices in indices_by_patch_count.items()
        for start in range(0, len(indices), batch_patches // patch_count)
    ]


@torch.inference_mode()
def forecast_contexts(
    network: BuiltinForecastNetwork,
    contexts: Tensor,
    seasonal_periods: tuple[int, int, int],
    horizon: int,
) -> Tensor:
    """Forecast `contexts` (series, steps) in their own units: (series, horizon, levels)."""
    (series_count, step_count), device = contexts.shape, contexts.device
    magnitudes = contexts.nan_to_num().abs().amax(1, keepdim=True)
    units = (magnitudes / magnitudes.clamp(*MAGNITUDE_RANGE)).where(magnitudes > 0, 1)
    periods = torch.tensor(seasonal_periods, device=device).expand(series_count, -1)
    features = compute_features(contexts / units, periods)

    block_indices = torch.arange(math.ceil(horizon / PATCH_LENGTH), device=device)
    origins = torch.full_like(block_indices, step_count // PATCH_LENGTH - 1)
    blocks = network(features, origins, block_indices.expand(series_count, -1))
    offsets = features.scale[:, -1, None, None] * blocks.flatten(1, 2)[:, :horizon].nan_to_num()
    quantiles: Tensor = (features.last_value[:, -1, None, None] + offsets) * units[..., None]
    return quantiles.where((contexts < 0).any(1)[:, None, None], quantiles.clamp(min=0))
