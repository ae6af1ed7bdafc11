"""Meta-Baseline (Chen, Liu, Xu, Darrell and Wang, 2021)."""

import torch
from torch import Tensor, nn

from meta_exp.algorithms.metric import MetricBased, class_means, cosines
from meta_exp.algorithms.transfer import Pretrained
from meta_exp.base.ranges import Fraction, Positive, QueryNorm
from meta_exp.core.episode import Episode
from meta_exp.core.learner import Params


class MetaBaseline(Pretrained):
    """Pretrains a classifier of all training classes, and then trains on tasks with the scores τ cos(f(x), c).

    c is the mean of a class's support features, and τ is learned.

    Args:
        learner: A network that ends in an `nn.Linear`. That head is dropped, and its input is the features.
        n_outputs: The number of classes in an evaluation episode.
        n_train_classes: The number of training classes.
        pretrain_until: The share of training that goes to the classifier. Use 0 for weights that are pretrained
            already. With 1, it is the paper's Classifier-Baseline.
        cosine_scale: The first value of τ.

    Examples:
        >>> method = MetaBaseline(MLP((8,), 3), n_outputs=3, n_train_classes=64)
        >>> meta_exp.adapt(method, x=torch.randn(3, 8), y=[0, 1, 2])(torch.randn(4, 8)).shape
        torch.Size([4, 3])
    """

    favours_large_classes = False

    def __init__(
        self,
        learner: nn.Module,
        n_outputs: int,
        n_train_classes: int,
        pretrain_until: Fraction = 0.7,
        cosine_scale: Positive = 10.0,
    ) -> None:
        super().__init__(learner, n_outputs, n_train_classes)
        self.pretrain_until, self.is_pretraining = pretrain_until, pretrain_until > 0
        self.scale = nn.Parameter(torch.tensor(float(cosine_scale)))

    def anneal(self, progress: float) -> bool:
        self.is_pretraining = progress < self.pretrain_until
        return self.is_pretraining

    def remember(self, features: Tensor, members: Tensor) -> Params:
        return {"means": class_means(features, members)}

    def compare(self, features: Tensor, memory: Params) -> Tensor:
        return self.scale * cosines(features, memory["means"])

    def meta_loss(self, episode: Episode, query_norm: QueryNorm = "batch") -> tuple[Tensor, Tensor]:
        return (Pretrained if self.is_pretraining else MetricBased).meta_loss(self, episode, query_norm)
