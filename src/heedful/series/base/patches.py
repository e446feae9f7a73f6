"""Patches of a series as explorer tokens, each with its position on the plot."""

from collections.abc import Mapping, Sequence

import numpy as np

from heedful.report.attention import Array, Tokens


def build_span_tokens(
    labels: Sequence[str],
    spans: Sequence[tuple[int, int] | None],
    curve: Array,
    terms: Mapping[str, Array] | None = None,
) -> Tokens:
    """Return tokens for `spans`, which are half-open index ranges of `curve`, or None."""

    def compute_box(span: tuple[int, int]) -> tuple[float, float, float, float]:
        start, end = (np.clip(span, 0, len(curve)) / len(curve)).round(5).tolist()
        return start, 0.0, end - start, 1.0

    special_indices = [index for index, span in enumerate(spans) if span is None]
    return Tokens(
        labels, special_indices, terms or {}, [span and compute_box(span) for span in spans], curve
    )


def describe_correction_weight(weight: float) -> str:
    if not weight:
        return "The Transformer did not improve on the linear model, so it has no effect."
    return f"The Transformer corrects a linear model. Held-out data supported {weight:.0%} of that."
