"""A metric method that compares a query with each class's mean by their cosine."""

import torch
import torch.nn.functional as F
from torch import nn

from meta_exp.algorithms.metric import MetricBased, class_means


class CosinePrototypes(MetricBased):
    favours_large_classes = False  # A mean doesn't grow with the size of its class.

    def __init__(self, learner: nn.Module, n_outputs: int, scale: float) -> None:
        super().__init__(learner, n_outputs)
        self.scale = nn.Parameter(torch.tensor(float(scale)))

    def remember(self, features, members):
        # features is [examples, n_features]. members is [classes, examples], and 1.0 marks each example's class.
        return {"directions": F.normalize(class_means(features, members), dim=-1)}  # [classes, n_features]

    def compare(self, features, memory):
        # features is [queries, n_features], and memory is what remember returned.
        return self.scale * F.normalize(features, dim=-1) @ memory["directions"].T  # [queries, classes]
