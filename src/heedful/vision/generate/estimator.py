"""The estimator behind `heedful draw`."""

from __future__ import annotations  # `inspect.signature` cannot resolve the lazy imports

import math
import os
from collections import Counter
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from heedful.base.estimator import emit_warnings, validate_integer
from heedful.base.evaluation import Evaluation
from heedful.base.near_duplicates import group_images, merge_groups
from heedful.base.splits import split_randomly
from heedful.base.trainer import Trainer
from heedful.base.verdict import format_count
from heedful.data.images.captions import read_captioned_images
from heedful.data.images.image_dataset import ImageDataset
from heedful.data.ragged import Flags
from heedful.data.tables.table import format_list
from heedful.data.text.corpus import Corpus, find_blank_texts, load_corpus
from heedful.data.text.labelled_tokens import validate_single_text
from heedful.data.text.sequences import Sequences
from heedful.data.text.tokens import SPECIAL, UNKNOWN, Vocabulary
from heedful.engine.budget import Budget
from heedful.errors import DataError, OptionError
from heedful.nn import StackConfig, TextToImageModel
from heedful.nn.models.vqvae import CELL_SIZE
from heedful.vision.base.estimator import TOO_FEW_IMAGES_MESSAGE, ImageEstimator
from heedful.vision.generate.evaluation import evaluate_image_generator
from heedful.vision.generate.token_generation import (
    initialize_code_embeddings,
    sample_image_codes,
    train_token_decoder,
)
from heedful.vision.generate.vqvae_training import decode_codes, train_vqvae

if TYPE_CHECKING:  # imported on use, as Matplotlib is slow to load
    from heedful.base.explain.explanation import Explanation
    from heedful.report.page import Page

DEFAULT_GUIDANCE, DEFAULT_TEMPERATURE = 2.5, 0.7
MAX_CAPTION_WORDS, MAX_GENERATED_IMAGES = 200, 100_000  # per caption, and per call
_DEFAULT_SIDE_LENGTH, _CODEBOOK_SIZE, _DECODER_LAYERS, _HELD_OUT = 32, 512, 4, 500
_STACK = StackConfig(width=128, heads=4, layers=1, feed_forward=256, rotary_base=100.0)
_VQVAE_BUDGET_FRACTION = 0.22  # of a budget


@dataclass(kw_only=True, eq=False, repr=False)
class ImageGenerator(ImageEstimator):
    """A text-to-image model for small images. See docs/draw.md.

    `size` is the longer side in pixels. It defaults to that of the training images, up to 32.
    """

    size: int | None = None

    STORED_DATA = "every word of the captions; a checksum of each picture"

    if TYPE_CHECKING:

        def __post_init__(self) -> None:
            self.vocabulary_: Vocabulary

    def fit(self, captions: Any, pictures: Any = None) -> Self:
        """Train on `captions` and `pictures`, or on a directory that contains both."""
        budget = Budget(self.budget)
        return self._fit_dataset(self.prepare(captions, pictures), budget)

    def predict(
        self,
        captions: Any,
        *,
        count: int = 1,
        guidance: float = DEFAULT_GUIDANCE,
        temperature: float = DEFAULT_TEMPERATURE,
    ) -> NDArray[np.uint8]:
        """Return images (captions x count, height, width, 3), grouped by caption.

        Higher `guidance` follows the caption more closely. Higher `temperature` gives more variety.
        """
        self._move_to_device()
        texts = self.check(captions, count=count, guidance=guidance, temperature=temperature).texts
        return self._generate_images(
            [t for t in texts for _ in range(count)], guidance, temperature
        )[1].numpy()

    def check(self, captions: Any, *, count: int = 1, **sampling: float) -> Corpus:
        """Validate the arguments of `predict`. If fitted, also warn of unknown words."""
        corpus = load_corpus(captions, strings_are_text=True)
        if not len(corpus):
            raise DataError("There is no caption to draw.")
        validate_integer(count, "--count", 1, max(1, MAX_GENERATED_IMAGES // len(corpus)))
        for name, value in sampling.items():
            if not (isinstance(value, Real) and 0 <= value <= 100):
                raise OptionError(f"--{name} must be from 0 to 100, not {value!r}.")
        if (empty := find_blank_texts(corpus.texts)).any():
            raise DataError(f"{corpus.describe_lines(empty)}: there is no caption to draw.")
        if self.__sklearn_is_fitted__():
            self._validate_captions(corpus)
        return corpus

    def prepare(self, captions: Any, pictures: Any = None) -> ImageDataset:
        """Read and validate captioned images, and return a dataset for `fit`."""
        if isinstance(captions, ImageDataset):
            return captions
        if pictures is not None:
            dataset = ImageDataset.open(pictures).attach_labels(
                Corpus.from_texts(captions).texts, "caption"
            )
        elif isinstance(captions, str | os.PathLike):
            dataset = read_captioned_images(captions)
        else:
            raise DataError("Give the pictures too, as in fit(captions, pictures).")
        emit_warnings(dataset.notes)
        return dataset

    def explain(self, text: str, *, rank: bool = True) -> Explanation:
        """Generate an image for `text`, and return the attention from its patches to the words.

        With `rank`, also rank the attention heads by ablation.
        """
        from heedful.vision.base.explanation import explain_generation

        self._move_to_device()
        codes, images = self._generate_images(self.check(validate_single_text(text)).texts)
        generated = codes[0], images[0].numpy()
        token_decoder = self.module_.painter
        return explain_generation(
            token_decoder, self.vocabulary_, text, *generated, rank, self.progress
        )

    def report(self, captions: Any = None, pictures: Any = None) -> Page:
        """Return a page with the evaluation, held-out examples and `pictures` for `captions`."""
        from heedful.vision.generate.reporting import build_generation_page

        texts = [] if captions is None else load_corpus(captions, strings_are_text=True).texts
        images = self.predict(texts, count=8) if texts and pictures is None else pictures
        return build_generation_page(self, texts, images)

    def describe(self) -> str:
        self._fitted_module()
        (height, width), words = self._learned["size"], len(self.vocabulary_) - len(SPECIAL)
        return (
            f"It draws {width} x {height} pixels as {width // CELL_SIZE} "
            f"x {height // CELL_SIZE} codes, "
            f"and knows {format_count(words, 'word')}."
        )

    def _generate_images(
        self,
        texts: list[str],
        guidance: float = DEFAULT_GUIDANCE,
        temperature: float = DEFAULT_TEMPERATURE,
    ) -> tuple[Tensor, Tensor]:
        """Return the codes and the images for `texts`.

        The random numbers of an image depend only on the seed, its caption and its repeat index.
        """
        rows, columns = (side_length // CELL_SIZE for side_length in self._learned["size"])
        captions, seed, row_samples = self._encode_captions(texts), self._resolve_seed(), []
        repeats: Counter[tuple[int, ...]] = Counter()
        for row in range(len(texts)):
            repeats[words := tuple(captions[row])] += 1
            random = np.random.default_rng([seed, repeats[words], *words])
            row_samples.append(random.random(rows * columns, np.float32))
        uniform_samples = torch.from_numpy(np.stack(row_samples))
        codes = sample_image_codes(
            self.module_.painter, captions, uniform_samples, guidance, temperature
        )
        return codes, decode_codes(self.module_.coder, codes, rows)

    def _encode_captions(self, texts: list[str]) -> Sequences:
        return self.vocabulary_.add_special_tokens(self.vocabulary_.encode(texts))

    def _validate_captions(self, corpus: Corpus, require_known_word: bool = True) -> None:
        encodings = self.vocabulary_.encode_with_offsets(corpus.texts)
        if (is_too_long := np.array([len(row) > MAX_CAPTION_WORDS for row in encodings])).any():
            raise DataError(
                f"{corpus.describe_lines(is_too_long)}: a caption can "
                f"have up to {MAX_CAPTION_WORDS} words."
            )
        unknown = dict.fromkeys(
            text[start:end]
            for text, row in zip(corpus.texts, encodings, strict=True)
            for token, (start, end) in zip(row.ids, row.offsets, strict=True)
            if token == UNKNOWN
        )
        if (
            require_known_word
            and (is_all_unknown := np.array([set(row.ids) <= {UNKNOWN} for row in encodings])).any()
        ):
            known_words = self.vocabulary_.decode(
                range(len(SPECIAL), len(self.vocabulary_))
            ).split()
            raise DataError(
                f"{corpus.describe_lines(is_all_unknown)}: none of these words "
                "was in a training caption. The model "
                f"knows {format_list(known_words, 12)}."
            )
        if unknown:
            emit_warnings(
                [f"Never seen in training, and so unread: {format_list(map(repr, unknown), 20)}."]
            )

    def _initialize_model(self, dataset: ImageDataset, texts: list[str]) -> None:
        longer_side = (
            _DEFAULT_SIDE_LENGTH
            if self.size is None
            else validate_integer(self.size, "--size", 8, 64)
        )
        side_lengths = dataset.get_median_size(longer_side)
        scale = 1 if self.size is None else longer_side / max(side_lengths)
        size = [
            CELL_SIZE * max(1, round(scale * side_length / CELL_SIZE))
            for side_length in side_lengths
        ]
        config = replace(
            _STACK, positions=max(MAX_CAPTION_WORDS + 1, math.prod(size) // CELL_SIZE**2)
        )
        self._learned = {"size": size, "codes": _CODEBOOK_SIZE, "config": asdict(config)}
        self._learned["decoder_layers"] = _DECODER_LAYERS
        self.vocabulary_ = Vocabulary.train_word_level(texts)
        self.module_ = self._build_network()

    def _fit_in_place(self, dataset: ImageDataset, is_known: Flags, trainer: Trainer) -> None:
        """A warm start keeps the VQ-VAE, because the token decoder depends on its codebook."""
        texts, is_new = list(dataset.labels or ()), not hasattr(self, "module_")
        if len(dataset) < 2:
            raise DataError(f"{dataset.source} has just 1 picture, and nothing can be learned.")
        if is_new:
            self._initialize_model(dataset, texts)
        self._validate_captions(
            Corpus.from_texts(texts, f"The captions of {dataset.source}"), require_known_word=False
        )
        model, (height, width) = self.module_.to(trainer.hardware.device), self._learned["size"]
        pixels = dataset.read_pixels(np.arange(len(dataset)), (height, width, 3))
        captions = self._encode_captions(texts)
        is_known[captions.get_row_indices()[np.unique(captions.tokens, return_index=True)[1]]] = (
            True  # every word occurs in the training set
        )
        for strict in (False, True):  # loose grouping can merge all simple images
            groups = merge_groups(dataset.keys, group_images(pixels.numpy(), strict))
            if len((split := split_randomly(groups, is_known, _HELD_OUT, trainer.seed)).test):
                break
        if is_new:
            vqvae_trainer = replace(
                trainer, budget=trainer.budget.allocate_budget(_VQVAE_BUDGET_FRACTION)
            )
            train_vqvae(model.coder, pixels, split, vqvae_trainer)
            if vqvae_trainer.history.interrupted:  # the model cannot generate yet, so discard it
                raise KeyboardInterrupt
            initialize_code_embeddings(model)
        codes, refit = train_token_decoder(model, captions, pixels, split, trainer)
        if len(split.test):
            self.evaluation_ = evaluate_image_generator(
                model,
                texts,
                captions,
                pixels,
                codes,
                split,
                lambda prompts: self._generate_images(prompts)[1],
            )
        else:
            self.evaluation_ = Evaluation(TOO_FEW_IMAGES_MESSAGE)
        refit()

    def _build_network(self) -> TextToImageModel:
        architecture = self._learned
        config = StackConfig(**architecture["config"])
        return TextToImageModel(
            len(self.vocabulary_), architecture["codes"], config, architecture["decoder_layers"]
        )

    def _get_state(self) -> dict[str, Any]:
        return super()._get_state() | {"vocabulary": self.vocabulary_.to_dict()}

    def _set_state(self, state: dict[str, Any]) -> None:
        self.vocabulary_ = Vocabulary.from_dict(state["vocabulary"])
        super()._set_state(state)
