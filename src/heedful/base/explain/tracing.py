"""Recording a network's attention weights, and ranking its heads by ablation."""

import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor, nn

from heedful.engine.progress import show_progress_bar
from heedful.nn import MultiHeadAttention, trace_attention
from heedful.nn.recording import RecordedCall, ablate_heads, record_calls
from heedful.report.attention import Array, Attention, Layer, Tokens

ForwardPass = Callable[[int], Tensor]
"""The output for one input, in so many rows. It may run one row, and leave it to broadcast."""


class TraceTarget(NamedTuple):
    """The attention layers whose names match `pattern`, and the batch `row` to display."""

    pattern: str
    queries: Tokens
    keys: Tokens
    row: int = 0

    def find_layers(self, network: nn.Module) -> list[MultiHeadAttention]:
        return [
            module
            for name, module in network.named_modules()
            if isinstance(module, MultiHeadAttention) and re.search(self.pattern, name)
        ]


def build_seq2seq_targets(source: Tokens, target: Tokens) -> dict[str, TraceTarget]:
    """Return the trace targets for an encoder-decoder's cross, encoder and decoder attention."""
    return {
        "cross": TraceTarget("cross", target, source),
        "encoder": TraceTarget("encoder", source, source),
        "decoder": TraceTarget("decoder(?!.*cross)", target, target),
    }


@torch.no_grad()
def trace_network(
    network: nn.Module, run: ForwardPass, targets: Mapping[str, TraceTarget]
) -> dict[str, Attention]:
    """Run `network` once, and return the recorded attention for each of `targets` that it has."""
    layers_by_kind = {kind: target.find_layers(network) for kind, target in targets.items()}
    with ExitStack() as hooks:
        calls: dict[nn.Module, list[RecordedCall]] = {
            part: hooks.enter_context(record_calls(part))
            for layers in layers_by_kind.values()
            for layer in layers
            for part in (layer, layer.query, layer.attend)
        }
        run(1)
    return {
        kind: Attention(
            target.queries,
            target.keys,
            [_build_layer_trace(module, calls, target.row) for module in layers_by_kind[kind]],
        )
        for kind, target in targets.items()
        if layers_by_kind[kind]
    }


@torch.no_grad()
def rank_heads(
    network: nn.Module,
    run: ForwardPass,
    targets: Mapping[str, TraceTarget],
    label: str | None = None,
) -> pd.DataFrame:
    """Ablate each attention head, and return the heads sorted by descending effect.

    `effect` is the L1 norm of the change in the output divided by that of the output. Layers and
    heads count from 1. The heads of a layer are ablated in one batch, one for each row.
    """
    layers = [
        (kind, number, layer)
        for kind, target in targets.items()
        for number, layer in enumerate(target.find_layers(network), 1)
    ]
    baseline_output, rows = run(1).flatten(1), []
    with show_progress_bar(label if layers else None) as update_progress:
        for index, (kind, number, layer) in enumerate(layers):
            with ablate_heads(layer):
                changes = (run(layer.heads).flatten(1) - baseline_output).abs().sum(1)
            effects = changes / baseline_output.abs().sum().clamp(min=1e-12)
            rows += [(kind, number, head, size) for head, size in enumerate(effects.tolist(), 1)]
            update_progress((index + 1) / len(layers))
    table = pd.DataFrame(rows, columns=["attention", "layer", "head", "effect"])
    return table.sort_values("effect", ascending=False, kind="stable", ignore_index=True)


def label_embedding_terms(**terms: Tensor) -> dict[str, Array]:
    """Return `terms`, each (tokens, width), labelled as a sum: embedding, + position, =
    their sum.
    """
    arrays = [term.detach().cpu().numpy() for term in terms.values()]
    names = [f"+ {name}" if index else name for index, name in enumerate(terms)]
    total = {"= their sum": sum(arrays[1:], arrays[0])} if len(arrays) > 1 else {}
    return dict(zip(names, arrays, strict=True)) | total


def _build_layer_trace(
    layer: MultiHeadAttention, calls: Mapping[nn.Module, list[RecordedCall]], row: int
) -> Layer:
    def to_array(tensor: Tensor) -> Array:
        return tensor[row % len(tensor)].cpu().numpy()

    (layer_call,), (query,), (attend,) = (
        calls[part] for part in (layer, layer.query, layer.attend)
    )
    steps, mask = trace_attention(*attend.arguments), attend.arguments[3]
    if mask is not None and not mask.is_floating_point():
        mask = None if mask.all() else mask.float().log()
    unrotated = query.output.unflatten(-1, (layer.heads, -1)).transpose(-3, -2)
    return Layer(
        inputs=to_array(layer_call.arguments[0]),
        queries=to_array(steps.queries),
        keys=to_array(steps.keys.expand(-1, layer.heads, -1, -1)),
        values=to_array(steps.values.expand(-1, layer.heads, -1, -1)),
        weights=to_array(steps.weights),
        bias=None if mask is None else to_array(mask[(None,) * (4 - mask.ndim)]),
        unturned=to_array(unrotated) if layer.rotary else None,
        output=to_array(layer_call.output) if isinstance(layer.output, nn.Linear) else None,
    )
