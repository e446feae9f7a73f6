"""Classical forecasts (naive, seasonal averages, exponential smoothing, drift) as matrices.

Each is a weighted sum of the past, so any blend of them is one (lookback, horizon) matrix. They
have almost no parameters to fit, which makes them a good prior when data is scarce.
"""

from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor


class Smoother(NamedTuple):
    """A seasonal profile, plus the recent deviation from it, plus a trend."""

    season: int
    memory: float  # the decay factor for each cycle in the profile
    recency: float | None = None  # the decay factor for each step in the deviation
    persistence: float = 1.0  # the damping of the deviation for each future step
    trend: float | None = None  # the decay factor for each step in the slope

    def build_matrix(self, lookback: int, lead_times: Tensor) -> Tensor:
        """Return weights from the past to `lead_times`, where 1 is the next step: (lookback,
        steps).
        """
        age = torch.arange(lookback - 1, -1, -1)
        phase = -age % self.season
        profile = _compute_decay_weights(self.memory, age // self.season)
        profile = profile / torch.bincount(phase, profile)[phase]
        weights = profile[:, None] * (phase[:, None] == lead_times % self.season)
        if self.recency is not None:
            recent = _compute_decay_weights(self.recency, age)
            deviation = recent - torch.bincount(phase, recent)[phase] * profile
            weights += deviation[:, None] * self.persistence**lead_times
        if self.trend is not None:
            slope_weights = _compute_decay_weights(self.trend, age[self.season :]) / self.season
            gap = torch.zeros(self.season)
            slope = torch.cat([gap, slope_weights]) - torch.cat([slope_weights, gap])
            damped_lead_times = (
                lead_times if self.trend == 1 else (1 - self.trend**lead_times) / (1 - self.trend)
            )
            weights += slope[:, None] * (damped_lead_times + age.float() @ weights)
        return weights


def list_smoothers(seasons: tuple[int, ...], lookback: int) -> list[Smoother]:
    """Return the candidate smoothers for blending, with the naive forecast first."""
    deviation_settings = [(None, 1.0), *product((0.0, 0.6, 0.9), (1.0, 0.97, 0.8))]
    candidates = []
    for season in (1, *(season for season in seasons if season < lookback)):
        memories = (0.0, 0.5, 0.8, 1.0) if season > 1 else (0.0, 0.8, 0.95, 1.0)
        trends = (None, 1.0, 1 - 1 / (8 + 2 * season))
        for memory, (recency, persistence), trend in product(memories, deviation_settings, trends):
            if trend is None or persistence == 1:
                candidates.append(Smoother(season, memory, recency, persistence, trend))
    return candidates


def _compute_decay_weights(rate: float, age: Tensor) -> Tensor:
    weights: Tensor = rate**age
    weights[weights < 1e-12] = 0  # denormal numbers would slow every product that they enter
    return weights / weights.sum()
