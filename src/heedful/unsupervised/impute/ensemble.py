"""Combining the network's fills with those of the baselines, by weights from validation cells.

Each column has its own weights. In a log they also depend on the cell's gap class: how far the
nearest known value is, and whether the other columns are missing too.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from heedful.data.ragged import Flags, Floats
from heedful.data.rows.dataset import Rows
from heedful.data.tables.columns import Channels
from heedful.nn.models.masked_autoencoder import MAX_ANCHOR_DISTANCE
from heedful.unsupervised.impute.baselines import (
    INTERPOLATION,
    MEAN_OR_MODE,
    REGRESSION,
    LinearImputer,
    interpolate_in_time,
)

NETWORK = "the network"
type Table = list[list[float]]  # (gap_class_count, column_count)
type Weights = dict[str, Table]  # for each member

# Time steps to the nearest known value. Beyond the last, the network sees neither end of the gap.
_DISTANCE_EDGES = (4, 32, MAX_ANCHOR_DISTANCE)
_DISTANCE_CLASS_COUNT = len(_DISTANCE_EDGES) + 1
_MIN_CELLS = 5  # to fit a set of weights on
_PRIOR_SAMPLE_SIZE = 4  # independent gaps that the preference for the default member is worth
_MIN_GAIN = 0.05  # of the default member's squared error, for other members to be used
_DECISIVE_GAIN = 0.75  # at which weights also apply to longer gaps than were validated
_ERROR_GROWTH = 2  # of the RMSE, assumed from the last validated gap class to the next


@dataclass(frozen=True)
class Predictions:
    """Each member's cells for some rows. The first member is the default."""

    members: dict[str, Channels]
    gap_classes: NDArray[np.int8]

    def combine(self, weights: Weights) -> Channels:
        columns = np.arange(self.gap_classes.shape[1])
        combined = np.zeros(self.gap_classes.shape, np.float32)
        for name, table in weights.items():
            combined += np.array(table, np.float32)[self.gap_classes, columns] * self.members[name]
        return combined


def predict_members(
    rows: Rows,
    visible: Channels,
    is_selected: Flags,
    network_cells: Channels,
    regression: LinearImputer | None,
) -> Predictions:
    """Return the predictions for the rows that `is_selected` marks."""
    members = {NETWORK: network_cells[is_selected]}
    gap_classes = np.zeros(members[NETWORK].shape, np.int8)
    if rows.series is not None:
        lines, distances = (part[is_selected] for part in interpolate_in_time(rows, visible))
        members = {INTERPOLATION: np.where(np.isnan(lines), members[NETWORK], lines)} | members
        gap_classes = _classify_gaps(np.isnan(visible[is_selected]), distances)
    # Numbers are centred, and the most frequent category has the code 0.
    members[MEAN_OR_MODE] = np.zeros_like(members[NETWORK])
    if regression:
        members[REGRESSION] = regression.predict(rows.schema, visible[is_selected])
    return Predictions(members, gap_classes)


def look_up_by_gap_class(rows: Rows, visible: Channels, table: Table) -> Channels:
    """Return the entry of `table` for each cell's gap class and column."""
    gap_classes = np.zeros(visible.shape, np.int8)
    if rows.series is not None:
        gap_classes = _classify_gaps(np.isnan(visible), interpolate_in_time(rows, visible)[1])
    return np.array(table, np.float32)[gap_classes, np.arange(visible.shape[1])]


def _classify_gaps(is_missing: Flags, distances: Channels) -> NDArray[np.int8]:
    """A gap is an outage if at least half of the other columns are missing too."""
    is_outage = 2 * (is_missing.sum(1, keepdims=True) - 1) >= is_missing.shape[1] - 1
    distance_classes = np.digitize(distances, _DISTANCE_EDGES, right=True)
    return np.asarray(distance_classes + is_outage * _DISTANCE_CLASS_COUNT, np.int8)


def fit_weights(rows: Rows, predictions: Predictions, hidden: Flags) -> Weights:
    """Fit on the `hidden` cells, whose rows `predictions` has. Unused members are left out."""
    indices = np.flatnonzero(hidden.any(1))
    class_count = 1 if rows.series is None else 2 * _DISTANCE_CLASS_COUNT
    weights = np.zeros((class_count, hidden.shape[1], len(predictions.members)))
    weights[..., 0] = 1
    for column, is_numeric in enumerate(rows.schema.numeric):
        targets, gain = rows.cells[indices, column, None], 0.0
        outputs = np.stack([cells[:, column] for cells in predictions.members.values()], 1)
        for gap_class in range(class_count):
            mask = hidden[indices, column] & (predictions.gap_classes[:, column] == gap_class)
            if gap_class % _DISTANCE_CLASS_COUNT == 0:
                gain = 0.0
            if mask.sum() >= _MIN_CELLS:
                # The errors within one gap of a log are not independent.
                gap_count = (np.diff(indices[mask]) > 1).sum() + 1
                sample_size = int(mask.sum() if rows.series is None else gap_count)
                fit = _fit_convex_weights if is_numeric else _select_member
                fitted, gain = fit((outputs - targets)[mask].astype(float), sample_size)
                if gain >= _MIN_GAIN:
                    weights[gap_class, column] = fitted
            elif gain >= _DECISIVE_GAIN:
                weights[gap_class, column] = weights[gap_class - 1, column]
    tables = zip(predictions.members, weights.transpose(2, 0, 1), strict=True)
    return {name: table.tolist() for name, table in tables if table.any()}


def fit_error_ratios(
    rows: Rows, predictions: Predictions, weights: Weights, hidden: Flags
) -> Table:
    """Return the ensemble's RMSE over the network's in the `hidden` cells of a log, at most 1."""
    is_selected, ratios = hidden.any(1), np.ones((2 * _DISTANCE_CLASS_COUNT, hidden.shape[1]))
    outputs = np.stack([predictions.combine(weights), predictions.members[NETWORK]])
    squares, default = np.square(outputs - rows.cells[is_selected]), np.ones(hidden.shape[1])
    for gap_class in range(len(ratios)):
        mask = hidden[is_selected] & (predictions.gap_classes == gap_class)
        is_validated = mask.sum(0) >= _MIN_CELLS
        ensemble, network = np.sqrt(np.where(mask, squares, 0).sum(1) / mask.sum(0).clip(1)) + 1e-9
        # With no end of the gap in reach, the network's error is about 1 standard deviation.
        is_beyond_reach = (gap_class + 1) % _DISTANCE_CLASS_COUNT == 0
        ratios[gap_class] = np.where(
            is_validated, ensemble / network, default if is_beyond_reach else 1
        )
        default = np.where(is_validated, _ERROR_GROWTH * ensemble, 1)
    return [row.tolist() for row in ratios.clip(max=1)]


def _fit_convex_weights(residuals: Floats, sample_size: int) -> tuple[Floats, float]:
    """Return weights that are shrunk towards the first member, and their gain over it."""
    errors, identity = np.square(residuals).sum(0), np.eye(residuals.shape[1])
    if not errors[0]:
        return identity[0], 0.0
    penalty = np.sqrt(_PRIOR_SAMPLE_SIZE / sample_size * errors.min() / 2)
    # For weights that sum to 1 the whole loss is |design @ weights|, whose minimizer on the
    # simplex is the normalized solution of this non-negative least squares problem.
    design = np.vstack([residuals, penalty * (identity - identity[:, :1])]) / np.sqrt(errors[0])
    weights = nnls(np.vstack([design, np.ones(len(errors))]), [0] * len(design) + [1])[0]
    weights /= weights.sum()
    return weights, float(1 - np.square(residuals @ weights).sum() / errors[0])


def _select_member(residuals: Floats, sample_size: int) -> tuple[Floats, float]:
    """For categories: the most accurate member, with its gain less one standard error."""
    is_wrong = residuals != 0
    best = is_wrong.sum(0).argmin()
    gains = is_wrong[:, 0].astype(float) - is_wrong[:, best]
    gain = gains.mean() - gains.std() / np.sqrt(sample_size)
    return np.eye(residuals.shape[1])[best], float(gain / max(is_wrong[:, 0].mean(), 1e-9))
