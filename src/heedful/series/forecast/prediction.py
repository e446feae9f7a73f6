"""Running a forecast network, and converting its output to the original units."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from heedful.data.ragged import Floats
from heedful.engine.device import map_in_parallel
from heedful.series.data.windows import Batch, Origins, Windows
from heedful.series.forecast.model.network import ForecastNetwork
from heedful.series.forecast.pretrained_member import ChronosPredictor, QuantileForecast


class Prediction(NamedTuple):
    """Forecasts in the original units. A non-negative series gets non-negative forecasts."""

    linear: Floats  # (origins, horizon)
    linear_mean: Floats  # (origins, horizon)
    mean: Floats  # (origins, horizon)
    quantiles: Floats  # (origins, horizon, levels), ascending, the median in the middle
    members: Floats  # (origins, horizon, 0 or 4): median and mean, local then pretrained
    total: Floats  # (origins, levels), the quantiles of the sum over the horizon

    @property
    def median(self) -> Floats:
        return self.quantiles[..., self.quantiles.shape[2] // 2]

    def truncate_steps(self, steps: int) -> Prediction:
        return Prediction._make([*(part[:, :steps] for part in self[:-1]), self.total])


def predict_windows(
    network: ForecastNetwork,
    windows: Windows,
    origins: Origins,
    member: ChronosPredictor | None = None,
) -> Prediction:
    """Forecast from each of `origins`, in float32 and in chunks."""
    shape, device = network.shape, network.share.device
    member_forecast = member.predict_quantiles(windows, origins, shape.levels) if member else None
    output_count = 3 + len(shape.levels)
    steps = np.empty((len(origins), shape.horizon, output_count + 4 * bool(member)))
    chunk_size = 2 * windows.chunk_size
    total = np.empty((len(origins), len(shape.levels)))

    @torch.inference_mode()
    def predict_chunk(start: int) -> None:
        rows = slice(start, start + chunk_size)
        batch = windows.make_batch(origins[rows]).to(device)
        forecast, components = network(batch), []
        if member and member_forecast:
            member_chunk = QuantileForecast(*(part[rows] for part in member_forecast))
            for component in (forecast, member_chunk):
                components += [
                    _snap_to_zero(component.median[..., None], batch),
                    component.mean[..., None],
                ]
            forecast = member.blend_forecasts(forecast, member_chunk)
        quantiles = (forecast.median[..., None] + forecast.offsets).sort(2).values
        medians = _snap_to_zero(torch.cat([forecast.linear[..., None], quantiles], 2), batch)
        means = torch.stack([forecast.linear_mean, forecast.mean], 2)
        stacked = torch.cat([means, medians, *components], 2)
        last, unit, floor = windows.get_scaling(origins[rows])
        steps[rows] = _denormalise(stacked, last[..., None], unit[..., None], floor[..., None])
        total[rows] = _denormalise(
            network.totals(forecast, batch), shape.horizon * last, unit, floor
        )

    map_in_parallel(predict_chunk, range(0, len(origins), chunk_size), device)
    linear_mean, mean, linear = steps[..., :3].transpose(2, 0, 1)
    return Prediction(
        linear, linear_mean, mean, steps[..., 3:output_count], steps[..., output_count:], total
    )


def _snap_to_zero(quantiles: Tensor, batch: Batch) -> Tensor:
    """In mostly-zero windows, set quantiles below half the smallest non-zero value to zero."""
    above = batch.past - batch.floor
    zeros = above < 1e-3
    smallest = above.masked_fill(zeros, torch.inf).amin(1, keepdim=True).nan_to_num(posinf=0)
    limit = torch.where(
        zeros.float().mean(1, keepdim=True) > 0.5, batch.floor + smallest / 2, -torch.inf
    )
    return quantiles.where(quantiles > limit[..., None], batch.floor[..., None] - 1)


def _denormalise(distances: Tensor, last: Floats, unit: Floats, floor: Floats) -> Floats:
    """Convert `distances` to the original units, rounded to float32 precision (`unit` / 1e6)."""
    values = last + unit * distances.cpu().numpy()
    scale = 10.0 ** (6 - np.ceil(np.log10(unit.clip(1e-100))))
    return np.asarray(np.where(unit > 0, np.rint(values * scale) / scale, values).clip(floor))
