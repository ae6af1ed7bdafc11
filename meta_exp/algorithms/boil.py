"""BOIL, "body only update in inner loop" (Oh, Yoo, Kim and Yun, 2021)."""

from torch import nn

from meta_exp.algorithms.maml import MAML
from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import InnerSteps, Positive
from meta_exp.core.head import find_head


class BOIL(MAML):
    """MAML whose inner loop moves only the body, so that each class's features move to its row of a fixed head.

    The head is still meta-learned. One that arrives as zeros would pass no gradient on, and gets orthonormal rows.

    Args:
        learner: A network whose last `nn.Linear` is its head.
        inner_lr: α, the rate of an inner step on the mean support loss.
        inner_steps: The inner steps in meta-training.
        test_inner_steps: The inner steps in evaluation. With None, there are as many as in training.

    Examples:
        >>> method = BOIL(MLP((8,), 3), inner_lr=0.5)
        >>> meta_exp.adapt(method, x=torch.randn(3, 8), y=[0, 1, 2])(torch.randn(4, 8)).shape
        torch.Size([4, 3])
    """

    def __init__(
        self,
        learner: nn.Module,
        inner_lr: Positive = 0.5,
        inner_steps: InnerSteps = 1,
        test_inner_steps: InnerSteps | None = None,
    ) -> None:
        super().__init__(learner, inner_lr, inner_steps, test_inner_steps)
        prefix, head = find_head(self.learner)
        self.learner.adapted_names = [name for name in self.learner.adapted_names if not name.startswith(prefix)]
        if not self.learner.adapted_names:
            raise UsageError("adapt_layers: BOIL adapts only the learner's body, and none of that is named. Use ['*'].")
        if not head.weight.any():
            nn.init.orthogonal_(head.weight)

    def set_ways(self, n_way: int) -> None:
        head = find_head(self.learner)[1]
        if n_way > head.out_features:
            raise UsageError(
                f"BOIL's head never adapts, and has rows for {head.out_features} classes, but these tasks have "
                f"{n_way}. Train it with n_way={n_way}."
            )
        if n_way < head.out_features:
            for name, weight in list(head.named_parameters()):
                setattr(head, name, nn.Parameter(weight[:n_way].detach().clone(), weight.requires_grad))
            head.out_features = n_way
