"""How long a run would take, judged from a few meta-steps and validation tasks whose results are thrown away."""

import math
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from pytorch_lightning import Callback

from meta_exp.base import findings
from meta_exp.base.errors import DivergedError
from meta_exp.config.keys import Config
from meta_exp.jobs import stopping
from meta_exp.jobs.build import build_job
from meta_exp.jobs.run import computing, explaining_memory
from meta_exp.jobs.trainer import JobTrainer
from meta_exp.runs.folder import RunFolder

SECONDS = 0.5  # for the meta-steps, and again for the tasks


class Timing(NamedTuple):
    """In seconds."""

    meta_step: float
    task: float  # in a validation or a test

    def of_training(self, config: Config, steps_done: int = 0) -> float:
        steps = max(0, config["steps"] - steps_done) * (config["stage"] != "test")
        return steps * self.meta_step + math.ceil(steps / config["val_every"]) * config["val_tasks"] * self.task

    def of_test(self, config: Config) -> float:
        return config["test_tasks"] * self.task


@findings.collecting()
@explaining_memory()
def time_run(config: Config) -> Timing:
    """It uses the run's own engine, but none of the user's callbacks and loggers, which may write somewhere."""
    alone: Config = {"callbacks": {}, "trainer": {}, "logger": None, "pretrain": None, "init_from": None}
    job, steps, batches = build_job(config | alone), _Laps(), _Laps()
    with TemporaryDirectory() as nowhere, computing(job):
        trainer = JobTrainer(job, RunFolder(Path(nowhere)), {})
        trainer.watch(_Stopwatch(steps, batches))
        is_test = job.settings.stage == "test"
        if job.settings.steps and not is_test:
            with suppress(stopping.Stopped, DivergedError):
                trainer.fit(job.module, job.data)
        with suppress(stopping.Stopped):
            (trainer.test if is_test else trainer.validate)(job.module, job.data, verbose=False)
    n_batches = sum(trainer.num_test_batches if is_test else trainer.num_val_batches)
    return Timing(steps.typical, batches.typical * n_batches / config["test_tasks" if is_test else "val_tasks"])


class _Laps(list[float]):
    def lap(self) -> None:
        """The first lap doesn't count towards the time, as it may compile."""
        self.append(time.perf_counter())
        if len(self) > 3 and self[-1] - self[1] > SECONDS:
            raise stopping.Stopped

    @property
    def typical(self) -> float:
        return median([end - start for start, end in pairwise(self)] or [0.0])


class _Stopwatch(Callback):
    def __init__(self, steps: _Laps, batches: _Laps) -> None:
        self.steps, self.batches = steps, batches

    def on_train_start(self, trainer: Any, *_: Any) -> None:
        self.steps.lap()

    def after_meta_step(self, row: object) -> None:
        self.steps.lap()

    def on_validation_start(self, trainer: Any, *_: Any) -> None:
        if trainer.state.fn == "fit":
            raise stopping.Stopped
        self.batches.lap()

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        self.batches.lap()

    def on_test_start(self, *_: Any) -> None:
        self.batches.lap()

    on_test_batch_end = on_validation_batch_end
