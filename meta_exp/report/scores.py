"""A setting's score over its seeds, and the paired difference between two settings.

There are two sources of noise, and they are never merged: which tasks were drawn, and which seed trained.
Where each task comes from a group, such as a school, the first is measured over the groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from meta_exp.evaluation.intervals import finite_or_none, half_width, mean_and_interval, verdict
from meta_exp.evaluation.selection import Run, remembered
from meta_exp.runs.results import Interval, Scores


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
    groups: list[int] | None  # the group that each of them was drawn from

    @property
    def unit(self) -> str:
        """What the interval is over."""
        return "groups" if self.groups else "tasks"


@dataclass(frozen=True)
class Difference:
    mean: float
    task_ci95: float  # paired by episode
    seed_ci95: float | None  # Welch's, and None unless both sides have several seeds
    unit: str  # what `task_ci95` is over

    def verdict(self, higher_is_better: bool) -> str:
        direction = verdict(Interval(mean=self.mean, ci95=self.task_ci95), higher_is_better)
        if direction == "within noise":
            return f"within noise ({self.unit})"
        if self.seed_ci95 is not None and abs(self.mean) <= self.seed_ci95:
            return "within noise (seeds)"
        return direction if self.seed_ci95 is not None else f"{direction} (one seed)"


@dataclass(frozen=True)
class Baseline:
    """What the test episodes give without any meta-learning."""

    name: str
    score: Score
    pooled: Score | None  # the ridge regression alone, where the baseline corrects one
    difference: Difference | None  # the method's score minus the baseline's
    verdict: str


@remembered
def score_over_seeds(runs: Sequence[Run], split: Literal["val", "test"]) -> Score | None:
    """None until every seed has been evaluated: the survivors alone would flatter the setting."""
    evaluations = [each for run in runs if (each := run.results.scores(split))]
    return _over_seeds(evaluations) if len(evaluations) == len(runs) else None


def part_over_seeds(runs: Sequence[Run], field: str, part: str) -> Score | None:
    """The meta-test score on some of the episodes, such as `part` 5 of the `field` by_ways."""
    parts = [each for run in runs if (each := (getattr(run.results.test, field, None) or {}).get(part))]
    return _over_seeds([Scores(mean=each.mean, ci95=each.ci95) for each in parts]) if len(parts) == len(runs) else None


@remembered
def baseline_over_seeds(runs: Sequence[Run]) -> Baseline | None:
    """None unless every seed was meta-tested beside a baseline."""
    baselines = [run.results.baseline for run in runs if run.results.baseline]
    if not (test := score_over_seeds(runs, "test")) or len(baselines) < len(runs):
        return None
    on_the_test = partial(Scores, episodes=test.episodes, task_groups=test.groups)
    score = _over_seeds([on_the_test(mean=each.mean, ci95=each.ci95, per_task=each.per_task) for each in baselines])
    pooled = [Scores(mean=each.pooled.mean, ci95=each.pooled.ci95) for each in baselines if each.pooled]
    difference = paired_difference(test, score)
    if difference:
        words = difference.verdict(runs[0].results.higher_is_better)
    else:
        words = "worse (diverged)" if test.mean is None else "no paired interval"
    return Baseline(
        baselines[0].name, score, _over_seeds(pooled) if len(pooled) == len(baselines) else None, difference, words
    )


def _over_seeds(evaluations: Sequence[Scores]) -> Score:
    per_seed = [evaluation.mean for evaluation in evaluations]
    mean = mean_of_all(per_seed)
    hashes = {evaluation.episodes for evaluation in evaluations}
    episodes = hashes.pop() if len(hashes) == 1 else None
    tasks = [evaluation.per_task for evaluation in evaluations]
    per_task, groups = None, evaluations[0].task_groups
    if episodes and mean is not None and len({len(scores) for scores in tasks}) == 1 and len(tasks[0]) > 1:
        per_task = np.array(tasks, dtype=float).mean(axis=0)
    ci95 = mean_of_all([e.ci95 for e in evaluations]) if per_task is None else mean_and_interval(per_task, groups).ci95
    return Score(
        mean=mean,
        ci95=ci95,
        seed_sd=finite_or_none(_variance(per_seed) ** 0.5) if mean is not None and len(per_seed) > 1 else None,
        per_seed=per_seed,
        other_norm=mean_of_all([e.other_norm.mean if e.other_norm else None for e in evaluations]),
        diverged=sum(evaluation.diverged for evaluation in evaluations),
        episodes=episodes,
        per_task=per_task,
        groups=groups,
    )


def paired_difference(score: Score, baseline: Score) -> Difference | None:
    """`score` minus `baseline`, or None unless both have a score for each of the same episodes."""
    if score.per_task is None or baseline.per_task is None:
        return None
    if score.episodes != baseline.episodes or len(score.per_task) != len(baseline.per_task):
        return None
    differences = score.per_task - baseline.per_task
    task_ci95 = mean_and_interval(differences, score.groups).ci95
    if task_ci95 is None:
        return None
    return Difference(float(differences.mean()), task_ci95, _welch_ci95(score.per_seed, baseline.per_seed), score.unit)


def mean_of_all(values: Sequence[float | None]) -> float | None:
    numbers = [value for value in values if value is not None]
    return finite_or_none(sum(numbers) / len(values)) if 0 < len(numbers) == len(values) else None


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
