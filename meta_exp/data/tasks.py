"""The one path from labelled examples to episodes, for every kind of data."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Split
from meta_exp.core.description import ClassContents, Description, Splits
from meta_exp.core.episode import Episode, Examples, Shape, TaskSource
from meta_exp.core.inputs import Inputs, map_inputs
from meta_exp.core.objective import Classification, Objective
from meta_exp.core.protocol import KnowsClassSizes, Plan, Rules
from meta_exp.core.tasks import evaluation_generators
from meta_exp.data.checks import class_contents, examples_to_use
from meta_exp.data.hashes import digest_of, places_of
from meta_exp.data.readers import LabelledExamples, Reader
from meta_exp.data.samplers import ClassSampler, Drawn, GroupSampler, Pool, Sampler, TimeSampler
from meta_exp.data.sketches import Sketcher
from meta_exp.data.splits import Trained

log = logging.getLogger(__name__)


class ExampleTasks(KnowsClassSizes):
    """Tasks that are draws of the examples' classes or, if the examples have groups, one group each.

    A new kind of data reads its examples, calls `divide`, and passes both here. If its `x` isn't yet what a learner
    takes, it overrides `inputs`.

    Args:
        examples: They are checked here.
        splits: The classes or groups in each split.
        reader: What a checkpoint stores, in order to read new examples.
        trained: The checkpoint that the run starts from, resumes or tests.
        targets: Where tasks are groups: scaled numbers `[examples, 1]`, or places `[examples]` in `fixed_classes`.

    Attributes:
        is_benchmark: A benchmark is compared with published scores, and has no baseline.
        few_classes_advice: What to do if all the classes together are too few for the episodes.
    """

    objective: Objective = Classification()
    is_benchmark = False
    most_shuffled: float = 1000
    few_classes_advice: str | None = None
    baseline: dict[str, Any] | None = None

    def __init__(
        self,
        examples: LabelledExamples,
        splits: Splits,
        reader: Reader | None = None,
        trained: Trained | None = None,
        targets: Tensor | None = None,
    ) -> None:
        self.examples, self.reader, self.trained, self.targets = examples, reader, trained, targets
        self.splits = self._all_splits = splits
        names, cells = places_of(examples.names)
        n_way = len(self.fixed_classes or [None])
        if self.fixed_classes and targets is not None:
            cells = cells * n_way + targets.numpy()
        only_reports, exact_labels = bool(trained and trained.is_unchecked), bool(reader and reader.exact_labels)
        is_used = examples_to_use(examples, splits, self.class_contents(), only_reports, exact_labels)
        self._pool = Pool(names, cells, is_used, n_way, examples.times)
        self.sampler = self._make_sampler()

    @cached_property
    def inputs(self) -> Inputs:
        """The learner's input for all examples. It is needed only after the checks, as an encoder may take long."""
        return self.examples.x

    @property
    def input_shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return tuple(self.inputs.shape[1:]) if isinstance(self.inputs, Tensor) else ()

    @cached_property
    def data_digest(self) -> str:  # type: ignore[override]
        times = () if self.examples.times is None else (self.examples.times,)
        return digest_of(self._digested(), self.targets, self._pool.cells, self._all_splits, *times)

    def sample(self, split: Split, shape: Shape, n_tasks: int, generator: torch.Generator) -> Episode:
        self.check(split, shape)
        return self._read(split, shape, self.sampler.draw(split, shape, n_tasks, generator), generator)

    def plan(self, split: Split, rules: Rules, generator: torch.Generator) -> Plan:
        self.check(split, rules.smallest)
        drawn, sizes = self.sampler.draw_by(split, rules, generator)
        group = None if self.targets is None else int(drawn.task)
        return Plan(sizes, partial(self._read, split, sizes.largest, drawn, generator), group)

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
        ways = {split: shape.n_way or 0 for split, shape in shapes.items()}
        n_classes, needed = sum(map(len, self._all_splits.values())), sum(ways.values())
        # A larger train_n_way is named by the check of the train split, because a smaller n_way wouldn't help.
        if self.few_classes_advice and n_classes < needed and 0 < ways.get("train", 0) <= ways.get("val", 0):
            raise UsageError(
                f"The data has too few classes: {n_classes}, where these episodes need {needed} for training, "
                f"validation and test, which share none. {self.few_classes_advice}"
            )
        super().check_splits(shapes)
        for split, shape in shapes.items():
            self.sampler.report_small(split, shape)

    def sizes(self, shape: Shape) -> dict[str, object]:
        sizes = {**super().sizes(shape), "tasks_are_groups": self.targets is not None}
        if len(self.input_shape) == 1:
            sizes["input_mean"] = self._training_mean
        if self.objective.has_classes:
            sizes["n_train_classes"] = len(self.fixed_classes or self.splits["train"])
        return sizes

    def describe_data(self, shape: Shape) -> Description:
        contents, sketcher, trained = self.class_contents(), self.sketcher(), self.trained
        seen = {*self.splits["train"], *self.splits["val"]}
        return replace(
            super().describe_data(shape),
            splits=self._all_splits,
            reader=self.reader.stored() if self.reader else None,
            contents=contents and contents.sample(seen),
            sketches=sketcher.sample(seen) if sketcher else None,
            digest=self.data_digest,
            baseline=self.baseline,
            is_unchecked=bool(trained and trained.is_unchecked),
            has_plain_names=bool(trained and trained.has_plain_names),
        )

    def class_names(self) -> Splits:
        return self.splits

    def class_contents(self) -> ClassContents | None:
        return self._contents

    def sketcher(self) -> Sketcher | None:
        """None for texts, and where examples are so coarse that a near one is no sign of a copy."""
        x = self.examples.x
        if not isinstance(x, Tensor) or self.examples.hashes is None or self.examples.equal_by_chance:
            return None
        return Sketcher(x, self._units(), self.targets, self._pool)

    def leave_out_of_test(self, names: Collection[str], hashes: Tensor, spared: Collection[str]) -> bool:
        self.splits = self.splits | {"test": [name for name in self.splits["test"] if name not in names]}
        pool, examples = self._pool, self.examples
        if examples.hashes is not None and not examples.equal_by_chance:
            is_tested = np.isin(pool.names, [name for name in self.splits["test"] if name not in spared])
            is_seen = pool.is_used & is_tested[pool.cells // pool.n_way] & np.isin(examples.hashes, hashes.numpy())
            if rows := np.flatnonzero(is_seen).tolist():
                findings.report(
                    findings.Kind.COPIES,
                    f"{len(rows):,} test examples are left out, as the weights were trained or selected on copies of "
                    f"them: {name_some(map(examples.where, rows), 3)}.",
                )
            self._pool = pool._replace(is_used=pool.is_used & ~is_seen)
        self.sampler = self._make_sampler()
        return True

    def task_groups(self, split: Split, shape: Shape, n_tasks: int) -> list[int] | None:
        if self.targets is None:
            return None
        generators = evaluation_generators(split, range(n_tasks))
        return [int(self.sampler.draw(split, shape, 1, generator).task) for generator in generators]

    def for_baseline(self) -> TaskSource | None:
        return None if self.is_benchmark else self

    def is_in(self, split: Split) -> np.ndarray:
        """Which examples are in the split's episodes, or could be."""
        pool = self._pool
        return np.isin(pool.names, self.splits[split])[pool.cells // pool.n_way] & pool.is_used

    def log_summary(self, what: str, notes: Sequence[str]) -> None:
        log.info("%s:", what)
        for split, counts in self.sampler.counts.items():
            if len(sizes := counts.sum(dim=1)):
                each = " to ".join(f"{n:,}" for n in sorted({int(sizes.min()), int(sizes.max())}))
                found = f"{len(sizes):,} {self.sampler.units}, {int(sizes.sum()):,} examples, {each} in each"
                log.info("  %-5s %s: %s", split, found, name_some(self.splits[split], 3))
        for note in notes:
            log.info("  %s", note)

    def _digested(self) -> object:
        """Anything that changes whenever the inputs do, and is the same on every machine."""
        return self.examples.x

    def _units(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the scale that each feature or channel of `examples.x` was standardised with."""
        return np.zeros(1), np.ones(1)

    def _make_sampler(self) -> Sampler:
        of_groups = GroupSampler if self.examples.times is None else TimeSampler
        return (ClassSampler if self.targets is None else of_groups)(self._pool, self.splits, self.most_shuffled)

    @cached_property
    def _contents(self) -> ClassContents | None:
        return class_contents(self.examples)

    @cached_property
    def _training_mean(self) -> Tensor:
        """It is zero where a file is only tested on. The checkpoint's own mean then takes its place."""
        sampler = self.sampler
        starts, counts = (each["train"].flatten().tolist() for each in (sampler.starts, sampler.counts))
        sums = (self.inputs[sampler.order[at : at + n]].sum(dim=0) for at, n in zip(starts, counts, strict=True))
        return sum(sums, torch.zeros(self.input_shape)) / max(1, sum(counts))

    def _read(self, split: Split, shape: Shape, drawn: Drawn, generator: torch.Generator) -> Episode:
        task, rows = drawn
        if self.fixed_classes:  # The methods expect the ids of a task's classes here.
            task = torch.arange(len(self.fixed_classes)).repeat(len(task), 1)
        support, query = rows.split([shape.k_shot, shape.n_query], dim=2)
        return Episode(self._select(support), self._select(query), task)

    def _select(self, rows: Tensor) -> Examples:
        """`rows` is `[tasks, ways, examples]`."""
        x = map_inputs(lambda tensor: tensor[rows.flatten(1)], self.inputs)
        if self.targets is not None:
            return Examples(x, self.targets[rows.flatten(1)])
        n_tasks, n_way, n_each = rows.shape
        return Examples(x, torch.arange(n_way).repeat_interleave(n_each).repeat(n_tasks, 1))
