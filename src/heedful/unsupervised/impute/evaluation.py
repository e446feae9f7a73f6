"""Evaluation of imputed cells against their true values and against the baselines."""

import numpy as np
import pandas as pd

from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.verdict import check_error, format_count, format_error_comparison
from heedful.data.ragged import Flags, Floats
from heedful.data.rows.dataset import Rows
from heedful.data.tables.columns import Channels
from heedful.unsupervised.base.masking import find_runs
from heedful.unsupervised.impute.baselines import (
    INTERPOLATION,
    MEAN_OR_MODE,
    NEIGHBOURS,
    REGRESSION,
    LinearImputer,
    interpolate_in_time,
    predict_from_neighbours,
    predict_mean_or_mode,
)

_MIN_CELLS = 20
_CHANCE_ERROR = 0.95  # relative to the mean or mode. Above it, the model has learned almost nothing
_NO_VERDICT = Evaluation("No verdict: there are too few known cells to hide some and score them.")


def compute_column_errors(
    targets: Channels, filled: Channels, hidden: Flags, numeric: Flags
) -> Floats:
    """Return the RMSE of each numeric column, and the error rate of each categorical one."""
    cell_errors = np.where(hidden, np.where(numeric, (filled - targets) ** 2, filled != targets), 0)
    means = cell_errors.sum(0, dtype=float) / hidden.sum(0).clip(1)
    return np.asarray(np.where(numeric, np.sqrt(means), means))


def evaluate_imputation(
    rows: Rows, hidden: Flags, filled: Channels, seconds: float | None = None
) -> Evaluation:
    """Compare `filled` with the baselines on the `hidden` cells.

    `details` has each method's error in each column, relative to that of the mean or mode.
    `seconds` is the time limit of the baselines.
    """
    if hidden.sum() < _MIN_CELLS:
        return _NO_VERDICT
    is_scored = np.asarray(hidden.any(1))
    methods = {MODEL: filled[is_scored]} | _predict_baselines(rows, hidden, seconds)
    table = pd.DataFrame(
        {
            name: compute_column_errors(
                rows.cells[is_scored], cells, hidden[is_scored], rows.schema.numeric
            )
            for name, cells in methods.items()
        },
        rows.schema.names,
    )
    table = table[table[MEAN_OR_MODE] > 1e-6]
    if table.empty:
        return _NO_VERDICT
    table = table.div(table[MEAN_OR_MODE], axis=0)
    overall = table.mean()
    scope = format_count(int(hidden.sum()), "hidden cell")
    if rows.series is not None:
        scope += f" in gaps of up to {format_count(int(find_runs(hidden)[2].max()), 'row')}"
    *others, last = (
        format_error_comparison(overall[MODEL], error, str(name))
        for name, error in overall.drop(MODEL).sort_values().items()
    )
    verdict = f"On {scope}: {', '.join(others)}, and {last}."
    problem = _find_problem(overall)
    incomplete_columns = table[
        pd.Series(np.isnan(rows.cells).any(0), rows.schema.names)[table.index]
    ]
    if 0 < len(incomplete_columns) < len(table):
        means, baseline = incomplete_columns.mean(), _get_best_baseline(incomplete_columns.mean())
        scope = "In just the columns that have gaps"
        verdict += f" {scope}: {format_error_comparison(means[MODEL], means[baseline], baseline)}."
        if not problem and (problem := _find_problem(means)):
            problem = f"{scope}, {problem[0].lower()}{problem[1:]}"
    scores = overall.to_frame("relative error")
    evaluation = Evaluation(verdict, scores, _get_best_baseline(overall), details=table)
    return evaluation.report_problems(problem)


def _predict_baselines(rows: Rows, hidden: Flags, seconds: float | None) -> dict[str, Channels]:
    """Return each baseline's cells for the rows that have `hidden` cells."""
    schema, is_scored = rows.schema, hidden.any(1)
    visible = np.where(hidden, np.float32(np.nan), rows.cells)
    if rows.series is None:
        baselines = {NEIGHBOURS: predict_from_neighbours(schema, visible, hidden, seconds)}
    else:
        baselines = {INTERPOLATION: interpolate_in_time(rows, visible)[0][is_scored]}
    if regression := LinearImputer.fit(schema, visible):
        baselines[REGRESSION] = regression.predict(schema, visible[is_scored])
    default = predict_mean_or_mode(schema, visible)
    completed = {name: np.where(np.isnan(x), default, x) for name, x in baselines.items()}
    return completed | {MEAN_OR_MODE: default}


def _get_best_baseline(relative_errors: pd.Series) -> str:
    return str(relative_errors.drop(MODEL).idxmin())


def _find_problem(relative_errors: pd.Series) -> str | None:
    error, baseline = relative_errors[MODEL], _get_best_baseline(relative_errors)
    if error > _CHANCE_ERROR:
        return (
            f"The model is near chance: it has {format_error_comparison(error, 1.0, MEAN_OR_MODE)}."
        )
    return check_error(error, relative_errors[baseline], baseline)
