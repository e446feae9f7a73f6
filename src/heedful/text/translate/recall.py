"""A synthetic task that measures long-range memory.

A source is the symbol to recall, followed by a gap of random filler tokens. The target is that
symbol. Fillers and symbols are disjoint, so only the distance makes the task hard.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from heedful.data.ragged import Integers
from heedful.data.text.tokens import SPECIAL, START
from heedful.engine.device import Hardware, use_seed
from heedful.nn import EncoderDecoder, RecurrentEncoderDecoder
from heedful.nn.models.language import SequenceToSequence
from heedful.text.base.sizing import TrainingPlan, make_stack_config
from heedful.text.base.trainer import Batch, Examples, TextTrainer, compute_batch_logits

GAPS = (4, 16, 64, 256)
SYMBOL_COUNT = 16
_VOCABULARY_SIZE, _WIDTH = len(SPECIAL) + 2 * SYMBOL_COUNT, 64
_STEPS, _BATCH_SIZE, _LEARNING_RATE = 400, 16, 0.01
_STACK = make_stack_config(_WIDTH, 1)
NETWORKS: dict[str, Callable[[], SequenceToSequence]] = {
    "Transformer": partial(EncoderDecoder, _VOCABULARY_SIZE, _STACK),
    "LSTM": partial(RecurrentEncoderDecoder, _VOCABULARY_SIZE, _WIDTH),
    "LSTM without attention": partial(
        RecurrentEncoderDecoder, _VOCABULARY_SIZE, _WIDTH, attention=False
    ),
}


def make_recall_examples(gap: int, count: int, seed: int) -> Examples:
    symbols = np.random.default_rng(seed).integers(
        _VOCABULARY_SIZE - SYMBOL_COUNT, _VOCABULARY_SIZE, (count, gap + 1)
    )
    symbols[:, 0] -= SYMBOL_COUNT
    sources = torch.from_numpy(symbols)

    def make_batch(rows: Integers, _: np.random.Generator | None) -> Batch:
        return Batch((sources[rows], torch.full((len(rows), 1), START)), sources[rows, :1])

    return Examples(
        (np.full(count, gap + 1),),
        make_batch,
        np.bincount(symbols[:, 0], minlength=_VOCABULARY_SIZE),
    )


def measure_recall(
    name: str, gap: int, seconds: float | None, hardware: Hardware, seed: int
) -> dict[str, float]:
    """Train the network `name` at one `gap`, and return its test accuracy and step count."""
    with use_seed(seed, hardware.device):
        plan = TrainingPlan(
            config=_STACK,
            steps=_STEPS,
            tokens_per_step=_BATCH_SIZE * (gap + 1),
            rate=_LEARNING_RATE,
        )
        trainer = TextTrainer(NETWORKS[name](), hardware, seed, plan)
        training = make_recall_examples(gap, _STEPS * _BATCH_SIZE, seed)
        steps = trainer.run(training, seconds).best_step
    results = compute_batch_logits(trainer.network, make_recall_examples(gap, 200, seed + 1))
    is_correct = torch.cat([logits.argmax(1) == targets for _, logits, targets in results])
    return {"accuracy": float(is_correct.float().mean()), "steps": steps}


def measure_gradient_decay(seed: int) -> pd.DataFrame:
    """Return the gradient norm of the loss for each source embedding, before training.

    Norms are relative to that of the last token. Linear layers are initialized randomly here,
    because the zero-initialized output projections of training would block the gradient.
    """
    batch, relative_norms = (
        make_recall_examples(GAPS[-1], 32, seed).make_batch(np.arange(32), None),
        {},
    )
    for name, build in NETWORKS.items():
        with use_seed(seed, torch.device("cpu")):
            network = build()
            for layer in network.modules():
                if isinstance(layer, nn.Linear):
                    layer.reset_parameters()
        norms = _compute_source_gradient(network.double(), batch).norm(dim=-1).mean(0).flip(0)
        relative_norms[name] = (norms / norms[0]).numpy()
    return pd.DataFrame(relative_norms, pd.RangeIndex(1, GAPS[-1] + 2, name="distance"))


def _compute_source_gradient(network: SequenceToSequence, batch: Batch) -> Tensor:
    embeddings: list[Tensor] = []
    with network.table.register_forward_hook(lambda _, __, output: embeddings.append(output)):
        logits = network.logits(network(*batch.inputs))
    loss = nn.functional.cross_entropy(logits[:, 0], batch.targets[:, 0])
    return torch.autograd.grad(loss, embeddings[0])[0]
