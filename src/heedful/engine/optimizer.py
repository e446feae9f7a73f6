"""The optimiser: AdamW, optionally with Muon for hidden matrices."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from heedful.engine.device import WorkerPool
from heedful.engine.muon import Muon, find_hidden_matrices


class _AdamState(NamedTuple):
    weight: Tensor
    mean: Tensor  # of its gradients
    square: Tensor
    steps: Tensor


class Optimiser:
    """AdamW with weight decay on matrices only.

    If `muon` is set, hidden matrices use Muon instead, at that multiple of the learning rate.
    """

    def __init__(
        self,
        model: nn.Module,
        weight_decay: float,
        muon: float | None,
        workers: WorkerPool,
        precision: torch.dtype,
    ) -> None:
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        hidden = [matrix for matrix in find_hidden_matrices(model) if muon and matrix.requires_grad]
        self._decay, self._muon_share = weight_decay, muon or 0.0
        self._muon, muon_weight_ids = (
            Muon(hidden, weight_decay, workers, precision),
            set(map(id, hidden)),
        )
        self._moments = [
            _AdamState(
                weight, torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(())
            )
            for weight in self._weights
            if id(weight) not in muon_weight_ids
        ]

    def sum_gradients(self, gradients: Sequence[Sequence[Tensor | None]]) -> None:
        """Set each weight's gradient to its sum over the micro-batches of a step."""
        for weight, *parts in zip(self._weights, *gradients, strict=True):
            defined = [part for part in parts if part is not None]
            # A copy, as autograd may share one tensor among weights, or lay it out otherwise.
            weight.grad = torch.empty_like(weight).copy_(defined[0]) if defined else None
            for part in defined[1:]:
                weight.grad += part

    def update_weights(self, learning_rate: float, max_gradient_norm: float) -> Tensor:
        """Clip the gradients and update the weights. Return the norm before clipping."""
        norm = nn.utils.clip_grad_norm_(self._weights, max_gradient_norm, foreach=True)
        for is_matrix in (True, False):
            self._apply_adamw(
                [state for state in self._moments if (state.weight.ndim > 1) == is_matrix],
                learning_rate,
            )
        self._muon.step(learning_rate * self._muon_share)
        return norm

    def get_state(self) -> dict[str, Tensor]:
        """Return the state tensors without copying, so that writing into them restores
        the state.
        """
        adam = (tensor for state in self._moments for tensor in state[1:])
        return {f"adam {index}": tensor for index, tensor in enumerate(adam)} | {
            f"muon {index}": tensor for index, tensor in self._muon.momenta.items()
        }

    @torch.no_grad()
    def _apply_adamw(self, group: list[_AdamState], learning_rate: float) -> None:
        """Apply PyTorch's functional AdamW. Its class takes over a second to import a compiler."""
        if not (group := [state for state in group if state.weight.grad is not None]):
            return
        weights, means, squares, steps = map(list, zip(*group, strict=True))
        adamw(
            *(weights, [weight.grad for weight in weights], means, squares, [], steps),
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.98,
            lr=learning_rate,
            weight_decay=self._decay if weights[0].ndim > 1 else 0.0,
            eps=1e-8,
            maximize=False,
        )
