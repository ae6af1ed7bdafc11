"""What a user might write: objectives, a source of padded token sequences, a network for it, and a method."""

import torch
import torch.nn.functional as F
from torch import nn

from meta_exp import Classification, Episode, Examples, Objective, TaskSource
from meta_exp.algorithms import MAML
from meta_exp.core.head import find_head
from meta_exp.data import Sinusoid


class Huber(Objective):
    """Its score is the share of predictions within `delta`, so the score rises where the loss falls."""

    name, higher_is_better = "close", True

    def __init__(self, delta):
        self.delta = delta

    def loss(self, prediction, target):
        return F.huber_loss(prediction, target, delta=self.delta)

    def score(self, prediction, target):
        return ((prediction - target).abs() < self.delta).float().mean()


class ErrorRate(Classification):
    name, higher_is_better = "error", False

    def score(self, prediction, target):
        return 1 - super().score(prediction, target)


class RobustSinusoid(Sinusoid):
    objective = Huber(0.5)


class Sentences(TaskSource):
    """Word w is of class `task[w % n_way]`. A sentence has its first word's class, or a tag for each word."""

    objective = Classification()

    def __init__(self, tagged=False):
        self.tagged = tagged

    def sample(self, split, shape, n_tasks, generator):
        task = torch.rand(n_tasks, shape.n_way, generator=generator).argsort()

        def examples(n):
            y = torch.arange(shape.n_way).repeat_interleave(n).expand(n_tasks, -1)
            ids = torch.randint(2 * shape.n_way, (*y.shape, 4), generator=generator)
            ids[..., 0] = task.gather(1, y)
            mask = torch.arange(4) <= torch.randint(4, (*y.shape, 1), generator=generator)
            tags = task.argsort().gather(1, ids.flatten(1) % shape.n_way).view_as(ids).where(mask, -100)
            return Examples({"ids": ids, "mask": mask}, tags if self.tagged else y)

        return Episode(examples(shape.k_shot), examples(shape.n_query), task)


class Reader(nn.Module):
    def __init__(self, n_outputs, tagged=False):
        super().__init__()
        self.embedding, self.head, self.tagged = nn.Embedding(10, 4), nn.Linear(4, n_outputs), tagged

    def forward(self, x):
        words = self.embedding(x["ids"]).tanh() * x["mask"][..., None]
        return self.head(words if self.tagged else words.sum(dim=1))


class PrototypeStart(MAML):
    """MAML whose head starts as the classifier of ProtoNet."""

    def start(self, support):
        prefix, head = find_head(self.learner)
        identity = torch.eye(head.in_features).to(head.weight)
        features = self.learner({f"{prefix}weight": identity, f"{prefix}bias": 0 * identity[0]}, support.x)
        members = (torch.arange(head.out_features)[:, None] == support.y).to(features.dtype)
        prototypes = members @ features / members.sum(dim=1, keepdim=True)
        start = {f"{prefix}weight": 2 * prototypes, f"{prefix}bias": -prototypes.square().sum(dim=1)}
        return super().start(support) | start
