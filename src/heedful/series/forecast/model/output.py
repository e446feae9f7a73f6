"""The output of the forecast network."""

from typing import NamedTuple

from torch import Tensor


class Forecast(NamedTuple):
    """The network's output, in the normalised units of the batch."""

    linear: Tensor  # (batch, horizon)
    linear_mean: Tensor  # (batch, horizon)
    mean: Tensor  # (batch, horizon)
    median: Tensor  # (batch, horizon)
    offsets: Tensor  # (batch, horizon, levels), from the median to each quantile
    profile: Tensor  # (batch, horizon), the relative noise level of each step
