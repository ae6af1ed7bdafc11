"""Scoring a baseline on the run's own test episodes, so that the run says whether meta-learning helped."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from meta_exp.core.episode import Examples
from meta_exp.core.objective import task_score
from meta_exp.core.tasks import evaluation_tasks
from meta_exp.data import Folder
from meta_exp.data.rows import RowTasks
from meta_exp.evaluation.baselines import ShrunkenRidge, nearest_class_mean
from meta_exp.evaluation.intervals import finite_or_none, mean_and_interval, verdict
from meta_exp.jobs.experiment import Experiment
from meta_exp.runs.results import BaselineScores

Predictor = Callable[[Examples, Tensor], Tensor]


@torch.no_grad()
def compare_with_baseline(experiment: Experiment) -> BaselineScores | None:
    """The `baseline` entry of results.json, once the module has been tested. A built-in benchmark has none."""
    if not (predictors := _predictors(experiment)):
        return None
    source, summary = experiment.source, experiment.module.summary
    source = source.without_tokens() if isinstance(source, RowTasks) else source
    rows = []
    for index in range(summary["tasks"]):
        episodes = evaluation_tasks(source, "test", experiment.data.shape, range(index, index + 1))
        support, query, _ = episodes.select(0).map(Tensor.cpu)
        predictions = (predict(support, query.x).float() for predict in predictors.values())
        rows.append([float(task_score(prediction, query.y, source.objective)) for prediction in predictions])
    (scores, *others), groups = np.array(rows).T, summary.get("task_groups")
    difference = mean_and_interval(np.array(summary["per_task"], dtype=float) - scores, groups)
    return BaselineScores(
        name=next(iter(predictors)),
        **mean_and_interval(scores, groups).as_json(),
        difference=difference,
        verdict=verdict(difference, source.objective.higher_is_better),
        pooled=mean_and_interval(others[0], groups) if others else None,
        per_task=[finite_or_none(score) for score in scores],
    )


def _predictors(experiment: Experiment) -> dict[str, Predictor]:
    source = experiment.source
    if isinstance(source, RowTasks) and "ridge" in source.stored:
        ridge = ShrunkenRidge(**source.stored["ridge"])
        return {"ridge with a shrunken residual": ridge, "pooled ridge": ridge.pooled}
    if not isinstance(source, RowTasks):
        target = experiment.config["dataset"]["_target_"]
        if not source.objective.has_classes or (
            target.startswith("meta_exp.") and not target.endswith(Folder.__name__)
        ):
            return {}
        x, y = experiment.data.evaluation_batch("test", range(1)).support
        if not (isinstance(x, Tensor) and x.is_floating_point() and y.dim() == 2):  # Tokens have no mean.
            return {}
    return {"nearest class mean": nearest_class_mean}
