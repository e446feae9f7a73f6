"""`heedful impute`, `denoise`, `embed`, `anomalies` and `balance`."""

import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

from heedful.cli.options import Input, LogOptions, ModelOptions, OutputOptions, TableOptions
from heedful.cli.rows_job import ColumnKindOptions, ImageJob, RowsJob, get_frame
from heedful.errors import OptionError

CommandOption = Parameter(group=Group("Job", sort_key=0), negative="")
Method = Annotated[Literal["autoencoder", "rbm"] | None, CommandOption]
_MAX_DISPLAYED_EVENTS = 20
_ANOMALY_COLUMN_COUNT = 4  # at most: score, anomaly, why and event


def impute(
    source: Input,
    /,
    *,
    method: Method = None,
    draws: Annotated[int | None, CommandOption] = None,
    mark: Annotated[bool, CommandOption] = False,
    output: OutputOptions = OutputOptions(),
    log: LogOptions = LogOptions(),
    kinds: ColumnKindOptions = ColumnKindOptions(),
    table: TableOptions = TableOptions(),
    run: ModelOptions = ModelOptions(),
) -> None:
    """Fill a table's missing cells.

    Args:
        source: A CSV, TSV, Excel, Parquet or JSON Lines file, or - for standard input.
        method: A masked autoencoder, unless rbm is given.
        draws: Give so many plausible completions, one under another, numbered in `draw`.
        mark: Add a column `filled`, which names the cells that were.
    """
    job = RowsJob(source, run, table, output)
    model = job.make_estimator("Imputer", {"method": method} | asdict(kinds), asdict(log))
    data = job.prepare_and_fit(
        model,
        check=lambda rows: model.check(rows, draws=draws, mark=mark),
        measure=lambda rows: (get_frame(rows), len(rows) * (draws or 1), mark + bool(draws)),
    )
    page = model.report(data) if output.report else None
    job.write_outputs(model.complete(data, draws=draws, mark=mark), model.evaluate(data), page)


def denoise(
    source: Input,
    /,
    *,
    noise: Annotated[str | None, CommandOption] = None,
    array: Annotated[str | None, CommandOption] = None,
    output: OutputOptions = OutputOptions(),
    log: LogOptions = LogOptions(),
    kinds: ColumnKindOptions = ColumnKindOptions(),
    table: TableOptions = TableOptions(),
    run: ModelOptions = ModelOptions(),
) -> None:
    """Take the noise out of pictures, a table or a log.

    For pictures, --out is a new folder, a .npy or .npz file, or one image file.

    Args:
        source: A table, a picture, a folder of pictures, or a .npy or .npz file.
        noise: Its standard deviation, such as 25 or 10%. With it, --train is taken as clean.
        array: Which array of a .npz INPUT to read.
    """
    job = ImageJob(source, run, table, output)
    clean = None if noise is None else run.train is not None
    model = job.make_estimator(
        "Denoiser", {"noise": noise, "clean": clean} | asdict(kinds), asdict(log)
    )
    data = job.prepare_and_fit(model, array, job.check_output)
    result, page = model.denoised(data), model.report(data) if output.report else None
    if is_image_data := model.schema_ is None:
        job.save_images(result)
    job.write_outputs(None if is_image_data else result, model.evaluate(data), page)


def embed(
    source: Input,
    /,
    *,
    size: Annotated[int | None, CommandOption] = None,
    color: Annotated[str | None, CommandOption] = None,
    show: Annotated[str | None, CommandOption] = None,
    method: Method = None,
    text_column: Annotated[str | None, CommandOption] = None,
    array: Annotated[str | None, CommandOption] = None,
    output: OutputOptions = OutputOptions(),
    kinds: ColumnKindOptions = ColumnKindOptions(),
    table: TableOptions = TableOptions(),
    run: ModelOptions = ModelOptions(),
) -> None:
    """Turn each row or picture into a few numbers, and draw a map of them.

    Args:
        source: A table, a folder of pictures, a .npy or .npz file, or for rbm a .txt file.
        size: The numbers in a code: 2 unless given, or for rbm the hidden units.
        color: The column that colours the map. It is kept out of the codes.
        show: The columns that the map shows for each point, such as name,city, or file.
        method: An autoencoder, or rbm for many features that are each on or off.
        text_column: For rbm, read this column as a bag of words.
        array: Which array of a .npz INPUT to read.
    """
    job = RowsJob(source, run, table, output)
    if run.model and not method:
        from heedful.engine.model_file import read_header

        method = "rbm" if read_header(run.model).get("estimator") == "RBM" else None
    if method == "rbm":
        model = job.make_estimator(
            "RBM", {"hidden_units": size} | asdict(kinds), {"text_column": text_column}
        )
    elif text_column:
        raise OptionError("--text-column is for --method rbm.")
    else:
        model = job.make_estimator("Embedder", {"n_components": size} | asdict(kinds), {})
    _add_ignored_column(model, color)

    from heedful.unsupervised.base.encoder_estimator import select_passthrough_columns

    data = job.prepare_and_fit(
        model,
        array,
        lambda data: model.check(data, color, show),
        lambda data: (select_passthrough_columns(data, color), len(data), size or 2),
    )
    page = model.report(data, color, show) if output.report else None
    job.write_outputs(model.codes(data, color), model.evaluate(data), page)


def anomalies(
    source: Input,
    /,
    *,
    share: Annotated[float | None, CommandOption] = None,
    label: Annotated[str | None, CommandOption] = None,
    show: Annotated[str | None, CommandOption] = None,
    events: Annotated[Path | None, CommandOption] = None,
    array: Annotated[str | None, CommandOption] = None,
    output: OutputOptions = OutputOptions(),
    log: LogOptions = LogOptions(),
    kinds: ColumnKindOptions = ColumnKindOptions(),
    table: TableOptions = TableOptions(),
    run: ModelOptions = ModelOptions(),
) -> None:
    """Find the rows or pictures that are unlike the rest, and say why.

    Args:
        source: A table, a folder of pictures, or a .npy or .npz file.
        share: Flag this share, such as 0.01, and not just what stands out.
        label: A column that tells the real anomalies. It is only used for the verdict.
        show: The columns that the report lists for each anomaly, such as name,city, or file.
        events: With --time-column, write all the events to this file.
        array: Which array of a .npz INPUT to read.
    """
    job = RowsJob(source, run, table, output, extra_output=events)
    model = job.make_estimator(
        "AnomalyDetector", asdict(kinds), asdict(log) | {"contamination": share}
    )
    if events and (model.time_column or "none") == "none":
        raise OptionError("--events needs a --time-column.")
    _add_ignored_column(model, label)

    from heedful.base.evaluation import EvaluationWarning

    with warnings.catch_warnings():
        if label:  # the evaluation on labels replaces that on synthetic anomalies
            warnings.simplefilter("ignore", EvaluationWarning)
        data = job.prepare_and_fit(
            model,
            array,
            lambda data: model.check(data, label, show),
            lambda data: (get_frame(data), len(data), _ANOMALY_COLUMN_COUNT),
        )
    findings, page = model.find(data), model.report(data, label, show) if output.report else None
    if events:
        from heedful.data.io.writer import write_table

        write_table(findings.events, events)
    max_events = None if output.json else _MAX_DISPLAYED_EVENTS
    tables = {} if findings.events is None else {"events": findings.events[:max_events]}
    job.print_status(f"Flagged: {findings.flagged_count:,} of {len(data):,}.")
    job.write_outputs(findings.table, model.evaluate(data, label), page, **tables)


def balance(
    source: Input,
    /,
    *,
    label: Annotated[str | None, CommandOption] = None,
    ratio: Annotated[float | None, CommandOption] = None,
    folds: Annotated[int | None, CommandOption] = None,
    output: OutputOptions = OutputOptions(),
    kinds: ColumnKindOptions = ColumnKindOptions(),
    table: TableOptions = TableOptions(),
    run: ModelOptions = ModelOptions(),
) -> None:
    """Add new rows for the rare classes of a table, and test whether that helps.

    Args:
        source: A CSV, TSV, Excel, Parquet or JSON Lines file, or - for standard input.
        label: The column of classes.
        ratio: Bring each class up to this share of the largest. 1 unless given.
        folds: Of the cross-validation behind the verdict. 3 unless given, and 0 skips it.
    """
    job = RowsJob(source, run, table, output)
    model = job.make_estimator(
        "Balancer", asdict(kinds), {"label": label, "ratio": ratio, "folds": folds}
    )
    data = job.prepare_and_fit(
        model, check=model.check, measure=lambda rows: _measure_balanced(rows, model.ratio)
    )
    balanced, page = model.balanced(data), model.report(data) if output.report else None
    added_count, marker_column = len(balanced) - len(data), balanced.columns[-1]
    job.print_status(f"Added {added_count:,} rows, marked in the column {marker_column}.")
    job.write_outputs(balanced, model.evaluate(data), page)


def _measure_balanced(rows: Any, ratio: float) -> tuple[Any, int, int]:
    from heedful.unsupervised.balance.generation import count_rows_to_add, group_by_class

    classes = group_by_class(rows.cells, rows.schema.names.index(rows.schema.label))
    return get_frame(rows), len(rows) + sum(count_rows_to_add(classes, ratio)), 1


def _add_ignored_column(model: Any, column: str | None) -> None:
    """Add `column` to `model.ignore`, unless the saved model was trained on it."""
    schema = getattr(model, "schema_", None)
    if column and column.casefold() not in map(str.casefold, schema.names if schema else ()):
        ignored = [model.ignore] if isinstance(model.ignore, str) else list(model.ignore or ())
        model.set_params(ignore=[*ignored, column])
