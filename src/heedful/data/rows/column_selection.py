"""Selection of the columns that a tabular model is trained on, and of their kinds."""

from collections import Counter
from collections.abc import Sequence
from string import digits

from heedful.data.records.extraction import resolve_present_columns
from heedful.data.records.layout import SeriesOptions, describe_left_out
from heedful.data.rows.column_kinds import CATEGORIES, NUMBERS, KindInference
from heedful.data.tables.columns import Encoding
from heedful.data.tables.table import Table
from heedful.errors import DataError, OptionError

MAX_MODEL_COLUMNS = 2000
IGNORED = "ignored"
_MIN_FAMILY_SIZE = 100  # so many columns such as pixel1 and pixel2 are measurements
_EDGE_COLUMNS = 20  # at each end of a table that is too wide, where its ids and notes would be


class NoColumnsError(DataError):
    """A table has no column of numbers or categories."""

    left_out: dict[str, str]


def infer_kinds(
    table: Table,
    names: Sequence[str],
    explicit_kinds: dict[str, str],
    is_array: bool,
    is_log: bool,
    prefers_identifiers: bool,
) -> dict[str, str]:
    """Return the kind of each of `names`, from `explicit_kinds` or else by inference.

    If `is_array`, the other columns are numeric unless they are empty.
    """
    compared = [name for name in names if explicit_kinds.get(name) != IGNORED]
    inference = KindInference(table, compared, is_log, prefers_identifiers)
    family_sizes = Counter(name.rstrip(digits) for name in names)

    def infer_kind(name: str) -> str:
        if is_array:
            return "empty" if table.frame[name].isna().all() else NUMBERS
        is_in_family = family_sizes[name.rstrip(digits)] >= _MIN_FAMILY_SIZE
        return NUMBERS if is_in_family and table.is_numeric(name) else inference.infer_kind(name)

    return {name: explicit_kinds.get(name) or infer_kind(name) for name in names}


def get_fitted_kinds(
    table: Table,
    names: Sequence[str],
    ignored: Sequence[str],
    encodings: Sequence[Encoding],
    left_out: dict[str, str],
) -> dict[str, str]:
    """Return the kinds of a model's columns in its order, then why the other `names` are unused."""
    columns = table.resolve_columns([encoding.name for encoding in encodings], "The model")
    if used := [name for name in ignored if name in columns]:
        raise OptionError(
            f"The model was trained on {used[0]!r}. Train a new one with --ignore {used[0]!r}."
        )
    kinds = {
        name: CATEGORIES if encoding.categories else NUMBERS
        for name, encoding in zip(columns, encodings, strict=True)
    }
    reasons = {table.find_column(name): reason for name, reason in left_out.items()}
    reasons |= dict.fromkeys(ignored, IGNORED)
    return kinds | {n: reasons.get(n, "new to the model") for n in names if n not in kinds}


def check_fitted_kinds(fitted: dict[str, str], explicit_kinds: dict[str, str]) -> None:
    """Raise OptionError if `explicit_kinds` contradicts the `fitted` kinds."""
    for name, kind in explicit_kinds.items():
        if fitted.get(name, IGNORED) not in (kind, IGNORED):
            raise OptionError(
                f"The model does not read {name!r} as {kind}. "
                f"Train a new one with --{kind} {name!r}."
            )


def check_width(table: Table, options: SeriesOptions) -> None:
    """Raise DataError if `table` has too many columns, before all its cells are parsed."""
    if len(table.names) <= MAX_MODEL_COLUMNS:
        return
    named = {
        name
        for option in (options.ignore, options.time_column, options.id_column)
        for name in resolve_present_columns(table, option)
    }
    names = [name for name in table.names if name not in named]
    inference = KindInference(table, [])
    edges = {*names[:_EDGE_COLUMNS], *names[-_EDGE_COLUMNS:]}
    unused_count = sum(inference.infer_kind(name) not in (NUMBERS, CATEGORIES) for name in edges)
    check_column_count(table, max(len(names) - unused_count, 1), {})


def check_column_count(table: Table, count: int, left_out: dict[str, str]) -> None:
    message = (
        f"{table.source} has {count:,} columns of numbers or categories, and there must be "
        f"1 to {MAX_MODEL_COLUMNS:,}."
    )
    if count > MAX_MODEL_COLUMNS:
        raise DataError(f"{message} Leave some out with --ignore.")
    if not count:
        advice = "To use one of those, pass it to --numbers or --categories."
        error = NoColumnsError(" ".join([message, *describe_left_out(left_out), advice]))
        error.left_out = left_out
        raise error
