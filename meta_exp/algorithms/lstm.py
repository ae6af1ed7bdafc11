"""Optimisation as a model for few-shot learning (Ravi and Larochelle, 2017)."""

from typing import Literal

from torch import nn

from meta_exp.core.algorithm import GradientBased
from meta_exp.core.head import find_adapted_head, fix_at_zero
from meta_exp.errors import UsageError, require_choice
from meta_exp.ranges import Count, InnerSteps
from meta_exp.rules.gated import GatedUpdate


class LSTMMetaLearner(GradientBased):
    """Learns both the start c_0 = θ_0 and the gates of θ_t = f_t ⊙ θ_{t−1} − i_t ⊙ ∇_t.

    `layers=1` is the paper's equations, and `layers=2` the authors' code, with an LSTM of `hidden_size` units
    before the gates. The paper takes ∇_t and L_t as independent of what is meta-learned: `second_order=False`.
    `zero_head` keeps the head's start at zero, where first-order training would let it drift. The other flags switch
    off one of the paper's ingredients each.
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
