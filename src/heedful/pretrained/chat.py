"""A checkpoint's chat template, rendered in a Jinja sandbox as `transformers` does it."""

import json
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

import jinja2
import jinja2.ext
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from heedful.data.text.tokens import Vocabulary
from heedful.errors import ModelError
from heedful.pretrained.hub import CheckpointFiles
from heedful.pretrained.tokenizer import Settings, get_special_tokens

_PLACEHOLDER = "\ufdd0"  # a Unicode noncharacter, which no template or vocabulary has


@dataclass(frozen=True)
class ChatTemplate:
    source: str
    special_tokens: dict[str, str]  # the template's variables, such as `bos_token`

    def encode_prompt(self, prompt: str, vocabulary: Vocabulary) -> list[int]:
        """Return the tokens of a one-message chat. Special tokens in `prompt` stay literal text."""
        pattern = vocabulary.compile_special_token_pattern(_PLACEHOLDER)
        literals = vocabulary.encode(pattern.findall(prompt))
        first, *others = self.render_prompt(pattern.sub(_PLACEHOLDER, prompt)).split(_PLACEHOLDER)
        tokens = vocabulary.encode_with_special_tokens(first)
        for index, text in enumerate(others):  # a template can repeat the message
            tokens += literals[index % len(literals)] + vocabulary.encode_with_special_tokens(text)
        return tokens

    def render_prompt(self, prompt: str) -> str:
        """Return the rendered chat. `prompt` is passed as data, and never parsed as a template."""
        try:
            return _compile_template(self.source).render(
                messages=[{"role": "user", "content": prompt}],
                add_generation_prompt=True,
                tools=None,
                documents=None,
                **self.special_tokens,
            )
        except Exception as error:  # a template's expressions can raise any exception
            raise ModelError(
                f"The checkpoint's chat template failed: {error}. "
                "Pass --no-chat to have the prompt continued."
            ) from error


def read_chat_template(files: CheckpointFiles, settings: Settings) -> ChatTemplate | None:
    source = files.read_text("chat_template.jinja") or settings.get("chat_template")
    if isinstance(source, list):
        source = {entry["name"]: entry["template"] for entry in source}
    if isinstance(source, dict):
        source = source.get("default", "{{ raise_exception('none is named default') }}")
    return ChatTemplate(source, get_special_tokens(settings)) if source else None


class _GenerationTag(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's text for training, and renders as its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_template_error(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _dump_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Serialize `value` without the HTML escaping of Jinja's `tojson`."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@lru_cache
def _compile_template(source: str) -> jinja2.Template:
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
    )
    sandbox.filters["tojson"] = _dump_json
    sandbox.globals["raise_exception"] = _raise_template_error
    sandbox.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    return sandbox.from_string(source)
