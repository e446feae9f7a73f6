"""The peers' entries. These run in the peers' own environment, at its default precision."""

import time

import numpy as np
import torch

from benchmarks import plain, protocols
from benchmarks.protocols import ETT_END, ETT_TRAIN, ETT_VALIDATION, TARGET_MSE

_LOOKBACK = 336
_CONTEXT = 2048  # the steps that the statistical models are refitted on at each origin


def race(folder):
    """PatchTST at its paper's size for ETTh1, stopped as soon as it reaches the target.

    The clock counts its training and one test pass, but not the passes that found it short.
    """
    from neuralforecast import NeuralForecast
    from pytorch_lightning import Callback

    frame, lookback, row = protocols.ett(folder, "ETTh1"), _LOOKBACK, {}
    values = torch.tensor(frame.to_numpy().T, dtype=torch.float32)
    tests = values[:, ETT_VALIDATION - lookback : ETT_END].unfold(1, lookback + 96, 1).flatten(0, 1)

    class StopAtTarget(Callback):
        unclocked = 0.0

        @torch.no_grad()
        def on_train_batch_end(self, trainer, model, *_):
            if trainer.global_step % 50:
                return
            paused = time.perf_counter()
            model.eval()
            batches = tests[:, :lookback, None].split(256)
            forecast = torch.cat([model({"insample_y": batch}) for batch in batches])[..., 0]
            model.train()
            row["MSE"] = float((forecast - tests[:, lookback:]).square().mean())
            row["seconds"] = time.perf_counter() - started - self.unclocked
            row["steps"] = trainer.global_step
            self.unclocked += time.perf_counter() - paused
            trainer.should_stop = row["MSE"] <= TARGET_MSE

    model = _patch_tst(max_steps=1500, callbacks=[StopAtTarget()])
    long = (
        frame[:ETT_TRAIN]
        .rename_axis("ds")
        .reset_index()
        .melt("ds", var_name="unique_id", value_name="y")
    )
    started = time.perf_counter()
    NeuralForecast([model], freq="h").fit(long)
    return {"NeuralForecast PatchTST": row}


def _patch_tst(**options):
    from neuralforecast.models import PatchTST

    return PatchTST(
        h=96,
        input_size=_LOOKBACK,
        patch_len=16,
        stride=8,
        hidden_size=16,
        n_heads=4,
        linear_hidden_size=128,
        encoder_layers=3,
        dropout=0.3,
        fc_dropout=0.3,
        learning_rate=2e-3,
        windows_batch_size=256,
        enable_progress_bar=False,
        enable_model_summary=False,
        logger=False,
        **options,
    )


def predicting(_):
    from neuralforecast import NeuralForecast

    model = NeuralForecast([_patch_tst(max_steps=2, valid_batch_size=256)], freq="h")
    model.fit(protocols.made_up(10, 3000))
    return {"NeuralForecast PatchTST": protocols.prediction_times(model.predict)}


def bikes(folder):
    frame = protocols.bikes(folder)
    days = [
        {
            "target": past["cnt"].to_numpy(dtype="float32"),
            "past_covariates": {name: past[name].to_numpy() for name in future},
            "future_covariates": {name: future[name].to_numpy() for name in future},
        }
        for past, future in protocols.bike_days(frame)
    ]
    pipeline, started = _pipeline(), time.perf_counter()
    medians, _ = pipeline.predict_quantiles(days, 24, [0.5], batch_size=24)
    row = protocols.bike_error(frame, torch.cat(medians).numpy()) | {
        "seconds": time.perf_counter() - started
    }
    return plain.bikes(folder) | {"Chronos-2": row}


def parts(folder):
    """TSB with its usual rates, and with those that did best on the year before."""
    from statsforecast.models import TSB

    history, truth = protocols.car_parts(folder)

    def scores(rates, history, truth):
        means = [TSB(*rates).forecast(row, 12)["mean"] for row in history.to_numpy(dtype=float)]
        return protocols.parts_scores(history, truth, np.array(means))

    grid = [(size, chance) for size in (0.1, 0.2, 0.4) for chance in (0.05, 0.1, 0.2, 0.3)]
    earlier = history.iloc[:, :-12], history.iloc[:, -12:].to_numpy()
    best = min(grid, key=lambda rates: scores(rates, *earlier)["RMSSE"])
    return {
        "StatsForecast TSB": scores((0.1, 0.1), history, truth),
        "StatsForecast TSB, tuned": scores(best, history, truth),
    }


def engines(folder):
    return plain.engines(folder)


def m4(folder):
    train, truth = protocols.m4_hourly(folder)
    chronos, started = _chronos(), time.perf_counter()
    median = chronos([row.dropna().to_numpy() for _, row in train.iterrows()], 48)[:, 0]
    seconds = time.perf_counter() - started
    return {"Chronos-2": protocols.m4_scores(train, truth, median) | {"seconds": seconds}}


def five(folder):
    chronos = _chronos()
    methods = {
        "StatsForecast AutoETS": lambda series, task: _statistical(series, task, decompose=False),
        "StatsForecast MSTL": lambda series, task: _statistical(series, task, decompose=True),
        "Chronos-2": lambda series, task: chronos([one.to_numpy() for one in series], task.horizon),
    }
    rows = {}
    for method, forecast in methods.items():
        errors, coverages, started = {}, {}, time.perf_counter()
        for name, task in protocols.five_sets(folder).items():
            series = [history[column] for history in task.histories() for column in history]
            result = forecast(series, task).reshape(task.count, -1, 3, task.horizon)
            errors[name], coverages[name] = task.scores(*result.transpose(2, 0, 3, 1)).values()
        rows[method] = protocols.summary(errors, coverages, time.perf_counter() - started)
    return rows


def _statistical(series, task, decompose):
    """(series, 3, horizon): the forecast and its 80% band."""
    from statsforecast.models import MSTL, AutoETS

    results = []
    for history in series:
        if decompose and task.seasons:
            model = MSTL(season_length=list(task.seasons))
        else:
            model = AutoETS(season_length=min(task.seasons, default=1))
        values = history[-_CONTEXT:].interpolate(limit_direction="both").to_numpy(dtype=float)
        forecast = model.forecast(values, task.horizon, level=[80])
        results.append([forecast[part] for part in ("mean", "lo-80", "hi-80")])
    return np.array(results)


def _pipeline():
    from chronos import Chronos2Pipeline

    return Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")


def _chronos():
    pipeline = _pipeline()

    def forecast(series, horizon):
        inputs = [torch.tensor(one, dtype=torch.float32) for one in series]
        quantiles, _ = pipeline.predict_quantiles(inputs, horizon, [0.5, 0.1, 0.9], batch_size=32)
        return torch.cat(quantiles).mT.numpy()

    return forecast
