"""The trainer for all text networks, which predict their targets with a softmax layer."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heedful.data.ragged import Floats, Integers
from heedful.data.text.sequences import batch_by_length
from heedful.engine.device import Hardware, map_in_parallel
from heedful.engine.training import History, Schedule, train
from heedful.nn import PAD, Dropout
from heedful.nn.models.language import TextNetwork
from heedful.nn.vocabulary import SoftmaxCandidates
from heedful.text.base.sizing import TrainingPlan

_SAMPLED_SOFTMAX_SIZE = 1000  # tokens sampled per step, in addition to the targets
_SCORING_BATCH_TOKENS = 600


class Batch(NamedTuple):
    inputs: tuple[Tensor, ...]
    targets: Tensor  # one per output state, or PAD to ignore that state

    def to(self, device: torch.device) -> Batch:
        return Batch(tuple(part.to(device) for part in self.inputs), self.targets.to(device))


class TrainingBatch(NamedTuple):
    """A batch on the training device.

    The targets are located on the CPU, because boolean indexing on a GPU forces a synchronization.
    """

    inputs: list[Tensor]
    target_shape: torch.Size
    target_indices: Tensor  # indices of the non-PAD entries in the flattened targets
    shortlist: SoftmaxCandidates


@dataclass(frozen=True)
class Examples:
    """A dataset of token sequences.

    `make_batch(rows, generator)` returns the batch for `rows`. Training passes a random generator,
    which enables augmentation.
    """

    lengths: tuple[Integers, ...]  # one array per input sequence (source and target)
    make_batch: Callable[[Integers, np.random.Generator | None], Batch]
    target_counts: Integers  # the frequency of each class as a target
    label_smoothing: float = 0.0

    @property
    def token_count(self) -> int:
        return int(np.sum(self.lengths))


@dataclass
class TextTrainer:
    """Trains one network, in one or more stages."""

    network: TextNetwork
    hardware: Hardware
    seed: int
    plan: TrainingPlan
    epochs: float = field(default=0.0, init=False)
    tokens_seen: int = field(default=0, init=False)

    def run(
        self,
        examples: Examples,
        seconds: float | None,
        validate: Callable[[TextNetwork], float] | None = None,
        label: str | None = None,
    ) -> History:
        def compute_loss(network: TextNetwork, batch: TrainingBatch) -> Tensor:
            states = network(*batch.inputs).flatten(0, len(batch.target_shape) - 1)
            target_states = states.index_select(0, batch.target_indices)
            return network.loss(target_states, batch.shortlist, examples.label_smoothing)

        schedule = Schedule(
            steps=self.plan.steps,
            seconds=seconds,
            min_steps=self.plan.min_steps,
            learning_rate=self.plan.rate,
            weight_decay=0.01 if self.plan.is_fine_tuning else 0.15,
            muon=None if self.plan.is_fine_tuning else 1.0,
            pieces=self._micro_batch_count,
            checks=10,
        )
        return train(
            self.network.to(self.hardware.device),
            self._iterate_batches(examples),
            compute_loss,
            validate=validate,
            schedule=schedule,
            hardware=self.hardware,
            label=label,
        )

    @property
    def _micro_batch_count(self) -> int:
        """2 on a CPU, where two threads share a step. 1 on a GPU, where that is fastest."""
        return 2 if self.hardware.device.type == "cpu" else 1

    def _iterate_batches(self, examples: Examples) -> Iterator[TrainingBatch]:
        generator = np.random.default_rng(self.seed)
        batch_tokens = self.plan.tokens_per_step // self._micro_batch_count

        def move_to_device(tensor: Tensor) -> Tensor:
            return tensor.to(self.hardware.device, non_blocking=self.hardware.device.type == "cuda")

        sampling_probabilities = (
            np.ones(len(examples.target_counts))
            if self.plan.is_fine_tuning
            else compute_sampling_probabilities(examples.target_counts)
        )
        while True:
            for layer in self.network.modules():
                if isinstance(layer, Dropout):
                    layer.rate = compute_dropout_rate(self.epochs)
            batches = batch_by_length(examples.lengths, batch_tokens, generator)
            for rows in batches:
                batch = examples.make_batch(rows, generator)
                target_indices = (batch.targets.flatten() != PAD).nonzero()[:, 0]
                candidates = sample_softmax_candidates(
                    batch.targets.take(target_indices), sampling_probabilities, generator
                )
                self.epochs += 1 / len(batches)
                self.tokens_seen += sum(int(lengths[rows].sum()) for lengths in examples.lengths)
                yield TrainingBatch(
                    inputs=list(map(move_to_device, batch.inputs)),
                    target_shape=batch.targets.shape,
                    target_indices=move_to_device(target_indices),
                    shortlist=SoftmaxCandidates(*map(move_to_device, candidates)),
                )


def initialize_output_bias(network: TextNetwork, examples: Examples) -> None:
    """Set the bias of the output layer to the log frequencies of the targets."""
    counts = torch.from_numpy(examples.target_counts) + 0.1
    network.softmax.bias.data.copy_((counts / counts.sum()).log())


def compute_dropout_rate(epochs: float) -> float:
    """Return a dropout rate that grows with `epochs`, as only repeated text overfits."""
    return round(min(0.3, 0.05 * math.log2(max(epochs / 1.5, 1))), 2)


def compute_sampling_probabilities(counts: Integers) -> Floats:
    """Return each token's probability of inclusion in the sampled softmax.

    It grows with the token's count, up to 1.
    """
    probabilities: Floats = (counts + 0.05) ** 0.6
    for _ in range(20):
        probabilities = np.minimum(1, probabilities * _SAMPLED_SOFTMAX_SIZE / probabilities.sum())
    return probabilities


def sample_softmax_candidates(
    targets: Tensor, probabilities: Floats, generator: np.random.Generator
) -> SoftmaxCandidates:
    """Sample the candidate tokens for the softmax of one step, including all `targets`."""
    inclusion_probabilities = torch.from_numpy(probabilities).float().index_fill(0, targets, 1)
    is_sampled = torch.from_numpy(generator.random(len(probabilities))) < inclusion_probabilities
    return SoftmaxCandidates(
        is_sampled.nonzero()[:, 0],
        inclusion_probabilities[is_sampled],
        is_sampled.cumsum(0)[targets] - 1,
    )


def compute_states(network: TextNetwork, examples: Examples) -> tuple[Tensor, Tensor]:
    """Return the states (answers, width) that the softmax layer reads, and the right answers."""
    batches = _map_batches(network, examples, lambda states, _: states)
    _, states, answers = zip(*batches, strict=True)
    return torch.cat(states), torch.cat(answers)


def compute_batch_logits(
    network: TextNetwork, examples: Examples
) -> list[tuple[Integers, Tensor, Tensor]]:
    """Return the row indices, logits (targets, classes) and targets of each batch."""
    return _map_batches(network, examples, lambda states, _: network.logits(states))


def compute_target_losses(network: TextNetwork, examples: Examples) -> Tensor:
    """Return the cross-entropy of each target, over the whole vocabulary."""
    batches = _map_batches(network, examples, partial(_compute_cross_entropy, network))
    return torch.cat([batch_losses for _, batch_losses, _ in batches])


def compute_example_losses(network: TextNetwork, examples: Examples) -> Floats:
    """Return the sum of the cross-entropies of each example's targets."""
    sums = np.zeros(len(examples.lengths[0]))
    for rows, batch_losses, _ in _map_batches(
        network, examples, partial(_compute_cross_entropy, network)
    ):
        counts = (examples.make_batch(rows, None).targets != PAD).sum(1)
        np.add.at(sums, rows.repeat(counts), batch_losses.cpu())
    return sums


def _compute_cross_entropy(network: TextNetwork, states: Tensor, targets: Tensor) -> Tensor:
    return nn.functional.cross_entropy(network.logits(states), targets, reduction="none")


def _map_batches(
    network: TextNetwork, examples: Examples, transform: Callable[[Tensor, Tensor], Tensor]
) -> list[tuple[Integers, Tensor, Tensor]]:
    """Return the row indices, `transform(logits, targets)` and targets of each batch.

    On a CPU, the batches run in parallel and are small enough to stay in the cache.
    """
    device = network.table.weight.device

    @torch.no_grad()
    def run_batch(rows: Integers) -> tuple[Integers, Tensor, Tensor]:
        batch = examples.make_batch(rows, None).to(device)
        has_target = batch.targets != PAD
        answers = batch.targets[has_target]
        return rows, transform(network(*batch.inputs)[has_target], answers), answers

    batch_tokens = _SCORING_BATCH_TOKENS * (1 if device.type == "cpu" else 16)
    return map_in_parallel(run_batch, batch_by_length(examples.lengths, batch_tokens), device)
