"""Model-agnostic meta-learning (Finn, Abbeel and Levine, 2017)."""

from torch import nn

from meta_exp.core.algorithm import GradientBased
from meta_exp.ranges import InnerSteps, Positive
from meta_exp.rules.sgd import SGD


class MAML(GradientBased):
    """Learns a start θ such that θ' = θ − α ∇L_support(θ), repeated, has a low query loss.

    `inner_lr` is α, on the mean support loss. With `learn_inner_lr` it is only α's first value.
    """

    second_order = True
    has_both_orders = True

    def __init__(
        self,
        learner: nn.Module,
        inner_lr: Positive = 0.4,
        inner_steps: InnerSteps = 1,
        test_inner_steps: InnerSteps | None = None,
        learn_inner_lr: bool = False,
    ) -> None:
        super().__init__(learner, SGD(inner_lr, learn_inner_lr), inner_steps, test_inner_steps, self.second_order)


class FOMAML(MAML):
    """MAML without second derivatives: the meta-gradient is the query gradient at θ'."""

    second_order = False
