"""Report sections for imputation, denoising, anomaly detection and class balancing."""

from typing import Any

import numpy as np
import pandas as pd

from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.trainer import sample_row_indices
from heedful.data.images.image_arrays import ImageCollection
from heedful.data.images.image_files import Array
from heedful.data.ragged import Flags, Integers
from heedful.data.rows.dataset import Rows
from heedful.data.tables.columns import Channels
from heedful.report.chart import Chart
from heedful.report.page import Section
from heedful.report.picture_charts import make_gallery
from heedful.report.table_charts import (
    make_change_chart,
    make_distribution_chart,
    make_errors_chart,
    make_time_series_chart,
)
from heedful.unsupervised.base.shown_columns import describe_images

_MAX_CHARTS, _MAX_LISTED_ROWS, _CHART_WINDOW_ROWS = 6, 20, 300


def make_baseline_sections(evaluation: Evaluation, text: str, *charts: Chart) -> list[Section]:
    return (
        []
        if evaluation.scores.empty
        else [Section("Against plain methods", text, charts, evaluation.scores, MODEL)]
    )


def make_imputation_sections(rows: Rows, filled: Channels, evaluation: Evaluation) -> list[Section]:
    is_missing, charts = np.isnan(rows.cells), []
    for index in [
        index
        for index in np.argsort(-is_missing.sum(0))[:_MAX_CHARTS].tolist()
        if 0 < is_missing[:, index].mean() < 1
    ]:
        column, is_gap = rows.cells[:, index], is_missing[:, index]
        if rows.timestamps is not None and rows.schema.numeric[index]:
            window = _get_window_indices(
                rows, int(np.convolve(is_gap, np.ones(min(48, len(is_gap))), "same").argmax())
            )
            completed = _decode_column(
                rows, index, np.where(is_gap, filled[:, index], column)[window]
            )
            is_near_gap = np.convolve(is_gap[window], np.ones(3))[1:-1] > 0
            lines = {
                "Known": completed.mask(is_gap[window]),
                "Filled": completed.where(is_near_gap),
            }
            charts.append(
                make_time_series_chart(
                    rows.get_column_name(index),
                    rows.timestamps[window],
                    {k: v.to_numpy() for k, v in lines.items()},
                )
            )
        else:
            groups = {
                "Known": _decode_known_cells(rows, index, column),
                "Filled": _decode_known_cells(rows, index, filled[is_gap, index]),
            }
            charts += (
                [make_distribution_chart(rows.get_column_name(index), groups)]
                if len(groups["Known"])
                else []
            )
    text = (
        "Some known cells were hidden and filled in again. A column's error is the RMSE of its "
        "numbers, or its share of wrong categories, over that of its mean or mode."
    )
    by_column = (
        [] if evaluation.details is None else [make_errors_chart(evaluation.details.head(60))]
    )
    caution = "Expected values vary less than real ones. --draws keeps the spread."
    return [
        *make_baseline_sections(evaluation, text, *by_column),
        *[Section("What was filled in", caution, charts)] * bool(charts),
    ]


def make_denoising_sections(
    data: Rows | ImageCollection, denoised: Any, evaluation: Evaluation
) -> list[Section]:
    charts = []
    if isinstance(data, ImageCollection):
        before, after = (
            [dataset.images[index] / data.get_white_point(index) for index in range(len(data))]
            for dataset in (data, denoised)
        )
        image_count = 10 if max(data.size) <= 64 else 3
        charts = [make_gallery([("Before", before[:image_count]), ("After", after[:image_count])])]
    else:
        changes = np.nan_to_num(np.abs(denoised - data.cells)).mean(0)
        row_indices = (
            sample_row_indices(len(data), 600)
            if data.timestamps is None
            else _get_window_indices(data, len(data) // 2)
        )
        for index in [
            index for index in np.argsort(-changes)[:_MAX_CHARTS].tolist() if changes[index]
        ]:
            old, new = (
                _decode_column(data, index, cells[row_indices, index]).to_numpy()
                for cells in (data.cells, denoised)
            )
            if data.timestamps is None:
                charts.append(
                    make_change_chart(
                        data.get_column_name(index), old[~np.isnan(old)], new[~np.isnan(old)]
                    )
                )
            else:
                charts.append(
                    make_time_series_chart(
                        data.get_column_name(index),
                        data.timestamps[row_indices],
                        {"Before": old, "After": new},
                    )
                )
    text = "The squared error that is left, as a share of the noise's."
    return [
        *[Section("Before and after", charts=charts)] * bool(charts),
        *make_baseline_sections(evaluation, text),
    ]


def make_anomaly_sections(
    data: Rows | ImageCollection,
    table: pd.DataFrame,
    events: pd.DataFrame | None,
    threshold: float,
    evaluation: Evaluation,
    image_pairs: Array | None,
    displayed_columns: list[str],
) -> list[Section]:
    """Return the sections of the anomaly report.

    `table` has only the added columns. Of the input's columns, only `displayed_columns` are listed.
    `image_pairs` has the highest-scoring images and their reconstructions.
    """
    summary = f"{table['anomaly'].sum():,} of {len(table):,} are flagged."
    top_rows = table.iloc[np.argsort(-table["score"].to_numpy())[:_MAX_LISTED_ROWS]]
    if isinstance(data, ImageCollection):
        assert image_pairs is not None
        chart = make_gallery(
            [("Seen", list(image_pairs[0])), ("Expected", list(image_pairs[1]))],
            describe_images(data, displayed_columns).iloc[top_rows.index, 0].astype(str).tolist(),
        )
        top_section = Section("The oddest pictures", summary, [chart])
    elif events is None:
        top_rows = top_rows[top_rows["anomaly"]]
        findings = pd.DataFrame(
            {"Score": top_rows["score"].map("{:.2f}".format), "Why": top_rows["why"]}
        )
        listing = _list_rows(data, top_rows.index.to_numpy(), displayed_columns, findings)
        top_section = Section("The oddest rows", summary, rows=listing)
    else:
        event_ids = table["event"].fillna(0).to_numpy(int)[data.order]
        charts = [
            _make_event_chart(data, event_ids == event, reason)
            for event, reason in events[["event", "why"]].head(4).to_numpy()
        ]
        findings = events.assign(score=events["score"].map("{:.2f}".format)).head(_MAX_LISTED_ROWS)
        first_rows = data.order[[(event_ids == event).argmax() for event in findings["event"]]]
        top_section = Section(
            "The oddest events",
            f"{summary} They make {len(events):,} events.",
            charts,
            rows=_list_rows(data, first_rows, displayed_columns, findings),
        )
    histogram_section = Section(
        "All scores",
        "A usual example scores about 1.",
        [make_distribution_chart("Score", {"All": table["score"]}, threshold)],
    )
    text = "AUROC is the chance that an anomaly scores higher than a usual example."
    return [top_section, histogram_section, *make_baseline_sections(evaluation, text)]


def make_balance_sections(
    rows: Rows, added: Channels, label: int, evaluation: Evaluation
) -> list[Section]:
    text = "Each remedy was applied to the training folds alone, and scored on real rows."
    if not len(added):
        return make_baseline_sections(evaluation, text)
    code = np.bincount(added[:, label].astype(int)).argmax()
    groups = {
        name: cells[cells[:, label] == code][:20_000]
        for name, cells in (("Real", rows.cells), ("New", added))
    }
    column_indices = [
        index
        for index in range(added.shape[1])
        if index != label and rows.schema.numeric[index] | (groups["Real"][:, index] >= 0).any()
    ]
    charts = [
        make_distribution_chart(
            rows.get_column_name(index),
            {
                name: _decode_known_cells(rows, index, cells[:, index])
                for name, cells in groups.items()
            },
        )
        for index in column_indices[: 2 * _MAX_CHARTS]
        if np.isfinite(groups["Real"][:, index]).any()
    ]
    title = f"New rows of the class {rows.schema.encodings[label].spellings[code]}"
    return [*make_baseline_sections(evaluation, text), Section(title, charts=charts)]


def _list_rows(
    rows: Rows, indices: Integers, displayed_columns: list[str], findings: pd.DataFrame
) -> pd.DataFrame:
    """Return the row number and `displayed_columns` of the rows `indices`, then `findings`."""
    cells = rows.table.frame[displayed_columns].iloc[indices].rename_axis("Row")
    parts = [cells.reset_index(allow_duplicates=True), findings.reset_index(drop=True)]
    return pd.concat(parts, axis=1).astype(str)


def _decode_known_cells(rows: Rows, column_index: int, cells: Channels) -> pd.Series:
    known = cells[cells >= (-np.inf if rows.schema.numeric[column_index] else 0)]
    return _decode_column(rows, column_index, known[sample_row_indices(len(known), 20_000)])


def _make_event_chart(rows: Rows, is_in_event: Flags, reason: str) -> Chart:
    assert rows.timestamps is not None
    names, (first, last) = rows.schema.names, np.flatnonzero(is_in_event)[[0, -1]]
    matches = [
        index for index in range(len(names)) if reason.startswith(f"{rows.get_column_name(index)} ")
    ]
    index = max(matches, key=lambda index: len(names[index]), default=0)
    window, cells = _get_window_indices(rows, int(first)), rows.cells[:, index]
    values = (
        _decode_column(rows, index, cells[window]).to_numpy()
        if rows.schema.numeric[index]
        else cells[window]
    )
    return make_time_series_chart(
        reason,
        rows.timestamps[window],
        {names[index]: values},
        (window >= first) & (window <= last),
    )


def _get_window_indices(rows: Rows, centre_index: int) -> Integers:
    assert rows.series is not None
    window = np.arange(
        max(0, centre_index - _CHART_WINDOW_ROWS // 2),
        min(len(rows), centre_index + _CHART_WINDOW_ROWS // 2),
    )
    return np.asarray(window[rows.series[window] == rows.series[centre_index]])


def _decode_column(rows: Rows, column_index: int, cells: Channels) -> pd.Series:
    return pd.Series(rows.schema.encodings[column_index].decode(cells, bounded=False))
