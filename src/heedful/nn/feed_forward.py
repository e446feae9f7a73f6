"""The position-wise feed-forward layer."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn


class SquaredReLU(nn.Module):
    """max(x, 0)^2."""

    def forward(self, x: Tensor) -> Tensor:
        positive = x.relu()
        return positive * positive


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "gelu": nn.GELU,
    "gelu_tanh": partial(nn.GELU, "tanh"),
    "relu": nn.ReLU,
    "silu": nn.SiLU,
    "squared_relu": SquaredReLU,
    "tanh": nn.Tanh,
}


class GatedLinearUnit(nn.Module):
    """activation(x W_gate) * x W_up."""

    def __init__(self, width: int, hidden: int, activation: nn.Module, bias: bool) -> None:
        super().__init__()
        self.gate, self.up = nn.Linear(width, hidden, bias), nn.Linear(width, hidden, bias)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        product: Tensor = self.activation(self.gate(x)) * self.up(x)
        return product


def make_feed_forward(
    width: int,
    hidden: int,
    activation: str,
    *,
    bias: bool = True,
    gated: bool = False,
    outputs: int | None = None,
) -> nn.Module:
    nonlinearity = ACTIVATIONS[activation]()
    if gated:
        return nn.Sequential(
            GatedLinearUnit(width, hidden, nonlinearity, bias),
            nn.Identity(),
            nn.Linear(hidden, outputs or width, bias),
        )
    return nn.Sequential(
        nn.Linear(width, hidden, bias), nonlinearity, nn.Linear(hidden, outputs or width, bias)
    )
