"""Validating, joining and splitting off the class column of a table."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array, column_or_1d

from heedful.data.io.reader import is_table, read_table
from heedful.data.io.writer import match_frame_type
from heedful.data.rows.column_kinds import is_case_sensitive, read_categories
from heedful.data.tables.columns import MAX_OUTPUT_CATEGORIES
from heedful.data.tables.table import Table, format_list
from heedful.errors import DataError, OptionError

SEPARATE_LABEL_COLUMN = "the label"  # for labels passed separately from the features
MIN_CLASS_ROWS = 3


def check_label(table: Table, label: str | None, case_sensitive: bool | None = None) -> str:
    """Return the name of the class column. Raise an error if it cannot be trained on."""
    if label is None and SEPARATE_LABEL_COLUMN not in table.names:
        raise OptionError(
            f"Name the column of classes with --label. There are {format_list(table.names, 12)}."
        )
    name, *_ = table.resolve_columns(
        SEPARATE_LABEL_COLUMN if SEPARATE_LABEL_COLUMN in table.names else label, "--label"
    )
    if case_sensitive is None:
        case_sensitive = is_case_sensitive(table, name)
    classes = read_categories(table, name, case_sensitive)
    location = f"{table.source}, column {name!r}"
    if (is_blank := classes.isna().to_numpy()).any():
        raise DataError(
            f"{table.describe_cell(name, is_blank.argmax())}: the label "
            f"is missing, as in {is_blank.sum():,} "
            "rows in all. Fill or remove them."
        )
    counts = classes.value_counts()
    has_fractions = table.is_numeric(name) and (table.numbers(name) % 1 > 0).any()
    if len(counts) > MAX_OUTPUT_CATEGORIES or (
        len(counts) > 10 and (has_fractions or counts.median() < 2)
    ):
        raise DataError(
            f"{location} has {len(counts):,} values, so it is continuous, or an id. "
            "Name a column of classes."
        )
    if table.read_labels(name).nunique() > len(counts):
        table.notes.append(f"{location}: labels that differ only in letter case are one class.")
    if len(counts) == 1:
        raise DataError(f"{location} has just one class, so there is nothing to balance.")
    if len(rare := counts[counts < MIN_CLASS_ROWS]):
        rare_labels = table.read_labels(name)[classes.isin(rare.index)].unique()
        raise DataError(
            f"{location}: the class {format_list(map(repr, rare_labels))} "
            "has too few rows to learn from. "
            f"It takes {MIN_CLASS_ROWS}. Remove it, or join it to another."
        )
    return name


def join_label_column(features: Any, labels: Any) -> pd.DataFrame:
    """Return `features` and `labels` as one pandas frame. Array columns are named x0, x1, ..."""
    if isinstance(features, pd.DataFrame):
        frame = features.reset_index(drop=True)
    elif is_table(features):
        frame = read_table(features).frame.reset_index(drop=True)
    else:
        frame = pd.DataFrame(check_array(features, ensure_all_finite="allow-nan")).add_prefix("x")
    column = labels.array if isinstance(labels, pd.Series) else column_or_1d(labels)
    if len(column) != len(frame):
        raise DataError(f"There are {len(frame):,} rows, and {len(column):,} labels.")
    return frame.assign(**{SEPARATE_LABEL_COLUMN: column})


def split_label_column(frame: pd.DataFrame, features: Any, labels: Any) -> tuple[Any, Any]:
    """Invert `join_label_column`, restoring the container types of `features` and `labels`."""
    feature_frame, column = frame.drop(columns=SEPARATE_LABEL_COLUMN), frame[SEPARATE_LABEL_COLUMN]
    if isinstance(labels, pd.Series):
        classes: Any = pd.Series(column.astype(labels.dtype), name=labels.name)
    else:
        classes = column.to_numpy(np.asarray(labels).dtype)
    return match_frame_type(features, feature_frame) if is_table(
        features
    ) else feature_frame.to_numpy(), classes
