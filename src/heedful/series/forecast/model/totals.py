"""Quantiles of the sum over the horizon, which are not the sums of the steps' quantiles.

The total's error depends on the correlation between steps, so it is measured on held-out windows,
relative to the sum of the steps' interval widths. Its quantiles are stored for several bins of
total size, because small totals of intermittent demand are far more skewed than large ones.
"""

import torch
from torch import Tensor, nn

from heedful.series.data.windows import Batch
from heedful.series.forecast.model.output import Forecast

_BIN_COUNT = 5
_WINDOWS_PER_BIN = 150
_PRIOR_ERROR = 0.3  # a total's standard error / the summed widths, before calibration


class TotalQuantiles(nn.Module):
    edges: Tensor  # (sizes - 1,)
    errors: Tensor  # (sizes, levels)

    def __init__(self, levels: tuple[float, ...]) -> None:
        super().__init__()
        self.levels = levels
        self.register_buffer("edges", torch.full((_BIN_COUNT - 1,), torch.inf))
        self.register_buffer("errors", torch.zeros(_BIN_COUNT, len(levels)))

    def forward(self, forecast: Forecast, batch: Batch) -> Tensor:
        """Return the quantiles of the summed differences from the last value: (batch, levels)."""
        mean, width, size = self._compute_sums(forecast, batch, torch.ones_like(forecast.mean))
        return mean[:, None] + width[:, None] * self.errors[torch.bucketize(size, self.edges)]

    def calibrate(self, forecast: Forecast, batch: Batch, effective_sample_size: float) -> None:
        observed_mask = (batch.weight > 0).float()
        mean, width, size = self._compute_sums(forecast, batch, observed_mask)
        is_complete = observed_mask.sum(1) >= max(1, 0.8 * float(observed_mask.sum(1).max()))
        errors, size = (
            (((batch.future * observed_mask).sum(1) - mean) / width)[is_complete],
            size[is_complete],
        )
        levels = mean.new_tensor(self.levels)
        self.errors[:] = _PRIOR_ERROR * torch.special.ndtri(levels)
        self.edges.fill_(torch.inf)
        groups = int(min(_BIN_COUNT, min(effective_sample_size, len(errors)) // _WINDOWS_PER_BIN))
        if groups > 1:
            self.edges[: groups - 1] = size.quantile(torch.arange(1, groups).to(size) / groups)
        shrinkage, group = (
            effective_sample_size / (effective_sample_size + 6),
            torch.bucketize(size, self.edges),
        )
        for index in group.unique():
            self.errors[index] = self.errors[index].lerp(
                errors[group == index].quantile(levels), shrinkage
            )

    def _compute_sums(
        self, forecast: Forecast, batch: Batch, step_mask: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the total's mean, the summed 80% widths, and the total above zero in
        such widths.
        """
        low, high = (forecast.offsets[..., self.levels.index(level)] for level in (0.1, 0.9))
        mean, width = (
            forecast.mean.maximum(batch.floor),
            ((high - low) * step_mask).sum(1).clamp_min(1e-9),
        )
        size = (((mean - batch.floor) * step_mask).sum(1) / width).clamp_max(3)
        return (mean * step_mask).sum(1), width, size
