"""Gymnasium's MuJoCo bodies, paid as in the MAML paper's code for running a given way or at a given speed."""

from typing import Any, Literal

import gymnasium
import mujoco
import numpy as np
from gymnasium.envs.mujoco.ant_v5 import AntEnv
from gymnasium.envs.mujoco.half_cheetah_v5 import HalfCheetahEnv

Aim = Literal["direction", "velocity"]

# Roughly how far each observation varies under random actions. Unscaled, the cheetah's joint velocities are 20
# times its angles, and their noise drowns the policy gradient.
CHEETAH_SPREAD = np.repeat([0.2, 0.5, 0.3, 1, 2, 7], [1, 1, 6, 2, 1, 6])  # height, pitch, joints; their velocities
ANT_SPREAD = np.repeat([0.15, 0.3, 0.4, 0.7, 1.6], [5, 8, 3, 3, 8])  # torso, joints; linear, angular, joint velocities
ANT_AT_REST = np.array([0.55, 1, 0, 0, 0, 0, 0.8, 0, -0.8, 0, -0.8, 0, 0.8] + 14 * [0])  # height, turn, hips and ankles


class Running(gymnasium.Wrapper):
    """Adds the task's reward to a body that is paid only its costs and its bonus, and standardises what it sees."""

    def __init__(
        self, body: gymnasium.Env, centre: np.ndarray | float, spread: np.ndarray, aim: Aim, best_velocity_reward: float
    ) -> None:
        super().__init__(body)
        self.centre, self.spread, self.aim, self.best_velocity_reward = centre, spread, aim, best_velocity_reward

    def set_task(self, goal: np.ndarray) -> None:
        self.goal = goal.item()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return (observation - self.centre) / self.spread, info

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self.aim == "direction":
            progress = self.goal * info["x_velocity"]
        else:
            progress = self.best_velocity_reward - abs(info["x_velocity"] - self.goal)
        return (observation - self.centre) / self.spread, reward + progress, terminated, truncated, info


def cheetah(aim: Aim) -> Running:
    # MuJoCo warns of a deprecated attribute in Gymnasium's model: once for each of hundreds of environments.
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda _: None)
    try:
        body = HalfCheetahEnv(forward_reward_weight=0, ctrl_cost_weight=0.05)
    finally:
        mujoco.set_mju_user_warning(handler)
    return Running(body, 0, CHEETAH_SPREAD, aim, best_velocity_reward=0)


def ant(aim: Aim) -> Running:
    body = AntEnv(
        forward_reward_weight=0,
        ctrl_cost_weight=0.005,
        contact_cost_weight=5e-4,
        healthy_reward=0.05,
        include_cfrc_ext_in_observation=False,  # 78 more inputs, mostly zero
    )
    return Running(body, ANT_AT_REST, ANT_SPREAD, aim, best_velocity_reward=1)
