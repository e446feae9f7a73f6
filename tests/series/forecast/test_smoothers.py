import pytest
import torch

from heedful.series.forecast.model.smoothers import Smoother, list_smoothers

AHEAD = torch.arange(1, 5)


@pytest.mark.parametrize(
    ("smoother", "expected"),
    [
        (Smoother(1, 0.0), [9, 9, 9, 9]),
        (Smoother(1, 1.0), [4, 4, 4, 4]),
        (Smoother(3, 0.0), [3, 4, 9, 3]),
        (Smoother(3, 1.0), [2, 3, 7, 2]),
        (Smoother(3, 1.0, recency=0.0, persistence=0.5), [3, 3.5, 7.25, 2.125]),
        (Smoother(1, 0.0, trend=1.0), [10.6, 12.2, 13.8, 15.4]),
    ],
)
def test_against_hand_calculations(smoother, expected):
    past = torch.tensor([1.0, 2, 5, 3, 4, 9])
    assert (past @ smoother.build_matrix(6, AHEAD)).tolist() == pytest.approx(expected)


def test_every_smoother_carries_a_constant_on():
    for smoother in list_smoothers((3, 6), 14):
        assert smoother.build_matrix(14, AHEAD).sum(0).tolist() == pytest.approx([1] * 4, abs=1e-5)
