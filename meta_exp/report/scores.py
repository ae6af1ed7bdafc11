"""A setting's score over its seeds, and the paired difference between two settings.

There are two sources of noise, and they are never merged: which tasks were drawn, and which seed trained.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from meta_exp.runs.intervals import finite_or_none, half_width, mean_and_interval
from meta_exp.runs.selection import Setting, merit


@dataclass(frozen=True)
class Score:
    mean: float | None  # None where a task diverged, unless the metric is accuracy
    ci95: float | None  # half-width of the interval over tasks
    seed_sd: float | None  # None with one seed
    per_seed: list[float | None]
    other_norm: float | None
    diverged: int
    episodes: str | None  # None unless every seed saw the same ones
    per_task: np.ndarray | None  # the mean over seeds on each of those episodes


@dataclass(frozen=True)
class Difference:
    mean: float
    task_ci95: float  # paired by episode
    seed_ci95: float | None  # Welch's, and None unless both sides have several seeds

    def verdict(self, higher_is_better: bool) -> str:
        if abs(self.mean) <= self.task_ci95:
            return "within noise (tasks)"
        if self.seed_ci95 is not None and abs(self.mean) <= self.seed_ci95:
            return "within noise (seeds)"
        direction = "better" if merit(self.mean, higher_is_better) > 0 else "worse"
        return direction if self.seed_ci95 is not None else f"{direction} (one seed)"


def score_over_seeds(setting: Setting, split: Literal["val", "test"]) -> Score | None:
    """None until every seed has been evaluated: the survivors alone would flatter the setting."""
    evaluations = [run.results.get(split) or {} for run in setting.runs]
    if not all(evaluations):
        return None
    per_seed = [evaluation["mean"] for evaluation in evaluations]
    mean = mean_of_all(per_seed)
    hashes = {evaluation.get("episodes") for evaluation in evaluations}
    episodes = hashes.pop() if len(hashes) == 1 else None
    tasks = [evaluation.get("per_task") or [] for evaluation in evaluations]
    per_task = None
    if episodes and mean is not None and len({len(scores) for scores in tasks}) == 1 and len(tasks[0]) > 1:
        per_task = np.array(tasks, dtype=float).mean(axis=0)
    return Score(
        mean=mean,
        ci95=mean_of_all([e.get("ci95") for e in evaluations])
        if per_task is None
        else mean_and_interval(per_task)["ci95"],
        seed_sd=finite_or_none(_variance(per_seed) ** 0.5) if mean is not None and len(per_seed) > 1 else None,
        per_seed=per_seed,
        other_norm=mean_of_all([(e.get("other_norm") or {}).get("mean") for e in evaluations]),
        diverged=sum(evaluation.get("diverged", 0) for evaluation in evaluations),
        episodes=episodes,
        per_task=per_task,
    )


def paired_difference(score: Score, baseline: Score) -> Difference | None:
    """`score` minus `baseline`, or None unless both have a score for each of the same episodes."""
    if score.per_task is None or baseline.per_task is None:
        return None
    if score.episodes != baseline.episodes or len(score.per_task) != len(baseline.per_task):
        return None
    differences = score.per_task - baseline.per_task
    task_ci95 = mean_and_interval(differences)["ci95"]
    if task_ci95 is None:
        return None
    return Difference(float(differences.mean()), task_ci95, _welch_ci95(score.per_seed, baseline.per_seed))


def mean_of_all(values: Sequence[float | None]) -> float | None:
    return finite_or_none(np.array(values, dtype=float).mean())


def _welch_ci95(*sides: Sequence[float | None]) -> float | None:
    if min(map(len, sides)) < 2:
        return None
    variances = [_variance(side) / len(side) for side in sides]
    total = sum(variances)
    if total == 0:
        return 0.0
    degrees = 1 / sum((v / total) ** 2 / (len(side) - 1) for v, side in zip(variances, sides, strict=True))
    return finite_or_none(float(half_width(total**0.5, degrees)))


def _variance(samples: Sequence[float | None] | np.ndarray) -> float:
    with np.errstate(over="ignore", invalid="ignore"):  # a nearly diverged error overflows when squared
        return float(np.array(samples, dtype=float).var(ddof=1))
