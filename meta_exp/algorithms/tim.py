"""Transductive information maximisation (Boudiaf et al., 2020), and α-TIM (Veilleux et al., 2021)."""

import math
from typing import Annotated

import torch
from annotated_types import Gt, Lt
from torch import Tensor, nn

from meta_exp.algorithms.metric import among_present, class_means, squared_distances
from meta_exp.algorithms.simpleshot import SimpleShot
from meta_exp.base.ranges import InnerSteps, Positive
from meta_exp.core.inner_loop import gradient_and_loss
from meta_exp.core.learner import Params

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8  # Adam's
LEAST_PROBABILITY = 1e-12


class TIM(SimpleShot):
    """Starts from SimpleShot's class means w, and moves them to maximise what the queries' answers say of the queries.

    With P(k | x) ∝ exp(−τ/2 |f(x) − w_k|²), Adam minimises CE + H(Y | X) − λ H(Y). CE is the support set's
    cross-entropy. H(Y | X) is the mean entropy of the queries' answers, and H(Y) is the entropy of their mean.

    Args:
        learner: A network that ends in an `nn.Linear`. That head is dropped, and its input is the features.
        n_outputs: The number of classes in an evaluation episode.
        n_train_classes: The number of training classes.
        alpha: If given, both entropies are Tsallis's of this order, which tolerates imbalanced queries better.
        balance: λ, the pull toward equally large classes. With None it is 10, or 1 with `alpha`, as in the papers.
        temperature: τ.
        inner_lr: Adam's rate.
        inner_steps: Adam's steps. The papers take ten times as many, at a tenth of the rate.
        centre: Whether the features are centred, as SimpleShot's are. The papers only scale them to unit length.

    Examples:
        >>> method = TIM(MLP((8,), 3), n_outputs=3, n_train_classes=64, alpha=2.0)
        >>> meta_exp.adapt(method, x=torch.randn(3, 8), y=[0, 1, 2])(torch.randn(4, 8)).shape
        torch.Size([4, 3])
    """

    test_keys = ("alpha", "balance", "temperature", "inner_lr", "inner_steps", "centre")

    def __init__(
        self,
        learner: nn.Module,
        n_outputs: int,
        n_train_classes: int,
        alpha: Annotated[float, Gt(1), Lt(math.inf)] | None = None,
        balance: Positive | None = None,
        temperature: Positive = 15.0,
        inner_lr: Positive = 1e-3,
        inner_steps: InnerSteps = 100,
        centre: bool = False,
    ) -> None:
        super().__init__(learner, n_outputs, n_train_classes, centre)
        self.alpha, self.balance, self.temperature = alpha, balance or (1.0 if alpha else 10.0), temperature
        self.inner_lr, self.inner_steps = inner_lr, inner_steps

    def remember(self, features: Tensor, members: Tensor) -> Params:
        return {"features": self.transform(features), "members": members}

    def compare(self, features: Tensor, memory: Params) -> Tensor:
        support, members, queries = memory["features"], memory["members"], self.transform(features)
        sizes = members.sum(dim=1)

        def scores(x: Tensor, w: Tensor) -> Tensor:
            return among_present(-self.temperature / 2 * squared_distances(x, w), sizes)

        def loss(params: Params) -> Tensor:
            cross_entropy = -(members.T * scores(support, params["w"]).log_softmax(dim=1)).sum() / sizes.sum()
            answers = scores(queries, params["w"]).softmax(dim=1)
            return cross_entropy + self.entropy(answers).mean() - self.balance * self.entropy(answers.mean(dim=0))

        w = class_means(support, members)
        mean = mean_square = torch.zeros_like(w)
        for step in range(1, self.inner_steps + 1):
            gradient = gradient_and_loss(loss, {"w": w}, differentiable=False)[0]["w"]
            mean, mean_square = mean.lerp(gradient, 1 - BETA1), mean_square.lerp(gradient.square(), 1 - BETA2)
            w = w - self.inner_lr / (1 - BETA1**step) * mean / ((mean_square / (1 - BETA2**step)).sqrt() + EPSILON)
        return scores(queries, w)

    def entropy(self, p: Tensor) -> Tensor:
        if self.alpha:
            return (1 - p.pow(self.alpha).sum(dim=-1)) / (self.alpha - 1)
        return -(p * (p + LEAST_PROBABILITY).log()).sum(dim=-1)
