"""A Gymnasium task family as a user would write it. Workers import it, so it stays clear of torch."""

import os
import signal
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Probe(gymnasium.Env):
    """Shows its goal, a random number and its last action. Its process leaves a file in `pids`."""

    observation_space = Box(-np.inf, np.inf, (3,))
    action_space = Box(2, 6, (1,))

    def __init__(self, ends_at=None, cut_at=None, pids=None, in_worker=None, parent=None, discrete=False):
        self.ends_at, self.cut_at = ends_at, cut_at
        self.trouble = in_worker if os.getpid() != parent else None
        if discrete:
            self.action_space = Discrete(2)
        if pids:
            Path(pids, str(os.getpid())).touch()

    def set_task(self, goal):
        self.goal = goal[0]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.over = 0, False
        return np.array([self.goal, self.np_random.random(), 0]), {}

    def step(self, action):
        assert not self.over, "stepped after its end"
        assert self.action_space.contains(action)
        if self.trouble == "raise":
            raise ValueError("the simulator broke")
        if self.trouble == "exit":
            os._exit(3)
        if self.trouble == "print":
            print("chatter", flush=True)
        if self.trouble in ("SIGINT", "SIGKILL"):
            os.kill(os.getppid(), getattr(signal, self.trouble))
            self.trouble = None
        self.time += 1
        terminated, truncated = self.time == self.ends_at, self.time == self.cut_at
        self.over = terminated or truncated
        observation = np.array([self.goal, self.np_random.random(), action[0]])
        return observation, -abs(action[0] - 4 - self.goal), terminated, truncated, {}
