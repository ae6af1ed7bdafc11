"""Learning to learn by gradient descent by gradient descent (Andrychowicz et al., 2016)."""

from torch import Tensor, nn

from meta_exp.core.algorithm import GradientBased
from meta_exp.core.episode import Episode
from meta_exp.ranges import Count, InnerSteps, Positive, QueryNorm
from meta_exp.rules.additive import AdditiveUpdate


class LearnedOptimizer(GradientBased):
    """Learns the update θ_t = θ_{t−1} + g(∇_t), from a random start that stays as it is.

    The meta-loss is the query loss averaged over all steps. ∇_t counts as a constant, and the meta-gradient is cut
    every `truncate_every` steps. The LSTM's output is multiplied by `output_scale`.
    """

    def __init__(
        self,
        learner: nn.Module,
        inner_steps: InnerSteps = 10,
        test_inner_steps: InnerSteps | None = None,
        truncate_every: Count | None = 5,
        hidden_size: Count = 20,
        output_scale: Positive = 0.1,
    ) -> None:
        rule = AdditiveUpdate(hidden_size, output_scale, truncate_every)
        super().__init__(learner, rule, inner_steps, test_inner_steps, second_order=False)
        self.learner.requires_grad_(False)

    def meta_loss(self, episode: Episode, query_norm: QueryNorm = "batch") -> tuple[Tensor, Tensor]:
        losses, prediction = self.losses_by_step(episode, query_norm)
        return losses.mean(), prediction
