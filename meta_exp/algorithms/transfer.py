"""What the methods share that train an ordinary classifier, and then use only its features."""

from torch import Tensor, nn

from meta_exp.algorithms.metric import MetricBased
from meta_exp.algorithms.pretraining import pretraining_loss
from meta_exp.base.ranges import QueryNorm
from meta_exp.core.episode import Episode
from meta_exp.core.head import load_only_if_same_size


class Pretrained(MetricBased):
    """A metric method whose features are those of a classifier of all training classes. It trains on no task."""

    def __init__(self, learner: nn.Module, n_outputs: int, n_train_classes: int) -> None:
        super().__init__(learner, n_outputs)
        self.classifier = nn.Linear(self.n_features, n_train_classes)
        load_only_if_same_size(self.classifier)

    def meta_loss(self, episode: Episode, query_norm: QueryNorm = "batch") -> tuple[Tensor, Tensor]:
        return pretraining_loss(lambda x: self.classifier(self.learner({}, x)), episode, self.objective)
