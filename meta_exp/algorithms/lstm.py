"""Optimisation as a model for few-shot learning (Ravi and Larochelle, 2017)."""

from typing import Literal

from torch import nn

from meta_exp.base.errors import UsageError, require_choice
from meta_exp.base.ranges import Count, InnerSteps
from meta_exp.core.algorithm import GradientBased
from meta_exp.core.head import find_adapted_head, fix_at_zero
from meta_exp.rules.gated import GatedUpdate


class LSTMMetaLearner(GradientBased):
    """Learns both the start c_0 = θ_0 and the gates of θ_t = f_t ⊙ θ_{t−1} − i_t ⊙ ∇_t.

    Args:
        learner: The network, or a `Learner` that picks which of its weights adapt.
        inner_steps: The inner steps in meta-training.
        test_inner_steps: The inner steps in evaluation. With None, there are as many as in training.
        layers: 1 is the paper's equations. 2 is the authors' code, which has an LSTM before the gates.
        hidden_size: The units of that LSTM, 20 by default.
        second_order: Whether the meta-gradient flows through ∇_t and L_t. In the paper it doesn't.
        preprocess: Whether ∇_t and L_t each enter as a logarithm and a sign.
        learn_start: Whether θ_0 is meta-learned.
        bias_init: Whether the gates start at i ≈ 0.01 and f ≈ 0.99, which is slow SGD.
        forget_gate: Whether there is a forget gate. Without one, f is 1.
        zero_head: Keeps the head's start at zero, where first-order training would let it drift.

    Examples:
        >>> method = LSTMMetaLearner(MLP((8,), 3), inner_steps=5, layers=1)
        >>> meta_exp.adapt(method, x=torch.randn(3, 8), y=[0, 1, 2])(torch.randn(4, 8)).shape
        torch.Size([4, 3])
    """

    def __init__(
        self,
        learner: nn.Module,
        inner_steps: InnerSteps = 12,
        test_inner_steps: InnerSteps | None = None,
        layers: Literal[1, 2] = 2,
        hidden_size: Count | None = None,
        second_order: bool = False,
        preprocess: bool = True,
        learn_start: bool = True,
        bias_init: bool = True,
        forget_gate: bool = True,
        zero_head: bool = False,
    ) -> None:
        require_choice("layers", layers, 1, 2)
        if layers == 1 and hidden_size is not None:
            raise UsageError("algorithm.hidden_size: the gates-only form has no hidden units. Use layers=2.")
        rule = GatedUpdate(layers, hidden_size or 20, preprocess, bias_init, forget_gate)
        super().__init__(learner, rule, inner_steps, test_inner_steps, second_order)
        if not learn_start:
            self.learner.requires_grad_(False)
        if zero_head:
            fix_at_zero(find_adapted_head(self.learner)[1])
