"""MAML++, from "How to train your MAML" (Antoniou, Edwards and Storkey, 2019)."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Fraction, InnerSteps, Positive, QueryNorm
from meta_exp.core.algorithm import GradientBased, as_learner
from meta_exp.core.episode import Episode
from meta_exp.rules.rates import RatesByStep


class MAMLPlusPlus(GradientBased):
    """MAML with rates by layer and step, norm parameters by step, and the meta-loss Σ_t v_t L_query(θ_t).

    The paper's cosine schedule belongs to the outer loop.

    Args:
        learner: The network, or a `Learner` that picks which of its weights adapt.
        inner_lr: The first value of every rate.
        inner_steps: The inner steps in meta-training.
        test_inner_steps: The inner steps in evaluation. With None, there are as many as in training.
        multi_step_until: The share of training over which the v_t go from equal to weighting only the last step.
        first_order_until: The share of training for which second derivatives are dropped.

    Examples:
        >>> method = MAMLPlusPlus(MLP((8,), 3), inner_steps=3)
        >>> meta_exp.adapt(method, x=torch.randn(3, 8), y=[0, 1, 2])(torch.randn(4, 8)).shape
        torch.Size([4, 3])
    """

    def __init__(
        self,
        learner: nn.Module,
        inner_lr: Positive = 0.1,
        inner_steps: InnerSteps = 3,
        test_inner_steps: InnerSteps | None = None,
        multi_step_until: Fraction = 0.1,
        first_order_until: Fraction = 0.33,
    ) -> None:
        learner = as_learner(learner)
        rule = RatesByStep(learner.initial_params(), inner_lr, inner_steps, replaced=_norm_weights(learner.module))
        if not rule.names:
            raise UsageError("adapt_layers: MAML++ doesn't adapt norm layers, and nothing else is left. Add a layer.")
        super().__init__(learner, rule, inner_steps, test_inner_steps, second_order=True)
        self.multi_step_until, self.first_order_until = multi_step_until, first_order_until
        self.spread = nn.Buffer(torch.zeros(()), persistent=False)  # the share of v that all steps have equally
        self.anneal(0.0)

    def anneal(self, progress: float) -> tuple[bool, bool]:
        self.second_order = progress >= self.first_order_until
        self.multi_step = progress < self.multi_step_until
        self.spread.fill_(1 - progress / self.multi_step_until if self.multi_step else 0)
        return self.second_order, self.multi_step

    def meta_loss(self, episode: Episode, query_norm: QueryNorm = "batch") -> tuple[Tensor, Tensor]:
        if not self.multi_step:
            return super().meta_loss(episode, query_norm)
        losses, prediction = self.losses_by_step(episode, query_norm)
        return self.spread * losses.mean() + (1 - self.spread) * losses[-1], prediction


def _norm_weights(module: nn.Module) -> set[str]:
    return {
        name
        for prefix, layer in module.named_modules()
        if isinstance(layer, _NormBase | nn.GroupNorm | nn.LayerNorm | nn.RMSNorm)
        for name, _ in layer.named_parameters(prefix)
    }
