"""From the scores of tasks to the figures that are reported."""

import hashlib
import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit
from torch import Tensor

from meta_exp.core.episode import Episode
from meta_exp.ranges import Metric


class TaskScores(NamedTuple):
    """Scores `[tasks, query norms, iterates]`, NaN where a task diverged, and a digest of each task.

    The run's own `query_norm` comes first. There is only one where the modes can't differ.
    """

    scores: Tensor
    digests: list[bytes]


def digest_tasks(episodes: Episode) -> list[bytes]:
    arrays = [tensor.cpu().numpy() for tensor in episodes.tensors()]
    return [hashlib.sha256(b"".join(part.tobytes() for part in task)).digest() for task in zip(*arrays, strict=True)]


def summarise(batches: list[TaskScores], metric: Metric, query_norm: str) -> dict[str, Any]:
    """The `val` or `test` entry of results.json."""
    scores = np.concatenate([batch.scores.cpu().numpy() for batch in batches]).astype(np.float64)
    diverged = ~np.isfinite(scores)
    scores[diverged] = 0.0 if metric == "accuracy" else np.nan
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


def mean_and_interval(scores: np.ndarray) -> dict[str, float | None]:
    """The mean, and the half-width of its 95% Student-t interval. One task gives no interval."""
    n = len(scores)
    interval = stdtrit(n - 1, 0.975) * scores.std(ddof=1) / math.sqrt(n) if n > 1 else math.nan
    return {"mean": finite_or_none(scores.mean()), "ci95": finite_or_none(interval)}


def finite_or_none(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
