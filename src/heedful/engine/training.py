"""The training loop for all models."""

import copy
import math
import random
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from heedful.engine import checkpoints, distributed
from heedful.engine.checkpoints import StageState
from heedful.engine.device import Hardware, WorkerPool
from heedful.engine.optimizer import Optimiser
from heedful.engine.progress import show_progress_bar
from heedful.errors import TrainingError
from heedful.nn.dropout import use_dropout_source

type Gradients = Sequence[Tensor | None]
MAX_PENDING_LOSSES = 64  # reading a loss from a GPU waits for all the work that is queued on it


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Training hyperparameters. Training ends at `steps` or `seconds`, whichever comes first."""

    steps: int
    seconds: float | None = None
    min_steps: int = 1  # taken even after `seconds` have passed
    learning_rate: float
    muon: float | None = None  # learning rate multiplier for Muon; None uses only AdamW
    pieces: int = 1  # micro-batches for each step, computed in parallel
    weight_decay: float = 0.05
    max_gradient_norm: float = 1.0
    warmup: float = 0.05  # as a fraction of the schedule, like `averaging`
    averaging: float = 0.1  # the time constant of the weights' EMA
    checks: int = 16
    early_stopping_rounds: int = 4  # early stopping: consecutive validations without improvement

    def compute_progress(self, step: int, seconds: float) -> float:
        """Return the completed fraction of the schedule."""
        by_time = 0.0 if self.seconds is None else seconds / max(self.seconds, 1e-9)
        return min(1.0, max(step / self.steps, min(by_time, step / self.min_steps)))

    def compute_learning_rate(self, progress: float) -> float:
        """Return the learning rate at `progress`: linear warmup, then linear decay to zero."""
        return self.learning_rate * min(progress / self.warmup, (1 - progress) / (1 - self.warmup))


class ValidationRecord(NamedTuple):
    """The state of training at one step. A loss that was not measured is NaN."""

    step: int
    seconds: float
    training_loss: float
    validation_loss: float


@dataclass
class History:
    """The validation records of a run, and the step whose weights were retained."""

    checks: list[ValidationRecord] = field(default_factory=list)
    best_step: int = 0
    interrupted: bool = False


def train[Model: nn.Module, Batch](
    model: Model,
    batches: Iterator[Batch],
    loss: Callable[[Model, Batch], Tensor],
    *,
    validate: Callable[[Model], float] | None = None,
    schedule: Schedule,
    hardware: Hardware,
    label: str | None = None,
) -> History:
    """Train `model` in place, and leave it with the EMA weights of lowest validation loss.

    The initial weights are a candidate too, so training never increases the validation loss.
    Without `validate`, the last average is retained. Ctrl-C ends the run early and is recorded in
    the history. Multiple processes divide the micro-batches of a step, whose count is rounded up to
    a multiple of the world size.
    """
    run, checkpoint_store = _TrainingState(model, schedule), checkpoints.get_checkpoint_store()

    def compute_loss(micro_batch: tuple[Batch, random.Random | None]) -> Tensor:
        with hardware.autocast(), use_dropout_source(micro_batch[1]):
            return loss(model, micro_batch[0]) / len(run.sources)

    def compute_gradients(
        micro_batch: tuple[Batch, random.Random | None],
    ) -> tuple[Tensor, Gradients]:
        value = compute_loss(micro_batch)
        return value.detach(), torch.autograd.grad(value, run.weights, allow_unused=True)

    def backward() -> Tensor:
        """Set the gradients for the next batches, in this process alone or with the others."""
        micro_batches = [(next(batches), source) for source in run.sources]
        if replica:
            return replica.backward(micro_batches)
        values, parts = zip(*workers.map(compute_gradients, micro_batches), strict=True)
        optimiser.sum_gradients(parts)
        return torch.stack(values).sum()

    try:
        with (
            WorkerPool(schedule.pieces, hardware.device) as workers,
            show_progress_bar(label) as update_progress,
        ):
            settings = schedule.weight_decay, schedule.muon, workers, hardware.precision
            optimiser = Optimiser(model.train(), *settings)
            replica = (
                distributed.DistributedReplica(model, compute_loss)
                if distributed.get_world_size() > 1
                else None
            )
            if saved_stage := checkpoint_store and checkpoint_store.pop_saved_stage(run.plan):
                run.restore_stage(saved_stage, optimiser, batches)
            else:
                run.run_validation(validate)
            while run.should_continue:
                step, previous_progress = run.step + 1, run.done
                progress = distributed.broadcast_value(schedule.compute_progress(step, run.seconds))
                value = backward()
                norm = optimiser.update_weights(
                    schedule.compute_learning_rate(progress), schedule.max_gradient_norm
                )
                run.advance(progress, value + 0 * norm)  # NaN if the gradient is not finite
                if int(progress * schedule.checks) > int(previous_progress * schedule.checks):
                    run.run_validation(validate)
                if checkpoint_store:
                    checkpoint_store.save_if_due(lambda: run.export_stage(optimiser))
                update_progress(progress)
        if checkpoint_store:
            checkpoint_store.complete_stage(run.export_stage(None))
    except KeyboardInterrupt:
        run.history.interrupted = True
        distributed.leave_process_group()  # each process may have stopped at a different step
    model.load_state_dict(run.best, strict=False)
    model.eval().zero_grad()
    return run.history


class _TrainingState:
    """The state of one call of `train`. Frozen weights are neither copied nor averaged."""

    def __init__(self, model: nn.Module, schedule: Schedule) -> None:
        self._model, self._schedule, self._started = model, schedule, time.monotonic()
        frozen = {id(weight): weight for weight in model.parameters() if not weight.requires_grad}
        self._average = copy.deepcopy(model, dict(frozen)).eval()
        self.weights, self._averaged = (
            [weight for weight in network.parameters() if weight.requires_grad]
            for network in (model, self._average)
        )
        self._names = [
            k for k, v in model.state_dict(keep_vars=True).items() if id(v) not in frozen
        ]
        micro_batch_count = schedule.pieces + -schedule.pieces % distributed.get_world_size()
        seeds = [f"{torch.initial_seed()} {index}" for index in range(micro_batch_count)]
        self.sources = [random.Random(seed) if micro_batch_count > 1 else None for seed in seeds]
        self.plan = [
            sum(weight.numel() for weight in self.weights),
            schedule.steps,
            micro_batch_count,
        ]
        self.history, self.best = History(), self._copy_state(model)
        self.step, self.done, self._lowest, self._stale = 0, 0.0, math.inf, 0
        self._losses: list[float] = []
        self._pending_losses: list[Tensor] = []

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def should_continue(self) -> bool:
        return self.done < 1 and self._stale < self._schedule.early_stopping_rounds

    def advance(self, progress: float, loss: Tensor) -> None:
        self.step, self.done, progress_delta = self.step + 1, progress, progress - self.done
        ema_weight = min(1.0, max(1 / self.step, progress_delta / self._schedule.averaging))
        get_ema_multi_avg_fn(1 - ema_weight)(self._averaged, self.weights, None)
        self._pending_losses.append(loss)
        if loss.is_cpu or len(self._pending_losses) == MAX_PENDING_LOSSES:
            self._read_pending_losses()

    def _read_pending_losses(self) -> None:
        losses = torch.stack(self._pending_losses).tolist() if self._pending_losses else []
        for step, loss in enumerate(losses, self.step - len(losses) + 1):
            if not math.isfinite(loss):
                raise TrainingError(
                    f"The loss or its gradient stopped being finite at training step {step}. "
                    "Look for extreme values in the data, or pass --precision float32."
                )
        self._losses += losses
        self._pending_losses = []

    @torch.no_grad()
    def run_validation(self, validate: Callable[[Any], float] | None) -> None:
        self._read_pending_losses()
        score = distributed.broadcast_value(validate(self._average)) if validate else math.nan
        mean = sum(self._losses) / len(self._losses) if self._losses else math.nan
        self.history.checks.append(ValidationRecord(self.step, self.seconds, mean, score))
        self._losses, self._stale = [], self._stale + 1
        if validate is None or score < self._lowest:
            self.best, self._lowest, self._stale = self._copy_state(self._average), score, 0
            self.history.best_step = self.step

    def export_stage(self, optimiser: Optimiser | None) -> StageState:
        """Return the state that is needed to resume. A completed run needs no `optimiser`."""
        self._read_pending_losses()
        parts = {"best": self.best, "random": {"torch": torch.get_rng_state()}}
        if optimiser:
            parts |= {
                "model": self._copy_state(self._model),
                "average": self._copy_state(self._average),
            }
            parts["optimiser"] = optimiser.get_state()
        metadata = {
            "plan": self.plan,
            "seconds": self.seconds,
            "counters": [self.step, self.done, self._lowest, self._stale, self._losses],
            "history": [self.history.checks, self.history.best_step],
            "dropout": [source and source.getstate()[1] for source in self.sources],
        }
        return StageState(
            metadata, {f"{p} {k}": v for p, tensors in parts.items() for k, v in tensors.items()}
        )

    def restore_stage(
        self, stage: StageState, optimiser: Optimiser, batches: Iterator[object]
    ) -> None:
        """Resume from `stage`. Consumed `batches` are drawn again and discarded to advance them."""
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in stage.tensors.items():
            part, _, name = key.partition(" ")
            parts[part][name] = tensor
        self.step, self.done, self._lowest, self._stale, self._losses = stage.metadata["counters"]
        checks, best_step = stage.metadata["history"]
        self.history, self.best = (
            History([ValidationRecord(*row) for row in checks], best_step),
            parts["best"],
        )
        self._model.load_state_dict(parts["model"], strict=False)
        self._average.load_state_dict(parts["average"], strict=False)
        state = optimiser.get_state()
        for name, tensor in parts["optimiser"].items():
            state[name].copy_(tensor)
        deque(islice(batches, self.step * len(self.sources)), maxlen=0)
        torch.set_rng_state(parts["random"]["torch"])
        for source, state in zip(self.sources, stage.metadata["dropout"], strict=True):
            if source:
                source.setstate((random.Random.VERSION, tuple(state), None))
        self._started -= stage.metadata["seconds"]

    def _copy_state(self, model: nn.Module) -> dict[str, Tensor]:
        state = model.state_dict()
        return {name: state[name].clone() for name in self._names}


@contextmanager
def suspend_calibration(*factors: Tensor) -> Iterator[None]:
    """Set the calibration `factors` to 1 inside the block, and restore them afterwards."""
    saved_values = [factor.clone() for factor in factors]
    try:
        for factor in factors:
            factor.fill_(1)
        yield
    finally:
        for factor, value in zip(factors, saved_values, strict=True):
            factor.copy_(value)
