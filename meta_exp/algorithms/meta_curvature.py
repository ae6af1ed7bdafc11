"""Meta-Curvature (Park and Oliva, 2019)."""

from torch import nn

from meta_exp.base.ranges import InnerSteps, Positive
from meta_exp.core.algorithm import GradientBased, as_learner
from meta_exp.rules.curvature import Curvature


class MetaCurvature(GradientBased):
    """MAML that multiplies each layer's gradient by meta-learned matrices: θ' = θ − α (M_o ⊗ M_i ⊗ M_f) ∇L_support(θ).

    Args:
        learner: The network, or a `Learner` that picks which of its weights adapt.
        inner_lr: α, the rate of an inner step on the mean support loss.
        inner_steps: The inner steps in meta-training.
        test_inner_steps: The inner steps in evaluation. With None, there are as many as in training.

    Examples:
        >>> method = MetaCurvature(MLP((8,), 3), inner_lr=0.1)
        >>> meta_exp.adapt(method, x=torch.randn(3, 8), y=[0, 1, 2])(torch.randn(4, 8)).shape
        torch.Size([4, 3])
    """

    rule: Curvature

    def __init__(
        self,
        learner: nn.Module,
        inner_lr: Positive = 0.4,
        inner_steps: InnerSteps = 1,
        test_inner_steps: InnerSteps | None = None,
    ) -> None:
        learner = as_learner(learner)
        rule = Curvature(learner.initial_params(), inner_lr)
        super().__init__(learner, rule, inner_steps, test_inner_steps, second_order=True)

    def set_ways(self, n_way: int) -> None:
        super().set_ways(n_way)
        self.rule.follow_resized_head(self.learner.initial_params())
