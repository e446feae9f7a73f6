"""The data, splits and scores, the same for every contestant. Needs only NumPy and pandas."""

import timeit
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

ETT_TRAIN, ETT_VALIDATION, ETT_END = 8640, 11520, 14400
ETT_HORIZONS = (96, 192, 336, 720)
TARGET_MSE = 0.372
BIKES_KNOWN = ["workingday", "weathersit", "temp", "hum", "windspeed"]
LIFE_CAP = 125


def ett(folder, name):
    """All seven columns by time, standardised by the training rows."""
    frame = pd.read_csv(folder / f"{name}.csv.gz", index_col="date", parse_dates=True)[:ETT_END]
    return (frame - frame[:ETT_TRAIN].mean()) / frame[:ETT_TRAIN].std(ddof=0)


def m4_hourly(folder):
    """The histories, one to a row, and the 48 values that followed each."""
    train = pd.read_csv(folder / "m4_hourly_train.csv.gz", index_col=0)
    return train, pd.read_csv(folder / "m4_hourly_test.csv", index_col=0).to_numpy()


def m4_scores(train, truth, forecast):
    scales = train.T.diff(24).abs().mean().to_numpy()
    errors = np.abs(truth - forecast)
    smape = (200 * errors / (np.abs(truth) + np.abs(forecast))).mean()
    mase = (errors.mean(1) / scales).mean()
    return {"OWA": (smape / 18.383 + mase / 2.395) / 2, "sMAPE": smape, "MASE": mase}


@dataclass(frozen=True)
class Rolling:
    """Fit once, then forecast from `count` origins, one horizon apart, at the end of the frame."""

    frame: pd.DataFrame  # evenly spaced, a column for each series
    horizon: int
    count: int
    seasons: tuple[int, ...]  # for the baselines and the peers that must be told

    def histories(self):
        return [self.frame[: -ahead * self.horizon] for ahead in range(self.count, 0, -1)]

    def scores(self, median, low=None, high=None):
        """Of forecasts shaped (count, horizon, series). MAE is scaled per series, as in MASE."""
        truth = self.frame[-self.count * self.horizon :].to_numpy().reshape(median.shape)
        scales = self.histories()[0].diff(min(self.seasons, default=1)).abs().mean().to_numpy()
        scores = {"error": np.mean(np.nanmean(np.abs(truth - median), axis=(0, 1)) / scales)}
        if low is not None:
            scores["coverage"] = ((low <= truth) & (truth <= high))[~np.isnan(truth)].mean()
        return scores

    def repeating(self, season):
        steps = np.arange(self.horizon) % season - season
        return np.stack([history.ffill().to_numpy()[steps] for history in self.histories()])


def five_sets(folder):
    def dated(name, column):
        return pd.read_csv(folder / name, index_col=column, parse_dates=True)

    air = pd.read_csv(folder / "beijing_pm25.csv.gz")
    air.index = pd.DatetimeIndex(pd.to_datetime(air[["year", "month", "day", "hour"]]))
    return {
        "Airline": Rolling(dated("airline_passengers.csv", "Month"), 12, 2, (12,)),
        "ILI": Rolling(dated("national_illness.csv", "date")[["ILITOTAL"]], 13, 8, (52,)),
        "Exchange": Rolling(pd.read_csv(folder / "exchange_rate.csv"), 30, 12, ()),
        "PM2.5": Rolling(air[["pm2.5"]], 24, 28, (24, 168)),
        "Bikes": Rolling(bikes(folder)[["cnt"]], 24, 28, (24, 168)),
    }


def summary(errors, coverages=None, seconds=None):
    """A row of the five sets' table."""
    row = errors | {"geometric mean": np.exp(np.log(list(errors.values())).mean())}
    if coverages:
        row |= {"80% band": np.mean(list(coverages.values())), "seconds": seconds}
    return row


def bikes(folder):
    """Every hour, with blanks where the file has no row."""
    frame = pd.read_csv(folder / "bike_sharing_hour.csv.gz", index_col="dteday", parse_dates=True)
    frame.index += pd.to_timedelta(frame["hr"].to_numpy(), "h")
    return frame[["cnt", *BIKES_KNOWN]].asfreq("h")


def bike_days(frame):
    """Each of the last 28 midnights' history, and the covariates of the day that follows."""
    known = frame[BIKES_KNOWN].ffill()
    return [
        (frame[:start], known[start:][:24]) for start in range(len(frame) - 672, len(frame), 24)
    ]


def bike_error(frame, forecasts):
    return {"MAE": np.nanmean(np.abs(frame["cnt"][-672:].to_numpy() - np.ravel(forecasts)))}


def car_parts(folder):
    """The series with no blanks, one to a row: the history, and the last 12 months."""
    frame = pd.read_csv(folder / "car_parts.csv", index_col=0).dropna().sort_index()
    return frame.iloc[:, :-12], frame.iloc[:, -12:].to_numpy()


def parts_scores(history, truth, mean):
    """Series that never changed have no scale for RMSSE, and count in the bias only."""
    scales = (np.diff(history.to_numpy()) ** 2).mean(1)
    errors, total = ((truth - mean) ** 2).mean(1), np.broadcast_to(mean, truth.shape).sum()
    rmsse = np.sqrt(errors[scales > 0] / scales[scales > 0]).mean()
    return {"RMSSE": rmsse, "bias": total / truth.sum() - 1}


def engines(folder):
    """Training runs with their capped life, test runs, and the life left at the end of each."""
    train, test, left = (
        pd.read_csv(folder / f"cmapss_fd001_{name}")
        for name in ("train.csv.gz", "test.csv.gz", "rul.csv")
    )
    life = train.groupby("unit")["cycle"].transform("max") - train["cycle"]
    return train.assign(life=life.clip(upper=LIFE_CAP)), test, left["rul"].to_numpy()


def life_scores(left, predicted):
    capped = np.minimum(left, LIFE_CAP)
    return {
        "RMSE": np.mean((capped - predicted) ** 2) ** 0.5,
        "uncapped": np.mean((left - predicted) ** 2) ** 0.5,
    }


def made_up(series, steps):
    """Noisy hourly waves, laid out long, for measuring speed."""
    random = np.random.default_rng(0)
    waves = 10 + random.uniform(1, 5, (series, 1)) * np.sin(np.arange(steps) * np.pi / 12)
    return pd.DataFrame(
        {
            "unique_id": np.repeat([f"s{number:05}" for number in range(series)], steps),
            "ds": np.tile(pd.date_range("2024-01-01", periods=steps, freq="h"), series),
            "y": (waves + random.normal(size=waves.shape)).ravel().round(2),
        }
    )


def prediction_times(predict):
    """The median milliseconds from a frame of 400 steps a series to a frame of forecasts."""
    row = {}
    for series, repeats in ((1, 21), (10_000, 3)):
        frame = made_up(series, 400)
        row[f"{series:,} series, ms"] = 1000 * np.median(
            timeit.repeat(partial(predict, frame), number=1, repeat=repeats)
        )
    return row
