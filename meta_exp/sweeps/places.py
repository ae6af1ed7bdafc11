"""Where trials run. This machine is one such place, and a SLURM cluster is the other."""

import logging
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from multiprocessing import connection
from typing import Protocol

import psutil
from joblib import cpu_count

from meta_exp.base.logs import log
from meta_exp.sweeps.isolation import Child, Value, in_child
from meta_exp.sweeps.trials import Trial
from meta_exp.sweeps.workers import Work

Ended = list[tuple[Trial, str | None]]  # each with why its process failed, if it did
LEAST_MEMORY = 2**29  # bytes. A trial needs about as much before it has any data.


class Place(Protocol):
    def has_room(self, trial: Trial) -> bool:
        """Whether the trial could start now. It can whenever nothing runs."""

    def start(self, work: Work) -> None:
        """Return at once. A trial is started again after each pause, and for its meta-test."""

    def wait(self, seconds: float) -> Ended:
        """Return as soon as a trial has ended, or else after about that long."""

    def close(self) -> None:
        """The sweep has ended, or is being stopped."""


@dataclass
class ThisMachine:
    """Each trial has a process of its own.

    A sum's last bits depend on how many threads share it. So a trial's threads follow from the size of the sweep,
    and never from `parallel`.
    """

    n_trials: int
    parallel: int | None  # None for as many as the cores, the memory and the GPUs allow
    running: dict[Child, tuple[Work, list[str]]] = field(default_factory=dict)  # with the GPUs of each
    postponed: list[Work] = field(default_factory=list)  # They have been killed for lack of memory.
    warnings: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.cores, given = cpu_count(), os.environ.get("OMP_NUM_THREADS", "")
        self.threads = int(given) if given.isdecimal() and int(given) else max(1, self.cores // max(1, self.n_trials))
        self.limit = self.parallel or max(1, psutil.virtual_memory().available // LEAST_MEMORY)

    def has_room(self, trial: Trial) -> bool:
        return not self.postponed and self._fits(trial)

    def start(self, work: Work) -> None:
        gpus = self._free_gpus(work.trial)[: self._gpus_needed(work.trial)]
        self.running[Child(partial(confined, work, self.threads, gpus))] = work, gpus

    def wait(self, seconds: float) -> Ended:
        while self.postponed and self._fits(self.postponed[0].trial):
            self.start(self.postponed.pop(0))
        connection.wait([child.pipe for child in self.running], min(seconds, 0.25))
        ended: Ended = []
        is_crowded = len(self.running) > 1 and not self.parallel  # The system may kill all of them at once.
        for child, (work, _) in list(self.running.items()):
            for level, text in child.printed():
                if level == logging.INFO or text not in self.warnings:  # Most warnings hold for every trial.
                    log.log(level, "%s: %s", work.trial.name, text)
                self.warnings |= {text} if level > logging.INFO else set()
            if child.pipe.closed:
                del self.running[child]
                if child.was_killed and is_crowded:
                    self.limit = max(1, len(self.running))
                    self.postponed.append(work)
                    log.warning("%s was killed, as when memory runs short. It goes on when fewer run.", work.trial.name)
                else:
                    ended.append((work.trial, child.problem))
        if len(self.running) > 1 and not self.parallel and psutil.virtual_memory().available < LEAST_MEMORY:
            next(reversed(self.running)).process.kill()  # The youngest has the least to lose.
        return ended

    def close(self) -> None:
        for child in self.running:
            child.stop()
        for child in self.running:
            child.process.join()

    def at_once(self, trial: Trial) -> int:
        """How many trials like this one would run side by side."""
        gpus = self._gpus_needed(trial)
        by_gpus = len(visible_gpus()) // gpus if gpus > 1 or (gpus and not self.parallel) else self.limit
        by_cores = self.limit if self.parallel else self.cores // self._cores_needed(trial)
        return max(1, min(self.limit, by_gpus, by_cores))

    def _fits(self, trial: Trial) -> bool:
        trials = [trial, *(work.trial for work, _ in self.running.values())]
        has_cores = bool(self.parallel) or sum(map(self._cores_needed, trials)) <= self.cores
        has_gpus = len(self._free_gpus(trial)) >= self._gpus_needed(trial)
        return not self.running or (len(trials) <= self.limit and has_cores and has_gpus)

    def _cores_needed(self, trial: Trial) -> int:
        device = trial.config["device"]
        if device["kind"] == "mps":  # A Mac has one GPU.
            return self.cores
        return max(self.threads, device["processes"] or 2)

    def _gpus_needed(self, trial: Trial) -> int:
        device = trial.config["device"]
        n_gpus = len(visible_gpus()) if device["kind"] in ("auto", "gpu") else 0
        return min(n_gpus, device["processes"] or n_gpus)

    def _free_gpus(self, trial: Trial) -> list[str]:
        """The least busy first. `parallel=N` lets trials share a GPU, but never with one of `device=ddp`."""
        needed, taken = self._gpus_needed(trial), [gpus for _, gpus in self.running.values()]
        shares = self.parallel and needed == 1
        closed = {gpu for gpus in taken for gpu in gpus if len(gpus) > 1 or not shares}
        users = Counter(gpu for gpus in taken for gpu in gpus)
        return sorted((gpu for gpu in visible_gpus() if gpu not in closed), key=users.__getitem__) if needed else []


@cache
def visible_gpus() -> list[str]:
    """Their names for CUDA_VISIBLE_DEVICES. A child counts them, as a process that has used CUDA can't fork."""
    names = os.environ.get("CUDA_VISIBLE_DEVICES")
    n_gpus = 0 if names == "" else in_child(_count_gpus)
    return names.split(",")[:n_gpus] if names else list(map(str, range(n_gpus)))


def _count_gpus() -> int:
    import torch

    return torch.cuda.device_count()


def confined(work: Callable[[], Value], threads: int, gpus: list[str]) -> Value:
    """Call this in a child, which has yet to use a GPU."""
    import torch

    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    torch.set_num_threads(min(threads, torch.get_num_threads()))  # torch leaves out a core's second hardware thread.
    for handler in log.handlers:  # The sweep shows the progress, and the trial's train.log has every line.
        handler.setLevel(logging.WARNING)
    return work()
