"""Training checkpoints, so that an interrupted job can resume.

A job is a sequence of stages, each one call to the training loop. To resume, the job runs again
from the start. A completed stage restores its weights immediately, and the interrupted stage
continues from its saved step.
"""

import json
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from safetensors import SafetensorError, safe_open

from heedful.engine.model_file import write_tensors
from heedful.errors import HeedfulWarning, ModelError, OutputError

if TYPE_CHECKING:
    from torch import Tensor

INTERVAL = 60.0  # seconds between checkpoints
_WRITE_TIME_FACTOR = 20  # the interval is at least this multiple of the time to write one
_RESTART_ADVICE = "To start again, delete the checkpoint and leave out --resume."


class StageState(NamedTuple):
    metadata: dict[str, Any]
    tensors: dict[str, Tensor]


class CheckpointStore:
    """Reads and writes the checkpoint at `path`.

    `job` returns a checksum of the options and the data. Only a process with `writes` set writes
    the file.
    """

    def __init__(self, path: Path, job: Callable[[], str], resume: bool, writes: bool) -> None:
        self.path, self._job, self._writes = path, job, writes
        self._ended: list[StageState] = []
        self._earlier: list[StageState] = []
        self._readings: list[float] = []  # clock and hardware measurements that affect decisions
        self._replayed = 0
        if resume:
            self._read_checkpoint()
        self.kept_seconds = sum(stage.metadata["seconds"] for stage in self._earlier)
        self.skipped = 0.0  # seconds of the saved stages restored so far
        self._due = time.monotonic() + INTERVAL

    def replay_measurement(self, value: float) -> float:
        """Record `value`, or replay the interrupted run's, so that both make the same decisions."""
        if self._replayed == len(self._readings):
            self._readings.append(value)
        self._replayed += 1
        return self._readings[self._replayed - 1]

    def pop_saved_stage(self, plan: list[int]) -> StageState | None:
        """Return the saved state of the stage that starts now, or None if there is none."""
        if not self._earlier:
            return None
        if (stage := self._earlier.pop(0)).metadata["plan"] != plan:
            raise ModelError(
                f"{self.path} is from another version of heedful, or another number of processes. "
                f"Repeat that run. {_RESTART_ADVICE}"
            )
        self.skipped += stage.metadata["seconds"]
        return stage

    def complete_stage(self, stage: StageState) -> None:
        self._ended.append(stage)

    def save_if_due(self, get_running_stage: Callable[[], StageState]) -> None:
        """Write a checkpoint if one is due. If the write fails, warn and continue."""
        if not self._writes or (started := time.monotonic()) < self._due:
            return
        stages = [*self._ended, get_running_stage()]
        tensors = {
            f"{index} {k}": v
            for index, saved_stage in enumerate(stages)
            for k, v in saved_stage.tensors.items()
        }
        metadata: dict[str, Any] = {
            "job": self._job(),
            "stages": [stage.metadata for stage in stages],
        }
        metadata["readings"] = self._readings
        try:
            write_tensors(self.path, tensors, {"checkpoint": json.dumps(metadata)})
        except OutputError as error:
            warnings.warn(f"{error} Training goes on with no new checkpoint.", HeedfulWarning, 2)
        self._due = time.monotonic() + max(
            INTERVAL, _WRITE_TIME_FACTOR * (time.monotonic() - started)
        )

    def _read_checkpoint(self) -> None:
        try:
            with safe_open(self.path, "pt") as file:
                metadata, tensors = json.loads(file.metadata()["checkpoint"]), file.get_tensors()
        except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
            raise ModelError(f"{self.path} is not a whole checkpoint. {_RESTART_ADVICE}") from error
        if metadata["job"] != self._job():
            raise ModelError(
                f"{self.path} is from a run with other data or options. Repeat that command. "
                f"{_RESTART_ADVICE}"
            )
        self._earlier, self._readings = (
            [StageState(stage_metadata, {}) for stage_metadata in metadata["stages"]],
            metadata["readings"],
        )
        for key, tensor in tensors.items():
            index, _, name = key.partition(" ")
            self._earlier[int(index)].tensors[name] = tensor.clone()


_current: ContextVar[CheckpointStore | None] = ContextVar("checkpoints", default=None)
get_checkpoint_store = _current.get


@contextmanager
def use_checkpoint_store(checkpoints: CheckpointStore | None) -> Iterator[None]:
    """Make `checkpoints` the store for all training inside the block."""
    previous = _current.set(checkpoints)
    try:
        yield
    finally:
        _current.reset(previous)


def get_job_time() -> float:
    """Return monotonic seconds, including the training time that a resumed job has skipped."""
    return time.monotonic() + (
        checkpoints.skipped if (checkpoints := get_checkpoint_store()) else 0.0
    )
