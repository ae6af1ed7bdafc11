"""Gradient descent with a meta-learned matrix for each axis of a weight."""

import math
from typing import cast

import torch
from torch import Tensor, nn

from meta_exp.base.errors import UsageError
from meta_exp.core.head import spread_over_classes
from meta_exp.core.inner_loop import UpdateRule
from meta_exp.core.learner import Params

LONGEST_AXIS = 16_384  # Its matrix takes 1 GB.


class Curvature(UpdateRule):
    """θ ← θ − α ∇ ×₁ M_o ×₂ M_i ×₃ M_f, for a gradient of shape `[outputs, inputs, places in a kernel]`.

    ×ₙ multiplies along axis n, and every M starts as the identity. A vector, such as a bias, has a factor for each
    number instead.

    Args:
        params: The weights that adapt, by name. Only their names and shapes are used.
        lr: α.

    Examples:
        >>> [tuple(matrix.shape) for matrix in Curvature({"w": torch.ones(8, 4, 3, 3)}, lr=0.1).parameters()]
        [(8, 8), (4, 4), (9, 9)]
    """

    def __init__(self, params: Params, lr: float) -> None:
        super().__init__()
        self.lr, self.names = nn.Buffer(torch.tensor(float(lr)), persistent=False), list(params)
        factors = nn.ModuleList(nn.ParameterList(_identities(*named)) for named in params.items())
        self.factors = cast(list[nn.ParameterList], factors)

    def forward(self, params: Params, grads: Params, loss: Tensor, state: None, step: int) -> tuple[Params, None]:
        by_weight = zip(self.names, self.factors, strict=True)
        return {name: params[name] - self.lr * _transformed(grads[name], own) for name, own in by_weight}, None

    def follow_resized_head(self, params: Params) -> None:
        """Treat every class of a resized head alike.

        The gradient of cross-entropy sums to zero over the classes. So an M_o that holds only the mean of its
        diagonal and the mean of the rest acts as their difference does.
        """
        for factors, weight in zip(self.factors, params.values(), strict=True):
            if weight.dim() == 1 and len(factors[0]) != len(weight):
                factors[0] = spread_over_classes(factors[0], len(weight))
            elif weight.dim() > 1 and (n := len(old := factors[0].detach())) != len(weight):
                difference = (n * old.trace() - old.sum()) / (n * (n - 1))
                factors[0] = nn.Parameter(difference * torch.eye(len(weight)).to(old))


def _identities(name: str, weight: Tensor) -> list[Tensor]:
    if weight.dim() < 2:
        return [torch.ones_like(weight)]
    sizes = [*weight.shape[:2], math.prod(weight.shape[2:])][: weight.dim()]
    if max(sizes) > LONGEST_AXIS:
        raise UsageError(
            f"adapt_layers: Meta-Curvature would need a matrix of {max(sizes):,} rows for {name}, and the limit is "
            f"{LONGEST_AXIS:,}. Leave that weight out, or use a narrower learner."
        )
    return [torch.eye(size).to(weight) for size in sizes]


def _transformed(gradient: Tensor, factors: nn.ParameterList) -> Tensor:
    if gradient.dim() < 2:
        return factors[0] * gradient
    result = gradient
    for matrix in factors:  # Each product moves its axis to the end, so all of them restore the order.
        result = result.reshape(len(matrix), -1).T @ matrix.T
    return result.reshape(gradient.shape)
