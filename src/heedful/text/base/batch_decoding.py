"""Text generation for many prompts, in batches of similar length."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import torch

from heedful.base.estimator import validate_integer
from heedful.data.ragged import Integers
from heedful.data.text.sequences import Sequences, batch_by_length
from heedful.engine.decoding import GeneratedTokens, GenerationConfig, decode
from heedful.engine.device import map_in_parallel
from heedful.errors import OptionError
from heedful.nn.models.language import SequenceToSequence, TextDecoder

_BATCH_TOKENS = 12_000  # tokens in the KV cache, summed over all beams
_DEFAULT_TEMPERATURE, _DEFAULT_TOP_P = 0.8, 0.95
DEFAULT_SAMPLING = GenerationConfig(temperature=_DEFAULT_TEMPERATURE, continues_prompt=True)


def resolve_generation_config(
    defaults: GenerationConfig,
    checkpoint_fields: Mapping[str, Any],
    /,
    *,
    beams: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
) -> GenerationConfig:
    """Return the validated generation config.

    The keyword arguments override `checkpoint_fields`, which override `defaults`. Passing `top_k`
    or `top_p` enables sampling.
    """
    defaults = replace(defaults, **{"top_p": _DEFAULT_TOP_P, **checkpoint_fields})
    if temperature is None:
        is_sampling = top_k is not None or top_p is not None
        temperature = defaults.temperature if beams is None else 0.0
        temperature = (defaults.temperature or _DEFAULT_TEMPERATURE) if is_sampling else temperature
    if not (isinstance(temperature, Real) and 0 <= temperature < math.inf):
        raise OptionError(f"--temperature must be 0 or more, not {temperature!r}.")
    top_p = defaults.top_p if top_p is None else top_p
    if not (isinstance(top_p, Real) and 0 < top_p <= 1):
        raise OptionError(f"--top-p must be above 0 and at most 1, not {top_p!r}.")
    if top_k is not None:
        validate_integer(top_k, "--top-k", 1, 10**6)
    if beams is None:
        beams = 1 if temperature else defaults.beams
    if validate_integer(beams, "--beams", 1, 64) > 1 and temperature:
        raise OptionError(
            "Beam search does not sample. Leave out --beams, or the options of sampling."
        )
    return replace(
        defaults, beams=beams, temperature=temperature, top_k=top_k or defaults.top_k, top_p=top_p
    )


class BatchGenerator:
    """Generates tokens for batches of prompts.

    The random numbers of row n depend only on `seeds[n]`, and not on its batch.
    """

    def __init__(self, network: SequenceToSequence | TextDecoder, search: GenerationConfig) -> None:
        self._network, self._search = network, search
        self._device, self._left = network.table.weight.device, isinstance(network, TextDecoder)

    def generate_tokens(
        self, prompts: Sequences, limits: Integers, seeds: Integers
    ) -> list[list[int]]:
        outputs: list[list[int]] = [[] for _ in range(len(prompts))]

        def decode_batch(rows: Integers) -> None:
            for row, tokens in self.stream_tokens(prompts, rows, limits, seeds):
                outputs[row] += tokens

        batches = batch_by_length([prompts.lengths, limits], _BATCH_TOKENS // self._search.beams)
        map_in_parallel(decode_batch, batches, self._device)
        return outputs

    def stream_tokens(
        self, prompts: Sequences, rows: Integers, limits: Integers, seeds: Integers
    ) -> Iterator[GeneratedTokens]:
        """Decode `rows` as one batch, and yield the tokens as they are generated."""
        uniform_samples, device = None, self._device
        if self._search.temperature:
            steps = limits[rows].max()
            row_samples = [
                np.random.default_rng(seeds[row]).random(steps, np.float32) for row in rows
            ]
            uniform_samples = torch.from_numpy(np.stack(row_samples)).to(device)
        padded, max_lengths = prompts.pad_rows(rows, self._left), torch.from_numpy(limits[rows])
        for batch_index, tokens in decode(
            self._network, padded.to(device), max_lengths.to(device), self._search, uniform_samples
        ):
            yield GeneratedTokens(int(rows[batch_index]), tokens)
