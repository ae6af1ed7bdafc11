"""What one would do without meta-learning. Each baseline predicts the queries of one task from its support set."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from meta_exp.base.ranges import Split
from meta_exp.core.episode import Examples

PENALTIES = (1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)  # on the squared weights, beside the mean squared error
ROWS_AT_ONCE = 20_000

Predictor = Callable[[Examples, Tensor], Tensor]


def nearest_class_mean(support: Examples, x: Tensor) -> Tensor:
    """Class scores `[queries, classes]`: minus the distance from each class's mean."""
    members = F.one_hot(support.y.long()).T.double()
    means = members @ _flat(support.x) / members.sum(dim=1, keepdim=True).clamp(min=1)
    return -torch.cdist(_flat(x), means)


def scaled_class_means(centre: Tensor) -> dict[str, Predictor]:
    """`nearest_class_mean` under each usual scaling of its inputs (Wang, Chao, Weinberger and van der Maaten, 2019)."""

    def at_unit_length(centre: Tensor, support: Examples, x: Tensor) -> Tensor:
        examples, queries = (F.normalize(_flat(each) - centre.flatten(), dim=1) for each in (support.x, x))
        return nearest_class_mean(Examples(examples, support.y), queries)

    return {
        "as they are": nearest_class_mean,
        "at unit length": partial(at_unit_length, torch.zeros_like(centre)),
        "centred, at unit length": partial(at_unit_length, centre),
    }


@dataclass(frozen=True)
class ShrunkenRidge:
    """One ridge regression for all groups, plus a share of the mean of its residuals on a group's support set.

    That is a model with a random intercept for each group. If the intercepts have the variance `between`, and the
    rows around them the variance `within`, the best share for n rows is between / (between + within / n).
    Classes are regressed as one-hot targets, and count equally, as they do in an episode.
    """

    weights: Tensor  # `[inputs + 1, outputs]`. The last row is the intercept.
    between: float
    within: float

    @classmethod
    def fit(cls, x: Tensor, y: Tensor, groups: Tensor, is_in: dict[Split, np.ndarray]) -> Self:
        """The weights come from the training rows. The penalty and the variances come from the validation rows."""
        labels = torch.zeros_like(groups) if y.is_floating_point() else y
        targets = y.double() if y.is_floating_point() else F.one_hot(y).double()
        train, val = (torch.from_numpy(is_in[split]).nonzero().flatten() for split in ("train", "val"))

        def moments(rows: Tensor) -> tuple[Tensor, Tensor]:
            shares = 1 / labels[rows].bincount().double()[labels[rows], None]
            gram, cross = torch.zeros(()).double(), torch.zeros(()).double()
            for part, share in zip(rows.split(ROWS_AT_ONCE), (shares / shares.sum()).split(ROWS_AT_ONCE), strict=True):
                inputs = _with_ones(x[part])
                gram, cross = gram + (share * inputs).T @ inputs, cross + (share * inputs).T @ targets[part]
            return gram, cross

        (gram, cross), (val_gram, val_cross) = moments(train), moments(val)
        penalised = torch.diag(F.pad(gram.new_ones(len(gram) - 1), (0, 1)))
        candidates = [torch.linalg.solve(gram + penalty * penalised, cross) for penalty in PENALTIES]
        weights = min(candidates, key=lambda w: float((w * (val_gram @ w - 2 * val_cross)).sum()))
        residuals = torch.cat([targets[part] - _with_ones(x[part]) @ weights for part in val.split(ROWS_AT_ONCE)])
        return cls(weights, *_variances(residuals, groups[val], labels[val]))

    def pooled(self, support: Examples, x: Tensor) -> Tensor:
        return _with_ones(x) @ self.weights

    def __call__(self, support: Examples, x: Tensor) -> Tensor:
        targets = support.y if support.y.is_floating_point() else F.one_hot(support.y, self.weights.shape[1])
        share = self.between and self.between / (self.between + self.within / len(targets))
        return self.pooled(support, x) + share * (targets - self.pooled(support, support.x)).mean(dim=0)


def _variances(residuals: Tensor, groups: Tensor, labels: Tensor) -> tuple[float, float]:
    """The variances between groups and within them, by the method of moments. A cell is one class of one group."""
    n_way = int(labels.max()) + 1
    cells = groups.unique(return_inverse=True)[1] * n_way + labels
    counts = cells.bincount(minlength=(int(cells.max()) // n_way + 1) * n_way)
    means = residuals.new_zeros(len(counts), residuals.shape[1]).index_add(0, cells, residuals)
    means /= counts.clamp(min=1)[:, None]
    within = float((residuals - means[cells]).square().sum() / (counts - 1).clamp(min=0).sum().clamp(min=1))
    counts, means = counts.view(-1, n_way), means.view(-1, n_way, means.shape[1])
    if not (is_whole := (counts > 0).all(dim=1)).any():
        return 0.0, within
    noise = within * (1 / counts[is_whole]).mean(dim=1) / n_way
    return max(0.0, float((means[is_whole].mean(dim=1).square().sum(dim=1) - noise).mean())), within


def _flat(x: Tensor) -> Tensor:
    return x.reshape(len(x), -1).double()


def _with_ones(x: Tensor) -> Tensor:
    return F.pad(_flat(x), (0, 1), value=1.0)
