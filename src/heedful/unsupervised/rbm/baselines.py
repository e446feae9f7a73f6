"""A mixture model of an RBM's visible units, as the baseline for its log-likelihood.

Within a component, discrete units are independent and Gaussian units have a full covariance.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from heedful.nn.models.rbm import MIN_VARIANCE, VisibleUnits

MIXTURE = "a mixture model"
_COMPONENT_COUNTS, _EM_ITERATIONS = (1, 4, 16), 12
_MAX_GAUSSIAN_UNITS = 64  # for several components, whose covariances cost the cube of this
_MIN_ROWS_PER_COMPONENT = 10
_PRIOR_COUNT = 0.5  # rows' worth of the overall means in each component


class _Mixture(NamedTuple):
    log_weights: Tensor  # (component_count,)
    means: Tensor  # (component_count, visible units)
    covariances: Tensor  # (component_count, Gaussian units, Gaussian units)


def score_mixture(units: VisibleUnits, training: Tensor, test: Tensor) -> Tensor:
    """Return the log-likelihood of each row of `test`. A fifth of `training` selects the size."""
    training, test = training.cpu().float(), test.cpu().float()
    is_validation = torch.arange(len(training)) >= 0.8 * len(training)
    is_narrow = units.sizes[1] <= _MAX_GAUSSIAN_UNITS
    max_count = len(training) // _MIN_ROWS_PER_COMPONENT if is_narrow else 1

    def score(component_count: int, fitted: Tensor, scored: Tensor) -> Tensor:
        mixture = _fit_mixture(units, fitted, component_count)
        return _compute_log_joint(units, mixture, scored).logsumexp(1)

    best = max(
        (count for count in _COMPONENT_COUNTS if count <= max(max_count, 1)),
        key=lambda count: score(count, training[~is_validation], training[is_validation]).sum(),
    )
    return score(best, training, test)


def _fit_mixture(units: VisibleUnits, v: Tensor, component_count: int) -> _Mixture:
    seeds = v[torch.linspace(0, len(v) - 1, component_count).long()]
    responsibilities = torch.eye(component_count)[torch.cdist(v, seeds).argmin(1)]
    overall, identity = v.mean(0), torch.eye(units.sizes[1])
    for _ in range(_EM_ITERATIONS if component_count > 1 else 1):
        counts = responsibilities.sum(0)[:, None] + _PRIOR_COUNT
        means = (responsibilities.T @ v + _PRIOR_COUNT * overall) / counts
        centred = v[:, units.gaussian] - means[:, None, units.gaussian]
        scatter = (centred.mT * responsibilities.T[:, None]) @ centred + _PRIOR_COUNT * identity
        covariances = scatter / counts[..., None] + MIN_VARIANCE * identity
        mixture = _Mixture((counts[:, 0] / counts.sum()).log(), means, covariances)
        responsibilities = _compute_log_joint(units, mixture, v).softmax(1)
    return mixture


def _compute_log_joint(units: VisibleUnits, mixture: _Mixture, v: Tensor) -> Tensor:
    """Return (row_count, component_count) of log P(row, component)."""
    binary, gaussian, categories = v.split(units.sizes, 1)
    on, centres, frequencies = mixture.means.split(units.sizes, 1)
    on, frequencies = on.clamp(1e-4, 1 - 1e-4), frequencies.clamp(min=1e-4)
    total: Tensor = mixture.log_weights + binary @ on.log().T + (1 - binary) @ (1 - on).log().T
    total.add_(categories @ frequencies.log().T)
    if units.sizes[1]:
        factors = torch.linalg.cholesky(mixture.covariances)
        whitened = torch.linalg.solve_triangular(
            factors, (gaussian - centres[:, None]).mT, upper=False
        )
        log_scales = (factors.diagonal(dim1=1, dim2=2) * math.sqrt(2 * math.pi)).log().sum(1)
        total.sub_(whitened.square().sum(1).T / 2 + log_scales)
    return total
