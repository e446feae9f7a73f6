"""The forecaster's network: a patch Transformer that corrects a linear forecast.

The past and the linear forecast are split into patches. Each patch of the horizon is a query that
attends to the patches of the past. It outputs gates that move the linear forecast towards several
baseline forecasts (such as the seasonal naive one), an additive correction, and the quantile
widths. The output layers are initialised to zero, so the untrained network equals the linear
forecaster.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from heedful.nn import LearnedPositions, Stack, StackConfig
from heedful.series.base.quantiles import build_offset_matrix
from heedful.series.base.shrinkage import ROBUST, SQUARED
from heedful.series.data.windows import Batch
from heedful.series.forecast.model.config import ForecastConfig
from heedful.series.forecast.model.covariate_layers import StepEffects, VariableAttention
from heedful.series.forecast.model.effects import LinearEffects
from heedful.series.forecast.model.linear import LinearForecaster
from heedful.series.forecast.model.output import Forecast
from heedful.series.forecast.model.smoothers import Smoother
from heedful.series.forecast.model.totals import TotalQuantiles

_MAX_CHANGE_RATIO = 10  # Over a window's third largest change. Ordinary noise stays far below.
_MIN_SPIKE_CYCLES = 4  # With fewer seasonal changes, one large value may be a yearly peak.


class ForecastNetwork(nn.Module):
    """Maps windows to forecasts. Windows are independent, so one network serves any series."""

    plain: Tensor  # (lookback, forecasts * horizon), the weights of the baseline forecasts
    ladder: Tensor
    growth: Tensor  # (horizon,), the linear forecaster's mean error at each step / noise
    share: Tensor  # (3,), weights of the corrections to the mean, median and interval
    lift: Tensor  # bias correction factor for the mean of intermittent series
    widening: Tensor  # (levels,), the calibrated factor on each offset

    def __init__(self, shape: ForecastConfig) -> None:
        super().__init__()
        self.shape = shape
        self.lags = tuple(season for season in shape.seasons if season < shape.lookback) or (1,)
        baselines, lead_times = (
            _list_baseline_smoothers(self.lags, shape.has_known),
            torch.arange(1, shape.horizon + 1),
        )
        may_log = shape.column_channels == shape.past_channels  # known effects are additive
        self.linear = LinearForecaster(shape, ROBUST, may_log)
        self.linear_mean = LinearForecaster(shape, SQUARED, may_log)
        self.embed = nn.Linear(shape.patch * (2 + len(self.lags)) + 3, shape.width)
        self.positions = LearnedPositions(
            shape.past_patches + shape.future_patches, shape.width, spread=0.1
        )
        self.past_norm = nn.LayerNorm(shape.width)
        self.stack = Stack(
            StackConfig(
                width=shape.width,
                heads=shape.heads,
                layers=shape.layers,
                feed_forward=2 * shape.width,
                dropout=0.15 if shape.has_known else 0.0,
                cross_attention=True,
            )
        )
        self.step_head = _build_zero_linear(shape.width, shape.patch * (len(shape.levels) + 1))
        self.patch_head = _build_zero_linear(shape.width, 2 * (len(baselines) + 2) + 2)
        weights = torch.cat(
            [smoother.build_matrix(shape.lookback, lead_times) for smoother in baselines], 1
        )
        self.effects = LinearEffects(shape) if shape.variables else None
        self.across = VariableAttention(shape) if shape.variables else None
        self.step_effects = StepEffects(shape) if shape.has_known else None
        self.residual_start = LinearForecaster(shape, ROBUST) if shape.has_known else None
        self.keep = nn.Parameter(torch.zeros(()))  # how the Transformer rescales the linear effects
        self.totals = TotalQuantiles(shape.levels)
        self.register_buffer("plain", weights, persistent=False)
        self.register_buffer("ladder", build_offset_matrix(shape.levels), persistent=False)
        self.register_buffer("growth", torch.ones(shape.horizon))
        self.register_buffer("share", torch.ones(3))
        self.register_buffer("lift", torch.ones(()))
        self.register_buffer("widening", torch.ones(len(shape.levels)))

    def forward(self, batch: Batch) -> Forecast:
        """Return the linear forecast, interpolated towards the Transformer's by `self.share`."""
        with torch.autocast(batch.past.device.type, enabled=False):
            base_forecasts = self.linear(batch), self.linear_mean(batch)
            linear_effects = (
                0 if self.effects is None else self.effects(batch, self.linear, base_forecasts[0])
            )
        local = None if self.effects is None else self.effects.normalise_covariates(batch)
        if self.step_effects is None or self.residual_start is None:
            full = self._apply_correction(batch, *base_forecasts, local)
        else:
            effect = self.step_effects(batch, local)
            adjusted = effect.remove(batch)
            with torch.autocast(batch.past.device.type, enabled=False):
                starts = self.residual_start(adjusted), self.linear_mean(adjusted)
            full = self._apply_correction(adjusted, *starts, local)
            full = full._replace(
                median=effect.restore(full.median, batch),
                mean=effect.restore(full.mean, batch),
                offsets=full.offsets * effect.growth[:, self.shape.lookback :, None].exp(),
            )
        linear, linear_mean = base_forecasts[0] + linear_effects, base_forecasts[1] + linear_effects
        scaled_effects = linear_effects * (1 + 3 * self.keep)
        mean = linear_mean.lerp(full.mean + scaled_effects, self.share[0])
        return full._replace(
            linear=linear,
            linear_mean=linear_mean,
            mean=mean + (self.lift - 1) * (mean + batch.height),
            median=linear.lerp(full.median + scaled_effects, self.share[1]),
        )

    @torch.no_grad()
    def remove_effects(self, batch: Batch) -> Batch:
        """Return `batch` without the effects of the known covariates, to fit
        `residual_start` on.
        """
        assert self.effects is not None
        assert self.step_effects is not None
        adjusted: Batch = self.step_effects(batch, self.effects.normalise_covariates(batch)).remove(
            batch
        )
        return adjusted._replace(inputs=adjusted.inputs[:, :0, :0].clone())

    def _apply_correction(
        self, batch: Batch, linear: Tensor, linear_mean: Tensor, local: Tensor | None
    ) -> Forecast:
        shape = self.shape
        with torch.autocast(batch.past.device.type, enabled=False):
            with torch.no_grad():
                noise, profile = self.estimate_noise(batch), self._compute_noise_profile(batch)
                patches = self._build_patches(batch, linear, noise)
            directions = self._compute_directions(batch, linear, noise)
        tokens = self.positions(self.embed(patches))
        if self.across is not None:
            tokens = self.across(tokens, batch, local)
        past, queries = tokens.split([shape.past_patches, shape.future_patches], 1)
        hidden = self.stack(queries, context=self.past_norm(past))

        # Shapes are (batch, patches, outputs, patch) here, until `_join_patches` flattens them.
        # Per-step outputs are scaled down, so that they are learned more slowly than per-patch
        # outputs.
        by_step = (0.1 if shape.has_known else 0.3) * self.step_head(hidden).float().unflatten(
            2, (-1, shape.patch)
        )
        gates, median_gate, log_scale = self.patch_head(hidden).float().tensor_split([-2, -1], 2)
        moves = 0.5 * gates.unflatten(2, (2, -1)) @ directions
        spread = (noise * profile * self.growth)[:, None]
        to_median, skew = (
            self._join_patches(moves) + self._join_patches(by_step[:, :, :2]) * spread
        ).unbind(1)
        median = linear + to_median
        median_gate = self._join_patches(median_gate[..., None].expand(-1, -1, -1, shape.patch))[
            :, 0
        ]
        mean = linear_mean + median_gate * (median.detach() - linear_mean) + 0.3 * skew
        log_gaps = self._join_patches(log_scale[..., None] + by_step[:, :, 2:])
        gaps = (
            (self.share[2] * log_gaps).clamp(-8, 8).exp()
            * spread
            * _compute_missing_data_scale(batch)
        )
        offsets = ((self.widening[:, None] * self.ladder) @ gaps).mT
        return Forecast(linear, linear_mean, mean, median, offsets, profile)

    def _join_patches(self, patches: Tensor) -> Tensor:
        """Reshape (batch, patches, outputs, patch) to (batch, outputs, horizon)."""
        return patches.transpose(1, 2).flatten(2)[..., : self.shape.horizon]

    def estimate_noise(self, batch: Batch) -> Tensor:
        """Return the recent mean absolute seasonal difference, the scale of all errors:
        (batch, 1).
        """
        lag, past, observed_mask = self.lags[0], batch.past, batch.seen
        time_constant = max(self.shape.lookback / 8, 12)
        ages = torch.arange(self.shape.lookback - lag, device=past.device).flip(0)
        weights = observed_mask[:, lag:] * observed_mask[:, :-lag] * (-ages / time_constant).exp()
        total = ((past[:, lag:] - past[:, :-lag]).abs() * weights).sum(1, keepdim=True)
        return (total + 0.5) / (weights.sum(1, keepdim=True) + 0.5) + 0.02  # about 1 if unobserved

    def _compute_noise_profile(self, batch: Batch) -> Tensor:
        """Return each future step's relative noise for its seasonal phase, near 1: (batch,
        horizon).
        """
        sizes = self._split_cycles(batch).diff(dim=1).abs()
        cycles, lag = sizes.shape[1:]
        if self.shape.caps_spikes and cycles >= _MIN_SPIKE_CYCLES:  # A spike makes two changes.
            third_largest = sizes.flatten(1).topk(3).values[:, -1]
            sizes = sizes.minimum(_MAX_CHANGE_RATIO * third_largest[:, None, None])
        relative = sizes.sum(1) / sizes.sum(1).mean(1, keepdim=True).clamp_min(1e-6)
        shrunk = (cycles * relative + 3) / (cycles + 3) if lag > 1 else torch.ones_like(relative)
        return shrunk[:, torch.arange(self.shape.horizon) % lag]

    def _split_cycles(self, batch: Batch) -> Tensor:
        """Return the complete seasonal cycles of the past: (batch, cycles, season)."""
        lag = self.lags[0]
        return batch.past[:, self.shape.lookback % lag :].reshape(len(batch.past), -1, lag)

    def _build_patches(self, batch: Batch, linear: Tensor, noise: Tensor) -> Tensor:
        """Return each patch's values, missing mask and seasonal differences, and window
        statistics.
        """
        shape = self.shape
        future_length = shape.future_patches * shape.patch
        path = torch.cat(
            [batch.past, linear, linear[:, -1:].expand(-1, future_length - shape.horizon)], 1
        )
        centre = batch.past.mean(1, keepdim=True)
        amplitude = (batch.past - centre).abs().mean(1, keepdim=True) + noise
        channels = [(path - centre) / amplitude, pad(1 - batch.seen, (0, future_length))]
        for lag in self.lags:
            change = pad((path[:, lag:] - path[:, :-lag]) / noise, (lag, 0))
            channels.append(change * (1 + change.abs()).rsqrt())
        height = 0.3 * ((batch.height + centre) / amplitude).asinh()
        window_features = torch.stack([(noise / amplitude).log(), height, noise.log()], 2)
        patches = [channel.unflatten(1, (-1, shape.patch)) for channel in channels]
        return torch.cat([*patches, window_features.expand(-1, patches[0].shape[1], -1)], 2)

    def _compute_directions(self, batch: Batch, linear: Tensor, noise: Tensor) -> Tensor:
        """Return the differences from `linear` to each baseline, the seasonal median and zero.

        They are softly clipped. The shape is (batch, patches, directions, patch).
        """
        shape = self.shape
        median = self._split_cycles(batch)[:, -7:].median(1).values
        median = median[:, torch.arange(shape.horizon) % self.lags[0]]
        forecasts = torch.cat([batch.past @ self.plain, median, -batch.height.expand_as(linear)], 1)
        directions = forecasts.view(len(linear), -1, shape.horizon) - linear[:, None]
        directions = pad(
            directions / (1 + directions.abs() / (5 * noise[..., None])),
            (0, -shape.horizon % shape.patch),
        )
        return directions.view(*directions.shape[:2], -1, shape.patch).transpose(1, 2)


def _list_baseline_smoothers(lags: tuple[int, ...], has_known: bool) -> list[Smoother]:
    """Return the naive, mean, seasonal naive, seasonal average and drift smoothers."""
    seasonal = [Smoother(lag, memory) for lag in lags if lag > 1 for memory in (0.0, 0.7)]
    if has_known:  # without the covariates' effects, the recent level is much more informative
        rates = (0.85, 0.7, 0.9), (0.85, 0.93, 1.0), (0.95, 0.985, 1.0)
        seasonal += [Smoother(lags[0], *parameters) for parameters in rates]
    drift = Smoother(lags[0], 0.0, trend=1 - 1 / max(lags[0], 8))
    return [Smoother(1, 0.0), Smoother(1, 1.0), *seasonal, drift]


def _compute_missing_data_scale(batch: Batch) -> Tensor:
    """Return an interval scale that grows as a window has fewer observations: (batch, 1, 1)."""
    observed_count = batch.seen.sum(1)[:, None, None].clamp_min(1)
    return (batch.seen.shape[1] / observed_count) ** 0.2 * (1 + 1 / observed_count)


def _build_zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
