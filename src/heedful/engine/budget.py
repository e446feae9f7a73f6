"""A wall-clock time limit that is divided among the stages of a job."""

import math
import re

from heedful.engine.checkpoints import get_checkpoint_store, get_job_time
from heedful.engine.distributed import broadcast_value
from heedful.errors import OptionError

_SECONDS_PER_UNIT = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


class Budget:
    """A deadline `duration` after creation: seconds, or text such as `90s`, `5m` or `1.5h`."""

    def __init__(self, duration: str | float | None) -> None:
        self._deadline = None if duration is None else get_job_time() + _parse_duration(duration)

    def allocate_seconds(self, fraction: float) -> float | None:
        """Return `fraction` of the remaining seconds, or None if there is no limit."""
        if self._deadline is None:
            return None
        return synchronize_measurement(max(0.0, self._deadline - get_job_time())) * fraction

    def allocate_budget(self, fraction: float) -> Budget:
        """Return a new Budget for `fraction` of the remaining time."""
        seconds = self.allocate_seconds(fraction)
        return Budget(None if seconds is None else f"{seconds + 0.001:.3f}")


def synchronize_measurement(value: float) -> float:
    """Make a clock or hardware measurement identical in all processes and in a resumed run."""
    value, checkpoints = broadcast_value(value), get_checkpoint_store()
    return checkpoints.replay_measurement(value) if checkpoints else value


def _parse_duration(duration: str | float) -> float:
    match = re.fullmatch(r"(\d*\.?\d+)\s*([a-z]*)", str(duration).strip().lower())
    if not match or match[2] not in _SECONDS_PER_UNIT or not 0 < float(match[1]) < math.inf:
        raise OptionError(f"--budget must be a time such as 90s, 5m or 1h, not {duration!r}.")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]
