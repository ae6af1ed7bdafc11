"""The transfer baseline of both papers: pretrain, then fine-tune."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from meta_exp.algorithms.pretraining import pretraining_loss
from meta_exp.base.ranges import InnerSteps, Positive, QueryNorm
from meta_exp.core.algorithm import GradientBased
from meta_exp.core.episode import Episode
from meta_exp.core.head import find_adapted_head, fix_at_zero, load_only_if_same_size
from meta_exp.rules.sgd import SGD

RATES = (3e-4, 1e-3, 3e-3, 0.01, 0.02, 0.05, 0.1, 0.3, 1.0)


class Finetune(GradientBased):
    """Trains one network on all training tasks, with no inner loop, and adapts it to a new task by SGD.

    A classifier is pretrained through a head for all training classes, and adapts with a new head of zeros.

    Args:
        learner: The network, or a `Learner` that picks which of its weights adapt.
        inner_lr: The rate of fine-tuning. With None, each meta-validation chooses one from 0.0003 to 1, and the
            checkpoint keeps it.
        inner_steps: The steps of fine-tuning.
        test_inner_steps: If given, it replaces `inner_steps` in evaluation.
        n_train_classes: The number of training classes. It is None for regression.

    Examples:
        >>> method = Finetune(MLP((8,), 3), inner_lr=0.1, n_train_classes=64)
        >>> meta_exp.adapt(method, x=torch.randn(3, 8), y=[0, 1, 2])(torch.randn(4, 8)).shape
        torch.Size([4, 3])
    """

    fixed_ways = False
    rule: SGD

    def __init__(
        self,
        learner: nn.Module,
        inner_lr: Positive | None = None,
        inner_steps: InnerSteps = 10,
        test_inner_steps: InnerSteps | None = None,
        n_train_classes: int | None = None,
    ) -> None:
        super().__init__(learner, SGD(inner_lr or 0.01), inner_steps, test_inner_steps, second_order=False)
        self.inner_lr = inner_lr
        self.rule.register_buffer("lr", self.rule.lr, persistent=True)
        self.register_load_state_dict_post_hook(Finetune._prefer_given_rate)
        self.classifier = None if n_train_classes is None else self._new_classifier(n_train_classes)

    def meta_loss(self, episode: Episode, query_norm: QueryNorm = "batch") -> tuple[Tensor, Tensor]:
        head = {} if self.classifier is None else dict(self.classifier.named_parameters(self.head_name))
        return pretraining_loss(lambda x: self.learner(head, x), episode, self.objective, has_classifier=bool(head))

    def tune(self, merit: Callable[[], float]) -> None:
        def merit_of(rate: float) -> float:
            self.rule.lr.fill_(rate)
            return merit()

        if self.inner_lr is None:
            self.rule.lr.fill_(max(RATES, key=merit_of))

    def _new_classifier(self, n_train_classes: int) -> nn.Linear:
        prefix, head = find_adapted_head(self.learner)
        self.head_name = prefix.removesuffix(".")
        fix_at_zero(head)
        classifier = nn.Linear(head.in_features, n_train_classes, bias=head.bias is not None)
        load_only_if_same_size(classifier)
        return classifier

    def _prefer_given_rate(self, *_: Any) -> None:
        if self.inner_lr is not None:
            self.rule.lr.fill_(self.inner_lr)
