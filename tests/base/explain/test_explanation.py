import copy
import json
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from published import MODELS
from samples import stores
from sentences import chases, noises, pairs

import heedful
from heedful.cli.app import main

TEXT = "the dog chases the cat"


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.slow
def test_the_weights_are_those_of_transformers(published, kind):
    folder, oracle, _ = published(kind)
    model, oracle = heedful.published_model(folder), copy.deepcopy(oracle)
    for part in oracle.modules():
        if hasattr(part, "config"):
            part.config._attn_implementation = "eager"
    source = published(kind)[2].encode(TEXT).ids
    if kind == "llama":
        model.set_params(chat=False)
    inputs = {"input_ids": torch.tensor([source]), "output_attentions": True, "use_cache": False}
    if oracle.config.is_encoder_decoder:
        explanation = model.explain(TEXT, target=TEXT, instruct=False)
        target = torch.tensor([[model.vocabulary_.marks.start, *source]])
        theirs = oracle(**inputs, decoder_input_ids=target)
        layers = {side: theirs[f"{side}_attentions"] for side in ("encoder", "decoder", "cross")}
    else:
        explanation, layers = model.explain(TEXT), {None: oracle(**inputs).attentions}
    for side, weights in layers.items():
        np.testing.assert_allclose(
            explanation.weights(side), torch.cat(weights).detach(), atol=1e-4
        )
    assert len(explanation.heads) == sum(np.prod(explanation.weights(s).shape[:2]) for s in layers)


@torch.no_grad()
def test_a_heads_effect_is_that_of_zeroing_its_part_of_the_output_matrix(published):
    model = heedful.published_model(published("gpt2")[0])
    effects = model.explain(TEXT).heads.set_index(["layer", "head"])["effect"]
    tokens, network = torch.tensor([model._label_tokens(TEXT).ids]), copy.deepcopy(model.module_)
    before = network.logits(network(tokens))[0, -1].softmax(0)
    network.stack.blocks[0].self_attention.layer.output.weight[:, 16:24] = 0
    after = network.logits(network(tokens))[0, -1].softmax(0)
    assert effects[1, 3] == pytest.approx(float((after - before).abs().sum()), rel=1e-3)
    assert effects.is_monotonic_decreasing


def test_rollout_multiplies_the_later_layer_on_the_left(published):
    explanation = heedful.published_model(published("bert")[0]).explain(TEXT)
    first, second = ((w + np.eye(len(w))) / 2 for w in explanation.weights().mean(1))
    np.testing.assert_allclose(explanation.rollout(), second @ first, atol=1e-6)


@pytest.mark.slow
def test_every_trained_model_explains_the_tokens_that_it_reads(
    translator, generator, filler, classifier
):
    (source, target), text, line = pairs()[0], chases()[0][0], noises()[0]
    cross = translator.explain(source).attention["cross"]
    assert "".join(cross.keys.labels[:-1]) == source.replace(" ", "")
    assert "".join(cross.queries.labels[1:-1]) == translator.predict(source)[0].replace(" ", "")
    assert not np.triu(generator.explain(line).weights(), 1).any()
    assert "mask" in filler.explain(f"{line} [MASK]").output
    assert classifier.explain(text).heads["effect"].iloc[0] > 0
    lstm = heedful.Translator(architecture="lstm", budget=0.001)
    with pytest.warns(heedful.HeedfulWarning):
        lstm.fit(*zip(*pairs(), strict=True))
    assert sorted(lstm.explain(source, target=target).heads["attention"]) == [
        "cross",
        "decoder",
        "encoder",
    ]


def test_saved_pictures_hold_the_labels_as_text(published, tmp_path):
    explanation = heedful.published_model(published("gpt2")[0]).explain("<b> $한$ 🦜")
    explanation.save(tmp_path / "a.svg")
    assert {"<", "한 1/3", "🦜 4/4"} <= set(
        ElementTree.parse(tmp_path / "a.svg").getroot().itertext()
    )
    explanation.save(tmp_path / "a.png")  # a missing glyph would be a warning, and so an error
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_command_explains_a_text_and_a_series(published, model, tmp_path, capsys):
    page, picture = tmp_path / "a.html", tmp_path / "a.png"
    options = ["--text", TEXT, "--token", "2", "--layer", "2", "--report", str(page), "--json"]
    assert main(["explain", "--pretrained", str(published("bert")[0]), *options]) == 0
    assert len(json.loads(capsys.readouterr().out)["result"]) == 8
    assert '"layer": 1, "token": 1' in page.read_text(encoding="utf-8")

    model.save(saved := tmp_path / "m.safetensors")
    stores().to_csv(data := tmp_path / "sales.csv", index=False)
    options = ["--series", "b", "--report", str(page), "--out", str(picture)]
    assert main(["explain", str(data), "--model", str(saved), *options]) == 0
    assert "the forecast of b" in page.read_text(encoding="utf-8")
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_with_no_model_the_command_prints_the_worked_example(capsys):
    assert main(["explain"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    for numbers in ("112.00 96.00", "14.00 12.00", "0.88 0.12", "0.20 0.10 0.50 0.20"):
        assert numbers in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--text", " "], "no text"),
        (["--text", "cat " * 60], "up to 48"),
        (["--text", TEXT, "--token", "zebra"], "no token 'zebra'"),
        (["--text", TEXT, "--layer", "3"], "--layer must be a whole number from 1 to 2"),
        (["--text", TEXT, "--attention", "cross"], "--attention must be encoder"),
        (["--text", TEXT, "--series", "a"], "--series does not go with the class MaskFiller"),
        ([], "--text"),
    ],
)
def test_what_cannot_be_explained_is_named(published, capsys, options, message):
    assert main(["explain", "--pretrained", str(published("bert")[0]), *options]) == 2
    assert message in capsys.readouterr().err
