"""Pre-training the built-in forecaster through the one training loop."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import torch
from safetensors.torch import save_file

from heedful.engine.device import Hardware
from heedful.engine.training import History, Schedule, train
from heedful.errors import OptionError
from heedful.files import PathLike, write_file_atomically
from heedful.nn.models.builtin_forecaster import BuiltinForecastNetwork
from heedful.nn.models.running_statistics import PATCH_LENGTH
from heedful.series.pretraining.corpus import CorpusFile, CorpusSampler
from heedful.series.pretraining.frequencies import BUCKET_LENGTHS
from heedful.series.pretraining.loss import Batch, compute_loss
from heedful.series.pretraining.synthetic import generate_batch
from heedful.series.pretraining.validation import (
    ValidationTask,
    compute_validation_loss,
    create_validation_task,
)


@dataclass(frozen=True, kw_only=True)
class PretrainingConfig:
    steps: int = 50_000
    """The number of training steps, unless the budget ends first."""
    learning_rate: float = 3e-3
    """The peak learning rate."""
    patches_per_batch: int = 32_768
    """The batch size, in patches of 16 time steps."""
    batches_per_chunk: int = 32
    """The number of batches that are generated at once."""
    real_fraction: float = 0.2
    """The fraction of each batch that comes from the corpus."""
    seed: int = 0
    """The seed of the initial weights and of the generated series."""


def pretrain_network(
    network: BuiltinForecastNetwork,
    training_files: Sequence[CorpusFile],
    validation_tasks: Sequence[ValidationTask],
    config: PretrainingConfig,
    hardware: Hardware,
    seconds: float | None = None,
) -> History:
    """Train `network` in place, and leave it with the weights of the lowest validation loss."""
    schedule = Schedule(
        steps=config.steps,
        seconds=seconds,
        learning_rate=config.learning_rate,
        muon=1.0,
        max_gradient_norm=0.01,  # below nearly every gradient's norm, so all batches count equally
        warmup=0.02,
        averaging=0.02,
        checks=8,
        early_stopping_rounds=8,
    )
    with torch.device(hardware.device):
        sampler = CorpusSampler(training_files) if training_files else None
    buckets = [
        iterate_batches(bucket_index, sampler, config, hardware.device)
        for bucket_index in range(len(BUCKET_LENGTHS))
    ]
    is_gpu = hardware.device.type == "cuda"  # on a CPU, compiling requires a C++ compiler
    return train(
        network.to(hardware.device),
        chain.from_iterable(zip(*buckets, strict=True)),
        torch.compile(compute_loss, dynamic=False) if is_gpu else compute_loss,
        validate=partial(compute_validation_loss, validation_tasks) if validation_tasks else None,
        schedule=schedule,
        hardware=hardware,
        label="Pre-training",
    )


def split_by_source(
    files: Sequence[CorpusFile], validation_sources: Collection[str]
) -> tuple[list[CorpusFile], list[ValidationTask]]:
    """Hold out whole sources, because a source's frequencies are sums of the same series."""
    if unknown_sources := set(validation_sources) - {file.source for file in files}:
        raise OptionError(f"The corpus has no source named {min(unknown_sources)!r}.")
    tasks = [create_validation_task(file) for file in files if file.source in validation_sources]
    training_files = [file for file in files if file.source not in validation_sources]
    return training_files, [task for task in tasks if task.histories]


def iterate_batches(
    bucket_index: int,
    sampler: CorpusSampler | None,
    config: PretrainingConfig,
    device: torch.device,
) -> Iterator[Batch]:
    """Yield shuffled synthetic and real series of the bucket's length plus one target patch.

    Each series is left-padded with fewer than PATCH_LENGTH NaNs, as it is in prediction.
    """
    step_count = BUCKET_LENGTHS[bucket_index] + PATCH_LENGTH
    batch_size = max(1, config.patches_per_batch * PATCH_LENGTH // BUCKET_LENGTHS[bucket_index])
    chunk_size = batch_size * config.batches_per_chunk
    real_count = min(int(chunk_size * config.real_fraction), chunk_size - 1) if sampler else 0
    while True:
        with torch.device(device):
            parts = [generate_batch(chunk_size - real_count, bucket_index, step_count)]
            if sampler and real_count:
                parts.append(sampler.sample_batch(real_count, bucket_index, step_count))
            values, periods = (torch.cat(tensors) for tensors in zip(*parts, strict=True))
            indices = torch.arange(step_count) - torch.randint(0, PATCH_LENGTH, (chunk_size, 1))
            values = values.gather(1, indices.clamp(min=0)).where(indices >= 0, torch.nan)
            permutation = torch.randperm(chunk_size)
        for batch_indices in permutation.split(batch_size):
            yield values[batch_indices], periods[batch_indices]


def save_weights(network: BuiltinForecastNetwork, path: PathLike) -> None:
    """Write the weights in float16, which halves the size of the package."""
    weights = {name: tensor.half().cpu() for name, tensor in network.state_dict().items()}
    with write_file_atomically(path) as temporary_path:
        save_file(weights, temporary_path)
