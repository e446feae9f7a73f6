"""The conversion of each model family's config and weights to a `ModelSpec`."""

from collections.abc import Callable
from dataclasses import replace

from heedful.nn import HeadConfig, StackConfig
from heedful.pretrained.mapping import (
    ModelSpec,
    SourceCheckpoint,
    TaskHead,
    Weights,
    cancel_attention_scaling,
    interleave_rotary_weights,
    map_attention_names,
    map_feed_forward_names,
)


def gpt2(model: SourceCheckpoint) -> ModelSpec:
    model.require_option("scale_attn_weights", [True])
    model.require_option("scale_attn_by_inverse_layer_idx", [False])
    model.require_option("add_cross_attention", [False])
    model.require_option("is_causal", [True])
    stack = StackConfig(
        width=model["n_embd"],
        heads=model["n_head"],
        layers=model["n_layer"],
        feed_forward=model.get("n_inner", 4 * model["n_embd"]),
        activation=model.get_activation("activation_function", "gelu_new"),
        norm_eps=model.get("layer_norm_epsilon", 1e-5),
        positions=model["n_positions"],
    )
    names = map_attention_names("self", "attn", "c_attn c_attn c_attn c_proj", "ln_1")
    names |= map_feed_forward_names("mlp.c_fc", "mlp.c_proj", "ln_2")
    weights = model.map_blocks(names, "stack", "h", stack.layers)
    for name, tensor in weights.items():  # GPT-2 stores transposed matrices, with fused QKV
        weights[name] = tensor.t()
        if (part := name.split(".")[-2]) in (joined := ("query", "key", "value")):
            weights[name] = tensor.t().chunk(3)[joined.index(part)]
    weights |= model.map_layers({"stack.norm": "ln_f"}) | model.map_embeddings("wte", "lm_head")
    weights["stack.positions.table"] = model.tensors["wpe.weight"]
    return _make_model_spec("decoder", stack, weights, stack.positions)


def llama(model: SourceCheckpoint) -> ModelSpec:
    rotary = model.get("rope_parameters") or model.get("rope_scaling") or {}
    model.require_option("rope_type", ["default"], rotary.get("rope_type", rotary.get("type")))
    model.require_option("partial_rotary_factor", [1], rotary.get("partial_rotary_factor"))
    model.require_option("is_causal", [True])
    for option in ("attention_bias", "mlp_bias"):
        model.require_option(option, [False])
    width, heads = model["hidden_size"], model["num_attention_heads"]
    head_width = model.get("head_dim", width // heads)
    stack = StackConfig(
        width=width,
        heads=heads,
        head_width=head_width,
        key_heads=model.get("num_key_value_heads"),
        layers=model["num_hidden_layers"],
        feed_forward=model["intermediate_size"],
        activation=model.get_activation("hidden_act", "silu"),
        gated=True,
        bias=False,
        norm="rms",
        norm_eps=model.get("rms_norm_eps", 1e-6),
        rotary_base=rotary.get("rope_theta", model.get("rope_theta", 10_000.0)),
    )
    names = map_attention_names(
        "self", "self_attn", "q_proj k_proj v_proj o_proj", "input_layernorm"
    )
    names |= map_feed_forward_names(
        "mlp.up_proj", "mlp.down_proj", "post_attention_layernorm", "mlp.gate_proj"
    )
    weights = interleave_rotary_weights(
        model.map_blocks(names, "stack", "layers", stack.layers), head_width
    )
    weights |= model.map_layers({"stack.norm": "norm"}) | model.map_embeddings(
        "embed_tokens", "lm_head"
    )
    return _make_model_spec("decoder", stack, weights, model["max_position_embeddings"])


def bert(model: SourceCheckpoint) -> ModelSpec:
    model.require_option("position_embedding_type", ["absolute"])
    model.require_option("is_decoder", [False])
    stack = replace(
        model.read_bert_config(), norm_first=False, positions=model["max_position_embeddings"]
    )
    parts = "self.query self.key self.value output.dense"
    names = map_attention_names("self", "attention", parts, "attention.output.LayerNorm")
    names |= map_feed_forward_names("intermediate.dense", "output.dense", "output.LayerNorm")
    weights = model.map_blocks(names, "stack", "encoder.layer", stack.layers)
    weights |= model.map_layers({"segments": "embeddings.token_type_embeddings"})
    mask = ("cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm")
    last = ("cls.predictions.decoder", "cls.predictions.bias")
    return _make_encoder_spec(model, stack, weights, (*mask, *last), ("pooler.dense", "tanh"))


def distilbert(model: SourceCheckpoint) -> ModelSpec:
    stack = StackConfig(
        width=model["dim"],
        heads=model["n_heads"],
        layers=model["n_layers"],
        feed_forward=model["hidden_dim"],
        activation=model.get_activation("activation", "gelu"),
        norm_first=False,
        norm_eps=1e-12,
        positions=model["max_position_embeddings"],
    )
    names = map_attention_names("self", "attention", "q_lin k_lin v_lin out_lin", "sa_layer_norm")
    names |= map_feed_forward_names("ffn.lin1", "ffn.lin2", "output_layer_norm")
    model.tensors = {k.removeprefix("transformer."): tensor for k, tensor in model.tensors.items()}
    weights = model.map_blocks(names, "stack", "layer", stack.layers)
    mask = ("vocab_transform", "vocab_layer_norm", "vocab_projector", "vocab_projector.bias")
    return _make_encoder_spec(model, stack, weights, mask, ("pre_classifier", "relu"))


def t5(model: SourceCheckpoint) -> ModelSpec:
    kinds = {"relu": "relu", "gated-gelu": "gelu_tanh"}
    kind = model.require_option("feed_forward_proj", kinds)
    model.require_option("dense_act_fn", ["relu" if kind == "relu" else "gelu_new"])
    model.require_option("is_gated_act", [kind != "relu"])
    stack = StackConfig(
        width=model["d_model"],
        heads=model["num_heads"],
        head_width=model["d_kv"],
        layers=model["num_layers"],
        feed_forward=model["d_ff"],
        activation=kinds[kind],
        gated=kind != "relu",
        bias=False,
        norm="rms",
        norm_eps=model.get("layer_norm_epsilon", 1e-6),
        relative_buckets=model.get("relative_attention_num_buckets", 32),
        relative_reach=model.get("relative_attention_max_distance", 128),
    )
    weights, decoder_layers = (
        model.map_embeddings("shared", "lm_head"),
        model.get("num_decoder_layers"),
    )
    for stack_name, layers in (
        ("encoder", stack.layers),
        ("decoder", decoder_layers or stack.layers),
    ):
        names, last = (
            map_attention_names("self", "layer.0.SelfAttention", "q k v o", "layer.0.layer_norm"),
            1,
        )
        if stack_name == "decoder":
            names |= map_attention_names(
                "cross", "layer.1.EncDecAttention", "q k v o", "layer.1.layer_norm"
            )
            last = 2
        dense = f"layer.{last}.DenseReluDense"
        up, gate = (f"{dense}.wi_1", f"{dense}.wi_0") if stack.gated else (f"{dense}.wi", None)
        names |= map_feed_forward_names(up, f"{dense}.wo", f"layer.{last}.layer_norm", gate)
        relative = "block.0.layer.0.SelfAttention.relative_attention_bias"
        weights |= model.map_blocks(names, stack_name, f"{stack_name}.block", layers)
        weights |= model.map_layers(
            {"norm": "final_layer_norm", "relative.table": relative},
            f"{stack_name}.",
            f"{stack_name}.",
        )
    weights = cancel_attention_scaling(weights, model["d_kv"])
    if model.get("scale_decoder_outputs", model.get("tie_word_embeddings", True)):
        weights["decoder.norm.weight"] = weights["decoder.norm.weight"] * stack.width**-0.5
    return _make_model_spec("encoder-decoder", stack, weights, 1024, decoder_layers=decoder_layers)


def bart(model: SourceCheckpoint) -> ModelSpec:
    for size in ("attention_heads", "ffn_dim"):
        model.require_option(f"decoder_{size}", [model[f"encoder_{size}"]])
    stack = StackConfig(
        width=model["d_model"],
        heads=model["encoder_attention_heads"],
        layers=model["encoder_layers"],
        feed_forward=model["encoder_ffn_dim"],
        activation=model.get_activation("activation_function", "gelu"),
        norm_first=False,
        positions=model["max_position_embeddings"],
    )
    shared = "shared" if "shared.weight" in model.tensors else "decoder.embed_tokens"
    bias = model.tensors.get("final_logits_bias")
    weights = model.map_embeddings(shared, "lm_head", None if bias is None else bias[0])
    parts = "q_proj k_proj v_proj out_proj"
    names = map_attention_names("self", "self_attn", parts, "self_attn_layer_norm")
    names |= map_feed_forward_names("fc1", "fc2", "final_layer_norm")
    cross = map_attention_names("cross", "encoder_attn", parts, "encoder_attn_layer_norm")
    for stack_name, layer_names in (("encoder", names), ("decoder", names | cross)):
        weights |= model.map_blocks(
            layer_names, stack_name, f"{stack_name}.layers", model[f"{stack_name}_layers"]
        )
        weights |= model.map_layers({f"{stack_name}.norm": f"{stack_name}.layernorm_embedding"})
        weights[f"{stack_name}.positions.table"] = model.tensors[
            f"{stack_name}.embed_positions.weight"
        ][2:]
    scale = stack.width**0.5 if model.get("scale_embedding") else 1.0
    return _make_model_spec(
        "encoder-decoder", stack, weights, stack.positions, scale, model["decoder_layers"]
    )


def _make_encoder_spec(
    model: SourceCheckpoint,
    stack: StackConfig,
    weights: Weights,
    mask: tuple[str, ...],
    pooler: tuple[str, str],
) -> ModelSpec:
    """Add the embeddings and heads, which differ between BERT and DistilBERT only in name."""
    dense, norm, output, bias = mask
    weights |= model.map_embeddings("embeddings.word_embeddings", output, model.tensors.get(bias))
    weights |= model.map_layers({"stack.norm": "embeddings.LayerNorm"})
    weights["stack.positions.table"] = model.tensors["embeddings.position_embeddings.weight"]
    heads = {}
    if f"{dense}.weight" in model.tensors:
        heads["mask"] = TaskHead(
            model.map_layers({"head.0": dense, "head.2": norm}), stack.activation
        )
    if any("SequenceClassification" in name for name in model.get("architectures", [])):
        heads["labels"] = TaskHead(
            model.map_layers({"head.0": pooler[0], "labels": "classifier"}), pooler[1]
        )
    if "qa_outputs.weight" in model.tensors:
        heads["span"] = TaskHead(model.map_layers({"pointer": "qa_outputs"}))
    return replace(_make_model_spec("encoder", stack, weights, stack.positions), heads=heads)


def _make_model_spec(
    kind: str,
    stack: StackConfig,
    weights: Weights,
    max_length: int,
    scale: float = 1.0,
    decoder_layers: int | None = None,
) -> ModelSpec:
    head_config = HeadConfig(
        scale=scale,
        tied="untied.weight" not in weights,
        segments=len(weights.get("segments.weight", ())),
        decoder_layers=decoder_layers,
    )
    return ModelSpec(
        kind=kind, stack=stack, head_config=head_config, weights=weights, max_length=max_length
    )


FAMILIES: dict[str, Callable[[SourceCheckpoint], ModelSpec]] = {
    family.__name__: family for family in (gpt2, llama, bert, distilbert, t5, bart)
}
KINDS = {
    "gpt2": "decoder",
    "llama": "decoder",
    "bert": "encoder",
    "distilbert": "encoder",
    "t5": "encoder-decoder",
    "bart": "encoder-decoder",
}
