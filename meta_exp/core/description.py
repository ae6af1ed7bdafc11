"""What a run's data is, in plain values and tensors, so that a checkpoint can keep it and work without the data."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from meta_exp.base.ranges import Split
from meta_exp.core.stored_objective import STORED_OBJECTIVE

Splits = dict[Split, list[str]]
MOST_HASHES, FEWEST_OF_A_CLASS = 100_000, 16  # in a checkpoint, where each takes 8 bytes
COMMON = 10  # An example that is in more classes than this is a placeholder, and tells none of them apart.


@dataclass(frozen=True)
class ClassContents:
    """What identifies classes or groups whatever they are called: the hashes of their examples.

    Attributes:
        names: The classes.
        hashes: The different hashes of each class in turn, in rising order.
        counts: `[classes]`, how many of `hashes` each class has.
        sizes: `[classes]`, how many different examples it has. In a sample, that may be more than `counts`.
        fewest_shared: Two classes that share fewer examples may do so by chance.
    """

    names: list[str]
    hashes: Tensor
    counts: Tensor
    sizes: Tensor
    fewest_shared: int = 2

    @classmethod
    def of(cls, names: list[str], places: np.ndarray, hashes: np.ndarray, fewest_shared: int = 2) -> Self:
        """From each example's hash, and the place of its class in `names`."""
        order = np.lexsort((hashes, places))
        places, hashes = places[order], hashes[order]
        is_new = np.r_[True, (places[1:] != places[:-1]) | (hashes[1:] != hashes[:-1])]
        sizes = torch.from_numpy(np.bincount(places[is_new], minlength=len(names)))
        return cls(names, torch.from_numpy(hashes[is_new]), sizes, sizes, fewest_shared)

    def sample(self, names: Collection[str]) -> "ClassContents":
        """Only these classes. A large one keeps its lowest hashes, which are a random sample of its examples."""
        is_named = torch.tensor([name in names for name in self.names])
        most = max(FEWEST_OF_A_CLASS, MOST_HASHES // max(1, len(names)))
        counts = self.counts.clamp(max=most) * is_named
        is_kept = _counting_up(self.counts) < counts.repeat_interleave(self.counts)
        kept = [name for name in self.names if name in names]
        return ClassContents(kept, self.hashes[is_kept], counts[is_named], self.sizes[is_named], self.fewest_shared)

    def same_classes(self, whole: "ClassContents") -> list[tuple[str, str]]:
        """Each pair of a class here and one in `whole` in which the smaller has most of its examples in the other."""
        hashes, order = whole.hashes.sort()
        first = torch.searchsorted(hashes, self.hashes)
        n_found = torch.searchsorted(hashes, self.hashes, right=True) - first
        n_found[n_found > COMMON] = 0
        here = torch.repeat_interleave(self.counts).repeat_interleave(n_found)
        there = torch.repeat_interleave(whole.counts)[order[first.repeat_interleave(n_found) + _counting_up(n_found)]]
        pairs, shared = (here * len(whole.names) + there).unique(return_counts=True)
        here, there = pairs // len(whole.names), pairs % len(whole.names)
        in_all = shared * self.sizes[here] / self.counts[here]
        is_same = shared >= max(self.fewest_shared, whole.fewest_shared)
        is_same &= 2 * in_all > self.sizes[here].minimum(whole.sizes[there])
        return [(self.names[a], whole.names[b]) for a, b in torch.stack([here, there], dim=1)[is_same].tolist()]


@dataclass(frozen=True)
class Description:
    """`TaskSource.describe_data` gives one.

    Attributes:
        input_shape: The shape of one example, or empty if it is a pytree.
        n_outputs: The size of the learner's output.
        objective: What `restore_objective` takes. It is None in reinforcement learning.
        other_sizes: Whatever else `TaskSource.sizes` offers to the constructors of the learner and the algorithm.
        splits: The classes or groups in each split. A checkpoint that doesn't know them has no splits at all.
        reader: What `meta_exp.data.restore_reader` takes, if new examples can be read from files.
        contents: A sample of the classes in the train and val splits, if their examples tell them apart.
        sketches: What `Sketcher.sample` gives for the same classes, which tells them even if they were saved anew.
        digest: Changes whenever the examples or their splits do. A source that generates its tasks has none.
        baseline: The fields of the `ShrunkenRidge` that was fitted to the groups.
        is_unchecked: The run began without the checks for copies and for time, so resuming it leaves them out.
        has_plain_names: Its folders are splits only if they are called exactly so, and its labels are taken as written.
    """

    input_shape: tuple[int, ...] = ()
    n_outputs: int = 1
    objective: dict[str, Any] | None = None
    other_sizes: dict[str, Any] = field(default_factory=dict)
    splits: Splits = field(default_factory=dict)
    reader: dict[str, Any] | None = None
    contents: ClassContents | None = None
    digest: str | None = None
    baseline: dict[str, Any] | None = None
    is_unchecked: bool = False
    has_plain_names: bool = False
    sketches: dict[str, Any] | None = None

    @classmethod
    def from_sizes(cls, sizes: dict[str, Any], splits: Splits) -> Self:
        others = dict(sizes)
        shape, n_outputs = others.pop("input_shape", ()), others.pop("n_outputs", 1)
        return cls(shape, n_outputs, others.pop(STORED_OBJECTIVE, None), others, splits)

    @property
    def sizes(self) -> dict[str, Any]:
        """What is offered to the constructors of the learner and the algorithm."""
        return {"input_shape": self.input_shape, "n_outputs": self.n_outputs, **self.other_sizes}

    def stored(self) -> dict[str, Any]:
        return vars(self) | {"contents": self.contents and vars(self.contents)}

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> Self:
        contents = stored.get("contents")
        return replace(cls(**stored), contents=ClassContents(**contents) if contents else None)


def _counting_up(counts: Tensor) -> Tensor:
    """0, 1, ... up to each of the counts in turn."""
    return torch.arange(int(counts.sum())) - (counts.cumsum(0) - counts).repeat_interleave(counts)
