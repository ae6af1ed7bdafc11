"""MAML with momentum in its inner loop."""

import torch
from torch import nn

from meta_exp.core.algorithm import GradientBased
from meta_exp.core.inner_loop import UpdateRule


class Momentum(UpdateRule):
    """v ← μ v + ∇, then θ ← θ − α v."""

    def __init__(self, lr: float, momentum: float) -> None:
        super().__init__()
        self.lr, self.momentum = lr, momentum

    def initial_state(self, params):
        return {name: torch.zeros_like(weight) for name, weight in params.items()}

    def forward(self, params, grads, loss, state, step):
        velocity = {name: self.momentum * state[name] + grads[name] for name in params}
        return {name: weight - self.lr * velocity[name] for name, weight in params.items()}, velocity


class MomentumMAML(GradientBased):
    def __init__(
        self, learner: nn.Module, inner_lr: float, momentum: float, inner_steps: int, test_inner_steps: int | None
    ) -> None:
        super().__init__(learner, Momentum(inner_lr, momentum), inner_steps, test_inner_steps, second_order=True)
