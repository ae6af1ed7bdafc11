"""The data module, which turns a task source into meta-batches."""

import copy
from collections.abc import Iterator
from itertools import count
from typing import Any

import torch
from pytorch_lightning import LightningDataModule

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Split
from meta_exp.core.devices import send
from meta_exp.core.episode import Episode, Shape, TaskSource
from meta_exp.core.inputs import concatenate, tensors_of
from meta_exp.core.padding import Size, bucket_for, fit_buckets, resized
from meta_exp.core.protocol import Protocol, changes_sizes, smallest_shape
from meta_exp.core.tasks import (
    drawn_tasks,
    evaluation_plans,
    evaluation_tasks,
    in_random_order,
    order_generators,
    training_tasks,
)
from meta_exp.rl import tasks as rl
from meta_exp.training import distributed
from meta_exp.training.evaluation import digest_tasks

STEPS_PER_EPOCH = 100
INPUT_VALUES_PER_BATCH = 125_000  # in evaluation. That is 15 Omniglot tasks, and large images go one task at a time
GOALS_PER_BATCH = 10
# Tasks of different sizes are padded to this many, each of which is compiled. They are fitted to a sample of the tasks.
BUCKETS: dict[Split, int] = {"train": 12, "val": 6, "test": 6}
SAMPLE_OF_SIZES = 400


class Goals:
    """A meta-batch of reinforcement learning. Its trajectories are collected later, by the policy that adapts."""

    def __init__(self, family: rl.TaskFamily, tasks: list[rl.Task], shape: Shape) -> None:
        self.family, self.tasks, self.shape = family, tasks, shape
        self.n_tasks = len(tasks)


class EpisodeDataModule(LightningDataModule):
    """Draws meta-batches for training, and fixed tasks for validation and test.

    The meta-batch of a step depends only on `seed` and the Trainer's `global_step`, so a resumed run sees the tasks
    that it would have seen. Validation and test tasks are the same for every seed. An epoch is `limit_train_batches` or
    `val_check_interval` meta-steps, if the Trainer gives either as a whole number, and otherwise 100.

    Args:
        source: The task source, such as `meta_exp.data.Sinusoid()`.
        shape: The classes, support examples and query examples of an episode.
        meta_batch_size: The tasks in each meta-step, over all processes.
        seed: Decides the training tasks and the dropout masks.
        val_tasks: The tasks in each validation.
        test_tasks: The tasks in the test.
        train_shape: The shape of training episodes, if it differs from `shape`.
        protocol: How the tasks of every split depart from their shape, such as `NoisyLabels(rate=0.2)`.

    Examples:
        >>> data = EpisodeDataModule(Sinusoid(), Shape(n_way=None, k_shot=5, n_query=10), meta_batch_size=25)
        >>> next(iter(data.train_dataloader())).support.x.shape
        torch.Size([25, 5, 1])
    """

    def __init__(
        self,
        source: TaskSource,
        shape: Shape,
        meta_batch_size: int = 8,
        seed: int = 0,
        val_tasks: int = 200,
        test_tasks: int = 1000,
        train_shape: Shape | None = None,
        protocol: Protocol | None = None,
    ) -> None:
        super().__init__()
        for name, value in (("meta_batch_size", meta_batch_size), ("val_tasks", val_tasks), ("test_tasks", test_tasks)):
            if value < 1:
                raise UsageError(f"{name}={value}: must be at least 1.")
        self.source, self.shape, self.train_shape = source, Shape(*shape), Shape(*(train_shape or shape))
        self.meta_batch_size, self.seed = meta_batch_size, seed
        self.val_tasks, self.test_tasks = val_tasks, test_tasks
        self.protocol, self._buckets = protocol, dict[Split, list[Size]]()
        self._sizes: dict[Split, list[Size]] = {}  # of the tasks that the buckets were fitted to

    def setup(self, stage: str) -> None:
        shapes: dict[Split, Shape] = {"test": self.shape} if stage == "test" else {"val": self.shape}
        if stage == "fit":
            shapes["train"] = self.train_shape
            if distributed.world_size() > self.meta_batch_size:
                raise UsageError(
                    f"meta_batch_size={self.meta_batch_size} can't be divided among {distributed.world_size()} "
                    "processes. Raise it, or use fewer devices."
                )
        check_shapes(self.source, shapes, self.protocol)
        if self.trainer:
            self.source = self.source.to(self.trainer.strategy.root_device)

    def train_dataloader(self) -> "TrainingStream":
        return TrainingStream(self)

    def val_dataloader(self) -> "Batches":
        return self.evaluation_batches("val", self.val_tasks)

    def test_dataloader(self) -> "Batches":
        return self.evaluation_batches("test", self.test_tasks)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int = 0) -> Any:
        return batch.map(lambda tensor: send(tensor, device)) if isinstance(batch, Episode) else batch

    def training_batch(self, number: int) -> Any:
        """This process's share of a meta-batch."""
        share = distributed.my_share(self.meta_batch_size)
        if isinstance(self.source, rl.TaskFamily):
            tasks = rl.training_tasks(self.source, self.meta_batch_size, self.seed, number)
            return Goals(self.source, tasks[share], self.train_shape)
        episodes = training_tasks(self.source, self.train_shape, self.meta_batch_size, self.seed, number, self.protocol)
        return episodes.select(share) if distributed.world_size() > 1 else episodes

    def whole_training_batches(self) -> Iterator[Episode]:
        """The training tasks without end, with inputs of the size that they have in evaluation."""
        whole = copy.copy(self)
        whole.source = self.source.with_whole_inputs()
        return map(whole.training_batch, count())

    def evaluation_batch(self, split: Split, indices: range) -> Any:
        if isinstance(self.source, rl.TaskFamily):
            return Goals(self.source, rl.evaluation_tasks(self.source, split, indices), self.shape)
        episodes = evaluation_tasks(self.source, split, self.shape, indices or range(1), self.protocol)
        return episodes.select(slice(len(indices)))

    def evaluation_batches(self, split: Split, n_tasks: int) -> "Batches":
        """This process's share of a split's first tasks. One without any gets an empty batch, to keep it in step."""
        mine, size = range(n_tasks)[distributed.my_share(n_tasks)], self.tasks_per_batch(split)
        parts = [mine[start : start + size] for start in range(0, len(mine) or 1, size)]
        return Batches(self, split, parts)

    def task_groups(self, split: Split, n_tasks: int) -> list[int] | None:
        """The group of each of a split's first tasks, if tasks come from groups."""
        groups = self.source.task_groups(split, smallest_shape(self.source, self.shape, self.protocol), n_tasks)
        if groups is None or not (self.protocol and changes_sizes(self.protocol)):
            return groups
        plans = evaluation_plans(self.source, split, self.shape, n_tasks, self.protocol)
        return [plan.group for plan in plans if plan.group is not None] or None

    def buckets(self, split: Split) -> list[Size]:
        """The sizes to pad a split's tasks to, if they need any. They are the same for every seed and process."""
        if self.protocol and not self.protocol.is_regular and split not in self._buckets:
            most = {"train": SAMPLE_OF_SIZES, "val": self.val_tasks, "test": self.test_tasks}[split]
            n_tasks = min(most, SAMPLE_OF_SIZES) if changes_sizes(self.protocol) else 1
            plans = evaluation_plans(self.source, split, self._shape_of(split), n_tasks, self.protocol)
            self._sizes[split] = [Size(*(int(each.sum()) for each in plan.sizes)) for plan in plans]
            self._buckets[split] = fit_buckets(self._sizes[split], BUCKETS[split])
        return self._buckets.get(split, [])

    def example_batch(self, split: Split) -> Episode:
        """Tasks to choose and audit an engine with. Where sizes vary, they are two of the median task's bucket."""
        batch = self.training_batch(0) if split == "train" else self.evaluation_batch(split, range(2))
        if len(buckets := self.buckets(split)) < 2:
            return batch
        own = [bucket_for(size, buckets) for size in self._sizes[split]]
        bucket, shape = sorted(own, key=buckets.index)[len(own) // 2], self._shape_of(split)
        numbers = [number for number, each in enumerate(own) if each == bucket][:2]
        tasks = [evaluation_tasks(self.source, split, shape, range(n, n + 1), self.protocol) for n in numbers]
        return concatenate([resized(task, bucket) for task in tasks] * batch.n_tasks).select(slice(batch.n_tasks))

    def _shape_of(self, split: Split) -> Shape:
        return self.train_shape if split == "train" else self.shape

    def tasks_per_batch(self, split: Split) -> int:
        if isinstance(self.source, rl.TaskFamily):
            return GOALS_PER_BATCH
        support, query, _ = self.evaluation_batch(split, range(1))
        return max(1, INPUT_VALUES_PER_BATCH // sum(x.numel() for x in (*tensors_of(support.x), *tensors_of(query.x))))


def check_shapes(source: TaskSource, shapes: dict[Split, Shape], protocol: Protocol | None) -> None:
    """Refuse data that can't supply the smallest tasks of each split."""
    smallest = {split: smallest_shape(source, shape, protocol) for split, shape in shapes.items()}
    try:
        source.check_splits(smallest)
    except UsageError as error:
        if smallest == shapes:
            raise
        raise UsageError(f"The data can't supply even the protocol's smallest tasks. For those, {error}") from None


class Batches:
    """The evaluation tasks with the numbers in `parts`, drawn when they are asked for."""

    def __init__(self, data: EpisodeDataModule, split: Split, parts: list[range]) -> None:
        self.data, self.split, self.parts = data, split, parts
        self.digests: dict[int, list[bytes]] = {}  # of each batch's episodes, before they were shuffled

    def __len__(self) -> int:
        return len(self.parts)

    def __iter__(self) -> Iterator[Any]:
        source, split = self.data.source, self.split
        for number, indices in enumerate(self.parts):
            if isinstance(source, rl.TaskFamily) or not indices:
                yield self.data.evaluation_batch(split, indices)
            else:
                drawn = drawn_tasks(source, split, self.data.shape, indices, self.data.protocol)
                self.digests[number] = digest_tasks(drawn)
                yield in_random_order(drawn, order_generators(split, indices), source)


class TrainingStream:
    """Meta-batches without end, from the Trainer's current step on. Its length tells Lightning where an epoch ends."""

    def __init__(self, data: EpisodeDataModule) -> None:
        self.data, self.next_number = data, 0

    def __len__(self) -> int:
        trainer = self.data.trainer
        lengths = (trainer.limit_train_batches, trainer.val_check_interval) if trainer else ()
        return next((length for length in lengths if isinstance(length, int)), STEPS_PER_EPOCH)

    def __iter__(self) -> Iterator[Any]:
        while True:
            # The number also advances by itself, as `global_step` stands still while gradients accumulate.
            if trainer := self.data.trainer:
                self.next_number = max(self.next_number, trainer.global_step * trainer.accumulate_grad_batches)
            self.next_number += 1
            yield self.data.training_batch(self.next_number - 1)

    def state_dict(self) -> dict[str, Any]:
        return {"next_number": self.next_number}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Only a stream that was passed without its data module can't ask the Trainer where it stands."""
        if self.data.trainer is None:
            self.next_number = state["next_number"]
