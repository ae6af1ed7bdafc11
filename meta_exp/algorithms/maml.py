"""Model-agnostic meta-learning (Finn, Abbeel and Levine, 2017)."""

from torch import nn

from meta_exp.base.ranges import InnerSteps, Positive
from meta_exp.core.algorithm import GradientBased
from meta_exp.core.head import find_adapted_head, fix_at_zero
from meta_exp.rules.sgd import SGD


class MAML(GradientBased):
    """Learns a start θ such that θ' = θ − α ∇L_support(θ), repeated, has a low query loss.

    Args:
        learner: The network, or a `Learner` that picks which of its weights adapt.
        inner_lr: α, the rate of an inner step on the mean support loss.
        inner_steps: The inner steps in meta-training.
        test_inner_steps: The inner steps in evaluation. With None, there are as many as in training.
        learn_inner_lr: Whether α is meta-learned, starting from `inner_lr`.

    Examples:
        >>> method = MAML(MLP((1,), 1), inner_lr=0.01, inner_steps=1, test_inner_steps=10)
        >>> network = meta_exp.adapt(method, x=torch.randn(10, 1), y=torch.randn(10, 1))
        >>> network(torch.randn(4, 1)).shape
        torch.Size([4, 1])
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
    """MAML without second derivatives: the meta-gradient is the query gradient at θ'.

    Args:
        learner: The network, or a `Learner` that picks which of its weights adapt.
        inner_lr: α, the rate of an inner step on the mean support loss.
        inner_steps: The inner steps in meta-training.
        test_inner_steps: The inner steps in evaluation. With None, there are as many as in training.
        learn_inner_lr: Whether α is meta-learned, starting from `inner_lr`.
        zero_head: Keeps the head's start at zero. First-order training otherwise lets it drift, which costs most
            when there are many classes.

    Examples:
        >>> method = FOMAML(MLP((8,), 3), inner_lr=0.2)
        >>> meta_exp.adapt(method, x=torch.randn(3, 8), y=[0, 1, 2])(torch.randn(4, 8)).shape
        torch.Size([4, 3])
    """

    second_order = False

    def __init__(
        self,
        learner: nn.Module,
        inner_lr: Positive = 0.4,
        inner_steps: InnerSteps = 1,
        test_inner_steps: InnerSteps | None = None,
        learn_inner_lr: bool = False,
        zero_head: bool = False,
    ) -> None:
        super().__init__(learner, inner_lr, inner_steps, test_inner_steps, learn_inner_lr)
        if zero_head:
            fix_at_zero(find_adapted_head(self.learner)[1])
