"""From the scores of tasks to the figures that are reported."""

import hashlib
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from meta_exp.core.episode import Episode, TaskSource
from meta_exp.core.objective import Objective
from meta_exp.core.padding import Uneven, real_size, resized
from meta_exp.evaluation.intervals import finite_or_none, mean_and_interval


class TaskScores(NamedTuple):
    """Scores `[tasks, query norms, iterates]`, which are NaN where a task diverged, and a digest of each task.

    The run's own `query_norm` comes first. There is only one where the two modes can't differ.
    """

    scores: Tensor
    digests: list[bytes]
    classes: Tensor | None = None  # `[queries, 2]`: the ids of each query's true class and of its predicted class
    sizes: np.ndarray | None = None  # `[tasks, 3]`: the ways, the mean shots and the balanced accuracy of uneven tasks


def true_and_predicted(episodes: Episode, labels: Tensor, scores: Tensor) -> Tensor | None:
    """The `classes` of `TaskScores`, from each task's predicted labels and its score. A diverged task is left out."""
    ids, true, labels = episodes.task.cpu(), episodes.query.y.cpu().long(), labels.cpu()
    if labels.shape != true.shape or ids.dim() != 2 or ids.is_floating_point():
        return None
    is_counted = scores.isfinite().cpu()[:, None] & ((true >= 0) | (not isinstance(episodes, Uneven)))
    pairs = torch.stack([true, labels], dim=-1) * is_counted[..., None]
    if pairs.min() < 0 or pairs.max() >= ids.shape[1]:  # The source's `task` doesn't have an id for each label.
        return None
    return ids.gather(1, pairs.flatten(1)).view_as(pairs)[is_counted]


def describe_sizes(episodes: Episode, labels: Tensor, scores: Tensor) -> np.ndarray | None:
    """The `sizes` of `TaskScores`. Balanced accuracy is the mean over the classes that have queries."""
    if not isinstance(episodes, Uneven):
        return None
    rows, parts = [], (episodes.support.y, episodes.query.y, episodes.task, labels, scores)
    for support, true, ids, predicted, score in zip(*(part.cpu().numpy() for part in parts), strict=True):
        n_way, recalls = (ids >= 0).sum(), [np.mean(predicted[true == each] == each) for each in set(true[true >= 0])]
        rows.append([n_way, (support >= 0).sum() / n_way, np.mean(recalls) if np.isfinite(score) else 0])
    return np.array(rows)


def count_confusions(batches: list[TaskScores], source: TaskSource) -> dict[str, dict[str, int]] | None:
    """The test queries by true class and predicted class, if the ids are places in the source's list of names."""
    names, counts = source.fixed_classes or source.class_names()["test"], Counter[tuple[int, ...]]()
    for batch in batches:
        if batch.classes is None:
            return None
        ids = batch.classes // getattr(source, "rotations", 1)  # Each rotation of a class has an id of its own.
        counts.update(map(tuple, ids.tolist()))
    if not counts or not all(0 <= number < len(names) for pair in counts for number in pair):
        return None
    confusions: dict[str, dict[str, int]] = {}
    for (true, predicted), count in sorted(counts.items()):
        confusions.setdefault(names[true], {})[names[predicted]] = count
    return confusions


def digest_tasks(episodes: Episode) -> list[bytes]:
    if isinstance(episodes, Uneven):  # A task's padding depends on the others in its batch.
        tasks = (episodes.select(slice(n, n + 1)) for n in range(episodes.n_tasks))
        return [digest_tasks(Episode(*resized(task, real_size(task))))[0] for task in tasks]
    arrays = [tensor.cpu().numpy() for tensor in episodes.tensors()]
    return [hashlib.sha256(b"".join(part.tobytes() for part in task)).digest() for task in zip(*arrays, strict=True)]


def summarise(
    batches: list[TaskScores],
    objective: Objective,
    query_norm: str,
    groups: list[int] | None = None,
    datasets: list[str] | None = None,
) -> dict[str, Any]:
    """The `val` or `test` entry of results.json. `groups` and `datasets` have each task's, where there are several."""
    scores = np.concatenate([batch.scores.cpu().numpy() for batch in batches]).astype(np.float64)
    diverged = ~np.isfinite(scores)
    scores[diverged] = objective.diverged_score
    per_step = [mean_and_interval(column, groups) for column in scores[:, 0].T]
    return {
        **per_step[-1].as_json(),
        "tasks": len(scores),
        "diverged": int(diverged[:, 0, -1].sum()),
        "query_norm": query_norm,
        "episodes": hashlib.sha256(b"".join(b"".join(batch.digests) for batch in batches)).hexdigest()[:16],
        "per_step": [step.mean for step in per_step],
        "per_step_ci95": [step.ci95 for step in per_step],
        "other_norm": mean_and_interval(scores[:, 1, -1], groups).as_json() if scores.shape[1] > 1 else None,
        "per_task": [finite_or_none(score) for score in scores[:, 0, -1]],
        **({} if groups is None else {"groups": len(set(groups)), "task_groups": groups}),
        **({} if datasets is None else {"by_dataset": _by(np.array(datasets), scores[:, 0, -1], groups)}),
        **_by_size([batch.sizes for batch in batches if batch.sizes is not None], scores[:, 0, -1], groups),
    }


def _by_size(sizes: list[np.ndarray], scores: np.ndarray, groups: list[int] | None) -> dict[str, Any]:
    """Nothing, unless the tasks vary in size. Unequal shots count as their mean, rounded."""
    if not sizes or len(np.unique(np.concatenate(sizes)[:, :2], axis=0)) < 2:
        return {}
    ways, shots, balanced = np.concatenate(sizes).T
    return {
        "normalised": mean_and_interval((ways * balanced - 1) / (ways - 1).clip(min=1), groups).as_json(),
        "by_ways": _by(ways.astype(int), scores, groups),
        "by_shots": _by((shots + 0.5).astype(int), scores, groups),
    }


def _by(keys: np.ndarray, scores: np.ndarray, groups: list[int] | None) -> dict[str, dict[str, Any]]:
    parts = {str(key): keys == key for key in np.unique(keys)}
    return {
        key: mean_and_interval(scores[own], groups and np.array(groups)[own]).as_json() | {"tasks": int(own.sum())}
        for key, own in parts.items()
    }


def named_scores(summary: dict[str, Any], split: str, metric: str) -> dict[str, float | None]:
    """A summary's numbers, under the names that every logger shows."""
    values = {metric: summary["mean"], "ci95": summary["ci95"], "diverged": summary["diverged"]}
    if summary["other_norm"]:
        values[f"{metric}_other_norm"] = summary["other_norm"]["mean"]
    if "normalised" in summary:
        values["normalised"] = summary["normalised"]["mean"]
    values |= {f"{metric}_on_{name}": part["mean"] for name, part in summary.get("by_dataset", {}).items()}
    values |= {f"inner_step_{step}": score for step, score in enumerate(summary["per_step"])}
    return {f"{split}/{name}": value for name, value in values.items()}
