"""The MuJoCo task families. Gymnasium is imported only when one is built."""

from functools import partial
from typing import Literal

from meta_exp.errors import UsageError
from meta_exp.rl.gym_tasks import Goals, GymnasiumTasks, Workers, require_extra
from meta_exp.rl.tasks import Horizon


class Locomotion(GymnasiumTasks):
    """A body is paid for its velocity along x times the goal, or for keeping that velocity near the goal."""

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
