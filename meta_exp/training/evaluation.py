"""From the scores of tasks to the figures that are reported."""

import hashlib
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from meta_exp.core.episode import Episode
from meta_exp.core.objective import Objective
from meta_exp.runs.intervals import finite_or_none, mean_and_interval


class TaskScores(NamedTuple):
    """Scores `[tasks, query norms, iterates]`, which are NaN where a task diverged, and a digest of each task.

    The run's own `query_norm` comes first. There is only one where the two modes can't differ.
    """

    scores: Tensor
    digests: list[bytes]


def digest_tasks(episodes: Episode) -> list[bytes]:
    arrays = [tensor.cpu().numpy() for tensor in episodes.tensors()]
    return [hashlib.sha256(b"".join(part.tobytes() for part in task)).digest() for task in zip(*arrays, strict=True)]


def summarise(batches: list[TaskScores], objective: Objective, query_norm: str) -> dict[str, Any]:
    """The `val` or `test` entry of results.json."""
    scores = np.concatenate([batch.scores.cpu().numpy() for batch in batches]).astype(np.float64)
    diverged = ~np.isfinite(scores)
    scores[diverged] = objective.diverged_score
    per_step = [mean_and_interval(column) for column in scores[:, 0].T]
    return {
        **per_step[-1],
        "tasks": len(scores),
        "diverged": int(diverged[:, 0, -1].sum()),
        "query_norm": query_norm,
        "episodes": hashlib.sha256(b"".join(b"".join(batch.digests) for batch in batches)).hexdigest()[:16],
        "per_step": [step["mean"] for step in per_step],
        "per_step_ci95": [step["ci95"] for step in per_step],
        "other_norm": mean_and_interval(scores[:, 1, -1]) if scores.shape[1] > 1 else None,
        "per_task": [finite_or_none(score) for score in scores[:, 0, -1]],
    }


def named_scores(summary: dict[str, Any], split: str, metric: str) -> dict[str, float | None]:
    """A summary's numbers, under the names that every logger shows."""
    values = {metric: summary["mean"], "ci95": summary["ci95"], "diverged": summary["diverged"]}
    if summary["other_norm"]:
        values[f"{metric}_other_norm"] = summary["other_norm"]["mean"]
    values |= {f"inner_step_{step}": score for step, score in enumerate(summary["per_step"])}
    return {f"{split}/{name}": value for name, value in values.items()}
