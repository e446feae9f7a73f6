"""The estimator behind `heedful regress`."""

from __future__ import annotations  # `inspect.signature` cannot resolve the lazy imports

from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from heedful.base.estimator import emit_warnings, validate_integer
from heedful.base.evaluation import UNSCORED, Evaluation
from heedful.base.verdict import format_count
from heedful.data.io.reader import read_table
from heedful.data.io.writer import match_frame_type
from heedful.data.ragged import Flags, Integers
from heedful.data.records.layout import Layout, SeriesOptions
from heedful.data.tables.columns import (
    describe_unseen_values,
    describe_unused_columns,
    find_target_leaks,
)
from heedful.data.tables.table import Names, format_list
from heedful.engine.budget import Budget
from heedful.engine.device import choose_hardware, use_seed
from heedful.errors import DataError, OptionError
from heedful.series.base.estimator import SeriesEstimator, check_column_collisions
from heedful.series.base.interrupts import record_interrupt
from heedful.series.base.novelty import Hashes, hash_rows
from heedful.series.base.quantiles import (
    format_quantile_name,
    get_network_levels,
    get_quantile_columns,
    validate_quantiles,
)
from heedful.series.base.splits import compute_typical_length
from heedful.series.base.stored_data import describe_stored_data
from heedful.series.data.panel import restore_tuples
from heedful.series.data.regression_dataset import RegressionDataset, read_regression_dataset
from heedful.series.regress.evaluation import (
    MEAN,
    describe_trees_at_training,
    score_held_out,
    score_predictions,
)
from heedful.series.regress.inputs import RegressionInputs, RegressionPrediction
from heedful.series.regress.network import RegressionConfig, RegressionNetwork
from heedful.series.regress.trainer import (
    RegressionSplit,
    RegressionTrainer,
    predict_standardised,
)

if TYPE_CHECKING:  # imported on use, as Matplotlib is slow to load
    from heedful.base.explain.explanation import Explanation
    from heedful.report.page import Page

_DEFAULT_WINDOW, _MAX_WINDOW = 128, 100_000


@dataclass(eq=False, repr=False)
class SeriesRegressor(SeriesEstimator):
    """Predicts `target` at a row from the other columns of that row and those before it.

    Rows whose target is blank are predicted, and not trained on. docs/regress.md has the options.

    Attributes:
        evaluation_: the score on held-out rows against the baselines, and its verdict.
        history_: the losses during training.
        module_: the torch network.
        layout_: the columns that were found.
    """

    target: str | None = None
    _: KW_ONLY
    features: Names = None
    window: int | None = None
    at: str = "each"
    quantiles: Sequence[float] = (0.1, 0.9)

    if TYPE_CHECKING:  # fitted attributes, so neither dataclass fields nor options

        def __post_init__(self) -> None:
            self.module_: RegressionNetwork
            self.layout_: Layout
            self._inputs: RegressionInputs
            self._series_signatures: list[int]  # the signature of the last record of each series
            self._row_hashes: Hashes  # of every record, unless their times tell which are new

    def fit(self, data: Any, y: None = None) -> Self:
        """Train, calibrate, score on held-out rows, then refit on all rows."""
        budget, hardware = Budget(self.budget), choose_hardware(self.device, self.precision)
        is_warm_start, seed = self.warm_start and self.__sklearn_is_fitted__(), self._resolve_seed()
        quantiles = (
            self._requested_quantiles if is_warm_start else validate_quantiles(self.quantiles)
        )
        readings = self._read_dataset(data, self.layout_ if is_warm_start else None)
        records, labelled = readings.records, self._find_labelled_rows(readings)
        rows = RegressionSplit.from_labelled_rows(
            labelled, records.groups, records.times.values, seed
        )
        if is_warm_start:
            inputs, is_new = self._inputs, self._flag_new_rows(readings)
            rows = rows._replace(
                training=np.union1d(rows.training, rows.test[~is_new[rows.test]]),
                test=rows.test[is_new[rows.test]],
            )
        else:
            window = self._resolve_window(readings, labelled)
            inputs = RegressionInputs.fit(readings, rows.training, window, rows.by_series)
        if leaking_columns := find_target_leaks(
            inputs.encodings, inputs.encode_channels(readings), readings.target
        ):
            emit_warnings(
                [
                    f"The target is all but given by {format_list(leaking_columns)}. "
                    "Use --ignore on a leak."
                ]
            )
        emit_warnings(describe_unused_columns(readings.layout.past, inputs.widths))
        histories, target = inputs.build_histories(readings), inputs.standardise_target(readings)
        _, spans, channels = histories.make_batch(rows.training[:1]).shape
        shape = RegressionConfig(
            spans=spans, channels=channels, levels=get_network_levels(quantiles)
        )

        with use_seed(seed, hardware.device):
            network = RegressionNetwork(shape)
            if is_warm_start:
                network.load_state_dict(dict(self.module_.named_parameters()), strict=False)
            trainer = RegressionTrainer(
                network,
                histories,
                target,
                rows,
                hardware=hardware,
                seed=seed,
                progress=self.progress,
            )
            history = trainer.fit(budget)
            self.evaluation_ = Evaluation(UNSCORED)
            self._store_history(history)
            self._record_training_rows(readings, labelled, inputs.runs, is_warm_start)
            self.layout_, self._inputs, self._requested_quantiles = (
                readings.layout,
                inputs.drop_violated_bounds(readings),
                quantiles,
            )
            self._trained_on, self._fingerprint = readings.describe(), readings.fingerprint()
            self.module_ = network
            with record_interrupt(history):
                self.evaluation_ = score_held_out(trainer, inputs, readings, budget)
            if history.interrupted or trainer.refit(history, budget).interrupted:
                raise KeyboardInterrupt
        return self

    def predict(self, data: Any) -> Any:
        """Return a row for each row of `data`, in order, or with `at="end"` for each
        series' last.
        """
        self._fitted_module()
        readings = self.prepare(data)
        emit_warnings(describe_unseen_values(self._inputs.encodings, readings.records.inputs))
        selected = (
            np.isin(readings.order, readings.ends) if self._predicts_at_end() else slice(None)
        )
        predicted = self._predict_rows(readings, readings.order[selected])
        columns = {"prediction": predicted.mean} | get_quantile_columns(
            predicted.quantiles, self._requested_quantiles
        )
        return match_frame_type(
            data, readings.labels[selected].reset_index(drop=True).assign(**columns)
        )

    def evaluate(self, data: Any) -> Evaluation:
        """Score the labelled rows that are new to the model, or return the evaluation from
        training.
        """
        readings = self.prepare(data)
        if readings.fingerprint() == self._fingerprint:
            return self.evaluation_
        rows = self._find_labelled_rows(readings)
        if not len(rows := rows[self._flag_new_rows(readings)[rows]]):
            return self.evaluation_.renewed(None)
        predicted, levels = self._predict_rows(readings, rows), self.module_.shape.levels
        evaluation = score_predictions(
            readings,
            rows,
            predicted,
            levels,
            {MEAN: self._inputs.centre},
            format_count(len(rows), "row"),
        )
        return self.evaluation_.renewed(
            evaluation.adding(describe_trees_at_training(self.evaluation_))
        )

    def explain(self, data: Any) -> Explanation:
        """Return the columns and the spans of the window, ranked by the effect of masking them."""
        from heedful.series.regress.reporting import explain_regression

        self._fitted_module()
        readings = self.prepare(data)
        rows = readings.ends if self._predicts_at_end() else readings.order
        return explain_regression(self.module_, self._inputs, readings, rows)

    def report(self, data: Any) -> Page:
        """Return an offline page of the predictions, scores and explanation, to `.save()`."""
        from heedful.series.regress.reporting import build_regression_page

        self._fitted_module()
        readings = self.prepare(data)
        return build_regression_page(
            readings,
            self._predict_rows,
            self.module_.shape.levels,
            self.evaluate(readings),
            self.explain(readings),
            [self.describe()],
        )

    def prepare(self, data: Any, like: RegressionDataset | None = None) -> RegressionDataset:
        """Read and validate `data` once for several calls, with the layout of `like` or
        of `fit`.
        """
        fitted = self.layout_ if self.__sklearn_is_fitted__() else None
        return self._read_dataset(data, like.layout if like else fitted)

    def describe(self) -> str:
        self._fitted_module()
        return (
            f"Looks at each row and up to {format_count(self._inputs.window - 1, 'row')} before it."
        )

    def _read_dataset(self, data: Any, fitted: Layout | None) -> RegressionDataset:
        if isinstance(data, RegressionDataset):
            return data
        self._predicts_at_end()
        table = read_table(data, missing_values=self.missing_values)
        readings = read_regression_dataset(
            table, SeriesOptions.from_estimator(self), self.features, fitted
        )
        output_columns = {
            "prediction",
            *map(format_quantile_name, validate_quantiles(self.quantiles)),
        }
        check_column_collisions(output_columns, readings.labels.columns)
        if fitted and fitted.time.keys() != readings.layout.time.keys():
            raise DataError(
                f"The model needs its rows ordered by {fitted.time_description}, as in training."
            )
        emit_warnings(readings.notes)
        return readings

    def _predict_rows(self, readings: RegressionDataset, rows: Integers) -> RegressionPrediction:
        self._fitted_module().to(choose_hardware(self.device).device)
        return self._inputs.restore_units(
            predict_standardised(self.module_, self._inputs.build_histories(readings), rows)
        )

    def _predicts_at_end(self) -> bool:
        if self.at not in ("each", "end"):
            raise OptionError(f"--at must be each or end, not {self.at!r}.")
        return self.at == "end"

    def _find_labelled_rows(self, readings: RegressionDataset) -> Integers:
        """Return the rows with a target. With `at="end"`, a per-series target goes to
        its last row.
        """
        target, ends = readings.target, readings.ends
        by_series = pd.Series(target).groupby(readings.records.groups)
        if self._predicts_at_end() and (by_series.nunique() <= 1).all():
            target[ends] = by_series.first()
            return ends[~np.isnan(target[ends])]
        return np.flatnonzero(~np.isnan(target))

    def _resolve_window(self, readings: RegressionDataset, labelled: Integers) -> int:
        if self.window is not None:
            return validate_integer(self.window, "--window", 1, _MAX_WINDOW)
        length = compute_typical_length(np.diff(readings.ends, prepend=-1))
        if np.isin(labelled, readings.ends).all():
            return min(length, _MAX_WINDOW)
        return min(_DEFAULT_WINDOW, length if len(readings.ends) > 1 else max(1, length // 10))

    def _record_training_rows(
        self,
        readings: RegressionDataset,
        labelled: Integers,
        has_many_series: bool,
        is_warm_start: bool,
    ) -> None:
        """Store what `_flag_new_rows` needs. A warm start adds to the stored values."""
        timestamps = readings.records.times.values[labelled]
        signatures = readings.hash_records()[readings.ends].tolist()
        hashes = (
            hash_rows(readings)
            if has_many_series or not readings.layout.time
            else np.zeros(0, np.int32)
        )
        if is_warm_start:
            timestamps, signatures = (
                np.append(timestamps, self._last_timestamp),
                signatures + self._series_signatures,
            )
            hashes = np.append(hashes, self._row_hashes)
        self._last_timestamp = timestamps.max(keepdims=True)
        self._series_signatures, self._row_hashes = sorted(set(signatures)), np.unique(hashes)

    def _flag_new_rows(self, readings: RegressionDataset) -> Flags:
        """Flag records that are later than the training data or in a new series, and not
        duplicates.
        """
        is_new = readings.records.times.values > self._last_timestamp
        if not (self._inputs.runs or len(self._row_hashes)):
            return np.asarray(is_new)
        is_copy = np.isin(hash_rows(readings), self._row_hashes)
        if not self._inputs.runs:  # there are no times, so only the contents tell
            return ~is_copy
        groups = readings.records.groups
        has_known_end = (
            np.bincount(groups, np.isin(readings.hash_records(), self._series_signatures)) > 0
        )
        is_known = has_known_end | (2 * np.bincount(groups, is_copy) > np.bincount(groups))
        return np.asarray((is_new | ~is_known[groups]) & ~is_copy)

    def _get_summary(self) -> dict[str, str]:
        hashed = "each row" if len(self._row_hashes) else "the last row of each series"
        extras = ["the target's mean, spread and bounds", f"a hash of {hashed}"]
        stored = describe_stored_data(self._inputs.encodings, extras)
        return super()._get_summary() | {"stored data": stored}

    def _get_state(self) -> dict[str, Any]:
        return super()._get_state() | {
            "shape": asdict(self.module_.shape),
            "layout": asdict(self.layout_),
            "inputs": asdict(self._inputs),
            "seen": self._series_signatures,
            "row_hashes": self._row_hashes,
        }

    def _set_state(self, state: dict[str, Any]) -> None:
        super()._set_state(state)
        self.module_ = RegressionNetwork(RegressionConfig(**restore_tuples(state["shape"])))
        self.layout_ = Layout(**restore_tuples(state["layout"]))
        self._inputs = RegressionInputs.from_dict(state["inputs"])
        self._series_signatures = state["seen"]
        self._row_hashes = state.get("row_hashes", np.zeros(0, np.int32))
