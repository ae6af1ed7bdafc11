"""Logistic regression on a classifier's features, known as RFS (Tian, Wang, Krishnan, Tenenbaum and Isola, 2020)."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from meta_exp.algorithms.metric import among_present
from meta_exp.algorithms.transfer import Pretrained
from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Positive
from meta_exp.core.algorithm import Adapted
from meta_exp.core.episode import Examples
from meta_exp.core.learner import Params

SOLVER_STEPS = 40


class Logistic(Pretrained):
    """Pretrains a classifier of all training classes, and fits a logistic regression to the support set's features.

    The features have unit length. The fit minimises Σ cross-entropy + λ/2 |W|², with no penalty on the intercepts.

    Args:
        learner: A network that ends in an `nn.Linear`. That head is dropped, and its input is the features.
        n_outputs: The number of classes in an evaluation episode.
        n_train_classes: The number of training classes.
        penalty: λ, which is 1 / C in scikit-learn.
        augment: Whether each support image counts five times: as it is, and in four shifted or mirrored copies.

    Examples:
        >>> method = Logistic(MLP((8,), 3), n_outputs=3, n_train_classes=64)
        >>> meta_exp.adapt(method, x=torch.randn(3, 8), y=[0, 1, 2])(torch.randn(4, 8)).shape
        torch.Size([4, 3])
    """

    test_keys = ("penalty", "augment")

    def __init__(
        self, learner: nn.Module, n_outputs: int, n_train_classes: int, penalty: Positive = 1.0, augment: bool = False
    ) -> None:
        super().__init__(learner, n_outputs, n_train_classes)
        self.penalty, self.augment = penalty, augment

    def iterates(self, support: Examples) -> Iterator[Adapted]:
        return super().iterates(with_copies(support) if self.augment else support)

    def remember(self, features: Tensor, members: Tensor) -> Params:
        return logistic_regression(F.normalize(features, dim=-1), members.T, self.penalty)

    def compare(self, features: Tensor, memory: Params) -> Tensor:
        return F.normalize(features, dim=-1) @ memory["weights"] + memory["intercepts"]


def logistic_regression(x: Tensor, y: Tensor, penalty: float) -> Params:
    """The fit to inputs `[examples, features]` and one-hot rows `[examples, classes]`. A row of zeros doesn't count.

    Cross-entropy curves at most half as much as a squared error does (Böhning, 1992). So a ridge regression on the
    scores plus twice their residuals always lowers the loss, and Nesterov's momentum speeds that up. Unlike L-BFGS,
    it takes the same operations for every task, which lets the engines batch it.
    """
    counts, sizes = y.sum(dim=1, keepdim=True), y.sum(dim=0)
    shares = counts.T / counts.sum()
    mean = shares @ x
    x = counts * (x - mean)  # The intercepts are then independent of the weights.
    ridge = _ridge_operator(x, 2 * penalty)
    scores = ahead = torch.zeros_like(y)
    for step in range(SOLVER_STEPS):
        targets = ahead + 2 * (y - among_present(ahead, sizes).softmax(dim=1))
        weights, intercepts = ridge @ targets, shares @ targets
        scores, earlier = x @ weights + intercepts, scores
        ahead = scores + step / (step + 3) * (scores - earlier)
    return {"weights": weights, "intercepts": (intercepts - mean @ weights)[0]}


def _ridge_operator(x: Tensor, ridge: float) -> Tensor:
    """(XᵀX + λ I)⁻¹ Xᵀ, by the smaller of two equal systems."""
    if len(x) > x.shape[1]:
        return _ridge_operator(x.T, ridge).T
    return torch.linalg.solve_ex(x @ x.T + ridge * torch.eye(len(x), dtype=x.dtype, device=x.device), x).result.T


def with_copies(support: Examples) -> Examples:
    """The authors draw five random crops and flips. These are fixed, so that an answer doesn't depend on chance."""
    if not isinstance(support.x, Tensor) or support.x.dim() != 4:
        raise UsageError("algorithm.augment shifts and mirrors images, and these aren't images. Set it to false.")
    rows, columns = support.x.shape[2:]
    shift = max(1, min(rows, columns) // 16)
    padded = F.pad(support.x, [shift] * 4, mode="replicate")
    mirrored = padded.flip(-1)
    crops = (padded, 0, 0), (padded, 2 * shift, 2 * shift), (mirrored, 0, 0), (mirrored, 2 * shift, 2 * shift)
    copies = [images[..., top : top + rows, left : left + columns] for images, top, left in crops]
    return Examples(torch.cat([support.x, *copies]), support.y.repeat(1 + len(copies)))
