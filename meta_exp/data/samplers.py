"""Which examples make up an episode. A sampler deals in the examples' numbers, so it serves every kind of data."""

import random
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Split
from meta_exp.core.description import Splits
from meta_exp.core.episode import Shape
from meta_exp.core.protocol import Rules, Sizes

MOST_TRIES = 1000  # to find a group and sizes for which the support set can come before the queries


class Drawn(NamedTuple):
    task: Tensor  # `[tasks, ways]`: the place of each drawn class in its split, or `[tasks, 1]` for a group
    rows: Tensor  # `[tasks, ways, k_shot + n_query]`. Regression has one way.


class Pool(NamedTuple):
    """The examples that a sampler draws from. A cell is a class, or one class of one group."""

    names: list[str]  # of the classes or groups
    cells: np.ndarray  # `[examples]`: the place of each one's name, times `n_way`, plus its class within a group
    is_used: np.ndarray  # `[examples]`, false for a copy
    n_way: int = 1
    times: np.ndarray | None = None


class Sampler(ABC):
    """A class or group that is too small for an episode sits out.

    One that is large enough only with its copies takes part. Some of its queries then repeat each other, as the copies
    would have, but no query repeats a support example.

    Args:
        pool: The examples.
        splits: The names in each split.
        most_shuffled: Drawing from more examples than this takes a method whose time doesn't grow with their number.
    """

    units: str

    def __init__(self, pool: Pool, splits: Splits, most_shuffled: float = 1000) -> None:
        used = np.flatnonzero(pool.is_used)
        keys = (pool.cells[used],) if pool.times is None else (pool.times[used], pool.cells[used])
        self.order = torch.from_numpy(used[np.lexsort(keys)])
        counts, listed = (
            torch.from_numpy(np.bincount(cells, minlength=len(pool.names) * pool.n_way)).view(-1, pool.n_way)
            for cells in (pool.cells[used], pool.cells)
        )
        starts = counts.flatten().cumsum(0).view_as(counts) - counts
        place = {name: number for number, name in enumerate(pool.names)}
        places = {split: torch.tensor([place[name] for name in names]).long() for split, names in splits.items()}
        # For each split, these are `[classes or groups, n_way]`.
        self.starts, self.counts, self._listed = (
            {split: values[each] for split, each in places.items()} for values in (starts, counts, listed)
        )
        self.splits, self.most_shuffled, self._has_copies = splits, most_shuffled, len(used) < len(pool.cells)
        self._usable: dict[tuple[Split, int, int], Tensor] = {}

    @abstractmethod
    def draw(self, split: Split, shape: Shape, n_tasks: int, generator: torch.Generator) -> Drawn: ...

    @abstractmethod
    def draw_by(self, split: Split, rules: Rules, generator: torch.Generator) -> tuple[Drawn, Sizes]:
        """One task of the shape `sizes.largest`. A class with lower sizes repeats its rows to fill that."""

    @abstractmethod
    def check(self, split: Split, shape: Shape) -> None: ...

    def usable(self, split: Split, shape: Shape) -> Tensor:
        """The places of the classes or groups that have enough examples."""
        if (key := (split, shape.k_shot, shape.n_query)) not in self._usable:
            self._usable[key] = self._is_enough(split, shape).nonzero().flatten()
        return self._usable[key]

    def report_small(self, split: Split, shape: Shape) -> None:
        if small := self._small(split, shape):
            findings.report(
                findings.Kind.LEFT_OUT,
                f"{len(small):,} of the {len(self.splits[split]):,} {split} {self.units} are left out, as they lack "
                f"{self._needs(split, shape)}: {name_some(small, 5)}.",
            )

    def _small(self, split: Split, shape: Shape) -> list[str]:
        usable = set(self.usable(split, shape).tolist())
        return [name for place, name in enumerate(self.splits[split]) if place not in usable]

    def _is_enough(self, split: Split, shape: Shape) -> Tensor:
        return ((self._listed[split] >= shape.k_shot + shape.n_query) & (self.counts[split] > shape.k_shot)).all(dim=1)

    def _needs(self, split: Split, shape: Shape) -> str:
        prefix = "train_" if split == "train" else ""
        each = " of each class" * (self.counts[split].shape[1] > 1)
        different = f" ({shape.k_shot + 1} of them no copies)" * self._has_copies
        return f"{prefix}k_shot + {prefix}n_query = {shape.k_shot + shape.n_query} examples{each}{different}"

    def _rows(self, starts: Tensor, counts: Tensor, shape: Shape, generator: torch.Generator) -> Tensor:
        k, n = shape.k_shot, shape.k_shot + shape.n_query
        numbers = self._distinct(counts, n, generator)
        if self._has_copies:
            queries = k + torch.arange(n - k) % (counts[..., None] - k)
            numbers = torch.cat([numbers[..., :k], numbers.gather(-1, queries)], dim=-1)
        return self.order[starts[..., None] + numbers]

    def _sizes(self, counts: Tensor, rules: Rules) -> Sizes:
        """A class that is large enough only with its copies has their number of queries to offer."""
        different = counts.numpy()[0]
        shots, queries = rules.sizes(np.maximum(different, rules.smallest.k_shot + rules.smallest.n_query))
        return Sizes(np.minimum(shots, different - (queries > 0)), queries)

    def _rows_by(self, starts: Tensor, counts: Tensor, sizes: Sizes, generator: torch.Generator) -> Tensor:
        (shots, queries), (_, k, n) = sizes, sizes.largest
        numbers = self._distinct(counts, int((shots + queries).max()), generator)
        later = (shots * (queries > 0))[:, None] + _cycle(np.minimum(queries, counts.numpy()[0] - shots), n)
        places = torch.from_numpy(np.concatenate([_cycle(shots, k), later], axis=1)[None])
        return self.order.take(starts[..., None] + numbers.gather(-1, places))

    def _distinct(self, available: Tensor, n: int, generator: torch.Generator) -> Tensor:
        """For each entry of `available`, `n` different numbers in random order. Those that are below it come first."""
        if (most := max(n, int(available.max()))) > self.most_shuffled:
            stream = random.Random(int(torch.randint(2**62, (), generator=generator)))
            counts = available.flatten().tolist()
            numbers = [[*stream.sample(range(count), min(n, count)), *range(count, n)] for count in counts]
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
        return Drawn(
            classes, self._rows(self.starts[split].take(classes), self.counts[split].take(classes), shape, generator)
        )

    def draw_by(self, split: Split, rules: Rules, generator: torch.Generator) -> tuple[Drawn, Sizes]:
        usable = self.usable(split, rules.smallest)
        classes = usable[self._distinct(torch.tensor([len(usable)]), rules.ways(len(usable)), generator)]
        starts, counts = self.starts[split].take(classes), self.counts[split].take(classes)
        sizes = self._sizes(counts, rules)
        return Drawn(classes, self._rows_by(starts, counts, sizes, generator)), sizes

    def check(self, split: Split, shape: Shape) -> None:
        key = "train_n_way" if split == "train" else "n_way"
        n_classes, n_usable = len(self.splits[split]), len(self.usable(split, shape))
        if shape.n_way is None:
            raise UsageError("n_way: classification needs a number of classes, such as n_way=5.")
        if n_classes < shape.n_way:
            raise UsageError(
                f"{key}={shape.n_way}, but the {split} split has {n_classes} classes. Use at most {n_classes}. With "
                "your own data, you can also add classes, or set dataset.val_classes and dataset.test_classes."
            )
        if n_usable < shape.n_way:
            raise UsageError(
                f"{key}={shape.n_way}, but only {n_usable} of the {n_classes} {split} classes have "
                f"{self._needs(split, shape)}. The largest has {int(self.counts[split].max())}. Lower those keys, or "
                f"add examples to {name_some(self._small(split, shape), 20)}."
            )


class GroupSampler(Sampler):
    """A task is one group, such as a customer. In classification it has the same number of examples of each class."""

    units = "groups"

    def draw(self, split: Split, shape: Shape, n_tasks: int, generator: torch.Generator) -> Drawn:
        usable = self.usable(split, shape)
        groups = usable[torch.randint(len(usable), (n_tasks,), generator=generator)]
        rows = self._rows(self.starts[split][groups], self.counts[split][groups], shape, generator)
        return Drawn(groups[:, None], rows)

    def draw_by(self, split: Split, rules: Rules, generator: torch.Generator) -> tuple[Drawn, Sizes]:
        usable = self.usable(split, rules.smallest)
        for _ in range(MOST_TRIES):
            group = usable[torch.randint(len(usable), (1,), generator=generator)]
            starts, counts = self.starts[split][group], self.counts[split][group]
            if self._allows(starts, counts, sizes := self._sizes(counts, rules)):
                return Drawn(group[:, None], self._rows_by(starts, counts, sizes, generator)), sizes
        raise UsageError(
            f"protocol: hardly any {split} group has a support set of its sizes that is earlier than its queries. "
            "Lower k_shot and n_query, or see dataset.time."
        )

    def _allows(self, starts: Tensor, counts: Tensor, sizes: Sizes) -> bool:
        return True

    def check(self, split: Split, shape: Shape) -> None:
        if not len(self.usable(split, shape)):
            raise UsageError(
                f"None of the {len(self.splits[split]):,} {split} groups has {self._needs(split, shape)}. "
                "Add examples, or lower those keys."
            )


class TimeSampler(GroupSampler):
    """A task is one group at a random moment. Its support set is from before that, and its queries from then on."""

    def __init__(self, pool: Pool, splits: Splits, most_shuffled: float = 1000) -> None:
        super().__init__(pool, splits, most_shuffled)
        assert pool.times is not None
        cells, times = pool.cells[self.order.numpy()], pool.times[self.order.numpy()]
        # Each different time of each group is a moment. They count up through a group, and then through the next.
        ranks = np.unique(times, return_inverse=True)[1]
        moments = np.unique(cells // pool.n_way * len(times) + ranks, return_inverse=True)[1]
        self._moments, self._keys = torch.from_numpy(moments), torch.from_numpy(cells * len(times) + moments)

    def _is_enough(self, split: Split, shape: Shape) -> Tensor:
        starts, counts = self.starts[split], self.counts[split]
        is_enough = (counts >= shape.k_shot + shape.n_query).all(dim=1)
        first, last = self._present(starts[is_enough], counts[is_enough], shape.k_shot, shape.n_query)
        return is_enough.masked_scatter(is_enough, first <= last)

    def _needs(self, split: Split, shape: Shape) -> str:
        return f"{super()._needs(split, shape)}, with the support set earlier than the queries (see dataset.time)"

    def _present(self, starts: Tensor, counts: Tensor, k: Tensor | int, n: Tensor | int) -> tuple[Tensor, Tensor]:
        """Each group's first and last moment that has a support set before it, and queries from it on."""
        first = self._moments[starts + k - 1].amax(dim=1) + 1
        return first, self._moments[starts + counts - n].amin(dim=1)

    def _allows(self, starts: Tensor, counts: Tensor, sizes: Sizes) -> bool:
        first, last = self._present(starts, counts, *_at_least_one(sizes))
        return bool(first <= last)

    def _rows(self, starts: Tensor, counts: Tensor, shape: Shape, generator: torch.Generator) -> Tensor:
        return self._rows_by(starts, counts, Sizes(np.array([shape.k_shot]), np.array([shape.n_query])), generator)

    def _rows_by(self, starts: Tensor, counts: Tensor, sizes: Sizes, generator: torch.Generator) -> Tensor:
        first, last = self._present(starts, counts, *_at_least_one(sizes))
        now = first + torch.randint(2**62, first.shape, generator=generator) % (last + 1 - first)
        past = torch.searchsorted(self._keys, self._keys[starts] - self._moments[starts] + now[:, None]) - starts
        support, query = (
            self._distinct(available, n, generator).take_along_dim(torch.from_numpy(_cycle(wanted, n)[None]), -1)
            for available, wanted, n in zip((past, counts - past), sizes, sizes.largest[1:], strict=True)
        )
        return self.order[starts[..., None] + torch.cat([support, past[..., None] + query], dim=-1)]


def _at_least_one(sizes: Sizes) -> list[Tensor]:
    return [torch.from_numpy(each).clamp(min=1) for each in sizes]


def _cycle(counts: np.ndarray, length: int) -> np.ndarray:
    """`[counts, length]`: the numbers below each count, over and over."""
    return np.arange(length) % np.maximum(counts, 1)[:, None]
