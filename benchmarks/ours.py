"""heedful's entries, with default options. Each returns rows of figures by name."""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import protocols
from benchmarks.costs import run_module
from benchmarks.protocols import ETT_END, ETT_TRAIN, ETT_VALIDATION
from benchmarks.published_protocols import CHRONOS
from heedful import Forecaster, HeedfulWarning, SeriesRegressor
from heedful.series.data.windows import OriginRange, Origins
from heedful.series.forecast.prediction import predict_windows

warnings.simplefilter("ignore", HeedfulWarning)


def _windows(model, frame):
    return model._prepare_inference(frame)[2]


def _ett_mse(frame, horizon, **options):
    """Weights from the training rows, choices from the next, and every test window scored."""
    held_out = {"validation": ETT_VALIDATION - ETT_TRAIN, "backtests": 0, "refit": False}
    model = Forecaster(horizon, **held_out, **options).fit(frame[:ETT_VALIDATION])
    windows, each = _windows(model, frame), np.ones(frame.shape[1], dtype=int)
    stretch = OriginRange(each * ETT_VALIDATION, each * (ETT_END - horizon), each * ETT_END)
    origins = stretch.sample(len(stretch))
    return np.mean(
        (predict_windows(model.module_, windows, origins).mean - windows.get_targets(origins)) ** 2
    )


def ett(folder):
    rows = {}
    for name in ("ETTh1", "ETTh2"):
        frame = protocols.ett(folder, name)
        errors = {str(horizon): _ett_mse(frame, horizon) for horizon in protocols.ETT_HORIZONS}
        rows[name] = errors | {"mean": np.mean(list(errors.values()))}
    return rows


def race(folder):
    rows, frame = {}, protocols.ett(folder, "ETTh1")
    for name, budget in (("heedful", None), ("heedful, budget 2s", "2s")):
        started = time.perf_counter()
        rows[name] = {"MSE": _ett_mse(frame, 96, budget=budget)}
        rows[name]["seconds"] = time.perf_counter() - started
    return rows


def m4(folder):
    train, truth = protocols.m4_hourly(folder)
    started = time.perf_counter()
    model = Forecaster(48).fit(train)
    result = model.predict(train)
    seconds = time.perf_counter() - started
    windows = _windows(model, train)
    ends = Origins.from_series_ends(windows.series, np.arange(len(train)))
    assert list(result["V1"].unique()) == list(train.index)
    median = result["forecast"].to_numpy().reshape(truth.shape)
    return {
        "heedful": protocols.m4_scores(train, truth, median) | {"seconds": seconds},
        "its linear part": protocols.m4_scores(
            train, truth, predict_windows(model.module_, windows, ends).linear
        ),
        "seasonal naive": protocols.m4_scores(
            train, truth, windows.forecast_seasonal_naive(ends, 24, 48)
        ),
    }


def five(folder):
    errors, coverages, naive, seconds = {}, {}, {}, 0.0
    for name, task in protocols.five_sets(folder).items():
        started, histories = time.perf_counter(), task.histories()
        model = Forecaster(task.horizon).fit(histories[0])
        results = [_from_the_end(model, history, task.horizon) for history in histories]
        seconds += time.perf_counter() - started
        errors[name], coverages[name] = task.scores(*np.stack(results, 1)).values()
        naive[name] = min(task.scores(task.repeating(s))["error"] for s in (1, *task.seasons))
    return {
        "better naive": protocols.summary(naive),
        "heedful": protocols.summary(errors, coverages, seconds),
    }


def _from_the_end(model, history, horizon):
    """A forecast starts after the last value, so a history that ends in a gap is carried on."""
    history = history.fillna(history.ffill().where(history.bfill().isna()))
    result = model.predict(history)[["forecast", "q10", "q90"]].to_numpy()
    return result.reshape(-1, horizon, 3).T


def bikes(folder):
    frame = protocols.bikes(folder)
    days, started = protocols.bike_days(frame), time.perf_counter()
    model = Forecaster(24, known=protocols.BIKES_KNOWN).fit(days[0][0])
    seconds = time.perf_counter() - started
    forecasts = [model.predict(past, future=future)["forecast"] for past, future in days]
    linear = model.evaluate(frame).scores["mae"]["the linear model"]
    return {
        "heedful": protocols.bike_error(frame, forecasts) | {"seconds": seconds},
        "its linear part": {"MAE": linear},
    }


def blended(folder):
    """With Chronos-2 added, on the protocols of `five`, `m4` and `bikes`."""
    rows, add = {}, {"pretrained": CHRONOS}
    for name, task in protocols.five_sets(folder).items():
        histories = task.histories()
        model = Forecaster(task.horizon, **add).fit(histories[0])
        results = [_from_the_end(model, history, task.horizon) for history in histories]
        rows[f"{name}, MASE"] = task.scores(*np.stack(results, 1)) | _share(model)

    train, truth = protocols.m4_hourly(folder)
    model = Forecaster(48, **add).fit(train)
    median = model.predict(train)["forecast"].to_numpy().reshape(truth.shape)
    rows["M4 Hourly, OWA"] = {"error": protocols.m4_scores(train, truth, median)["OWA"]}
    rows["M4 Hourly, OWA"] |= _share(model)

    days = protocols.bike_days(frame := protocols.bikes(folder))
    model = Forecaster(24, known=protocols.BIKES_KNOWN, **add).fit(days[0][0])
    forecasts = [model.predict(past, future=future)["forecast"] for past, future in days]
    error = protocols.bike_error(frame, forecasts)["MAE"]
    return rows | {"Bikes with covariates, MAE": {"error": error} | _share(model)}


def _share(model):
    return {"its share": model.member_.shares[1]}


def parts(folder):
    history, truth = protocols.car_parts(folder)
    result = Forecaster(12).fit(history).predict(history)
    assert list(result["part"].unique()) == list(history.index)
    means = {
        "heedful": result["mean"].to_numpy().reshape(truth.shape),
        "all zeros": 0,
        "the history's mean": history.to_numpy().mean(1, keepdims=True),
    }
    return {name: protocols.parts_scores(history, truth, mean) for name, mean in means.items()}


def engines(folder):
    (train, test, left), rows = protocols.engines(folder), {}
    for seed in range(3):
        started = time.perf_counter()
        predicted = SeriesRegressor("life", at="end", random_state=seed).fit(train).predict(test)
        rows[f"heedful, seed {seed}"] = protocols.life_scores(left, predicted["prediction"])
        rows[f"heedful, seed {seed}"]["seconds"] = time.perf_counter() - started
    return rows | {"heedful, mean": pd.DataFrame(rows).mean(axis=1).to_dict()}


def predicting(_):
    model = Forecaster(96, budget="5s").fit(protocols.made_up(10, 3000))
    return {"heedful": protocols.prediction_times(model.predict)}


def scale(_):
    rows = {}
    with tempfile.TemporaryDirectory() as scratch:
        data, out = Path(scratch, "data.csv"), Path(scratch, "next.csv")
        for series in (1000, 10_000):
            protocols.made_up(series, 1000).to_csv(data, index=False)
            arguments = ["heedful", "forecast", data, "--horizon", "24", "--out", out]
            rows[f"{series // 1000} million rows in {series:,} series"] = run_module(arguments)
    return rows


def command(folder):
    """Whole commands, start-up included."""
    with tempfile.TemporaryDirectory() as scratch:
        outputs = ["--out", Path(scratch, "next.csv"), "--report", Path(scratch, "next.html")]
        model = Path(scratch, "model.safetensors")
        hourly, monthly = folder / "ETTh1.csv.gz", folder / "airline_passengers.csv"
        commands = {
            "`pip --help`": ["pip", "--help"],
            "`heedful --help`": ["heedful", "--help"],
            "ETTh1, horizon 96, with report": [
                "heedful",
                "forecast",
                hourly,
                "--horizon",
                "96",
                *outputs,
                "--save",
                model,
            ],
            "ETTh1 with `--model`": ["heedful", "forecast", hourly, "--model", model],
            "Airline, horizon 12": ["heedful", "forecast", monthly, "--horizon", "12"],
        }
        return {name: run_module(arguments) for name, arguments in commands.items()}
