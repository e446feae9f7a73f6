"""Forecast sales from planned prices, then look at the backtest and at what mattered."""

from made_up import shops

import heedful

sales, plans = shops()
model = heedful.Forecaster(14, target="sales", known=["price", "advert"], static="kind").fit(sales)
print(model.evaluation_)
print(model.predict(sales, future=plans).head())
print(model.backtest(sales).by_step)
print(model.explain(sales, future=plans))
