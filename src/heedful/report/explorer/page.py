"""Assembly of the explorer page, with pruning to limit the file size."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from heedful.option_names import render_options
from heedful.report.attention import HEAD_COLOURS, Attention, AttentionIndex, Layer, Tokens
from heedful.report.explorer import packing
from heedful.report.page import Document, SvgFigure, encode_data_url

CAUTION = "A weight shows where the model looked. It is not proof of cause."
_SCRIPTS = ("arrays", "state", "backdrop", "head_view", "model_view", "step_view", "ranking_view")
_PRUNING_THRESHOLD, _MIN_WEIGHT = 1_000_000, 0.005
_MAX_VECTOR_ELEMENTS = 1_200_000  # numbers in queries, keys and values


@dataclass(frozen=True, kw_only=True, repr=False)
class Explorer(Document):
    """An interactive page whose `scripts` render `data`."""

    title: str
    subject: str
    data: dict[str, Any]
    scripts: Sequence[str]
    notes: Sequence[str] = ()
    charts: Sequence[SvgFigure] = ()

    def html(self) -> str:
        loader = jinja2.PackageLoader("heedful.report", "explorer")
        template = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
        scripts = [f"{name}.js" for name in self.scripts]
        return template.get_template("explorer.html").render(vars(self), scripts=scripts)


def make_model_explorer(
    attention: Mapping[str, Attention],
    ranking: pd.DataFrame,
    *,
    title: str,
    subject: str,
    output: str,
    initial_selection: AttentionIndex,
    layers: Collection[int],
    notes: Sequence[str],
    charts: Sequence[SvgFigure],
) -> Explorer:
    """Return the explorer page for `attention`.

    `ranking` has the columns attention, layer, head and effect. Its indices and `layers` start at
    0. The `layers` always get a step view, whatever it adds to the file size.
    """
    kinds = list(attention)
    weight_count = sum(layer.weights.size for stack in attention.values() for layer in stack.layers)
    min_weight = _MIN_WEIGHT if weight_count > _PRUNING_THRESHOLD else 0.0
    detailed = _select_detailed_layers(attention, ranking, initial_selection, layers)
    size_notes = [f"To keep the file small, weights under {min_weight:.1%} are not drawn."]
    if len(detailed) < sum(len(stack.layers) for stack in attention.values()):
        layer_list = ", ".join(f"{kind} layer {index + 1}" for kind, index in sorted(detailed))
        size_notes.append(f"The step view covers only {layer_list}. --layer chooses others.")

    def pack_attention(kind: str, stack: Attention) -> dict[str, Any]:
        rollout = stack.rollout()
        return {
            "title": kind.capitalize(),
            "queries": _pack_tokens(stack.queries, with_terms=True),
            "keys": _pack_tokens(stack.keys, with_terms=False),
            "rollout": None if rollout is None else packing.pack_weights(rollout[None], 0.0),
            "layers": [
                {"weights": packing.pack_weights(layer.weights, min_weight)}
                | ({"steps": _pack_steps(layer)} if (kind, index) in detailed else {})
                for index, layer in enumerate(stack.layers)
            ],
        }

    data = {
        "attention": [pack_attention(*item) for item in attention.items()],
        "ranking": ranking.assign(attention=ranking["attention"].map(kinds.index)).to_dict(
            "records"
        ),
        "opening": initial_selection._asdict()
        | {"attention": kinds.index(initial_selection.attention)},
        "output": output,
        "colours": HEAD_COLOURS,
    }
    return Explorer(
        title=title,
        subject=subject,
        data=data,
        scripts=(*_SCRIPTS, "main"),
        notes=[CAUTION, *map(render_options, [*notes, *size_notes[not min_weight :]])],
        charts=charts,
    )


def _select_detailed_layers(
    attention: Mapping[str, Attention],
    ranking: pd.DataFrame,
    initial_selection: AttentionIndex,
    requested: Collection[int],
) -> set[tuple[str, int]]:
    """Return the `requested` layers, and as many others as fit, in `ranking` order."""
    sizes = {
        (kind, index): layer.queries.size + layer.keys.size + layer.values.size
        for kind, stack in attention.items()
        for index, layer in enumerate(stack.layers)
    }
    selected = {
        (initial_selection.attention, initial_selection.layer),
        *(key for key in sizes if key[1] in requested),
    }
    for key in [*zip(ranking["attention"], ranking["layer"], strict=True), *sizes]:
        if sum(sizes[other] for other in {*selected, key}) <= _MAX_VECTOR_ELEMENTS:
            selected.add(key)
    return selected


def _pack_steps(layer: Layer) -> dict[str, packing.PackedArray]:
    """Pack the arrays from which the page computes the scores and all later steps."""
    exact = {name: getattr(layer, name) for name in ("queries", "keys", "values", "bias")}
    displayed = {name: getattr(layer, name) for name in ("inputs", "unturned", "output")}
    return {
        name: pack(array)
        for pack, arrays in ((packing.pack_exact, exact), (packing.pack_rounded, displayed))
        for name, array in arrays.items()
        if array is not None
    }


def _pack_tokens(tokens: Tokens, with_terms: bool) -> dict[str, Any]:
    terms = [
        (name, packing.pack_rounded(term)) for name, term in tokens.terms.items() if with_terms
    ]
    graphics: dict[str, Any] = {}
    if tokens.curve is not None:
        values = pd.Series(tokens.curve)
        heights = ((values - values.min()) / (values.max() - values.min() or 1)).round(3)
        graphics["curve"] = [None if np.isnan(height) else height for height in heights]
    if tokens.picture is not None:
        ratio = tokens.picture.shape[0] / tokens.picture.shape[1]
        graphics["picture"] = {"address": encode_data_url(tokens.picture), "ratio": ratio}
    fields = {"labels": list(tokens.labels), "marks": list(tokens.marks), "boxes": tokens.boxes}
    return fields | graphics | {"terms": terms}
