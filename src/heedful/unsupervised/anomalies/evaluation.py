"""Comparison of the detector with an isolation forest, on labelled or synthetic anomalies."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from torch import Tensor

from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.trainer import sample_row_indices
from heedful.base.verdict import check_auroc, check_score
from heedful.data.images.image_arrays import ImageCollection
from heedful.data.ragged import Flags, Integers
from heedful.data.rows.dataset import Rows
from heedful.data.tables.table import format_list
from heedful.errors import DataError
from heedful.unsupervised.anomalies.scoring import AnomalyScorer
from heedful.unsupervised.base.autoencoding import VectorDataset

ISOLATION_FOREST = "an isolation forest"
_CORRUPTED_FRACTION, _MAX_SAMPLE_SIZE = 0.25, 5000


def evaluate_synthetic_anomalies(
    vectors: VectorDataset, network: AnomalyScorer, training: Integers, test: Integers
) -> Evaluation:
    """Compute the AUROC of separating the `test` rows from corrupted copies.

    In each copy, `_CORRUPTED_FRACTION` of the columns come from another row.
    """
    if len(test) < 10 or vectors.width < 2:
        return Evaluation("No verdict: there is too little data to plant anomalies in.")
    real, random = vectors.take(test), np.random.default_rng(0)
    if network.plain:
        columns = network.plain.columns
        ranks = random.random((len(real), columns.count)).argsort(1)
        is_corrupted = columns.repeat_per_channel(
            torch.as_tensor(ranks < max(1, _CORRUPTED_FRACTION * columns.count), device=real.device)
        )
    else:  # a contiguous range of pixels
        starts = random.uniform(0, 1 - _CORRUPTED_FRACTION, (len(real), 1))
        positions = np.linspace(0, 1, vectors.width)
        is_corrupted = torch.as_tensor(
            (positions >= starts) & (positions < starts + _CORRUPTED_FRACTION), device=real.device
        )
    shuffled = real[torch.as_tensor(random.permutation(len(real)), device=real.device)]
    combined = torch.cat([real, shuffled.where(is_corrupted, real)])
    scope = f"{len(real):,} planted anomalies, each a mix of two held-out examples"
    return _compare_with_forest(
        vectors, network, training, combined, np.arange(len(combined)) >= len(real), scope
    )


def read_labels(data: Rows | ImageCollection, labels: Any) -> pd.Series:
    """Return `labels` in the row order of `data`.

    They must have two values, of which the rarer marks the anomalies.
    """
    values: pd.Series
    if not isinstance(labels, str):
        values = pd.Series(np.asarray(labels))
    elif isinstance(data, Rows):
        values = data.table.read_feature(
            data.table.resolve_columns(labels, "--label")[0], as_text=True
        )
    else:
        values = pd.Series(data.labels, range(len(data)), object)
    if len(values) != len(data):
        raise DataError(f"There are {len(values):,} labels for {len(data):,} examples.")
    if len(distinct := values.dropna().unique()) != 2:
        raise DataError(
            f"The labels must have two values, and have {format_list(distinct) or 'none'}."
        )
    return values.iloc[data.order] if isinstance(data, Rows) else values


def evaluate_labelled_anomalies(
    vectors: VectorDataset, network: AnomalyScorer, labels: pd.Series
) -> Evaluation:
    counts = labels.value_counts()
    is_anomaly = labels.isin(counts.index[1:]).to_numpy()
    classes = (
        np.flatnonzero(members) for members in (is_anomaly, ~is_anomaly & labels.notna().to_numpy())
    )
    rows = np.concatenate(
        [members[sample_row_indices(len(members), _MAX_SAMPLE_SIZE)] for members in classes]
    )
    scope = f"the {counts.iloc[1]:,} labelled {counts.index[1]}"
    return _compare_with_forest(
        vectors, network, np.arange(vectors.count), vectors.take(rows), is_anomaly[rows], scope
    )


def _compare_with_forest(
    vectors: VectorDataset,
    network: AnomalyScorer,
    training: Integers,
    x: Tensor,
    is_anomaly: Flags,
    scope: str,
) -> Evaluation:
    def centre_and_fill(x: Tensor) -> Tensor:
        return (x - network.autoencoder.centre).nan_to_num().cpu()

    forest = IsolationForest(random_state=0).fit(
        centre_and_fill(vectors.take(training[sample_row_indices(len(training), _MAX_SAMPLE_SIZE)]))
    )
    with torch.no_grad():
        model_scores = torch.cat([network(chunk).cpu() for chunk in x.split(256)])
    aurocs = {
        MODEL: roc_auc_score(is_anomaly, model_scores),
        ISOLATION_FOREST: roc_auc_score(is_anomaly, -forest.score_samples(centre_and_fill(x))),
    }
    margin = aurocs[MODEL] - aurocs[ISOLATION_FOREST]
    comparison = (
        "level with" if abs(margin) < 0.005 else "better than" if margin > 0 else "worse than"
    )
    verdict = (
        f"AUROC {aurocs[MODEL]:.3f} on {scope}: "
        f"{comparison} {ISOLATION_FOREST} ({aurocs[ISOLATION_FOREST]:.3f})."
    )
    return Evaluation(
        verdict, pd.Series(aurocs).to_frame("AUROC"), ISOLATION_FOREST
    ).report_problems(
        check_auroc(aurocs[MODEL], int(is_anomaly.sum()), int((~is_anomaly).sum())),
        None
        if comparison == "level with"
        else check_score(aurocs[MODEL], aurocs[ISOLATION_FOREST], ISOLATION_FOREST),
    )
