"""Meta-SGD (Li, Zhou, Chen and Li, 2017)."""

from torch import nn

from meta_exp.base.ranges import InnerSteps, Positive
from meta_exp.core.algorithm import GradientBased, as_learner
from meta_exp.core.head import follow_resized_head
from meta_exp.rules.rates import RatesByWeight


class MetaSGD(GradientBased):
    """MAML with a meta-learned rate for each weight: θ' = θ − α ⊙ ∇L_support(θ).

    Args:
        learner: The network, or a `Learner` that picks which of its weights adapt.
        inner_lr: The first value of every rate.
        inner_steps: The inner steps in meta-training.
        test_inner_steps: The inner steps in evaluation. With None, there are as many as in training.

    Examples:
        >>> method = MetaSGD(MLP((8,), 3), inner_lr=0.1)
        >>> meta_exp.adapt(method, x=torch.randn(3, 8), y=[0, 1, 2])(torch.randn(4, 8)).shape
        torch.Size([4, 3])
    """

    rule: RatesByWeight

    def __init__(
        self,
        learner: nn.Module,
        inner_lr: Positive = 0.4,
        inner_steps: InnerSteps = 1,
        test_inner_steps: InnerSteps | None = None,
    ) -> None:
        learner = as_learner(learner)
        rule = RatesByWeight(learner.initial_params(), inner_lr)
        super().__init__(learner, rule, inner_steps, test_inner_steps, second_order=True)

    def set_ways(self, n_way: int) -> None:
        super().set_ways(n_way)
        follow_resized_head(self.rule.rates, self.learner.initial_params(), n_way)
