"""The forecast network's two nonlinear covariate layers."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from heedful.nn import MultiHeadAttention
from heedful.series.data.windows import Batch
from heedful.series.forecast.model.config import ForecastConfig

_MOVING_AVERAGE_LENGTHS = (3, 12)  # effects persist, so these moving averages are inputs too


class CovariateEffect(NamedTuple):
    """The effect of the known covariates at each step: value = (base value + shift) * factor."""

    shift: Tensor  # (batch, lookback + horizon)
    growth: Tensor  # (batch, lookback + horizon), the log of the factor

    def remove(self, batch: Batch) -> Batch:
        """Return `batch` with this effect removed from its past and future values."""
        values = torch.cat([batch.past, batch.future], 1)
        adjusted = values + (values + batch.height) * torch.expm1(-self.growth) - self.shift
        past, future = adjusted.split([batch.past.shape[1], batch.future.shape[1]], 1)
        return batch._replace(past=past, future=future)

    def restore(self, forecast: Tensor, batch: Batch) -> Tensor:
        """Return `forecast` with this effect applied."""
        shift, growth = (part[:, batch.past.shape[1] :] for part in self)
        return forecast + shift + (forecast + shift + batch.height) * torch.expm1(growth)


class StepEffects(nn.Module):
    """An MLP, shared by all steps, from the known covariates to their joint effect.

    The effect is removed from the past and applied to the forecast. So the rest of the network
    forecasts a series without the effects of weather, promotions or holidays, which is far easier.
    """

    def __init__(self, shape: ForecastConfig) -> None:
        super().__init__()
        self.shape = shape
        known_channels, width = shape.column_channels - shape.past_channels, shape.width
        inputs = (
            sum(shape.variables)
            - shape.past_channels
            + known_channels * (1 + len(_MOVING_AVERAGE_LENGTHS))
        )
        self.layers = nn.Sequential(
            nn.Linear(inputs, width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, 2),
        )
        for weight in self.layers[-1].parameters():
            nn.init.zeros_(weight)

    def forward(self, batch: Batch, local: Tensor) -> CovariateEffect:
        first = self.shape.past_channels
        sums = local[..., first:].cumsum(1)
        means = [
            (sums - pad(sums, (0, 0, steps, 0))[:, :-steps]) / steps
            for steps in _MOVING_AVERAGE_LENGTHS
        ]
        output = self.layers(
            torch.cat([batch.inputs[..., first:], local[..., first:], *means], 2)
        ).float()
        output = output - output[:, : self.shape.lookback].mean(1, keepdim=True)
        centre = batch.past.mean(1, keepdim=True)
        amplitude = (batch.past - centre).abs().mean(1, keepdim=True)
        relative_amplitude = (2 * amplitude / (centre + batch.height).clamp_min(1e-3)).clamp_max(1)
        log_factor = (
            output[..., 1].clamp(-4, 4) * relative_amplitude * (batch.floor == -batch.height)
        )
        return CovariateEffect(output[..., 0] * amplitude * 0.3, log_factor)


class VariableAttention(nn.Module):
    """At each patch of time, the target's token attends to a token for each covariate."""

    def __init__(self, shape: ForecastConfig) -> None:
        super().__init__()
        self.shape = shape
        self.embed = nn.ModuleList(nn.Linear(shape.patch * n, shape.width) for n in shape.variables)
        self.norm = nn.LayerNorm(shape.width)
        self.attention = MultiHeadAttention(shape.width, shape.heads)
        for weight in self.attention.output.parameters():
            nn.init.zeros_(weight)

    def forward(self, tokens: Tensor, batch: Batch, local: Tensor) -> Tensor:
        """Return `tokens` updated from the covariates: (batch, patches, width)."""
        shape = self.shape
        channels = torch.cat(
            [
                local + 0.3 * batch.inputs[..., : shape.column_channels],
                batch.inputs[..., shape.column_channels :],
            ],
            2,
        )
        patches = pad(channels, (0, 0, 0, -shape.horizon % shape.patch)).unflatten(
            1, (-1, shape.patch)
        )
        parts = patches.split(list(shape.variables), 3)
        variables = torch.stack(
            [embed(part.flatten(2)) for embed, part in zip(self.embed, parts, strict=True)], 2
        )
        queries = self.norm(tokens).flatten(0, 1)[:, None]
        change: Tensor = self.attention(queries, variables.flatten(0, 1))
        return tokens + 0.1 * change.view_as(tokens)  # scaled down to limit memorisation
