"""Helpers that convert a checkpoint's config and tensor names to those of `heedful.nn`."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from heedful.engine.inference.optimization import track_edits
from heedful.errors import ModelError
from heedful.nn import HeadConfig, StackConfig
from heedful.pretrained.hub import CheckpointFiles

Weights = dict[str, Tensor]
_ACTIVATIONS = {"gelu": "gelu", "relu": "relu", "silu": "silu", "swish": "silu"}
_ACTIVATIONS |= dict.fromkeys(("gelu_new", "gelu_pytorch_tanh"), "gelu_tanh")
_WRAPPER_PREFIX_PATTERN = re.compile(r"^(transformer|model|bert|distilbert|vit)\.")


@dataclass(frozen=True)
class TaskHead:
    """The pretrained head of an encoder for one task: `mask`, `labels` or `span`."""

    weights: Weights
    activation: str | None = None  # of a dense layer before the softmax


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """A converted checkpoint. `weights` uses the names of the `heedful.nn` network of `kind`."""

    kind: str  # decoder, encoder or encoder-decoder
    stack: StackConfig
    head_config: HeadConfig
    weights: Weights
    max_length: int  # context length in tokens
    heads: dict[str, TaskHead] = field(default_factory=dict)


class SourceCheckpoint:
    """A checkpoint's config and tensors, under their names in `transformers`."""

    def __init__(self, name: str, config: Mapping[str, Any], tensors: Weights) -> None:
        self.name, self._config = name, config
        self.tensors = {
            _WRAPPER_PREFIX_PATTERN.sub("", key)
            .replace(".gamma", ".weight")
            .replace(".beta", ".bias"): (tensor.float())
            for key, tensor in tensors.items()
        }
        self.require_option("pruned_heads", [{}])

    def __getitem__(self, option: str) -> Any:
        return self._config[option]

    def get(self, option: str, default: Any = None) -> Any:
        return default if self._config.get(option) is None else self._config[option]

    def require_option(self, option: str, supported: Collection[Any], value: Any = None) -> Any:
        """Return `value`, or else the config's `option`, or else the first of `supported`.

        Raise ModelError if the result is not in `supported`.
        """
        value = self.get(option, next(iter(supported))) if value is None else value
        if value not in list(supported):
            raise ModelError(
                f"{self.name} has {option} = {value!r}, which heedful does not support."
            )
        return value

    def get_activation(self, option: str, default: str) -> str:
        return _ACTIVATIONS[self.require_option(option, _ACTIVATIONS, self.get(option, default))]

    def read_bert_config(self) -> StackConfig:
        """Return the `StackConfig` of an encoder whose config uses BERT's key names."""
        return StackConfig(
            width=self["hidden_size"],
            heads=self["num_attention_heads"],
            layers=self["num_hidden_layers"],
            feed_forward=self["intermediate_size"],
            activation=self.get_activation("hidden_act", "gelu"),
            norm_eps=self.get("layer_norm_eps", 1e-12),
        )

    def map_layers(
        self, names: Mapping[str, str], target_prefix: str = "", source_prefix: str = ""
    ) -> Weights:
        """Return the weight and any bias of each layer, under its `heedful.nn` name.

        `names` maps each target name to its source name. The prefixes apply to all of them.
        """
        return {
            f"{target_prefix}{new}.{part}": self.tensors[key]
            for new, old in names.items()
            for part in ("weight", "bias")
            if (key := f"{source_prefix}{old}.{part}") in self.tensors or part == "weight"
        }

    def map_blocks(
        self, names: Mapping[str, str], stack: str, source_prefix: str, layers: int
    ) -> Weights:
        """Return `map_layers` for each block of a stack."""
        block_weights = (
            self.map_layers(names, f"{stack}.blocks.{index}.", f"{source_prefix}.{index}.")
            for index in range(layers)
        )
        return {name: tensor for block in block_weights for name, tensor in block.items()}

    def map_embeddings(self, embedding: str, output: str, bias: Tensor | None = None) -> Weights:
        """Return the embedding weights, and those of the output layer if it is untied."""
        table = self.tensors[f"{embedding}.weight"]
        is_untied = output == "lm_head" and not self.get("tie_word_embeddings", True)
        if is_untied and "lm_head.weight" not in self.tensors:
            raise KeyError("lm_head.weight")
        output_weight, zeros = self.tensors.get(f"{output}.weight", table), torch.zeros(len(table))
        bias = zeros if bias is None else bias
        if output_weight is table or torch.equal(output_weight, table):
            return {"table.weight": table, "table.bias": bias}
        return {
            "table.weight": table,
            "table.bias": zeros,
            "untied.weight": output_weight,
            "untied.bias": bias,
        }


def map_attention_names(kind: str, prefix: str, parts: str, norm: str) -> dict[str, str]:
    """Return the name mapping of an attention layer.

    `parts` lists the source names of the query, key, value and output, separated by spaces.
    """
    name_pairs = zip(("query", "key", "value", "output"), parts.split(), strict=True)
    layer = "layer.across" if kind == "group" else "layer"
    names = {f"{kind}_attention.{layer}.{new}": f"{prefix}.{old}" for new, old in name_pairs}
    return names | {f"{kind}_attention.norm": norm}


def map_feed_forward_names(
    up: str, down: str, norm: str, gate: str | None = None
) -> dict[str, str]:
    first = {"layer.0.gate": gate, "layer.0.up": up} if gate else {"layer.0": up}
    return {
        f"feed_forward.{new}": old for new, old in (first | {"layer.2": down, "norm": norm}).items()
    }


def interleave_rotary_weights(weights: Weights, head_width: int) -> Weights:
    """Reorder query and key weights from half-split rotary pairs to interleaved pairs.

    The checkpoint rotates feature i with i + head_width / 2, and `heedful.nn` rotates 2i with 2i +
    1.
    """
    return weights | {
        name: tensor.unflatten(0, (-1, 2, head_width // 2)).transpose(1, 2).flatten(0, 2)
        for name, tensor in weights.items()
        if re.search(r"self_attention\.layer\.(query|key)\.", name)
    }


def cancel_attention_scaling(weights: Weights, head_width: int) -> Weights:
    """Multiply the query weights by sqrt(`head_width`), for a model with unscaled attention."""
    queries = (name for name in weights if name.endswith("query.weight"))
    return weights | {name: weights[name] * head_width**0.5 for name in queries}


@contextmanager
def use_meta_device() -> Iterator[None]:
    """Build layers on the meta device, without weights. `assign_weights` supplies those."""
    with torch.device("meta"), _SkipInitialization():
        yield


class _SkipInitialization(TorchFunctionMode):
    """Skips weight initialization.

    Arithmetic on the meta device imports PyTorch's compiler, which takes over a second.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.randn:
            return torch.empty(*args, device="meta")
        if getattr(func, "__name__", "") in ("div", "mul", "normal_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})


def assign_weights[Network: nn.Module](
    network: Network, weights: Weights, name: str, strict: bool = True
) -> Network:
    """Assign `weights` to a `network` on the meta device, without copying them."""
    try:
        network.load_state_dict(weights, strict=strict, assign=True)
    except RuntimeError as error:
        raise ModelError(f"The weights of {name} do not fit its config.json.") from error
    track_edits(network)
    return network.eval()


def map_checkpoint[Result](
    files: CheckpointFiles, family: str, mapping: Callable[[SourceCheckpoint], Result]
) -> Result:
    """Apply a family's `mapping`, first with no tensors, to check the config before a download."""
    with suppress(KeyError):
        mapping(SourceCheckpoint(files.name, files.config, {}))
    with translate_mapping_errors(files.name, family):
        return mapping(SourceCheckpoint(files.name, files.config, files.load_tensors()))


@contextmanager
def translate_mapping_errors(name: str, family: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise ModelError(f"{name} lacks {error}, which a {family} model has.") from error
