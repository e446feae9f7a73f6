import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

import heedful
from heedful import nn

pytestmark = pytest.mark.filterwarnings("ignore:.*reached its limit of length")
JOBS = {
    "gpt2": heedful.TextGenerator,
    "llama": heedful.TextGenerator,
    "t5": heedful.Summarizer,
    "flan": heedful.Summarizer,
    "bart": heedful.Summarizer,
} | {
    family + head: job
    for family in ("bert", "distilbert")
    for head, job in (
        ("", heedful.MaskFiller),
        ("-labels", heedful.TextClassifier),
        ("-span", heedful.Answerer),
    )
}
TEXTS = ["The red dog", "By the farm the cat chases a cow again, and the horse neighs."]


def rows(*lengths):
    generator = torch.Generator().manual_seed(sum(lengths))
    drawn = [torch.randint(4, 400, (length,), generator=generator) for length in lengths]
    return pad_sequence(drawn, True, nn.PAD)


@pytest.mark.parametrize("kind", JOBS)
@torch.no_grad()
def test_logits_of_a_padded_batch_are_the_oracles(published, kind):
    folder, oracle, _ = published(kind)
    network = JOBS[kind](pretrained=folder)._fitted_module()
    inputs, real = [rows(40, 7)], rows(40, 7) != nn.PAD
    given = {"input_ids": inputs[0].clamp(min=0), "attention_mask": real.long()}
    if JOBS[kind] is heedful.Summarizer:
        inputs.append(rows(5, 30))
        given["decoder_input_ids"], real = inputs[1].clamp(min=0), inputs[1] != nn.PAD
    if kind == "bert-span":
        inputs.append(
            given.setdefault("token_type_ids", (torch.arange(40) > 3).long().expand(2, -1))
        )
    ours, theirs = network.logits(network(*inputs)), oracle(**given)
    if kind.endswith("span"):
        ours, theirs = (
            ours.mT[real],
            torch.stack([theirs.start_logits, theirs.end_logits], -1)[real],
        )
    else:
        ours, theirs = (
            (ours, theirs.logits) if ours.ndim == 2 else (ours[real], theirs.logits[real])
        )
    assert (ours - theirs).abs().max() < 1e-4 * theirs.abs().max()


@pytest.mark.parametrize("kind", ["gpt2", "llama", "t5", "flan", "bart"])
def test_greedy_text_is_the_oracles(published, kind):
    folder, oracle, tokenizer = published(kind)
    options = {"max_new_tokens": 12, "suppress_tokens": [0, 3] if kind == "bart" else [0, 1, 3]}
    options["suppress_tokens"] += range(tokenizer.get_vocab_size(), 400)  # spare rows of the table
    if JOBS[kind] is heedful.Summarizer:
        ours = heedful.Summarizer(pretrained=folder, max_tokens=12).predict(TEXTS, beams=1)
        options |= {"no_repeat_ngram_size": 3, "use_cache": False}
    else:
        ours = heedful.TextGenerator(pretrained=folder, chat=False).predict(
            TEXTS, max_tokens=12, temperature=0
        )
    for text, written in zip(TEXTS, ours, strict=True):
        prompt = torch.tensor(
            [tokenizer.encode("summarize:" * (kind in ("t5", "flan")) + text).ids]
        )
        tokens = oracle.generate(prompt, attention_mask=torch.ones_like(prompt), **options)[0]
        if JOBS[kind] is heedful.Summarizer:
            assert written.split() == tokenizer.decode(tokens.tolist()).split() != []
        else:
            assert (
                written
                == tokenizer.decode(tokens[prompt.shape[1] :].tolist()).rstrip("\ufffd")
                != ""
            )


@pytest.mark.parametrize("kind", ["llama", "t5"])
def test_recorded_attention_gives_the_models_own_output(published, kind):
    network = JOBS[kind](pretrained=published(kind)[0])._fitted_module()
    name, layer = next((n, m) for n, m in network.named_modules() if n.endswith("attend"))
    outputs = []
    layer.register_forward_hook(lambda _, __, output: outputs.append(output))
    with nn.record_attention(network) as records:
        network(*[rows(9, 4)] * (1 + (kind == "t5")))
    torch.testing.assert_close(records[name][0].output, outputs[0], atol=1e-4, rtol=1e-4)
