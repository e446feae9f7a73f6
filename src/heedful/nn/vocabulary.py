"""A token embedding that is tied to the output layer, with a sampled softmax loss."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

PAD = -1  # the padding token id


class SoftmaxCandidates(NamedTuple):
    """The tokens that sampled softmax scores: the targets, and sampled negatives."""

    tokens: Tensor  # (listed,)
    probabilities: Tensor  # (listed,), the probability that each was included
    answers: Tensor  # (answers,), indices into `tokens`


class TokenTable(nn.Module):
    """An embedding, tied to the softmax layer."""

    def __init__(self, tokens: int, width: int, scale: float | None = None) -> None:
        super().__init__()
        self.scale = scale or width**0.5 / 2
        self.weight = nn.Parameter(torch.randn(tokens, width) / (2 * width**0.5))
        self.bias = nn.Parameter(torch.zeros(tokens))
        self.product: nn.Module | None = None  # a faster output layer, for inference only

    def forward(self, tokens: Tensor) -> Tensor:
        """(...) to (..., width)."""
        vectors: Tensor = nn.functional.embedding(tokens.clamp(min=0), self.weight) * self.scale
        return vectors

    def logits(self, states: Tensor) -> Tensor:
        """(..., width) to (..., tokens)."""
        if self.product:
            return cast(Tensor, self.product(states))
        return nn.functional.linear(states, self.weight, self.bias).float()

    def loss(self, states: Tensor, shortlist: SoftmaxCandidates, smoothing: float = 0.0) -> Tensor:
        """Return the mean sampled softmax cross-entropy of `states` (answers, width).

        Each candidate token has the importance weight 1 / its probability.
        """
        tokens, probabilities, answers = shortlist
        weight, bias = self.weight.index_select(0, tokens), self.bias[tokens] - probabilities.log()
        smoothing_weights = nn.functional.normalize(1 / probabilities, p=1, dim=0)
        cross_entropy: Callable[..., Tensor] = _CrossEntropy.apply
        return cross_entropy(states, weight, bias, answers, smoothing_weights, smoothing)


class _CrossEntropy(torch.autograd.Function):
    """Fused cross-entropy, which computes the logit gradient softmax - target directly.

    Autograd would make eight passes over the logits. The target distribution gives `smoothing` to
    `smoothing_weights` and the rest to the answer. The returned loss is not smoothed.
    """

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        weight: Tensor,
        bias: Tensor,
        answers: Tensor,
        smoothing_weights: Tensor,
        smoothing: float,
    ) -> Tensor:
        logit_gradients = nn.functional.linear(states, weight, bias).float().softmax(-1)
        target_indices = torch.arange(len(answers), device=answers.device), answers
        loss = -logit_gradients[target_indices].clamp(min=1e-30).log().mean()
        logit_gradients[target_indices] -= 1 - smoothing
        logit_gradients -= smoothing * smoothing_weights
        ctx.save_for_backward(
            logit_gradients @ weight, logit_gradients.T @ states, logit_gradients.sum(0)
        )
        return loss

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        scale = output_gradient / len(ctx.saved_tensors[0])
        return *(gradient * scale for gradient in ctx.saved_tensors), None, None, None
