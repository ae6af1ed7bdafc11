"""R2-D2, the ridge regression differentiable discriminator (Bertinetto, Henriques, Torr and Vedaldi, 2019)."""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from meta_exp.algorithms.metric import class_members
from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Positive, QueryNorm
from meta_exp.core.algorithm import Adapted, Algorithm
from meta_exp.core.episode import Episode, Examples
from meta_exp.core.head import take_head
from meta_exp.core.inputs import Inputs
from meta_exp.core.objective import infer_objective, task_loss

CLASS_TARGET = 10  # Targets of 0 and 1 would give a softmax so flat that α would first have to grow.


class R2D2(Algorithm):
    """Fits a head W to the support set by ridge regression, and predicts α X' W + β from the queries' features X'.

    The learner's body, the penalty λ and the scalars α and β are meta-learned. Labels become one-hot rows, times 10.

    Args:
        learner: A network that ends in an `nn.Linear`, which is dropped.
        ridge: The first value of λ.

    Examples:
        >>> method = R2D2(MLP((1,), 1), ridge=0.1)
        >>> network = meta_exp.adapt(method, x=torch.randn(10, 1), y=torch.randn(10, 1))
        >>> network(torch.randn(4, 1)).shape
        torch.Size([4, 1])
    """

    fixed_ways = False

    def __init__(self, learner: nn.Module, ridge: Positive = 1.0) -> None:
        super().__init__(learner)
        self.n_outputs = take_head(self.learner).out_features
        self.log_ridge = nn.Parameter(torch.tensor(math.log(ridge)))
        self.log_scale = nn.Parameter(torch.zeros(()))
        self.bias = nn.Parameter(torch.zeros(()))

    def iterates(self, support: Examples) -> Iterator[Adapted]:
        yield self._fit(support, self.n_outputs)

    def predict(self, adapted: Adapted, x: Inputs, query_norm: QueryNorm = "batch") -> Tensor:
        features = _with_ones(self.learner({}, x, adapted.statistics_of(query_norm)))
        return self.log_scale.exp() * (features @ adapted.params["head"]) + self.bias

    def meta_loss(self, episode: Episode, query_norm: QueryNorm = "batch") -> tuple[Tensor, Tensor]:
        adapted = self._fit(episode.support, n_way=episode.task.numel())  # training episodes may be wider
        prediction = self.predict(adapted, episode.query.x, query_norm)
        return task_loss(prediction, episode.query.y, self.objective), prediction

    def set_ways(self, n_way: int) -> None:
        self.n_outputs = n_way

    def _fit(self, support: Examples, n_way: int) -> Adapted:
        features, y = _with_ones(self.learner({}, support.x)), support.y
        if features.dim() != 2:
            raise UsageError(
                "algorithm: R2D2 needs one row of features for each example, but the learner's head reads shape "
                f"{list(features.shape[:-1])} of them. For an output at each token, use a method such as MAML."
            )
        objective = self.objective or infer_objective(y, (len(y), self.n_outputs))
        targets = y.reshape(len(y), -1)
        if objective.has_classes:  # A row of padding becomes zeros, which leave the regression as it is.
            features, targets = features * (targets[:, :1] >= 0), CLASS_TARGET * class_members(y, n_way).T
        return Adapted({"head": ridge_regression(features, targets.to(features.dtype), self.log_ridge.exp())}, support)


def ridge_regression(x: Tensor, y: Tensor, ridge: Tensor) -> Tensor:
    """The W `[features, outputs]` that minimises |X W − Y|² + λ |W|², by the smaller of two equal systems."""

    def solve(gram: Tensor, right: Tensor) -> Tensor:
        identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
        return torch.linalg.solve_ex(gram + ridge * identity, right).result  # `solve` would wait for a GPU

    n_examples, n_features = x.shape
    if n_examples <= n_features:
        return x.T @ solve(x @ x.T, y)  # the Woodbury form
    return solve(x.T @ x, x.T @ y)


def _with_ones(features: Tensor) -> Tensor:
    """A last feature that is always 1 gives each output an intercept."""
    return F.pad(features, (0, 1), value=1.0)
