"""Families of reinforcement-learning tasks, which differ in their goal."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import torch
from annotated_types import Ge, Le
from torch import Tensor

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Split
from meta_exp.core.episode import Episode, Shape, TaskSource, seed_for
from meta_exp.core.objective import Return

Horizon = Annotated[int, Ge(1), Le(100_000)]
MAX_TRAJECTORIES = 2000  # of one task at once, each of which may be a simulator


class Task(NamedTuple):
    """A goal, and the seed behind all the randomness of the trajectories that are collected for it."""

    goal: Tensor
    seed: int


class Transition(NamedTuple):
    """One step of many environments. `terminated`: the episode is over. `truncated`: it was cut short."""

    observations: Tensor
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor


class TaskFamily(TaskSource):
    """A distribution of goals, and a batch of environments. All tensors are on the CPU."""

    objective = Return()
    observation_size: int
    action_size: int
    goal_size: int
    horizon: int
    capacity: int  # the environments to run at once, unless one task alone needs more

    @abstractmethod
    def sample_goal(self, split: Split, index: int, generator: torch.Generator) -> Tensor:
        """The goal of task `index` of a batch or a split. All randomness must come from `generator`."""

    @abstractmethod
    def reset(self, goals: Tensor, seeds: Sequence[int]) -> Tensor:
        """Start one environment for each goal and seed, and return `[environments, observation_size]`."""

    @abstractmethod
    def step(self, actions: Tensor) -> Transition:
        """Take actions in [−1, 1]. What it returns for an episode that has ended is never read."""

    def close(self) -> None:
        """Release simulators and workers. The next `reset` starts them again."""

    def sample(self, split: Split, shape: Shape, n_tasks: int, generator: torch.Generator) -> Episode:
        raise UsageError("Reinforcement-learning tasks have no fixed examples. Use a method of meta_exp.rl.methods.")

    def check(self, split: Split, shape: Shape) -> None:
        super().check(split, shape)
        if max(shape.k_shot, shape.n_query) > MAX_TRAJECTORIES:
            raise UsageError(f"k_shot and n_query count trajectories here. Use at most {MAX_TRAJECTORIES}.")

    def sizes(self, shape: Shape) -> dict[str, object]:
        return {"input_shape": (self.observation_size,), "n_outputs": 2 * self.action_size, "task_size": self.goal_size}


def training_tasks(family: TaskFamily, n_tasks: int, seed: int, step: int) -> list[Task]:
    """The tasks of one meta-step: a function of seed and step alone, which makes resuming exact."""
    generator = torch.Generator().manual_seed(seed_for("train", seed) + step)
    return [
        Task(family.sample_goal("train", step * n_tasks + index, generator), seed_for(seed, step, index))
        for index in range(n_tasks)
    ]


def evaluation_tasks(family: TaskFamily, split: Split, indices: range) -> list[Task]:
    """Tasks of a split by number: task i is the same whatever the run's seed and the batch around it."""
    return [
        Task(
            family.sample_goal(split, index, torch.Generator().manual_seed(seed_for(split) + index)),
            seed_for(split, index),
        )
        for index in indices
    ]
