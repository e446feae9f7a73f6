"""Loading of a pretrained text checkpoint, converted for `heedful.nn`."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from tokenizers import Tokenizer

from heedful.data.tables.table import format_list
from heedful.data.text.tokens import SpecialTokens, Vocabulary
from heedful.errors import ModelError
from heedful.files import PathLike
from heedful.pretrained.chat import ChatTemplate, read_chat_template
from heedful.pretrained.families import FAMILIES, KINDS
from heedful.pretrained.generation import list_token_ids, read_generation_config
from heedful.pretrained.hub import CheckpointFiles, get_display_name
from heedful.pretrained.mapping import ModelSpec, map_checkpoint, translate_mapping_errors
from heedful.pretrained.tokenizer import Settings, get_special_tokens, load_tokenizer

# For each head of an encoder, the `architectures` that have it.
_HEAD_PATTERNS = {
    "mask": "MaskedLM|PreTraining",
    "labels": "SequenceClassification",
    "span": "QuestionAnswering",
}
_NON_GENERATIVE_PATTERN = "Classification|QuestionAnswering|EncoderModel|BartForCausalLM"


@dataclass(frozen=True)
class Checkpoint:
    name: str  # never a local path, as model files store it
    spec: ModelSpec
    vocabulary: Vocabulary
    config: dict[str, Any]
    chat: ChatTemplate | None = None
    generation_config: dict[str, Any] = field(default_factory=dict)


def open_checkpoint(name: PathLike, show_progress: bool = True) -> Checkpoint:
    """Load the checkpoint `name`. Its other files are validated before the weights load."""
    files = open_text_files(name, show_progress)
    config, family = files.config, files.config["model_type"]
    vocabulary, settings = load_vocabulary(files)
    generation_config = {} if KINDS[family] == "encoder" else read_generation_config(files)
    chat = read_chat_template(files, settings) if KINDS[family] == "decoder" else None
    spec = map_checkpoint(files, family, FAMILIES[family])
    if family != "t5":  # T5's relative positions extend beyond its training length
        max_length = min(spec.max_length, settings.get("model_max_length") or spec.max_length)
        spec = replace(spec, max_length=int(max_length))
    if head := spec.heads.get("labels"):
        indices = map(str, range(len(head.weights["labels.weight"])))
        config = config | {"id2label": config.get("id2label") or {key: key for key in indices}}
    return Checkpoint(get_display_name(name), spec, vocabulary, config, chat, generation_config)


def open_text_files(name: PathLike, show_progress: bool = True) -> CheckpointFiles:
    files = CheckpointFiles(name, show_progress)
    if "chronos_config" in files.config:
        raise ModelError(
            f"{name} is of the family 'chronos', for series. Give it to `heedful forecast`. To "
            "explain it, --save that model, and pass the file as --model."
        )
    if (family := files.config.get("model_type")) not in FAMILIES:
        raise ModelError(
            f"{name} is of the family {family!r}. For text, heedful runs {format_list(FAMILIES)}."
        )
    architectures = " ".join(files.config.get("architectures") or ())
    if KINDS[family] != "encoder" and re.search(_NON_GENERATIVE_PATTERN, architectures):
        raise ModelError(
            f"{name} is a {architectures}. Of the family {family!r}, heedful runs only models "
            "that generate text."
        )
    return files


def lacks_head(config: dict[str, Any], head: str) -> bool:
    """Return whether `config` alone shows that an encoder lacks the task head `head`."""
    architectures = " ".join(config.get("architectures") or ())
    return bool(architectures) and not re.search(_HEAD_PATTERNS[head], architectures)


def load_vocabulary(files: CheckpointFiles) -> tuple[Vocabulary, Settings]:
    with translate_mapping_errors(files.name, files.config["model_type"]):
        tokenizer, settings = load_tokenizer(files, files.config["vocab_size"])
    return Vocabulary(tokenizer, _find_special_tokens(files, tokenizer, settings)), settings


def _find_special_tokens(
    files: CheckpointFiles, tokenizer: Tokenizer, settings: Settings
) -> SpecialTokens:
    config, kind = files.config, KINDS[files.config["model_type"]]
    generation_config = {} if kind == "encoder" else read_generation_config(files)

    def find_token(key: str, *default_names: str) -> int | None:
        names = filter(None, [get_special_tokens(settings).get(key), *default_names])
        ids = [index for index in map(tokenizer.token_to_id, names) if index is not None]
        return next((index for index in ids if index < config["vocab_size"]), None)

    def list_ids(*keys: str) -> list[int]:
        """Return the ids for `keys`, without out-of-range defaults inherited by the config."""
        values = (source.get(key) for key in keys for source in (generation_config, config))
        ids = dict.fromkeys(index for value in values for index in list_token_ids(value))
        return [index for index in ids if 0 <= index < config["vocab_size"]]

    encoding = tokenizer.encode("a")
    text_indices = [index for index, part in enumerate(encoding.sequence_ids) if part is not None]
    ends = list_ids("eos_token_id") or list_token_ids(find_token("eos_token"))
    starts = list_ids("decoder_start_token_id", "bos_token_id") + ends * (kind == "decoder")
    return SpecialTokens(
        size=config["vocab_size"],
        published=True,
        unknown=find_token("unk_token", "[UNK]", "<unk>"),
        mask=find_token("mask_token", "[MASK]", "<mask>"),
        start=starts[0] if starts else 0,
        ends=tuple(ends),
        before=tuple(encoding.ids[: text_indices[0]]),
        after=() if kind == "decoder" else tuple(encoding.ids[text_indices[-1] + 1 :]),
    )
