"""Learning to learn by gradient descent by gradient descent (Andrychowicz et al., 2016)."""

from torch import Tensor, nn

from meta_exp.base.ranges import Count, InnerSteps, Positive, QueryNorm
from meta_exp.core.algorithm import GradientBased
from meta_exp.core.episode import Episode
from meta_exp.rules.additive import AdditiveUpdate


class LearnedOptimizer(GradientBased):
    """Learns the update θ_t = θ_{t−1} + g(∇_t), from a random start that stays as it is.

    g is an LSTM that all coordinates share. The meta-loss is the query loss averaged over all steps, and ∇_t counts as
    a constant.

    Args:
        learner: The network, or a `Learner` that picks which of its weights adapt.
        inner_steps: The inner steps in meta-training.
        test_inner_steps: The inner steps in evaluation. With None, there are as many as in training.
        truncate_every: Backpropagation through the steps is cut after this many of them. With None, it isn't cut.
        hidden_size: The units in each of the LSTM's two layers.
        output_scale: A factor on the LSTM's output.

    Examples:
        >>> method = LearnedOptimizer(MLP((8,), 3), inner_steps=5)
        >>> meta_exp.adapt(method, x=torch.randn(3, 8), y=[0, 1, 2])(torch.randn(4, 8)).shape
        torch.Size([4, 3])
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
