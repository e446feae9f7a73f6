"""Match the ids in a `--future` table to the series of the history."""

import re

import pandas as pd

from heedful.data.records.id_labels import normalize_label
from heedful.data.tables.table import TEXT, Table, format_list
from heedful.errors import DataError
from heedful.series.data.panel import Panel


def get_id_labels(panel: Panel, name: str) -> pd.Series:
    return panel.keys[name].astype(str).astype(TEXT)


def match_plan_ids(panel: Panel, future: Table) -> pd.DataFrame:
    """Return the id columns that `future` has, with each label spelled as the history spells it."""
    layout, ids = panel.reading.layout, pd.DataFrame(index=future.frame.index)
    used = {*layout.ids, *layout.covariates, *layout.time.values(), *layout.left_out}
    for name in layout.ids:
        labels = set(get_id_labels(panel, name))
        if name in future.names:
            ids[name] = _match_labels(future, name, labels)
            continue
        for other in (other for other in future.names if other not in {*used, *layout.targets}):
            cells = {normalize_label(str(cell)) for cell in future.read_labels(other).unique()}
            if len(labels) > 1 and cells <= set(map(normalize_label, labels)):
                raise DataError(
                    f"{future.source}, column {other!r} holds ids that {panel.source} has in "
                    f"{name!r}. Rename it to {name!r}, or remove it to plan for all series."
                )
    if ids.columns.empty:
        return ids
    series = pd.MultiIndex.from_arrays([get_id_labels(panel, name) for name in ids.columns])
    if (is_unmatched := ~pd.MultiIndex.from_frame(ids).isin(series)).any():
        unmatched = ids[is_unmatched].drop_duplicates().to_numpy()
        problem = (
            f"{future.source}: the {format_list(ids.columns)} of "
            f"{is_unmatched.sum():,} rows matches no "
            f"series in {panel.source}: {format_list(' / '.join(key) for key in unmatched)}."
        )
        if is_unmatched.all():
            example = " / ".join(map(str, series[0]))
            raise DataError(f"{problem} Write the ids as there, such as {example!r}.")
        future.notes.append(f"{problem} Those rows are not used.")
    return ids


def _match_labels(future: Table, name: str, labels: set[str]) -> pd.Series:
    """Respell a column as `labels`: exactly, else in any case, else without leading zeros."""
    column = future.read_labels(name).fillna("")
    if (is_blank := (column == "").to_numpy(dtype=bool)).any():
        raise DataError(
            f"{future.describe_cell(name, is_blank.argmax())} is "
            "empty, so the row is in no series. "
            "Fill it in."
        )
    spellings = {label: label for label in column.unique()}
    unresolved = set(spellings) - labels
    for normalize in (normalize_label, _strip_leading_zeros):
        candidates: dict[str, list[str]] = {}
        for label in sorted(labels) if unresolved else ():
            candidates.setdefault(normalize(label), []).append(label)
        for label in sorted(unresolved):
            if len(matches := candidates.get(normalize(label), [])) > 1:
                raise DataError(
                    f"{future.describe_cell(name, (column == label).argmax())}: "
                    f"{label!r} may be any of the "
                    f"series {format_list(map(repr, matches))}. Write it as the history does."
                )
            if matches:
                spellings[label] = matches[0]
                unresolved.remove(label)
    if respelled := [f"{old!r} as {new!r}" for old, new in spellings.items() if old != new]:
        future.notes.append(
            f"{future.source}, column {name!r} is read with {format_list(respelled, 3)}."
        )
    return column.map(spellings).astype(TEXT)


def _strip_leading_zeros(label: str) -> str:
    return re.sub(r"^0+(?=\d+$)", "", normalize_label(label))
