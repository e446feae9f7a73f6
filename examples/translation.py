"""Learn to spell out dates: a made-up translation task that takes seconds."""

import pandas as pd

import heedful

days = pd.Series(pd.date_range("1950-01-01", "2030-12-31")).sample(3000, random_state=0)
pairs = pd.DataFrame(
    {"short": days.dt.strftime("%d/%m/%y"), "long": days.dt.strftime("%B %d, '%y")}
)

model = heedful.Translator().fit(pairs)
print(model.evaluation_)
print(model.predict(["29/02/24", "01/12/99"]))
