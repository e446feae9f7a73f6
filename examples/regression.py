"""Estimate how long each running pump has left, from its sensors."""

from made_up import pumps

import heedful

runs = pumps()
model = heedful.SeriesRegressor("life", at="end").fit(runs)
print(model.evaluation_)
print(model.predict(runs).tail())
print(model.explain(runs))
