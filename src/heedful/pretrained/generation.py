"""A checkpoint's generation config. Each key that affects the output is applied or rejected."""

from typing import Any

from heedful.errors import ModelError
from heedful.pretrained.hub import CheckpointFiles

# The keys that map directly to a field of `GenerationConfig`.
_GENERATION_FIELDS = {
    "num_beams": "beams",
    "length_penalty": "length_penalty",
    "early_stopping": "early_stopping",
    "min_length": "min_length",
    "min_new_tokens": "min_new_tokens",
    "no_repeat_ngram_size": "no_repeats",
    "encoder_no_repeat_ngram_size": "source_no_repeats",
    "repetition_penalty": "repetition_penalty",
    "begin_suppress_tokens": "banned_first",
    "temperature": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
}
# The unsupported keys, each with the value that has no effect.
_UNSUPPORTED_KEYS: dict[str, Any] = {
    "typical_p": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "encoder_repetition_penalty": 1,
    "num_beam_groups": 1,
    "diversity_penalty": 0,
    "guidance_scale": 1,
    "penalty_alpha": 0,
    "token_healing": False,
    "renormalize_logits": False,
    "constraints": [],
    "force_words_ids": [],
    "forced_decoder_ids": [],
    "sequence_bias": [],
    "stop_strings": [],
    "exponential_decay_length_penalty": None,
    "top_h": None,
    "dola_layers": None,
    "watermarking_config": None,
}
_TARGET_KEYS = ("min_length", "min_new_tokens", "max_length", "max_new_tokens", "length_penalty")
_SAMPLING_DEFAULTS = {"temperature": 1.0, "top_k": 50, "top_p": 1.0}  # those of transformers
_DEFAULT_MAX_LENGTH = 20  # old releases of transformers wrote it into every config


def read_generation_config(files: CheckpointFiles) -> dict[str, Any]:
    """Return the non-null keys of generation_config.json, or of config.json in old ones."""
    config = files.read_json("generation_config.json")
    if not config:  # old releases wrote every default there, so only other values count
        defaults: dict[str, float] = {"do_sample": False, "num_beams": 1, "no_repeat_ngram_size": 0}
        defaults |= {} if files.config.get("do_sample") else _SAMPLING_DEFAULTS
        config = {key: value for key, value in files.config.items() if value != defaults.get(key)}
    config = {key: value for key, value in config.items() if value is not None}
    unsupported = [
        key for key, neutral in _UNSUPPORTED_KEYS.items() if config.get(key, neutral) != neutral
    ]
    if any(len(word) != 1 for word in config.get("bad_words_ids", ())):
        unsupported.append("bad_words_ids")
    if config.get("do_sample") and config.get("num_beams", 1) > 1:
        unsupported.append("num_beams")
    if unsupported:
        raise ModelError(
            f"{files.name} has {unsupported[0]} = {config[unsupported[0]]!r} "
            "in its generation config, "
            "which heedful does not support. Remove that key in a copy of the checkpoint, and "
            "pass its directory as --pretrained."
        )
    return config


def read_generation_settings(
    config: dict[str, Any], has_encoder: bool, to_train: bool
) -> dict[str, Any]:
    """Return the `GenerationConfig` fields under `search`, and `max_new_tokens`.

    With `to_train`, length limits and forced first tokens are dropped, as the training targets set
    them.
    """
    if to_train:
        config = {key: value for key, value in config.items() if key not in _TARGET_KEYS}
    fields = _get_generation_fields(config, has_encoder)
    if to_train:
        fields.pop("forced", None)
    return {"search": fields, "max_new_tokens": _get_max_new_tokens(config, has_encoder)}


def _get_generation_fields(config: dict[str, Any], has_encoder: bool) -> dict[str, Any]:
    config = {"early_stopping": False} | config
    if config.get("do_sample"):
        config = _SAMPLING_DEFAULTS | {"num_beams": 1} | config
    elif "do_sample" in config or config.get("num_beams", 1) > 1 or has_encoder:
        config["temperature"] = 0.0
    fields = {field: config[key] for key, field in _GENERATION_FIELDS.items() if key in config}
    bad_words = [word[0] for word in config.get("bad_words_ids", ())]
    fields["banned"] = [*config.get("suppress_tokens", ()), *bad_words]
    if has_encoder:
        fields["forced"] = list_token_ids(config.get("forced_bos_token_id"))
        fields["forced_last"] = list_token_ids(config.get("forced_eos_token_id"))
    return fields


def _get_max_new_tokens(config: dict[str, Any], has_encoder: bool) -> int | None:
    """Return the limit on generated tokens, or None.

    `max_length` includes the decoder's start token. Without an encoder it is the context length,
    and is ignored.
    """
    length = config.get("max_length", _DEFAULT_MAX_LENGTH)
    from_length = length - 1 if has_encoder and length != _DEFAULT_MAX_LENGTH else None
    count: int | None = config.get("max_new_tokens", from_length)
    return count


def list_token_ids(value: int | list[int] | None) -> list[int]:
    return [] if value is None else value if isinstance(value, list) else [value]
