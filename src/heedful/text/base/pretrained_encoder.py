"""A pretrained encoder without a task head, for `heedful explain`."""

from dataclasses import dataclass

from heedful.nn import TextEncoder
from heedful.text.base.model import TextModel


@dataclass(kw_only=True, eq=False, repr=False)
class PlainEncoder(TextModel[TextEncoder]):
    _KIND = "encoder"

    def _build_network(self) -> TextEncoder:
        return TextEncoder(len(self.vocabulary_), self._config, self._head_config)
