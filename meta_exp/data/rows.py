"""Episodes from examples that are held in memory: the features of texts or images, a table's rows, or arrays."""

import copy
import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Split
from meta_exp.core.episode import Episode, Examples, Shape, TaskSource
from meta_exp.core.inputs import Inputs, map_inputs
from meta_exp.core.objective import Classification, Objective
from meta_exp.core.tasks import evaluation_generators
from meta_exp.data.listing import SPLITS
from meta_exp.data.samplers import ClassSampler, GroupSampler, Sampler

log = logging.getLogger(__name__)


class RowTasks(TaskSource):
    """Tasks that are draws of classes or, given `targets`, groups such as schools or patients.

    Args:
        inputs: Gives the learner's input for all examples. It is called only once the episodes have been checked,
            because an encoder may take long.
        names: Each example's class, or its group.
        splits: The names in each split.
        stored: What a checkpoint needs in order to read new examples.
        contents: Anything that changes whenever the examples do.
        targets: Where tasks are groups: real numbers `[examples, 1]`, or places `[examples]` in `fixed_classes`.
        fixed_classes: The classes that every group has.
    """

    objective: Objective = Classification()
    frozen_inputs: Callable[[], Tensor] | None = None  # the features that a baseline uses, if the inputs are tokens

    def __init__(
        self,
        inputs: Callable[[], Inputs],
        names: Sequence[str],
        splits: dict[Split, list[str]],
        stored: dict[str, Any],
        contents: object,
        targets: Tensor | None = None,
        fixed_classes: list[str] | None = None,
    ) -> None:
        self.compute_inputs, self.splits, self.stored = inputs, splits, stored
        self.targets, self.fixed_classes = targets, fixed_classes
        units, places = places_of(names)
        self.sampler: Sampler
        if targets is None:
            self.sampler = ClassSampler(dict(zip(units, np.bincount(places).tolist(), strict=True)), splits)
        else:
            n_way = len(fixed_classes) if fixed_classes else 1
            places = places * n_way + targets.numpy() if fixed_classes else places
            counts = np.bincount(places, minlength=len(units) * n_way).reshape(-1, n_way).tolist()
            self.sampler = GroupSampler(dict(zip(units, counts, strict=True)), splits)
        self.order = torch.from_numpy(places.argsort(kind="stable"))
        self.digest = digest_of(contents, targets, places, splits)
        self._warned: set[tuple[Split, int]] = set()

    @cached_property
    def inputs(self) -> Inputs:
        return self.compute_inputs()

    @property
    def input_shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return tuple(self.inputs.shape[1:]) if isinstance(self.inputs, Tensor) else ()

    def sample(self, split: Split, shape: Shape, n_tasks: int, generator: torch.Generator) -> Episode:
        self.check(split, shape)
        task, rows = self.sampler.draw(split, shape, n_tasks, generator)
        support, query = self.order[rows].split([shape.k_shot, shape.n_query], dim=2)
        if self.fixed_classes:  # The methods expect the ids of a task's classes here.
            task = torch.arange(len(self.fixed_classes)).repeat(n_tasks, 1)
        return Episode(self._examples(support), self._examples(query), task)

    def check(self, split: Split, shape: Shape) -> None:
        key = "train_n_way" if split == "train" else "n_way"
        if (classes := self.fixed_classes) and shape.n_way != len(classes):
            raise UsageError(
                f"{key}: every task has the target's {len(classes)} classes ({name_some(classes, 5)}). "
                f"Set {key}={len(classes)}."
            )
        if not self.objective.has_classes and shape.n_way is not None:
            raise UsageError(f"{key}: these tasks have no classes. Leave {key} out.")
        self.sampler.check(split, shape)

    def check_splits(self, shapes: dict[Split, Shape]) -> None:
        super().check_splits(shapes)
        for split, shape in shapes.items():
            if (key := (split, shape.k_shot + shape.n_query)) not in self._warned:
                self._warned.add(key)
                self.sampler.warn_of_small(split, shape)

    def sizes(self, shape: Shape) -> dict[str, object]:
        sizes = {**super().sizes(shape), "tasks_are_groups": self.targets is not None, **self.stored}
        if len(self.input_shape) == 1:
            sizes["input_mean"] = self._training_mean
        if self.objective.has_classes:
            sizes["n_train_classes"] = len(self.fixed_classes or self.splits["train"])
        return sizes

    def task_groups(self, split: Split, shape: Shape, n_tasks: int) -> list[int] | None:
        if self.targets is None:
            return None
        generators = evaluation_generators(split, range(n_tasks))
        return [int(self.sampler.draw(split, shape, 1, generator).task) for generator in generators]

    def class_names(self) -> dict[Split, list[str]]:
        return self.splits

    def without_tokens(self) -> Self:
        """The same episodes, with the frozen model's features in place of tokens."""
        if self.frozen_inputs is None:
            return self
        frozen = copy.copy(self)
        frozen.inputs = self.frozen_inputs()
        return frozen

    def describe(self, what: str, notes: Sequence[str]) -> None:
        log.info("%s:", what)
        for split, counts in self.sampler.counts.items():
            if len(counts):
                sizes = counts.view(len(counts), -1).sum(dim=1)
                each = " to ".join(f"{n:,}" for n in sorted({int(sizes.min()), int(sizes.max())}))
                found = f"{len(sizes):,} {self.sampler.units}, {int(sizes.sum()):,} examples, {each} in each"
                log.info("  %-5s %s: %s", split, found, name_some(self.splits[split], 3))
        for note in notes:
            log.info("  %s", note)

    @cached_property
    def _training_mean(self) -> Tensor:
        """It is zero where a file is only tested on. The checkpoint's own mean then takes its place."""
        starts, counts = (each["train"].flatten().tolist() for each in (self.sampler.starts, self.sampler.counts))
        sums = (self.inputs[self.order[start : start + n]].sum(dim=0) for start, n in zip(starts, counts, strict=True))
        return sum(sums, torch.zeros(self.input_shape)) / max(1, sum(counts))

    def _examples(self, rows: Tensor) -> Examples:
        """`rows` is `[tasks, ways, examples]`."""
        x = map_inputs(lambda tensor: tensor[rows.flatten(1)], self.inputs)
        if self.targets is not None:
            return Examples(x, self.targets[rows.flatten(1)])
        n_tasks, n_way, n_each = rows.shape
        return Examples(x, torch.arange(n_way).repeat_interleave(n_each).repeat(n_tasks, 1))


def places_of(names: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The different names in order, and the place of each of `names` among them."""
    place = {name: number for number, name in enumerate(sorted(set(names)))}
    return list(place), np.fromiter(map(place.__getitem__, names), np.int64, len(names))


def digest_of(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, tuple):
            part = digest_of(*part)
        digest.update(
            np.ascontiguousarray(part).data if isinstance(part, np.ndarray | Tensor) else ascii(part).encode()
        )
    return digest.hexdigest()[:16]


def warn_of_duplicates(
    examples: Sequence[object], names: Sequence[str], splits: dict[Split, list[str]], where: Callable[[int], str]
) -> None:
    """`examples` holds a key for each example, which is equal for identical ones."""
    split_of = {name: split for split in SPLITS for name in splits[split]}
    repeats = Counter(examples)
    first_rows: dict[object, dict[Split, int]] = {}
    for row, example in enumerate(examples):
        if repeats[example] > 1:
            first_rows.setdefault(example, {}).setdefault(split_of[names[row]], row)
    if crossing := [rows for rows in first_rows.values() if len(rows) > 1]:
        lines = [" = ".join(f"{where(row)} ({split})" for split, row in rows.items()) for rows in crossing[:5]]
        log.warning(
            "Identical examples in different splits (%s), which can skew scores:\n  %s",
            f"{len(crossing):,}",
            "\n  ".join(lines),
        )


def row_keys(*tensors: Tensor) -> list[int]:
    """A hash of each example. Its arithmetic is in integers, which can't round equal examples differently."""
    keys, generator = torch.zeros(len(tensors[0]), dtype=torch.long), torch.Generator().manual_seed(0)
    for tensor in tensors:
        bits = tensor.reshape(len(tensor), -1).float().view(torch.int32)
        weights = torch.randint(2**62, (bits.shape[1],), generator=generator) | 1
        keys += torch.cat([(part * weights).sum(dim=1) for part in bits.split(1 + 10**6 // bits.shape[1])])
    return keys.tolist()
