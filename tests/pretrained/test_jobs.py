import json
import shlex
from dataclasses import replace

import pandas as pd
import pytest
import torch
from sentences import chases, noises

import heedful
from heedful import HeedfulWarning
from heedful.cli.app import main
from heedful.data.text.corpus import Corpus
from heedful.data.text.questions import Answer, read_questions
from heedful.errors import OptionError
from heedful.text.answer import evaluation as answer_evaluation
from heedful.text.base import estimator
from heedful.text.summarize import compute_rouge

pytestmark = pytest.mark.filterwarnings("ignore:.*reached its limit of length")
TEXTS, FIRSTS = chases(130)
LINES = noises(130)
QUESTIONS = pd.DataFrame({"question": "who", "context": TEXTS, "answer": FIRSTS})
LESSONS = {
    "gpt2": (heedful.TextGenerator, [LINES], ["The red"]),
    "bert": (heedful.MaskFiller, [LINES], ["The red [MASK]"]),
    "distilbert-labels": (heedful.TextClassifier, [TEXTS, FIRSTS], TEXTS[:3]),
    "t5": (heedful.Translator, [TEXTS, FIRSTS], TEXTS[:3]),
    "bart": (heedful.Summarizer, [TEXTS, FIRSTS], TEXTS[:3]),
    "bert-span": (heedful.Answerer, [QUESTIONS], QUESTIONS[:3]),
}


@pytest.fixture
def boldly(monkeypatch):
    """Random weights have nothing to lose, and take a higher rate."""
    plan = estimator.tuning_plan
    monkeypatch.setattr(
        estimator, "tuning_plan", lambda *given: replace(plan(*given), rate=0.02, steps=60)
    )


@pytest.mark.parametrize("kind", LESSONS)
@pytest.mark.slow
def test_fine_tuning_learns_and_saves_an_ordinary_file(published, kind, tmp_path, boldly):
    (job, data, asked), folder = LESSONS[kind], published(kind)[0]
    before = (folder / "model.safetensors").read_bytes()
    model = job(pretrained=folder).fit(*data)
    losses = model.history_["validation_loss"]
    assert losses.min() < 0.85 * losses[0]
    model.save(path := tmp_path / "a.safetensors")
    assert str(heedful.load(path).predict(asked)) == str(model.predict(asked))
    assert "<svg" in model.report().html()
    assert (folder / "model.safetensors").read_bytes() == before


def test_answers_are_found_anywhere_in_a_long_passage(published, boldly):
    filler = "By the gate today. "
    passages = [f"{filler * (n % 14)}a cow {filler * (n % 5)}{n}" for n in range(60)]
    taught = pd.DataFrame({"question": "who", "context": passages, "answer": "cow"})
    model = heedful.Answerer(pretrained=published("distilbert-span")[0]).fit(taught)
    passage = f"{filler * 50}a cow {filler * 9}"
    with pytest.warns(HeedfulWarning, match="line 2: no question"):
        found = model.predict(["who", ""], passage)
    assert found["answer"].str.strip().tolist() == ["cow", ""]
    assert (found["end"][0], passage[found["start"][0] : found["end"][0]]) == (
        passage.index(" By the gate", 951),
        found["answer"][0],
    )
    assert 0.2 < found["score"][0] <= 1


def test_a_long_document_is_summarised_in_parts(published):
    model = heedful.Summarizer(pretrained=published("bart")[0], max_tokens=8)
    first, second = (f"{animal} " + "the dog " * 25 for animal in ("the cat", "the horse"))
    with pytest.warns(HeedfulWarning, match="each part has its own summary"):
        (both,) = model.predict(first + second)
    assert len(both) > len(model.predict(first)[0])


def test_a_chat_template_frames_the_prompt_which_stays_text(published):
    folder, _, tokenizer = published("llama")
    _, (row, sly), *_ = heedful.TextGenerator(pretrained=folder)._prepare_generation(
        [" the dog", "</s>"], 1
    )
    assert tokenizer.decode(row, False) == "<s>user  the dog</s> reply"
    assert sly.count(2) == 1


def test_streaming_holds_back_half_characters(published):
    model = heedful.TextGenerator(pretrained=published("gpt2")[0])
    options = {"max_tokens": 50, "temperature": 5}
    assert "".join(model.stream("The", **options)) == model.predict("The", **options)[0]


def test_t5_is_told_the_language(published):
    with pytest.raises(OptionError, match="English --to German"):
        heedful.Translator(pretrained=published("t5")[0], to="Korean").predict("The dog")
    model = heedful.Translator(pretrained=published("t5")[0], to="de")
    model.predict("The dog")
    framed = model._add_source_tokens(model.vocabulary_.encode_sentences(["The dog"]))[0]
    instruction, text = published("t5")[2].decode(framed, False).split(":")
    assert (instruction, text.strip()) == ("translate English to German", "The dog</s>")


def test_an_output_that_is_cut_short_is_named(published):
    with pytest.warns(HeedfulWarning, match="line 1: the output reached its limit"):
        heedful.Summarizer(pretrained=published("bart")[0], max_tokens=3).predict("The dog")


@pytest.mark.parametrize(
    ("cell", "place"),
    [
        ("Ada", 0),
        (["Ada", "She"], 0),
        ({"text": ["Ada"], "answer_start": [9]}, 9),
        ([{"text": "Ada", "answer_start": 9}], 9),
    ],
)
def test_right_answers_as_they_are_exported(tmp_path, cell, place):
    frame = pd.DataFrame({"question": "Who?", "context": "Ada, yes Ada.", "answers": [cell]})
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_parquet(tmp_path / "a.parquet")
    for data in (frame, tmp_path / "a.jsonl", tmp_path / "a.parquet"):
        answer = read_questions(data).answers[0][0]
        assert (answer.text, answer.find_start("Ada, yes Ada.")) == ("Ada", place)


def test_labels_that_are_not_a_published_models_own(published):
    model = heedful.TextClassifier(pretrained=published("bert-labels")[0])
    right = [label.upper() for label in model.predict(TEXTS[:4])]
    assert model.evaluate(TEXTS[:4], right).verdict.startswith("100.0% right")
    assert "are not the model's (no, yes)" in model.evaluate(TEXTS[:2], [1, 0]).verdict


def test_a_mask_after_a_mark_can_start_a_word(published):
    model = heedful.MaskFiller(pretrained=published("bert")[0])
    after_mark, after_letter = (model.candidates(f"The red{end}[MASK]", 400) for end in ("-", ""))
    assert "barks" in set(after_mark["token"]) - set(after_letter["token"])


def test_scores_by_hand():
    assert compute_rouge(["the cats sat down"], ["down a cat sat"]).tolist() == pytest.approx(
        [50, 75, 100 / 3]
    )
    test = Corpus(
        "a",
        ["Kim ran. Lee sat in the old barn."],
        [1],
        [[Answer("x"), Answer("the old barn")]],
        ["Who sat?"],
    )
    assert answer_evaluation.evaluate_answers(
        test, ["A barn."], ""
    ).scores.to_numpy().ravel() == pytest.approx([200 / 3, 0, 200 / 3, 0])


@pytest.mark.parametrize(
    ("kind", "command", "columns"),
    [
        (
            "bert-span",
            "answer --text 'The dog barks.' --question Who",
            "question answer score start end",
        ),
        ("flan", "summarize --text 'The dog barks.' --max-tokens 5", "source summary"),
        ("bert-labels", "classify --text 'The dog barks.'", "text prediction probability"),
        (
            "t5",
            "translate --text 'The dog barks.' --to German --precision int8",
            "source translation",
        ),
        ("bert", "bias", "topic effect low high ratio count first second"),
    ],
)
@pytest.mark.slow
def test_commands(published, capsys, tmp_path, kind, command, columns):
    options = [
        "--pretrained",
        str(published(kind)[0]),
        "--json",
        "--report",
        str(tmp_path / "a.html"),
    ]
    assert main([*shlex.split(command), *options]) == 0
    assert list(json.loads(capsys.readouterr().out)["result"][0]) == columns.split()


def test_opening_leaves_the_random_state_alone(published):
    folder, before = published("gpt2")[0], torch.get_rng_state()
    heedful.TextGenerator(pretrained=folder).predict("The", max_tokens=3)
    assert torch.equal(before, torch.get_rng_state())
