"""Meta-batches of tasks that differ in size, and the few sizes to which compiled code pads them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from meta_exp.core.episode import Episode, Examples
from meta_exp.core.inputs import map_inputs

PADDING = -100  # the label that torch's own losses skip
COST_OF_SUPPORT = 2  # in queries. Inner steps read a support example several times.
CANDIDATES = 24  # sizes of support set, and as many of query set


class Uneven(Episode):
    """Tasks that may differ in size, and in which a class may lack support. No method is given one as it is.

    Each task's examples are followed by padding, which has the label `PADDING`. So are the ids of its classes.
    """

    __slots__ = ()


class Size(NamedTuple):
    """The examples of a task, over all its classes."""

    support: int
    queries: int


def size_of(episodes: Episode) -> Size:
    """With the padding."""
    return Size(episodes.support.y.shape[1], episodes.query.y.shape[1])


def real_size(task: Episode) -> Size:
    return Size(int((task.support.y >= 0).sum()), int((task.query.y >= 0).sum()))


def resized(episodes: Episode, size: Size) -> Uneven:
    """Cut off the last rows, or add padding."""
    return Uneven(_resized(episodes.support, size.support), _resized(episodes.query, size.queries), episodes.task)


def _resized(examples: Examples, n: int) -> Examples:
    if (missing := n - examples.y.shape[1]) <= 0:
        return examples.map(lambda tensor: tensor[:, :n])

    def with_copies(x: Tensor) -> Tensor:
        return torch.cat([x, x[:, :1].expand(-1, missing, *x.shape[2:])], dim=1)

    return Examples(map_inputs(with_copies, examples.x), F.pad(examples.y, (0, missing), value=PADDING))


def fit_buckets(sample: Sequence[Size], most: int) -> list[Size]:
    """Up to `most` sizes, from the cheapest up, that hold tasks like those of `sample` with little padding."""
    tasks = np.array(sample)
    steps = (np.unique(np.quantile(each, np.linspace(0, 1, CANDIDATES), method="higher")) for each in tasks.T)
    candidates = np.stack(np.meshgrid(*steps), axis=-1).reshape(-1, 2)  # The last holds every task.
    costs = np.where((candidates[:, None] >= tasks).all(axis=2), candidates @ [[COST_OF_SUPPORT], [1]], np.inf)
    chosen = [len(candidates) - 1] * most
    for place in [*range(1, most)] * 3:  # Each bucket in turn moves to where it saves most, given the others.
        others = costs[chosen[:place] + chosen[place + 1 :]].min(axis=0)
        chosen[place] = int(np.minimum(costs, others).sum(axis=1).argmin())
    used = np.unique(np.array(chosen)[costs[chosen].argmin(axis=0)])
    return sorted((Size(*candidates[each].tolist()) for each in used), key=_cost)


def bucket_for(size: Size, buckets: Sequence[Size]) -> Size:
    """The cheapest that holds a task. For the rare task that none holds, the largest grows by a quarter at a time."""
    fitting = [bucket for bucket in buckets if bucket.support >= size.support and bucket.queries >= size.queries]
    if fitting:
        return fitting[0]
    return bucket_for(size, [Size(*(math.ceil(1.25 * max(each)) for each in zip(*buckets, strict=True)))])


def _cost(size: Size) -> int:
    return COST_OF_SUPPORT * size.support + size.queries
