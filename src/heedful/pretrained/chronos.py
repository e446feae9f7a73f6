"""The conversion of a Chronos-2 checkpoint to a `QuantileEncoder`."""

from typing import Any

from heedful.errors import ModelError
from heedful.files import PathLike
from heedful.nn import QuantileEncoder, SeriesPatchConfig, StackConfig
from heedful.pretrained.hub import CheckpointFiles
from heedful.pretrained.mapping import (
    SourceCheckpoint,
    assign_weights,
    cancel_attention_scaling,
    interleave_rotary_weights,
    map_attention_names,
    map_checkpoint,
    map_feed_forward_names,
    use_meta_device,
)


def open_chronos(name: PathLike, show_progress: bool = True) -> tuple[QuantileEncoder, str]:
    """Return the network, and a pinned name that resolves to the same weights."""
    files = CheckpointFiles(name, show_progress)
    _check_family(files.name, files.config)
    files.config |= files.config["chronos_config"]
    return map_checkpoint(files, "Chronos-2", _build_network), files.pinned_name


def _check_family(name: str, config: dict[str, Any]) -> None:
    if config.get("architectures") != ["Chronos2Model"] or "chronos_config" not in config:
        kind = (config.get("architectures") or [config.get("model_type")])[0]
        raise ModelError(f"{name} is a {kind}. For series, heedful runs amazon/chronos-2's family.")


def _build_network(model: SourceCheckpoint) -> QuantileEncoder:
    patch = model["input_patch_size"]
    for option in ("input_patch_stride", "output_patch_size"):
        model.require_option(option, [patch])
    model.require_option("is_gated_act", [False])
    for option in ("use_reg_token", "use_arcsinh"):
        model.require_option(option, [True], model.get(option, False))
    stack = StackConfig(
        width=model["d_model"],
        heads=model["num_heads"],
        head_width=model["d_kv"],
        layers=model["num_layers"],
        feed_forward=model["d_ff"],
        activation=model.get_activation("feed_forward_proj", "relu"),
        bias=False,
        norm="rms",
        norm_eps=model.get("layer_norm_epsilon", 1e-6),
        rotary_base=model.get("rope_theta", 10_000.0),
        group_attention=True,
    )
    patching = SeriesPatchConfig(
        patch=patch,
        levels=tuple(model["quantiles"]),
        context=model["context_length"],
        horizon=patch * model.get("max_output_patches", 1),
        clock=model.get("time_encoding_scale", model["context_length"]),
    )
    names = map_attention_names("self", "layer.0.self_attention", "q k v o", "layer.0.layer_norm")
    names |= map_attention_names("group", "layer.1.self_attention", "q k v o", "layer.1.layer_norm")
    names |= map_feed_forward_names("layer.2.mlp.wi", "layer.2.mlp.wo", "layer.2.layer_norm")
    weights = model.map_blocks(names, "stack", "encoder.block", stack.layers)
    weights = cancel_attention_scaling(
        interleave_rotary_weights(weights, model["d_kv"]), model["d_kv"]
    )
    weights |= model.map_layers({"stack.norm": "encoder.final_layer_norm"})
    projection_names = {
        "layer.0": "hidden_layer",
        "layer.2": "output_layer",
        "shortcut": "residual_layer",
    }
    weights |= model.map_layers(projection_names, "embed.", "input_patch_embedding.")
    weights |= model.map_layers(projection_names, "head.", "output_patch_embedding.")
    weights["separator"] = model.tensors["shared.weight"][1]
    with use_meta_device():
        return assign_weights(QuantileEncoder(stack, patching), weights, model.name)
