"""Fourteen public forecasting tasks with published MASE scores. Needs only NumPy and pandas."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Task:
    """The last `window_count` horizons of each series are forecast from everything before them."""

    series: list  # of arrays, with NaN for missing values
    frequency: str
    horizon: int
    window_count: int
    season: int  # of the MASE scale and of the seasonal naive forecast
    published_naive: float  # the published MASE of the seasonal naive forecast
    published_reference: float  # TiRex on M1 and M3, and Chronos-2 on the other tasks
    is_pooled: bool = False  # one mean over all errors, instead of a mean of the windows' means

    def drop_test_windows(self):
        """Return the task on the windows before the test windows, for choosing settings."""
        window_count = max(1, self.window_count // 2)
        series = [values[: -self.horizon * self.window_count] for values in self.series]
        series = [v for v in series if np.isfinite(v[: -self.horizon * window_count]).sum() > 2]
        return replace(self, series=series, window_count=window_count)

    def score(self, forecast):
        """Score `forecast(histories)`, which returns q10, median and q90: (series, horizon, 3)."""
        errors, covered = [], []
        for window in range(self.window_count, 0, -1):
            histories = [values[: -window * self.horizon] for values in self.series]
            targets = np.stack([v[-window * self.horizon :][: self.horizon] for v in self.series])
            lower, median, upper = np.moveaxis(forecast(histories), -1, 0)
            scales = np.array([self.compute_scale(history) for history in histories])
            errors.append(np.abs(targets - median) / scales[:, None])
            covered.append(((lower <= targets) & (targets <= upper))[np.isfinite(targets)])
        mase = np.nanmean(errors) if self.is_pooled else np.nanmean(errors, axis=(1, 2)).mean()
        return {"MASE": mase, "80% band": np.concatenate(covered).mean()}

    def compute_scale(self, history):
        changes = np.abs(history[self.season :] - history[: -self.season])
        return np.nanmean(changes) if np.nansum(changes) > 0 else np.nan

    def forecast_seasonal_naive(self, histories):
        filled = [pd.Series(history).ffill().bfill().to_numpy() for history in histories]
        medians = np.stack([np.resize(values[-self.season :], self.horizon) for values in filled])
        return medians[..., None].repeat(3, -1)


def read_tasks(directory):
    """Return the tasks by name. The covariates of the two price tasks are not read."""

    def read_long(name):
        frame = pd.read_csv(directory / "benchmark" / f"{name}.csv.gz")
        return [values.to_numpy(float) for _, values in frame.groupby("unique_id")["y"]]

    def read_wide(name):
        return pd.read_csv(directory / name, index_col=0).to_numpy(float)

    pasta = pd.read_csv(directory / "benchmark" / "pasta_daily.csv.gz", parse_dates=["ds"])
    pasta = pasta.pivot(index="ds", columns="unique_id", values="y")
    pasta_weekly = list(pasta.resample("W-WED").sum()[:-1].to_numpy().T)
    m4_parts = zip(*map(read_wide, ("m4_hourly_train.csv.gz", "m4_hourly_test.csv")), strict=True)
    m4 = [np.concatenate([train[np.isfinite(train)], test]) for train, test in m4_parts]
    ett = [*read_wide("ETTh1.csv.gz").T, *read_wide("ETTh2.csv.gz").T]
    return {
        "M1 yearly": Task(read_long("m1_yearly"), "yearly", 6, 1, 1, 4.894, 3.703),
        "M1 quarterly": Task(read_long("m1_quarterly"), "quarterly", 8, 1, 4, 2.078, 1.674),
        "M1 monthly": Task(read_long("m1_monthly"), "monthly", 18, 1, 12, 1.314, 1.060),
        "M3 yearly": Task(read_long("m3_yearly"), "yearly", 6, 1, 1, 3.172, 2.710),
        "M3 quarterly": Task(read_long("m3_quarterly"), "quarterly", 8, 1, 4, 1.425, 1.154),
        "M3 monthly": Task(read_long("m3_monthly"), "monthly", 18, 1, 12, 1.146, 0.831),
        "Pasta daily": Task(read_long("pasta_daily"), "daily", 28, 10, 7, 0.995, 0.689),
        "Pasta weekly": Task(pasta_weekly, "weekly", 13, 10, 1, 1.162, 0.754),
        "US births": Task(read_long("us_births_daily"), "daily", 30, 20, 1, 1.865, 0.327, True),
        "M4 hourly": Task(m4, "hourly", 48, 1, 24, 1.193, 0.788, True),
        "ETT hourly": Task(ett, "hourly", 168, 20, 24, 1.323, 1.126),
        "Car parts": Task(
            list(read_wide("car_parts.csv")), "monthly", 12, 1, 12, 1.201, 0.836, True
        ),
        "Prices DE": Task(read_long("epf_de"), "hourly", 24, 20, 24, 1.709, 0.604),
        "Prices NP": Task(read_long("epf_np"), "hourly", 24, 20, 24, 1.761, 0.850),
    }
