"""The estimator behind `heedful translate`."""

import re
from dataclasses import dataclass
from typing import Any

from heedful.base.evaluation import Evaluation
from heedful.data.ragged import Integers
from heedful.data.tables.table import format_list
from heedful.data.text.corpus import Corpus, split_sentences
from heedful.data.text.text_columns import TRANSLATION_NAME_PATTERN
from heedful.engine.decoding import GenerationConfig
from heedful.errors import OptionError
from heedful.nn import RecurrentEncoderDecoder
from heedful.nn.models.language import SequenceToSequence
from heedful.pretrained.checkpoint import Checkpoint
from heedful.text.base.pairs import PairEstimator
from heedful.text.base.translation_scores import evaluate_translations

_NO_INSTRUCTION = "none"
_T5_INSTRUCTIONS = {
    code: f"translate English to {language}: "
    for code, language in {"de": "German", "fr": "French", "ro": "Romanian"}.items()
}


@dataclass(kw_only=True, eq=False, repr=False)
class Translator(PairEstimator):
    """An encoder-decoder that translates line by line. docs/translate.md has the options."""

    architecture: str = "transformer"
    to: str | None = None

    _DEFAULT_GENERATION = GenerationConfig(beams=5)
    _TARGET_COLUMN_NAMES = TRANSLATION_NAME_PATTERN
    _LONG_INPUT_WARNING = "longer than the model has learned to read, so translated in parts"

    def _check_options(self, name: str, config: dict[str, Any], to_train: bool) -> None:
        self._select_instruction(name, self._list_instructions(config, to_train))

    def _load_network(self, checkpoint: Checkpoint, to_train: bool) -> None:
        instructions = self._list_instructions(checkpoint.config, to_train)
        self._learned |= {"instructions": instructions, "stretch": 2.0}
        super()._load_network(checkpoint, to_train)

    def _list_instructions(self, config: dict[str, Any], to_train: bool) -> dict[str, str]:
        """Return T5's task prefixes by target language code. Some configs omit them."""
        if to_train and not self.to:
            return {}
        instructions = {
            task.rpartition("_")[2]: settings["prefix"]
            for task, settings in (config.get("task_specific_params") or {}).items()
            if task.startswith("translation") and settings.get("prefix")
        }
        return instructions or (_T5_INSTRUCTIONS if config["model_type"] == "t5" else {})

    def _get_instruction(self) -> str:
        name = self._learned.get("origin", "This model")
        return self._select_instruction(name, self._learned.get("instructions", {}))

    def _select_instruction(self, name: str, instructions: dict[str, str]) -> str:
        languages = {code: re.sub(r".* to |: $", "", text) for code, text in instructions.items()}
        for code, language in languages.items():
            if str(self.to).lower() in (code, language.lower()):
                return instructions[code]
        if self.to == _NO_INSTRUCTION or not (self.to or instructions):
            return ""
        if not instructions:
            raise OptionError(f"{name} takes no target language. Leave out --to.")
        raise OptionError(
            f"{name} translates English --to {format_list(languages.values())}. Pass --to "
            f"{_NO_INSTRUCTION} if it was fine-tuned to translate with no instruction. For other "
            "languages, give pairs to --train, and leave out --to."
        )

    def _record_corpus_statistics(self, corpus: Corpus) -> list[str]:
        multi_sentence_count = sum(len(split_sentences(text)) > 1 for text in corpus.texts)
        self._learned["paragraphs"] = multi_sentence_count > 0.1 * len(corpus)
        return super()._record_corpus_statistics(corpus)

    def _initialize_fit(self, corpus: Corpus) -> bool:
        if self.architecture not in ("transformer", "lstm"):
            raise OptionError(
                f"--architecture must be transformer or lstm, not {self.architecture!r}."
            )
        if self.pretrained and self.architecture == "lstm":
            raise OptionError("--pretrained models are Transformers. Leave out --architecture.")
        if self.to and not (self.pretrained or self.__sklearn_is_fitted__()):
            raise OptionError("--to is for --pretrained. To pick a column of pairs, use --target.")
        is_warm = super()._initialize_fit(corpus)
        self._learned.setdefault("architecture", self.architecture)
        return is_warm

    def _get_max_source_length(self) -> int:
        return (
            min(super()._get_max_source_length(), 80)
            if "window" in self._learned
            else super()._get_max_source_length()
        )

    def _split_source(self, text: str) -> list[str]:
        """Split `text` into sentences, unless the model was trained on paragraphs and it fits.

        A model trained on single sentences stops after the first sentence.
        """
        if not self._learned.get("paragraphs"):
            return split_sentences(text)
        fits = self.vocabulary_.encode_sentences([text]).lengths[0] <= self._get_max_source_length()
        return [text] if fits else split_sentences(text)

    def _compute_output_limits(self, lengths: Integers) -> Integers:
        limits = (lengths * float(self._learned["stretch"]) + 10).astype(int)
        return limits.clip(max=self._learned.get("max_new_tokens"))

    def _evaluate_outputs(
        self, test: Corpus, outputs: list[str], training: Corpus | None, scope: str
    ) -> Evaluation:
        return evaluate_translations(test, outputs, training, scope)

    def _build_network(self) -> SequenceToSequence:
        if self._learned.get("architecture") == "lstm":
            return RecurrentEncoderDecoder(len(self.vocabulary_))
        return super()._build_network()

    def _describe_architecture(self) -> str:
        if self._learned.get("architecture") == "lstm":
            return "An LSTM encoder and decoder of 256 units, with attention"
        return super()._describe_architecture()
