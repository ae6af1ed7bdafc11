"""Prototypical networks (Snell, Swersky and Zemel, 2017)."""

from torch import Tensor

from meta_exp.algorithms.metric import MetricBased, class_means, squared_distances
from meta_exp.core.learner import Params


class ProtoNet(MetricBased):
    """A class's score is −|f(x) − c|², where its prototype c is the mean of its support examples' features.

    Args:
        learner: A network that ends in an `nn.Linear`. That head is dropped, and its input is the features.
        n_outputs: The number of classes in an evaluation episode.

    Examples:
        >>> method = ProtoNet(MLP((8,), 3), n_outputs=3)
        >>> meta_exp.adapt(method, x=torch.randn(3, 8), y=[0, 1, 2])(torch.randn(4, 8)).shape
        torch.Size([4, 3])
    """

    favours_large_classes = False

    def remember(self, features: Tensor, members: Tensor) -> Params:
        return {"prototypes": class_means(features, members)}

    def compare(self, features: Tensor, memory: Params) -> Tensor:
        return -squared_distances(features, memory["prototypes"])
