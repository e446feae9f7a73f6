"""The simple imputation methods that the network is compared and combined with.

Each reads `visible`: the cells of a table, with NaN where they are missing or hidden.
"""

import base64
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.metrics.pairwise import nan_euclidean_distances

from heedful.base.trainer import sample_row_indices
from heedful.data.ragged import Flags, Floats
from heedful.data.rows.dataset import Rows, Schema
from heedful.data.tables.columns import Channels
from heedful.unsupervised.base.autoencoding import make_one_hot_encoding

MEAN_OR_MODE, NEIGHBOURS = "the mean or mode", "nearest neighbours"
INTERPOLATION, REGRESSION = "interpolation", "linear regression"

_NEIGHBOUR_COUNT, _CANDIDATE_COUNT = 5, 40  # some of the candidates lack the cell too
_MIN_DONORS, _MAX_DONORS = 500, 5000
_PRODUCTS_PER_SECOND = 4e9  # of the distance computation, on one thread
_PRODUCTS_PER_PAIR = 100  # the cost of a pair of rows, beside that of its channels
_MAX_CHANNELS = 256  # of the regression, whose square matrix is saved with the model
_MIN_CHANNEL_ROWS = 10  # a rarer category's covariances would describe individual rows
_MAX_FIT_ROWS, _FIT_ITERATIONS = 5000, 4
_MAX_DEVIATION = 10  # standard deviations of an input to the regression
_CHUNK_SIZE = 2**21  # matrix elements that are solved at once


def predict_mean_or_mode(schema: Schema, visible: Channels) -> Channels:
    """Return one value for each column."""
    result = np.zeros(visible.shape[1], np.float32)
    for index, (column, is_numeric) in enumerate(zip(visible.T, schema.numeric, strict=True)):
        if len(known := column[~np.isnan(column)]):
            result[index] = (
                known.mean() if is_numeric else np.bincount(known.astype(int) + 1).argmax() - 1
            )
    return result


def predict_from_neighbours(
    schema: Schema, visible: Channels, hidden: Flags, seconds: float | None
) -> Channels:
    """Return the rows that have `hidden` cells, with the mean or mode of their nearest rows.

    With `seconds`, fewer rows are searched where the table is wide.
    """
    is_scored, donor_count = hidden.any(1), _MAX_DONORS
    queries, hidden = visible[is_scored], hidden[is_scored]
    if seconds is not None:
        cost = len(queries) * (schema.width + _PRODUCTS_PER_PAIR) / _PRODUCTS_PER_SECOND
        donor_count = int(np.clip(seconds / cost, _MIN_DONORS, _MAX_DONORS))
    donors, expand = (
        visible[sample_row_indices(len(visible), donor_count)],
        make_one_hot_encoding(schema),
    )
    channels = (expand(torch.from_numpy(cells)).numpy() for cells in (queries, donors))
    distances = np.nan_to_num(
        nan_euclidean_distances(*channels, squared=True), copy=False, nan=1e30
    )
    candidate_count = min(_CANDIDATE_COUNT, len(donors))
    nearest = torch.from_numpy(distances).topk(candidate_count, largest=False).indices.numpy()
    filled = np.full(queries.shape, np.nan, np.float32)
    for index, is_numeric in enumerate(schema.numeric):
        values = donors[nearest[hidden[:, index]], index]
        values[np.cumsum(~np.isnan(values), 1) > _NEIGHBOUR_COUNT] = np.nan
        if is_numeric:
            filled[hidden[:, index], index] = torch.from_numpy(values).nanmean(1)
        else:
            votes = (values[:, :, None] == values[:, None]).sum(2)
            filled[hidden[:, index], index] = values[range(len(values)), votes.argmax(1)]
    return filled


def interpolate_in_time(rows: Rows, visible: Channels) -> tuple[Channels, Channels]:
    """Return the interpolated cells, and each cell's time to the nearest known one in steps.

    A number is linear in time between the known values of its series, and constant beyond them.
    A category is carried forward. A cell is NaN if its series has no known value in the column.
    """
    assert rows.series is not None
    filled, distances = visible.copy(), np.zeros_like(visible)
    for index, is_numeric in enumerate(rows.schema.numeric):
        column = visible[:, index]
        is_known = ~np.isnan(column) & (is_numeric | (column >= 0))
        gaps, known = np.flatnonzero(np.isnan(column)), np.flatnonzero(is_known)
        if not len(known):
            continue
        following = np.searchsorted(known, gaps)
        anchors = known[np.stack([following - 1, following]).clip(0, len(known) - 1)]
        is_same_series = rows.series[anchors] == rows.series[gaps]
        anchors = np.where(is_same_series, anchors, anchors[::-1])
        before, after = np.abs(rows.elapsed[anchors] - rows.elapsed[gaps])
        fraction = is_numeric * before / (before + after).clip(1e-9)
        line = column[anchors[0]] + fraction * (column[anchors[1]] - column[anchors[0]])
        filled[gaps, index] = np.where(is_same_series.any(0), line, np.nan)
        distances[gaps, index] = np.minimum(before, after)
    return filled, distances


@dataclass(frozen=True)
class LinearImputer:
    """Regresses the missing channels of a row on the known ones, through their joint covariance."""

    means: Floats  # (schema.width,)
    precision: Channels  # (schema.width, schema.width), the inverse of the covariance

    @classmethod
    def fit(cls, schema: Schema, visible: Channels) -> Self | None:
        """Return None if the table has one column, or too many channels for its rows."""
        if len(schema.encodings) < 2 or schema.width > min(_MAX_CHANNELS, len(visible) / 2):
            return None
        channels = _expand_cells(schema, visible[sample_row_indices(len(visible), _MAX_FIT_ROWS)])
        is_missing = np.isnan(channels)
        is_rare = (~is_missing & (channels != 0)).sum(0) < _MIN_CHANNEL_ROWS
        channels[:, is_rare] *= 0
        means = np.nansum(channels, 0) / (~is_missing).sum(0).clip(1)
        filled = np.where(is_missing, means, channels)
        ridge = np.eye(schema.width) * max(1, schema.width / 4) / len(channels)
        for _ in range(_FIT_ITERATIONS):
            covariance = np.cov(filled, rowvar=False) + ridge
            model = cls(filled.mean(0), np.linalg.inv(covariance).astype(np.float32))
            filled = model._fill_channels(channels)
        return model

    def predict(self, schema: Schema, visible: Channels) -> Channels:
        if not len(visible):
            return visible
        collapse = make_one_hot_encoding(schema).decode_cells
        chunks = np.array_split(visible, len(visible) * schema.width // _CHUNK_SIZE + 1)
        filled = (self._fill_channels(_expand_cells(schema, chunk)) for chunk in chunks)
        return np.concatenate([collapse(torch.from_numpy(x).float()).numpy() for x in filled])

    def to_dict(self) -> dict[str, Any]:
        precision = base64.b64encode(self.precision.astype("<f4").tobytes()).decode()
        return {"means": self.means.tolist(), "precision": precision}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        precision = np.frombuffer(base64.b64decode(saved["precision"]), "<f4")
        return cls(np.array(saved["means"]), precision.reshape(len(saved["means"]), -1))

    def _fill_channels(self, channels: Floats) -> Floats:
        """Solve for the conditional mean, in batches of rows with equally many gaps."""
        is_missing, precision = np.isnan(channels), self.precision.astype(float)
        centred = np.nan_to_num(channels - self.means)
        gradients, counts = centred @ precision, is_missing.sum(1)
        for count in np.unique(counts[counts > 0]):
            indices = np.flatnonzero(counts == count)
            for chunk in np.array_split(indices, len(indices) * count**2 // _CHUNK_SIZE + 1):
                missing = np.nonzero(is_missing[chunk])[1].reshape(-1, count)
                blocks = precision[missing[:, :, None], missing[:, None]]
                targets = gradients[chunk[:, None], missing, None]
                centred[chunk[:, None], missing] = -np.linalg.solve(blocks, targets)[..., 0]
        return np.asarray(centred + self.means)


def _expand_cells(schema: Schema, cells: Channels) -> Floats:
    channels = make_one_hot_encoding(schema)(torch.from_numpy(cells))
    return np.asarray(channels.clamp(-_MAX_DEVIATION, _MAX_DEVIATION).numpy(), float)
