"""Tokenizer settings, chat templates and image processors, against `transformers`."""

import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from tokenizers import AddedToken, Tokenizer, models, normalizers

import heedful
from heedful.errors import ModelError
from heedful.pretrained.checkpoint import open_checkpoint

WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    "a",
    "café",
    "cafe",
    "Café",
    "Cafe",
    "日",
    "本",
    "日本",
    "the",
    "The",
]


def encode_text(directory, text):
    vocabulary = open_checkpoint(directory).vocabulary
    return vocabulary.add_special_tokens(vocabulary.encode([text]))[0]


@pytest.mark.parametrize("has_json", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"do_lower_case": False},
        {"do_lower_case": False, "strip_accents": True},
        {"strip_accents": False, "tokenize_chinese_chars": False},
        {"added_tokens_decoder": {"15": {"content": "the café", "special": False}}},
    ],
)
def test_wordpiece_settings(edit_checkpoint, settings, has_json):
    directory = edit_checkpoint("bert", tokenizer_config=settings)
    (directory / "tokenizer.json").unlink()
    (directory / "vocab.txt").write_text("\n".join(WORDS), encoding="utf-8")
    if has_json:
        default = transformers.BertTokenizer({word: index for index, word in enumerate(WORDS)})
        default.backend_tokenizer.save(str(directory / "tokenizer.json"))
    expected = transformers.BertTokenizer.from_pretrained(directory)("The Café 日本").input_ids
    assert encode_text(directory, "The Café 日本") == expected


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("gpt2", {}),
        ("gpt2", {"add_prefix_space": True, "add_bos_token": True, "bos_token": "<s>"}),
        ("bart", {}),
    ],
)
def test_vocab_json_and_merges(edit_checkpoint, published, kind, settings):
    directory = edit_checkpoint(kind, tokenizer_config=settings)
    (directory / "tokenizer.json").unlink()
    published(kind)[2].model.save(str(directory))
    expected = transformers.AutoTokenizer.from_pretrained(directory)("the red dög #1").input_ids
    assert encode_text(directory, "the red dög #1") == expected


def test_a_tokenizer_that_needs_code_is_refused(edit_checkpoint):
    directory = edit_checkpoint(
        "bert", tokenizer_config={"tokenizer_class": "BertJapaneseTokenizer"}
    )
    (directory / "tokenizer.json").rename(directory / "vocab.txt")
    with pytest.raises(ModelError, match="BertJapaneseTokenizer"):
        open_checkpoint(directory)


@pytest.mark.filterwarnings("ignore:.*reached its limit of length")
@pytest.mark.parametrize("special", [True, False])
def test_tokens_beyond_the_table_are_text(edit_checkpoint, published, special):
    directory = edit_checkpoint("bart")
    tokenizer = type(published("bart")[2]).from_file(str(directory / "tokenizer.json"))
    tokenizer.add_tokens([AddedToken(f"<extra{index}>", special=special) for index in range(99)])
    tokenizer.save(str(directory / "tokenizer.json"))
    assert tokenizer.token_to_id("<extra98>") >= 400
    outputs = [
        heedful.Summarizer(pretrained=source, max_tokens=2).predict("The <extra98>")
        for source in (directory, published("bart")[0])
    ]
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize(
    "template",
    [
        "user {{ messages[0].content }}s{{ eos_token }}",
        "{{ bos_token }}{{ messages[0].content | trim }}{{ strftime_now('%%') }}",
        "{% for m in messages * 2 %}{% generation %}{{ m.content }}{% endgeneration %}"
        "{% break %}{% endfor %}",
        "{% if tools is none %}{{ messages | tojson }}{% endif %}",
        [{"name": "tool_use", "template": "x"}, {"name": "default", "template": "{{ messages }}"}],
    ],
)
def test_chat_templates(edit_checkpoint, template):
    settings = {"chat_template": template, "bos_token": None, "eos_token": "</s>"}
    directory = edit_checkpoint("llama", tokenizer_config=settings)
    oracle = transformers.PreTrainedTokenizerFast.from_pretrained(directory)
    model = heedful.TextGenerator(pretrained=directory)
    for prompt in ("the cat chase", " <é> {{ 1 }} "):
        chat = [{"role": "user", "content": prompt}]
        expected = oracle.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        assert model._prepare_generation(prompt, 1)[1] == [expected]
        assert model._label_tokens(prompt).ids == expected


def test_no_chat_avoids_a_failing_template(edit_checkpoint):
    settings = {"chat_template": "{{ raise_exception('needs a system message') }}"}
    model = heedful.TextGenerator(pretrained=edit_checkpoint("llama", tokenizer_config=settings))
    with pytest.raises(ModelError, match=r"needs a system message.*chat"):
        model.predict("The", max_tokens=1)
    assert len(model.set_params(chat=False).predict("The", max_tokens=1)) == 1


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.ViTConfig(
        **sizes, num_hidden_layers=1, image_size=8, patch_size=4, initializer_range=0.2
    )
    torch.manual_seed(0)
    model = transformers.ViTForImageClassification(config).eval()
    model.save_pretrained(directory := tmp_path_factory.mktemp("vit"))
    return directory, model


@pytest.mark.parametrize(
    "settings",
    [{"resample": 0}, {"resample": 3, "rescale_factor": 1 / 127.5}, {"do_rescale": False}],
)
@torch.no_grad()
def test_image_processor_settings(vit, settings):
    directory, oracle = vit
    (directory / "preprocessor_config.json").write_text(json.dumps({"size": 8} | settings))
    image = Image.fromarray(np.random.default_rng(0).integers(0, 255, (21, 13, 3), np.uint8))
    inputs = transformers.ViTImageProcessor.from_pretrained(directory)(image, return_tensors="pt")
    model = heedful.ImageClassifier(pretrained=directory, precision="float32")
    np.testing.assert_allclose(
        model.predict_proba(image), oracle(**inputs).logits.softmax(-1), atol=1e-4
    )


@pytest.mark.parametrize("settings", [{"size": {"shortest_edge": 8}}, {"do_center_crop": True}])
def test_unsupported_image_settings_are_refused_by_name(vit, settings):
    (vit[0] / "preprocessor_config.json").write_text(json.dumps(settings))
    with pytest.raises(ModelError, match=next(iter(settings))):
        heedful.ImageClassifier(pretrained=vit[0]).describe()


@pytest.mark.parametrize("settings", [{}, {"legacy": True}, {"add_prefix_space": False}])
def test_sentencepiece_settings_of_llama(edit_checkpoint, settings):
    directory = edit_checkpoint(
        "llama",
        tokenizer_config=settings
        | {"chat_template": "a</s>{{ messages[0].content }}", "eos_token": "</s>"},
    )
    pieces = {
        piece: index
        for index, piece in enumerate(["<unk>", "<s>", "</s>", "▁", "a", "b", "▁a", "▁b"])
    }
    tokenizer = Tokenizer(models.BPE(pieces, [("▁", "a"), ("▁", "b")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    tokenizer.save(str(directory / "tokenizer.json"))
    expected = transformers.LlamaTokenizer.from_pretrained(directory)("a</s>b a").input_ids
    checkpoint = open_checkpoint(directory)
    assert checkpoint.chat.encode_prompt("b a", checkpoint.vocabulary) == expected
