"""ANIL, "almost no inner loop" (Raghu, Raghu, Bengio and Vinyals, 2020)."""

import torch.nn.functional as F
from torch import Tensor, nn

from meta_exp.algorithms.maml import MAML
from meta_exp.core.algorithm import Adapted
from meta_exp.core.episode import Examples
from meta_exp.core.head import find_adapted_head, resize_head, take_head
from meta_exp.core.inner_loop import LossFunction
from meta_exp.core.learner import Params
from meta_exp.core.objective import task_loss
from meta_exp.ranges import InnerSteps, Positive, QueryNorm


class ANIL(MAML):
    """MAML whose inner loop moves only the head. The body is meta-learned, and reads the support set once."""

    def __init__(
        self,
        learner: nn.Module,
        inner_lr: Positive = 0.1,
        inner_steps: InnerSteps = 5,
        test_inner_steps: InnerSteps | None = None,
        learn_inner_lr: bool = False,
    ) -> None:
        super().__init__(learner, inner_lr, inner_steps, test_inner_steps, learn_inner_lr)
        find_adapted_head(self.learner)
        self.head = take_head(self.learner)

    def start(self) -> Params:
        return dict(self.head.named_parameters())

    def support_loss(self, support: Examples) -> LossFunction:
        features = self.learner({}, support.x)
        return lambda head: task_loss(F.linear(features, **head), support.y)

    def predict(self, adapted: Adapted, x: Tensor, query_norm: QueryNorm = "batch") -> Tensor:
        return F.linear(self.learner({}, x, adapted.statistics_of(query_norm)), **adapted.params)

    def set_ways(self, n_way: int) -> None:
        resize_head(self.head, n_way)
