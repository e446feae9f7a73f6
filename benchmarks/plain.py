"""Linear models and boosted trees on features written for each data set."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge

from benchmarks import protocols


def bikes(folder):
    frame = protocols.bikes(folder)
    known, counts = frame[protocols.BIKES_KNOWN].ffill(), frame["cnt"]
    hours, days = frame.index.hour, frame.index.normalize()

    def features(values, crossed):
        """All known at midnight: the same hour on earlier days, and the levels of the last days."""
        values = values.ffill()
        columns = {f"lag {lag}": values.shift(24 * lag) for lag in (1, 2, 3, 4, 5, 6, 7, 14, 21)}
        for span in (3, 24, 168):
            columns[f"level {span}"] = (
                values.rolling(span).mean().shift(1).groupby(days).transform("first")
            )
        alike = values.groupby([hours, known["workingday"]])
        columns["alike"] = alike.transform(lambda same: same.shift(1).ewm(span=8).mean())
        table = pd.concat(
            [pd.DataFrame(columns), known, known.shift(24).add_prefix("earlier ")], axis=1
        )
        if not crossed:
            return table.assign(hour=hours, weekday=frame.index.day_of_week).fillna(0).to_numpy()
        slots = pd.get_dummies(hours + 24 * known["workingday"])
        weather = pd.get_dummies(known["weathersit"])
        table = pd.concat([table, slots, weather, known**2], axis=1).fillna(0).astype(float)
        return (table / table[:-672].std().replace(0, 1)).to_numpy()

    def forecast(model, root, crossed, end):
        """Of the 28 days after row `end`, on the scale of a root, or the log for 0."""
        scaled = counts**root if root else np.log1p(counts)
        x, y = features(scaled, crossed), scaled.to_numpy()
        rows = 504 + np.flatnonzero(~np.isnan(y[504:end]))
        result = model.fit(x[rows], y[rows]).predict(x[end : end + 672]).clip(0)
        return result ** (1 / root) if root else np.expm1(result)

    def tuned(models, crossed):
        test, settings = (
            len(frame) - 672,
            [(m, root, crossed) for m in models for root in (1, 0.5, 0)],
        )
        best = min(
            settings,
            key=lambda s: protocols.bike_error(frame[:test], forecast(*s, test - 672))["MAE"],
        )
        return protocols.bike_error(frame, forecast(*best, test))

    trees = [
        HistGradientBoostingRegressor(max_iter=count, learning_rate=0.05, early_stopping=False)
        for count in (150, 500)
    ]
    return {
        "tuned linear model": tuned([Ridge(alpha) for alpha in (1, 30, 1000)], crossed=True),
        "tuned boosted trees": tuned(trees, crossed=False),
    }


def engines(folder):
    train, test, left = protocols.engines(folder)

    def features(runs):
        sensors = runs.filter(like="sensor").groupby(runs["unit"])
        means = [sensors.ewm(span=span).mean().droplevel(0) for span in (5, 15, 40)]
        return np.hstack([runs[["cycle"]], *means, means[1] - means[2]])

    trees = HistGradientBoostingRegressor(
        max_iter=300, learning_rate=0.03, max_features=0.3, random_state=0
    )
    ends = ~test["unit"].duplicated(keep="last")
    predicted = trees.fit(features(train), train["life"]).predict(features(test)[ends])
    return {"boosted trees": protocols.life_scores(left, predicted.clip(0, protocols.LIFE_CAP))}
