"""The published protocols, under the names that configs and checkpoints use."""

import math

import numpy as np
from numpy.random import RandomState

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Count, Fraction, Positive
from meta_exp.core.episode import Shape
from meta_exp.core.protocol import Protocol


class AnyWayAnyShot(Protocol):
    """The tasks of the Cross-Domain MetaDL challenge (Carrión-Ojeda et al., 2022): ways and shots are uniform.

    The shape gives the most ways and the most shots, which the data may lower. The queries take at most half of a
    task's smallest class, so that classes of fewer than 40 examples serve too.

    Args:
        min_ways: The fewest classes in a task.
        min_shots: The fewest support examples of each class.

    Examples:
        >>> tasks = training_tasks(Glyphs(), Shape(20, 20, 20), 4, seed=0, step=0, protocol=AnyWayAnyShot())
    """

    def __init__(self, min_ways: Count = 2, min_shots: Count = 1) -> None:
        self.min_ways, self.min_shots = min_ways, min_shots

    def ways(self, shape: Shape, n_classes: int, random: RandomState) -> int:
        return random.randint(self.min_ways, min(shape.n_way or 0, n_classes) + 1)

    def sizes(self, shape: Shape, available: np.ndarray, random: RandomState) -> tuple[int, int]:
        fewest = int(available.min())
        queries = min(shape.n_query, fewest // 2, fewest - self.min_shots)
        return random.randint(self.min_shots, min(shape.k_shot, fewest - queries) + 1), queries

    def smallest(self, shape: Shape) -> Shape:
        _require_range("min_ways", 2, self.min_ways, "n_way", shape.n_way or 0)
        _require_range("min_shots", 1, self.min_shots, "k_shot", shape.k_shot)
        return Shape(self.min_ways, self.min_shots, 1)


class MetaDataset(Protocol):
    """The tasks of Meta-Dataset (Triantafillou et al., 2020), with classes that are drawn without a hierarchy.

    The shape gives the most ways, the most that one class adds to the size of the support set, and the most queries
    of a class. The support set is shared out in proportion to the classes' sizes, each times a factor from 1/2 to 2.

    Args:
        min_ways: The fewest classes in a task.
        max_support: The most support examples in a task.

    Examples:
        >>> tasks = training_tasks(Glyphs(), Shape(50, 100, 10), 4, seed=0, step=0, protocol=MetaDataset())
    """

    def __init__(self, min_ways: Count = 5, max_support: Count = 500) -> None:
        self.min_ways, self.max_support = min_ways, max_support

    def ways(self, shape: Shape, n_classes: int, random: RandomState) -> int:
        return random.randint(self.min_ways, min(shape.n_way or 0, n_classes) + 1)

    def sizes(self, shape: Shape, available: np.ndarray, random: RandomState) -> tuple[np.ndarray, int]:
        queries = min(shape.n_query, int(available.min()) // 2)
        left, beta = available - queries, 1 - random.uniform()
        support = min(self.max_support, np.ceil(beta * left.clip(max=shape.k_shot)).sum())
        weights = available * np.exp(random.uniform(-math.log(2), math.log(2), len(available)))
        shots = 1 + (weights / weights.sum() * (support - len(available))).astype(int)
        return np.minimum(shots, left), queries

    def smallest(self, shape: Shape) -> Shape:
        _require_range("min_ways", 2, self.min_ways, "n_way", shape.n_way or 0)
        if self.max_support < (shape.n_way or 0):
            raise UsageError(f"protocol.max_support={self.max_support} is below n_way={shape.n_way}. Raise it.")
        return Shape(self.min_ways, 1, 1)


class ImbalancedQueries(Protocol):
    """Shares out `n_way * n_query` queries by a draw from a Dirichlet distribution (Veilleux et al., 2021).

    Args:
        alpha: The distribution's concentration. The lower it is, the more unequal the classes are.

    Examples:
        >>> evaluation_tasks(Glyphs(), "val", Shape(5, 1, 3), range(2), ImbalancedQueries(alpha=2.0)).query.y.shape
        torch.Size([2, 15])
    """

    is_regular = True

    def __init__(self, alpha: Positive = 2.0) -> None:
        if alpha < 0.01:  # NumPy's draws would all round to zero.
            raise UsageError(f"protocol.alpha={alpha}: must be at least 0.01, where one class has nearly all queries.")
        self.alpha, self._has_reported = alpha, False

    def sizes(self, shape: Shape, available: np.ndarray, random: RandomState) -> tuple[int, np.ndarray]:
        total, room = len(available) * shape.n_query, available - shape.k_shot
        exact = total * random.dirichlet(np.full(len(available), self.alpha))
        queries = np.minimum(exact.astype(int), room)
        if (exact.round() > room).any() and not self._has_reported:
            self._has_reported = True
            message = "Some classes are too small for their share of the queries, so those tasks are less imbalanced."
            findings.report(findings.Kind.UNUSUAL_DATA, f"{message} A lower n_query avoids that.")
        for _ in range(total - queries.sum()):  # The largest remainders are rounded up.
            queries[np.where(queries < room, exact - queries, -np.inf).argmax()] += 1
        return shape.k_shot, queries


class NoisyLabels(Protocol):
    """Symmetric label noise in the support set. It may leave a class without any example.

    Args:
        rate: The probability that a label is replaced by that of another of the task's classes, each equally likely.

    Examples:
        >>> tasks = evaluation_tasks(Glyphs(), "val", Shape(5, 5, 2), range(2), NoisyLabels(rate=0.2))
    """

    def __init__(self, rate: Fraction = 0.2) -> None:
        self.rate = rate

    def labels(self, true: np.ndarray, n_way: int, random: RandomState) -> np.ndarray:
        is_wrong = random.uniform(size=len(true)) < self.rate
        return (true + is_wrong * random.randint(1, n_way, len(true))) % n_way

    def smallest(self, shape: Shape) -> Shape:
        if shape.n_way == 1:
            raise UsageError("n_way=1 leaves no other class for a wrong label. Raise it, or use protocol=balanced.")
        return shape


def _require_range(key: str, least: int, value: int, bound: str, most: int) -> None:
    if not least <= value <= most:
        raise UsageError(
            f"protocol.{key}={value}: must be from {least} to {bound} and train_{bound}, one of which is {most}."
        )
