"""Training and inference of a masked autoencoder on a table or a time series."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from heedful.base.trainer import (
    Trainer,
    apply_in_chunks,
    apply_in_overlapping_chunks,
    sample_row_indices,
)
from heedful.data.ragged import Flags, Integers
from heedful.data.rows.dataset import Rows
from heedful.data.tables.columns import Channels
from heedful.nn.models.masked_autoencoder import MaskedAutoencoder, TimeContext
from heedful.unsupervised.base import masking

MaskedBatch = tuple[Tensor, Tensor, TimeContext | None]  # the cells, the mask and the time context
TRAINING_FRACTION = 0.75  # of the budget. The baselines and the refit take the rest
_WINDOW_SIZE = 256
_MAX_TIME_STEP = 100  # beyond the network's reach, and small enough for sums in float32


class ImputationRunner:
    """Applies a network to the cells of `rows`, with any of them masked."""

    def __init__(self, rows: Rows, device: torch.device) -> None:
        self.rows, self._device = rows, device
        self._calendar = None if rows.series is None else rows.compute_calendar_channels()

    def load_inputs(
        self, indices: Integers, hidden: Flags | None = None
    ) -> tuple[Tensor, TimeContext | None]:
        cells = self.rows.cells[indices]
        if hidden is not None:
            cells[hidden[indices]] = np.nan
        to_device = partial(torch.as_tensor, device=self._device)
        if self.rows.series is None or self._calendar is None:
            return to_device(cells), None
        times = self.rows.elapsed[indices]
        steps = np.diff(times, prepend=times[..., :1]).clip(0, _MAX_TIME_STEP)
        context = self.rows.series[indices], self._calendar[indices], steps.cumsum(-1, np.float32)
        return to_device(cells), TimeContext(*map(to_device, context))

    def apply(
        self, function: Callable[..., Tensor], cells: Flags, hidden: Flags | None = None
    ) -> Channels:
        """Apply `function` to each row in which the mask `cells` has a True value."""
        is_selected = cells.any(1)

        def apply_to_chunk(indices: Integers) -> Tensor:
            return function(*self.load_inputs(indices, hidden))

        if self.rows.series is not None:
            return apply_in_overlapping_chunks(
                apply_to_chunk, len(self.rows), self._device, is_selected
            ).numpy()
        results = np.zeros_like(self.rows.cells)
        if is_selected.any():
            results[is_selected] = apply_in_chunks(
                apply_to_chunk, np.flatnonzero(is_selected), 8 * results.shape[1], self._device
            )
        return results

    def compute_loss(self, network: Any, hidden: Flags) -> float:
        """Return the mean over columns of the RMSE or cross-entropy of the `hidden` cells."""
        rows, numeric = self.rows, self.rows.schema.numeric
        indices = np.flatnonzero(hidden.any(1))

        def compute_chunk_losses(indices: Integers) -> Tensor:
            targets, (cells, context) = (
                self.load_inputs(indices)[0],
                self.load_inputs(indices, hidden),
            )
            result: Tensor = network.compute_cell_losses(cells, targets, context)
            return result

        if rows.series is None:
            cell_losses = apply_in_chunks(
                compute_chunk_losses, indices, 8 * len(numeric), self._device
            ).numpy()
        else:
            cell_losses = apply_in_overlapping_chunks(
                compute_chunk_losses, len(rows), self._device, hidden.any(1)
            ).numpy()[indices]
        means = np.where(hidden[indices], cell_losses, 0).sum(0) / hidden.sum(0).clip(1)
        return float(np.where(numeric, np.sqrt(means), means).mean())


def choose_network_size(rows: Rows) -> dict[str, int]:
    known_count = np.count_nonzero(~np.isnan(rows.cells))
    is_large_table = known_count > 60_000 and rows.series is None
    return {"width": 192 if is_large_table else 128 if known_count > 2000 else 64, "layers": 3}


class MaskedAutoencoderTrainer:
    """Trains a network to predict randomly masked cells that are known and not held out."""

    def __init__(
        self, network: MaskedAutoencoder, runner: ImputationRunner, trainer: Trainer
    ) -> None:
        self._network, self._runner, self._trainer = network, runner, trainer
        self._indices = np.arange(len(runner.rows))
        self._batch_size = int(np.clip(len(runner.rows) // 16, 256, 512))

    def train(self, validation: Flags, test: Flags, is_warm_start: bool) -> None:
        rows, is_held_out = self._runner.rows, validation | test
        if not is_warm_start:
            indices = sample_row_indices(len(rows), 20_000)
            self._network.initialize(self._runner.load_inputs(indices, is_held_out)[0])
        self._trainer.train(
            self._network,
            partial(self._sample_batch, is_held_out),
            _compute_masked_loss,
            partial(self._runner.compute_loss, hidden=validation) if validation.any() else None,
            steps=min(12 * len(rows) ** 0.5, 4000) * (1 if rows.series is None else 0.4),
            rate=0.01,
            share=TRAINING_FRACTION,
            weight_decay=0.2,
        )

    def refit(self, held_out_fraction: float) -> None:
        self._trainer.refit(
            self._network,
            partial(self._sample_batch, None),
            _compute_masked_loss,
            held_out_fraction,
        )

    def _sample_batch(self, is_held_out: Flags | None) -> MaskedBatch:
        """Return a batch with a random mask.

        Half of the rows also copy gaps from another row, to resemble the real missing pattern.
        """
        trainer, rows, random = self._trainer, self._runner.rows, self._trainer.random
        if rows.series is None:
            indices, donor_indices = random.integers(len(rows), size=(2, self._batch_size))
            hidden = masking.sample_random_mask((self._batch_size, rows.cells.shape[1]), random)
        else:
            indices, donor_indices = (
                trainer.sample_windows(self._indices, 8, _WINDOW_SIZE) for _ in "ab"
            )
            hidden = masking.sample_block_mask((*indices.shape, rows.cells.shape[1]), random)
        hidden[::2] |= np.isnan(rows.cells[donor_indices[::2]]) & (
            random.random(hidden[::2].shape[-1]) < 0.5
        )
        cells, context = self._runner.load_inputs(indices, is_held_out)
        return cells, torch.as_tensor(hidden, device=cells.device), context


def _compute_masked_loss(network: MaskedAutoencoder, batch: MaskedBatch) -> Tensor:
    cells, hidden, context = batch
    hidden = hidden & ~network.columns.mask_unknown_categories(cells).isnan()
    cross_entropy, squared_errors = network.compute_loss_terms(
        network(cells.masked_fill(hidden, torch.nan), context), cells
    )
    return ((cross_entropy + squared_errors) * hidden).sum() / hidden.sum().clamp(min=1)
