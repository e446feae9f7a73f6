"""The decoding loop for all models: greedy search, beam search and sampling."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from heedful.nn.cache import Cache
from heedful.nn.vocabulary import PAD


class Decoder(Protocol):
    def next_logits(self, prompts: Tensor, newest: Tensor, cache: Cache) -> Tensor:
        """Return logits (rows, vocabulary) for `prompts` (rows, tokens) and `newest` (rows, 1).

        Update the KV `cache` in place.
        """


@dataclass(frozen=True, kw_only=True)
class GenerationConfig:
    """Decoding options. A `temperature` above 0 selects sampling, which requires one beam.

    Fields named as in `transformers.GenerationConfig` have the same meanings.
    """

    start: int = 0  # the decoder's start token
    continues_prompt: bool = False  # whether repeats and `min_length` count the prompt's tokens
    forced: Sequence[int] = ()  # the first tokens to generate
    forced_last: Sequence[int] = ()  # the only tokens allowed at a row's limit
    ends: Sequence[int] = ()
    banned: Sequence[int] = ()
    banned_first: Sequence[int] = ()  # as the first token after those that are `forced`
    min_length: int = 0
    min_new_tokens: int = 0
    no_repeats: int = 0  # n-grams of this size are never repeated
    source_no_repeats: int = 0  # n-grams of this size are never copied from the prompt
    repetition_penalty: float = 1.0
    beams: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] | None = None  # None waits for only one finished beam
    temperature: float = 0.0
    top_k: int | None = None
    top_p: float = 1.0
    min_p: float = 0.0


class GeneratedTokens(NamedTuple):
    """Newly generated tokens for one row of the batch."""

    row: int
    tokens: list[int]


@torch.inference_mode()
def decode(
    model: Decoder,
    prompts: Tensor,
    limits: Tensor,
    config: GenerationConfig,
    uniform_samples: Tensor | None = None,
) -> Iterator[GeneratedTokens]:
    """Generate up to `limits` tokens for each prompt, stopping a row at any of `config.ends`.

    With one beam, yield each token as it is selected. With more, yield each row when it is
    complete. Sampling uses `uniform_samples` (rows, steps), so that no row depends on another.
    """
    # Beam search copies the KV cache at each step, so it reserves little spare capacity.
    cache, device = Cache(int(limits.max()) if config.beams == 1 else 8), prompts.device
    rows = torch.arange(len(prompts), device=device)
    sequences = torch.full((len(rows), 1, 1), config.start, device=device)  # (rows, beams, tokens)
    ends = torch.tensor(config.ends, dtype=torch.long, device=device)
    beam_search = _BeamSearch(config, ends, len(rows)) if config.beams > 1 else None
    while len(rows):
        width, step = sequences.shape[1:]
        at_limit = limits[rows] <= step
        logits = model.next_logits(prompts, sequences[..., -1].reshape(-1, 1), cache)
        logits = logits.log_softmax(-1) if beam_search else logits
        _constrain_logits(logits, prompts, sequences.flatten(0, 1), config)
        if config.forced_last and at_limit.any():
            last = torch.full_like(logits[0], -math.inf)
            last[list(config.forced_last)] = 0
            logits[at_limit.repeat_interleave(width)] = last
        if beam_search:
            parents, tokens, is_active = beam_search.advance(logits, sequences, rows, limits[rows])
            yield from (
                GeneratedTokens(row, beam_search.winners.pop(row, []))
                for row in rows[~is_active].tolist()
            )
        else:
            if config.temperature:
                assert uniform_samples is not None
                tokens = sample_tokens(logits, uniform_samples[rows, step - 1], config)
            else:
                tokens = logits.argmax(-1, keepdim=True)
            parents, is_active = (
                torch.zeros_like(tokens),
                ~(torch.isin(tokens[:, 0], ends) | at_limit),
            )
            yield from map(GeneratedTokens, rows.tolist(), tokens.tolist(), strict=True)
        sequences = torch.cat(
            [sequences.take_along_dim(parents[..., None], 1), tokens[..., None]], -1
        )

        same_prompts = bool(is_active.all()) and sequences.shape[1] == width
        if beam_search or not same_prompts:
            retained = (parents + width * torch.arange(len(rows), device=device)[:, None])[
                is_active
            ]
            cache.select(retained.flatten(), same_prompts)
            prompts, sequences, rows = (
                prompts[retained.flatten()],
                sequences[is_active],
                rows[is_active],
            )


class _BeamSearch:
    """Beam search that ranks finished beams by log-probability / length ** `length_penalty`."""

    def __init__(self, config: GenerationConfig, ends: Tensor, row_count: int) -> None:
        self._search, self._ends = config, ends
        self._scores = torch.zeros(row_count, 1, device=ends.device)  # of the running beams
        finished_count = 1 if config.early_stopping is None else config.beams
        self._finished = torch.full((row_count, finished_count), -math.inf, device=ends.device)
        self.winners: dict[int, list[int]] = {}

    def advance(
        self, log_probabilities: Tensor, sequences: Tensor, rows: Tensor, limits: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return each running beam's parent and next token, and whether each row is
        still active.
        """
        config, (width, step), vocabulary_size = (
            self._search,
            sequences.shape[1:],
            log_probabilities.shape[1],
        )
        totals = (self._scores[..., None] + log_probabilities.unflatten(0, (-1, width))).flatten(1)
        # Extra candidates replace those that end, so that `config.beams` keep running.
        scores, candidates = totals.topk(min(config.beams * (1 + len(self._ends)), totals.shape[1]))
        parents, tokens = candidates // vocabulary_size, candidates % vocabulary_size
        ended = torch.isin(tokens, self._ends) | (limits[:, None] <= step)

        finished = (scores / step**config.length_penalty).where(ended, -math.inf)[:, : config.beams]
        best, beam = finished.max(1)
        for index in (best > self._finished[:, 0]).nonzero()[:, 0].tolist():
            prefix = sequences[index, parents[index, beam[index]], 1:].tolist()
            self.winners[int(rows[index])] = [*prefix, int(tokens[index, beam[index]])]
        finished = torch.cat([self._finished, finished], 1).topk(self._finished.shape[1]).values

        scores, running = scores.masked_fill(ended, -math.inf).topk(
            min(config.beams, candidates.shape[1])
        )
        is_exhaustive = config.early_stopping == "never" and config.length_penalty > 0
        length = limits if is_exhaustive else step + (config.early_stopping is None)
        is_active = scores[:, 0] / length**config.length_penalty > finished[:, -1]
        if config.early_stopping is True:
            is_active &= finished[:, -1].isinf()
        self._scores, self._finished = scores[is_active], finished[is_active]
        return parents.gather(1, running), tokens.gather(1, running), is_active


def _constrain_logits(
    logits: Tensor, prompts: Tensor, sequences: Tensor, config: GenerationConfig
) -> None:
    """Penalise repeats, and set the logits of the tokens that cannot come next to -inf."""
    step = sequences.shape[1]
    if step <= len(config.forced):
        logits.fill_(-math.inf)[:, config.forced[step - 1]] = 0
        return
    history = torch.cat([prompts, sequences[:, 1:]], 1) if config.continues_prompt else sequences
    if (penalty := config.repetition_penalty) != 1:
        tokens = history.where(history != PAD, history[:, -1:])
        repeated = logits.gather(1, tokens)
        logits.scatter_(
            1, tokens, torch.where(repeated < 0, repeated * penalty, repeated / penalty)
        )
    logits[:, list(config.banned)] = -math.inf
    if step == len(config.forced) + 1:
        logits[:, list(config.banned_first)] = -math.inf
    if step <= max(config.min_new_tokens, config.min_length):
        too_short = ((history != PAD).sum(1) < config.min_length) | (step <= config.min_new_tokens)
        for end in config.ends:
            logits[too_short, end] = -math.inf
    _ban_ngrams(logits, history, history, config.no_repeats)
    _ban_ngrams(logits, history, prompts, config.source_no_repeats)


def _ban_ngrams(logits: Tensor, history: Tensor, source: Tensor, size: int) -> None:
    """Ban each token that, after `history`, would complete an n-gram of `source`."""
    if 0 < size <= min(source.shape[1], history.shape[1] + 1):
        ngrams, prefix = source.unfold(1, size, 1), history[:, None, history.shape[1] - size + 1 :]
        matches = (ngrams[..., :-1] == prefix).all(-1) & (ngrams != PAD).all(-1)
        rows, indices = matches.nonzero().T
        logits[rows, ngrams[rows, indices, -1]] = -math.inf


def sample_tokens(logits: Tensor, uniform_samples: Tensor, config: GenerationConfig) -> Tensor:
    """Sample one token for each row of `logits`, after top-k, top-p and min-p filtering."""
    logits, tokens = logits.topk(min(config.top_k or logits.shape[1], logits.shape[1]))
    probabilities = ((logits - logits[:, :1]) / max(config.temperature, 1e-9)).softmax(-1)
    allowed = probabilities.cumsum(-1) - probabilities < config.top_p
    cumulative = (
        probabilities * (allowed & (probabilities >= config.min_p * probabilities[:, :1]))
    ).cumsum(-1)
    return tokens.gather(
        1, (cumulative < uniform_samples[:, None] * cumulative[:, -1:]).sum(-1, keepdim=True)
    )
