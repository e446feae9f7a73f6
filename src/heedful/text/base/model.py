"""The base class of text models: a network and its vocabulary, with loading and saving."""

from __future__ import annotations  # `inspect.signature` cannot resolve the lazy imports

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from torch import nn

from heedful.base.estimator import Estimator, emit_warnings
from heedful.base.evaluation import Evaluation
from heedful.base.splits import decode_checksums, encode_checksums, evaluate_unseen_samples
from heedful.base.verdict import format_count
from heedful.data.ragged import Flags, Integers
from heedful.data.tables.table import format_list
from heedful.data.text.corpus import Corpus
from heedful.data.text.labelled_tokens import LabelledTokens, validate_single_text
from heedful.data.text.tokens import Vocabulary
from heedful.engine.device import choose_hardware
from heedful.engine.inference.optimization import optimize_for_inference
from heedful.engine.training import History
from heedful.errors import ModelError
from heedful.files import PathLike
from heedful.nn import HeadConfig, StackConfig
from heedful.nn.models.language import TextNetwork
from heedful.pretrained.checkpoint import (
    Checkpoint,
    lacks_head,
    load_vocabulary,
    open_checkpoint,
    open_text_files,
)
from heedful.pretrained.families import KINDS
from heedful.pretrained.generation import read_generation_settings
from heedful.pretrained.mapping import TaskHead, assign_weights, use_meta_device
from heedful.pretrained.scripts import check_script, find_unreadable_texts

if TYPE_CHECKING:  # imported on use, as Matplotlib is slow to load
    from heedful.base.explain.explanation import Explanation
    from heedful.report.page import Page

_DEFAULT_CONTEXT_LENGTH = 128  # tokens, for an encoder trained from scratch
_STORED_NAMES = {  # by their key in `_learned`
    "sketches": "hashes that match near copies",
    "columns": "column names",
    "labels": "the labels",
}
_EXAMPLE_CHECKPOINTS = {
    "decoder": "openai-community/gpt2",
    "encoder": "google-bert/bert-base-uncased",
    "encoder-decoder": "google/flan-t5-base",
    "labels": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "span": "distilbert/distilbert-base-cased-distilled-squad",
}


@dataclass(kw_only=True, eq=False, repr=False)
class TextModel[Network: TextNetwork](Estimator):
    """With `pretrained`, it opens that checkpoint on first use, and needs no `fit`.

    Attributes:
        evaluation_: the scores on held-out text beside the baselines', and the verdict.
        history_: the losses during training.
        module_: the torch network.
        vocabulary_: the tokens that were learned.
        tokens_seen_: how many tokens training went through.
    """

    pretrained: PathLike | None = None

    _KIND: ClassVar[str]  # the checkpoint architecture that the task requires
    _HEAD: ClassVar[str | None] = None  # the checkpoint head that the task requires
    _SCRIPT_ADVICE: ClassVar[str] = "Pass --train without --pretrained, to train on such text."

    if TYPE_CHECKING:  # fitted attributes, which must not be dataclass fields

        def __post_init__(self) -> None:
            self.module_: Network
            self.vocabulary_: Vocabulary
            self.tokens_seen_: int
            self._config: StackConfig
            self._head_config: HeadConfig
            self._training_hashes: Integers  # hashes of the training texts
            self._learned: dict[str, Any]  # other fitted state to save

    def describe(self) -> str:
        self._fitted_module()
        return f"{self._describe_architecture()}. It knows {len(self.vocabulary_):,} tokens."

    def report(self, evaluation: Evaluation | None = None) -> Page:
        """Return a page with the evaluation, held-out examples and training curves."""
        from heedful.text.base.reporting import build_text_page

        return build_text_page(self, evaluation or self.evaluation_)

    def explain(self, text: str, *, rank: bool = True) -> Explanation:
        """Return the attention weights for `text`.

        With `rank`, also rank the attention heads by ablation, which takes one forward pass per
        head.
        """
        self._fitted_module()
        return self._explain_sequences(
            [self._label_tokens(validate_single_text(text))], [text], rank
        )

    def check_texts(self, texts: Corpus | None) -> None:
        """Raise if the `pretrained` checkpoint cannot read `texts`, before it is downloaded."""
        if texts is not None:
            self._check_before_download(texts, to_train=True)

    def _label_tokens(self, text: str) -> LabelledTokens:
        """Return the input tokens for `text`, with their display labels."""
        special_tokens = self.vocabulary_.marks
        return LabelledTokens.from_sentence(self.vocabulary_, text).add_special_tokens(
            self.vocabulary_, special_tokens.before, special_tokens.after
        )

    def _explain_sequences(
        self,
        sequences: list[LabelledTokens],
        texts: list[str],
        rank: bool,
        second_segment_start: int | None = None,
    ) -> Explanation:
        """Return the attention weights for `sequences`, in float32 whatever `precision` is.

        Unknown tokens cause a warning and not an error, because their attention is still
        informative.
        """
        from heedful.text.base.explanation import explain_text

        sequences[0].require_text()
        for sequence in sequences:
            sequence.check_length(self._get_context_length())
        unknown_id = self.vocabulary_.marks.unknown
        if unknown_labels := [
            label
            for sequence in sequences
            for token_id, label, _ in sequence.tokens
            if token_id == unknown_id
        ]:
            emit_warnings(
                [
                    f"The model has no token for {format_list(map(repr, unknown_labels))}, "
                    "and sees them alike."
                ]
            )
        origin = self._learned.get("origin", f"a {type(self).__name__}")
        return explain_text(
            self.module_.to(choose_hardware(self.device).device),
            sequences,
            name=f"Attention in {PurePath(origin).name}",
            subject="\n".join(texts),
            mask=self.vocabulary_.marks.mask if self._HEAD == "mask" else None,
            second_segment_start=second_segment_start,
            rank=rank,
            progress=self.progress,
        )

    def _fitted_module(self) -> nn.Module:
        if self.pretrained and not hasattr(self, "module_"):
            self._check_before_download(None, to_train=False)
            self._load_checkpoint(self._open_checkpoint(), to_train=False)
        return super()._fitted_module()

    def _prepare_network(self) -> Network:
        """Return the network on its device, optimized for inference.

        `precision="auto"` does not optimize networks trained from scratch, which are too small to
        benefit.
        """
        precision = "float32" if self.precision == "int8" else self.precision
        self._fitted_module().to(choose_hardware(self.device, precision).device)
        if self.vocabulary_.marks.published or self.precision == "int8":
            return optimize_for_inference(self.module_, self.precision)
        return self.module_

    def _check_readable(self, corpus: Corpus) -> Corpus:
        """Check that the vocabulary covers `corpus`, warn of unknown text, and return it."""
        self.check_texts(corpus)
        self._fitted_module()
        if self.vocabulary_.marks.published:
            name = self._learned["origin"]
            check_script(corpus, self.vocabulary_, name, self._SCRIPT_ADVICE, self._HEAD)
        emit_warnings([*corpus.notes, *self.vocabulary_.describe_unknown_characters(corpus)])
        return corpus

    def _find_unreadable(self, corpus: Corpus) -> Flags:
        """Flag the texts whose letters the vocabulary lacks, so any output is arbitrary."""
        return find_unreadable_texts(corpus.texts, self.vocabulary_)

    def _report_unreadable(self, corpus: Corpus) -> Flags:
        """Return `_find_unreadable(corpus)`, and warn that those texts get no output."""
        if (unreadable := self._find_unreadable(corpus)).any():
            emit_warnings(
                [
                    f"{corpus.describe_lines(unreadable)}: the model "
                    "cannot read the text, so no output."
                ]
            )
        return unreadable

    def _get_checkpoint_generation_fields(self) -> dict[str, Any]:
        """Return the checkpoint's `GenerationConfig` fields, or {} before it is loaded."""
        return dict(getattr(self, "_learned", {}).get("search", {}))

    def _get_context_length(self) -> int:
        return int(self._learned.get("window", _DEFAULT_CONTEXT_LENGTH))

    def _get_window_capacity(self) -> int:
        """Return the context length minus the number of special tokens."""
        special_tokens = self.vocabulary_.marks
        return self._get_context_length() - len(special_tokens.before) - len(special_tokens.after)

    def _evaluate_unseen(self, corpus: Corpus, score: Callable[[Corpus], Evaluation]) -> Evaluation:
        """Call `score` on the texts not seen in training, or return the stored evaluation."""
        emit_warnings(corpus.notes)
        is_known = np.isin(corpus.hash_texts(), self._training_hashes)
        return evaluate_unseen_samples(
            is_known, lambda rows: score(corpus.take(rows)), self.evaluation_
        )

    def _open_checkpoint(self) -> Checkpoint:
        return open_checkpoint(self._locate_pretrained(), self.progress)

    def _check_before_download(self, corpus: Corpus | None, to_train: bool) -> None:
        """Validate the checkpoint's config and tokenizer before its weights are downloaded."""
        name = self._locate_pretrained()
        if not self.pretrained or hasattr(self, "module_") or Path(name).exists():
            return
        if (files := open_text_files(name, self.progress)).has_local_weights():
            return
        has_head = to_train or not (self._HEAD and lacks_head(files.config, self._HEAD))
        self._check_task_support(name, KINDS[files.config["model_type"]], has_head)
        self._check_options(name, files.config, to_train)
        if corpus is not None:
            check_script(corpus, load_vocabulary(files)[0], name, self._SCRIPT_ADVICE, self._HEAD)

    def _check_task_support(self, name: str, kind: str, has_head: bool) -> None:
        example = _EXAMPLE_CHECKPOINTS.get(self._HEAD or "", _EXAMPLE_CHECKPOINTS[self._KIND])
        if kind != self._KIND:
            raise ModelError(
                f"{name} is of the kind {kind}, and this job needs {self._KIND}. "
                f"Pass one such as --pretrained {example}."
            )
        if not has_head:
            raise ModelError(
                f"{name} has not been trained for this job. Fine-tune it with --train, "
                f"or pass one such as --pretrained {example}."
            )

    def _check_options(self, name: str, config: dict[str, Any], to_train: bool) -> None:
        """Raise if an option of the estimator conflicts with the checkpoint's `config`."""

    def _load_checkpoint(self, checkpoint: Checkpoint, to_train: bool) -> None:
        """Take the vocabulary, configuration and weights from `checkpoint`.

        With `to_train`, the checkpoint may lack the head for this task.
        """
        blueprint, name = checkpoint.spec, checkpoint.name
        self._check_task_support(
            name, blueprint.kind, to_train or self._HEAD in (None, *blueprint.heads)
        )
        self._check_options(name, checkpoint.config, to_train)
        self.vocabulary_, self._config, self._head_config = (
            checkpoint.vocabulary,
            blueprint.stack,
            blueprint.head_config,
        )
        self._training_hashes, self.tokens_seen_ = np.zeros(0, dtype=np.int64), 0
        self._learned = {
            "origin": name,
            "window": blueprint.max_length,
            "trained_on": "Its makers' data.",
        }
        if self._KIND != "encoder":
            has_encoder = self._KIND == "encoder-decoder"
            self._learned |= read_generation_settings(
                checkpoint.generation_config, has_encoder, to_train
            )
        self.evaluation_ = Evaluation(f"{name} is used as published, with nothing to score it on.")
        self._store_history(History())
        self._load_network(checkpoint, to_train)

    def _load_network(self, checkpoint: Checkpoint, to_train: bool) -> None:
        """Build `module_` from the tensors of `checkpoint`, without copying them."""
        head = checkpoint.spec.heads.get(self._HEAD or "", TaskHead({}))
        self._head_config = replace(self._head_config, head=head.activation)
        with use_meta_device():
            network = self._build_network()
        weights = checkpoint.spec.weights | head.weights
        self.module_ = assign_weights(network, weights, checkpoint.name, strict=not to_train)

    def _describe_architecture(self) -> str:
        size = f"{format_count(self._config.layers, 'layer')}, {self._config.width} wide"
        return f"{self._learned.get('origin', 'A Transformer')}: {size}"

    @abstractmethod
    def _build_network(self) -> Network: ...

    def _get_summary(self) -> dict[str, str]:
        stored = [f"hashes of {format_count(len(self._training_hashes), 'text')}"]
        if not self.vocabulary_.marks.published:
            stored.append(f"{len(self.vocabulary_):,} words and subwords of the texts")
        stored += [name for key, name in _STORED_NAMES.items() if self._learned.get(key)]
        return {"trained on": self._learned["trained_on"], "stored data": "; ".join(stored)}

    def _get_state(self) -> dict[str, Any]:
        return {
            "config": asdict(self._config),
            "ends": asdict(self._head_config),
            "vocabulary": self.vocabulary_.to_dict(),
            "seen": encode_checksums(self._training_hashes),
            "tokens_seen": self.tokens_seen_,
            "learned": self._learned,
        }

    def _set_state(self, state: dict[str, Any]) -> None:
        self._config, self._learned = StackConfig(**state["config"]), state["learned"]
        self._head_config, self.vocabulary_ = (
            HeadConfig(**state["ends"]),
            Vocabulary.from_dict(state["vocabulary"]),
        )
        self._training_hashes = decode_checksums(state["seen"])
        self.tokens_seen_, self.module_ = state["tokens_seen"], self._build_network()
