import random

import pytest
import torch
from torch.nn import functional

from heedful import nn
from heedful.nn.dropout import use_dropout_source
from heedful.nn.vocabulary import SoftmaxCandidates

CONFIG = nn.StackConfig(width=16, heads=2, layers=2, feed_forward=32, rotary_base=100.0)
PAIRED = {
    "transformer": lambda: nn.EncoderDecoder(20, CONFIG),
    "lstm": lambda: nn.RecurrentEncoderDecoder(20, 16),
}


def lively(network):
    """Random weights throughout, as the zeros that training starts from would hide faults."""
    torch.manual_seed(0)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    return network.eval()


def tokens(length):
    return torch.arange(3, 3 + length)[None]


def padded(row, count=5):
    return functional.pad(row, (0, count), value=nn.PAD)


@pytest.mark.parametrize("kind", PAIRED)
@pytest.mark.parametrize(("sources", "targets"), [(3, 6), (6, 3)])
def test_padding_and_neighbours_change_nothing(kind, sources, targets):
    network = lively(PAIRED[kind]())
    source, target = tokens(sources), tokens(targets)
    together = network(
        torch.cat([padded(source), tokens(sources + 5)]),
        torch.cat([padded(target), tokens(targets + 5)]),
    )
    torch.testing.assert_close(together[:1, :targets], network(source, target))


@pytest.mark.parametrize("build", [nn.TextEncoder, nn.TextDecoder])
def test_padding_changes_no_state(build):
    network = lively(build(20, CONFIG))
    torch.testing.assert_close(network(padded(tokens(4)))[:, :4], network(tokens(4)))


def test_padding_changes_no_pooled_state():
    network = lively(nn.PooledEncoder(20, CONFIG, 3))
    torch.testing.assert_close(network(padded(tokens(4))), network(tokens(4)))


@pytest.mark.parametrize("kind", [*PAIRED, "gpt"])
def test_no_state_depends_on_a_later_token(kind):
    network = lively(PAIRED[kind]() if kind in PAIRED else nn.TextDecoder(20, CONFIG))
    source, changed = [tokens(4)] * (kind in PAIRED), tokens(6)
    changed[0, 3] = 19
    before, after = network(*source, tokens(6)), network(*source, changed)
    torch.testing.assert_close(before[:, :3], after[:, :3])
    assert not torch.allclose(before[:, 3:], after[:, 3:])


def test_the_lstm_is_the_course_model_and_uses_its_encoders_attention():
    network = nn.RecurrentEncoderDecoder(20)
    assert (network.encoder.hidden_size, network.table.weight.shape[1]) == (256, 256)
    attention = network.attention["encoder"]
    assert [name for name, _ in attention.named_parameters()] == [
        f"{name}.weight" for name in ("query", "key", "value")
    ]
    network(tokens(4), tokens(3))[..., 0].sum().backward()
    assert attention.value.weight.grad.abs().sum() > 0


def test_the_lstm_ends_as_a_packed_one_does():
    network = lively(PAIRED["lstm"]())
    source = torch.cat([padded(tokens(2), 4), tokens(6), padded(tokens(4), 2)])
    packed = torch.nn.utils.rnn.pack_padded_sequence(network.embed(source), [2, 6, 4], True, False)
    hidden, cell = network.encoder(packed)[1]
    torch.testing.assert_close(network.encode(source)[1:], (hidden[0], cell[0]))


def test_rotary_scores_depend_on_distance_alone():
    rotary, (query, key) = nn.RotaryPositions(), torch.randn(2, 1, 1, 1, 8)

    def score(at, other):
        return (rotary(query, at) * rotary(key, other)).sum()

    torch.testing.assert_close(score(5, 2), score(43, 40))
    assert not torch.isclose(score(5, 2), score(5, 3))


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_loss_and_its_gradients_are_pytorchs(smoothing):
    table, states = lively(nn.TokenTable(9, 8)), torch.randn(5, 8, requires_grad=True)
    answers, inputs = torch.tensor([1, 1, 4, 0, 8]), [states, table.weight, table.bias]
    ours = table.loss(states, SoftmaxCandidates(torch.arange(9), torch.ones(9), answers), smoothing)
    theirs = functional.cross_entropy(table.logits(states), answers, label_smoothing=smoothing)
    torch.testing.assert_close(ours, functional.cross_entropy(table.logits(states), answers))
    torch.testing.assert_close(
        torch.autograd.grad(3 * ours, inputs), torch.autograd.grad(3 * theirs, inputs)
    )


def test_dropout_keeps_the_mean_and_differs_each_time():
    dropout, ones = nn.Dropout(0.25), torch.ones(300, 5000)
    with use_dropout_source(random.Random(0)):
        first, second = dropout(ones), dropout(ones)
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert not torch.equal(first, second)
    assert dropout.eval()(ones) is ones
