"""The forecast network's configuration, derived from the length and seasons of the data."""

import math
from dataclasses import dataclass

from heedful.series.base.quantiles import get_network_levels
from heedful.series.data.covariates import Covariates

_PAST_PATCHES = 21
_MAX_FUTURE_PATCHES = 14
_MAX_LOOKBACK = 4096


@dataclass(frozen=True, kw_only=True)
class ForecastConfig:
    """The hyperparameters that are needed to rebuild the forecast network."""

    horizon: int
    lookback: int  # a whole number of patches
    patch: int
    seasons: tuple[int, ...]
    levels: tuple[float, ...]  # quantile levels: ascending, and symmetric about 0.5
    variables: tuple[int, ...] = ()  # the channels of each covariate
    past_channels: int = 0  # the first ones, which are unknown after the origin
    column_channels: int = 0  # all but the calendar's, which come last
    width: int = 64
    heads: int = 2
    layers: int = 2
    caps_spikes: bool = False  # in the seasonal noise profile; models saved without it do not

    @property
    def season(self) -> int:
        """The shortest season, or 1 where there is none."""
        return self.seasons[0] if self.seasons else 1

    @property
    def has_known(self) -> bool:
        return sum(self.variables) > self.past_channels

    @property
    def past_patches(self) -> int:
        return self.lookback // self.patch

    @property
    def future_patches(self) -> int:
        return math.ceil(self.horizon / self.patch)


def choose_forecast_config(
    length: int,
    horizon: int,
    seasons: tuple[int, ...],
    quantiles: tuple[float, ...],
    covariates: Covariates,
) -> ForecastConfig:
    """Choose a look-back of several seasons and horizons, and a patch size aligned to
    the season.
    """
    season, longest = (seasons[0], seasons[-1]) if seasons else (1, 0)
    preferred_lookback = max(min(4 * horizon, 720), 3 * longest, 96 if 1 < season <= 12 else 336)
    lookback = min(
        preferred_lookback, max(int(0.6 * length), int(1.25 * longest), 4), _MAX_LOOKBACK
    )
    ideal_patch = max(2, 1.1 * lookback / _PAST_PATCHES, horizon / _MAX_FUTURE_PATCHES)
    candidates = range(math.ceil(ideal_patch / 1.5), math.ceil(ideal_patch * 1.7))
    aligned = [size for size in candidates if season % size == 0 or size % season == 0]
    patch = min(aligned or candidates, key=lambda size: abs(math.log(size / ideal_patch)))
    return ForecastConfig(
        horizon=horizon,
        lookback=max(2, math.ceil(lookback / patch)) * patch,
        patch=patch,
        seasons=seasons,
        levels=get_network_levels(quantiles),
        variables=tuple(covariates.widths.values()),
        past_channels=sum(encoding.width for encoding in covariates.past),
        column_channels=sum(encoding.width for encoding in (*covariates.past, *covariates.ahead)),
        caps_spikes=True,
    )
