"""A checkpoint's tokenizer, with the settings that `transformers` applies on top of its files."""

from typing import Any

from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)

from heedful.errors import ModelError
from heedful.pretrained.hub import CheckpointFiles

Settings = dict[str, Any]
_BERT_TOKENS = {
    f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")
}
_LLAMA_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
_BART_TOKENS = _LLAMA_TOKENS | {"pad_token": "<pad>", "mask_token": "<mask>"}
# For each tokenizer class that has settings, the special tokens that its config can leave out.
_DEFAULT_TOKENS = {
    "bert": _BERT_TOKENS,
    "distilbert": _BERT_TOKENS,
    "gpt2": dict.fromkeys(_LLAMA_TOKENS, "<|endoftext|>"),
    "bart": _BART_TOKENS,
    "roberta": _BART_TOKENS,
    "llama": _LLAMA_TOKENS,
}
_NORMALIZER_ATTRIBUTES = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_ADDED_TOKEN_KEYS = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")
# What `clean_up_tokenization_spaces` removes a space before.
_ATTACHED_SUFFIXES = (".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re")


def load_tokenizer(files: CheckpointFiles, table_size: int) -> tuple[Tokenizer, Settings]:
    """Return the tokenizer and its settings, in which each `*_token` is a string."""
    settings = _read_settings(files)
    if serialized := files.read_text("tokenizer.json"):
        try:
            tokenizer = Tokenizer.from_str(serialized)
        except Exception as error:  # the library has no exception class
            raise files.make_damage_error("tokenizer.json") from error
    else:
        tokenizer = _build_from_vocabulary(files, settings)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    _apply_settings(tokenizer, settings)
    _add_tokens(tokenizer, settings, files.name)
    if (size := tokenizer.get_vocab_size(with_added_tokens=False)) > table_size:
        ids = tokenizer.get_added_tokens_decoder()
        if any(index not in ids for index in range(table_size, size)):
            raise ModelError(
                f"{files.name} has {size:,} tokens in its tokenizer, but vocab_size = {table_size}."
            )
    # A token with no embedding becomes special, so that its text is split into other tokens.
    added = tokenizer.get_added_tokens_decoder().items()
    tokenizer.add_special_tokens([token.content for index, token in added if index >= table_size])
    return tokenizer, settings


def get_special_tokens(settings: Settings) -> dict[str, str]:
    """Return the non-null `*_token` settings, such as `bos_token`."""
    return {
        key: value
        for key, value in settings.items()
        if key.endswith("_token") and isinstance(value, str)
    }


def _read_settings(files: CheckpointFiles) -> Settings:
    settings = files.read_json("tokenizer_config.json")
    if "added_tokens_decoder" not in settings:  # it replaced these two files
        settings |= files.read_json("special_tokens_map.json")
        settings["added_tokens_decoder"] = {
            index: {"content": content}
            for content, index in files.read_json("added_tokens.json").items()
        }
    name = settings.get("tokenizer_class") or files.config.get("tokenizer_class")
    family = str(name or files.config["model_type"]).lower().partition("tokenizer")[0]
    settings = _DEFAULT_TOKENS.get(family, {}) | settings | {"family": family}
    return {
        key: value.get("content") if key.endswith("_token") and isinstance(value, dict) else value
        for key, value in settings.items()
    }


def _build_from_vocabulary(files: CheckpointFiles, settings: Settings) -> Tokenizer:
    """Build WordPiece from vocab.txt, or byte-level BPE from vocab.json and merges.txt."""
    family = settings["family"]
    if family in ("bert", "distilbert") and (text := files.read_text("vocab.txt")):
        vocabulary = {word: index for index, word in enumerate(text.rstrip("\n").split("\n"))}
        tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token=settings["unk_token"]))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = decoders.WordPiece()
        before, after = [settings["cls_token"]], [settings["sep_token"]]
    elif family in ("gpt2", "bart", "roberta") and (text := files.read_text("merges.txt")):
        lines = text.split("\n")[text.startswith("#version") :]
        merges = [line.partition(" ")[::2] for line in lines if line]
        try:
            tokenizer = Tokenizer(models.BPE(files.read_json("vocab.json"), merges))
        except Exception as error:  # the library has no exception class
            raise ModelError(f"The merges.txt of {files.name} does not fit vocab.json.") from error
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        before, after = (
            [settings[key]] if family != "gpt2" or settings.get(f"add_{key}") else []
            for key in ("bos_token", "eos_token")
        )
    else:
        raise ModelError(
            f"{files.name} has no tokenizer.json. Without one, heedful reads only the vocab.txt "
            "of BERT, or the vocab.json and merges.txt of GPT-2 and BART. Its tokenizer_class is "
            f"{settings.get('tokenizer_class', family)!r}."
        )
    _add_tokens(tokenizer, settings, files.name)
    ids = {token: tokenizer.token_to_id(token) for token in (*before, *after)}
    if None in ids.values():
        raise ModelError(f"The vocabulary of {files.name} lacks one of {', '.join(map(str, ids))}.")
    tokenizer.post_processor = processors.TemplateProcessing(
        single=[*before, "$A", *after], special_tokens=list(ids.items())
    )
    return tokenizer


def _apply_settings(tokenizer: Tokenizer, settings: Settings) -> None:
    """tokenizer_config.json overrides tokenizer.json, unless the class is the generic one."""
    family, prefix_space = settings["family"], settings.get("add_prefix_space")
    if family in _DEFAULT_TOKENS:
        if isinstance(tokenizer.normalizer, normalizers.BertNormalizer):
            for key in _NORMALIZER_ATTRIBUTES.keys() & settings:
                setattr(tokenizer.normalizer, _NORMALIZER_ATTRIBUTES[key], settings[key])
        if isinstance(tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel):
            if prefix_space is not None:
                tokenizer.pre_tokenizer.add_prefix_space = prefix_space
        elif family == "llama" and getattr(tokenizer.model, "byte_fallback", False):
            scheme = "always" if settings.get("legacy") else "first"
            tokenizer.normalizer = None
            tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(
                prepend_scheme="never" if prefix_space is False else scheme, split=False
            )
    # WordPiece's decoder does this itself, and transformers does not do it for BPE.
    if settings.get("clean_up_tokenization_spaces") and isinstance(tokenizer.model, models.Unigram):
        steps = [decoders.Replace(f" {suffix}", suffix) for suffix in _ATTACHED_SUFFIXES]
        steps.insert(_ATTACHED_SUFFIXES.index("n't"), decoders.Replace(" ' ", "'"))
        first_steps = filter(None, [tokenizer.decoder, decoders.Fuse()])
        tokenizer.decoder = decoders.Sequence([*first_steps, *steps])


def _add_tokens(tokenizer: Tokenizer, settings: Settings, name: str) -> None:
    """Add the tokens that only the settings list, and mark those that they name as special."""
    added = tokenizer.get_added_tokens_decoder()
    for index, fields in sorted(settings["added_tokens_decoder"].items(), key=lambda x: int(x[0])):
        if int(index) not in added:
            token = AddedToken(**{key: fields[key] for key in _ADDED_TOKEN_KEYS if key in fields})
            (tokenizer.add_special_tokens if token.special else tokenizer.add_tokens)([token])
        if tokenizer.token_to_id(fields["content"]) != int(index):
            raise ModelError(
                f"{name} adds the token {fields['content']!r} with id {index}, "
                "which does not fit its vocabulary."
            )
    extras = settings.get("additional_special_tokens") or settings.get("extra_special_tokens") or []
    extras = extras.values() if isinstance(extras, dict) else extras
    named = [token["content"] if isinstance(token, dict) else token for token in extras]
    special = {
        token.content for token in tokenizer.get_added_tokens_decoder().values() if token.special
    }
    tokenizer.add_special_tokens(
        [
            token
            for token in (*get_special_tokens(settings).values(), *named)
            if token not in special and tokenizer.token_to_id(token) is not None
        ]
    )
