"""A restricted Boltzmann machine with binary, Gaussian and categorical visible units.

    energy(v, h) = precision . v^2 / 2 - visible . v - hidden . h - v W h

A visible vector has its binary units first, then the Gaussian ones, then each category's one-hot
units. The precision is 0 for all but the Gaussian units. A missing unit is NaN.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from heedful.nn.columns import ColumnChannels
from heedful.nn.noise_table import NoiseTable

MIN_VARIANCE = 0.01


class VisibleUnits(nn.Module):
    """The number and layout of the binary, Gaussian and categorical visible units."""

    def __init__(self, binary: int, gaussian: int, categories: Sequence[int]) -> None:
        super().__init__()
        self.sizes = [binary, gaussian, sum(categories)]
        self.gaussian, self.count = slice(binary, binary + gaussian), sum(self.sizes)
        levels = [range(count) for count in categories]
        self.groups = ColumnChannels(levels, [False] * len(levels)) if levels else None


@dataclass(frozen=True)
class EnergyFunction:
    units: VisibleUnits
    weights: Tensor  # (visible units, hidden units)
    visible: Tensor
    hidden: Tensor
    precision: Tensor  # of the Gaussian units

    def hidden_logits(self, v: Tensor) -> Tensor:
        return torch.addmm(self.hidden, v, self.weights)

    def free_energy(self, v: Tensor) -> Tensor:
        """Minus the log of the sum of exp(-energy) over all hidden states."""
        visible_energy = (v[:, self.units.gaussian] ** 2 * self.precision).sum(
            1
        ) / 2 - v @ self.visible
        return visible_energy - nn.functional.softplus(self.hidden_logits(v)).sum(
            1, dtype=visible_energy.dtype
        )

    def visible_means(self, h: Tensor) -> Tensor:
        binary, gaussian, categories = self._compute_preactivations(h)
        probabilities = (
            self.units.groups.log_softmax(categories).exp() if self.units.groups else categories
        )
        return torch.cat([binary.sigmoid(), gaussian / self.precision, probabilities], 1)

    def sample_hidden(self, v: Tensor, noise_source: NoiseTable) -> Tensor:
        logits = self.hidden_logits(v)
        return logits.gt_(noise_source.logistic(logits))

    def sample_visible(self, h: Tensor, noise_source: NoiseTable) -> Tensor:
        binary, gaussian, categories = self._compute_preactivations(h)
        binary = binary.gt_(noise_source.logistic(binary))
        if binary.shape[1] == self.units.count:
            return binary
        gaussian = (
            gaussian + noise_source.normal(gaussian) * self.precision.sqrt()
        ) / self.precision
        if groups := self.units.groups:
            selected = groups.argmax_per_column(categories + noise_source.gumbel(categories))
            categories = torch.zeros_like(categories).scatter_(1, selected, 1)
        return torch.cat([binary, gaussian, categories], 1)

    def gibbs(
        self, v: Tensor, steps: int, noise_source: NoiseTable, fixed: Tensor | None = None
    ) -> Tensor:
        """Run `steps` steps of block Gibbs sampling from `v`. Units in `fixed` are clamped."""
        for _ in range(steps):
            samples = self.sample_visible(self.sample_hidden(v, noise_source), noise_source)
            v = samples if fixed is None else v.where(fixed, samples)
        return v

    def interpolate_to(self, other: EnergyFunction, fraction: float) -> EnergyFunction:
        names = ("weights", "visible", "hidden", "precision")
        return replace(
            self, **{n: getattr(self, n).lerp(getattr(other, n), fraction) for n in names}
        )

    def compute_base_log_partition(self) -> Tensor:
        """Return the log partition function, assuming zero weights (independent units)."""
        binary, gaussian, categories = self.visible.split(self.units.sizes)
        total = nn.functional.softplus(torch.cat([binary, self.hidden])).sum()
        total += (gaussian**2 / self.precision + (2 * math.pi / self.precision).log()).sum() / 2
        groups = self.units.groups
        return total + (groups.sum_per_column(categories.exp()).log().sum() if groups else 0)

    def _compute_preactivations(self, h: Tensor) -> Sequence[Tensor]:
        return torch.addmm(self.visible, h, self.weights.T).split_with_sizes(self.units.sizes, 1)


class BoltzmannMachine(nn.Module):
    """An RBM with centred visible and hidden units.

    With centring, a change of the weights does not change the mean pre-activations.
    """

    centre: Tensor
    alone: Tensor

    def __init__(self, units: VisibleUnits, hidden_units: int) -> None:
        super().__init__()
        self.units = units
        # The centring offset of the hidden units. Sparse units learn better pixel features.
        self.usually_on = 0.3 if any(units.sizes[1:]) else 0.1
        self.weights = nn.Parameter(torch.randn(units.count, hidden_units) * 0.02)
        self.visible = nn.Parameter(torch.zeros(units.count))
        self.hidden = nn.Parameter(torch.full((hidden_units,), self.usually_on).logit())
        self.log_variance = nn.Parameter(torch.zeros(units.sizes[1]))
        self.register_buffer("centre", torch.zeros(units.count))
        self.register_buffer("alone", torch.zeros(units.count))

    @torch.no_grad()
    def initialize(self, v: Tensor) -> None:
        """Initialize as independent units fitted to `v`. Gaussian units must be standardized."""
        means = (v.nansum(0) + 0.05) / (v.isfinite().sum(0) + 0.1)
        binary, gaussian, categories = means.split(self.units.sizes)
        self.centre.copy_(torch.cat([binary, 0 * gaussian, categories]))
        self.alone.copy_(torch.cat([binary.logit(), 0 * gaussian, categories.log()]))
        self.visible.copy_(self.alone)

    def forward(self, dtype: torch.dtype = torch.float32) -> EnergyFunction:
        """Return the energy function. A Gaussian unit's mean is bias + W h at any variance."""
        precision = 1 / (self.log_variance.exp() + MIN_VARIANCE)
        weights, visible = self.weights.to(dtype), self.visible.to(dtype)
        if len(precision):
            scales = nn.functional.pad(precision, self.units.sizes[::2], value=1).to(dtype)
            weights, visible = weights * scales[:, None], visible * scales
        hidden = self.hidden.to(dtype) - self.centre.to(dtype) @ weights
        return EnergyFunction(
            self.units,
            weights,
            visible - self.usually_on * weights.sum(1),
            hidden,
            precision.to(dtype),
        )

    def get_independent_energy(self) -> EnergyFunction:
        weights, hidden = torch.zeros_like(self.weights), torch.zeros_like(self.hidden)
        return EnergyFunction(
            self.units, weights, self.alone, hidden, torch.ones_like(self.log_variance)
        )

    def compute_contrastive_loss(
        self, v: Tensor, chains: Tensor | None, steps: int, noise_source: NoiseTable
    ) -> tuple[Tensor, Tensor]:
        """Return the contrastive divergence loss, and the final states of the chains.

        The chains start from `v`, unless persistent `chains` are passed. Missing units of `v` are
        sampled first.
        """
        energy = self(v.dtype)
        with torch.no_grad():
            if v.sum().isnan():
                v = energy.gibbs(
                    v.where(is_known := ~v.isnan(), self.centre.to(v.dtype)),
                    3,
                    noise_source,
                    is_known,
                )
            chains = energy.gibbs(v if chains is None else chains, steps, noise_source)
        data_energy, model_energy = energy.free_energy(torch.cat([v, chains])).float().split(len(v))
        return data_energy.mean() - model_energy.mean(), chains

    @torch.no_grad()
    def anneal(
        self, v: Tensor, steps: int, noise_source: NoiseTable, reverse: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Run annealed importance sampling from the independent model to this one.

        Return each chain's estimate of the log partition function, and its last state. In the
        forward direction, `v` only sets the number of chains, and the estimates tend to be too low.
        With `reverse`, the chains start from `v`, and the estimates tend to be too high.
        """
        base, target = self.get_independent_energy(), self()
        betas = torch.linspace(*((1, 0) if reverse else (0, 1)), steps + 1).tolist()
        energy = target if reverse else base
        v = v if reverse else base.gibbs(v, 1, noise_source)
        increments = v.new_empty(len(v), steps)  # one float32 reduction; MPS has no float64
        for step, beta in enumerate(betas[1:]):
            v = energy.gibbs(v, 1, noise_source) if reverse else v
            previous_energy, energy = energy.free_energy(v), base.interpolate_to(target, beta)
            increments[:, step] = previous_energy - energy.free_energy(v)
            v = v if reverse else energy.gibbs(v, 1, noise_source)
        log_weights = increments.sum(1)
        return base.compute_base_log_partition() + (-log_weights if reverse else log_weights), v
