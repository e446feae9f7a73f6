import numpy as np
import pandas as pd
import pytest
from samples import BRIEF, stores

from heedful import Forecaster, HeedfulError


def test_the_errors_follow_from_the_forecasts(model):
    tables = model.backtest(stores())
    rows = tables.forecasts
    assert len(rows) == 3 * 3 * 7
    assert (rows["date"] - rows["origin"]).dt.days.tolist() == rows["ahead"].tolist()
    assert rows["actual"].tolist() == rows.merge(stores(), on=["store", "date"])["y"].tolist()

    def by_hand(part):
        misses = {
            0.1: part.eval("actual - q10"),
            0.5: part.eval("actual - forecast"),
            0.9: part.eval("actual - q90"),
        }
        return [
            misses[0.5].abs().mean(),
            part.eval("(actual - mean) ** 2").mean() ** 0.5,
            np.mean([np.where(miss > 0, q * miss, (q - 1) * miss) for q, miss in misses.items()]),
            part.eval("q10 <= actual <= q90").mean(),
        ]

    names = ["mae", "rmse", "pinball", "coverage"]
    assert tables.by_series.loc[1, names].tolist() == pytest.approx(
        by_hand(rows.query("store == 'b'"))
    )
    assert tables.by_step.loc[2, names].tolist() == pytest.approx(by_hand(rows.query("ahead == 3")))
    assert tables.by_series["mase"].mean() == pytest.approx(
        model.evaluation_.scores["mase"]["heedful"]
    )


def test_more_origins_train_a_copy_that_saw_none_of_them():
    frame, model = stores(), Forecaster(7, budget=BRIEF)
    frame.loc[frame["date"] > "2024-04-14", "y"] += 100
    rows = model.backtest(frame, origins=5).forecasts
    assert rows["origin"].nunique() == 5
    assert (rows.query("origin == '2024-04-14'").eval("actual - forecast") > 95).all()
    assert not hasattr(model, "module_")


@pytest.mark.parametrize("kind", ["rare sales", "independent noise", "random walks"])
@pytest.mark.slow
def test_the_totals_band_holds_however_errors_add_up(kind):
    random = np.random.default_rng(0)
    values = {
        "rare sales": random.poisson(random.uniform(0.1, 0.8, 500), size=(68, 500)),
        "independent noise": random.normal(50, 2, size=(68, 500)),
        "random walks": random.normal(size=(68, 500)).cumsum(0),
    }[kind]
    frame = pd.DataFrame(values, pd.date_range("2018-01", periods=68, freq="MS"))[:60]
    model = Forecaster(8, budget=BRIEF).fit(frame)
    totals, truth = model.predict(frame, total=True), values[60:].sum(0)
    assert 0.72 < ((totals["q10"] <= truth) & (truth <= totals["q90"])).mean() < 0.9
    steps = model.predict(frame).groupby("target", sort=False)["mean"].sum()
    assert totals["mean"].tolist() == pytest.approx(steps.tolist())
    if kind == "rare sales":
        assert model.evaluation_.scores.columns[0] == "rmsse"
        assert {"TSB", "all zeros", "the history's mean"} < set(model.evaluation_.scores.index)
        assert totals["mean"].sum() == pytest.approx(truth.sum(), rel=0.1)


def test_a_total_needs_the_whole_horizon(model):
    with pytest.raises(HeedfulError, match="7 steps only"):
        model.predict(stores(), horizon=3, total=True)
