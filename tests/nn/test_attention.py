import numpy as np
import pytest
import torch

import heedful
from heedful import nn


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def stack(**options):
    return nn.Stack(nn.StackConfig(width=16, heads=4, layers=2, feed_forward=32, **options))


def test_textbook_example():
    keys = torch.stack([torch.full((64,), 112 / 64), torch.full((64,), 96 / 64)])
    steps = heedful.trace_attention(torch.ones(1, 64), keys, [[1, 0], [0, 10]])
    assert steps.scores.tolist() == [[112, 96]]
    assert steps.scaled.tolist() == [[14, 12]]
    assert steps.weights[0].tolist() == pytest.approx([0.88, 0.12], abs=0.001)
    assert steps.output[0].tolist() == pytest.approx([0.88, 1.19], abs=0.005)
    torch.testing.assert_close(steps.weighted.sum(-2), steps.output)


def test_wrong_shapes_are_shown():
    with pytest.raises(ValueError, match=r"received \(1, 3\), \(2, 4\)"):
        heedful.trace_attention(torch.ones(3), torch.ones(2, 4), torch.ones(2, 4))


@pytest.mark.parametrize(
    ("queries", "keys", "causal"), [(5, 5, True), (3, 6, False), (6, 3, False)]
)
def test_matches_torch(queries, keys, causal):
    ours, theirs = (
        nn.MultiHeadAttention(16, 4),
        torch.nn.MultiheadAttention(16, 4, batch_first=True),
    )
    projections = ours.query, ours.key, ours.value
    theirs.in_proj_weight.data = torch.cat([layer.weight for layer in projections])
    theirs.in_proj_bias.data = torch.cat([layer.bias for layer in projections])
    theirs.out_proj.load_state_dict(ours.output.state_dict())
    x = torch.randn(2, queries, 16)
    context = x if causal else torch.randn(2, keys, 16)
    real = torch.arange(keys) < torch.tensor([[keys], [2]])
    later = torch.ones(queries, keys, dtype=torch.bool).triu(1) if causal else None
    mask = nn.padding_mask(real) & nn.causal_mask(keys) if causal else nn.padding_mask(real)

    expected, weights = theirs(
        x, context, context, key_padding_mask=~real, attn_mask=later, average_attn_weights=False
    )
    with nn.record_attention(ours) as records:
        torch.testing.assert_close(ours(x, None if causal else context, mask), expected)
    torch.testing.assert_close(records["attend"][0].weights, weights)


def test_block_matches_torch():
    ours = stack().blocks[0]
    theirs = torch.nn.TransformerEncoderLayer(
        16, 4, 32, 0.0, "gelu", batch_first=True, norm_first=True
    )
    attention = ours.self_attention.layer
    projections = attention.query, attention.key, attention.value
    theirs.self_attn.in_proj_weight.data = torch.cat([layer.weight for layer in projections])
    theirs.self_attn.in_proj_bias.data = torch.cat([layer.bias for layer in projections])
    theirs.self_attn.out_proj.load_state_dict(attention.output.state_dict())
    theirs.linear1, _, theirs.linear2 = ours.feed_forward.layer
    x = torch.randn(2, 5, 16)
    torch.testing.assert_close(ours(x), theirs(x))


def test_padding_changes_nothing():
    model, x = stack(cross_attention=True), torch.randn(1, 4, 16)
    context = torch.randn(1, 3, 16)
    padded, padded_context = (torch.cat([part, torch.randn(1, 5, 16)], 1) for part in (x, context))
    masks = [nn.padding_mask(torch.arange(count + 5)[None] < count) for count in (4, 3)]
    result = model(padded, masks[0], padded_context, masks[1])
    torch.testing.assert_close(result[:, :4], model(x, context=context))


def test_a_causal_stack_ignores_later_tokens():
    model, x = stack(causal=True), torch.randn(1, 6, 16)
    changed = torch.cat([x[:, :4], torch.randn(1, 2, 16)], 1)
    torch.testing.assert_close(model(changed)[:, :4], model(x)[:, :4])
    assert not torch.allclose(model(changed)[:, 4], model(x)[:, 4])


def test_a_wholly_masked_row_gives_no_nan():
    model, x = stack(), torch.randn(2, 3, 16, requires_grad=True)
    with nn.record_attention(model) as records:
        output = model(x, nn.padding_mask(torch.tensor([[1, 1, 0], [0, 0, 0]])))
    steps = records["blocks.0.self_attention.layer.attend"][0]
    (output.square().sum() + steps.output.sum()).backward()
    assert x.grad.isfinite().all()
    assert not steps.weights[1].any()


def test_recording_ends_with_its_block():
    model, x = stack(), torch.randn(1, 3, 16)
    with nn.record_attention(model) as records:
        recorded = model(x)
    assert torch.equal(model(x), recorded)
    assert [len(calls) for calls in records.values()] == [1, 1]


def test_sinusoidal_positions_follow_the_formula():
    table = nn.SinusoidalPositions()(torch.zeros(3, 4))
    assert table[2].tolist() == pytest.approx([0.9093, -0.4161, 0.0200, 0.9998], abs=1e-4)


def test_learned_positions_refuse_too_many_tokens():
    positions = nn.LearnedPositions(4, 8)
    assert torch.equal(positions(torch.zeros(1, 2, 8))[0], positions.table[:2])
    with pytest.raises(ValueError, match="at most 4 tokens, received 5"):
        positions(torch.zeros(1, 5, 8))


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor, np.ndarray.tolist])
def test_a_float_mask_is_added_to_the_scores_in_any_container(convert):
    x = np.random.default_rng(0).normal(size=(4, 3))
    additive_mask, boolean_mask = np.triu(np.full((4, 4), -np.inf), 1), np.tri(4) == 1
    weights = nn.trace_attention(x, x, x, mask=convert(additive_mask)).weights
    assert weights[0].tolist() == [1, 0, 0, 0]
    assert torch.equal(weights, nn.trace_attention(x, x, x, mask=convert(boolean_mask)).weights)
    with pytest.raises(ValueError, match="mask == 1"):
        nn.trace_attention(x, x, x, mask=convert(np.tri(4)))
