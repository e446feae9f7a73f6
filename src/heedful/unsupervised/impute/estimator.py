"""The estimator behind `heedful impute`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from torch import Tensor, nn

from heedful.base.estimator import emit_warnings, validate_integer
from heedful.base.evaluation import Evaluation
from heedful.base.trainer import MIN_SAMPLES_TO_EVALUATE, Trainer, sample_row_indices
from heedful.data.ragged import Flags, Floats
from heedful.data.rows.column_kinds import UNREAD
from heedful.data.rows.dataset import Rows
from heedful.data.rows.rewriting import append_columns, convert_to_input_type, replace_cells
from heedful.data.tables.columns import Channels
from heedful.data.tables.table import TEXT, Names, format_list
from heedful.engine.budget import Budget
from heedful.errors import OptionError
from heedful.nn.columns import ColumnChannels
from heedful.nn.models.masked_autoencoder import MaskedAutoencoder, TimeContext
from heedful.nn.models.tabular_rbm import TabularRBM
from heedful.report.page import Page
from heedful.unsupervised.base import rbm_training
from heedful.unsupervised.base.estimator import UnsupervisedEstimator
from heedful.unsupervised.base.masked_training import (
    ImputationRunner,
    MaskedAutoencoderTrainer,
    choose_network_size,
)
from heedful.unsupervised.base.masking import select_held_out_cells
from heedful.unsupervised.base.output_columns import choose_column_names
from heedful.unsupervised.impute.evaluation import evaluate_imputation
from heedful.unsupervised.impute.pipeline import ImputationPipeline

MAX_DRAWS = 1000
_MAX_CHECKED_ROWS = 6000  # of new data, for a distribution shift
_BASELINE_FRACTION = 0.4  # of the budget that is left after training


@dataclass(kw_only=True, eq=False, repr=False)
class Imputer(OneToOneFeatureMixin, TransformerMixin, UnsupervisedEstimator):  # type: ignore[misc]
    """Imputes a table's missing cells from the other cells of the row. See docs/impute.md.

    With a `time_column`, it also uses the adjacent rows.
    """

    method: str = "autoencoder"
    time_column: Names = None
    id_column: Names = None
    date_order: str | None = None

    _ACCEPTS_IMAGES: ClassVar[bool] = False

    def transform(self, data: Any) -> Any:
        """Return the table with each missing cell set to its predicted mean or category."""
        rows = self._prepare_for_inference(data, check_shift=False)
        return convert_to_input_type(rows, self.complete(rows))

    def draw(self, data: Any, draws: int = 5) -> list[Any]:
        """Return `draws` sampled completions, whose variation reflects the uncertainty."""
        rows = self._prepare_for_inference(data)
        return [
            convert_to_input_type(rows, self._make_output_frame(rows, cells))
            for cells in self._sample_completions(rows, draws)
        ]

    def complete(self, data: Any, *, draws: int | None = None, mark: bool = False) -> pd.DataFrame:
        """Return the output of the command. Cells that were read from a file stay text.

        With `draws`, the sampled completions are concatenated. `mark` adds a column that names the
        imputed cells.
        """
        rows = self._prepare_for_inference(data)
        gaps = _find_gaps(rows)
        emit_warnings(_describe_unfilled_columns(rows))
        added = ["filled"] * mark + ["draw"] * (draws is not None)
        names = choose_column_names(rows.table.frame, added)
        marker_columns = (
            {names["filled"]: _list_filled_columns(rows, rows.restore_order(gaps))} if mark else {}
        )
        if draws is None:
            return append_columns(
                self._make_output_frame(rows, self._predict_hidden_cells(rows, gaps)),
                marker_columns,
            )
        return pd.concat(
            append_columns(
                self._make_output_frame(rows, cells), marker_columns | {names["draw"]: number}
            )
            for number, cells in enumerate(self._sample_completions(rows, draws), 1)
        )

    def check(self, rows: Rows, *, draws: int | None = None, mark: bool = False) -> None:
        """Raise the errors that `complete` would raise. Works before fitting."""
        validate_integer(1 if draws is None else draws, "--draws", 1, MAX_DRAWS)

    def report(self, data: Any) -> Page:
        """Return a report of the errors by column, and of the imputed and known values."""
        from heedful.unsupervised.base.reporting import make_imputation_sections

        rows, evaluation = self._prepare_for_inference(data), self.evaluate(data)
        filled = self._predict_hidden_cells(rows, _find_gaps(rows)).astype(np.float32)
        return self._make_page(
            "Filled gaps", rows, evaluation, make_imputation_sections(rows, filled, evaluation)
        )

    def describe(self) -> str:
        if isinstance(self._fitted_module(), TabularRBM):
            return f"An RBM with {self._learned['hidden_units']} hidden units."
        suffix = " and their neighbours" if self._fitted_module().is_log else ""
        return f"A masked autoencoder, {self._learned['width']} wide, on rows{suffix}."

    def _make_config(self, data: Any) -> dict[str, Any]:
        if self.method not in ("autoencoder", "rbm"):
            raise OptionError(f"--method must be autoencoder or rbm, not {self.method!r}.")
        if self.method == "rbm":
            if data.series is not None:
                raise OptionError(
                    "--method rbm reads one row at a time, and takes no --time-column."
                )
            visible_count = data.schema.width
            return {"hidden_units": rbm_training.get_default_hidden_units(len(data), visible_count)}
        calendar = None if data.series is None else data.compute_calendar_channels().shape[1]
        return choose_network_size(data) | {"calendar": calendar}

    def _build_module(self) -> nn.Module:
        if "hidden_units" in self._learned:
            return rbm_training.build_tabular_rbm(self._schema, self._learned["hidden_units"])
        encodings = self._schema.encodings
        exact = [
            index in encoding.exact
            for encoding in encodings
            for index in range(len(encoding.levels) or encoding.width)
        ]
        columns = ColumnChannels(
            self._schema.get_standardized_levels(), self._schema.numeric.tolist()
        )
        return MaskedAutoencoder(
            columns, exact, *(self._learned[k] for k in ("width", "layers", "calendar"))
        )

    def _select_training_cells(self, data: Rows, trainer: Trainer) -> Flags:
        validation, test = (
            cells & (len(data) >= MIN_SAMPLES_TO_EVALUATE)
            for cells in select_held_out_cells(data, trainer.random)
        )
        test &= ~trainer.find_known(data)[:, None]
        trainer.held_out_cells = validation, test
        return ~(validation | test)

    def _train_module(self, data: Rows, trainer: Trainer, is_warm_start: bool) -> None:
        assert trainer.held_out_cells
        (validation, test), runner = trainer.held_out_cells, ImputationRunner(data, self._device)
        trainer_class: Any = (
            rbm_training.RBMImputerTrainer
            if "hidden_units" in self._learned
            else MaskedAutoencoderTrainer
        )
        network_trainer, hidden = trainer_class(self.module_, runner, trainer), validation | test
        network_trainer.train(validation, test, is_warm_start)
        network_cells = runner.apply(self.module_.predict_cells, validation, hidden)
        pipeline = ImputationPipeline.fit(
            data, _mask_cells(data, hidden), validation, network_cells
        )
        self._learned["pipeline"] = pipeline.refit(data, _mask_cells(data, test)).to_dict()
        self.evaluation_ = self._evaluate_hidden_cells(
            data, test, trainer.budget.allocate_seconds(_BASELINE_FRACTION)
        )
        self._remember(self._compute_row_errors(data, test))
        self._learned["pipeline"] = pipeline.refit(data, data.cells).to_dict()
        network_trainer.refit(hidden.sum() / (~np.isnan(data.cells)).sum())

    def _evaluate_samples(self, data: Rows) -> Evaluation:
        hidden = select_held_out_cells(data, np.random.default_rng(0))[1]
        return self._evaluate_hidden_cells(
            data, hidden, Budget(self.budget).allocate_seconds(_BASELINE_FRACTION)
        )

    def _compute_sample_errors(self, data: Rows) -> Floats:
        if data.series is None:
            data = data.select(sample_row_indices(len(data), _MAX_CHECKED_ROWS))
        return self._compute_row_errors(
            data, select_held_out_cells(data, np.random.default_rng(0))[1]
        )

    def _get_summary(self) -> dict[str, str]:
        summary, pipeline = super()._get_summary(), self._pipeline
        stored = [summary["stored data"]]
        stored += ["the covariances of the columns"] * bool(pipeline.regression)
        stored += ["relations that hold in every row"] * bool(pipeline.constraints)
        return summary | {"stored data": "; ".join(stored)}

    @property
    def _pipeline(self) -> ImputationPipeline:
        saved = self._learned.get("pipeline")
        return ImputationPipeline.from_dict(saved) if saved else ImputationPipeline()

    def _evaluate_hidden_cells(
        self, rows: Rows, hidden: Flags, seconds: float | None = None
    ) -> Evaluation:
        filled = self._predict_hidden_cells(rows, hidden).astype(np.float32)
        evaluation = evaluate_imputation(rows, hidden, filled, seconds)
        if evaluation.scores.empty:
            return evaluation
        return evaluation.adding(self._pipeline.describe_members(rows, hidden))

    def _compute_row_errors(self, rows: Rows, hidden: Flags) -> Floats:
        return _average_row_errors(
            rows, hidden, self._predict_hidden_cells(rows, hidden).astype(np.float32)
        )

    def _predict_hidden_cells(self, rows: Rows, hidden: Flags) -> Floats:
        """Return the expected cells of the rows that have `hidden` cells, without reading those."""
        pipeline, visible, is_selected = self._pipeline, _mask_cells(rows, hidden), hidden.any(1)
        network_cells = ImputationRunner(rows, self._device).apply(
            self.module_.predict_cells, hidden, hidden
        )
        cells = pipeline.combine(rows, visible, is_selected, network_cells)
        return pipeline.constrain(rows, cells, np.isnan(visible) & is_selected[:, None])

    def _sample_completions(self, rows: Rows, draws: int) -> Iterator[Floats]:
        def sample_chunk(draw_index: int, cells: Tensor, context: TimeContext | None) -> Tensor:
            chunk_hash = int(
                cells.nan_to_num().view(torch.int32).sum()
            )  # gives each chunk its own seed
            samples: Tensor = self.module_.draw(
                cells, context, hash((self._resolve_seed(), draw_index, chunk_hash))
            )
            return samples

        runner, draw_count = (
            ImputationRunner(rows, self._device),
            validate_integer(draws, "--draws", 1, MAX_DRAWS),
        )
        pipeline, gaps, transform = self._pipeline, _find_gaps(rows), None
        if pipeline.error_ratios:
            transform = pipeline.get_draw_transform(
                rows, runner.apply(self.module_.predict_cells, gaps)
            )
        for draw_index in range(draw_count):
            cells = runner.apply(partial(sample_chunk, draw_index), gaps)
            if transform:
                cells = cells * transform[0] + transform[1]
            yield pipeline.constrain(rows, cells, gaps)

    def _make_output_frame(self, rows: Rows, cells: Floats) -> pd.DataFrame:
        """Return the table with `cells` in its gaps.

        A time series' own range, or a constraint, can put a cell outside the training range.
        """
        is_bounded = rows.series is None and not self._pipeline.constraints
        return replace_cells(rows, cells, _find_gaps(rows), is_bounded)


def _find_gaps(rows: Rows) -> Flags:
    """Return the mask of missing cells. Infinite cells are also NaN, but are excluded."""
    gaps = np.isnan(rows.cells)
    for index in np.flatnonzero(gaps.any(0) & rows.schema.numeric).tolist():
        gaps[:, index] &= ~rows.table.get_unusable_mask(rows.get_column_name(index))[rows.order]
    return gaps


def _mask_cells(rows: Rows, hidden: Flags) -> Channels:
    return np.where(hidden, np.float32(np.nan), rows.cells)


def _average_row_errors(rows: Rows, hidden: Flags, filled: Channels) -> Floats:
    """Return the mean absolute error of the `hidden` cells in each row that has any."""
    is_scored = hidden.any(1)
    residuals = np.abs(filled[is_scored] - rows.cells[is_scored])
    residuals = np.where(
        hidden[is_scored], np.where(rows.schema.numeric, residuals, residuals > 0), 0
    )
    return np.asarray(residuals.sum(1) / hidden[is_scored].sum(1), float)


def _list_filled_columns(rows: Rows, gaps: Flags) -> Any:
    patterns, pattern_indices = np.unique(np.packbits(gaps, 1), axis=0, return_inverse=True)
    names = np.array([rows.get_column_name(index) for index in range(gaps.shape[1])])
    lists = [", ".join(names[flags > 0]) for flags in np.unpackbits(patterns, 1, len(names))]
    return pd.array(lists, TEXT).take(pattern_indices)


def _describe_unfilled_columns(rows: Rows) -> list[str]:
    table, left_out = rows.table, rows.schema.left_out
    names = [
        name for name, reason in left_out.items() if reason not in ("ignored", "empty", UNREAD)
    ]
    incomplete = [
        f"{name} ({left_out[name]})"
        for name in names
        if table.read_feature(name, True).isna().any()
    ]
    advice = "To fill one, pass it to --numbers or --categories."
    return [
        f"Gaps are left in the columns that pass through: {format_list(incomplete)}. {advice}"
    ] * bool(incomplete)
