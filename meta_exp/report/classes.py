"""Which classes a method finds hardest, and which it takes for which."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from meta_exp.evaluation.selection import Run

MOST_MISTAKES = 100


class Outcome(NamedTuple):
    """Of the `queries` of the class `name`, `times` were predicted to be the class `predicted`."""

    name: str
    predicted: str
    times: int
    queries: int

    @property
    def share(self) -> float:
        return self.times / self.queries


class ClassScores(NamedTuple):
    hardest: list[Outcome]  # every class, the lowest accuracy first
    confused: list[Outcome]  # the most frequent mistake first


def class_scores(runs: Sequence[Run]) -> ClassScores | None:
    """Summed over the seeds' meta-tests. None unless every seed has recorded its `confusions`."""
    tables = [(run.results.test and run.results.test.confusions) or {} for run in runs]
    if not (tables and all(tables)):
        return None
    counts: dict[str, Counter[str]] = {}
    for name, predictions in (pair for table in tables for pair in table.items()):
        counts.setdefault(name, Counter({name: 0})).update(predictions)
    outcomes = [Outcome(name, *pair, n) for name, row in counts.items() if (n := row.total()) for pair in row.items()]
    right = [each for each in outcomes if each.predicted == each.name]
    wrong = [each for each in outcomes if each.predicted != each.name and each.times]
    return ClassScores(
        hardest=sorted(right, key=lambda outcome: (outcome.share, -outcome.queries)),
        confused=sorted(wrong, key=lambda outcome: (-outcome.times, -outcome.share))[:MOST_MISTAKES],
    )
