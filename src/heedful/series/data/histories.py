"""The history of each row, summarized as means over spans that are longer for older rows."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from heedful.data.ragged import Integers
from heedful.data.tables.columns import Channels

INITIAL_SPAN_ROWS = 20


def compute_span_edges(window: int) -> list[int]:
    """Return the lags at span boundaries: eight single rows, then four spans per doubling."""
    edges = [0]
    while edges[-1] < window:
        edges.append(min(window, edges[-1] + max(1, 2 ** (edges[-1].bit_length() - 3))))
    return edges


class Histories:
    """Span means of past rows, which reduce noise. Cumulative sums make long windows cheap."""

    def __init__(self, channels: Channels, groups: Integers, window: int, opening: bool) -> None:
        """`groups` must be sorted. If `opening`, the first rows of a series are an extra span."""
        self.edges, self.opening = np.array(compute_span_edges(window)), opening
        self._first = np.searchsorted(groups, groups)
        self._sums = np.zeros((len(channels) + 1, channels.shape[1]))
        np.cumsum(channels, 0, dtype=float, out=self._sums[1:])

    @property
    def spans(self) -> list[tuple[int, int]]:
        """The smallest and largest lag of each span. The current row has lag 0."""
        return [(newest, end - 1) for newest, end in pairwise(self.edges.tolist())]

    def get_recent_rows(self, row: int) -> Channels:
        """Return the (window, channels) rows that end at `row`, NaN before the series start."""
        rows = np.arange(row + 1 - self.edges[-1], row + 1)
        values = self._sums[(rows + 1).clip(0)] - self._sums[rows.clip(0)]
        return np.where(rows[:, None] >= self._first[row], values, np.nan).astype(np.float32)

    def make_batch(self, rows: Integers) -> Tensor:
        """Return the span means of `rows`, of shape (rows, spans, channels + 1).

        The last channel is the fraction of the span that precedes the series start.
        """
        first, after = self._first[rows, None], rows[:, None] + 1
        starts, ends = after - self.edges[1:], after - self.edges[:-1]
        missing_fraction = ((first - starts) / np.diff(self.edges)).clip(0, 1)
        initial_end = np.minimum(first + INITIAL_SPAN_ROWS, after)
        starts, ends = np.maximum(starts, first), np.where(ends > first, ends, initial_end)
        if self.opening:
            starts, ends = np.hstack([starts, first]), np.hstack([ends, initial_end])
            missing_fraction = np.hstack([missing_fraction, np.zeros_like(first)])
        means = (self._sums[ends] - self._sums[starts]) / (ends - starts)[..., None]
        return torch.from_numpy(
            np.concatenate([means, missing_fraction[..., None]], axis=2, dtype=np.float32)
        )
