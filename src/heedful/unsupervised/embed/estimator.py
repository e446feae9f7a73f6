"""The estimator behind `heedful embed`."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.manifold import trustworthiness
from sklearn.utils import check_array
from torch import Tensor, nn

from heedful.base.estimator import validate_integer
from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.trainer import Trainer, apply_in_chunks, sample_row_indices
from heedful.base.verdict import check_error, format_count, format_error_comparison
from heedful.data.images.image_arrays import ImageCollection
from heedful.data.ragged import Floats, Integers
from heedful.data.rows.dataset import Rows
from heedful.data.tables.columns import Channels
from heedful.data.tables.table import Names
from heedful.errors import DataError
from heedful.nn.models.autoencoder import Autoencoder
from heedful.report.page import Page
from heedful.unsupervised.base import autoencoding
from heedful.unsupervised.base.autoencoding import VectorDataset
from heedful.unsupervised.base.encoder_estimator import EmbeddingEstimator
from heedful.unsupervised.base.estimator import Data
from heedful.unsupervised.embed.neighbours import NeighbourSampler, compute_neighbour_loss

PCA = "PCA"
MAX_COMPONENTS = 1024
_NEIGHBOUR_LOSS_WEIGHT = 0.3  # relative to the reconstruction error of PCA
_MIN_MAP_ROWS = 500
_MAX_SCORED_ROWS, _NEIGHBOUR_COUNT = 2000, 5
_MAX_DEVIATION = 20.0  # standard deviations, so that no outlier dominates the loss


@dataclass(eq=False, repr=False)
class Embedder(EmbeddingEstimator):
    """Encodes each row or image as `n_components` numbers. See docs/embed.md."""

    n_components: int = 2

    def inverse_transform(self, codes: Any) -> Any:
        """Return the rows or images that are reconstructed from `codes`."""
        network, values = self._fitted_module(), torch.tensor(check_array(codes), dtype=torch.float)
        if values.shape[1] != (size := self._learned["size"]):
            raise DataError(f"This model's codes have {size} numbers, not {values.shape[1]}.")
        decode = self.module_.decode
        x = apply_in_chunks(
            lambda rows: decode(values[rows].to(self._device)),
            np.arange(len(values)),
            len(network.centre),
            self._device,
        )
        if self.schema_ is None:
            return self._decode_images(x)
        cells = autoencoding.make_one_hot_encoding(self.schema_).decode_cells(x).numpy()
        return self._decode_table(cells, codes.index if isinstance(codes, pd.DataFrame) else None)

    def report(self, data: Any, color: str | None = None, show: Names = None) -> Page:
        """Return a report that plots the embedding beside that of PCA.

        `color` names a column, or is `label` for images. `show` names the columns in a point's
        tooltip.
        """
        from heedful.unsupervised.base.map_reporting import (
            make_map_section,
            make_reconstruction_section,
        )
        from heedful.unsupervised.base.reporting import make_baseline_sections

        prepared, evaluation = self._prepare_for_inference(data), self.evaluate(data)
        displayed = sample_row_indices(len(prepared), _MAX_SCORED_ROWS)
        maps = {name: self._encode(prepared, displayed, name == PCA) for name in (MODEL, PCA)}
        sections = [make_map_section(prepared, displayed, maps, color, evaluation, show)]
        if isinstance(prepared, ImageCollection):
            example_indices = sample_row_indices(len(displayed), 12)
            reconstructions = (
                self.inverse_transform(maps[MODEL][example_indices]) / self._learned["white"]
            )
            sections.append(
                make_reconstruction_section(prepared, displayed[example_indices], reconstructions)
            )
        text = (
            "The squared error is that of an example that went to its code and back. "
            "Trustworthiness is 1 where all neighbours on the map are true neighbours."
        )
        return self._make_page(
            "Map", prepared, evaluation, [*sections, *make_baseline_sections(evaluation, text)]
        )

    def describe(self) -> str:
        self._fitted_module()
        return autoencoding.describe_autoencoder(self._learned)

    def _encode(self, data: Data, rows: Integers, linear: bool = False) -> Channels:
        return (
            self._make_vectors(data)
            .apply(partial(self.module_.encode, linear=linear), rows)
            .numpy()
        )

    def _make_config(self, data: Data) -> dict[str, Any]:
        size = validate_integer(self.n_components, "--size", 1, MAX_COMPONENTS)
        is_array = isinstance(data, Rows) and isinstance(data.given, np.ndarray)
        width = 256 if isinstance(data, ImageCollection) or len(data) > 5000 else 128
        return {"size": size, "width": width, "plain": is_array} | autoencoding.make_image_config(
            data
        )

    def _build_module(self) -> nn.Module:
        config = self._learned
        input_size = np.prod(config["picture"]) if self.schema_ is None else self.schema_.width
        return Autoencoder(int(input_size), config["size"], config["width"], config.get("picture"))

    def _train_module(self, data: Data, trainer: Trainer, is_warm_start: bool) -> None:
        vectors, split = self._make_vectors(data), trainer.get_split(data)
        if not is_warm_start:
            self.module_.initialize(
                vectors.take(split.training[sample_row_indices(len(split.training), 10_000)])
            )
        batch_size = 128 if vectors.is_pixels else 256

        neighbours = (
            NeighbourSampler(vectors, split.training, self.module_.centre)
            if self._is_map(data)
            else None
        )
        pca_errors = vectors.compute_errors(
            self.module_, split.training[sample_row_indices(len(split.training), 1000)], True
        )
        neighbour_weight = _NEIGHBOUR_LOSS_WEIGHT * float(pca_errors.mean()) if neighbours else 0.0

        def sample_batch(rows: Integers) -> Tensor:
            return vectors.take(
                neighbours.sample_pairs(batch_size // 2, trainer)
                if neighbours
                else trainer.sample_indices(rows, batch_size)
            )

        def compute_loss(network: Autoencoder, x: Tensor) -> Tensor:
            codes = network.encode(x)
            error = vectors.compute_residuals(network.decode(codes), x).square().sum(1).mean()
            return (
                error + neighbour_weight * compute_neighbour_loss(codes)
                if neighbour_weight
                else error
            )

        def compute_validation_loss(network: Autoencoder) -> float:
            return float(vectors.compute_errors(network, split.validation).mean())

        trainer.train(
            self.module_,
            partial(sample_batch, split.training),
            compute_loss,
            compute_validation_loss if len(split.validation) else None,
            steps=min(14 * len(data) ** 0.5, 4000) * (0.5 if vectors.is_pixels else 1),
            rate=4e-3,
            weight_decay=0.02,
        )
        self.evaluation_ = self._compare_with_pca(vectors, split.test, "held-out ")
        self._remember(vectors.compute_errors(self.module_, split.test))
        if not neighbours:
            trainer.refit(
                self.module_,
                partial(sample_batch, np.arange(len(data))),
                compute_loss,
                split.held_out_fraction,
            )

    def _is_map(self, data: Data) -> bool:
        return bool(self._learned["size"] <= 3 and len(data) >= _MIN_MAP_ROWS)

    def _evaluate_samples(self, data: Data) -> Evaluation:
        return self._compare_with_pca(
            self._make_vectors(data), sample_row_indices(len(data), _MAX_SCORED_ROWS), "new "
        )

    def _compute_sample_errors(self, data: Data) -> Floats:
        return self._make_vectors(data).compute_errors(
            self.module_, sample_row_indices(len(data), 500)
        )

    def _make_vectors(self, data: Data) -> VectorDataset:
        if isinstance(data, ImageCollection):
            return autoencoding.vectorize_images(data, self._learned["picture"], self._device)
        return autoencoding.vectorize_cells(
            data.cells,
            autoencoding.make_one_hot_encoding(self._schema),
            self._device,
            _MAX_DEVIATION,
        )

    def _compare_with_pca(
        self, vectors: VectorDataset, rows: Integers, sample_prefix: str
    ) -> Evaluation:
        """Compare the reconstruction error and trustworthiness of `rows` with those of PCA."""
        if len(rows) <= 2 * _NEIGHBOUR_COUNT:
            return Evaluation("No verdict: there are too few examples to hold any out.")
        network, scores = self.module_, {}
        originals = (vectors.take(rows) - network.centre).nan_to_num().cpu()
        for name in (MODEL, PCA):
            codes = vectors.apply(partial(network.encode, linear=name == PCA), rows)
            embedding = codes if name == MODEL else codes * network.scales.cpu()
            scores[name] = {
                "squared error": vectors.compute_errors(network, rows, linear=name == PCA).mean(),
                "trustworthiness": trustworthiness(
                    originals, embedding, n_neighbors=_NEIGHBOUR_COUNT
                ),
            }
        errors, trustworthiness_scores = (table := pd.DataFrame(scores).T).T.to_numpy().round(6)
        scope = format_count(len(rows), sample_prefix + ("picture" if vectors.is_pixels else "row"))
        verdict = (
            f"On {scope} in {format_count(self._learned['size'], 'number')}: "
            f"{format_error_comparison(errors[0], errors[1], PCA)}. "
            f"Trustworthiness is {trustworthiness_scores[0]:.3f}, and "
            f"PCA's {trustworthiness_scores[1]:.3f}."
        )
        return Evaluation(verdict, table, PCA).report_problems(
            check_error(errors[0], errors[1], PCA)
        )
