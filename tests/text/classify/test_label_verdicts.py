"""What both classifiers do with near copies, letter case, baselines and private text."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import heedful
from heedful.base.evaluation import EvaluationWarning
from heedful.base.label_spellings import merge_spellings
from heedful.base.redaction import redact_text, strip_directories
from heedful.cli.app import main
from heedful.data.text.corpus import Corpus
from heedful.errors import DataError, OptionError
from heedful.text.classify.evaluation import CENTROIDS, TFIDF, predict_baselines

pytestmark = [
    pytest.mark.usefixtures("hasty"),
    pytest.mark.filterwarnings("ignore:Training got through"),
]
ORIGINALS = np.repeat(np.arange(60), 3)
RANDOM_LABELS = np.random.default_rng(1).choice(["north", "south", "west"], 60)[ORIGINALS]


def make_texts(count, seed=0):
    letters = np.random.default_rng(seed).choice(list("abcdefghijklmnop"), (count, 6, 6))
    return [" ".join(map("".join, words)) for words in letters]


def make_near_copies(kind, seed):
    generator = np.random.default_rng(seed)
    if kind is heedful.TextClassifier:
        texts = make_texts(60)
        return [f"{texts[index]} {generator.integers(10, 99)}" for index in ORIGINALS]
    images = np.random.default_rng(0).integers(0, 250, (60, 8, 8), np.uint8)[ORIGINALS]
    return images + generator.integers(0, 5, images.shape, np.uint8)


@pytest.mark.parametrize("kind", [heedful.TextClassifier, heedful.ImageClassifier])
def test_near_copies_with_random_labels_score_near_chance(kind):
    with pytest.warns(EvaluationWarning, match="near chance"):
        model = kind().fit(make_near_copies(kind, 0), RANDOM_LABELS)
    assert model.evaluation_.scores["accuracy"].max() < 0.8
    assert "None of this is new" in model.evaluate(make_near_copies(kind, 1), RANDOM_LABELS).verdict
    assert "_training_data" not in vars(pickle.loads(pickle.dumps(model)))


def test_saved_text_classifier_does_not_score_near_copies(tmp_path):
    model = heedful.TextClassifier().fit(make_texts(60), RANDOM_LABELS[::3])
    model.save(path := tmp_path / "m.safetensors")
    loaded = heedful.load(path)
    near_copies = [f"{text} 7" for text in make_texts(60)]
    assert loaded._find_near_copies(Corpus.from_texts(near_copies)).mean() > 0.8
    assert "Not scored" not in loaded.evaluate(make_texts(60, seed=1), RANDOM_LABELS[::3]).verdict
    mixed = [*near_copies[:30], *make_texts(30, seed=1)]
    assert "Not scored" in loaded.evaluate(mixed, RANDOM_LABELS[::3]).verdict


def test_warm_start_sorts_classes_and_keeps_their_weights(monkeypatch):
    model = heedful.TextClassifier(warm_start=True).fit(make_texts(8), ["mid", "top"] * 4)
    expected = model.module_.labels.weight.detach().clone()
    monkeypatch.setattr("heedful.engine.training.Schedule.compute_learning_rate", lambda *_: 0.0)
    with pytest.warns(heedful.HeedfulWarning, match="'TOP' as 'top'"):
        model.fit(make_texts(8, seed=1), ["low", "TOP"] * 4)
    assert model.classes_.tolist() == ["low", "mid", "top"]
    np.testing.assert_allclose(model.module_.labels.weight.detach()[1:], expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore:Read the label")
@pytest.mark.parametrize(
    ("separation", "case_sensitive", "label_count"),
    [(0, None, 2), (3, None, 3), (0, True, 3), (3, False, 2)],
)
def test_letter_case_is_settled_by_the_examples(separation, case_sensitive, label_count):
    labels = ["polish"] * 60 + ["Polish"] * 30 + ["wax"] * 30
    features = np.random.default_rng(0).normal(size=(120, 5))
    features[60:90] += separation
    merged = merge_spellings(labels, [], features.__getitem__, case_sensitive)
    assert len(set(merged)) == label_count
    assert "polish" in merged


@pytest.mark.parametrize(("label_count", "expected"), [(5, TFIDF), (100, CENTROIDS)])
def test_baseline_scales_down_with_many_labels(monkeypatch, label_count, expected):
    monkeypatch.setattr("heedful.text.classify.evaluation._UPDATE_RATE", 1e5)
    keywords, labels = make_texts(label_count), np.arange(200) % label_count
    texts = [f"{keywords[label][:13]} {index}" for index, label in enumerate(labels)]
    training = replace(Corpus.from_texts(texts), answers=labels.tolist())
    predictions = predict_baselines(training, [text[:13] for text in keywords], seconds=1)
    assert predictions[expected].tolist() == list(map(str, range(label_count)))


def test_baseline_without_ngrams_reads_text_that_has_no_spaces(monkeypatch):
    monkeypatch.setattr("heedful.text.classify.evaluation._NGRAM_RATE", 0)
    labels, generator = np.arange(200) % 2, np.random.default_rng(0)
    fillers = ["".join(map(chr, generator.integers(0x5000, 0x5040, 6))) for _ in labels]
    texts = [filler + "好坏"[label] for filler, label in zip(fillers, labels, strict=True)]
    training = replace(Corpus.from_texts(texts[:150]), answers=labels[:150].tolist())
    predictions = predict_baselines(training, texts[150:], seconds=1)[TFIDF]
    assert np.mean(predictions.astype(int) == labels[150:]) > 0.9


def test_command_scores_tfidf_and_keeps_private_text_out(tmp_path, capsys):
    train, test, report, saved, out = (
        tmp_path / name for name in ("a.csv", "b.csv", "r.html", "m.safetensors", "o.csv")
    )
    texts = [f"{text} kim@example.com 555-010-1234" for text in make_texts(40)]
    frame = pd.DataFrame({"id": 10**18 + np.arange(40), "text": texts, "label": ["ab", "AB"] * 20})
    frame[:20].to_csv(train, index=False)
    frame.assign(text=[*texts[:-1], "정말 최악이에요"])[20:].to_csv(test, index=False)
    options = f"--train {train} --case-sensitive --report {report} --save {saved} --out {out}"
    assert main(["classify", str(test), *options.split()]) == 0
    assert TFIDF in (html := report.read_text(encoding="utf-8"))
    assert "[email] [number]" in html
    for private in ("kim@example.com", "555-010", str(tmp_path)):
        assert private not in html
        assert private.encode() not in saved.read_bytes()
    result = pd.read_csv(out)
    assert result["id"].tolist() == frame["id"][20:].tolist()
    assert result["prediction"].isna().tolist() == [False] * 19 + [True]
    assert "line 21: the model cannot read" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Call +44 (0)20 7946 0958 by 2024-03-01, $1,250.50",
            "Call [number] by 2024-03-01, $1,250.50",
        ),
        ("See https://a.b/c?k=1 or 김@예.kr.", "See [link] or [email]."),
        (r"From /home/kim/my data/a.csv, C:\Users\kim\b.csv and/or", "From a.csv, b.csv and/or"),
    ],
)
def test_redaction(text, expected):
    assert strip_directories(redact_text(text)) == expected


def test_shell_pattern_is_classified_or_refused_with_advice(tmp_path, capsys):
    for index, image in enumerate(make_near_copies(heedful.ImageClassifier, 0)[:4]):
        (tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / "ab"[index % 2] / f"{index}.png")
    files, directories = ([*map(str, tmp_path.glob(pattern))] for pattern in ("*/*.png", "*"))
    assert main(["classify", *directories, "--train", str(tmp_path)]) == 2
    assert "pass the directory" in " ".join(capsys.readouterr().err.split())
    assert main(["classify", *files, "--train", str(tmp_path)]) == 0
    assert capsys.readouterr().out.count(".png") == 4


def test_text_classifier_left_untrained_by_its_budget_gets_a_fitted_head(monkeypatch):
    monkeypatch.setattr("heedful.engine.training.Schedule.compute_learning_rate", lambda *_: 0.0)
    labels = ["north", "south"] * 200
    texts = [f"{text} {label} {label}" for text, label in zip(make_texts(400), labels, strict=True)]
    with pytest.warns(EvaluationWarning) as warnings:
        model = heedful.TextClassifier(budget="1h").fit(texts, labels)
    assert any("only its output layer is fitted" in str(each.message) for each in warnings)
    assert model.score(texts, labels) > 0.8


def test_text_model_left_untrained_by_its_budget_is_an_error(monkeypatch):
    monkeypatch.setattr("heedful.engine.training.Schedule.compute_learning_rate", lambda *_: 0.0)
    monkeypatch.setattr("heedful.text.classify.estimator._MAX_HEAD_TOKENS", 0)
    model = heedful.TextClassifier(budget="1h")
    with pytest.raises(OptionError, match="before training had improved"):
        model.fit(make_texts(400), ["north", "south"] * 200)
    assert not model.__sklearn_is_fitted__()


def test_label_column_is_not_read_as_text_unless_named():
    frame = pd.DataFrame({"id": [1, 2], "topic": ["late parcel", "lost card"]})
    with pytest.raises(DataError, match="--text-column and --label"):
        heedful.TextClassifier().prepare(frame)
    assert heedful.TextClassifier(text_column="topic", label="id").prepare(frame).answers == [1, 2]
