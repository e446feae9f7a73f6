"""The estimator behind `heedful denoise`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from torch import Tensor, nn

from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.trainer import Trainer, sample_row_indices
from heedful.base.verdict import check_error, format_error_comparison
from heedful.data.images.image_arrays import ImageCollection
from heedful.data.ragged import Floats, Integers
from heedful.data.rows.dataset import Rows
from heedful.data.rows.rewriting import convert_to_input_type, replace_cells
from heedful.data.tables.table import Names, format_list
from heedful.errors import DataError, OptionError
from heedful.nn.models.autoencoder import PictureDenoiser
from heedful.nn.models.vector_denoiser import RowDenoiser
from heedful.report.page import Page
from heedful.unsupervised.base.autoencoding import make_one_hot_encoding
from heedful.unsupervised.base.estimator import Data, UnsupervisedEstimator
from heedful.unsupervised.denoise import noise as noises
from heedful.unsupervised.denoise.training import (
    DenoisingBatch,
    DenoisingTask,
    ImageDenoisingTask,
    RowDenoisingTask,
    denoise_images,
    extract_tiles,
)

NO_DENOISING = "no denoising"
_MAX_SCORED_IMAGES = 300


@dataclass(kw_only=True, eq=False, repr=False)
class Denoiser(OneToOneFeatureMixin, TransformerMixin, UnsupervisedEstimator):  # type: ignore[misc]
    """Removes noise from images, tables and time series. See docs/denoise.md.

    If `noise` is set, `fit` treats the data as clean, unless `clean` is False. Otherwise it trains
    on noisy data alone, and estimates the noise level.
    """

    noise: float | str | None = None
    clean: bool | None = None
    time_column: Names = None
    id_column: Names = None
    date_order: str | None = None

    _REWRITES_CELLS: ClassVar[bool] = True

    def transform(self, data: Any) -> Any:
        """Return denoised `data` in its input format. Image files give a list of arrays."""
        prepared = self._prepare_for_inference(data, check_shift=False)
        result = self.denoised(prepared)
        return (
            result.to_input_layout()
            if isinstance(result, ImageCollection)
            else convert_to_input_type(prepared, result)
        )

    def fit_transform(self, data: Any, y: Any = None) -> Any:
        """Fit on `data` and denoise it. It is treated as noisy unless `clean` is True."""
        original_clean, self.clean = self.clean, bool(self.clean)
        try:
            return self.fit(data).transform(data)
        finally:
            self.clean = original_clean

    def denoised(self, data: Any) -> ImageCollection | pd.DataFrame:
        """Return the output of the command. Cells that were read from a file stay text."""
        prepared = self._prepare_for_inference(data)
        if isinstance(prepared, ImageCollection):
            return denoise_images(self.module_, prepared, self._learned["channels"], self._device)
        is_changed = ~np.isnan(prepared.cells) & (np.array(self._learned["noise"]) > 0)
        for index, (encoding, levels) in enumerate(
            zip(self._schema.encodings, self._schema.get_standardized_levels(), strict=True)
        ):
            # Such as the zeros among amounts.
            for end in {0, len(levels) - 1} & set(encoding.exact):
                is_changed[:, index] &= prepared.cells[:, index] != np.float32(levels[end])
        return replace_cells(prepared, self._denoise_cells(prepared), is_changed, bounded=False)

    def report(self, data: Any) -> Page:
        """Return a report of the data before and after denoising."""
        from heedful.unsupervised.base.reporting import make_denoising_sections

        prepared, evaluation = self._prepare_for_inference(data), self.evaluate(data)
        if isinstance(prepared, ImageCollection):
            displayed = prepared.take(sample_row_indices(len(prepared), 10), max_side=256)
            sections = make_denoising_sections(
                displayed,
                denoise_images(self.module_, displayed, self._learned["channels"], self._device),
                evaluation,
            )
        else:
            sections = make_denoising_sections(prepared, self._denoise_cells(prepared), evaluation)
        return self._make_page("Denoising", prepared, evaluation, sections)

    @property
    def noise_(self) -> float | pd.Series:
        """The noise's standard deviation in the data's units, for images or for each column."""
        self._fitted_module()
        if self.schema_ is None:
            return float(self._learned["noise"] * self._learned["white"])
        scales = [encoding.scale for encoding in self.schema_.encodings]
        return pd.Series(np.multiply(self._learned["noise"], scales), self.schema_.names)

    def describe(self) -> str:
        level = self.noise_
        levels_text = (
            f"{level:.3g}"
            if isinstance(level, float)
            else format_list(f"{size:.3g} in {name}" for name, size in level[level > 0].items())
        )
        source = "clean examples" if self._learned["clean"] else "noisy data alone"
        origin = "stated" if self._learned["stated"] else "estimated"
        return f"Learned from {source}, for {origin} noise of {levels_text or 'nothing'}."

    def prepare(self, data: Any, like: Data | None = None) -> Data:
        prepared = super().prepare(data, like)
        is_colour_model = self.__sklearn_is_fitted__() and self._learned.get("channels") == 3
        if is_colour_model and isinstance(prepared, ImageCollection) and 1 in prepared.channels:
            raise DataError(f"{prepared.source} has grey pictures, and the model is for colour.")
        return prepared

    def _make_config(self, data: Data) -> dict[str, Any]:
        is_clean, requested = self.noise is not None and self.clean is not False, self.noise
        if self.clean and requested is None:
            raise OptionError("To learn from clean examples, state the --noise to remove.")
        config = {"clean": is_clean, "stated": requested is not None}
        if isinstance(data, ImageCollection):
            channels, white_point = min(data.channels), data.get_white_point(0)
            if requested is None:
                tiles = extract_tiles(data, channels)
                level = noises.estimate_image_noise(
                    tiles.get_pixels(sample_row_indices(len(tiles), 500))
                )
            else:
                level = float(noises.parse_noise_level(requested, white_point))
            return config | {"channels": channels, "white": white_point, "noise": max(level, 1e-3)}
        levels = noises.estimate_column_noise(data, requested)
        return config | {"noise": levels.tolist(), "width": 64 if len(data) < 5000 else 128}

    def _build_module(self) -> nn.Module:
        if self.schema_ is None:
            return PictureDenoiser(self._learned["channels"])
        network = RowDenoiser(
            make_one_hot_encoding(self.schema_), self._learned["width"], bool(self.schema_.time)
        )
        network.noise.copy_(torch.tensor(self._learned["noise"]))
        return network

    def _train_module(self, data: Data, trainer: Trainer, is_warm_start: bool) -> None:
        task, is_clean = self._make_task(data), self._learned["clean"]
        if not np.any(self._learned["noise"]):
            self.evaluation_ = Evaluation("No verdict: no column has noise to remove.")
            return
        split = trainer.get_split(task.examples)
        if task.examples is not data:  # a warm start splits tiles, not whole pictures
            self._record_training_samples(task.examples)
        if not is_warm_start and isinstance(task, RowDenoisingTask):
            task.initialize_filter(self.module_, split.training, is_clean)
        validation_batch = (
            self._make_evaluation_batch(task, split.validation, is_clean)
            if len(split.validation)
            else None
        )
        trainer.train(
            self.module_,
            partial(task.sample_batch, split.training, is_clean, trainer),
            _compute_loss,
            (lambda network: float(_compute_loss(network, validation_batch)))
            if validation_batch
            else None,
            steps=task.get_default_steps(),
            rate=4e-3,
            weight_decay=0.02,
        )
        self.evaluation_ = self._compare_with_baselines(task, split.test, is_clean)
        self._remember(self._measure_removed_noise(task, split.test, is_clean))
        all_indices = np.arange(len(task.examples))
        trainer.refit(
            self.module_,
            partial(task.sample_batch, all_indices, is_clean, trainer),
            _compute_loss,
            split.held_out_fraction,
        )

    def _evaluate_samples(self, data: Data) -> Evaluation:
        """Evaluate on noisy `data`.

        A model that was trained on clean data returns `evaluation_`, as `data` has no clean
        targets.
        """
        if self._learned["clean"] or not np.any(self._learned["noise"]):
            return self.evaluation_
        task = self._make_task(data)
        return self._compare_with_baselines(task, np.arange(min(len(task.examples), 2000)), False)

    def _compute_sample_errors(self, data: Data) -> Floats:
        task = self._make_task(data)
        return self._measure_removed_noise(task, np.arange(min(len(task.examples), 500)), False)

    def _make_task(self, data: Data) -> DenoisingTask:
        if isinstance(data, ImageCollection):
            return ImageDenoisingTask(
                data, self._learned["channels"], self._learned["noise"], self._device
            )
        return RowDenoisingTask(data, self.module_.noise)

    def _denoise_cells(self, rows: Rows) -> Any:
        return RowDenoisingTask(rows, self.module_.noise).denoise_cells(self.module_)

    def _make_evaluation_batch(
        self, task: DenoisingTask, rows: Integers, is_clean: bool
    ) -> DenoisingBatch:
        """Return a batch of `rows` with deterministic noise."""
        rows = rows if self.schema_ else rows[sample_row_indices(len(rows), _MAX_SCORED_IMAGES)]
        return task.make_batch(rows, is_clean, torch.Generator().manual_seed(len(rows)))

    @torch.no_grad()
    def _measure_removed_noise(self, task: DenoisingTask, rows: Integers, is_clean: bool) -> Floats:
        """Return the mean squared change to each example, which grows with distribution shift."""
        if not len(rows):
            return np.zeros(0)
        inputs, target, noise = self._make_evaluation_batch(task, rows, is_clean)
        noisy = (
            inputs[0]
            if is_clean
            else (inputs[0] + noises.RECORRUPTION_RATIO**2 * target)
            / (1 + noises.RECORRUPTION_RATIO**2)
        )
        noisy = noisy if self.schema_ else noisy.clamp(0, 1)  # clip all images alike
        squared_changes = _compute_squared_errors(self.module_(noisy, *inputs[1:]), noisy, noise)
        squared_changes = (
            squared_changes.nanmean(-1).flatten()
            if self.schema_
            else squared_changes.mean((1, 2, 3))
        )
        return squared_changes[~squared_changes.isnan()].cpu().double().numpy()

    @torch.no_grad()
    def _compare_with_baselines(
        self, task: DenoisingTask, rows: Integers, is_clean: bool
    ) -> Evaluation:
        """Compare the model with the baselines, in fractions of the noise variance.

        If the targets are noisy, their noise variance is subtracted from the errors.
        """
        if not len(rows):
            return Evaluation("No verdict: there are too few examples to hold any out.")
        batch = self._make_evaluation_batch(task, rows, is_clean)
        errors = pd.Series(
            {
                MODEL: float(_compute_loss(self.module_, batch)),
                task.BASELINE_NAME: min(
                    float(_compute_loss(method, batch))
                    for method in task.get_baselines(self.module_)
                ),
                NO_DENOISING: float(_compute_loss(lambda noisy, *_: noisy, batch)),
            }
        )
        errors = (
            errors if is_clean else (errors - 1 - noises.RECORRUPTION_RATIO**-2).clip(lower=0.01)
        )
        scores = (errors / errors[NO_DENOISING]).to_frame("share of the noise left")
        scope = (
            "On held-out examples with that noise"
            if is_clean
            else "Estimated on noisy data, with no truth to check"
        )
        best = str(errors.drop(MODEL).idxmin())
        input_comparison, baseline_comparison = (
            format_error_comparison(errors[MODEL], errors[name], name)
            for name in (NO_DENOISING, task.BASELINE_NAME)
        )
        verdict = f"{scope}: {input_comparison}, and {baseline_comparison}, in squared error."
        if self.schema_ is None:
            scores["PSNR, dB"] = -10 * np.log10(errors * self._learned["noise"] ** 2)
        problem = check_error(errors[MODEL], errors[best], best)
        return Evaluation(verdict, scores, best).report_problems(problem)


def _compute_squared_errors(outputs: Tensor, target: Tensor, noise: Tensor) -> Tensor:
    """Return squared errors in units of `noise`. Missing or noise-free cells are NaN."""
    return ((outputs - target) / noise.where(noise > 0, torch.nan)) ** 2


def _compute_loss(network: Callable[..., Tensor], batch: DenoisingBatch) -> Tensor:
    is_scored = ~batch.target.isnan() & (batch.noise > 0)
    residuals = (network(*batch.inputs) - batch.target).where(is_scored, 0) / batch.noise.clamp(
        min=1e-9
    )
    return residuals.square().sum() / is_scored.sum().clamp(min=1)
