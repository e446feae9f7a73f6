"""The textbook LSTM encoder-decoder, with two common bugs fixed.

In many published versions, the decoder's self-attention sees the target tokens, and the encoder's
attention output is unused. Here the first has a causal mask, and the decoder cross-attends to the
second.
"""

from typing import cast

import torch
from torch import Tensor, nn

from heedful.nn.attention import MultiHeadAttention
from heedful.nn.cache import Cache
from heedful.nn.masks import causal_mask, padding_mask
from heedful.nn.models.language import SequenceToSequence
from heedful.nn.vocabulary import PAD


class RecurrentEncoderDecoder(SequenceToSequence):
    """An LSTM translator with residual single-head attention and no output projections.

    Without `attention`, the decoder receives only the encoder's last state.
    """

    def __init__(self, tokens: int, width: int = 256, attention: bool = True) -> None:
        super().__init__(tokens, width)
        self.encoder = nn.LSTM(width, width, batch_first=True)
        self.decoder = nn.LSTM(width, width, batch_first=True)
        names = ("encoder", "decoder", "cross") if attention else ()
        self.attention = nn.ModuleDict(
            {name: MultiHeadAttention(width, 1, bias=False, output=False) for name in names}
        )
        self.norm = nn.LayerNorm(width)

    def encode(self, source: Tensor) -> tuple[Tensor, ...]:
        """Return the outputs, and the hidden and cell states at each row's last real token."""
        is_real = source != PAD
        x, lengths = self.embed(source), is_real.sum(1)
        state = (x.new_zeros(1, len(x), x.shape[-1]),) * 2
        outputs: list[Tensor] = []
        # One call for each length in the batch: packed sequences miss the fast CPU kernel.
        for chunk in x.tensor_split(lengths.unique()[:-1].tolist(), 1):
            is_active = lengths[:, None] > sum(output.shape[1] for output in outputs)
            output, next_state = self.encoder(chunk, state)
            state = cast(
                tuple[Tensor, Tensor],
                tuple(map(torch.where, [is_active] * 2, next_state, state, strict=True)),
            )
            outputs.append(output)
        x = self.dropout(torch.cat(outputs, 1))
        if self.attention:
            x = x + self.attention["encoder"](x, None, padding_mask(is_real))
        return x, state[0][0], state[1][0]

    def decode(
        self, target: Tensor, encoded: tuple[Tensor, ...], mask: Tensor, cache: Cache | None
    ) -> Tensor:
        state = cache.states.get(self, encoded[1:]) if cache else encoded[1:]
        x, (hidden, cell) = self.decoder(self.embed(target), (state[0][None], state[1][None]))
        if cache:
            cache.states[self] = hidden[0], cell[0]
        x = self.dropout(x)
        if self.attention:
            causal = causal_mask(x.shape[1], x.device, cache.length if cache else 0)
            x = x + self.attention["decoder"](x, None, causal, cache)
            x = x + self.attention["cross"](x, encoded[0], mask, cache)
        return cast(Tensor, self.norm(x))
