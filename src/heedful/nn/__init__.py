"""The layers that every model is built from, as plain torch modules.

Shapes are written one way: `(batch, tokens, width)` between layers, and
`(batch, heads, tokens, head_width)` inside attention. A mask is True where attending is allowed.
"""

from heedful.nn.attention import (
    AttentionSteps,
    GroupAttention,
    MultiHeadAttention,
    ScaledDotProductAttention,
    trace_attention,
)
from heedful.nn.cache import Cache
from heedful.nn.dropout import Dropout
from heedful.nn.masks import causal_mask, padding_mask
from heedful.nn.models.autoencoder import Autoencoder, PictureDenoiser
from heedful.nn.models.language import (
    EncoderDecoder,
    HeadConfig,
    PooledEncoder,
    SpanEncoder,
    TextDecoder,
    TextEncoder,
)
from heedful.nn.models.masked_autoencoder import MaskedAutoencoder
from heedful.nn.models.quantile_encoder import QuantileEncoder, SeriesPatchConfig
from heedful.nn.models.rbm import BoltzmannMachine
from heedful.nn.models.recurrent import RecurrentEncoderDecoder
from heedful.nn.models.vision import (
    ImageTokenDecoder,
    PatchConfig,
    TextToImageModel,
    VisionTransformer,
)
from heedful.nn.models.vqvae import VQVAE, VectorQuantizer
from heedful.nn.positions import (
    LearnedPositions,
    RelativePositions,
    RotaryPositions,
    SinusoidalPositions,
)
from heedful.nn.recording import record_attention
from heedful.nn.stack import Block, Stack, StackConfig
from heedful.nn.vocabulary import PAD, TokenTable

__all__ = [
    "PAD",
    "VQVAE",
    "AttentionSteps",
    "Autoencoder",
    "Block",
    "BoltzmannMachine",
    "Cache",
    "Dropout",
    "EncoderDecoder",
    "GroupAttention",
    "HeadConfig",
    "ImageTokenDecoder",
    "LearnedPositions",
    "MaskedAutoencoder",
    "MultiHeadAttention",
    "PatchConfig",
    "PictureDenoiser",
    "PooledEncoder",
    "QuantileEncoder",
    "RecurrentEncoderDecoder",
    "RelativePositions",
    "RotaryPositions",
    "ScaledDotProductAttention",
    "SeriesPatchConfig",
    "SinusoidalPositions",
    "SpanEncoder",
    "Stack",
    "StackConfig",
    "TextDecoder",
    "TextEncoder",
    "TextToImageModel",
    "TokenTable",
    "VectorQuantizer",
    "VisionTransformer",
    "causal_mask",
    "padding_mask",
    "record_attention",
    "trace_attention",
]
