"""The MuJoCo task families. Gymnasium is imported only when one is built."""

from functools import partial
from typing import Literal

from meta_exp.base.errors import UsageError
from meta_exp.rl.gym_tasks import Goals, GymnasiumTasks, Workers, require_extra
from meta_exp.rl.tasks import Horizon


class Locomotion(GymnasiumTasks):
    """A MuJoCo body that is rewarded for running in a given direction, or at a given speed.

    Args:
        body: Gymnasium's half-cheetah or its ant.
        aim: `"direction"` rewards the velocity along x times the goal. `"velocity"` rewards keeping it near the goal.
        goal_range: The lowest and the highest goal. Goals are drawn uniformly between the two.
        goals: In place of a range, a list of goals that are used in turn. All splits share them.
        horizon: The most steps in one trajectory.
        workers: The processes that simulate, including this one. By default there is one for each torch thread.

    Examples:
        >>> family = Locomotion("cheetah", "direction", goals=[-1, 1])
        >>> family.observation_size, family.action_size
        (17, 6)
    """

    def __init__(
        self,
        body: Literal["cheetah", "ant"],
        aim: Literal["direction", "velocity"],
        goal_range: Goals | None = None,
        goals: Goals | None = None,
        horizon: Horizon = 200,
        workers: Workers | None = None,
    ) -> None:
        require_extra("gymnasium", "mujoco", "imageio")
        from meta_exp.rl import locomotion

        super().__init__(partial(getattr(locomotion, body), aim), goal_range, goals, horizon, workers)
        if self.goal_size != 1:
            raise UsageError("dataset.goals and dataset.goal_range: each goal of a running body is one number.")
