"""What a task looks like to an algorithm, and where tasks come from."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Split
from meta_exp.core.arguments import keep_config_arguments
from meta_exp.core.description import ClassContents, Description
from meta_exp.core.inputs import Inputs, map_inputs, tensors_of
from meta_exp.core.objective import BUILT_IN, Objective, require_objective
from meta_exp.core.stored_objective import STORED_OBJECTIVE, store_objective


class Examples(NamedTuple):
    """The support set or the query set of a task.

    Attributes:
        x: Inputs `[examples, ...]`, or any nesting of dicts, tuples and lists of such tensors (a pytree).
        y: Labels `[examples]` that count from 0, or targets `[examples, ...]`.

    Examples:
        >>> examples = Examples(x={"ids": torch.zeros(6, 12)}, y=torch.arange(6))
        >>> examples.select(slice(2)).x["ids"].shape
        torch.Size([2, 12])
        >>> on_cpu = examples.map(lambda tensor: tensor.to("cpu"))
    """

    x: Inputs
    y: Tensor

    def map(self, function: Callable[[Tensor], Tensor]) -> "Examples":
        """Transform every tensor, in both `x` and `y`.

        Args:
            function: Takes a tensor and returns its replacement.
        """
        return Examples(map_inputs(function, self.x), function(self.y))

    def select(self, rows: slice | Tensor) -> "Examples":
        """Some of the examples. Unlike indexing `x`, this also works for a pytree.

        Args:
            rows: A slice, or the examples' indices `[chosen]`.
        """
        return self.map(lambda tensor: tensor[rows])


class Episode(NamedTuple):
    """The examples of one task. A meta-batch is an Episode with a leading axis of tasks on every tensor.

    Attributes:
        support: The examples that a method adapts to.
        query: The examples that it is then scored on.
        task: The ids of the task's classes `[n_way]`, or the task's parameters, such as an amplitude and a phase.

    Examples:
        >>> episodes = training_tasks(Sinusoid(), Shape(None, k_shot=5, n_query=10), n_tasks=3, seed=0, step=0)
        >>> episodes.support.x.shape
        torch.Size([3, 5, 1])
        >>> support, query, task = episodes.map(torch.Tensor.double).select(0)
        >>> query.y.shape
        torch.Size([10, 1])
    """

    support: Examples
    query: Examples
    task: Tensor

    def tensors(self) -> tuple[Tensor, ...]:
        return (*tensors_of(self.support.x), self.support.y, *tensors_of(self.query.x), self.query.y, self.task)

    @classmethod
    def from_tensors(cls, tensors: Sequence[Tensor]) -> "Episode":
        """The inverse of `tensors`, for an episode whose inputs are plain tensors."""
        return cls(Examples(*tensors[:2]), Examples(*tensors[2:4]), tensors[4])

    def map(self, function: Callable[[Tensor], Tensor]) -> "Episode":
        """Transform every tensor of the episode.

        Args:
            function: Takes a tensor and returns its replacement.
        """
        return type(self)(self.support.map(function), self.query.map(function), function(self.task))

    def select(self, tasks: int | slice) -> "Episode":
        """One task of a meta-batch, or a smaller meta-batch.

        Args:
            tasks: An index, which drops the axis of tasks, or a slice, which keeps it.
        """
        return self.map(lambda tensor: tensor[tasks])

    @property
    def n_tasks(self) -> int:
        return len(self.task)


class Shape(NamedTuple):
    """The size of an episode.

    Attributes:
        n_way: The number of classes. It is None for tasks without classes.
        k_shot: The support examples of each class, or in all if there are no classes.
        n_query: The query examples, counted in the same way.

    Examples:
        >>> five_way_one_shot = Shape(n_way=5, k_shot=1, n_query=15)  # 5 support and 75 query examples
        >>> regression = Shape(n_way=None, k_shot=10, n_query=10)
    """

    n_way: int | None
    k_shot: int
    n_query: int


class TaskSource(ABC):
    """A distribution of tasks, with a split each for training, validation and test.

    A subclass defines `sample`, and sets `objective`. The queries of its episodes are shuffled afterwards.

    Attributes:
        objective: The loss and the score of the tasks.
        input_shape: The shape of one example. A source whose inputs are pytrees may leave it empty.
        fixed_classes: The names of the classes, if every task has the same ones in the same order.
        data_digest: Anything that changes whenever the data does. A run then refuses to resume on changed data.

    Examples:
        >>> class Lines(TaskSource):
        ...     objective, input_shape = Regression(), (1,)
        ...
        ...     def sample(self, split, shape, n_tasks, generator):
        ...         slope = torch.randn(n_tasks, 1, generator=generator)
        ...         support, query = (torch.randn(n_tasks, n, 1, generator=generator) for n in shape[1:])
        ...         return Episode(*(Examples(x, slope[:, None] * x) for x in (support, query)), task=slope)
        >>> shape = Shape(None, k_shot=5, n_query=10)
        >>> Lines().check("val", shape)
        >>> Lines().sizes(shape)["n_outputs"]
        1
        >>> evaluation_tasks(Lines(), "val", shape, range(3)).query.y.shape
        torch.Size([3, 10, 1])
    """

    objective: Objective
    input_shape: tuple[int, ...] = ()
    fixed_classes: list[str] | None = None
    data_digest: str | None = None
    own_figure: str | None = None  # "sinusoids" or "paths", for the two sources whose tasks can be drawn

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        keep_config_arguments(cls)

    @abstractmethod
    def sample(self, split: Split, shape: Shape, n_tasks: int, generator: torch.Generator) -> Episode:
        """Draw a meta-batch.

        Args:
            split: `"train"`, `"val"` or `"test"`.
            shape: The classes, support examples and query examples of an episode.
            n_tasks: The number of tasks.
            generator: A generator on the CPU. All randomness must come from it, so that runs resume exactly.

        Returns:
            Inputs `[tasks, examples, *input_shape]`, with labels `[tasks, examples]` or targets
                `[tasks, examples, ...]`. For classes, `task` holds their ids `[tasks, n_way]`.
        """

    def check(self, split: Split, shape: Shape) -> None:
        """Raise a `UsageError` if a split can't supply episodes of this shape. An override calls this one too.

        Args:
            split: `"train"`, `"val"` or `"test"`.
            shape: The classes, support examples and query examples of an episode.
        """
        require_objective(getattr(self, "objective", None))
        if self.objective.has_classes and shape.n_way is None:
            raise UsageError("n_way: classification needs a number of classes, such as n_way=5.")
        if not self.objective.has_classes and shape.n_way is not None:
            raise UsageError("n_way: these tasks have no classes. Leave n_way and ways out.")
        if type(self.objective) not in map(type, BUILT_IN.values()) and STORED_OBJECTIVE not in self.sizes(shape):
            raise UsageError(
                f"dataset: {type(self).__name__}.sizes must return {{**super().sizes(shape), ...}}, so that "
                "checkpoints remember its objective."
            )

    def check_splits(self, shapes: dict[Split, Shape]) -> None:
        """Check all the episodes that a run will ask for. Override it to name every problem at once."""
        for split, shape in shapes.items():
            self.check(split, shape)

    def sizes(self, shape: Shape) -> dict[str, object]:
        """Plain values for the constructors of the learner and the algorithm, such as `input_shape` and `n_outputs`.

        A constructor gets each value for which it has an argument. A checkpoint keeps the values, so that it loads
        without the data. An override adds to `super().sizes(shape)`.

        Args:
            shape: The shape of an evaluation episode.
        """
        objective = store_objective(self.objective)
        return {"input_shape": self.input_shape, "n_outputs": shape.n_way or 1, STORED_OBJECTIVE: objective}

    def class_names(self) -> dict[Split, list[str]]:
        """The names of each split's classes, in the order of their ids. By default the lists are empty.

        Examples:
            >>> len(Glyphs().class_names()["val"])
            25
        """
        return {"train": [], "val": [], "test": []}

    def describe_data(self, shape: Shape) -> Description:
        """All that a checkpoint keeps of the data."""
        return Description.from_sizes(self.sizes(shape), self.class_names())

    def class_contents(self) -> ClassContents | None:
        """What identifies the classes besides their names, if anything does."""
        return None

    def leave_out_of_test(self, names: Collection[str], hashes: Tensor, spared: Collection[str]) -> bool:
        """Drop these classes, and the examples with these hashes outside the `spared` classes. False if it can't."""
        return False

    def through_encoder(self, encoder: str, device: torch.device | str) -> "TaskSource":
        """The same classes, with a frozen encoder's features as the inputs."""
        raise UsageError(f"An encoder reads texts or images, and {type(self).__name__} has neither. Leave encoder out.")

    def with_whole_inputs(self) -> Self:
        """The same source, but one that trains on parts of its inputs gives them whole, as it does in evaluation."""
        return self

    def for_baseline(self) -> "TaskSource | None":
        """The same episodes with the inputs that a baseline takes, or None if no baseline is wanted."""
        return self

    def task_groups(self, split: Split, shape: Shape, n_tasks: int) -> list[int] | None:
        """The group of each of the first evaluation tasks, if tasks come from groups such as patients.

        Tasks of one group are alike, so the interval of a score is then taken over the groups.
        """
        return None

    def task_datasets(self, split: Split, n_tasks: int) -> list[str] | None:
        """The data set of each of the first evaluation tasks, if there are several."""
        return None

    def to(self, device: torch.device) -> "TaskSource":
        """Keep the data on `device`, where that helps. The episodes must stay the same."""
        return self


def seed_for(*purpose: object) -> int:
    """A seed that is the same on every machine. It has 32 bits, because a CPU generator reads no more."""
    return int.from_bytes(hashlib.sha256(repr(purpose).encode()).digest()[:4])
