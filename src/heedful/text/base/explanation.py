"""Attention weights and head ranking of a text network for one input."""

from collections.abc import Sequence

import torch
from torch import Tensor

from heedful.base.explain.explanation import Explanation
from heedful.base.explain.tracing import (
    ForwardPass,
    TraceTarget,
    build_seq2seq_targets,
    label_embedding_terms,
    rank_heads,
    trace_network,
)
from heedful.data.text.labelled_tokens import MAX_EXPLAINED_TOKENS, LabelledTokens
from heedful.nn import PooledEncoder, SpanEncoder, Stack, TextDecoder
from heedful.nn.models.language import SequenceToSequence, TextNetwork
from heedful.report.attention import Tokens


def explain_text(
    network: TextNetwork,
    sequences: Sequence[LabelledTokens],
    *,
    name: str,
    subject: str,
    mask: int | None,
    second_segment_start: int | None,
    rank: bool,
    progress: bool,
) -> Explanation:
    """Return the explanation for `sequences`: one text, or a source and a decoder input.

    `second_segment_start` is the index where the passage starts in question answering.
    """
    device = network.table.weight.device
    inputs = [torch.tensor([sequence.ids], device=device) for sequence in sequences]
    segments = torch.arange(inputs[0].shape[1], device=device) >= (
        second_segment_start or MAX_EXPLAINED_TOKENS
    )
    if isinstance(network, SequenceToSequence):
        source, target = (
            _describe_tokens(network, sequence, stack, segments)
            for sequence, stack in zip(sequences, (network.encoder, network.decoder), strict=True)
        )
        traced_layers = build_seq2seq_targets(source, target)
    else:
        tokens = _describe_tokens(network, sequences[0], network.stack, segments)
        kind = "decoder" if isinstance(network, TextDecoder) else "encoder"
        traced_layers = {kind: TraceTarget("", tokens, tokens)}
    output, run = _make_output_function(network, inputs, segments.long()[None], mask)
    label = "Switching off each head" if progress else None
    return Explanation(
        name=name,
        subject=subject,
        attention=trace_network(network, run, traced_layers),
        heads=rank_heads(network, run, traced_layers if rank else {}, label),
        output=output,
    )


def _make_output_function(
    network: TextNetwork, inputs: list[Tensor], segments: Tensor, mask: int | None
) -> tuple[str, ForwardPass]:
    """Return a description of the network's task output, and a function that computes it."""
    tokens = inputs[0]
    if isinstance(network, SequenceToSequence):
        target_ids = inputs[1][0, 1:]
        positions = torch.arange(len(target_ids), device=target_ids.device)

        def compute_target_probabilities(_: int) -> Tensor:
            rows = network(*inputs)[:, :-1]
            return torch.stack(
                [network.logits(row).softmax(1)[positions, target_ids] for row in rows]
            )

        return "the probabilities of the output's tokens", compute_target_probabilities
    if isinstance(network, TextDecoder):
        return "the next token's probabilities", lambda _: _compute_probabilities(
            network, network(tokens)[:, -1]
        )
    if isinstance(network, PooledEncoder):
        return "the labels' probabilities", lambda _: _compute_probabilities(
            network, network(tokens)
        )
    if isinstance(network, SpanEncoder):
        return "where the answer lies", lambda _: _compute_probabilities(
            network, network(tokens, segments)
        )
    if mask is not None and (is_masked := tokens[0] == mask).any():
        return "the guesses at the mask", lambda _: _compute_probabilities(
            network, network(tokens)[:, is_masked]
        )
    return "the last layer's states", lambda _: network(tokens)


def _compute_probabilities(network: TextNetwork, states: Tensor) -> Tensor:
    return network.logits(states).softmax(-1)


@torch.no_grad()
def _describe_tokens(
    network: TextNetwork, sequence: LabelledTokens, stack: object, segments: Tensor
) -> Tokens:
    ids, labels, special_flags = zip(*sequence.tokens, strict=True)
    terms = {"embedding": network.embed(torch.tensor(ids, device=segments.device))}
    if segment_embedding := getattr(network, "segments", None):
        terms["segment"] = segment_embedding(segments.long())
    if isinstance(stack, Stack) and stack.positions:
        terms["position"] = stack.positions.table[: len(ids)]
    return Tokens(
        labels,
        [index for index, is_special in enumerate(special_flags) if is_special],
        label_embedding_terms(**terms),
    )
