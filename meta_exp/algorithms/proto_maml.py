"""Proto-MAML, from the Meta-Dataset paper (Triantafillou et al., 2020)."""

from collections import deque

from torch import Tensor, nn

from meta_exp.algorithms.metric import class_means, class_members
from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import InnerSteps, Positive, QueryNorm
from meta_exp.core.algorithm import Adapted, GradientBased
from meta_exp.core.episode import Episode, Examples
from meta_exp.core.head import find_adapted_head, find_head, fix_at_zero
from meta_exp.core.inner_loop import unroll
from meta_exp.core.learner import Params
from meta_exp.core.objective import Classification, Objective, task_loss
from meta_exp.rules.sgd import SGD


class ProtoMAML(GradientBased):
    """MAML whose head starts as ProtoNet's classifier: W_k = 2 c_k and b_k = −|c_k|², for the prototypes c_k.

    Args:
        learner: A network whose last `nn.Linear` is its head, and has a bias.
        inner_lr: α, the rate of an inner step on the mean support loss.
        inner_steps: The inner steps in meta-training.
        test_inner_steps: The inner steps in evaluation. With None, there are as many as in training.
        second_order: Whether the meta-gradient flows through the inner gradients, which it doesn't in the paper. It
            always flows through the prototypes.

    Examples:
        >>> method = ProtoMAML(MLP((8,), 3), inner_lr=0.01)
        >>> meta_exp.adapt(method, x=torch.randn(3, 8), y=[0, 1, 2])(torch.randn(4, 8)).shape
        torch.Size([4, 3])
    """

    objective: Objective | None = Classification()
    metrics = ("accuracy",)
    fixed_ways = False

    def __init__(
        self,
        learner: nn.Module,
        inner_lr: Positive = 0.01,
        inner_steps: InnerSteps = 1,
        test_inner_steps: InnerSteps | None = None,
        second_order: bool = False,
    ) -> None:
        super().__init__(learner, SGD(inner_lr), inner_steps, test_inner_steps, second_order)
        prefix, head = find_adapted_head(self.learner)
        if f"{prefix}bias" not in self.learner.adapted_names:
            raise UsageError(
                "algorithm: ProtoMAML sets the head's bias for each task. Give the learner's last nn.Linear a bias, "
                "and keep it in adapt_layers."
            )
        fix_at_zero(head)  # The learner's own head is never used.

    def start(self, support: Examples | None = None, n_way: int | None = None) -> Params:
        if support is None:
            return super().start()
        (prefix, head), features = find_head(self.learner), []
        with head.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0].to(head.weight.dtype))):
            self.learner({}, support.x)
        members = class_members(support.y, n_way or head.out_features).to(head.weight.dtype)
        prototypes = class_means(features[0], members)
        return super().start() | {f"{prefix}weight": 2 * prototypes, f"{prefix}bias": -prototypes.square().sum(dim=1)}

    def meta_loss(self, episode: Episode, query_norm: QueryNorm = "batch") -> tuple[Tensor, Tensor]:
        support, query, classes = episode
        start = self.start(support, n_way=len(classes))  # training episodes may be wider
        steps = unroll(start, self.support_loss(support), self.rule, self.n_steps, self.second_order)
        prediction = self.predict(Adapted(deque(steps, maxlen=1).pop(), support), query.x, query_norm)
        return task_loss(prediction, query.y, self.objective), prediction
