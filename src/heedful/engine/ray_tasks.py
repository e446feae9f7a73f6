"""Running tasks through Ray Data, on the cluster in `RAY_ADDRESS` or on a local instance."""

import logging
import os
import site
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from heedful.errors import HeedfulError, OptionError
from heedful.files import report_write_errors

_NEWEST_RAY_PYTHON = (3, 14)  # Ray has no build for later versions
_MAX_ATTEMPTS = 3  # Ray Data retries a dead worker's task for ever, and deprecates `max_retries`


def check_ray_installed() -> None:
    if find_spec("ray") is not None:
        return
    advice = "pip install 'heedful[ray]'"
    if sys.version_info[:2] > _NEWEST_RAY_PYTHON:
        needed, running = ("{}.{}".format(*v) for v in (_NEWEST_RAY_PYTHON, sys.version_info))
        raise OptionError(
            f"--engine ray needs Python {needed}, as Ray has no build for Python {running}. "
            f"In an environment with Python {needed}, run: {advice}"
        )
    raise OptionError(f"--engine ray needs the extra: {advice}.")


@contextmanager
def connect_to_ray() -> Iterator[None]:
    """Start or connect to Ray for the block. An existing connection is reused and left open."""
    check_ray_installed()
    address = os.environ.get("RAY_ADDRESS", "").strip() or "local"
    with ExitStack() as cleanup:
        if address == "local":
            home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="heedful-")))
            cleanup.enter_context(_override_environment(_private(home)))
        import ray

        if not ray.is_initialized():
            local_options: dict[str, Any] = (
                {"include_dashboard": False} if address == "local" else {}
            )
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local_options)
            except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
                raise OptionError(f"Cannot reach Ray at {address}: {error}") from error
            cleanup.callback(ray.shutdown)
            ray.data.DataContext.get_current().enable_progress_bars = False
            logging.getLogger("ray.data").setLevel(logging.ERROR)
        yield


def map_on_ray(
    function: Callable[[int], Any], numbers: Sequence[int], scratch_directory: Path
) -> list[Any]:
    """Return `function` of each of `numbers`, one Ray task each. A HeedfulError is re-raised.

    The tasks share their status through empty files in `scratch_directory`, which all machines must
    be able to access.
    """
    import ray

    tasks = ray.data.from_items([{"number": n} for n in numbers], override_num_blocks=len(numbers))
    with tempfile.TemporaryDirectory(dir=scratch_directory) as status_directory:
        rows = tasks.map(partial(_run_task, function, Path(status_directory))).take_all()
    results = {row["number"]: ray.cloudpickle.loads(row["result"].tobytes()) for row in rows}
    for result in results.values():
        if isinstance(result, HeedfulError):
            raise result
    return [results[number] for number in numbers]


def _run_task(
    function: Callable[[int], Any], directory: Path, row: dict[str, Any]
) -> dict[str, Any]:
    import ray

    result = _attempt_task(function, int(row["number"]), directory)
    return row | {"result": np.frombuffer(ray.cloudpickle.dumps(result), np.uint8)}


def _attempt_task(function: Callable[[int], Any], number: int, status_directory: Path) -> Any:
    """Return the task's result or its HeedfulError, or None if another task has already failed."""
    if (failure_marker := status_directory / "failed").exists():
        return None
    try:
        markers = (status_directory / f"{number}.{attempt}" for attempt in range(_MAX_ATTEMPTS))
        if (marker := next((path for path in markers if not path.exists()), None)) is None:
            raise HeedfulError(
                f"A Ray worker died {_MAX_ATTEMPTS} times on one task, most likely out of memory. "
                "Write the input in smaller row groups, or use machines with more memory."
            )
        with report_write_errors(marker):
            marker.touch()
        return function(number)
    except HeedfulError as error:
        with suppress(OSError):
            failure_marker.touch()
        return error


def _private(home_directory: Path) -> dict[str, str]:
    """Return environment variables that keep Ray on loopback, with no outbound requests.

    Even with usage reporting off, Ray queries cloud metadata addresses unless its home directory
    contains a cluster configuration. So an empty one is written to `home_directory`.
    """
    from huggingface_hub.constants import HF_HOME

    (home_directory / "ray_bootstrap_config.yaml").write_text("{}", encoding="utf-8")
    return {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this means loopback
        **dict.fromkeys(("HOME", "USERPROFILE"), str(home_directory)),
        "HF_HOME": HF_HOME,
        "PYTHONUSERBASE": site.getuserbase(),
    }


@contextmanager
def _override_environment(values: dict[str, str]) -> Iterator[None]:
    previous_values = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(previous_values)
