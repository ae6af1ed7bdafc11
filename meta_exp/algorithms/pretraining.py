"""Ordinary training on all training tasks at once, which the two transfer baselines share."""

from collections.abc import Callable

import torch
from torch import Tensor

from meta_exp.core.episode import Episode
from meta_exp.core.objective import task_loss


def pretraining_loss(network: Callable[[Tensor], Tensor], episode: Episode) -> tuple[Tensor, Tensor]:
    """The loss on support and queries as one batch, and the query predictions for the training curve.

    A classifier has an output for each training class. Its predictions are those for the episode's classes.
    """
    support, query, task = episode
    outputs, y = network(torch.cat([support.x, query.x])), torch.cat([support.y, query.y])
    prediction = outputs[len(support.y) :]
    if y.is_floating_point():
        return task_loss(outputs, y), prediction
    return task_loss(outputs, task.gather(0, y)), prediction.index_select(1, task)
