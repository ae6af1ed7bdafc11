"""What the methods share that compare a query's features with the support set's."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import QueryNorm
from meta_exp.core.algorithm import Adapted, Algorithm
from meta_exp.core.episode import Episode, Examples
from meta_exp.core.head import take_head
from meta_exp.core.inputs import Inputs
from meta_exp.core.learner import Params
from meta_exp.core.objective import Classification, Objective, task_loss


class MetricBased(Algorithm):
    """A classifier that compares a query's features with the support set's, and adapts no weight.

    A subclass defines `compare`, and perhaps `remember`. `self.n_features` is the length of a feature vector.

    Args:
        learner: A network that ends in an `nn.Linear`. That head is dropped, and its input is the features.
        n_outputs: The number of classes in an evaluation episode.

    Examples:
        >>> class DotProduct(MetricBased):
        ...     def remember(self, features, members):
        ...         return {"sums": members @ features}
        ...
        ...     def compare(self, features, memory):
        ...         return features @ memory["sums"].T
        >>> method = DotProduct(MLP((8,), 3), n_outputs=3)
        >>> meta_exp.adapt(method, x=torch.randn(3, 8), y=[0, 1, 2])(torch.randn(4, 8)).shape
        torch.Size([4, 3])
    """

    objective: Objective | None = Classification()
    metrics = ("accuracy",)
    fixed_ways = False

    def __init__(self, learner: nn.Module, n_outputs: int) -> None:
        super().__init__(learner)
        self.n_features = take_head(self.learner).in_features
        self.n_way = n_outputs

    def remember(self, features: Tensor, members: Tensor) -> Params:
        """The named tensors to keep of the support set. By default they are these two arguments.

        Args:
            features: The support set's features `[examples, n_features]`.
            members: `[classes, examples]`, with 1.0 where the example is of the class, and 0.0 elsewhere.
        """
        return {"features": features, "members": members}

    def compare(self, features: Tensor, memory: Params) -> Tensor:
        """Class scores `[queries, classes]`, before the softmax.

        Args:
            features: The queries' features `[queries, n_features]`.
            memory: What `remember` returned.
        """
        raise NotImplementedError

    def iterates(self, support: Examples) -> Iterator[Adapted]:
        yield self._read(support, self.n_way)

    def predict(self, adapted: Adapted, x: Inputs, query_norm: QueryNorm = "batch") -> Tensor:
        return self.compare(self.learner({}, x, adapted.statistics_of(query_norm)), adapted.params)

    def meta_loss(self, episode: Episode, query_norm: QueryNorm = "batch") -> tuple[Tensor, Tensor]:
        adapted = self._read(episode.support, n_way=len(episode.task))  # training episodes may be wider
        prediction = self.predict(adapted, episode.query.x, query_norm)
        return task_loss(prediction, episode.query.y, self.objective), prediction

    def set_ways(self, n_way: int) -> None:
        self.n_way = n_way

    def _read(self, support: Examples, n_way: int) -> Adapted:
        members, features = class_members(support.y, n_way), self.learner({}, support.x)
        return Adapted(self.remember(features, members.to(features.dtype)), support)


def class_members(labels: Tensor, n_way: int) -> Tensor:
    """`[classes, examples]`: whether each example is of each class. `F.one_hot` fails under vmap."""
    if labels.dim() != 1:
        raise UsageError(
            f"algorithm: this method needs one label for each example, but the labels have shape {list(labels.shape)}. "
            "For a label at each token, use a method such as MAML."
        )
    return torch.arange(n_way, device=labels.device)[:, None] == labels


def class_means(features: Tensor, members: Tensor) -> Tensor:
    """The mean features of each class `[classes, n_features]`. A class without an example gets zeros.

    Args:
        features: The support set's features `[examples, n_features]`.
        members: `[classes, examples]`, with 1.0 where the example is of the class, and 0.0 elsewhere.

    Examples:
        >>> class_means(torch.tensor([[1.0], [3.0]]), torch.tensor([[1.0, 1.0], [0.0, 0.0]])).flatten()
        tensor([2., 0.])
    """
    return members @ features / members.sum(dim=1, keepdim=True).clamp(min=1)


def among_present(scores: Tensor, counts: Tensor) -> Tensor:
    """The scores, of which a softmax then ignores the columns that count zero: empty classes, or rows of padding."""
    return scores.masked_fill(counts == 0, -1e30)


def squared_distances(queries: Tensor, means: Tensor) -> Tensor:
    """`[queries, classes]`. The square is multiplied out, which needs no tensor of [queries, classes, features]."""
    return queries.square().sum(dim=1, keepdim=True) - (2 * queries @ means.T - means.square().sum(dim=1))


def cosines(queries: Tensor, support: Tensor) -> Tensor:
    """`[queries, support examples]`."""
    return F.normalize(queries, dim=-1) @ F.normalize(support, dim=-1).T
