"""Against `transformers`, on real checkpoints. These download 5 GB: `pytest -m downloads`."""

import shutil
from pathlib import Path

import huggingface_hub as hub
import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import heedful
from heedful.pretrained.checkpoint import load_vocabulary, open_text_files
from heedful.pretrained.chronos import open_chronos
from heedful.pretrained.scripts import MULTILINGUAL_SCRIPTS, _list_known_scripts

pytestmark = [pytest.mark.downloads, pytest.mark.filterwarnings("default")]
TEXT = "The animal didn't cross the street, because it was too tired. Café #3 was closed."
ARTICLE = (
    "The city council voted on Monday to close the old harbour bridge for repairs. Engineers found "
    "cracks in two of its supports last month. The work will cost four million dollars and is "
    "expected to last until spring. Buses will be sent through the tunnel, and a free ferry will "
    "run every twenty minutes. Shop owners near the bridge say that they fear losing customers."
)
GPT2, CHAT = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
BART, CROSS_ENCODER = "facebook/bart-large-cnn", "cross-encoder/ms-marco-MiniLM-L6-v2"


def load_models(name, job, head, **options):
    """Our estimator, and the oracle's model and tokenizer from the files that it downloaded."""
    model = getattr(heedful, job)(pretrained=name, precision="float32", **options)
    model.describe()
    directory = get_snapshot(name)
    oracle = getattr(transformers, f"AutoModelFor{head}").from_pretrained(
        directory, dtype=torch.float32
    )
    if head == "ImageClassification":
        return model, oracle, transformers.ViTImageProcessor.from_pretrained(directory)
    return model, oracle, transformers.AutoTokenizer.from_pretrained(directory)


def get_snapshot(name):
    return Path(hub.try_to_load_from_cache(name, "config.json")).parent


@pytest.mark.parametrize(
    ("name", "job", "head"),
    [
        (GPT2, "TextGenerator", "CausalLM"),
        (CHAT, "TextGenerator", "CausalLM"),
        ("google-bert/bert-base-uncased", "MaskFiller", "MaskedLM"),
        (
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
            "TextClassifier",
            "SequenceClassification",
        ),
        ("google-t5/t5-small", "Summarizer", "Seq2SeqLM"),
        ("google/flan-t5-small", "Summarizer", "Seq2SeqLM"),
        (BART, "Summarizer", "Seq2SeqLM"),
    ],
)
@torch.no_grad()
def test_tokens_and_logits(name, job, head):
    model, oracle, tokenizer = load_models(name, job, head)
    network, vocabulary = model.module_, model.vocabulary_
    tokens = vocabulary.add_special_tokens(vocabulary.encode_sentences([TEXT]))[0]
    assert tokens == tokenizer(TEXT).input_ids
    names = ("input_ids", "decoder_input_ids")[: 1 + (head == "Seq2SeqLM")]
    inputs = dict.fromkeys(names, torch.tensor([tokens]))
    expected = oracle(**inputs, use_cache=False).logits
    error = network.logits(network(*inputs.values())) - expected
    assert error.abs().max() < 1e-4 * expected.abs().max()


@pytest.mark.parametrize(
    ("name", "job", "text", "options"),
    [
        (BART, "Summarizer", ARTICLE, {}),
        (
            "google/flan-t5-small",
            "Summarizer",
            ARTICLE,
            {"num_beams": 4, "no_repeat_ngram_size": 3},
        ),
        ("google-t5/t5-small", "Translator", "The bridge is closed, isn't it?", {"num_beams": 5}),
    ],
    ids=["bart", "flan-t5", "t5"],
)
def test_beam_search(name, job, text, options):
    model, oracle, tokenizer = load_models(
        name, job, "Seq2SeqLM", **{"to": "de"} if job == "Translator" else {}
    )
    inputs = tokenizer(model._get_instruction() + text, return_tensors="pt")
    tokens = oracle.generate(**inputs, **options | {"max_new_tokens": 128} if options else {})[0]
    assert model.predict(text) == [tokenizer.decode(tokens, skip_special_tokens=True).strip()]


def test_a_chat_reply():
    model, oracle, tokenizer = load_models(CHAT, "TextGenerator", "CausalLM")
    for prompt in ("\n\nName a colour. ", "What is a comet?"):
        inputs = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
        )
        assert model._prepare_generation(prompt, 1)[1] == inputs["input_ids"].tolist()
    expected = tokenizer.decode(oracle.generate(**inputs, max_new_tokens=10)[0, -10:])
    assert model.predict(prompt, max_tokens=10, temperature=0) == [expected]


def test_a_prompt_that_ends_in_a_space():
    model = heedful.TextGenerator(pretrained=GPT2, precision="float32")
    with_space, without = model.predict(
        ["I went to the ", "I went to the"], max_tokens=6, temperature=0
    )
    assert f" {with_space}" == without


def test_vocab_json_and_merges(tmp_path):
    vocabulary, _ = load_vocabulary(files := open_text_files(GPT2))
    for filename in ("config.json", "vocab.json", "merges.txt"):
        files.read_text(filename)
        shutil.copy(get_snapshot(GPT2) / filename, tmp_path)
    rebuilt, _ = load_vocabulary(open_text_files(tmp_path))
    assert (rebuilt.encode([TEXT])[0], rebuilt.marks) == (
        vocabulary.encode([TEXT])[0],
        vocabulary.marks,
    )


@torch.no_grad()
def test_one_logit():
    model, oracle, tokenizer = load_models(
        CROSS_ENCODER, "TextClassifier", "SequenceClassification"
    )
    expected = oracle(**tokenizer(TEXT, return_tensors="pt")).logits.sigmoid()
    np.testing.assert_allclose(model.predict_proba([TEXT]), expected, rtol=1e-3)


@torch.no_grad()
def test_an_answer():
    name, question = "distilbert/distilbert-base-cased-distilled-squad", "What will the work cost?"
    model, oracle, tokenizer = load_models(name, "Answerer", "QuestionAnswering")
    output = oracle(**(inputs := tokenizer(question, ARTICLE, return_tensors="pt")))
    start, end = (
        logits[0].softmax(0).max(0) for logits in (output.start_logits, output.end_logits)
    )
    answer = model.predict([question], ARTICLE).iloc[0]
    assert answer["answer"] == tokenizer.decode(
        inputs["input_ids"][0, start.indices : end.indices + 1]
    )
    assert answer["score"] == pytest.approx(float(start.values * end.values), rel=1e-3)


def test_the_advised_multilingual_model_reads_the_listed_scripts():
    vocabulary, _ = load_vocabulary(open_text_files("google-bert/bert-base-multilingual-cased"))
    assert _list_known_scripts(vocabulary) >= MULTILINGUAL_SCRIPTS


@torch.no_grad()
def test_vit():
    model, oracle, processor = load_models(
        "google/vit-base-patch16-224", "ImageClassifier", "ImageClassification"
    )
    image = Image.effect_mandelbrot((300, 200), (-2, -1, 1, 1), 50).convert("RGB")
    expected = oracle(**processor(image, return_tensors="pt")).logits.log_softmax(-1)
    np.testing.assert_allclose(np.log(model.predict_proba(image)), expected, atol=1e-3)


@torch.no_grad()
def test_chronos():
    from chronos import Chronos2Pipeline

    past = torch.randn(2, 1, 300, generator=torch.Generator().manual_seed(0)).cumsum(2)
    actual = open_chronos("amazon/chronos-2", False)[0](past, torch.full((2, 1, 32), torch.nan))
    oracle = Chronos2Pipeline.from_pretrained(
        get_snapshot("amazon/chronos-2"), device_map="cpu"
    ).model
    expected = oracle(past[:, 0], num_output_patches=2).quantile_preds.mT
    assert (actual - expected).abs().max() < 1e-4 * expected.abs().max()
