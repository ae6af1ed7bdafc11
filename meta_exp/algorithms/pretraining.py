"""Ordinary training on all training tasks at once, which the two transfer baselines share."""

from collections.abc import Callable

from torch import Tensor

from meta_exp.base.errors import UsageError
from meta_exp.core.episode import Episode
from meta_exp.core.inputs import Inputs, concatenate
from meta_exp.core.objective import Objective, infer_objective, task_loss


def pretraining_loss(
    network: Callable[[Inputs], Tensor],
    episode: Episode,
    objective: Objective | None = None,
    has_classifier: bool = True,
) -> tuple[Tensor, Tensor]:
    """The loss on support and queries as one batch, and the query predictions for the training curve.

    A classifier has an output for each training class. Its predictions are those for the episode's classes.
    """
    support, query, task = episode
    x, y = concatenate([support, query])
    outputs = network(x)
    prediction = outputs[len(support.y) :]
    objective = objective or infer_objective(y, outputs.shape)
    if not objective.has_classes:
        return task_loss(outputs, y, objective), prediction
    if not has_classifier:
        raise UsageError("algorithm: pretraining needs n_train_classes, which this data set's sizes() lacks.")
    return task_loss(outputs, _class_ids(y, task), objective, all_classes=True), prediction.index_select(-1, task)


def _class_ids(labels: Tensor, task: Tensor) -> Tensor:
    """Each label as the id of its class among all training classes. Padding keeps its negative label."""
    return labels.where(labels < 0, task.gather(0, labels.flatten().clamp(min=0)).view_as(labels))
