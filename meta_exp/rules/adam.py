"""Adam as an inner rule."""

import torch
from torch import Tensor, nn

from meta_exp.core.inner_loop import UpdateRule
from meta_exp.core.learner import Params

BETA2, EPSILON = 0.999, 1e-8

Roots = list[Tensor]  # √v for each weight, and last √(1 − β2^t), which corrects them for their start at zero


class Adam(UpdateRule):
    """θ ← θ − α ∇ / (√v̂ + ε): Adam with β1 = 0, as Reptile uses it. v is the running mean square of ∇.

    Every task starts from `roots`, which Reptile moves as it does the weights. They are roots, so that no outer step
    can make v negative.
    """

    def __init__(self, params: Params, lr: float) -> None:
        super().__init__()
        self.lr = nn.Buffer(torch.tensor(float(lr)), persistent=False)
        self.roots = nn.ParameterList(torch.zeros_like(like) for like in (*params.values(), self.lr))

    def initial_state(self, params: Params) -> Roots:
        return list(self.roots)

    def forward(self, params: Params, grads: Params, loss: Tensor, state: Roots, step: int) -> tuple[Params, Roots]:
        squares: list[Tensor | float] = [*(grads[name].square() for name in params), 1.0]
        state = [(BETA2 * old.square() + (1 - BETA2) * new).sqrt() for old, new in zip(state, squares, strict=True)]
        *roots, correction = state
        scales = {name: root / correction + EPSILON for name, root in zip(params, roots, strict=True)}
        return {name: weight - self.lr * grads[name] / scales[name] for name, weight in params.items()}, state
