"""Against sums over every state of a tiny model: 2 binary units, 1 Gaussian and 1 category of 3."""

from itertools import product

import pytest
import torch

from heedful.nn.models.rbm import BoltzmannMachine, VisibleUnits
from heedful.nn.noise_table import NoiseTable

STEP = 0.05
GRID = torch.arange(-9, 9, STEP).tolist()
STATES = torch.tensor(
    [[a, b, x, *hot] for a, b, x, hot in product((0, 1), (0, 1), GRID, torch.eye(3).tolist())]
)
HIDDEN = torch.tensor(list(product((0.0, 1.0), repeat=3)))


@pytest.fixture(scope="module")
def machine():
    torch.manual_seed(0)
    machine = BoltzmannMachine(VisibleUnits(2, 1, [3]), 3)
    machine.initialize(STATES[::97])
    for weight in machine.parameters():
        weight.data.normal_(0, 0.8)
    return machine


def joint(machine):
    """Log weights (states, hidden states), straight from the energy's definition."""
    energy = machine()
    own = STATES @ energy.visible - STATES[:, 2] ** 2 * energy.precision / 2
    return own[:, None] + HIDDEN @ energy.hidden + STATES @ energy.weights @ HIDDEN.T


def chances(machine):
    return joint(machine).logsumexp(1).softmax(0).detach()


def from_model(machine, count):
    return STATES[
        torch.multinomial(chances(machine), count, True, generator=torch.Generator().manual_seed(0))
    ]


@torch.no_grad()
def test_free_energy_and_both_conditionals(machine):
    energy, weights = machine(), joint(machine)
    torch.testing.assert_close(-energy.free_energy(STATES), weights.logsumexp(1))
    torch.testing.assert_close(energy.hidden_logits(STATES).sigmoid(), weights.softmax(1) @ HIDDEN)
    torch.testing.assert_close(
        energy.visible_means(HIDDEN), weights.softmax(0).T @ STATES, atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("held", [False, True])
@torch.no_grad()
def test_the_sampler_has_the_models_moments(machine, held):
    start, fixed = STATES[-1].expand(20_000, -1), torch.tensor([held, *[False] * 5])
    drawn = machine().gibbs(start, 60, NoiseTable(0), fixed)
    exact = chances(machine) * (STATES[:, 0] >= held)
    moments = STATES.T @ (STATES * exact[:, None]) / exact.sum()
    torch.testing.assert_close(drawn.T @ drawn / len(drawn), moments, atol=0.03, rtol=0.03)


@pytest.mark.parametrize("missing", [False, True])
def test_the_gradient_is_that_of_the_likelihood(machine, missing):
    row, weights = torch.tensor([1, 0, 0.5, 0, 1, 0]), joint(machine).logsumexp(1)
    known = torch.tensor([True, not missing, *[True] * 4])
    matching = ((STATES - row).abs() < 0.01)[:, known].all(1)
    exact = torch.autograd.grad(
        weights.logsumexp(0) - weights[matching].logsumexp(0), machine.parameters()
    )
    data = row.where(known, torch.nan).expand(40_000, -1)
    loss, _ = machine.compute_contrastive_loss(data, from_model(machine, 40_000), 1, NoiseTable(0))
    for ours, theirs in zip(torch.autograd.grad(loss, machine.parameters()), exact, strict=True):
        torch.testing.assert_close(ours, theirs, atol=0.04, rtol=0.04)


@pytest.mark.parametrize("reverse", [False, True])
def test_annealing_finds_the_partition_function(machine, reverse):
    exact = (joint(machine).exp().sum() * STEP).log().item()
    estimates, _ = machine.anneal(from_model(machine, 300), 300, NoiseTable(0), reverse)
    assert estimates.mean().item() == pytest.approx(exact, abs=0.05)
    assert abs(machine.get_independent_energy().compute_base_log_partition() - exact) > 0.3
