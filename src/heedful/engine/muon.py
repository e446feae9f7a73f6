"""The Muon optimiser: momentum with approximately orthogonalised matrix updates.

`torch.optim.Muon` processes one matrix at a time in bfloat16. On a CPU that emulates bfloat16, that
takes longer than the model's forward and backward pass. This implementation processes stacked
matrices in the model's compute dtype.
"""

from collections import defaultdict
from functools import partial

import torch
from torch import Tensor, nn

from heedful.engine.device import WorkerPool

_MOMENTUM = 0.9
# Polynomials a x + b x^3 + c x^5 that together take singular values to about 1, from The Polar
# Express (Amsel and others, 2025), shrunk a little so that rounding cannot make them diverge.
_POLYNOMIALS = (
    (8.205, -22.909, 16.476),
    (4.066, -2.862, 0.519),
    (3.910, -2.824, 0.526),
    (3.285, -2.416, 0.486),
)


def find_hidden_matrices(model: nn.Module) -> list[Tensor]:
    """Return the weights that Muon applies to, which exclude embeddings, biases and norms."""
    layer_types = nn.Linear | nn.LSTM | nn.Conv2d
    layers = [layer for layer in model.modules() if isinstance(layer, layer_types)]
    return [weight for layer in layers for weight in layer.parameters() if weight.ndim > 1]


class Muon:
    """Muon with updates scaled to the size of AdamW's, so that both use similar learning rates."""

    def __init__(
        self,
        matrices: list[Tensor],
        weight_decay: float,
        workers: WorkerPool,
        precision: torch.dtype = torch.float32,
    ) -> None:
        groups = defaultdict(list)
        for index, matrix in enumerate(matrices):
            groups[matrix.shape, index % workers.count].append(index)
        self._groups: list[tuple[list[Tensor], Tensor]] = []
        self.momenta: dict[int, Tensor] = {}  # by matrix index, as views of the stacks
        for indices in groups.values():
            group = [matrices[index] for index in indices]
            self._groups.append((group, momentum := torch.stack(group).detach().zero_()))
            self.momenta |= dict(zip(indices, momentum, strict=True))
        self._weight_decay, self._workers, self._precision = weight_decay, workers, precision

    def step(self, learning_rate: float) -> None:
        self._workers.map(partial(self._update_group, learning_rate), self._groups)

    @torch.no_grad()
    def _update_group(self, learning_rate: float, group: tuple[list[Tensor], Tensor]) -> None:
        matrices, momentum = group
        gradients = torch.stack([matrix.grad for matrix in matrices])  # type: ignore[misc]
        momentum.lerp_(gradients, 1 - _MOMENTUM)
        updates = orthogonalise(gradients.lerp_(momentum, _MOMENTUM).flatten(2).to(self._precision))
        step_size = 0.2 * learning_rate * max(updates.shape[1:]) ** 0.5
        for matrix, update in zip(matrices, updates, strict=True):
            matrix.mul_(1 - learning_rate * self._weight_decay).sub_(
                update.view_as(matrix), alpha=step_size
            )


def orthogonalise(matrices: Tensor) -> Tensor:
    """Return approximately U V^T for each U S V^T in (matrices, rows, columns)."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x: Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-9)
    for a, b, c in _POLYNOMIALS:
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x
