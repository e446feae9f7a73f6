import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from tables import flats

import heedful
from heedful.errors import DataError, OptionError
from heedful.unsupervised.balance import estimator as balance_estimator


@pytest.fixture
def frame():
    table = flats(500)
    grand = (table["area"] > 120) & (table["town"] == "Oslo")
    return table.assign(id=range(500), kind=np.where(grand, "Grand", "plain"))


@pytest.mark.slow
def test_new_rows_are_valid_marked_and_no_copies(frame):
    with pytest.warns(heedful.HeedfulWarning, match="blank in id"):
        result = heedful.Balancer("kind", folds=0).fit(frame).resample(frame)
    new, real = result[result["synthetic"]], frame[frame["kind"] == "Grand"]
    pd.testing.assert_frame_equal(result[frame.columns][:500], frame, check_dtype=False)
    assert result["kind"].value_counts().nunique() == 1
    assert result["rooms"].dtype == frame["rooms"].dtype
    assert (set(new["kind"]), set(new["town"])) == ({"Grand"}, {"Oslo"})
    assert new["id"].isna().all()
    assert new["area"].between(real["area"].min(), real["area"].max()).all()
    assert new["area"].mean() == pytest.approx(real["area"].mean(), abs=3)
    assert new["area"].corr(new["price"]) > 0.6
    assert new.merge(real, on=["area", "price"]).empty


@pytest.mark.usefixtures("hasty")
@pytest.mark.filterwarnings("ignore:.*equal real ones")
def test_the_verdict_generates_inside_the_training_folds(frame, monkeypatch):
    learn, sizes = balance_estimator.train_class_balanced, []
    monkeypatch.setattr(
        balance_estimator,
        "train_class_balanced",
        lambda *given: sizes.append(len(given[1])) or learn(*given),
    )
    model = heedful.Balancer("kind", folds=2).fit(frame)
    assert sizes[0] == sum(sizes[1:]) == 500
    assert len(model.evaluation_.scores) == 6
    assert "For boosted trees, the new rows do not help" in model.evaluation_.verdict
    assert "New rows of the class Grand" in model.report(frame).html()


@pytest.mark.usefixtures("hasty")
@pytest.mark.filterwarnings("ignore:.*equal real ones")
def test_in_imbalanced_learns_pipeline(frame, tmp_path):
    features, labels = (
        frame[["area", "price"]].to_numpy() / 100,
        (frame["kind"] == "Grand").astype(int),
    )
    model = heedful.Balancer(folds=0, ratio=0.5)
    classifier = LogisticRegression().fit(*model.fit_resample(features, labels))
    assert classifier.score(features, labels) > 0.85
    model.fit_resample(features[:, :1], labels)
    more, classes = model.fit_resample(features, labels)
    assert np.array_equal(more[:500], features)
    assert (classes.dtype, classes.name, classes.sum()) == (
        labels.dtype,
        "kind",
        round((labels == 0).sum() / 2),
    )
    model.save(tmp_path / "a.safetensors")
    assert heedful.load(tmp_path / "a.safetensors").describe() == model.describe()


@pytest.mark.usefixtures("hasty")
def test_only_categories():
    table = pd.DataFrame(
        {"a": list("xyzxy" * 8), "b": list("pq" * 20), "class": list("AAAAAAAAAB" * 4)}
    )
    with pytest.warns(heedful.HeedfulWarning, match="32 new rows equal real ones"):
        result = heedful.Balancer("class", folds=0).fit(table).resample(table)
    assert result[40:].drop_duplicates().to_numpy().tolist() == [["y", "q", "B", True]]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["A"] * 20 + ["B"], "'B' has too few rows to learn from"),
        (["A"] * 21, "just one class"),
        ([*"AB" * 10, None], "row 20: the label is missing"),
        (np.linspace(0, 1, 21), "so it is continuous"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(DataError, match=message):
        heedful.Balancer("label").fit(flats(21).assign(label=labels))


def test_no_label():
    with pytest.raises(OptionError, match="--label"):
        heedful.Balancer().fit(flats(21))


@pytest.mark.usefixtures("hasty")
@pytest.mark.filterwarnings("ignore:.*equal real ones")
def test_dummy_columns_are_filled(frame):
    features = pd.get_dummies(frame[["area", "town"]])
    more, _ = heedful.Balancer(folds=0).fit_resample(features, frame["kind"])
    assert more.dtypes.equals(features.dtypes)
    assert more["town_Oslo"][500:].all()
