"""Attention weights for one classified or generated image."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from heedful.base.explain.explanation import Explanation
from heedful.base.explain.tracing import (
    TraceTarget,
    build_seq2seq_targets,
    label_embedding_terms,
    rank_heads,
    trace_network,
)
from heedful.data.images.image_dataset import ImageDataset, convert_to_float_pixels
from heedful.data.text.labelled_tokens import LabelledTokens
from heedful.data.text.tokens import START, Vocabulary
from heedful.nn import ImageTokenDecoder, Stack, VisionTransformer
from heedful.nn.models.vqvae import CELL_SIZE
from heedful.report.attention import Array, Attention, Box, Tokens
from heedful.report.picture_charts import make_gallery, overlay_heatmap

_DISPLAY_SIDE_LENGTH = 224  # pixels along the longer side
_MAX_WORD_MAPS = 11


@torch.no_grad()
def explain_classification(
    network: VisionTransformer,
    dataset: ImageDataset,
    index: int,
    classes: Any,
    rank: bool,
    progress: bool,
) -> Explanation:
    patch_config, row = network.patches.sight, np.array([index])
    inputs = convert_to_float_pixels(
        dataset.read_pixels(row, patch_config.shape, patch_config.resample),
        network.head.weight.device,
    )
    zoom = _DISPLAY_SIDE_LENGTH / max(patch_config.height, patch_config.width)
    image = dataset.read_pixels(
        row, (round(zoom * patch_config.height), round(zoom * patch_config.width), 3)
    )[0].numpy()
    labels, boxes = _describe_grid_cells(*patch_config.grid)
    terms = _get_embedding_terms(network.patches(inputs)[0], network.stack)
    tokens = Tokens(["[CLASS]", *labels], [0], terms, [None, *boxes], picture=image)
    traced_layers = {"encoder": TraceTarget("", tokens, tokens)}
    mirror_flags = inputs.new_zeros(1, dtype=torch.bool)

    def run(_: int) -> Tensor:
        return cast(Tensor, network(inputs, mirror_flags).softmax(-1))

    attention = trace_network(network, run, traced_layers)
    label, name = str(classes[int(network(inputs).argmax())]), str(dataset.table().iloc[index, 0])
    heatmap = overlay_heatmap(
        image, compute_class_attention_map(attention["encoder"], patch_config.grid)
    )
    return Explanation(
        name="Attention in a Vision Transformer",
        subject=f"{name}: {label}" if dataset.names else label,
        attention=attention,
        heads=rank_heads(
            network, run, traced_layers if rank else {}, _get_progress_label(progress)
        ),
        output="the labels' probabilities",
        picture=make_gallery([("", [image / 255, heatmap])], [label[:40], "Attention"]),
    )


def compute_class_attention_map(attention: Attention, grid: tuple[int, int]) -> Array:
    """Return the attention rollout from the class token to each patch, in the shape `grid`."""
    rollout = attention.rollout()
    assert rollout is not None
    return np.asarray(rollout[0, 1:] - rollout[0, 1:].min()).reshape(grid)


@torch.no_grad()
def explain_generation(
    token_decoder: ImageTokenDecoder,
    vocabulary: Vocabulary,
    text: str,
    codes: Tensor,
    image: Array,
    rank: bool,
    progress: bool,
) -> Explanation:
    """Return the attention for `codes`. A cell's query is the step that sampled its code."""
    device, grid = (
        token_decoder.table.weight.device,
        (len(image) // CELL_SIZE, image.shape[1] // CELL_SIZE),
    )
    caption = LabelledTokens.from_text(vocabulary, text).add_special_tokens(vocabulary, [START], [])
    source, code_batch = torch.tensor([caption.ids], device=device), codes[None].to(device)
    names, target = [label for _, label, _ in caption.tokens], token_decoder.shift_right(code_batch)
    words = Tokens(
        names, [0], _get_embedding_terms(token_decoder.words(source)[0], token_decoder.encoder)
    )
    labels, boxes = _describe_grid_cells(*grid)
    cells = Tokens(
        labels,
        (),
        _get_embedding_terms(token_decoder.embed(target)[0], token_decoder.decoder),
        boxes,
        None,
        image,
    )
    traced_layers = build_seq2seq_targets(words, cells)

    def run(_: int) -> Tensor:
        return (
            token_decoder.logits(token_decoder(source, target))
            .softmax(-1)
            .take_along_dim(code_batch[..., None], 2)
        )

    attention = trace_network(token_decoder, run, traced_layers)
    by_word = attention["cross"].weights.mean((0, 1)).T[1 : 1 + _MAX_WORD_MAPS]
    maps = [overlay_heatmap(image, (weights - weights.min()).reshape(grid)) for weights in by_word]
    return Explanation(
        name="Attention in an ImageGenerator",
        subject=text,
        attention=attention,
        heads=rank_heads(
            token_decoder, run, traced_layers if rank else {}, _get_progress_label(progress)
        ),
        output="the probabilities of the picture's codes",
        picture=make_gallery([("", [image / 255, *maps])], ["", *names[1:]]),
    )


def _describe_grid_cells(rows: int, columns: int) -> tuple[list[str], list[Box | None]]:
    positions = list(np.ndindex(rows, columns))
    boxes: list[Box | None] = [(c / columns, r / rows, 1 / columns, 1 / rows) for r, c in positions]
    return [f"r{row + 1}c{column + 1}" for row, column in positions], boxes


def _get_embedding_terms(embedded: Tensor, stack: Stack) -> dict[str, Array]:
    assert stack.positions is not None
    return label_embedding_terms(
        embedding=embedded, position=stack.positions.table[: len(embedded)]
    )


def _get_progress_label(progress: bool) -> str | None:
    return "Switching off each head" if progress else None
