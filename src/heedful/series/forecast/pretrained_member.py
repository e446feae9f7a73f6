"""A pretrained forecaster as an ensemble member, weighted and calibrated on held-out windows."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from scipy.special import ndtri
from torch import Tensor

from heedful.data.ragged import Integers
from heedful.data.text.sequences import batch_by_length
from heedful.engine.budget import Budget, synchronize_measurement
from heedful.engine.device import map_in_parallel
from heedful.engine.inference.optimization import optimize_for_inference
from heedful.engine.progress import show_progress_bar
from heedful.errors import OptionError
from heedful.files import AnchoredPath
from heedful.nn import QuantileEncoder
from heedful.pretrained.chronos import open_chronos
from heedful.pretrained.hub import get_display_name
from heedful.series.base.shrinkage import SQUARED, compute_absolute_errors
from heedful.series.data.windows import Batch, OriginRange, Origins, Windows
from heedful.series.forecast.calibration import fit_forecast_interval_scales
from heedful.series.forecast.model.output import Forecast

MAX_CHRONOS_CONTEXT = 2048  # steps. Time grows with it, and accuracy hardly does beyond it
_HELD_OUT_TOKENS = 16_000  # about half a minute on two cores
_MIN_WINDOW_COUNT, _BATCH_TOKENS = 12, 512
# At this effective sample size, a weight is halfway from 0.5 to the optimum.
_PRIOR_SAMPLE_SIZE = 16


class QuantileForecast(NamedTuple):
    """The pretrained model's forecasts, in the normalised units of a batch."""

    mean: Tensor  # (batch, horizon)
    quantiles: Tensor  # (batch, horizon, levels)

    @property
    def median(self) -> Tensor:
        return self.quantiles[..., self.quantiles.shape[2] // 2]


@dataclass
class EnsembleMember:
    """A pretrained model's ensemble settings. `name` includes its revision.

    The network's weights are not saved, but loaded again by `name`.
    """

    name: str
    shares: tuple[float, float] = (0.5, 0.5)  # ensemble weights of the mean and the quantiles
    widening: list[float] | float = 1.0
    network: QuantileEncoder | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self._path = AnchoredPath.from_name(self.name)  # it is opened on first use

    @property
    def label(self) -> str:
        return get_display_name(self.name).partition("@")[0]

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "shares": self.shares, "widening": self.widening}

    def load_predictor(
        self, horizon: int, device: torch.device, precision: str, progress: bool
    ) -> ChronosPredictor:
        if self.network is None:
            self.network, self.name = open_chronos(self._path.locate(), progress)
        if horizon > (max_horizon := self.network.patching.horizon):
            raise OptionError(
                f"{self.label} forecasts up to {max_horizon:,} steps. Shorten --horizon."
            )
        return ChronosPredictor(
            self, optimize_for_inference(self.network.to(device), precision), progress
        )


class ChronosPredictor:
    """Runs an ensemble member's network on its device, and caches the forecast of each origin."""

    def __init__(self, member: EnsembleMember, network: QuantileEncoder, progress: bool) -> None:
        self.member, self._network, self._progress = member, network, progress
        self._context = min(MAX_CHRONOS_CONTEXT, network.patching.context)
        self._cache: dict[tuple[int, int], Tensor] = {}

    def sample_within_budget(
        self, windows: Windows, origin_range: OriginRange, seconds: float | None = None
    ) -> Origins:
        """Return a random sample of `origin_range` that is forecast within `seconds`.

        It has at least one batch. The forecasts are cached, so that timing them repeats no work.
        """
        window_tokens = self._count_tokens(windows, origin_range.end).mean()
        origins = origin_range.sample(max(_MIN_WINDOW_COUNT, int(_HELD_OUT_TOKENS / window_tokens)))
        if seconds is None:
            return origins
        budget, count = Budget(f"{seconds + 0.001:.3f}"), 0
        order = np.random.default_rng(0).permutation(len(origins))
        batch_size = max(
            2, int(synchronize_measurement(_BATCH_TOKENS * torch.get_num_threads() / window_tokens))
        )
        while count < len(order) and (count == 0 or budget.allocate_seconds(1)):
            self.predict_quantiles(windows, origins[order[count : count + batch_size]], (0.5,))
            count += batch_size
        return origins[np.sort(order[:count])]

    def predict_quantiles(
        self, windows: Windows, origins: Origins, levels: tuple[float, ...]
    ) -> QuantileForecast:
        """Return the forecasts from `origins`, interpolated to `levels` linearly on the probit
        scale.
        """
        keys = list(zip(origins.series.tolist(), origins.past.tolist(), strict=True))
        uncached_rows = [row for row, key in enumerate(keys) if key not in self._cache]
        self._cache_forecasts(windows, origins[np.array(uncached_rows, dtype=np.int64)])
        quantiles = torch.stack([self._cache[key] for key in keys])
        model_levels = np.array(self._network.patching.levels)
        interpolate = make_interp_spline(ndtri(model_levels), np.eye(len(model_levels)), k=1)
        mean_weights = interpolate(ndtri(np.arange(0.001, 1, 0.002))).mean(0)
        to_mean, to_levels = (
            quantiles.new_tensor(m) for m in (mean_weights, interpolate(ndtri(levels)).T)
        )
        return QuantileForecast(quantiles @ to_mean, quantiles @ to_levels)

    def blend_forecasts(self, local: Forecast, member_forecast: QuantileForecast) -> Forecast:
        """Return the weighted mean of `local` and `member_forecast`, quantile by quantile."""
        mean_weight, quantile_weight = self.member.shares
        offsets = local.offsets.lerp(
            member_forecast.quantiles - member_forecast.median[..., None], quantile_weight
        )
        return local._replace(
            mean=local.mean.lerp(member_forecast.mean, mean_weight),
            median=local.median.lerp(member_forecast.median, quantile_weight),
            offsets=offsets * offsets.new_tensor(self.member.widening),
        )

    def fit_weights(
        self,
        local: Forecast,
        member_forecast: QuantileForecast,
        held_out: Batch,
        levels: tuple[float, ...],
        effective_sample_size: float,
    ) -> None:
        """Fit the ensemble weights on `held_out`, shrunk towards 0.5, and then the
        interval scales.
        """
        candidates, shrinkage = (
            np.linspace(0, 1, 11),
            effective_sample_size / (effective_sample_size + _PRIOR_SAMPLE_SIZE),
        )
        losses = (
            [
                SQUARED.compute_errors(local.mean.lerp(member_forecast.mean, p), held_out).sum()
                for p in candidates
            ],
            [
                compute_absolute_errors(
                    local.median.lerp(member_forecast.median, p), held_out
                ).sum()
                for p in candidates
            ],
        )
        mean_weight, quantile_weight = (
            0.5 + shrinkage * float(candidates[int(torch.stack(loss).argmin())] - 0.5) * any(loss)
            for loss in losses
        )
        self.member.shares, self.member.widening = (mean_weight, quantile_weight), 1.0
        blended = self.blend_forecasts(local, member_forecast)
        self.member.widening = fit_forecast_interval_scales(
            blended, held_out, levels, effective_sample_size
        ).tolist()

    def _count_tokens(self, windows: Windows, past: Integers) -> Integers:
        variates = 1 + len(windows.inputs.varying if windows.inputs else ())
        steps = past.clip(max=self._context) + windows.horizon
        return np.asarray(variates * (steps // self._network.patching.patch + 2))

    def _cache_forecasts(self, windows: Windows, origins: Origins) -> None:
        """Forecast and cache `origins`, in parallel batches of similar length."""
        device, tokens = self._network.separator.device, self._count_tokens(windows, origins.past)
        batches = batch_by_length([tokens], _BATCH_TOKENS * (1 if device.type == "cpu" else 64))

        @torch.inference_mode()
        def forecast_batch(rows: Integers) -> None:
            selected, lookback = origins[rows], min(self._context, int(origins.past[rows].max()))
            values = windows.make_unfilled_variates(selected, lookback).to(device)
            quantiles = self._network(values[..., :lookback], values[..., lookback:]).sort(2).values
            keys = zip(selected.series.tolist(), selected.past.tolist(), strict=True)
            self._cache.update(zip(keys, quantiles, strict=True))
            update_progress((len(self._cache) - initial_count) / len(origins))

        initial_count = len(self._cache)
        with show_progress_bar(
            self.member.label if self._progress and len(batches) > 2 else None
        ) as update_progress:
            map_in_parallel(forecast_batch, batches, device)
