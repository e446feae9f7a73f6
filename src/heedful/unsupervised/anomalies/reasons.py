"""Explanations of anomalies: the columns that contribute most, and their expected values."""

import re

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from heedful.data.ragged import Flags
from heedful.data.rows.dataset import Rows
from heedful.data.tables.table import TEXT
from heedful.unsupervised.anomalies.scoring import AnomalyScorer
from heedful.unsupervised.base.autoencoding import VectorDataset

_LONG_FRACTION = re.compile(r"\.\d{6}")  # any other number is quoted as it was typed
_MAX_REASONS, _MIN_CONTRIBUTION_RATIO = 3, 0.25  # the ratio is to the largest contribution


def explain_anomalies(
    rows: Rows,
    vectors: VectorDataset,
    network: AnomalyScorer,
    is_anomaly: Flags,
    motion_statistics: list[list[float]],
) -> pd.Series:
    """Return an explanation for each row, which is empty unless `is_anomaly`.

    The expected values of the named cells are predicted from the other cells.
    """
    encoding, flagged = network.plain, np.flatnonzero(is_anomaly)
    assert encoding is not None
    explanations = np.full(len(rows), "", dtype=object)
    if not len(flagged):
        return pd.Series(explanations, dtype=TEXT)

    def find_top_features(x: Tensor) -> Tensor:
        is_known = encoding.columns.sum_per_column(x.isnan().float()) == 0
        contributions, columns = (network.compute_contributions(x) * is_known).topk(
            min(_MAX_REASONS, encoding.columns.count)
        )
        columns = columns.where(
            contributions >= _MIN_CONTRIBUTION_RATIO * contributions[:, :1], columns[:, :1]
        )
        is_masked = encoding.columns.repeat_per_channel(
            torch.zeros_like(is_known).scatter(1, columns, True)
        )
        expected = encoding.decode_cells(network.reconstruct(x.masked_fill(is_masked, torch.nan)))
        actual = encoding.decode_cells(x.nan_to_num())
        return torch.stack([columns, expected.gather(1, columns), actual.gather(1, columns)], 2)

    column_count, numeric = len(rows.schema.encodings), np.flatnonzero(rows.schema.numeric)
    cells = [
        rows.table.frame[rows.get_column_name(column_index)].array
        for column_index in range(column_count)
    ]

    def describe_feature(row: int, feature: int, expected: float, actual: float) -> tuple[int, str]:
        kind, numeric_index = divmod(feature - column_count, max(len(numeric), 1))
        column_index = feature if feature < column_count else int(numeric[numeric_index])
        name, cell = rows.get_column_name(column_index), cells[column_index][rows.order[row]]
        if rows.schema.numeric[column_index] and _LONG_FRACTION.search(str(cell)):
            encoding = rows.schema.encodings[column_index]
            cell = f"{encoding.decode(rows.cells[row, column_index, None], False)[0]:.5g}"
        if kind == 1:
            return column_index, f"{name} {'is stuck at' if actual < 0 else 'swings around'} {cell}"
        if kind == 0:
            expected = rows.cells[row, column_index] - actual * motion_statistics[numeric_index][1]
        (value,) = rows.schema.encodings[column_index].decode(np.array([expected]), bounded=False)
        expected_text = (
            value if isinstance(value, str) else f"{value:.{3 if abs(value) < 1000 else 9}g}"
        )
        return column_index, f"{name} is {cell}" + (
            f" (expected {expected_text})" if expected_text != str(cell) else ""
        )

    for row, top in zip(
        flagged.tolist(), vectors.apply(find_top_features, flagged).tolist(), strict=True
    ):
        phrases = [
            describe_feature(row, int(feature), expected, actual)
            for feature, expected, actual in top
        ]
        phrase_by_column = dict(reversed(phrases))
        explanations[row] = "; ".join(
            phrase_by_column[column_index] for column_index in dict(phrases)
        )
    return pd.Series(explanations, dtype=TEXT)
