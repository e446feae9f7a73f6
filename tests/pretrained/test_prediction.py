"""What a pretrained model gives: instructions, heads, prompts, edits, verdicts and model files."""

import numpy as np
import pytest
import torch
import transformers
from sentences import chases

import heedful
from heedful.base.evaluation import EvaluationWarning
from heedful.cli.app import main
from heedful.errors import HeedfulWarning, OptionError

pytestmark = pytest.mark.filterwarnings("ignore:.*reached its limit of length")


def test_a_t5_without_listed_tasks_gets_instructions(published):
    directory = published("flan")[0]
    models = {
        "summarize: ": heedful.Summarizer(pretrained=directory),
        "translate English to French: ": heedful.Translator(pretrained=directory, to="French"),
        "": heedful.Translator(pretrained=directory, to="none"),
    }
    for expected, model in models.items():
        model.describe()
        assert model._get_instruction() == expected
    with pytest.raises(OptionError, match="German, French"):
        heedful.Translator(pretrained=directory).describe()


@torch.no_grad()
def test_one_logit_is_a_sigmoid(edit_checkpoint, published):
    directory = edit_checkpoint("bert-labels")
    config = transformers.BertConfig.from_pretrained(directory, id2label={0: "relevant"})
    oracle = transformers.BertForSequenceClassification(config).eval()
    oracle.classifier.bias.fill_(-1)
    oracle.save_pretrained(directory)
    expected = oracle(
        torch.tensor([published("bert-labels")[2].encode("The dog").ids])
    ).logits.sigmoid()
    model = heedful.TextClassifier(pretrained=directory, precision="float32")
    np.testing.assert_allclose(model.predict_proba(["The dog"]), expected, atol=1e-4)


def test_a_trailing_space_joins_the_next_token(published):
    model = heedful.TextGenerator(pretrained=published("gpt2")[0], precision="float32")
    options = {"max_tokens": 1, "temperature": 0}
    first, alone, last = model.predict(["The red ", "a", "a "], **options)
    network, vocabulary = model.module_, model.vocabulary_
    logits = network.logits(network(torch.tensor([vocabulary.encode(["The red"])[0]])))[0, -1]
    ranked = vocabulary.decode_each_token(logits.argsort(descending=True).tolist())
    assert f" {first}" == next(text for text in ranked if text.startswith(" "))
    assert ["".join(model.stream(prompt, **options)) for prompt in ("a", "a ")] == [alone, last]


@pytest.mark.parametrize(
    ("kind", "predict"),
    [
        (
            "t5",
            lambda path, texts: heedful.Summarizer(pretrained=path, max_tokens=3).predict(texts),
        ),
        (
            "gpt2",
            lambda path, texts: heedful.TextGenerator(pretrained=path).predict(texts, max_tokens=5),
        ),
        (
            "bert-span",
            lambda path, texts: heedful.Answerer(pretrained=path).predict(["who"] * 3, texts)[
                "end"
            ],
        ),
        (
            "bert",
            lambda path, texts: [
                "[MASK]" not in text
                for text in heedful.MaskFiller(pretrained=path).predict(
                    [f"{text} [MASK]" for text in texts]
                )
            ],
        ),
    ],
)
def test_a_row_in_an_unknown_script_gets_no_output(published, kind, predict):
    with pytest.warns(HeedfulWarning, match="line 2: the model cannot read"):
        outputs = predict(
            published(kind)[0], ["The red dog barks at the cat.", "Привет", "The μ dog"]
        )
    assert [bool(output) for output in outputs] == [True, False, True]


@pytest.mark.usefixtures("hasty")
@pytest.mark.parametrize(
    ("kind", "command", "advice", "corrected"),
    [
        ("flan", "translate --text dog", "--to none", "translate --text dog --to none"),
        ("flan", "translate --text dog --to ko", "--to German", "translate --text dog --to German"),
        ("bart", "translate --text dog --to de", "Leave out --to", "translate --text dog"),
        ("gpt2", "generate --tokens characters", "Leave out --tokens", "generate --max-tokens 2"),
        (
            "gpt2",
            "generate --beams 2 --top-k 3",
            "Leave out --beams",
            "generate --top-k 3 --max-tokens 2",
        ),
        ("bert", "answer --text dog --question who", "--train", "answer --train questions.csv"),
    ],
)
def test_following_the_advice_succeeds(
    published, capsys, tmp_path, monkeypatch, kind, command, advice, corrected
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "questions.csv").write_text(
        "question,context,answer\nwho barks,The dog barks.,dog\n"
    )
    options = ["--pretrained", str(published(kind)[0])]
    assert main([*command.split(), *options]) == 2
    assert advice in capsys.readouterr().err
    assert main([*corrected.split(), *options]) == 0


def get_feed_forward(network):
    return network.stack.blocks[0].feed_forward.layer


EDITS = {
    "in place": lambda network: get_feed_forward(network)[0].weight.zero_(),
    "through data": lambda network: get_feed_forward(network)[0].weight.data[:9].zero_(),
    "new data": lambda network: setattr(
        get_feed_forward(network)[0].weight, "data", torch.ones(128, 32)
    ),
    "new layer": lambda network: get_feed_forward(network).__setitem__(1, torch.nn.Identity()),
    "setting": lambda network: setattr(network.table, "scale", 3.0),
    "hook": lambda network: get_feed_forward(network)[0].register_forward_hook(
        lambda *call: -call[2]
    ),
}


@pytest.mark.parametrize("predicts_first", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_of_the_module_shows(published, monkeypatch, edit, predicts_first):
    monkeypatch.setattr("heedful.engine.inference.optimization._WORTH_PACKING", 1)
    model, reference = (
        heedful.TextGenerator(pretrained=published("gpt2")[0], precision=precision)
        for precision in ("bfloat16", "float32")
    )
    texts = chases(6)[0]
    before = reference.log_probabilities(texts)
    model.log_probabilities(texts) if predicts_first else model.describe()
    with torch.no_grad():
        EDITS[edit](model.module_), EDITS[edit](reference.module_)
    after, actual = reference.log_probabilities(texts), model.log_probabilities(texts)
    assert np.abs(actual - after).sum() < 0.5 * np.abs(before - after).sum()


def test_a_model_file_has_no_local_path(published, tmp_path):
    directory = published("gpt2")[0]
    heedful.TextGenerator(pretrained=directory).save(path := tmp_path / "a.safetensors")
    assert directory.parent.name.encode() not in path.read_bytes()
    assert heedful.load(path).describe().startswith(directory.name)


def test_a_summariser_that_loses_to_a_look_up_says_so_first(published):
    model = heedful.Summarizer(pretrained=published("t5")[0])
    training = model.prepare(
        ["The cat sleeps.", "The dog barks."], ["feline rests", "canine noise"]
    )
    with pytest.warns(EvaluationWarning, match="nearest training text"):
        evaluation = model.evaluate(
            ["A dog barks!"], ["canine noise"], ["canine"], training=training
        )
    assert evaluation.verdict.startswith("The model does no better")
