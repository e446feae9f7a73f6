"""The frequencies of the training series, and how often each is sampled at each length."""

from typing import NamedTuple

import torch
from torch import Tensor

BUCKET_LENGTHS = (64, 160, 512, 2048)  # a batch holds series of one of these lengths


class Frequency(NamedTuple):
    seasonal_periods: tuple[int, int, int]  # short, long, alternate long; 0 means a random period
    bucket_weights: tuple[int, int, int, int]  # sampling weight for each of BUCKET_LENGTHS


FREQUENCIES = {
    "yearly": Frequency((1, 1, 1), (22, 5, 4, 3)),
    "quarterly": Frequency((4, 4, 4), (24, 10, 0, 0)),
    "monthly": Frequency((12, 12, 12), (32, 46, 10, 0)),
    "weekly": Frequency((52, 52, 52), (9, 22, 25, 3)),
    "daily": Frequency((7, 364, 365), (8, 11, 36, 48)),
    "business": Frequency((5, 260, 261), (1, 1, 4, 4)),
    "hourly": Frequency((24, 168, 168), (1, 2, 18, 36)),
    "halfhourly": Frequency((48, 336, 336), (0, 0, 2, 5)),
    "quarterhourly": Frequency((96, 672, 672), (0, 0, 1, 3)),
    "five minutes": Frequency((288, 2016, 2016), (0, 0, 0, 2)),
    "other": Frequency((0, 0, 0), (3, 3, 4, 4)),
}


def get_frequency_periods() -> Tensor:
    """Return the seasonal periods of each frequency: (len(FREQUENCIES), 3)."""
    return torch.tensor([entry.seasonal_periods for entry in FREQUENCIES.values()])


def get_frequency_weights(bucket_index: int) -> Tensor:
    """Return the sampling weight of each frequency in a length bucket: (len(FREQUENCIES),)."""
    return torch.tensor(
        [float(entry.bucket_weights[bucket_index]) for entry in FREQUENCIES.values()]
    )
