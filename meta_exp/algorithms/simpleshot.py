"""SimpleShot (Wang, Chao, Weinberger and van der Maaten, 2019)."""

from collections.abc import Iterable
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from meta_exp.algorithms.metric import class_means, squared_distances
from meta_exp.algorithms.transfer import Pretrained
from meta_exp.core.inputs import Inputs
from meta_exp.core.learner import Params


class SimpleShot(Pretrained):
    """Pretrains a classifier of all training classes, and answers with the nearest class mean.

    Each feature vector is first centred on the mean of the training examples' features, and scaled to unit length.

    Args:
        learner: A network that ends in an `nn.Linear`. That head is dropped, and its input is the features.
        n_outputs: The number of classes in an evaluation episode.
        n_train_classes: The number of training classes.
        centre: Whether the mean is subtracted. True is the paper's CL2N, and false its L2N.

    Examples:
        >>> method = SimpleShot(MLP((8,), 3), n_outputs=3, n_train_classes=64)
        >>> meta_exp.adapt(method, x=torch.randn(3, 8), y=[0, 1, 2])(torch.randn(4, 8)).shape
        torch.Size([4, 3])
    """

    favours_large_classes = False
    test_keys: ClassVar[tuple[str, ...]] = ("centre",)

    def __init__(self, learner: nn.Module, n_outputs: int, n_train_classes: int, centre: bool = True) -> None:
        super().__init__(learner, n_outputs, n_train_classes)
        self.centre = centre
        self.mean = nn.Buffer(torch.zeros(self.n_features))

    def survey(self, batches: Iterable[Inputs]) -> None:
        self.mean.copy_(torch.cat([self.learner({}, x) for x in batches]).mean(dim=0))

    def transform(self, features: Tensor) -> Tensor:
        return F.normalize(features - self.mean if self.centre else features, dim=-1)

    def remember(self, features: Tensor, members: Tensor) -> Params:
        return {"means": class_means(self.transform(features), members)}

    def compare(self, features: Tensor, memory: Params) -> Tensor:
        return -squared_distances(self.transform(features), memory["means"])
