"""Attention on vectors that are small enough to calculate by hand."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from heedful.nn import trace_attention
from heedful.report.explorer.page import Explorer

Matrix = list[list[float]]


class Example(NamedTuple):
    title: str
    text: str
    tokens: list[str]
    queries: Matrix
    keys: Matrix
    values: Matrix
    repeats: int = 1  # of the queries' and keys' features

    def iterate_tables(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """Yield the title and the table of each step of attention."""
        queries, keys = (np.tile(rows, self.repeats) * 1.0 for rows in (self.queries, self.keys))
        steps, query_tokens = (
            trace_attention(queries, keys, self.values),
            self.tokens[: len(queries)],
        )
        yield "1. Queries", pd.DataFrame(self.queries, query_tokens)
        yield "1. Keys", pd.DataFrame(self.keys, self.tokens)
        yield "1. Values", pd.DataFrame(self.values, self.tokens)
        matrices = {
            "2. Scores: query . key": steps.scores,
            f"3. Divided by the root of {keys.shape[1]}": steps.scaled,
            "4. Softmax: the weights": steps.weights,
        }
        for name, matrix in matrices.items():
            yield name, pd.DataFrame(matrix.numpy(), query_tokens, self.tokens)
        if len(query_tokens) == 1:
            yield (
                "5. Each value times its weight",
                pd.DataFrame(steps.weighted[0].numpy(), self.tokens),
            )
        yield "6. The sum of the weighted values", pd.DataFrame(steps.output.numpy(), query_tokens)


_FOUR_TOKEN_EXAMPLE = Example(
    title="Four tokens",
    text="The query of “she” meets four keys. The key most like it gets the most weight, so the "
    "sum lies nearest to that token's value.",
    tokens=["she", "poured", "hot", "tea"],
    queries=[[1, 0, 1, 0]],
    keys=[[0.4, 1, 1, 0], [0, 1, 0, 0.5], [1.6, 0, 1.6, 0.2], [1, 0.5, 0.4, 1]],
    values=[[1, 0, 0, 2], [0, 3, 0, -1], [2, 0, 4, 0], [0, 1, -1, 3]],
)
EXAMPLES = (
    Example(
        title="Two tokens",
        text="The query of “rain” is matched with two keys. Queries and keys have 64 features: "
        "the four shown, 16 times over.",
        tokens=["rain", "falls"],
        queries=[[2, 1, 0, 1]],
        keys=[[2, 1, 1, 2], [1, 2, 2, 2]],
        values=[[1, 0, 2, -1], [0, 3, -2, 1]],
        repeats=16,
    ),
    _FOUR_TOKEN_EXAMPLE,
    _FOUR_TOKEN_EXAMPLE._replace(
        title="As matrices",
        text="All four queries at once: softmax(Q Kᵀ / √d) V. Each row is one token's turn, and "
        "the first is the example before.",
        queries=[*_FOUR_TOKEN_EXAMPLE.queries, [0, 2, 0, 1], [0, 0, 0, 3], [2, -1, 1, 0]],
    ),
)


def worked_example() -> Explorer:
    """Return the interactive page, to `.save()` or to display in a notebook."""
    return Explorer(
        title="Attention, step by step",
        subject="Change any number in the boxes, and everything after it follows.",
        data={"examples": [example._asdict() for example in EXAMPLES]},
        scripts=["worked"],
    )


def format_worked_examples() -> str:
    def format_table(frame: pd.DataFrame) -> str:
        has_header = isinstance(frame.columns[0], str)
        return frame.astype(float).to_string(header=has_header, float_format="{:7.2f}".format)

    parts = [
        part
        for example in EXAMPLES
        for part in (
            f"{example.title}\n{'=' * len(example.title)}\n{example.text}",
            *(f"{name}\n{format_table(frame)}" for name, frame in example.iterate_tables()),
        )
    ]
    return "\n\n".join(parts) + "\n"
