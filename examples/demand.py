"""How many of each spare part cover the next six months, 19 times in 20?"""

from made_up import spares

import heedful

sales = spares()
model = heedful.Forecaster(6, quantiles=[0.95]).fit(sales)
print(model.evaluation_)
print(model.predict(sales, total=True).head())
