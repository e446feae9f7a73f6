"""The result of `explain` for any model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from heedful.base.estimator import validate_integer
from heedful.data.tables.table import format_list
from heedful.errors import OptionError
from heedful.files import PAGE_SUFFIXES, PICTURE_SUFFIXES, PathLike, check_suffix
from heedful.report.attention import Array, Attention, AttentionIndex
from heedful.report.attention_charts import make_attention_chart
from heedful.report.chart import Chart
from heedful.report.effect_charts import make_effects_chart
from heedful.report.explorer.page import Explorer, make_model_explorer


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Explanation:
    """It shows as the explorer in a notebook. docs/explain.md has the rest.

    Attributes:
        attention: the tokens and arrays of each kind, such as encoder, decoder and cross.
        heads: ranked by the change in `output` when each is switched off.
        variables, stretches: for series, ranked by the effect of masking them.
    """

    name: str
    subject: str
    attention: Mapping[str, Attention]
    heads: pd.DataFrame
    output: str
    notes: Sequence[str] = ()
    variables: pd.DataFrame = field(default_factory=pd.DataFrame)
    stretches: pd.DataFrame = field(default_factory=pd.DataFrame)
    picture: Chart | None = None  # replaces the default static chart
    _opening: AttentionIndex | None = None
    _layers: Sequence[int] = ()

    def weights(self, attention: str | None = None) -> Array:
        """Return the attention weights: (layers, heads, queries, keys).

        `attention` names the kind of attention, and defaults to the first.
        """
        return self.attention[self._resolve_kind(attention)].weights

    def rollout(self, attention: str | None = None) -> Array:
        """Return each input token's contribution to each final state: (tokens, tokens)."""
        if (flow := self.attention[self._resolve_kind(attention)].rollout()) is None:
            raise OptionError(
                f"Rollout is for self-attention, not {self._resolve_kind(attention)!r}."
            )
        return flow

    def at(
        self,
        token: str | int | None = None,
        layer: int | Sequence[int] | None = None,
        attention: str | None = None,
    ) -> Self:
        """Return a copy that opens at `token` and the first `layer`, with the steps of each
        `layer`.

        `token` is a word of the input or its position. Positions and layers count from 1. Omitted
        arguments are chosen to show the largest attention weight between tokens that are not
        neighbours.
        """
        matching_kinds = (
            k for k, selected in self.attention.items() if token in selected.queries.labels
        )
        kind = self._resolve_kind(attention or next(matching_kinds, None))
        selected, requested_layers = (
            self.attention[kind],
            np.ravel(() if layer is None else layer).tolist(),
        )
        layers = [
            validate_integer(number, "--layer", 1, len(selected.layers)) - 1
            for number in requested_layers
        ]
        queries = selected.queries.labels
        token_indices = (
            range(len(queries)) if token is None else [_find_token_index(token, queries)]
        )
        opening = AttentionIndex(
            kind,
            *_find_strongest_link(
                selected, layers[:1] or range(len(selected.layers)), token_indices
            ),
        )
        return replace(self, _opening=opening, _layers=layers)

    def chart(self) -> Chart:
        """Return a static chart: input effects for series, otherwise lines and heat maps."""
        if self.picture and not self._opening:
            return self.picture
        selection = self._get_selection()
        return make_attention_chart(self.name, self.attention[selection.attention], selection)

    def explorer(self) -> Explorer:
        masked = {"Variables": self.variables, "Stretches of the past": self.stretches}
        return make_model_explorer(
            self.attention,
            self.heads.assign(layer=self.heads["layer"] - 1, head=self.heads["head"] - 1),
            title=self.name,
            subject=self.subject,
            output=self.output,
            initial_selection=self._get_selection(),
            layers=self._layers,
            notes=self.notes,
            charts=[make_effects_chart(masked)] if len(self.stretches) else [],
        )

    def save(self, path: PathLike) -> None:
        """Write the explorer (.html) or the static chart (.svg or .png) to `path`."""
        suffix = check_suffix(path, (*PAGE_SUFFIXES, *PICTURE_SUFFIXES))
        (self.explorer() if suffix in PAGE_SUFFIXES else self.chart()).save(path)

    def __repr__(self) -> str:
        tables = (self.variables, self.stretches.head(5), self.heads.head(5))
        return "\n\n".join([self.name, *(str(table.round(3)) for table in tables if len(table))])

    def _repr_html_(self) -> str:
        return self.explorer()._repr_html_()

    def _get_selection(self) -> AttentionIndex:
        return self._opening or self.at()._get_selection()

    def _resolve_kind(self, attention: str | None) -> str:
        if attention is not None and attention not in self.attention:
            raise OptionError(
                f"--attention must be {format_list(self.attention)}, not {attention!r}."
            )
        return attention or next(iter(self.attention))


def _find_token_index(token: str | int, labels: Sequence[str]) -> int:
    if not isinstance(token, str):
        return validate_integer(token, "--token", 1, len(labels)) - 1
    for names, query in ((labels, token), ([*map(str.casefold, labels)], token.casefold())):
        if query in names:
            return names.index(query)
    if token.isdecimal():
        return _find_token_index(int(token), labels)
    raise OptionError(
        f"There is no token {token!r}. Give a place, or one of {format_list(labels, 30)}."
    )


def _find_strongest_link(
    attention: Attention, layers: Sequence[int], tokens: Sequence[int]
) -> tuple[int, int, int]:
    """Return the layer, head and query token of the largest attention weight.

    Special tokens and punctuation are ignored, because they act as attention sinks.
    """
    queries, keys = (
        np.array([any(map(str.isalnum, label)) for label in sequence.labels])
        & ~np.isin(np.arange(len(sequence.labels)), sequence.marks)
        for sequence in (attention.queries, attention.keys)
    )
    is_eligible = np.outer(queries, keys)
    if attention.queries is attention.keys:
        is_eligible = np.triu(is_eligible, 3) | np.tril(is_eligible, -3)
        is_eligible[:, 0] = False  # the first token is a decoder's attention sink
    links = np.stack(
        [(attention.layers[index].weights * is_eligible)[:, tokens].max(2) for index in layers]
    )
    layer, head, token = map(int, np.unravel_index(links.argmax(), links.shape))
    return layers[layer], head, tokens[token]
