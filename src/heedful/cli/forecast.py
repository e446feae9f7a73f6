"""`heedful forecast`."""

from dataclasses import asdict, replace
from pathlib import Path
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
from heedful.errors import OptionError

CommandOption = Parameter(group=Group("Forecast", sort_key=0), show_default=False)
CovariateOption = Parameter(group=Group("Covariates", sort_key=1))


def forecast(
    source: Input,
    /,
    *,
    horizon: Annotated[int | None, CommandOption] = None,
    target: Annotated[str | None, CommandOption] = None,
    quantiles: Annotated[str | None, CommandOption] = None,
    season: Annotated[str | None, CommandOption] = None,
    layout: Annotated[Literal["columns", "rows"] | None, CommandOption] = None,
    absent: Annotated[Literal["zero", "gap"] | None, CommandOption] = None,
    include_stale: Annotated[bool, CommandOption, Parameter(negative="")] = False,
    total: Annotated[bool, CommandOption, Parameter(negative="")] = False,
    backtest: Annotated[int | None, CommandOption] = None,
    errors: Annotated[Path | None, CommandOption] = None,
    pretrained: Annotated[str | None, CommandOption] = None,
    known: Annotated[str | None, CovariateOption] = None,
    future: Annotated[Path | None, CovariateOption] = None,
    past: Annotated[str | None, CovariateOption] = None,
    static: Annotated[str | None, CovariateOption] = None,
    calendar: Annotated[bool | None, CovariateOption] = None,
    engine: Engine = "local",
    output: OutputOptions = OutputOptions(),
    time: TimeOptions = TimeOptions(),
    table: TableOptions = TableOptions(),
    run: ModelOptions = ModelOptions(),
) -> None:
    """Forecast the next values of one or many series, with intervals.

    Args:
        source: A CSV, TSV, Excel, Parquet or JSON Lines file, or - for standard input.
        horizon: How many steps to forecast.
        target: The columns to forecast. Every measurement unless given.
        quantiles: The levels to give. 0.1,0.5,0.9 unless given.
        season: The lengths of cycles in steps, such as 24,168, or 1 for none.
        layout: Whether series run down the columns or along the rows.
        absent: What a time with no row means.
        include_stale: Also forecast series that stopped long ago, each from its own end.
        total: Give each series' sum over the horizon, with quantiles of its own.
        backtest: Give the forecasts from this many past origins, and their errors.
        errors: With --backtest, write the errors by series and by step to this file.
        pretrained: Add a published model to the local one, such as amazon/chronos-2.
        known: Columns known ahead, such as price,holiday.
        future: A table of their coming values, unless INPUT ends in rows with a blank target.
        past: Columns known only for the past.
        static: Columns that are constant in each series.
        calendar: Learn from the time of day, week and year. On when there are other covariates.
        engine: ray applies --model to a folder of Parquet files that need not fit in memory.
    """
    if horizon is None and run.model is None:
        raise OptionError("Say how many steps to forecast, such as --horizon 24.")
    if errors and backtest is None:
        raise OptionError("--errors needs --backtest, such as --backtest 8.")
    if backtest is not None and (backtest < 1 or total or run.model or run.train):
        raise OptionError(
            "--backtest takes a count from 1, and learns from INPUT before those origins. "
            "It does not go with --total, --model or --train."
        )
    if engine == "ray" and future:
        raise OptionError("With --engine ray, put the rows of --future in the folder itself.")
    job_output = replace(output, out=None) if engine == "ray" else output
    job = SeriesJob(source, run, table, job_output, extra_input=future, extra_output=errors)
    fixed_options = {
        "quantiles": parse_number_list(quantiles, float, "--quantiles"),
        "season": parse_number_list(season, int, "--season"),
        "known": known,
        "past": past,
        "static": static,
        "calendar": calendar,
        "backtests": backtest,
        "pretrained": pretrained,
    }
    runtime_options = {
        "target": target,
        "layout": layout,
        "absent": absent,
        "include_stale": include_stale or None,
    }
    model = job.make_estimator(
        "Forecaster",
        fixed_options,
        asdict(time) | runtime_options | {"horizon": None if run.model else horizon},
    )
    if engine == "ray":
        predict_with_ray(job, model, output.out, horizon=horizon, total=total)
        return
    training, history = job.prepare_inputs(model, future=future and job.load_table(future))
    if backtest is None:
        model.check(history, horizon=horizon, total=total)
    step_count = 1 if total else (horizon or history.horizon) * (backtest or 1)
    job.check_capacity(step_count * int((~history.stale).sum()))
    job.fit(model, training or history)
    page = model.report(history, horizon=horizon) if output.report else None
    if backtest is None:
        job.write_outputs(
            model.predict(history, horizon=horizon, total=total), model.evaluate(history), page
        )
        return
    tables = model.backtest(history)
    if errors:
        from heedful.data.io.writer import write_table

        write_table(tables.errors, errors)
    job.write_outputs(
        tables.forecasts,
        model.evaluation_,
        page,
        by_series=tables.by_series,
        by_step=tables.by_step,
    )
