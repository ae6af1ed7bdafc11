"""Gymnasium environments, stepped in lockstep by a few processes that each hold many.

Gymnasium's own vector environments take a process for each environment, and go on stepping those that have
ended. Nothing here imports torch, so a worker starts quickly.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np

from meta_exp.base.errors import UsageError

Arrays = tuple[np.ndarray, ...]
EXIT_SECONDS = 5


class Environments:
    """The environments of one process. Each method takes and returns arrays with a row for each."""

    def __init__(self, make_env: Callable[[], Any]) -> None:
        self.make_env = make_env
        self.envs: list[Any] = []

    def reset(self, goals: np.ndarray, seeds: np.ndarray) -> Arrays:
        self.envs += [self.make_env() for _ in range(len(goals) - len(self.envs))]
        first = []
        for env, goal, seed in zip(self.envs, goals, seeds, strict=False):
            env.get_wrapper_attr("set_task")(goal.copy())
            first.append(np.ravel(env.reset(seed=int(seed))[0]))
        self.observations = np.array(first, dtype=np.float32)
        self.live = np.ones(len(goals), dtype=bool)
        return (self.observations,)

    def step(self, actions: np.ndarray) -> Arrays:
        rewards = np.zeros(len(actions), dtype=np.float32)
        terminated, truncated = np.zeros((2, len(actions)), dtype=bool)
        for i in self.live.nonzero()[0].tolist():
            observation, rewards[i], terminated[i], truncated[i], _ = self.envs[i].step(actions[i])
            self.observations[i] = np.ravel(observation)
        self.live &= ~(terminated | truncated)
        return self.observations, rewards, terminated, truncated

    def close(self) -> None:
        while self.envs:
            self.envs.pop().close()


class Worker:
    """`Environments` in a child process. It ends when its input closes, even if the parent was killed."""

    def __init__(self, make_env: Callable[[], Any]) -> None:
        import cloudpickle  # comes with Gymnasium, and takes a notebook's functions too

        recipe = cloudpickle.dumps(make_env)
        # multiprocessing would run a script's top level again, and can't start inside joblib's workers.
        self.process = subprocess.Popen(
            [sys.executable, "-c", f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as w; w.serve()"]
            + [str(path) for path in sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the run, which then closes its workers
        )
        assert self.process.stdin and self.process.stdout
        self.requests, self.replies = self.process.stdin, self.process.stdout
        self.send(recipe)

    def send(self, message: object) -> None:
        with contextlib.suppress(BrokenPipeError):  # `receive` reports it
            _write(self.requests, message)

    def receive(self) -> Arrays:
        try:
            reply = pickle.load(self.replies)
        except EOFError:
            raise RuntimeError(f"An environment worker ended with status {self.process.wait()}.") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self.requests.close()
        self.replies.close()
        try:
            self.process.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


class Pool:
    """Shares environments evenly among `processes`, of which this one is the first."""

    def __init__(self, make_env: Callable[[], Any], processes: int) -> None:
        self.own = Environments(make_env)
        self.workers = [Worker(make_env) for _ in range(processes - 1)]

    def call(self, method: str, *arrays: np.ndarray) -> Arrays:
        workers = self.workers[: len(arrays[0]) - 1]
        own, *shares = zip(*(np.array_split(array, len(workers) + 1) for array in arrays), strict=True)
        for worker, share in zip(workers, shares, strict=True):
            worker.send((method, share))
        replies = [getattr(self.own, method)(*own), *(worker.receive() for worker in workers)]
        return tuple(np.concatenate(parts) for parts in zip(*replies, strict=True))

    def close(self) -> None:
        for worker in self.workers:
            worker.close()
        self.own.close()


def serve() -> None:
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what an environment prints must stay out of the replies
    with contextlib.suppress(EOFError, BrokenPipeError), replies:
        environments = Environments(pickle.loads(pickle.load(requests)))
        with contextlib.closing(environments):
            while True:
                _write(replies, _answer(environments, *pickle.load(requests)))


def _answer(environments: Environments, method: str, arrays: Sequence[np.ndarray]) -> Arrays | Exception:
    try:
        return getattr(environments, method)(*arrays)
    except UsageError as error:
        return error
    except Exception:
        return RuntimeError(f"An environment failed in a worker:\n{traceback.format_exc()}")


def _write(stream: IO[bytes], message: object) -> None:
    stream.write(pickle.dumps(message))
    stream.flush()
