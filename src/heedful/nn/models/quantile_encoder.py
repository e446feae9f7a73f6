"""The Chronos-2 architecture: an encoder from time series patches to forecast quantiles."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from heedful.nn.feed_forward import make_feed_forward
from heedful.nn.masks import padding_mask
from heedful.nn.stack import Stack, StackConfig


@dataclass(frozen=True, kw_only=True)
class SeriesPatchConfig:
    patch: int  # time steps per token
    levels: tuple[float, ...]  # of the quantiles
    context: int  # the maximum number of input steps
    horizon: int  # the maximum number of forecast steps
    clock: int  # steps per unit of the time encoding


class Projection(nn.Module):
    """A feed-forward layer with a linear skip connection."""

    def __init__(self, inputs: int, config: StackConfig, outputs: int) -> None:
        super().__init__()
        self.layer = make_feed_forward(
            inputs, config.feed_forward, config.activation, outputs=outputs
        )
        self.shortcut = nn.Linear(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        projected: Tensor = self.layer(x) + self.shortcut(x)
        return projected


class QuantileEncoder(nn.Module):
    """Encodes the past, a separator token and the known future values in one pass."""

    def __init__(self, config: StackConfig, patching: SeriesPatchConfig) -> None:
        super().__init__()
        self.patching = patching
        self.embed = Projection(3 * patching.patch, config, config.width)
        self.separator = nn.Parameter(torch.zeros(config.width))
        self.stack = Stack(config)
        self.head = Projection(config.width, config, len(patching.levels) * patching.patch)

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        """Map `past` and `future` (batch, variates, steps) to (batch, horizon, levels).

        Unknown values are NaN. The quantiles are for the first variate, and the other variates are
        its covariates.
        """
        patch, (_, variates, horizon) = self.patching.patch, future.shape
        centre = past.nanmean(-1, keepdim=True).nan_to_num()
        scale = (past - centre).square().nanmean(-1, keepdim=True).sqrt().nan_to_num(1.0)
        scale = scale.where(scale > 0, 1e-5)
        left_padding, right_padding = -past.shape[-1] % patch, -horizon % patch
        values = ((torch.cat([past, future], -1) - centre) / scale).asinh()
        values = pad(values, (left_padding, right_padding), value=torch.nan).flatten(0, 1)
        steps = torch.arange(
            -left_padding - past.shape[-1], horizon + right_padding, device=past.device
        )
        is_known, future_patch_count = ~values.isnan(), (horizon + right_padding) // patch
        channels = ((steps / self.patching.clock).expand_as(values), values.nan_to_num(), is_known)
        tokens = self.embed(torch.cat([part.unflatten(1, (-1, patch)) for part in channels], 2))

        separator = self.separator.expand(len(tokens), 1, -1)
        tokens = torch.cat(
            [tokens[:, :-future_patch_count], separator, tokens[:, -future_patch_count:]], 1
        )
        is_real = pad(
            is_known.unflatten(1, (-1, patch)).any(2)[:, :-future_patch_count],
            (0, future_patch_count + 1),
            value=True,
        )
        states = self.stack(tokens, padding_mask(is_real), variates=variates)[
            ::variates, -future_patch_count:
        ]
        quantiles: Tensor = self.head(states).unflatten(2, (-1, patch)).mT.flatten(1, 2)
        return quantiles[:, :horizon].sinh() * scale[:, :1] + centre[:, :1]
