"""The estimator behind `heedful forecast`."""

from __future__ import annotations  # `inspect.signature` cannot resolve the lazy imports

from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import clone

from heedful.base.estimator import emit_warnings, validate_integer
from heedful.base.evaluation import UNSCORED, Evaluation
from heedful.base.verdict import format_count
from heedful.data.io.reader import read_table
from heedful.data.io.writer import match_frame_type
from heedful.data.ragged import Integers
from heedful.data.records.layout import SeriesOptions
from heedful.data.tables.columns import describe_unseen_values, is_event_column
from heedful.data.tables.table import Names, format_list
from heedful.engine.budget import Budget
from heedful.engine.device import choose_hardware, use_seed
from heedful.errors import DataError, OptionError
from heedful.files import PathLike
from heedful.series.base.estimator import SeriesEstimator, check_column_collisions
from heedful.series.base.interrupts import record_interrupt
from heedful.series.base.novelty import count_seen_steps, hash_tails
from heedful.series.base.quantiles import format_quantile_name, validate_quantiles
from heedful.series.base.splits import TemporalSplit, compute_typical_length
from heedful.series.base.stored_data import describe_stored_data
from heedful.series.data.covariates import Covariates
from heedful.series.data.future import check_future
from heedful.series.data.panel import Panel, PanelSchema, restore_tuples
from heedful.series.data.panel_loader import PanelLoader, change_horizon
from heedful.series.data.seasons import MAX_SEASON_LENGTH, find_seasons
from heedful.series.data.windows import Inputs, Origins, Windows
from heedful.series.forecast.backtesting import evaluate_new_rows, run_backtests
from heedful.series.forecast.late_series import forecast_late_series, select_late_series
from heedful.series.forecast.model.config import ForecastConfig, choose_forecast_config
from heedful.series.forecast.model.network import ForecastNetwork
from heedful.series.forecast.prediction import Prediction, predict_windows
from heedful.series.forecast.pretrained_member import ChronosPredictor, EnsembleMember
from heedful.series.forecast.tables import (
    OUTPUT_COLUMNS,
    Backtest,
    build_backtest_tables,
    build_forecast_table,
    build_total_table,
)
from heedful.series.forecast.trainer import ForecastTrainer

if TYPE_CHECKING:  # imported on use, as Matplotlib is slow to load
    from heedful.report.page import Page
    from heedful.series.forecast.explanation import ForecastExplanation

MAX_HORIZON = 2048


@dataclass(eq=False, repr=False)
class Forecaster(SeriesEstimator):
    """Forecasts the next `horizon` values of one or many series, with calibrated quantiles.

    Every method takes a pandas or Polars frame, a path, a table from `heedful.read_table`, or what
    `prepare` made of one. Options left at None are inferred. docs/forecast.md describes each.

    Attributes:
        evaluation_: the backtest against the baselines, and its verdict.
        history_: the losses during training.
        module_: the torch network.
        member_: with `pretrained`, that model's name, revision and shares of the forecast.
        reading_: the columns and the frequency that were found.
        seasons_: the lengths of the cycles, in steps.
    """

    horizon: int | None = None
    _: KW_ONLY
    quantiles: Sequence[float] = (0.1, 0.5, 0.9)
    season: int | Sequence[int] | None = None
    target: Names = None
    known: Names = None
    past: Names = None
    static: Names = None
    calendar: bool | None = None
    layout: str | None = None
    absent: str | None = None
    include_stale: bool = False
    validation: int | None = None
    backtests: int | None = None
    refit: bool = True
    pretrained: PathLike | None = None

    if TYPE_CHECKING:  # fitted attributes, so neither dataclass fields nor options

        def __post_init__(self) -> None:
            self.module_: ForecastNetwork
            self.member_: EnsembleMember | None
            self.reading_: PanelSchema
            self.covariates_: Covariates
            self._tail_hashes: NDArray[np.int32]  # Of series without a time column.

    def fit(self, data: Any, y: None = None, *, future: Any = None) -> Self:
        """Train, calibrate, backtest on later rows, then refit on all rows.

        After Ctrl-C during training, the estimator holds the best model so far.
        """
        is_quantized_member = self.precision == "int8" and self.pretrained
        hardware = choose_hardware(
            self.device, "float32" if is_quantized_member else self.precision
        )
        budget = Budget(self.budget)
        is_warm_start = self.warm_start and self.__sklearn_is_fitted__()
        horizon, quantiles, seed = (
            self._resolve_horizon(is_warm_start),
            validate_quantiles(self.quantiles),
            self._resolve_seed(),
        )
        panel = self._read_panel(data, self.reading_ if is_warm_start else None, future)
        member = self._load_member_predictor(
            EnsembleMember(self._locate_pretrained()) if self.pretrained else None, horizon
        )
        seasons = self.seasons_ if is_warm_start else self._resolve_seasons(panel)
        split = TemporalSplit.from_series(
            panel.series,
            panel.steps_behind,
            horizon,
            self.validation,
            self.backtests,
            min(seasons, default=1),
        )
        if is_warm_start:
            covariates = self.covariates_
            shape, test_starts = (
                self.module_.shape,
                np.maximum(split.validation, self._count_training_steps(panel)),
            )
        else:
            test_starts = split.validation
            if not seasons and self.season is None:
                seasons = find_seasons(panel.series, test_starts)
            calendar = (
                bool(panel.reading.layout.covariates) if self.calendar is None else self.calendar
            )
            covariates = Covariates.fit(panel, split.training, calendar)
            shape = choose_forecast_config(
                compute_typical_length(split.training), horizon, seasons, quantiles, covariates
            )
        emit_warnings(covariates.collect_warnings(panel))
        windows = _build_windows(panel, shape, covariates)
        trainer = ForecastTrainer(
            windows, split, shape, hardware=hardware, seed=seed, progress=self.progress
        )
        if is_warm_start:
            trainer.load_warm_start(self.module_)

        with use_seed(seed, hardware.device):
            history = trainer.fit(
                budget, budget_fraction=(0.6 if self.refit else 0.9) / (2 if member else 1)
            )
        self.evaluation_ = Evaluation(UNSCORED)
        with record_interrupt(history):
            if not (history.interrupted and member):
                options: dict[str, Any] = {"backtests": self.backtests, "refit": self.refit}
                self.evaluation_ = run_backtests(
                    trainer, panel, test_starts, member, budget, **options
                )
        self._store_history(history)
        self.reading_ = panel.reading
        last_timestamp = panel.reading.axis.to_timestamps(panel.last[[panel.last.argmax()]])
        has_time = panel.reading.layout.time or panel.reading.layout.across
        tails = np.zeros(0, np.int32) if has_time else hash_tails(panel.series)
        self._last_timestamp = (
            np.maximum(last_timestamp, self._last_timestamp) if is_warm_start else last_timestamp
        )
        self._tail_hashes = np.union1d(tails, self._tail_hashes) if is_warm_start else tails
        self._trained_on, self._requested_quantiles = (
            panel.describe(),
            self._requested_quantiles if is_warm_start else quantiles,
        )
        self._fingerprint = panel.fingerprint()
        self.covariates_, self.module_ = covariates, trainer.network
        self.member_ = member.member if member else None
        with use_seed(seed, hardware.device):
            if history.interrupted or (self.refit and trainer.refit(history, budget).interrupted):
                raise KeyboardInterrupt
        return self

    def predict(
        self, data: Any, *, future: Any = None, horizon: int | None = None, total: bool = False
    ) -> Any:
        """Return a row for each series and step after the end of `data`, without refitting.

        The column `forecast` is the median. `mean` can be summed over series and steps. With
        `total`, each series has one row, which holds the sum over the horizon.
        """
        network, panel, windows = self._prepare_inference(data, future)
        steps = self.check(panel, horizon=horizon, total=total)
        if self.covariates_.ahead:
            emit_warnings(
                describe_unseen_values(
                    self.covariates_.ahead,
                    panel.inputs[panel.make_grid().mask_from(panel.series.lengths)],
                )
            )
        origins = Origins.from_series_ends(
            panel.series, np.flatnonzero(~panel.stale & (panel.lag == 0))
        )
        prediction = predict_windows(
            network, windows, origins, self._get_member_predictor()
        ).truncate_steps(steps)
        tabulate = build_total_table if total else build_forecast_table
        table = tabulate(panel, origins, prediction, self._requested_quantiles)
        if not panel.lag.any():
            return match_frame_type(data, table)

        def predict_from_ends(late: Panel) -> Prediction:
            ends = Origins.from_series_ends(late.series, np.arange(len(late.series)))
            late_windows = _build_windows(late, network.shape, self.covariates_)
            return predict_windows(network, late_windows, ends, self._get_member_predictor())

        table.index = origins.series.repeat(1 if total else steps)
        late_tables = forecast_late_series(
            panel, predict_from_ends, steps, self._requested_quantiles, total
        )
        table = pd.concat([table, *late_tables]).sort_index(kind="stable")
        return match_frame_type(data, table.reset_index(drop=True))

    def check(self, panel: Panel, *, horizon: int | None = None, total: bool = False) -> int:
        """Validate the arguments of `predict`, even before fitting, and return the
        number of steps.
        """
        max_steps = self._resolve_horizon(self.__sklearn_is_fitted__())
        steps = validate_integer(
            max_steps if horizon is None else horizon, "For this model, --horizon", 1, max_steps
        )
        if total and steps < max_steps:
            raise OptionError(f"--total is calibrated for this model's {max_steps} steps only.")
        if self.__sklearn_is_fitted__():
            events = [encoding.name for encoding in self.covariates_.ahead if encoding.events]
        else:
            events = [name for name in panel.inputs.columns if is_event_column(panel.inputs[name])]
        check_future(panel, steps * (panel.lag == 0), events)
        if panel.lag.any() and panel.reading.layout.known:
            late = select_late_series(panel)
            check_future(late, late.lag + steps, events, late.lag)
        return steps

    def backtest(self, data: Any, origins: int | None = None, *, future: Any = None) -> Backtest:
        """Return out-of-sample forecasts from past origins that are one horizon apart.

        For the training data without `origins`, these are the backtests of `evaluation_`. Otherwise
        a copy of the estimator is trained.
        """
        panel, model = self.prepare(data, future), self
        if origins is not None or panel.fingerprint() != getattr(self, "_fingerprint", None):
            model = (
                clone(self)
                .set_params(backtests=self.backtests if origins is None else origins, refit=False)
                .fit(panel)
            )
        if model.evaluation_.details is None:
            raise DataError(model.evaluation_.verdict)
        tables = build_backtest_tables(
            panel, model.evaluation_, model._requested_quantiles, model.module_.shape.levels
        )
        names = ("forecasts", "by_series", "by_step", "errors")
        return replace(
            tables, **{name: match_frame_type(data, getattr(tables, name)) for name in names}
        )

    def evaluate(self, data: Any, *, future: Any = None) -> Evaluation:
        """Score the rows newer than the training data, or else return the evaluation
        from training.
        """
        self._fitted_module()
        panel = self.prepare(data, future)
        if panel.fingerprint() == self._fingerprint:
            return self.evaluation_
        network, panel, windows = self._prepare_inference(panel)
        evaluation = evaluate_new_rows(
            network, panel, windows, self._count_training_steps(panel), self._get_member_predictor()
        )
        return self.evaluation_.renewed(evaluation)

    def explain(
        self, data: Any, series: str | None = None, *, future: Any = None
    ) -> ForecastExplanation:
        """Return the attention and input effects for `series`, by default the largest series."""
        from heedful.series.forecast.explanation import explain_forecast

        network, panel, windows = self._prepare_inference(data, future)
        series_index = panel.rank_by_magnitude()[0] if series is None else panel.find_series(series)
        return explain_forecast(
            network,
            panel,
            windows,
            series_index,
            list(self.covariates_.widths),
            self._get_member_predictor(),
        )

    def report(self, data: Any, *, future: Any = None, horizon: int | None = None) -> Page:
        """Return an offline page of the history, forecast, backtests and explanation,
        to `.save()`.
        """
        from heedful.series.forecast.reporting import build_forecast_page

        network, panel, windows = self._prepare_inference(data, future)
        return build_forecast_page(
            network,
            panel,
            windows,
            self.evaluate(panel),
            horizon=horizon or network.shape.horizon,
            explanation=self.explain(panel),
            facts=[self.describe()],
            member=self._get_member_predictor(),
        )

    def prepare(self, data: Any, future: Any = None, like: Panel | None = None) -> Panel:
        """Read and validate `data` once for several calls, with the schema of `like` or
        of `fit`.
        """
        fitted = self.reading_ if self.__sklearn_is_fitted__() else None
        return self._read_panel(data, like.reading if like else fitted, future)

    def _prepare_partition(self, data: Any) -> Panel:
        """Prepare a subset of a data set's series, without inferring staleness from that subset."""
        return self._read_panel(data, self.reading_, None, is_partition=True)

    def describe(self) -> str:
        """Return a description of the seasons and the look-back."""
        self._fitted_module()
        shape = self.module_.shape
        seasons = f"Seasons of {format_list(shape.seasons)} steps" if shape.seasons else "No season"
        local = f"{seasons}. Looks back {shape.lookback:,} steps, in patches of {shape.patch}."
        if self.member_ is None:
            return local
        return f"{local} {self.member_.label} gives {self.member_.shares[1]:.0%} of the forecast."

    @property
    def seasons_(self) -> tuple[int, ...]:
        return self.module_.shape.seasons

    def _read_panel(
        self, data: Any, fitted: PanelSchema | None, future: Any, is_partition: bool = False
    ) -> Panel:
        horizon = self._resolve_horizon(fitted is not None and self.__sklearn_is_fitted__())
        future_table = (
            None if future is None else read_table(future, missing_values=self.missing_values)
        )
        if isinstance(data, Panel):
            _check_compatibility(data, fitted)
            if future_table is None:
                return change_horizon(data, horizon)
            if data.loader is None:
                raise DataError(f"{future_table.source} has none of the columns named by --known.")
            panel = data.loader.replace_future(future_table).load(horizon)
            emit_warnings([message for message in panel.notes if message not in data.notes])
            return panel
        table = read_table(data, missing_values=self.missing_values)
        options = replace(SeriesOptions.from_estimator(self), is_partition=is_partition)
        panel = PanelLoader(table, options, fitted, future_table).load(horizon)
        layout = panel.reading.layout
        output_columns = {
            *OUTPUT_COLUMNS,
            *map(format_quantile_name, validate_quantiles(self.quantiles)),
        }
        check_column_collisions(
            output_columns | (set() if layout.time else {"step"}),
            [*layout.ids, *layout.time.values()],
        )
        emit_warnings(panel.notes)
        return panel

    def _prepare_inference(
        self, data: Any, future: Any = None
    ) -> tuple[ForecastNetwork, Panel, Windows]:
        if (device := choose_hardware(self.device).device).type != next(
            self._fitted_module().buffers()
        ).device.type:
            self.module_.to(device)
        panel, shape = self.prepare(data, future), self.module_.shape
        return (
            self.module_,
            panel,
            _build_windows(panel, shape, self.covariates_),
        )

    def _get_member_predictor(self) -> ChronosPredictor | None:
        return self._load_member_predictor(self.member_, self.module_.shape.horizon)

    def _load_member_predictor(
        self, member: EnsembleMember | None, horizon: int
    ) -> ChronosPredictor | None:
        device = choose_hardware(self.device).device
        return (
            member.load_predictor(horizon, device, self.precision, self.progress)
            if member
            else None
        )

    def _count_training_steps(self, panel: Panel) -> Integers:
        """Return, for each series, the number of steps that are not newer than the
        training data.
        """
        last = panel.reading.axis.to_ticks(self._last_timestamp)
        step_counts: Integers = np.clip(last + 1 - panel.first, 0, panel.series.lengths)
        return count_seen_steps(panel.series, self._tail_hashes, step_counts)

    def _resolve_horizon(self, is_fitted: bool) -> int:
        if is_fitted:
            return self.module_.shape.horizon
        if self.horizon is None:
            raise OptionError("Say how many steps to forecast, such as --horizon 24.")
        return validate_integer(self.horizon, "--horizon", 1, MAX_HORIZON)

    def _resolve_seasons(self, panel: Panel) -> tuple[int, ...]:
        """Return the `season` option, or else the calendar cycles that the data is long
        enough for.
        """
        length = compute_typical_length(panel.series.lengths)
        if self.season is not None:
            requested = np.atleast_1d(np.asarray(self.season, dtype=object))
            max_length = min(MAX_SEASON_LENGTH, length - 1)
            return tuple(
                sorted(
                    {validate_integer(size, "--season", 1, max_length) for size in requested} - {1}
                )
            )
        cycles = zip(panel.reading.axis.get_cycles(), (1.6, 2, 2), strict=False)
        return tuple(
            size
            for size, min_cycles in cycles
            if size <= min(MAX_SEASON_LENGTH, length / min_cycles)
        )

    def _get_summary(self) -> dict[str, str]:
        return {
            "horizon": format_count(self.module_.shape.horizon, "step"),
            "quantiles": format_list(self._requested_quantiles, len(self._requested_quantiles)),
            "stored data": describe_stored_data(
                (*self.covariates_.past, *self.covariates_.ahead),
                ["a hash of the last values of each series"] * bool(len(self._tail_hashes)),
            ),
        } | super()._get_summary()

    def _get_state(self) -> dict[str, Any]:
        return super()._get_state() | {
            "shape": asdict(self.module_.shape),
            "reading": asdict(self.reading_),
            "covariates": asdict(self.covariates_),
            "tail_hashes": self._tail_hashes,
            "member": self.member_ and self.member_.to_dict(),
        }

    def _set_state(self, state: dict[str, Any]) -> None:
        super()._set_state(state)
        self.module_ = ForecastNetwork(ForecastConfig(**restore_tuples(state["shape"])))
        self.reading_ = PanelSchema.from_dict(state["reading"])
        self.covariates_ = Covariates.from_dict(state["covariates"])
        self._tail_hashes = state.get("tail_hashes", np.zeros(0, np.int32))
        self.member_ = EnsembleMember(**state["member"]) if state.get("member") else None
        self.pretrained = self.member_.name if self.member_ else None


def _check_compatibility(panel: Panel, fitted: PanelSchema | None) -> None:
    """Raise DataError if `panel` has another frequency than `fitted` or lacks its covariates."""
    if fitted is None:
        return
    if not panel.reading.axis.has_same_step(fitted.axis):
        raise DataError(f"The model learned from rows {fitted.axis.describe()}, and these differ.")
    if missing := [name for name in fitted.layout.covariates if name not in panel.inputs]:
        raise DataError(
            f"The data was prepared without the model's covariates {format_list(missing)}. "
            "Pass the table itself, or prepare it with this model."
        )


def _build_windows(panel: Panel, shape: ForecastConfig, covariates: Covariates) -> Windows:
    channels = covariates.encode(panel)
    varying = covariates.get_slices_excluding(panel.reading.layout.static)
    inputs = (
        None
        if channels is None
        else Inputs(torch.from_numpy(channels), shape.past_channels, varying)
    )
    return Windows(panel.series, shape.lookback, shape.horizon, shape.season, inputs)
