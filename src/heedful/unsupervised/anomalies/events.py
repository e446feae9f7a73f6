"""Time series anomalies: rolling window features, and grouping of flagged rows into events."""

import numpy as np
import pandas as pd

from heedful.data.ragged import Flags, Integers
from heedful.data.rows.dataset import Rows
from heedful.data.tables.columns import Channels

_WINDOW_SIZE, _MAX_EVENT_GAP = 6, 3  # in time steps


def add_motion_features(
    rows: Rows, saved_statistics: list[list[float]] | None
) -> tuple[Channels, list[list[float]]]:
    """Return the cells with jump and movement features appended, and their statistics.

    Each numeric column gets both features. A jump is the difference from the rolling median.
    Movement is the log of the mean absolute step in the window that ends at the row or the one that
    begins there, whichever is lower, which detects a stuck sensor. `saved_statistics` has each
    column's mean step, the RMS of its jumps, and the mean and standard deviation of its movement.
    If it is None, they are computed from `rows`.
    """
    assert rows.series is not None
    numeric, (row_count, column_count) = np.flatnonzero(rows.schema.numeric), rows.cells.shape
    cells, statistics = np.empty((row_count, column_count + 2 * len(numeric)), np.float32), []
    cells[:, :column_count] = rows.cells
    positions = np.arange(row_count) + _WINDOW_SIZE * rows.segments  # no window spans two segments
    for index, column in enumerate(numeric):
        x = pd.Series(rows.cells[:, column], positions, float).reindex(range(positions[-1] + 1))
        jumps = (x - x.rolling(5, 3, center=True).median()).to_numpy()[positions]
        steps = x.diff().abs().rolling(_WINDOW_SIZE).mean()
        min_mean_step = np.fmin(steps.to_numpy(), steps.shift(-_WINDOW_SIZE).to_numpy())[positions]
        step = (
            saved_statistics[index][0]
            if saved_statistics
            else _compute_nan_mean(min_mean_step) + 1e-9
        )
        movement = np.log(min_mean_step / step + 0.02)
        moments = [
            _compute_nan_mean(jumps**2) ** 0.5,
            _compute_nan_mean(movement),
            _compute_nan_mean((movement - _compute_nan_mean(movement)) ** 2) ** 0.5,
        ]
        statistics.append(
            saved_statistics[index]
            if saved_statistics
            else [step, moments[0] + 1e-6, moments[1], max(moments[2], 0.3)]
        )
        cells[:, column_count + index] = jumps / statistics[-1][1]
        cells[:, column_count + len(numeric) + index] = (movement - statistics[-1][2]) / statistics[
            -1
        ][3]
    return cells, statistics


def assign_event_ids(rows: Rows, is_anomaly: Flags) -> Integers:
    """Return each row's event id, from 1, or 0 if the row is not flagged.

    Flagged rows with at most `_MAX_EVENT_GAP` rows between them belong to one event.
    """
    assert rows.series is not None
    event_ids, flagged = np.zeros(len(is_anomaly), np.int64), np.flatnonzero(is_anomaly)
    is_new_event = np.diff(flagged, prepend=-_MAX_EVENT_GAP - 2) > _MAX_EVENT_GAP + 1
    event_ids[flagged] = np.cumsum(
        is_new_event | (np.diff(rows.segments[flagged], prepend=-1) != 0)
    )
    return event_ids


def make_event_table(
    rows: Rows, event_ids: Integers, scores: Channels, explanations: pd.Series
) -> pd.DataFrame:
    """Return one row for each event, by descending sum of `scores`.

    The column `why` has the explanation of the event's row of median score.
    """
    assert rows.timestamps is not None
    flagged = np.flatnonzero(event_ids)
    ranked = flagged[np.lexsort((scores[flagged], event_ids[flagged]))]
    sizes, grouped_indices = (
        np.bincount(event_ids[flagged])[1:],
        pd.Series(flagged).groupby(event_ids[flagged]),
    )
    first, last, ends = grouped_indices.min(), grouped_indices.max(), sizes.cumsum()
    ids = rows.table.frame[list(rows.schema.ids)].iloc[rows.order[first]].reset_index(drop=True)
    event_columns = {
        "event": first.index,
        "start": rows.timestamps[first],
        "end": rows.timestamps[last],
        "rows": (last - first + 1).to_numpy(),
        "score": scores[ranked[ends - 1]],
        "why": explanations.array[ranked[ends - 1 - sizes // 2]],
    }
    totals = np.bincount(event_ids[flagged], scores[flagged])[1:]
    table = pd.concat([ids, pd.DataFrame(event_columns)], axis=1)
    return table.iloc[np.argsort(-totals, kind="stable")].reset_index(drop=True)


def _compute_nan_mean(values: Channels) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else 0.0
