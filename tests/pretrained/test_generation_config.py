"""Each key of a generation config, against `transformers.generate` in float64."""

import pytest
import torch
import transformers

import heedful
from heedful.errors import ModelError

pytestmark = pytest.mark.filterwarnings("ignore:.*reached its limit of length")
TEXTS = ["The red dog", "By the farm the cat chases a cow again."]
END_TOKENS = [2, *range(4, 400, 9)]  # so many that beams end at different lengths
BEAMS = {"num_beams": 3, "eos_token_id": END_TOKENS}


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("gpt2", {"eos_token_id": END_TOKENS}),
        ("gpt2", {"repetition_penalty": 3.0}),
        ("gpt2", {"no_repeat_ngram_size": 1}),
        ("llama", {"eos_token_id": END_TOKENS, "min_length": 9}),
        ("llama", BEAMS | {"min_new_tokens": 3}),
        ("llama", {"bad_words_ids": [[token] for token in range(4, 200)]}),
        ("t5", {"begin_suppress_tokens": list(range(4, 360)), "encoder_no_repeat_ngram_size": 1}),
        ("flan", BEAMS | {"length_penalty": 2.0, "early_stopping": True}),
        ("flan", BEAMS | {"length_penalty": 2.0, "early_stopping": "never"}),
        ("flan", BEAMS | {"length_penalty": 0.0, "min_length": 4}),
        ("bart", BEAMS | {"forced_bos_token_id": 1, "repetition_penalty": 1.5}),
    ],
)
def test_tokens_match_transformers(edit_checkpoint, published, monkeypatch, kind, keys):
    has_encoder = kind not in ("gpt2", "llama")
    defaults = {"do_sample": False, "num_beams": 1, "no_repeat_ngram_size": 0, "max_new_tokens": 8}
    # heedful never writes special tokens, or spare rows of the table.
    suppressed = [0, 3, *[1] * (kind != "bart"), *range(published(kind)[2].get_vocab_size(), 400)]
    defaults |= {"suppress_tokens": suppressed, "forced_eos_token_id": None}
    directory = edit_checkpoint(kind, generation_config=defaults | keys)
    options = {"pretrained": directory, "precision": "float32"}
    model = (
        heedful.Summarizer(**options)
        if has_encoder
        else heedful.TextGenerator(**options, chat=False)
    )
    model._fitted_module().double()
    monkeypatch.setattr(model.vocabulary_, "decode", lambda ids: "".join(f"{i} " for i in ids))
    oracle = type(published(kind)[1]).from_pretrained(directory).double()
    for text, output in zip(TEXTS, model.predict(TEXTS), strict=True):
        prompt = published(kind)[2].encode(text).ids
        if has_encoder:
            prompt = model._add_source_tokens(model.vocabulary_.encode_sentences([text]))[0]
        inputs = torch.tensor([prompt])
        tokens = oracle.generate(inputs, attention_mask=torch.ones_like(inputs), use_cache=False)[0]
        assert (
            list(map(int, output.split())) == tokens[1 if has_encoder else len(prompt) :].tolist()
        )


def test_sampling_defaults_yield_to_options(edit_checkpoint):
    keys = {"do_sample": True, "temperature": 0.6, "top_p": 0.9, "min_p": 0.1}
    model = heedful.TextGenerator(pretrained=edit_checkpoint("gpt2", generation_config=keys))
    model.describe()
    default, changed = model.check(), model.check(top_k=3)
    assert (default.temperature, default.top_p, default.top_k, default.min_p) == (0.6, 0.9, 50, 0.1)
    assert (changed.temperature, changed.top_k, model.check(beams=2).temperature) == (0.6, 3, 0)


def test_an_old_config_json_holds_the_settings_and_a_model_file_keeps_them(
    edit_checkpoint, tmp_path
):
    keys = {"num_beams": 2, "min_length": 5, "max_length": 9, "top_k": 50}
    directory = edit_checkpoint("bart", config=keys)
    (directory / "generation_config.json").unlink()
    heedful.Summarizer(pretrained=directory).save(path := tmp_path / "a.safetensors")
    search = (model := heedful.load(path)).check()
    assert (search.beams, search.min_length, search.top_k) == (2, 5, None)
    assert model._compute_output_limits(
        model.vocabulary_.encode_sentences(TEXTS).lengths
    ).tolist() == [8, 8]


@pytest.mark.usefixtures("hasty")
def test_fine_tuning_drops_the_length_limits(edit_checkpoint):
    directory = edit_checkpoint("bart", generation_config={"min_length": 56, "num_beams": 2})
    search = heedful.Summarizer(pretrained=directory).fit(TEXTS, ["dog", "cat"]).check()
    assert (search.min_length, search.beams) == (0, 2)


@pytest.mark.parametrize(
    "keys",
    [
        {"typical_p": 0.9},
        {"stop_strings": ["."]},
        {"bad_words_ids": [[5, 6]]},
        {"num_beam_groups": 2},
    ],
)
def test_unsupported_keys_are_refused_by_name(edit_checkpoint, keys):
    with pytest.raises(ModelError, match=next(iter(keys))):
        heedful.TextGenerator(pretrained=edit_checkpoint("gpt2", generation_config=keys)).describe()


def test_every_key_of_transformers_is_classified():
    """A new release of transformers can add a key that changes the output."""
    from heedful.pretrained import generation

    handled = """max_length max_new_tokens do_sample bad_words_ids suppress_tokens bos_token_id
        forced_bos_token_id forced_eos_token_id eos_token_id decoder_start_token_id"""
    irrelevant = """max_time use_mtp pad_token_id remove_invalid_values num_return_sequences
        return_dict_in_generate prompt_lookup_num_tokens max_matching_ngram_size target_lookbehind
        speculation_type continuous_batching_config low_memory prefill_chunk_size
        transformers_version"""
    known = {
        *handled.split(),
        *irrelevant.split(),
        *generation._GENERATION_FIELDS,
        *generation._UNSUPPORTED_KEYS,
    }
    others = transformers.GenerationConfig().to_dict().keys() - known
    parts = ("assistant", "cache", "compile", "output_", "_from_model")
    assert [key for key in others if not any(part in key for part in parts)] == []
