"""What all the estimators that need no labels promise alike."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator
from tables import discs, flats, with_gaps

import heedful
from heedful.errors import DataError

pytestmark = pytest.mark.usefixtures("hasty")
JOBS = [
    (heedful.Imputer(), "transform"),
    (heedful.Imputer(method="rbm"), "transform"),
    (heedful.Denoiser(noise="10%", clean=True), "transform"),
    (heedful.Embedder(), "transform"),
    (heedful.RBM(8), "transform"),
    (heedful.AnomalyDetector(contamination=0.1), "detect"),
]
each_job = pytest.mark.parametrize(("model", "method"), JOBS, ids=repr)


@each_job
@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_scikit_learns_checks(model, method):
    rounding = "It asks for 1e-7, and sums in float32 change more than that with the batch."
    checks = ("check_methods_subset_invariance", "check_methods_sample_order_invariance")
    check_estimator(model, expected_failed_checks=dict.fromkeys(checks, rounding))


@each_job
def test_the_index_is_kept_and_there_is_a_report(model, method):
    frame = with_gaps(flats(120))[0].set_axis(range(500, 380, -1))
    fitted = clone(model).fit(frame)
    assert getattr(fitted, method)(frame).index.equals(frame.index)
    assert "Made with heedful" in fitted.report(frame).html()


@each_job
def test_columns_reordered_and_categories_new_or_absent(model, method):
    apply = getattr(clone(model).fit(frame := flats(60)), method)
    oslo = frame[frame["town"] == "Oslo"].head(3)
    usual = apply(frame).loc[oslo.index]
    pd.testing.assert_frame_equal(apply(oslo.iloc[:, ::-1])[usual.columns], usual, atol=1e-3)
    with pytest.warns(heedful.HeedfulWarning, match="does not know, such as 'bergen'"):
        assert apply(oslo.assign(town="Bergen")).notna().all(axis=None)
    with pytest.raises(DataError, match="'price', but the data has no such column"):
        apply(oslo.drop(columns="price"))


@each_job
def test_polars_in_and_out(model, method):
    frame = pl.from_pandas(with_gaps(flats(60))[0]).cast({"rooms": pl.Int32})
    result = getattr(clone(model).fit(frame), method)(frame)
    assert result.height == 60
    assert all(frame.schema.get(name, kind) == kind for name, kind in result.schema.items())


@each_job
@pytest.mark.filterwarnings("ignore::heedful.HeedfulWarning")
@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"a": list("xyzxy" * 10), "b": list("ppqqr" * 10)}),
        pd.DataFrame(
            {"same": 7.0, "huge": np.arange(50) ** 2 * 1e12, "tiny": np.sin(range(50)) / 1e9}
        ),
        pd.DataFrame({"only": np.cos(range(50))}),
        pd.DataFrame({"wild": [*np.sin(range(59)), 1e15], "flag": [True, False, None] * 20}),
    ],
    ids=["categories", "scales", "one column", "a wild cell"],
)
def test_awkward_tables(model, method, frame):
    result = getattr(clone(model).fit(frame), method)(frame)
    assert np.isfinite(result.select_dtypes("number").to_numpy(float)).all()


def test_in_a_pipeline():
    frame = flats(80)
    steps = heedful.Imputer(), heedful.Embedder(3), Ridge()
    pipeline = make_pipeline(*steps).fit(with_gaps(frame.drop(columns="price"))[0], frame["price"])
    assert pipeline.score(frame.drop(columns="price"), frame["price"]) > 0.6


def test_pictures_and_tables_are_not_mixed_up():
    with pytest.raises(DataError, match="learned from a table, and is given pictures"):
        heedful.Embedder().fit(flats(30)).transform(discs(5))
    with pytest.raises(DataError, match="this job is for tables"):
        heedful.Imputer().fit(discs(5))


@each_job
def test_ctrl_c_after_training_keeps_the_model(model, method, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(type(model), "_remember", stop)
    stopped = clone(model)
    with pytest.raises(KeyboardInterrupt):
        stopped.fit(flats(60))
    assert len(getattr(stopped, method)(flats(60))) == 60


def test_one_changed_cell_makes_it_other_data():
    model = heedful.Imputer().fit(frame := flats(1200))
    assert model.evaluate(frame) is model.evaluation_
    frame.loc[1, "price"] += 50
    assert model.evaluate(frame) is not model.evaluation_
