"""2D navigation (Finn, Abbeel and Levine, 2017), stepped for all tasks and trajectories at once."""

from collections.abc import Sequence

import torch
from torch import Tensor

from meta_exp.base.ranges import Split
from meta_exp.rl.tasks import Horizon, TaskFamily, Transition

TOP_SPEED = 0.1  # along each axis
GOAL_RADIUS = 0.01


class Navigation(TaskFamily):
    """A point starts at the origin. Its reward is minus its distance to an unseen goal in [−0.5, 0.5]².

    Observations, actions and goals each have two numbers.

    Args:
        horizon: The most steps in one trajectory.

    Examples:
        >>> data = EpisodeDataModule(Navigation(), Shape(None, k_shot=20, n_query=20))  # These count trajectories.
    """

    observation_size = action_size = goal_size = 2
    capacity = 4096
    own_figure = "paths"

    def __init__(self, horizon: Horizon = 100) -> None:
        self.horizon = horizon

    def sample_goal(self, split: Split, index: int, generator: torch.Generator) -> Tensor:
        return torch.rand(2, generator=generator) - 0.5

    def reset(self, goals: Tensor, seeds: Sequence[int]) -> Tensor:
        self.goals = goals
        self.positions = torch.zeros_like(goals)
        return self.positions

    def step(self, actions: Tensor) -> Transition:
        self.positions = self.positions + TOP_SPEED * actions
        distances = (self.positions - self.goals).norm(dim=-1)
        arrived = distances < GOAL_RADIUS
        return Transition(self.positions, -distances, arrived, torch.zeros_like(arrived))
