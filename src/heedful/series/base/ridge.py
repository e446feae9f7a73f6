"""Ridge regression for several penalties, in the primal or dual form, whichever is smaller."""

from collections.abc import Callable

import torch
from torch import Tensor


def prepare_ridge(features: Tensor, targets: Tensor) -> Callable[[float], Tensor]:
    """Return a function from a penalty to the weights, for (rows, features) and (rows, targets)."""
    is_dual = features.shape[0] < features.shape[1]
    gram = (features @ features.T if is_dual else features.T @ features).double()
    moments = (targets if is_dual else features.T @ targets).double()

    def solve(penalty: float) -> Tensor:
        penalised = gram.clone()
        penalised.diagonal().add_(penalty)
        solution: Tensor = torch.linalg.solve(penalised, moments).to(features.dtype)
        return features.T @ solution if is_dual else solution

    return solve
