"""`heedful regress`."""

from dataclasses import asdict, replace
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from heedful.cli.options import (
    Engine,
    Input,
    ModelOptions,
    OutputOptions,
    TableOptions,
    TimeOptions,
    parse_number_list,
)
from heedful.cli.series_job import SeriesJob, predict_with_ray

CommandOption = Parameter(group=Group("Regress", sort_key=0))


def regress(
    source: Input,
    /,
    *,
    target: Annotated[str | None, CommandOption] = None,
    features: Annotated[str | None, CommandOption] = None,
    window: Annotated[int | None, CommandOption] = None,
    at: Annotated[Literal["each", "end"] | None, CommandOption] = None,
    quantiles: Annotated[str | None, CommandOption] = None,
    engine: Engine = "local",
    output: OutputOptions = OutputOptions(),
    time: TimeOptions = TimeOptions(),
    table: TableOptions = TableOptions(),
    run: ModelOptions = ModelOptions(),
) -> None:
    """Predict a column from a window of the other columns, with intervals.

    Args:
        source: A CSV, TSV, Excel, Parquet or JSON Lines file, or - for standard input.
        target: The column to predict. Rows where it is blank are predicted, not trained on.
        features: The columns to predict from. All that can be used, unless given.
        window: How many rows to look at, the row itself included.
        at: Predict at each row, or at the end of each series.
        quantiles: The levels to give. 0.1,0.9 unless given.
        engine: ray applies --model to a folder of Parquet files that need not fit in memory.
    """
    job = SeriesJob(source, run, table, replace(output, out=None) if engine == "ray" else output)
    fixed_options = {
        "target": target,
        "features": features,
        "window": window,
        "quantiles": parse_number_list(quantiles, float, "--quantiles"),
    }
    model = job.make_estimator("SeriesRegressor", fixed_options, asdict(time) | {"at": at})
    if engine == "ray":
        predict_with_ray(job, model, output.out)
        return
    training, dataset = job.prepare_inputs(model)
    job.check_capacity(len(dataset.ends if model.at == "end" else dataset.order))
    job.fit(model, training or dataset)
    page = model.report(dataset) if output.report else None
    job.write_outputs(model.predict(dataset), model.evaluate(dataset), page)
