import numpy as np
import pandas as pd
import pytest
from tables import discs, flats, sensors

import heedful


@pytest.mark.slow
def test_odd_rows_in_the_training_data_are_found_with_what_was_expected():
    frame = flats()
    row = int((frame["area"] - 80).abs().where(frame["town"] == "Oslo").idxmin())
    usual, frame.loc[row, "price"] = frame.loc[row, "price"], 4000
    frame.loc[:9, ["area", "rooms"]] = 25, 6
    model = heedful.AnomalyDetector().fit(frame)
    found = model.detect(frame)
    assert found["anomaly"][[row, *range(10)]].all()
    assert found["anomaly"].sum() < 25
    assert found["why"][row].startswith("price is 4000.0 (expected ")
    assert float(found["why"][row].split()[4].strip(");")) == pytest.approx(usual, rel=0.3)
    assert model.evaluate(frame, found.index < 10).scores["AUROC"]["heedful"] > 0.95
    assert (model.set_params(contamination=0.1).predict(frame) == -1).sum() == 60


@pytest.mark.slow
def test_a_stuck_day_and_a_spike_are_events():
    log = sensors()
    log.loc[480:503, ["heat", "flow"]] = log.loc[480, ["heat", "flow"]].to_numpy(float)
    log.loc[900, "heat"] += 6
    model = heedful.AnomalyDetector(time_column="time").fit(log[::-1])
    events = model.events(log[::-1]).head(2).sort_values("start")
    truth = log["time"].to_numpy()[[[480, 503], [900, 900]]]
    assert abs(events[["start", "end"]].to_numpy() - truth).max() <= np.timedelta64(2, "h")
    assert "is stuck at" in events["why"].iloc[0]
    assert events["why"].iloc[1].startswith("heat is")
    assert "The oddest events" in model.report(log).html()


@pytest.mark.slow
def test_an_odd_picture():
    pictures = discs(200, 8)
    pictures[17, :, 2] = 255
    model = heedful.AnomalyDetector().fit(pictures)
    assert np.argmin(model.score_samples(pictures)) == 17
    assert "The oddest pictures" in model.report(pictures).html()


@pytest.mark.filterwarnings("ignore:.*does not know")
@pytest.mark.slow
def test_an_unrelated_category_hides_nothing():
    random = np.random.default_rng(0)
    size, kinds = random.normal(50, 10, 500), random.choice(list("xyz"), 500)
    frame = pd.DataFrame({"a": size, "b": size / 5 + random.normal(size=500), "c": kinds})
    frame.loc[0, "a"], frame.loc[1, "b"] = 130, 25
    model = heedful.AnomalyDetector().fit(frame)
    flags = model.predict(frame.assign(c=frame["c"].mask(frame.index == 2, "new"))) == -1
    assert flags[:3].all()
    assert flags.sum() < 10


@pytest.mark.usefixtures("hasty")
def test_a_common_category_is_no_anomaly():
    frame = pd.DataFrame({"label": np.repeat(list("abcd"), [56, 54, 51, 39])})
    assert (heedful.AnomalyDetector().fit(frame).predict(frame) == 1).all()
