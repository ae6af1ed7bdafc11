"""Which classes a method finds hardest, and which it takes for which."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from meta_exp.evaluation.selection import Setting

MOST_ROWS = 10


@dataclass(frozen=True)
class Outcome:
    """Of the `queries` of the class `name`, `count` were predicted to be the class `predicted`."""

    name: str
    predicted: str
    count: int
    queries: int

    @property
    def share(self) -> float:
        return self.count / self.queries


class ClassScores(NamedTuple):
    hardest: list[Outcome]  # the lowest accuracy first
    confused: list[Outcome]  # the most frequent mistake first


def class_scores(setting: Setting) -> ClassScores | None:
    """Summed over the seeds' meta-tests. None unless every seed has recorded its `confusions`."""
    tables = [(run.results.test and run.results.test.confusions) or {} for run in setting.runs]
    if not all(tables):
        return None
    counts: dict[str, Counter[str]] = {}
    for table in tables:
        for name, predictions in table.items():
            counts.setdefault(name, Counter()).update(predictions)
    queries = {name: total for name, row in counts.items() if (total := row.total())}
    right = [Outcome(name, name, counts[name][name], total) for name, total in queries.items()]
    wrong = [
        Outcome(name, predicted, count, total)
        for name, total in queries.items()
        for predicted, count in counts[name].items()
        if predicted != name and count
    ]
    return ClassScores(
        hardest=sorted(right, key=lambda outcome: (outcome.share, -outcome.queries))[:MOST_ROWS],
        confused=sorted(wrong, key=lambda outcome: (-outcome.count, -outcome.share))[:MOST_ROWS],
    )
