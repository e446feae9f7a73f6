import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sentences import SOUNDS, chases, noises

import heedful
from heedful import HeedfulWarning
from heedful.errors import DataError, ModelError
from heedful.text.classify.evaluation import TFIDF

pytestmark = pytest.mark.filterwarnings("ignore:Training got through")


def test_learns_from_word_order(classifier):
    texts, labels = chases(60, seed=1)
    assert classifier.score(texts, labels) > 0.95
    assert classifier.classes_.tolist() == sorted(SOUNDS)
    accuracy = classifier.evaluation_.scores["accuracy"]
    assert min(accuracy["heedful"], accuracy[TFIDF]) > 0.9 > accuracy["the most common label"]
    assert TFIDF in classifier.evaluation_.verdict


def test_a_text_gets_the_same_chances_alone_and_among_others(classifier):
    texts = [*chases(3)[0], " ".join(chases(40)[0])]
    chances = classifier.predict_proba(texts)
    assert chances.sum(1) == pytest.approx(1)
    assert classifier.predict_proba(texts[0])[0] == pytest.approx(chances[0], abs=1e-5)


def test_the_end_of_a_long_text_counts(classifier):
    opening = "By the farm today " * 100
    dog, cat = classifier.predict_proba([f"{opening} the {one} chases" for one in ("dog", "cat")])
    assert np.abs(dog - cat).max() > 0.01


def test_an_empty_text_keeps_its_row(classifier):
    with pytest.warns(HeedfulWarning, match="line 2: no text"):
        assert len(classifier.predict(["the dog chases a cat", None, "the cat chases a dog"])) == 3


@pytest.mark.usefixtures("hasty")
def test_tables_keep_their_kind_and_labels_their_type(tmp_path):
    texts, labels = chases(50)
    frame = pl.DataFrame({"stars": [len(label) for label in labels], "note": texts})
    heedful.TextClassifier().fit(frame).save(tmp_path / "a.safetensors")
    result = heedful.load(tmp_path / "a.safetensors").labelled(frame)
    assert result.columns == ["stars", "note", "prediction", "probability"]
    assert result["prediction"].dtype == pl.Int64


@pytest.mark.usefixtures("hasty")
def test_starts_from_an_encoder(filler, classifier, tmp_path, monkeypatch):
    monkeypatch.setattr("heedful.engine.training.Schedule.compute_learning_rate", lambda *_: 0.0)
    filler.save(encoder := tmp_path / "encoder.safetensors")
    texts = noises(40)
    model = heedful.TextClassifier(pretrained=encoder)
    model.fit(texts, [text.split()[2] for text in texts])
    torch.testing.assert_close(model.module_.table.weight, filler.module_.table.weight)
    classifier.save(encoder)
    with pytest.raises(ModelError, match="not an encoder"):
        model.fit(*chases(20))


@pytest.mark.slow
def test_fine_tuning_takes_a_new_label(classifier):
    model = copy.deepcopy(classifier).set_params(warm_start=True)
    texts, labels = chases(80, seed=2)
    model.fit([*texts, "By the gate now", "By the hill today"], [*labels, "none", "none"])
    assert model.predict(["By the gate now", texts[0]]).tolist() == ["none", labels[0]]


@pytest.mark.parametrize("labels", [["a"] * 30, np.arange(30), ["a", "b"], ["a", 1] * 15])
def test_bad_labels_leave_a_fitted_model_as_it_was(classifier, labels):
    model, texts = copy.deepcopy(classifier), chases(30)[0]
    with pytest.raises(DataError, match="label"):
        model.fit(texts, labels)
    assert (model.predict(texts) == classifier.predict(texts)).all()


def test_an_unclear_label_column_has_to_be_named():
    frame = pd.DataFrame({"note": chases(6)[0], "a": [1, 2] * 3, "b": [1, 2, 3] * 2})
    with pytest.raises(DataError, match="--label"):
        heedful.TextClassifier().fit(frame)
