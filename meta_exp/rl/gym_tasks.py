"""A task family made of any Gymnasium environment that has a `set_task(goal)` method."""

import contextlib
import math
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Annotated, Any

import numpy as np
import torch
from annotated_types import Ge, Le
from torch import Tensor

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Split
from meta_exp.rl.tasks import Horizon, TaskFamily, Transition
from meta_exp.rl.workers import Pool

Goals = Sequence[float | Sequence[float]]
Workers = Annotated[int, Ge(1), Le(256)]
DEFAULT_PROCESSES = 16  # at most: each needs many environments to outweigh its messages


class GymnasiumTasks(TaskFamily):
    """Tasks in a Gymnasium environment of your own, which differ in their goal.

    Args:
        env: Makes one environment. Its `set_task` gets the goal as a vector before every reset. Its observations must
            be a `Box`, and its actions a bounded `Box`.
        goal_range: The lowest and the highest goal. Goals are drawn uniformly between the two.
        goals: In place of a range, a list of goals that are used in turn. All splits share them.
        horizon: The most steps in one trajectory.
        workers: The processes that simulate, including this one. By default there is one for each torch thread.

    Examples:
        >>> from gymnasium.envs.classic_control import PendulumEnv
        >>> class Pendulum(PendulumEnv):
        ...     def set_task(self, goal):
        ...         self.g = goal[0]  # the gravity
        >>> family = GymnasiumTasks(Pendulum, goal_range=[5, 15], horizon=100)
        >>> family.observation_size, family.action_size, family.goal_size
        (3, 1, 1)
    """

    capacity = 256

    def __init__(
        self,
        env: Callable[[], Any],
        goal_range: Goals | None = None,
        goals: Goals | None = None,
        horizon: Horizon = 200,
        workers: Workers | None = None,
    ) -> None:
        require_extra("gymnasium")
        if not callable(env):
            raise UsageError("dataset.env must make an environment. Add `_partial_: true` beside its `_target_`.")
        if (goal_range is None) == (goals is None):
            raise UsageError("Give either dataset.goal_range or dataset.goals, and set the other to null.")
        self.in_turn = goals is not None
        self.goals = _table("goals", goals) if goals is not None else _corners(goal_range or [])
        self.goal_size = self.goals.shape[1]
        self.make_env, self.horizon = env, horizon
        self.processes = workers or min(torch.get_num_threads(), DEFAULT_PROCESSES)
        self.pool: Pool | None = None
        try:
            example = env()
        except Exception as error:
            raise UsageError(f"dataset.env can't be made: {type(error).__name__}: {error}") from error
        with contextlib.closing(example):
            _check(example)
            self.actions = example.action_space
            self.observation_size = math.prod(example.observation_space.shape)
            self.action_size = math.prod(self.actions.shape)

    def sample_goal(self, split: Split, index: int, generator: torch.Generator) -> Tensor:
        if self.in_turn:
            return self.goals[index % len(self.goals)]
        return torch.lerp(self.goals[0], self.goals[1], torch.rand(self.goal_size, generator=generator))

    def reset(self, goals: Tensor, seeds: Sequence[int]) -> Tensor:
        return self._call("reset", goals.numpy(), np.array(seeds))[0]

    def step(self, actions: Tensor) -> Transition:
        low, high = self.actions.low, self.actions.high
        scaled = low + (actions.numpy().reshape(-1, *low.shape) + 1) / 2 * (high - low)
        return Transition(*self._call("step", scaled.astype(low.dtype).clip(low, high)))

    def close(self) -> None:
        if self.pool:
            self.pool.close()
        self.pool = None

    def _call(self, method: str, *arrays: np.ndarray) -> list[Tensor]:
        self.pool = self.pool or Pool(self.make_env, self.processes)
        try:
            return [torch.from_numpy(array) for array in self.pool.call(method, *arrays)]
        except BaseException:
            self.close()  # replies may be left unread
            raise


def require_extra(*modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise UsageError(f"These tasks need {' and '.join(missing)}. In a clone of meta_exp, run: pip install '.[rl]'")


def _check(env: Any) -> None:
    from gymnasium import Env
    from gymnasium.spaces import Box

    if not isinstance(env, Env) or not env.has_wrapper_attr("set_task"):
        raise UsageError(f"dataset.env made {env}. It must be a gymnasium.Env with a method set_task(goal).")
    if not isinstance(env.action_space, Box) or not env.action_space.is_bounded():
        raise UsageError(f"dataset.env has the actions {env.action_space}. A Gaussian policy needs a bounded Box.")
    if not isinstance(env.observation_space, Box):
        raise UsageError(
            f"dataset.env has the observations {env.observation_space}, and needs a Box. "
            "Wrap it in gymnasium.wrappers.FlattenObservation."
        )


def _table(key: str, goals: Goals) -> Tensor:
    rows = [[goal] if isinstance(goal, int | float) else list(goal) for goal in goals]
    if len({len(row) for row in rows}) != 1 or not rows[0] or not np.isfinite(rows).all():
        raise UsageError(f"dataset.{key} must list finite numbers, or lists of them that have one length.")
    return torch.tensor(rows, dtype=torch.float32)


def _corners(goal_range: Goals) -> Tensor:
    corners = _table("goal_range", goal_range)
    if len(corners) != 2 or (corners[0] > corners[1]).any():
        raise UsageError("dataset.goal_range must be [lowest, highest], such as [0, 2] or [[0, 0], [1, 1]].")
    return corners
