"""The verdicts, limits and saved files of the imputer, the balancer and the RBM."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import multivariate_normal
from sklearn.metrics import average_precision_score, f1_score
from tables import flats, sensors, with_gaps

import heedful
from heedful.base.evaluation import MODEL, EvaluationWarning
from heedful.errors import OptionError
from heedful.nn.models.rbm import MIN_VARIANCE, VisibleUnits
from heedful.unsupervised.balance import baselines as balance_baselines
from heedful.unsupervised.balance import estimator as balance_estimator
from heedful.unsupervised.balance import evaluation as balance_evaluation
from heedful.unsupervised.balance.baselines import _compute_average_precision
from heedful.unsupervised.base.masking import select_held_out_cells
from heedful.unsupervised.impute.baselines import REGRESSION
from heedful.unsupervised.impute.evaluation import evaluate_imputation
from heedful.unsupervised.rbm.baselines import score_mixture

pytestmark = [
    pytest.mark.usefixtures("hasty"),
    pytest.mark.filterwarnings("ignore::heedful.HeedfulWarning"),
]


def make_near_copies():
    random = np.random.default_rng(0)
    values = random.normal(size=(40, 8)).repeat(5, 0) + random.normal(0, 0.01, (200, 8))
    return pd.DataFrame(values.round(3)).add_prefix("v")


def test_near_copies_lose_the_same_cells_and_score_near_chance():
    frame = make_near_copies()
    for hidden in select_held_out_cells(heedful.Imputer().prepare(frame), np.random.default_rng(0)):
        assert hidden.any()
        assert np.array_equal(hidden, hidden[::5].repeat(5, 0))
    with pytest.warns(EvaluationWarning, match="near chance"):
        assert heedful.Imputer().fit(frame).evaluation_.verdict.startswith("The model is near")


def test_near_copies_share_a_fold_whatever_their_labels():
    rows = heedful.Balancer("y").prepare(make_near_copies().assign(y=np.arange(200) % 3 == 0))
    folds = balance_evaluation._assign_folds(rows, 8, 3)
    assert set(folds) == {0, 1, 2}
    assert np.array_equal(folds, folds[::5].repeat(5))


def test_linear_regression_is_a_baseline_and_a_member():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(400, 1)) + random.normal(0, 0.1, (400, 3)))
    gappy = frame.mask(np.eye(400, 3, dtype=bool))
    model = heedful.Imputer().fit(gappy)
    assert np.diag(model.transform(gappy)) == pytest.approx(np.diag(frame), abs=0.4)
    rows, hidden = model.prepare(frame), np.arange(1200).reshape(400, 3) % 10 == 0
    with pytest.warns(EvaluationWarning, match="worse than"):
        evaluation = evaluate_imputation(rows, hidden, rows.cells + 0.5)
    assert evaluation.verdict.startswith("The model is worse than")
    assert evaluation.scores["relative error"][REGRESSION] < 0.2


def test_new_rows_are_blank_at_the_rate_of_their_class():
    index = np.arange(300)
    is_rare = index % 10 == 0
    is_blank = np.where(is_rare, index % 50 < 20, index % 50 == 1)
    frame = flats(300).assign(rare=is_rare, listed=np.where(is_blank, "no", "yes"))
    frame["price"] = frame["price"].mask(is_blank)
    new = heedful.Balancer("rare", folds=0).fit(frame).resample(frame)[300:]
    assert new["price"].isna().mean() == pytest.approx(0.4, abs=0.05)
    assert new["price"].isna().equals(new["listed"] == "no")


def test_new_rows_copy_no_personal_text_and_keep_detection_limits():
    index = np.arange(200)
    frame = flats(200).assign(
        patient=[f"Ann Lee{number % 40}" for number in index],
        email=[f"user{number % 40}@example.test" for number in index],
        lead=np.where(index % 10 == 0, "<0.5", (1.5 + np.sin(index)).round(2).astype(str)),
        rare=index % 5 == 0,
    )
    result = heedful.Balancer("rare", folds=0).fit(frame).resample(frame)
    assert result[["patient", "email"]][200:].isna().all(axis=None)
    assert result["lead"][:200].tolist() == frame["lead"].tolist()
    assert (result["lead"][200:] == "<0.5").mean() == pytest.approx(0.5, abs=0.1)


def test_imputing_changes_no_limit_and_no_infinite_cell():
    lead = ["<0.5", "inf", "", *(f"{1.5 + np.sin(number):.2f}" for number in range(57))]
    result = heedful.Imputer().fit(frame := flats(60).assign(lead=lead)).complete(frame, mark=True)
    assert result["lead"][:2].tolist() == lead[:2]
    assert result["filled"][:3].tolist() == ["", "", "lead"]


def test_cross_validation_stops_at_the_deadline(monkeypatch):
    now, fit_count = [0.0], []

    def make_slowly(**options):
        now[0] += 1
        fit_count.append(1)
        return balance_baselines.LogisticRegression(max_iter=5, **options)

    monkeypatch.setattr("heedful.engine.budget.get_job_time", lambda: now[0])
    monkeypatch.setattr(
        balance_evaluation, "get_classifiers", lambda _: {"a": make_slowly, "b": make_slowly}
    )
    frame = flats(120).assign(y=np.arange(120) % 4 == 0)
    model = heedful.Balancer("y", folds=2, budget=16).fit(frame)
    assert len(fit_count) == 2 * 7 + 2  # all of the first classifier's, and 2 s of the second
    assert "For a, the new rows" in model.evaluation_.verdict
    assert "The budget ran out before the scores of b." in model.evaluation_.verdict
    monkeypatch.setattr(balance_estimator, "cross_validate_remedies", None)
    assert model.evaluate(frame[:100]).verdict.startswith("On the data that it was trained on")


def test_many_classes_get_a_forest_and_the_usual_macro_f1():
    assert "a random forest" in balance_baselines.get_classifiers(50)
    labels, scores = np.arange(90) % 7, np.random.default_rng(0).random((90, 7))
    expected = f1_score(labels, scores.argmax(1), average="macro")
    assert balance_baselines._compute_macro_f1(labels, scores) == pytest.approx(expected)


def test_the_mixture_baseline_has_the_likelihood_of_a_normal_distribution():
    covariance = np.array([[1, 0.8], [0.8, 1]])
    v = np.random.default_rng(0).multivariate_normal([0, 0], covariance, 1500)
    score = score_mixture(VisibleUnits(0, 2, ()), *torch.tensor(v).split(1000)).mean()
    oracle = multivariate_normal([0, 0], covariance + MIN_VARIANCE * np.eye(2))
    assert score == pytest.approx(oracle.logpdf(v[1000:]).mean(), abs=0.05)


def test_an_untrained_rbm_says_first_that_it_lost():
    with pytest.warns(EvaluationWarning):
        evaluation = heedful.RBM(4).fit(flats(300)).evaluation_
    assert evaluation.verdict.startswith("The model is")
    assert evaluation.scores.iloc[:, 0].idxmax() == evaluation.baseline != MODEL


@pytest.mark.parametrize(
    "model",
    [heedful.Imputer(method="rbm"), heedful.RBM(4), heedful.Balancer("y", folds=0)],
    ids=repr,
)
def test_saved_quantiles_are_no_individuals_values(model):
    frame = with_gaps(flats(150))[0].assign(y=np.arange(150) % 5 == 0)
    rows = model.fit(frame).prepare(frame)
    quantiles = model.module_.quantiles[-1].numpy()
    distances = np.abs(quantiles - rows.cells[:, [3]])
    assert (distances < 1e-5).any(1).sum() <= 2  # by coincidence
    assert np.nanmedian(distances.min(1)) < 0.03


def balance_table(**options):
    frame = flats(60).assign(y=np.arange(60) % 4 == 0)
    model = heedful.Balancer(**{"label": "y", "folds": 0} | options)
    return model.fit(frame).resample(frame)["y"].mean() == 0.5


def impute_log(draws=1, **options):
    log = sensors(60).assign(flow=lambda frame: frame["flow"].mask(frame.index == 9))
    model = heedful.Imputer(time_column="time", **options).fit(log)
    return model.draw(log, draws)[0]["flow"].notna().all()


@pytest.mark.parametrize(
    ("run", "refused", "message", "advised"),
    [
        (balance_table, {"label": None}, "Name the column of classes", {"label": "y"}),
        (balance_table, {"ratio": 2}, "at most 1", {"ratio": 1}),
        (balance_table, {"folds": 1}, "or 0 for no verdict", {"folds": 0}),
        (impute_log, {"method": "knn"}, "must be autoencoder or rbm", {"method": "autoencoder"}),
        (impute_log, {"method": "rbm"}, "one row at a time", {"method": "autoencoder"}),
        (impute_log, {"draws": 0}, "from 1 to", {"draws": 1}),
    ],
)
def test_following_the_advice_of_an_error_works(run, refused, message, advised):
    with pytest.raises(OptionError, match=message):
        run(**refused)
    assert run(**advised)


def test_average_precision_equals_that_of_scikit_learn_with_ties():
    random = np.random.default_rng(0)
    is_positive, scores = random.random((50, 3)) < 0.3, random.random((50, 3)).round(1)
    expected = average_precision_score(is_positive, scores)
    assert _compute_average_precision(is_positive, scores) == pytest.approx(expected)
