"""Scoring a baseline on the run's own test episodes, so that the run says whether meta-learning helped.

The baseline gets what the learner gets. A class mean has its inputs scaled in the way that suits them best. And where
the method does better than that before any meta-training, as a pretrained network does, it is its own baseline.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Split
from meta_exp.core.devices import keeping_random_streams
from meta_exp.core.episode import Episode, TaskSource, seed_for
from meta_exp.core.masks import OUT_OF_PLAY
from meta_exp.core.objective import task_score
from meta_exp.core.padding import Uneven
from meta_exp.core.protocol import smallest_shape
from meta_exp.core.tasks import evaluation_tasks
from meta_exp.engines.eager import Engine
from meta_exp.evaluation.baselines import Predictor, ShrunkenRidge, scaled_class_means
from meta_exp.evaluation.intervals import finite_or_none, mean_and_interval, verdict
from meta_exp.jobs.build import Job
from meta_exp.runs.results import BaselineScores
from meta_exp.training import EpisodeDataModule

CHOOSING_TASKS = 200  # at most
FIRST_FEW = 40  # tasks
UNTRAINED = "the method before meta-training"


@torch.no_grad()
def compare_with_baseline(job: Job, trained_steps: int) -> BaselineScores | None:
    """The `baseline` entry of results.json, once the module has been tested. A built-in benchmark has none."""
    source, data, summary = job.source, job.data, job.module.summary
    if (plain := source.with_whole_inputs().for_baseline()) is None:
        return None
    own, groups = np.array(summary["per_task"], dtype=float), summary.get("task_groups")
    # Without a validation split the test tasks choose, which can only favour the baseline.
    split = _first_usable(data, "val")
    n_tasks, pooled, inputs = min(CHOOSING_TASKS, job.data.val_tasks if split == "val" else len(own)), None, None

    predict: Predictor
    if fitted := job.description.baseline:
        name, predict = "ridge with a shrunken residual", (ridge := ShrunkenRidge(**fitted))
        pooled = mean_and_interval(_score([ridge.pooled], plain, "test", data, len(own))[0], groups)
    elif _has_class_means(job, plain):
        examples = _tasks(plain, _first_usable(data, "train", "val"), data, n_tasks)
        candidates = scaled_class_means(torch.stack([task.support.x.mean(dim=0) for task in examples]).mean(dim=0))
        means = _score(list(candidates.values()), plain, split, data, n_tasks).mean(axis=1)
        inputs = list(candidates)[means.argmax() if source.objective.higher_is_better else means.argmin()]
        name, predict = "nearest class mean", candidates[inputs]
    else:
        return None

    scores, sign = _score([predict], plain, "test", data, len(own))[0], 1 if source.objective.higher_is_better else -1
    if _verdict(own, scores, job) == "better":
        is_trained = trained_steps or job.settings.init_from or job.settings.pretrain
        before = _score_untrained(job, scores) if is_trained else own
        if before is not None and sign * np.mean(before - scores) > 0:
            name, scores, inputs = UNTRAINED, before, None

    difference = mean_and_interval(own - scores, groups)
    return BaselineScores(
        name=name,
        inputs=inputs,
        **mean_and_interval(scores, groups).as_json(),
        difference=difference,
        verdict=_verdict(own, scores, job),
        pooled=pooled,
        per_task=[finite_or_none(score) for score in scores],
    )


def _verdict(scores: np.ndarray, baseline: np.ndarray, job: Job) -> str:
    """On as many of the first test tasks as `scores` has."""
    groups, n = job.module.summary.get("task_groups"), len(scores)
    return verdict(
        mean_and_interval(scores - baseline[:n], groups and groups[:n]), job.source.objective.higher_is_better
    )


def _has_class_means(job: Job, source: TaskSource) -> bool:
    if not source.objective.has_classes:
        return False
    x, y = next(_tasks(source, "test", job.data, 1)).support
    return isinstance(x, Tensor) and x.is_floating_point() and y.dim() == 1  # Tokens have no mean.


def _first_usable(data: EpisodeDataModule, *splits: Split) -> Split:
    for split in splits:
        with suppress(UsageError):
            data.source.check(split, smallest_shape(data.source, data.shape, data.protocol))
            return split
    return "test"


def _tasks(source: TaskSource, split: Split, data: EpisodeDataModule, n_tasks: int) -> Iterator[Episode]:
    """The run's tasks, with the inputs of `source`. They are drawn one at a time, so no example is padding."""
    for number in range(n_tasks):
        yield (
            evaluation_tasks(source, split, data.shape, range(number, number + 1), data.protocol)
            .select(0)
            .map(Tensor.cpu)
        )


def _score(
    predictors: Sequence[Predictor], source: TaskSource, split: Split, data: EpisodeDataModule, n_tasks: int
) -> np.ndarray:
    """`[predictors, tasks]`."""
    rows = [
        [float(task_score(_answers(predict, task), task.query.y, source.objective)) for predict in predictors]
        for task in _tasks(source, split, data, n_tasks)
    ]
    return np.array(rows).T


def _answers(predict: Predictor, task: Episode) -> Tensor:
    """As for a method, a class without support is never the answer."""
    outputs = predict(task.support, task.query.x).float()
    if not isinstance(task, Uneven):
        return outputs
    has_support = task.support.y.bincount(minlength=len(task.task)) > 0
    return F.pad(outputs, (0, len(task.task) - outputs.shape[1])).where(has_support, OUT_OF_PLAY)


def _score_untrained(job: Job, baseline: np.ndarray) -> np.ndarray | None:
    """The test scores of the method with this seed's first weights, or None if the first few lose to `baseline`."""
    with keeping_random_streams(job.device):
        torch.manual_seed(seed_for("weights", job.settings.seed))
        try:
            algorithm = job.new_algorithm()
        except (UsageError, OSError) as error:  # A checkpoint needn't come with the weights that it started from.
            findings.report(findings.Kind.WEAK_BASELINE, f"The baseline lacks the learner's first weights. {error}")
            return None
    algorithm.objective = job.source.objective
    engine, scores = Engine(algorithm.to(job.device).eval()), []
    for number in range(len(baseline)):
        task = job.data.transfer_batch_to_device(
            job.data.evaluation_batch("test", range(number, number + 1)), job.device
        )
        scores.append(float(engine.scores(task, (job.settings.query_norm,))[0, 0, -1]))
        if len(scores) == FIRST_FEW and _verdict(np.array(scores), baseline, job) == "worse":
            return None
    return np.array(scores)
