"""Adam as an inner rule."""

import torch
from torch import Tensor, nn

from meta_exp.core.inner_loop import UpdateRule
from meta_exp.core.learner import Params

BETA2, EPSILON = 0.999, 1e-8


class Adam(UpdateRule):
    """θ ← θ − α ∇ / (√v̂ + ε): Adam with β1 = 0, as Reptile uses it. The state is v, the mean square of ∇."""

    def __init__(self, lr: float) -> None:
        super().__init__()
        self.lr = nn.Buffer(torch.tensor(float(lr)), persistent=False)

    def initial_state(self, params: Params) -> Params:
        return {name: torch.zeros_like(weight) for name, weight in params.items()}

    def forward(self, params: Params, grads: Params, loss: Tensor, state: Params, step: int) -> tuple[Params, Params]:
        squares = {name: BETA2 * state[name] + (1 - BETA2) * grads[name].square() for name in params}
        correction = 1 - BETA2 ** (step + 1)
        scales = {name: (square / correction).sqrt() + EPSILON for name, square in squares.items()}
        return {name: weight - self.lr * grads[name] / scales[name] for name, weight in params.items()}, squares
