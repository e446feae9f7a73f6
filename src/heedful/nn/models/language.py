"""Text Transformers: a GPT, a BERT, a classifier and an encoder-decoder.

Each takes rows of token ids padded with `PAD`, and returns hidden states for its `logits` method.
"""

from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor, nn

from heedful.nn.cache import Cache
from heedful.nn.dropout import Dropout
from heedful.nn.feed_forward import ACTIVATIONS
from heedful.nn.masks import padding_mask
from heedful.nn.stack import Stack, StackConfig
from heedful.nn.vocabulary import PAD, SoftmaxCandidates, TokenTable


@dataclass(frozen=True, kw_only=True)
class HeadConfig:
    """The embedding and output head settings, which differ between pretrained models."""

    scale: float | None = None  # of the embeddings
    tied: bool = True  # whether the softmax layer shares their weights
    segments: int = 0  # the number of token types, such as question and passage
    head: str | None = None  # the activation of a dense layer before the softmax
    decoder_layers: int | None = None  # None means as many as the encoder has


DEFAULT_HEAD_CONFIG = HeadConfig()


class TextNetwork(nn.Module):
    """The base of the text networks, with the token embedding and the output layer."""

    def __init__(self, tokens: int, width: int, ends: HeadConfig = DEFAULT_HEAD_CONFIG) -> None:
        super().__init__()
        self.table = TokenTable(tokens, width, ends.scale)
        self.untied = None if ends.tied else TokenTable(tokens, width)
        self.dropout = Dropout()

    @property
    def softmax(self) -> TokenTable:
        return self.untied or self.table

    def embed(self, tokens: Tensor) -> Tensor:
        return cast(Tensor, self.dropout(self.table(tokens)))

    def logits(self, states: Tensor) -> Tensor:
        return self.softmax.logits(states)

    def loss(self, states: Tensor, shortlist: SoftmaxCandidates, smoothing: float) -> Tensor:
        return self.softmax.loss(states, shortlist, smoothing)


class TextEncoder(TextNetwork):
    """A BERT-style bidirectional encoder."""

    def __init__(
        self, tokens: int, config: StackConfig, ends: HeadConfig = DEFAULT_HEAD_CONFIG
    ) -> None:
        super().__init__(tokens, config.width, ends)
        self.segments = nn.Embedding(ends.segments, config.width) if ends.segments else None
        self.stack = Stack(config).initialize_as_identity()
        self.head = nn.Sequential()
        if ends.head:
            dense = nn.Linear(config.width, config.width)
            self.head.extend([dense, ACTIVATIONS[ends.head](), config.make_norm()])

    def forward(self, tokens: Tensor) -> Tensor:
        """(batch, tokens) to (batch, tokens, width)."""
        return self.encode(tokens)

    def encode(self, tokens: Tensor, segments: Tensor | None = None) -> Tensor:
        x = self.embed(tokens)
        if self.segments:
            x = x + self.segments(torch.zeros_like(tokens) if segments is None else segments)
        return cast(Tensor, self.stack(x, padding_mask(tokens != PAD)))

    def logits(self, states: Tensor) -> Tensor:
        return super().logits(self.head(states))

    def loss(self, states: Tensor, shortlist: SoftmaxCandidates, smoothing: float) -> Tensor:
        return super().loss(self.head(states), shortlist, smoothing)


class PooledEncoder(TextEncoder):
    """An encoder that classifies the mean of its hidden states.

    With a pretrained head, it classifies the state of the first token instead.
    """

    def __init__(
        self, tokens: int, config: StackConfig, labels: int, ends: HeadConfig = DEFAULT_HEAD_CONFIG
    ) -> None:
        super().__init__(tokens, config, ends)
        del self.head[2:]  # this head has no norm
        self.labels = TokenTable(labels, config.width)

    @property
    def softmax(self) -> TokenTable:
        return self.labels

    def forward(self, tokens: Tensor) -> Tensor:
        """(batch, tokens) to (batch, width)."""
        states, is_real = self.encode(tokens), (tokens != PAD).unsqueeze(-1)
        return states[:, 0] if self.head else (states * is_real).sum(1) / is_real.sum(1)


class SpanEncoder(TextEncoder):
    """An encoder that returns start and end logits of an answer span for each token."""

    def __init__(
        self, tokens: int, config: StackConfig, ends: HeadConfig = DEFAULT_HEAD_CONFIG
    ) -> None:
        super().__init__(tokens, config, ends)
        self.pointer = nn.Linear(config.width, 2)

    def forward(self, tokens: Tensor, segments: Tensor | None = None) -> Tensor:
        """(batch, tokens) to (batch, 2, tokens)."""
        logits: Tensor = self.pointer(self.encode(tokens, segments)).float().mT
        return logits.masked_fill((tokens == PAD)[:, None], -torch.inf)

    def logits(self, states: Tensor) -> Tensor:
        return states

    def loss(self, states: Tensor, shortlist: SoftmaxCandidates, smoothing: float) -> Tensor:
        return nn.functional.cross_entropy(states, shortlist.tokens[shortlist.answers])


class TextDecoder(TextNetwork):
    """A GPT-style causal decoder, in which each token's state predicts the next token."""

    def __init__(
        self, tokens: int, config: StackConfig, ends: HeadConfig = DEFAULT_HEAD_CONFIG
    ) -> None:
        super().__init__(tokens, config.width, ends)
        self.stack = Stack(replace(config, causal=True)).initialize_as_identity()

    def forward(self, tokens: Tensor) -> Tensor:
        """(batch, tokens), padded on the right, to (batch, tokens, width)."""
        return cast(Tensor, self.stack(self.embed(tokens)))

    def next_logits(self, prompts: Tensor, newest: Tensor, cache: Cache) -> Tensor:
        """Return the next token's logits.

        `prompts` are padded on the left, so that all rows generate at the same position.
        """
        tokens = newest if cache.length else prompts
        generated_count = cache.length + tokens.shape[1] - prompts.shape[1]
        mask = padding_mask(nn.functional.pad(prompts != PAD, (0, generated_count), value=True))
        states = self.stack(self.embed(tokens), mask, cache=cache)
        cache.length += tokens.shape[1]
        return self.logits(states[:, -1])


class SequenceToSequence(TextNetwork):
    """An encoder of the source, and a decoder of the target that cross-attends to it."""

    def encode(self, source: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def decode(
        self, target: Tensor, encoded: tuple[Tensor, ...], mask: Tensor, cache: Cache | None
    ) -> Tensor:
        raise NotImplementedError

    def forward(self, source: Tensor, target: Tensor, cache: Cache | None = None) -> Tensor:
        """Map right-padded `source` and `target` to (batch, target tokens, width)."""
        encoded = (
            cache.get_or_compute(self, lambda: self.encode(source))
            if cache
            else self.encode(source)
        )
        return self.decode(target, encoded, padding_mask(source != PAD), cache)

    def next_logits(self, prompts: Tensor, newest: Tensor, cache: Cache) -> Tensor:
        states = self(prompts, newest, cache)
        cache.length += 1
        return self.logits(states[:, -1])


class EncoderDecoder(SequenceToSequence):
    """The Transformer for translation."""

    def __init__(
        self, tokens: int, config: StackConfig, ends: HeadConfig = DEFAULT_HEAD_CONFIG
    ) -> None:
        super().__init__(tokens, config.width, ends)
        decoder_config = replace(config, layers=ends.decoder_layers or config.layers)
        self.encoder = Stack(config).initialize_as_identity()
        self.decoder = Stack(
            replace(decoder_config, causal=True, cross_attention=True)
        ).initialize_as_identity()

    def encode(self, source: Tensor) -> tuple[Tensor, ...]:
        return (self.encoder(self.embed(source), padding_mask(source != PAD)),)

    def decode(
        self, target: Tensor, encoded: tuple[Tensor, ...], mask: Tensor, cache: Cache | None
    ) -> Tensor:
        return cast(Tensor, self.decoder(self.embed(target), None, encoded[0], mask, cache))
