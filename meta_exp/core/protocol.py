"""How episodes depart from N classes with K clean examples each. `meta_exp.data.protocols` has the published ways."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.random import RandomState
from numpy.typing import ArrayLike

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Split
from meta_exp.core.arguments import keep_config_arguments
from meta_exp.core.episode import Episode, Shape, TaskSource


class Protocol:
    """The rules by which a classification task is drawn. As it stands, it draws balanced and clean tasks.

    A subclass overrides any of `ways`, `sizes` and `labels`, which are called in that order for each task. All their
    randomness must come from `random`, so that runs resume exactly and every method meets the same tasks.

    Attributes:
        is_regular: Whether all tasks have the same numbers of classes, support examples and queries, and support for
            every class. They then need no padding.

    Examples:
        >>> class RareAndCommon(meta_exp.Protocol):  # two classes, of which the common one has one wrong label
        ...     def ways(self, shape, n_classes, random):
        ...         return 2
        ...
        ...     def sizes(self, shape, available, random):
        ...         return [1, shape.k_shot], shape.n_query
        ...
        ...     def labels(self, true, n_way, random):
        ...         true[random.choice(true.nonzero()[0])] = 0
        ...         return true
        ...
        ...     def smallest(self, shape):
        ...         return shape._replace(n_way=2)
        >>> evaluation_tasks(Glyphs(), "val", Shape(5, 4, 5), range(1), RareAndCommon()).support.y
        tensor([[0, 0, 1, 1, 1]])
    """

    is_regular: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        keep_config_arguments(cls)

    def ways(self, shape: Shape, n_classes: int, random: RandomState) -> int:
        """The number of classes in a task, which is at most `shape.n_way`.

        Args:
            shape: The run's `n_way`, `k_shot` and `n_query`, or those of its training.
            n_classes: The classes that there are to draw from.
            random: NumPy's generator.
        """
        assert shape.n_way is not None
        return shape.n_way

    def sizes(self, shape: Shape, available: np.ndarray, random: RandomState) -> tuple[ArrayLike, ArrayLike]:
        """The numbers of support examples and of queries. Each is one number for all classes, or one for each class.

        Args:
            shape: As for `ways`.
            available: `[ways]`, the examples that each of the task's classes has.
            random: NumPy's generator.
        """
        return shape.k_shot, shape.n_query

    def labels(self, true: np.ndarray, n_way: int, random: RandomState) -> np.ndarray:
        """The labels that the support examples are given. The queries keep their true ones.

        Args:
            true: `[examples]`, the support set's true labels.
            n_way: The number of classes in this task.
            random: NumPy's generator.
        """
        return true

    def smallest(self, shape: Shape) -> Shape:
        """The least that the data must supply. A class with fewer examples is left out.

        Args:
            shape: As for `ways`.
        """
        return shape


class Sizes(NamedTuple):
    """The support examples `[ways]` and the queries `[ways]` of each class in a task."""

    shots: np.ndarray
    queries: np.ndarray

    @property
    def largest(self) -> Shape:
        return Shape(len(self.shots), int(self.shots.max()), int(self.queries.max()))


class Plan(NamedTuple):
    """A task whose examples haven't been read yet."""

    sizes: Sizes
    read: Callable[[], Episode]  # gives a meta-batch of one task of the shape `sizes.largest`, which is then cut down
    group: int | None = None  # its place in the split, where tasks are groups


class Rules(NamedTuple):
    """A protocol as it applies to one source and shape, with checks of what it returns."""

    protocol: Protocol
    shape: Shape
    smallest: Shape
    random: RandomState

    def ways(self, n_classes: int) -> int:
        n_way, most = self.protocol.ways(self.shape, n_classes, self.random), min(n_classes, self.shape.n_way or 0)
        if not (isinstance(n_way, int | np.integer) and 1 <= n_way <= most):
            raise self._fault(f"ways gave {n_way!r}, and must give a whole number from 1 to {most}")
        return int(n_way)

    def sizes(self, available: np.ndarray) -> Sizes:
        given = [np.asarray(each) for each in self.protocol.sizes(self.shape, available.copy(), self.random)]
        if len(given) != 2 or any(x.dtype.kind not in "iu" or x.shape not in ((), available.shape) for x in given):
            raise self._fault(f"sizes must give shots and queries, each as one whole number or {len(available)}")
        shots, queries = (np.full(len(available), each, np.int64) for each in given)
        if min(shots.min(), queries.min()) < 0 or not (shots * queries).any():
            raise self._fault("sizes must give no negative number, and some class both shots and queries")
        if (shots + queries > available).any():
            raise self._fault(f"sizes asked for {(shots + queries).tolist()} examples of {available.tolist()}")
        return Sizes(shots, queries)

    def labels(self, true: np.ndarray, n_way: int) -> np.ndarray:
        given = np.asarray(self.protocol.labels(true.copy(), n_way, self.random))
        if given.dtype.kind not in "iu" or given.shape != true.shape or given.min() < 0 or given.max() >= n_way:
            raise self._fault(f"labels must give a whole number from 0 to {n_way - 1} for each support example")
        return given.astype(np.int64)

    def _fault(self, what: str) -> UsageError:
        return UsageError(f"protocol: {type(self.protocol).__name__}.{what}.")


class KnowsClassSizes(TaskSource):
    """A source that can tell a protocol how many examples each class has."""

    @abstractmethod
    def plan(self, split: Split, rules: Rules, generator: torch.Generator) -> Plan: ...


def plan_task(source: TaskSource, split: Split, rules: Rules, generator: torch.Generator) -> Plan:
    """Any other source is taken to have large classes, and its own `check` objects if it doesn't."""
    if isinstance(source, KnowsClassSizes) and type(source).sample.__module__.startswith("meta_exp."):
        return source.plan(split, rules, generator)
    most_ways, k_shot, n_query = rules.shape
    assert most_ways is not None
    n_way = most_ways if source.fixed_classes else rules.ways(len(source.class_names()[split]) or most_ways)
    sizes = rules.sizes(np.full(n_way, 2 * most_ways * (k_shot + n_query)))
    source.check(split, sizes.largest)
    return Plan(sizes, lambda: source.sample(split, sizes.largest, 1, generator))


def smallest_shape(source: TaskSource, shape: Shape, protocol: Protocol | None) -> Shape:
    """What the source must be able to supply."""
    if protocol is None:
        return shape
    if not source.objective.has_classes or shape.n_way is None:
        raise UsageError("protocol: it applies to classes, and these tasks have none. Use protocol=balanced.")
    smallest = protocol.smallest(shape)
    return smallest._replace(n_way=shape.n_way) if source.fixed_classes else smallest


def changes_sizes(protocol: Protocol) -> bool:
    return type(protocol).ways is not Protocol.ways or type(protocol).sizes is not Protocol.sizes
