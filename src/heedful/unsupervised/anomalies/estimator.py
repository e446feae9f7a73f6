"""The estimator behind `heedful anomalies`."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.base import OutlierMixin
from torch import nn

from heedful.base.evaluation import Evaluation
from heedful.base.trainer import Trainer, sample_row_indices
from heedful.data.images.image_arrays import ImageCollection
from heedful.data.ragged import Floats, Integers
from heedful.data.rows.dataset import Rows, Schema
from heedful.data.rows.rewriting import append_columns, convert_to_input_type
from heedful.data.rows.scaling import MAX_CELL
from heedful.data.tables.columns import Channels
from heedful.data.tables.table import Names, Table
from heedful.errors import OptionError
from heedful.nn.columns import OneHotEncoding
from heedful.nn.models.autoencoder import Autoencoder
from heedful.report.page import Page
from heedful.unsupervised.anomalies import events
from heedful.unsupervised.anomalies.evaluation import (
    evaluate_labelled_anomalies,
    evaluate_synthetic_anomalies,
    read_labels,
)
from heedful.unsupervised.anomalies.reasons import explain_anomalies
from heedful.unsupervised.anomalies.scoring import AnomalyScorer, RobustAutoencoderTrainer
from heedful.unsupervised.base import autoencoding
from heedful.unsupervised.base.autoencoding import VectorDataset
from heedful.unsupervised.base.estimator import Data, UnsupervisedEstimator
from heedful.unsupervised.base.output_columns import choose_column_names
from heedful.unsupervised.base.shown_columns import resolve_displayed_columns

_MIN_THRESHOLD = 1.5
_COMMON_FRACTION, _MIN_COMMON_COUNT = 0.05, 5  # of the rows, for equal rows to be no anomaly
_CALIBRATION_SAMPLE_SIZE = 50_000


class DetectionResult(NamedTuple):
    table: pd.DataFrame  # the input, with `score`, `anomaly`, `why` and for a log `event`
    events: pd.DataFrame | None

    @property
    def flagged_count(self) -> int:
        """The added flags are the last boolean column, whatever their name."""
        return int(self.table.select_dtypes(bool).iloc[:, -1].sum())


@dataclass(kw_only=True, eq=False, repr=False)
class AnomalyDetector(OutlierMixin, UnsupervisedEstimator):  # type: ignore[misc]
    """Detects anomalous rows or images with an autoencoder. See docs/anomalies.md.

    `contamination` is the fraction of the training data to flag. If it is None, the threshold is
    derived from the quartiles of the training scores.
    """

    contamination: float | None = None
    time_column: Names = None
    id_column: Names = None
    date_order: str | None = None

    MAX_IMAGE_SIDE: ClassVar[int | None] = 2 * autoencoding.MAX_SIDE_LENGTH

    def score_samples(self, data: Any) -> Floats:
        """Return the negated `score` of `detect`, so that higher is more normal."""
        prepared = self._prepare_for_inference(data)
        scores = self._make_vectors(prepared).apply(self.module_).double().numpy()
        return -(prepared.restore_order(scores) if isinstance(prepared, Rows) else scores)

    def decision_function(self, data: Any) -> Floats:
        """Return `score_samples` minus `offset_`, which is negative for an anomaly."""
        return self.score_samples(data) - self.offset_

    def predict(self, data: Any) -> Integers:
        """Return -1 for each anomaly, and 1 for each other sample."""
        return np.where(self.decision_function(data) < 0, -1, 1)

    def detect(self, data: Any) -> Any:
        """Return the table with `score`, `anomaly` and `why`, or one row for each image."""
        prepared = self._prepare_for_inference(data, check_shift=False)
        table = self.find(prepared).table
        is_frame_input = isinstance(prepared, Rows) and not isinstance(prepared.given, np.ndarray)
        return convert_to_input_type(prepared, table) if is_frame_input else table

    def events(self, data: Any) -> pd.DataFrame:
        """Return the runs of anomalies in a time series, by descending total score."""
        if (table := self.find(data).events) is None:
            raise OptionError("Events are for logs. Train with a --time-column.")
        return table

    def find(self, data: Any) -> DetectionResult:
        """Return the output of the command. Cells that were read from a file stay text."""
        prepared = self._prepare_for_inference(data)
        added, event_frame = self._compute_output_columns(prepared)
        frame = prepared.table() if isinstance(prepared, ImageCollection) else prepared.table.frame
        names = choose_column_names(frame, added)
        table = append_columns(frame, {names[name]: values for name, values in added.items()})
        return DetectionResult(table, event_frame)

    def _read_rows(self, table: Table, schema: Schema | None, plain: bool) -> Rows:
        """A single 9999 is an anomaly to report, whether or not it is a missing-value code."""
        return super()._read_rows(replace(table, keeps_outliers=True), schema, plain)

    def _compute_output_columns(self, prepared: Data) -> tuple[dict[str, Any], pd.DataFrame | None]:
        """Return the columns to add, in the input's order, and the events of a time series."""
        vectors = self._make_vectors(prepared)
        scores = vectors.apply(self.module_).numpy()
        added: dict[str, Any] = {"score": scores, "anomaly": scores.astype(float) > -self.offset_}
        if isinstance(prepared, ImageCollection):
            return added, None
        explanations = explain_anomalies(
            prepared, vectors, self.module_, added["anomaly"], self._learned["motion"]
        )
        added["why"], event_frame = explanations.array, None
        if prepared.series is not None:
            event_ids = events.assign_event_ids(prepared, added["anomaly"])
            event_frame = events.make_event_table(prepared, event_ids, scores, explanations)
            added["event"] = pd.arrays.IntegerArray(event_ids, event_ids == 0)
        return {name: prepared.restore_order(values) for name, values in added.items()}, event_frame

    def check(self, data: Data, labels: Any = None, show: Names = None) -> None:
        """Raise the errors that `detect` and `evaluate` would raise. Works before fitting."""
        self._validate_contamination()
        resolve_displayed_columns(data, show)
        if labels is not None:
            read_labels(data, labels)

    def evaluate(self, data: Any, labels: Any = None) -> Evaluation:
        """Evaluate against `labels` (values or a column name), or on synthetic anomalies."""
        if labels is None:
            return super().evaluate(data)
        prepared = self._prepare_for_inference(data)
        return evaluate_labelled_anomalies(
            self._make_vectors(prepared), self.module_, read_labels(prepared, labels)
        )

    def report(self, data: Any, labels: Any = None, show: Names = None) -> Page:
        """Return a report of the highest-scoring rows, events or images.

        `show` names the input columns to list.
        """
        from heedful.unsupervised.base.reporting import make_anomaly_sections

        prepared, evaluation = self._prepare_for_inference(data), self.evaluate(data, labels)
        (added, event_frame), displayed_columns, image_pairs = (
            self._compute_output_columns(prepared),
            resolve_displayed_columns(prepared, show),
            None,
        )
        if isinstance(prepared, Rows) and event_frame is not None:
            ids = prepared.schema.ids
            displayed_columns = list(
                dict.fromkeys([*(ids if self.id_column else ()), *displayed_columns])
            )
            event_frame = event_frame.iloc[:, len(ids) :]
        if isinstance(prepared, ImageCollection):
            vectors, top_indices = (
                self._make_vectors(prepared),
                np.argsort(-added["score"])[:12],
            )
            pairs = vectors.apply(
                lambda x: torch.stack([x, self.module_.reconstruct(x)], 1), top_indices
            )
            image_pairs = (
                pairs.unflatten(2, self._learned["picture"]).permute(1, 0, 3, 4, 2).numpy()
            )
        sections = make_anomaly_sections(
            prepared,
            pd.DataFrame(added),
            event_frame,
            -self.offset_,
            evaluation,
            image_pairs,
            displayed_columns,
        )
        return self._make_page("Anomalies", prepared, evaluation, sections)

    def describe(self) -> str:
        architecture = autoencoding.describe_autoencoder(self._learned)
        return f"Scores over {-self.offset_:.2f} are flagged. {architecture}"

    @property
    def offset_(self) -> float:
        """The `score_samples` below which a row is flagged."""
        self._fitted_module()
        if (contamination := self._validate_contamination()) is None:
            return -float(self._learned["fence"])
        fractions, scores = self._learned["tail"]
        return -float(np.interp(contamination, fractions, scores))

    def _validate_contamination(self) -> float | None:
        contamination = self.contamination
        if contamination is not None and not (
            isinstance(contamination, Real) and 0 < contamination <= 0.5
        ):
            raise OptionError(f"--share must be above 0 and at most 0.5, not {contamination!r}.")
        return contamination

    def _make_config(self, data: Data) -> dict[str, Any]:
        self._validate_contamination()
        if isinstance(data, ImageCollection):
            return {"size": 16, "width": 128} | autoencoding.make_image_config(data)
        motion_statistics = [] if data.series is None else events.add_motion_features(data, None)[1]
        channel_count = data.schema.width + 2 * len(motion_statistics)
        return {
            "size": int(np.clip(channel_count // 2, 1, 8)),
            "width": 64,
            "motion": motion_statistics,
        }

    def _build_module(self) -> nn.Module:
        config, encoding = self._learned, self._make_encoding() if self.schema_ else None
        input_size = encoding.columns.width if encoding else int(np.prod(config["picture"]))
        return AnomalyScorer(
            Autoencoder(input_size, config["size"], config["width"], config.get("picture")),
            encoding,
        )

    def _make_encoding(self) -> OneHotEncoding:
        return autoencoding.make_one_hot_encoding(self._schema, 2 * len(self._learned["motion"]))

    def _train_module(self, data: Data, trainer: Trainer, is_warm_start: bool) -> None:
        vectors, split = self._make_vectors(data), trainer.get_split(data)
        training, autoencoder_trainer = (
            np.union1d(*split[:2]),
            RobustAutoencoderTrainer(self.module_, vectors, trainer),
        )
        if not is_warm_start:
            autoencoder_trainer.initialize(training)
        autoencoder_trainer.train(training)
        try:
            self.module_.calibrate(
                vectors, training[sample_row_indices(len(training), _CALIBRATION_SAMPLE_SIZE)]
            )
            self.evaluation_ = evaluate_synthetic_anomalies(
                vectors, self.module_, training, split.test
            )
            self._remember(self._compute_residual_errors(vectors, split.test))
            autoencoder_trainer.refit(len(split.test) / len(data))
        finally:  # also after Ctrl-C, as prediction needs a threshold
            self._calibrate_threshold(vectors)

    def _calibrate_threshold(self, vectors: VectorDataset) -> None:
        self.module_.calibrate(
            vectors, indices := sample_row_indices(vectors.count, _CALIBRATION_SAMPLE_SIZE)
        )
        scores = vectors.apply(self.module_, indices).double().numpy()
        fractions = np.union1d(np.geomspace(1e-5, 0.01, 50), np.arange(1, 101) / 200)
        self._learned["tail"] = [fractions.tolist(), np.quantile(scores, 1 - fractions).tolist()]
        lower, upper = np.quantile(scores, [0.25, 0.75])
        iqr_multiple = 2 if vectors.is_pixels else 4  # a sum over many pixels has a shorter tail
        fence = max(_MIN_THRESHOLD, float(upper + iqr_multiple * (upper - lower)))
        if self.schema_ and not self.schema_.numeric.any():  # scores tie, so quartiles may be equal
            distinct, counts = np.unique(scores.round(3), return_counts=True)
            common = distinct[counts >= max(_COMMON_FRACTION * len(scores), _MIN_COMMON_COUNT)]
            fence = float(np.max(common + 0.01, initial=fence))
        self._learned["fence"] = fence

    def _evaluate_samples(self, data: Data) -> Evaluation:
        rows = np.random.default_rng(0).permutation(len(data))
        test_count = min(len(data) // 2, 2000)
        return evaluate_synthetic_anomalies(
            self._make_vectors(data), self.module_, rows[test_count:], rows[:test_count]
        )

    def _compute_sample_errors(self, data: Data) -> Floats:
        return self._compute_residual_errors(
            self._make_vectors(data), sample_row_indices(len(data), 500)
        )

    def _compute_residual_errors(self, vectors: VectorDataset, rows: Integers) -> Floats:
        return (
            vectors.apply(lambda x: self.module_.compute_score_terms(x).residual.sum(1), rows)
            .double()
            .numpy()
        )

    def _make_vectors(self, data: Data) -> VectorDataset:
        if isinstance(data, ImageCollection):
            return autoencoding.vectorize_images(data, self._learned["picture"], self._device)
        motion_statistics = self._learned["motion"]
        cells: Channels = (
            events.add_motion_features(data, motion_statistics)[0]
            if motion_statistics
            else data.cells
        )
        return autoencoding.vectorize_cells(
            _mark_infinite_cells(data, cells), self._make_encoding(), self._device
        )


def _mark_infinite_cells(rows: Rows, cells: Channels) -> Channels:
    """Return `cells` with the largest value for each infinite cell, which is read as NaN."""
    marked, is_missing = cells, np.isnan(rows.cells) & rows.schema.numeric
    for index in np.flatnonzero(is_missing.any(0)).tolist():
        name, missing = rows.get_column_name(index), np.flatnonzero(is_missing[:, index])
        frame = rows.table.frame[[name]].iloc[rows.order[missing]]  # only these are parsed again
        table = replace(rows.table, frame=frame, notes=[]).with_missing_values("none")
        if (signs := table.get_infinite_signs(name)).any():
            marked = cells.copy() if marked is cells else marked
            marked[missing[signs != 0], index] = MAX_CELL * signs[signs != 0]
    return marked
