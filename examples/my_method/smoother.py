"""A regression method that corrects the network by its errors on nearby support points."""

import torch
from torch import nn

from meta_exp.core.algorithm import Adapted, Algorithm


class ResidualSmoother(Algorithm):
    metrics = ("mse",)  # It can't classify.

    def __init__(self, learner: nn.Module) -> None:
        super().__init__(learner)
        self.log_sharpness = nn.Parameter(torch.zeros(()))

    def iterates(self, support):
        outputs = self.learner({}, support.x)  # [examples, outputs]
        yield Adapted({"residuals": support.y.reshape(outputs.shape) - outputs}, support)

    def predict(self, adapted, x, query_norm="batch"):
        gaps = x.flatten(1)[:, None] - adapted.support.x.flatten(1)  # [queries, examples, inputs]
        nearness = (-self.log_sharpness.exp() * gaps.square().sum(dim=-1)).softmax(dim=1)  # [queries, examples]
        outputs = self.learner({}, x, adapted.statistics_of(query_norm))  # The third argument is for batch norm.
        return outputs + nearness @ adapted.params["residuals"]  # [queries, outputs]
