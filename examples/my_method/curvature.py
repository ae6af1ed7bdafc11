"""MAML whose rule multiplies each layer's gradient by a learned matrix, in the manner of Meta-Curvature."""

import torch
from torch import nn

from meta_exp.core.algorithm import GradientBased, as_learner
from meta_exp.core.inner_loop import UpdateRule


class Preconditioned(UpdateRule):
    def __init__(self, params, lr: float) -> None:
        super().__init__()
        self.lr, self.names = lr, list(params)  # nn.ParameterDict would refuse the dots in these names.
        self.matrices = nn.ParameterList(torch.eye(weight.shape[1:].numel()) for weight in params.values())

    def forward(self, params, grads, loss, state, step):
        moved = {}
        for name, matrix in zip(self.names, self.matrices, strict=True):
            direction = grads[name].reshape(-1, len(matrix)) @ matrix  # [outputs, inputs]
            moved[name] = params[name] - self.lr * direction.reshape_as(params[name])
        return moved, state


class Curvature(GradientBased):
    def __init__(self, learner: nn.Module, inner_lr: float, inner_steps: int, test_inner_steps: int | None) -> None:
        learner = as_learner(learner)  # A run passes a Learner, but Python code may pass a plain network.
        rule = Preconditioned(learner.initial_params(), inner_lr)
        super().__init__(learner, rule, inner_steps, test_inner_steps, second_order=True)
