"""The base class of the forecaster and the regressor: shared options and fitted state."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from heedful.base.estimator import Estimator
from heedful.data.tables.table import Codes, Names
from heedful.data.time.time_columns import Timestamps
from heedful.errors import DataError


@dataclass(kw_only=True, eq=False, repr=False)
class SeriesEstimator(Estimator):
    time_column: Names = None
    id_column: Names = None
    ignore: Names = None
    date_order: str | None = None
    every: str | None = None
    aggregate: str | None = None
    missing_values: Codes = None

    if TYPE_CHECKING:  # fitted attributes, so neither dataclass fields nor options

        def __post_init__(self) -> None:
            self._requested_quantiles: tuple[float, ...]  # the levels to output
            self._trained_on: list[str]
            self._last_timestamp: Timestamps  # (1,), the end of the training data
            self._fingerprint: int | None  # of the training data; None after loading

    def _get_summary(self) -> dict[str, str]:
        return {"trained on": " ".join(self._trained_on)}

    def _get_state(self) -> dict[str, Any]:
        return {
            "quantiles": self._requested_quantiles,
            "trained_on": self._trained_on,
            "last_moment": [str(self._last_timestamp[0]), self._last_timestamp.dtype.name],
        }

    def _set_state(self, state: dict[str, Any]) -> None:
        self._requested_quantiles, self._trained_on = tuple(state["quantiles"]), state["trained_on"]
        self._last_timestamp = np.array(state["last_moment"][:1]).astype(state["last_moment"][1])
        self._fingerprint = None


def check_column_collisions(output_columns: set[str], retained_columns: Iterable[str]) -> None:
    """Raise DataError if one of the user's `retained_columns` is also in `output_columns`."""
    if collisions := output_columns.intersection(retained_columns):
        raise DataError(f"The result has its own column {collisions.pop()!r}. Rename yours.")
