"""Reptile (Nichol, Achiam and Schulman, 2018)."""

import math
from collections import deque
from itertools import cycle
from typing import Literal

import torch
from torch import Tensor, nn

from meta_exp.base.errors import require_choice
from meta_exp.base.ranges import Count, InnerSteps, Positive, QueryNorm
from meta_exp.core.algorithm import Adapted, GradientBased, as_learner
from meta_exp.core.episode import Episode, Examples
from meta_exp.core.head import find_head, follow_resized_head
from meta_exp.core.inner_loop import LossFunction, unroll_with_state
from meta_exp.core.objective import infer_objective, task_loss
from meta_exp.rules.adam import Adam
from meta_exp.rules.sgd import SGD


class Reptile(GradientBased):
    """Trains on a task, then moves the start towards the result: θ ← θ + ε (θ' − θ).

    That is SGD at rate ε on ½ |θ − θ'|² with θ' held constant, so ε is `meta_lr` under `optimizer=sgd`. The queries
    play no part in the update.

    The inner Adam's state is moved like the weights. If it started afresh for each task, Adam would follow little but
    the gradient's sign in so few steps, and meta-training would stall.

    Args:
        learner: The network, or a `Learner` that picks which of its weights adapt.
        inner_lr: The rate of the inner optimiser.
        inner_steps: The inner steps in meta-training.
        test_inner_steps: The inner steps in evaluation. With None, there are as many as in training.
        inner_optimizer: Adam with β1 = 0, or plain SGD.
        inner_batch_size: The most support examples in one inner step, which always sees one of each class. With None,
            each step sees the whole support set.

    Examples:
        >>> method = Reptile(MLP((8,), 3), inner_steps=5)
        >>> module = MetaLearner(method, optimizer=partial(torch.optim.SGD, lr=1.0), schedule="linear")
    """

    test_keys = ("inner_lr", "test_inner_steps", "inner_optimizer", "inner_batch_size")

    def __init__(
        self,
        learner: nn.Module,
        inner_lr: Positive = 1e-3,
        inner_steps: InnerSteps = 5,
        test_inner_steps: InnerSteps | None = None,
        inner_optimizer: Literal["adam", "sgd"] = "adam",
        inner_batch_size: Count | None = 10,
    ) -> None:
        require_choice("inner_optimizer", inner_optimizer, "adam", "sgd")
        learner = as_learner(learner)
        rule = Adam(learner.initial_params(), inner_lr) if inner_optimizer == "adam" else SGD(inner_lr)
        super().__init__(learner, rule, inner_steps, test_inner_steps, second_order=False)
        self.inner_batch_size = inner_batch_size

    def support_loss(self, support: Examples) -> LossFunction:
        # Examples come in label order, and at random within a class, so every n-th makes a balanced random batch.
        n = math.ceil(len(support.y) / (self.inner_batch_size or len(support.y)))
        if n > 1 and (n_way := self._count_classes(support.y)):
            n = min(n, max(1, len(support.y) // n_way))  # no more than the shots
        batches = cycle(support.select(slice(first, None, n)) for first in range(n))

        def loss_on_next_batch(params: dict[str, Tensor]) -> Tensor:
            x, y = next(batches)
            return task_loss(self.learner(params, x), y, self.objective)

        return loss_on_next_batch

    def meta_loss(self, episode: Episode, query_norm: QueryNorm = "batch") -> tuple[Tensor, Tensor]:
        start = self.start(episode.support)
        with torch.no_grad():
            steps = unroll_with_state(start, self.support_loss(episode.support), self.rule, self.n_steps, False)
            params, state = deque(steps, maxlen=1).pop()
            prediction = self.predict(Adapted(params, episode.support), episode.query.x, query_norm)
        before, after = [*start.values(), *(self.rule.initial_state(start) or ())], [*params.values(), *(state or ())]
        squares = [(old - new).square().sum() for old, new in zip(before, after, strict=True)]
        return torch.stack(squares).sum() / 2, prediction

    def set_ways(self, n_way: int) -> None:
        super().set_ways(n_way)
        if isinstance(self.rule, Adam):
            follow_resized_head(self.rule.roots, self.learner.initial_params(), n_way)

    def _count_classes(self, y: Tensor) -> int | None:
        """None unless each example belongs to one class."""
        if y.dim() > 1 or y.is_floating_point():
            return None
        n_outputs = find_head(self.learner)[1].out_features
        return n_outputs if (self.objective or infer_objective(y, (len(y), n_outputs))).has_classes else None
