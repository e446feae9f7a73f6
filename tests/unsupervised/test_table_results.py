"""Inputs that the table jobs must accept or refuse, and what their results hold."""

import numpy as np
import pandas as pd
import pytest
from tables import discs, flats

import heedful
from heedful.cli import unsupervised
from heedful.cli.options import OutputOptions
from heedful.errors import DataError, OutputError

pytestmark = pytest.mark.usefixtures("hasty")


@pytest.mark.filterwarnings("ignore:.*is infinite")
def test_infinite_cells_are_flagged_and_gaps_are_not(write):
    frame = flats(100)
    frame.loc[[3, 5, 8], "price"] = np.inf, -np.inf, np.nan
    path = write(frame.to_csv(index=False))
    result = heedful.AnomalyDetector().fit(path).detect(path)
    assert result["anomaly"][[3, 5, 8]].tolist() == [True, True, False]
    assert result["why"][5].startswith("price is -inf")


def test_input_columns_named_like_the_results_are_kept():
    frame = flats(60).rename(columns={"price": "score"}).assign(anomaly=np.arange(60) < 3)
    model = heedful.AnomalyDetector(ignore="anomaly").fit(frame)
    with pytest.warns(heedful.HeedfulWarning, match="The result's is 'heedful_"):
        result = model.detect(frame)
    pd.testing.assert_frame_equal(result[frame.columns], frame)
    assert result["heedful_anomaly"].tolist() == (model.predict(frame) < 0).tolist()


def test_embedding_texts_with_labels_is_refused_with_advice_that_works():
    random, vocabulary = np.random.default_rng(0), [f"word{i}" for i in range(30)]
    texts = [" ".join(random.choice(vocabulary, 5)) for _ in range(36)]
    frame = pd.DataFrame({"text": texts, "label": ["a", "b", "c"] * 12})
    for ignore in (None, "label"):
        with pytest.raises(DataError, match="--method rbm --text-column 'text'"):
            heedful.Embedder(ignore=ignore).fit(frame)
    assert "'word7'" in heedful.RBM(text_column="text").prepare(frame).schema.names
    assert heedful.Embedder(ignore="text").prepare(frame).schema.names == ["label"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("command", "options", "max_rows"),
    [("anomalies", {}, 59), ("impute", {"draws": 2}, 119), ("balance", {"label": "rooms"}, 60)],
)
def test_a_result_too_long_for_a_sheet_is_refused_before_training(
    command, options, max_rows, write, tmp_path, monkeypatch
):
    monkeypatch.setattr("heedful.data.io.writer._MAX_SHEET_ROWS", max_rows)
    monkeypatch.delattr("heedful.cli.running.Job.fit")
    path, output = write(flats(60).to_csv(index=False)), OutputOptions(out=tmp_path / "x.xlsx")
    with pytest.raises(OutputError, match="rows do not fit"):
        getattr(unsupervised, command)(str(path), output=output, **options)


@pytest.mark.parametrize("estimator", [heedful.Imputer(), heedful.Denoiser(noise="5%")], ids=repr)
def test_a_loaded_model_has_feature_names(estimator, tmp_path):
    frame, path = flats(30), tmp_path / "model.safetensors"
    estimator.fit(frame).save(path)
    model = heedful.load(path).set_output(transform="polars")
    assert model.transform(frame).columns == list(model.get_feature_names_out()) == list(frame)


def test_denoising_leaves_years_and_account_numbers():
    frame = flats(60).assign(year=2000 + np.arange(60) // 3, account=np.arange(60) * 37 + 10_001)
    result = heedful.Denoiser(noise="50%").fit_transform(frame)
    assert result.ne(frame).any().loc[["price", "year", "account"]].tolist() == [True, False, False]


def test_denoising_keeps_16_bits():
    pictures = discs(4, 8).astype(np.uint16) * 250 + 7
    result = heedful.Denoiser(noise=1).fit(pictures).transform(pictures)
    assert result.dtype == np.uint16
    assert np.abs(result.astype(int) - pictures).mean() < 2000
    assert (result % 257).any()
