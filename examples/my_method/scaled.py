"""MAML that scales its start by how badly it fits the task, and adds weight decay to the inner loss."""

import torch
from torch import nn

from meta_exp.core.algorithm import GradientBased
from meta_exp.core.objective import task_loss
from meta_exp.rules.sgd import SGD


class ScaledStart(GradientBased):
    def __init__(self, learner: nn.Module, inner_lr: float, decay: float) -> None:
        super().__init__(learner, SGD(inner_lr), inner_steps=2, test_inner_steps=None, second_order=True)
        self.decay = decay
        self.slope = nn.Parameter(torch.zeros(()))  # It is meta-learned, like every parameter of the method.

    def start(self, support):
        params = self.learner.initial_params()
        misfit = task_loss(self.learner(params, support.x), support.y, self.objective)  # a scalar
        scale = 2 * torch.sigmoid(self.slope * misfit.log1p())
        return {name: scale * weight for name, weight in params.items()}

    def support_loss(self, support):
        plain_loss = super().support_loss(support)  # a function from params to a scalar
        return lambda params: plain_loss(params) + self.decay * sum(w.square().sum() for w in params.values())
