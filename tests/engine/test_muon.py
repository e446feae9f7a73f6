import itertools

import pytest
import torch

from heedful.engine.device import choose_hardware
from heedful.engine.muon import orthogonalise
from heedful.engine.training import Schedule, train


@pytest.mark.parametrize("shape", [(3, 16, 48), (3, 48, 16)])
def test_updates_point_as_the_svd_says(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    in_their_basis = left.mT @ orthogonalise(matrices) @ right.mT
    values = in_their_basis.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(in_their_basis, values.diag_embed(), atol=1e-3, rtol=0)
    assert 0.4 < values.min() <= values.max() < 1.6


def fitted(batches, pieces):
    model = torch.nn.Linear(4, 4)
    for weight in model.parameters():
        torch.nn.init.zeros_(weight)
    train(
        model,
        itertools.cycle(batches),
        lambda model, x: (model(x) - x.flip(1)).square().mean(),
        schedule=Schedule(steps=150, learning_rate=0.1, muon=1, pieces=pieces, weight_decay=0),
        hardware=choose_hardware("cpu"),
    )
    return model.weight.detach()


def test_learns_and_two_pieces_make_one_batch():
    x = torch.randn(32, 4, generator=torch.Generator().manual_seed(0))
    whole = fitted([x], 1)
    torch.testing.assert_close(whole, torch.eye(4).flip(1), atol=0.03, rtol=0)
    # The first half lacks two columns, so both have to count.
    x[:16, :2] = x[16:, 2:] = 0
    torch.testing.assert_close(fitted(x.chunk(2), 2), whole, atol=0.05, rtol=0)
