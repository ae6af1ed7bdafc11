"""Which examples make up an episode. A sampler deals in row numbers, so it serves every kind of data."""

import logging
import random
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Split
from meta_exp.core.episode import Shape

log = logging.getLogger(__name__)


class Drawn(NamedTuple):
    task: Tensor  # `[tasks, ways]`: the place of each drawn class in its split, or `[tasks, 1]` for a group
    rows: Tensor  # `[tasks, ways, k_shot + n_query]`. Regression has one way.


class Sampler(ABC):
    """Draws from examples that are sorted as `counts` is. A class or group that is too small for an episode sits out.

    Args:
        counts: The number of examples of each class or group. A group may have a number for each of its classes.
        splits: The names in each split.
        most_shuffled: Drawing from more examples than this takes a method whose time doesn't grow with their number.
    """

    units: str

    def __init__(
        self, counts: Mapping[str, int | Sequence[int]], splits: dict[Split, list[str]], most_shuffled: float = 1000
    ) -> None:
        sizes, place = torch.tensor(list(counts.values())), {name: number for number, name in enumerate(counts)}
        starts = sizes.flatten().cumsum(0).view_as(sizes) - sizes
        places = {split: torch.tensor([place[name] for name in names]).long() for split, names in splits.items()}
        self.starts = {split: starts[each] for split, each in places.items()}
        self.counts = {split: sizes[each] for split, each in places.items()}
        self.splits, self.most_shuffled = splits, most_shuffled
        self._usable: dict[tuple[Split, int], Tensor] = {}

    @abstractmethod
    def draw(self, split: Split, shape: Shape, n_tasks: int, generator: torch.Generator) -> Drawn: ...

    @abstractmethod
    def check(self, split: Split, shape: Shape) -> None: ...

    def usable(self, split: Split, shape: Shape) -> Tensor:
        """The places of the classes or groups that have enough examples."""
        key = split, shape.k_shot + shape.n_query
        if key not in self._usable:
            is_enough = self.counts[split] >= key[1]
            self._usable[key] = (is_enough.all(dim=1) if is_enough.dim() == 2 else is_enough).nonzero().flatten()
        return self._usable[key]

    def warn_of_small(self, split: Split, shape: Shape) -> None:
        usable = set(self.usable(split, shape).tolist())
        if small := [name for place, name in enumerate(self.splits[split]) if place not in usable]:
            log.warning(
                f"Left out, as {split} {self.units} with fewer than {self._needs(split, shape)} "
                f"({len(small):,} of {len(self.splits[split]):,}): {name_some(small, 5)}"
            )

    def _needs(self, split: Split, shape: Shape) -> str:
        prefix = "train_" if split == "train" else ""
        each = " of each class" if self.counts[split].dim() == 2 and self.counts[split].shape[1] > 1 else ""
        return f"{prefix}k_shot + {prefix}n_query = {shape.k_shot + shape.n_query} examples{each}"

    def _rows(self, split: Split, chosen: Tensor, shape: Shape, generator: torch.Generator) -> Tensor:
        counts = self.counts[split][chosen]
        return self.starts[split][chosen][..., None] + self._distinct(counts, shape.k_shot + shape.n_query, generator)

    def _distinct(self, available: Tensor, n: int, generator: torch.Generator) -> Tensor:
        """For each entry of `available`, `n` different numbers below it, in random order."""
        if (most := int(available.max())) > self.most_shuffled:
            stream = random.Random(int(torch.randint(2**62, (), generator=generator)))
            numbers = [stream.sample(range(count), n) for count in available.flatten().tolist()]
            return torch.tensor(numbers).view(*available.shape, n)
        keys = torch.rand(*available.shape, most, generator=generator, dtype=torch.float64)  # float32 would tie
        return keys.masked_fill(torch.arange(most) >= available[..., None], -1).topk(n).indices


class ClassSampler(Sampler):
    """A task is `n_way` classes in random order, and a class's label is its place in that order."""

    units = "classes"

    def draw(self, split: Split, shape: Shape, n_tasks: int, generator: torch.Generator) -> Drawn:
        assert shape.n_way is not None
        usable = self.usable(split, shape)
        classes = usable[self._distinct(torch.full((n_tasks,), len(usable)), shape.n_way, generator)]
        return Drawn(classes, self._rows(split, classes, shape, generator))

    def check(self, split: Split, shape: Shape) -> None:
        key = "train_n_way" if split == "train" else "n_way"
        n_classes, n_usable = len(self.splits[split]), len(self.usable(split, shape))
        if shape.n_way is None:
            raise UsageError("n_way: classification needs a number of classes, such as n_way=5.")
        if n_classes < shape.n_way:
            raise UsageError(
                f"{key}={shape.n_way}, but the {split} split has {n_classes} classes. Lower it, add classes, or "
                "divide them otherwise (dataset.val_classes, dataset.test_classes)."
            )
        if n_usable < shape.n_way:
            raise UsageError(
                f"{key}={shape.n_way}, but only {n_usable} of the {n_classes} {split} classes have "
                f"{self._needs(split, shape)}. Add examples, or lower those keys."
            )


class GroupSampler(Sampler):
    """A task is one group, such as a customer. In classification it has the same number of examples of each class."""

    units = "groups"

    def draw(self, split: Split, shape: Shape, n_tasks: int, generator: torch.Generator) -> Drawn:
        usable = self.usable(split, shape)
        groups = usable[torch.randint(len(usable), (n_tasks,), generator=generator)]
        return Drawn(groups[:, None], self._rows(split, groups, shape, generator))

    def check(self, split: Split, shape: Shape) -> None:
        if not len(self.usable(split, shape)):
            raise UsageError(
                f"None of the {len(self.splits[split]):,} {split} groups has {self._needs(split, shape)}. "
                "Add examples, or lower those keys."
            )
