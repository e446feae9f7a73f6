"""The options, the inferred column roles and the long-format records of a table of series."""

from dataclasses import dataclass, field, fields
from typing import NamedTuple

import pandas as pd

from heedful.data.ragged import Floats, Integers
from heedful.data.tables.table import Names, format_list
from heedful.data.time.time_columns import (
    Roles,
    Times,
)
from heedful.errors import OptionError


@dataclass(frozen=True, kw_only=True)
class SeriesOptions:
    """The user's options for a table of series. A value of None is inferred."""

    target: Names = None
    time_column: Names = None
    id_column: Names = None
    ignore: Names = None
    known: Names = None
    past: Names = None
    static: Names = None
    layout: str | None = None
    date_order: str | None = None
    every: str | None = None
    aggregate: str | None = None
    absent: str | None = None
    include_stale: bool | None = None
    is_partition: bool | None = None  # Whether the table holds only some of a data set's series.

    @classmethod
    def from_estimator(cls, estimator: object) -> SeriesOptions:
        """Copy the options from the attributes of `estimator` with the same names."""
        return cls(**{option.name: getattr(estimator, option.name, None) for option in fields(cls)})

    def __post_init__(self) -> None:
        choices = {
            "layout": ("columns", "rows"),
            "aggregate": ("sum", "mean", "last"),
            "absent": ("zero", "gap"),
        }
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in (None, *allowed):
                raise OptionError(f"--{name} must be {' or '.join(allowed)}, not {value!r}.")


@dataclass(frozen=True)
class Layout:
    """The role of each column, as specified or inferred."""

    time: Roles  # empty if the row order is the only time information
    ids: tuple[str, ...]
    targets: tuple[str, ...]
    left_out: dict[str, str] = field(default_factory=dict)  # column name -> reason for exclusion
    across: bool = False  # whether the table is in wide format, with a column per period
    known: tuple[str, ...] = ()
    past: tuple[str, ...] = ()
    static: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()  # among the covariates

    @property
    def covariates(self) -> tuple[str, ...]:
        return (*self.known, *self.past, *self.static)

    @property
    def time_description(self) -> str:
        """The source of the time values, as a phrase for messages."""
        return "the header" if self.across else format_list(self.time.values()) or "the row order"

    def describe_left_out(self) -> list[str]:
        return describe_left_out(self.left_out)


def describe_left_out(left_out: dict[str, str], prefix: str = "Left out") -> list[str]:
    """Return a sentence that lists the `left_out` columns by reason, or [] if none."""
    reasons = pd.Series(list(left_out), index=list(left_out.values()), dtype=str)
    groups = [f"{format_list(names, 12)} ({reason})" for reason, names in reasons.groupby(level=0)]
    return [f"{prefix}: {'; '.join(groups)}."] if groups else []


class Records(NamedTuple):
    """A table in long format: each record has a series, a time and a value per target."""

    keys: pd.DataFrame  # the ids of each series
    groups: Integers
    times: Times
    values: dict[str, Floats]
    inputs: pd.DataFrame  # the covariates
    rows: pd.Index  # the row numbers that the user sees
