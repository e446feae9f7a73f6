"""Undo the conventions of pivot tables and statistics portals, before series are read."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from heedful.data.ragged import Flags
from heedful.data.records.ids import has_id_name
from heedful.data.tables.table import Table, format_list
from heedful.data.time.time_roles import split_name_words

_MAX_OUTLINE_COLUMNS = 6
_MIN_OUTLINE_BLANK_FRACTION = 0.4  # Groups of two rows leave half of the cells blank.
_MAX_INNER_COLUMNS = 2  # Such as a year and a month.
# The U.S. Bureau of Labor Statistics numbers a year's average after its last period.
_ANNUAL_LABELS = {"m13": "m12", "q05": "q04", "s03": "s02"}


def fill_outline_labels(table: Table, exclude: list[str]) -> Table:
    """Repeat the labels that a pivot table writes only in the first row of each group.

    The leading columns must be nested, and with the next ones identify each row where the other
    labels do not. No measurement, and no column in `exclude`, is filled.
    """
    names: list[str] = []
    is_blank: dict[str, Flags] = {}
    for name in table.names[:_MAX_OUTLINE_COLUMNS]:
        mask = _get_blank_mask(table.frame[name])
        if not mask.any():
            break
        if name in exclude or mask[0] or (names and (mask & ~is_blank[names[-1]]).any()):
            return table
        names.append(name)
        is_blank[name] = mask
    if not names or is_blank[names[0]].mean() < _MIN_OUTLINE_BLANK_FRACTION:
        return table
    outer_labels = table.frame[names[0]][~is_blank[names[0]]]
    if not outer_labels.is_unique or any(_holds_fractions(table, name) for name in names):
        return table
    others = table.names[len(names) :]
    labels = [n for n in others[:_MAX_OUTLINE_COLUMNS] if has_id_name(n) or not table.is_numeric(n)]
    filled = table.frame.assign(
        **{name: table.frame[name].mask(mask).ffill() for name, mask in is_blank.items()}
    )
    for count in range(1, _MAX_INNER_COLUMNS + 1):
        inner = others[:count]
        if not inner or not filled.duplicated(list({*inner, *labels})).any():
            break
        if not filled.duplicated([*names, *inner]).any():
            table.notes.append(
                f"Blank cells of {format_list(names)} are read as the label above them."
            )
            return replace(table, frame=filled)
    return table


def remove_annual_rows(table: Table) -> Table:
    """Return `table` without the rows that hold a whole year among its months or quarters."""
    for name in table.names:
        if split_name_words(name) != "period":
            continue
        labels = set(table.sample_cells(name))
        for annual, last in _ANNUAL_LABELS.items():
            if {annual, last} <= labels and annual == max(labels):
                is_annual = table.read_labels(name).str.lower().isin([annual]).to_numpy()
                table.notes.append(
                    f"In {name!r}, {annual.upper()!r} is the whole year. Its rows are left out."
                )
                return replace(table, frame=table.frame[~is_annual])
    return table


def split_packed_ids(table: Table) -> Table:
    r"""Split Eurostat's first column, `freq,unit,geo\TIME_PERIOD`, into its dimensions."""
    packed = table.names[0]
    if not re.search(r"(?i)\\time(_period)?$", packed):
        return table
    dimensions = packed.rpartition("\\")[0].split(",")
    cells = table.read_labels(packed).str.split(",", expand=True)
    if cells.shape[1] != len(dimensions) or set(dimensions) & set(table.names):
        return table
    columns = [cells.set_axis(dimensions, axis=1), table.frame.drop(columns=packed)]
    return replace(table, frame=pd.concat(columns, axis=1))


def _holds_fractions(table: Table, name: str) -> bool:
    return table.is_numeric(name) and not table.sample_cells(name).str.fullmatch(r"\d+(\.0)?").all()


def _get_blank_mask(column: pd.Series) -> Flags:
    return np.asarray(column.isna().to_numpy() | column.isin(["", " "]).to_numpy(), dtype=bool)
