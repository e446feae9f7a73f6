"""The estimator behind `heedful balance`."""

from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from torch import nn

from heedful.base.estimator import emit_warnings, validate_integer
from heedful.base.evaluation import Evaluation
from heedful.base.trainer import Trainer, compute_data_fingerprint
from heedful.data.ragged import Integers
from heedful.data.records.layout import SeriesOptions
from heedful.data.rows.classes import check_label, join_label_column, split_label_column
from heedful.data.rows.dataset import Rows, Schema, read_rows
from heedful.data.rows.rewriting import (
    append_columns,
    append_rows,
    convert_to_input_type,
    replace_cells,
)
from heedful.data.tables.columns import Channels
from heedful.data.tables.table import Table, format_list
from heedful.engine.budget import Budget
from heedful.engine.device import choose_hardware, use_seed
from heedful.errors import DataError, OptionError
from heedful.report.page import Page
from heedful.unsupervised.balance.evaluation import cross_validate_remedies
from heedful.unsupervised.balance.generation import NewRows, generate_rows, train_class_balanced
from heedful.unsupervised.base import rbm_training
from heedful.unsupervised.base.estimator import UnsupervisedEstimator
from heedful.unsupervised.base.output_columns import choose_column_names

SYNTHETIC_COLUMN = "synthetic"
_TRAINING_FRACTION = 0.6  # of the budget, for all the RBMs. The classifiers take the rest


@dataclass(eq=False, repr=False)
class Balancer(UnsupervisedEstimator):
    """Oversamples rare classes with rows from an RBM. See docs/balance.md.

    The classes are in the column `label`, or are passed as `y`.
    """

    label: str | None = None
    _: KW_ONLY
    ratio: float = 1.0
    folds: int = 3

    _ACCEPTS_IMAGES: ClassVar[bool] = False

    def fit(self, data: Any, y: Any = None) -> Self:
        return super().fit(data if y is None else join_label_column(data, y))

    def fit_resample(self, data: Any, y: Any) -> tuple[Any, Any]:
        """Fit, and return the features and labels with the synthetic rows appended."""
        frame = join_label_column(data, y)
        return split_label_column(self.fit(frame).resample(frame).iloc[:, :-1], data, y)

    def resample(self, data: Any) -> Any:
        """Return the table with new rows appended, and marked in the column `synthetic`."""
        rows = self._prepare_for_inference(data)
        return convert_to_input_type(rows, self.balanced(rows))

    def balanced(self, data: Any) -> pd.DataFrame:
        """Return the output of the command. Cells that were read from a file stay text."""
        rows = self._prepare_for_inference(data)
        added, sources, _ = self._generate_new_rows(rows)
        if len(added) and rows.schema.left_out:
            emit_warnings([f"The new rows are blank in {format_list(rows.schema.left_out)}."])
        extended, is_new = append_rows(rows, added), np.arange(len(rows) + len(added)) >= len(rows)
        is_changed = np.broadcast_to(is_new[:, None], extended.cells.shape)
        frame = replace_cells(extended, extended.cells, is_changed, bounded=False)
        _copy_censored_cells(rows, frame, sources)
        return append_columns(
            frame,
            {choose_column_names(rows.table.frame, [SYNTHETIC_COLUMN])[SYNTHETIC_COLUMN]: is_new},
        )

    def evaluate(self, data: Any) -> Evaluation:
        """Return the verdict of fitting. Another cross-validation would not test this model."""
        if (
            compute_data_fingerprint(self._prepare_for_inference(data, check_shift=False))
            == self._learned["fingerprint"]
        ):
            return self.evaluation_
        return self.evaluation_.prefaced("On the data that it was trained on:")

    def check(self, rows: Rows) -> None:
        """Raise the errors that `balanced` would raise. Works before fitting."""
        if not (isinstance(self.ratio, Real) and 0 < self.ratio <= 1):
            raise OptionError(f"--ratio must be above 0 and at most 1, not {self.ratio!r}.")
        if validate_integer(self.folds, "--folds", 0, 20) == 1:
            raise OptionError("--folds must be 2 or more, or 0 for no verdict.")
        if (rows.cells[:, self._get_label_index(rows)] < 0).any():
            raise DataError(f"{rows.source} has a class that the model does not know.")

    def report(self, data: Any) -> Page:
        """Return a report of the cross-validation, and of the synthetic and real rows."""
        from heedful.unsupervised.base.reporting import make_balance_sections

        rows, evaluation = self._prepare_for_inference(data), self.evaluate(data)
        added = self._generate_new_rows(rows).cells.astype(np.float32)
        sections = make_balance_sections(rows, added, self._get_label_index(rows), evaluation)
        return self._make_page("Balanced classes", rows, evaluation, sections)

    def describe(self) -> str:
        self._fitted_module()
        return f"An RBM with {self._learned['size']} hidden units, sampled with the label fixed."

    def _read_rows(self, table: Table, schema: Schema | None, is_array: bool) -> Rows:
        name = check_label(table, self.label, self.case_sensitive)
        kinds = self._get_kinds()
        rows = read_rows(
            table, SeriesOptions.from_estimator(self), schema, is_array, label=name, kinds=kinds
        )
        if len(rows.schema.encodings) < 2:
            raise DataError(f"{table.source} has no numbers or categories beside the label.")
        return rows

    def _get_label_index(self, rows: Rows) -> int:
        return rows.schema.names.index(rows.schema.label)

    def _make_config(self, data: Any) -> dict[str, Any]:
        return {"size": rbm_training.get_default_hidden_units(len(data), data.schema.width)}

    def _build_module(self) -> nn.Module:
        return rbm_training.build_tabular_rbm(self._schema, self._learned["size"])

    def _select_training_cells(self, data: Rows, trainer: Trainer) -> None:
        """The model is trained on all rows. Each fold fits its own scales."""

    def _train_module(self, data: Rows, trainer: Trainer, is_warm_start: bool) -> None:
        self.check(data)
        fraction = _TRAINING_FRACTION / (self.folds + 1) if self.folds else 1
        seconds = trainer.budget.allocate_seconds(fraction)
        main_trainer = replace(trainer, budget=trainer.budget.allocate_budget(fraction))
        train_class_balanced(
            self.module_, data.cells, self._get_label_index(data), main_trainer, is_warm_start
        )
        trainer.history = main_trainer.history
        if not trainer.history.interrupted:
            self.evaluation_ = self._evaluate_samples(data, trainer.budget, seconds)

    def _evaluate_samples(
        self, data: Rows, budget: Budget | None = None, fold_seconds: float | None = None
    ) -> Evaluation:
        if not self.folds:
            return Evaluation("No verdict: no cross-validation was asked for.")
        label, seed, hardware = (
            self._get_label_index(data),
            self._resolve_seed(),
            choose_hardware(self.device),
        )

        def generate_fold_rows(rows: Rows, ratio: float) -> Channels:
            fold_budget = None if fold_seconds is None else f"{fold_seconds + 0.001:.3f}"
            trainer = Trainer(hardware, Budget(fold_budget), seed, self.progress)
            with use_seed(seed, hardware.device):
                network = rbm_training.build_tabular_rbm(rows.schema, self._learned["size"])
                train_class_balanced(network.to(hardware.device), rows.cells, label, trainer)
            if trainer.history.interrupted:
                raise KeyboardInterrupt
            return generate_rows(network, rows, label, ratio, seed).cells.astype(np.float32)

        return cross_validate_remedies(
            data, label, self.ratio, self.folds, generate_fold_rows, budget or Budget(None)
        )

    def _generate_new_rows(self, rows: Rows) -> NewRows:
        self.check(rows)
        added = generate_rows(
            self.module_, rows, self._get_label_index(rows), self.ratio, self._resolve_seed()
        )
        if count := added.copy_count:
            emit_warnings(
                [f"{count:,} new rows equal real ones, as their classes leave few other choices."]
            )
        return added


def _copy_censored_cells(rows: Rows, frame: pd.DataFrame, sources: Integers) -> None:
    """Give each new row of `frame` the limits, such as `<0.5`, that its source row has."""
    for name in rows.measured:
        is_censored = rows.table.get_unusable_mask(name) & (
            rows.table.get_infinite_signs(name) == 0
        )
        if len(indices := np.flatnonzero(is_censored[sources])):
            order = np.arange(len(frame))
            order[len(rows) + indices] = sources[indices]
            frame[name] = frame[name].array.take(order)
