"""The nearest-neighbour baseline of Ravi and Larochelle (2017)."""

from torch import Tensor

from meta_exp.algorithms.metric import among_present, cosines
from meta_exp.algorithms.transfer import Pretrained
from meta_exp.core.learner import Params


class NearestNeighbor(Pretrained):
    """Pretrains a classifier of all training classes. A class's score is the cosine to its nearest support example.

    Args:
        learner: A network that ends in an `nn.Linear`. That head is dropped, and its input is the features.
        n_outputs: The number of classes in an evaluation episode.
        n_train_classes: The number of training classes.

    Examples:
        >>> method = NearestNeighbor(MLP((8,), 3), n_outputs=3, n_train_classes=64)
        >>> meta_exp.adapt(method, x=torch.randn(3, 8), y=[0, 1, 2])(torch.randn(4, 8)).shape
        torch.Size([4, 3])
    """

    favours_large_classes = False

    def compare(self, features: Tensor, memory: Params) -> Tensor:
        to_examples, members = cosines(features, memory["features"]), memory["members"]
        labels = members.argmax(dim=0).expand_as(to_examples)
        lowest = to_examples.new_full((features.shape[0], len(members)), -1)  # len() would fix an export's batch size
        return lowest.scatter_reduce(1, labels, among_present(to_examples, members.sum(dim=0)), "amax")
