"""Selecting and scoring a forecaster's backtest windows, after training and on new rows."""

import numpy as np

from heedful.base.evaluation import Evaluation
from heedful.data.ragged import Integers
from heedful.engine.budget import Budget
from heedful.series.data.panel import Panel
from heedful.series.data.windows import OriginRange, Origins, Windows
from heedful.series.forecast.evaluation import evaluate_backtests
from heedful.series.forecast.model.network import ForecastNetwork
from heedful.series.forecast.pretrained_member import ChronosPredictor
from heedful.series.forecast.trainer import ForecastTrainer

_MAX_NEW_WINDOWS = 50_000


def run_backtests(
    trainer: ForecastTrainer,
    panel: Panel,
    test_starts: Integers,
    member: ChronosPredictor | None,
    budget: Budget,
    *,
    backtests: int | None,
    refit: bool,
) -> Evaluation:
    """Fit the ensemble weights and score the backtests. With `refit`, recalibrate on them too."""
    split, windows = trainer.split, trainer.windows
    all_origins = OriginRange.from_stride(test_starts, split.ends, split.backtest_steps)
    origins = all_origins.sample(len(all_origins))
    if member:
        validation_origins = member.sample_within_budget(
            windows, split.get_held_out_origins(split.validation), budget.allocate_seconds(0.3)
        )
        trainer.fit_ensemble_weights(member, validation_origins)
        if backtests is None:
            origins = member.sample_within_budget(
                windows, all_origins, budget.allocate_seconds(0.4)
            )
    evaluation = evaluate_backtests(
        trainer.network, panel, windows, origins, split.backtest_steps, member
    )
    if refit:
        trainer.recalibrate()
        if member:  # last, because its interval scales multiply the local model's
            trainer.fit_ensemble_weights(member, validation_origins + origins)
    return _add_sampling_note(evaluation, origins, all_origins) or Evaluation(
        "No verdict: no backtest was asked for."
        if backtests == 0
        else "No verdict: there are too few new rows to hold any out for a backtest."
    )


def evaluate_new_rows(
    network: ForecastNetwork,
    panel: Panel,
    windows: Windows,
    training_lengths: Integers,
    member: ChronosPredictor | None,
) -> Evaluation | None:
    """Score the steps of each series after `training_lengths`, or return None if there are none."""
    ends = panel.series.lengths
    steps = int(np.clip((ends - np.maximum(training_lengths, 2)).max(), 1, network.shape.horizon))
    new_origins = OriginRange.from_stride(training_lengths, ends, steps)
    origins = (
        member.sample_within_budget(windows, new_origins)
        if member
        else new_origins.sample(_MAX_NEW_WINDOWS)
    )
    return _add_sampling_note(
        evaluate_backtests(network, panel, windows, origins, steps, member), origins, new_origins
    )


def _add_sampling_note(
    evaluation: Evaluation | None, origins: Origins, all_origins: OriginRange
) -> Evaluation | None:
    if evaluation is None or len(origins) == len(all_origins):
        return evaluation
    return evaluation.adding(
        f"It was scored on a random {len(origins):,} of {len(all_origins):,} windows."
    )
