import itertools
from collections import defaultdict

import pytest
import torch

from heedful import nn
from heedful.engine.decoding import GenerationConfig, decode, sample_tokens

CONFIG = nn.StackConfig(width=16, heads=2, layers=2, feed_forward=32, rotary_base=100.0)
NETWORKS = {
    "transformer": lambda: nn.EncoderDecoder(7, CONFIG),
    "lstm": lambda: nn.RecurrentEncoderDecoder(7, 16),
    "gpt": lambda: nn.TextDecoder(7, CONFIG),
}
SEARCHES = [
    GenerationConfig(ends=[1]),
    GenerationConfig(ends=[1], beams=4),
    GenerationConfig(ends=[1], temperature=1.5, top_k=5),
]
PROMPTS = [[2, 3], [2 + step % 5 for step in range(60)], [6, 5, 4, 4, 2]]


def built(kind):
    torch.manual_seed(3)
    network = NETWORKS[kind]().eval()
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    network.table.bias.data[1] -= 1  # so that rows do not end at once
    return network


def logits_after(network, prompt, written):
    """From the whole sequence, as in training."""
    gpt = isinstance(network, nn.TextDecoder)
    inputs = [prompt + written] if gpt else [prompt, [0, *written]]
    return network.table.logits(network(*(torch.tensor([row]) for row in inputs))[0, -1])


class Uncached:
    """Keeps only the tokens, and computes everything afresh at each step."""

    def __init__(self, network):
        self.network = network

    def next_logits(self, prompts, newest, cache):
        (so_far,) = cache.states[self] = (torch.cat([*cache.states.get(self, ()), newest], 1),)
        rows = zip(prompts, so_far[:, 1:].tolist(), strict=True)
        return torch.stack([logits_after(self.network, p[p >= 0].tolist(), w) for p, w in rows])


def run(model, kind, rows, search, limit=14):
    prompts = torch.nn.utils.rnn.pad_sequence(
        [torch.tensor(PROMPTS[row]) for row in rows],
        True,
        nn.PAD,
        "left" if kind == "gpt" else "right",
    )
    dice = torch.rand(3, limit + 3, generator=torch.Generator().manual_seed(0))[rows]
    outputs = defaultdict(list)
    for row, tokens in decode(model, prompts, limit + torch.tensor(rows), search, dice):
        outputs[row] += tokens
    return [outputs[row] for row in range(len(rows))]


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("kind", NETWORKS)
def test_cached_uncached_and_lone_decoding_agree(kind, search):
    network = built(kind)
    together = run(network, kind, [0, 1, 2], search)
    assert max(map(len, together)) > 6
    assert together == run(Uncached(network), kind, [0, 1, 2], search)
    assert together == [run(network, kind, [row], search)[0] for row in range(3)]


@pytest.mark.parametrize("kind", NETWORKS)
@pytest.mark.slow
def test_a_wide_beam_finds_what_enumeration_does(kind):
    network = built(kind)

    def likelihood(tokens):
        steps = (logits_after(network, PROMPTS[0], tokens[:at]) for at in range(3))
        return sum(step.log_softmax(0)[token] for step, token in zip(steps, tokens, strict=True))

    best = max(map(list, itertools.product(range(7), repeat=3)), key=likelihood)
    assert run(network, kind, [0], GenerationConfig(beams=49), limit=3) == [best]


class Chain:
    """The next token depends on the last alone. It notes how many rows each step had."""

    def __init__(self, chances):
        self.logits, self.rows = torch.tensor(chances).log(), []

    def next_logits(self, prompts, newest, cache):
        self.rows.append(len(newest))
        return self.logits[newest[:, 0]]


def test_beams_see_past_a_tempting_first_token():
    model = Chain([[0, 0, 0.6, 0.4], [0, 1, 0, 0], [0, 0.4, 0.3, 0.3], [0, 1, 0, 0]])
    assert run(model, "", [0], GenerationConfig(ends=[1])) == [[2, 1]]
    assert run(model, "", [0], GenerationConfig(ends=[1], beams=2)) == [[3, 1]]
    assert run(model, "", [0], GenerationConfig(ends=[1], beams=2, banned=[3])) == [[2, 1]]


def test_finished_rows_are_dropped():
    model = Chain([[1.0, 0], [0, 1]])
    assert run(model, "", [0, 1, 2], GenerationConfig(), limit=1) == [[0], [0, 0], [0, 0, 0]]
    assert model.rows == [3, 2, 1]


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, [0.1, 0.5, 0.15, 0.25]),
        ({"top_k": 2}, [0, 2 / 3, 0, 1 / 3]),
        ({"top_p": 0.8}, [0, 5 / 9, 1.5 / 9, 2.5 / 9]),
        ({"top_p": 0.01}, [0, 1, 0, 0]),
        ({"temperature": 0.5}, [p * p / 0.345 for p in (0.1, 0.5, 0.15, 0.25)]),
    ],
)
def test_sampling_follows_the_distribution(options, shares):
    logits = torch.tensor([0.1, 0.5, 0.15, 0.25]).log().expand(1000, -1)
    picks = sample_tokens(
        logits, torch.arange(1000) / 1000, GenerationConfig(**{"temperature": 1} | options)
    )
    assert (picks[:, 0].bincount(minlength=4) / 1000).tolist() == pytest.approx(shares, abs=0.002)
