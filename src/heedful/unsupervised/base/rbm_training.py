"""Building an RBM for a table, and training any RBM by contrastive divergence."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from heedful.base.trainer import Trainer, sample_row_indices
from heedful.data.ragged import Flags
from heedful.data.rows.dataset import MIN_PIXEL_COLUMNS, Schema
from heedful.data.tables.columns import Encoding
from heedful.nn.models.tabular_rbm import TabularRBM, UnitKind
from heedful.nn.noise_table import NoiseTable
from heedful.unsupervised.base.masked_training import ImputationRunner

BATCH_SIZE = 256


def build_tabular_rbm(schema: Schema, hidden_units: int) -> TabularRBM:
    """Build an RBM for `schema`.

    Many columns with one common scale are treated as pixels, and get binary units.
    """
    encodings = schema.encodings
    is_pixel_table = (
        len(encodings) >= MIN_PIXEL_COLUMNS and len({encoding.scale for encoding in encodings}) == 1
    )

    def get_unit_kind(encoding: Encoding) -> UnitKind:
        if encoding.categories:
            return "binary" if encoding.width <= 2 else "category"
        return (
            "binary"
            if is_pixel_table or len(encoding.exact) == len(encoding.levels) <= 2
            else "gaussian"
        )

    exact = [len(encoding.exact) == len(encoding.levels) for encoding in encodings]
    return TabularRBM(
        schema.get_standardized_levels(),
        list(map(get_unit_kind, encodings)),
        schema.numeric.tolist(),
        exact,
        hidden_units,
    )


def get_default_hidden_units(row_count: int, visible_count: int) -> int:
    return int(
        np.clip(min(row_count / 4, 16 * visible_count), 16, 500 if visible_count > 200 else 128)
    )


@dataclass
class ContrastiveDivergence:
    """The contrastive divergence loss. With `persistent`, chains continue between steps."""

    gibbs_steps: int
    persistent: bool
    noise_source: NoiseTable
    _chains: Tensor | None = None

    def __call__(self, network: Any, v: Tensor) -> Tensor:
        with torch.autocast(v.device.type, enabled=False):
            loss, chains = network.machine.compute_contrastive_loss(
                v, self._chains, self.gibbs_steps, self.noise_source
            )
        self._chains = chains if self.persistent else None
        return loss  # type: ignore[no-any-return]

    def train(
        self, network: Any, make_batch: Callable[[], Tensor], trainer: Trainer, steps: float
    ) -> None:
        units = network.machine.units
        learning_rate = 0.02 if units.count < 200 else 0.004
        trainer.train(
            network,
            make_batch,
            self,
            None,
            steps=steps,
            rate=learning_rate,
            muon=None,
            weight_decay=0.01,
        )


def get_default_steps(row_count: int) -> float:
    return float(np.clip(20 * row_count**0.5, 600, 4000))


class RBMImputerTrainer:
    """Trains an RBM to fill gaps, on the known cells that are not held out."""

    def __init__(self, network: TabularRBM, runner: ImputationRunner, trainer: Trainer) -> None:
        self._network, self._runner, self._trainer = network, runner, trainer
        self._loss = ContrastiveDivergence(1, False, NoiseTable(trainer.seed))

    def train(self, validation: Flags, test: Flags, is_warm_start: bool) -> None:
        """The `validation` cells select no weights here, but the ensemble is fitted on them."""
        rows, hidden = self._runner.rows, validation | test
        if not is_warm_start:
            cells = self._runner.load_inputs(sample_row_indices(len(rows), 50_000), hidden)[0]
            self._network.initialize(cells)
        self._loss.train(
            self._network,
            lambda: self._sample_batch(hidden),
            self._trainer,
            get_default_steps(len(rows)),
        )

    def refit(self, held_out_fraction: float) -> None:
        self._trainer.refit(
            self._network, lambda: self._sample_batch(None), self._loss, held_out_fraction
        )

    def _sample_batch(self, is_held_out: Flags | None) -> Tensor:
        indices = self._trainer.random.integers(len(self._runner.rows), size=BATCH_SIZE)
        return self._network.encode_visible(
            self._runner.load_inputs(indices, is_held_out)[0], self._loss.noise_source
        )
