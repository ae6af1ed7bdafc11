"""ANIL, "almost no inner loop" (Raghu, Raghu, Bengio and Vinyals, 2020)."""

import torch.nn.functional as F
from torch import Tensor, nn

from meta_exp.algorithms.maml import MAML
from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import InnerSteps, Positive, QueryNorm
from meta_exp.core.algorithm import Adapted
from meta_exp.core.episode import Episode, Examples
from meta_exp.core.head import find_adapted_head, fix_at_zero, resize_head, take_head
from meta_exp.core.inner_loop import LossFunction, unroll
from meta_exp.core.inputs import Inputs
from meta_exp.core.learner import Params
from meta_exp.core.objective import infer_objective, task_loss


class ANIL(MAML):
    """MAML whose inner loop moves only the head. The body is meta-learned, and reads the support set once.

    Args:
        learner: A network whose last `nn.Linear` is its head.
        inner_lr: α, the rate of an inner step on the mean support loss.
        inner_steps: The inner steps in meta-training.
        test_inner_steps: The inner steps in evaluation. With None, there are as many as in training.
        learn_inner_lr: Whether α is meta-learned, starting from `inner_lr`.
        zero_head: Whether every task starts from a head of zeros. No class is then special, so training episodes may
            have more classes than those of the test.

    Examples:
        >>> method = ANIL(MLP((8,), 3), zero_head=True)
        >>> meta_exp.adapt(method, x=torch.randn(3, 8), y=[0, 1, 2])(torch.randn(4, 8)).shape
        torch.Size([4, 3])
    """

    def __init__(
        self,
        learner: nn.Module,
        inner_lr: Positive = 0.1,
        inner_steps: InnerSteps = 5,
        test_inner_steps: InnerSteps | None = None,
        learn_inner_lr: bool = False,
        zero_head: bool = False,
    ) -> None:
        super().__init__(learner, inner_lr, inner_steps, test_inner_steps, learn_inner_lr)
        prefix, head = find_adapted_head(self.learner)
        if head.bias is not None and f"{prefix}bias" not in self.learner.adapted_names:
            raise UsageError("adapt_layers: ANIL adapts the whole head. Leave the key out, or use algorithm=maml.")
        self.head = take_head(self.learner)
        self.zero_head, self.fixed_ways = zero_head, not zero_head
        if zero_head:
            fix_at_zero(self.head)

    def start(self, support: Examples | None = None) -> Params:
        return dict(self.head.named_parameters())

    def support_loss(self, support: Examples) -> LossFunction:
        features = self.learner({}, support.x)
        return lambda head: task_loss(F.linear(features, **head), support.y, self.objective)

    def predict(self, adapted: Adapted, x: Inputs, query_norm: QueryNorm = "batch") -> Tensor:
        return F.linear(self.learner({}, x, adapted.statistics_of(query_norm)), **adapted.params)

    def meta_loss(self, episode: Episode, query_norm: QueryNorm = "batch") -> tuple[Tensor, Tensor]:
        if not self.zero_head:
            return super().meta_loss(episode, query_norm)
        support, query, classes = episode
        objective = self.objective or infer_objective(query.y, (*query.y.shape, self.head.out_features))
        n_outputs = len(classes) if objective.has_classes else self.head.out_features
        zeros = {name: rows.new_zeros(n_outputs, *rows.shape[1:]) for name, rows in self.start(support).items()}
        *_, head = unroll(zeros, self.support_loss(support), self.rule, self.n_steps, self.second_order)
        prediction = self.predict(Adapted(head, support), query.x, query_norm)
        return task_loss(prediction, query.y, self.objective), prediction

    def set_ways(self, n_way: int) -> None:
        resize_head(self.head, n_way)
