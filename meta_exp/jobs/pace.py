"""Keeping track of a run's progress: its meta-steps, its best validation, and when it should end.

Every process of a run does this alike. Only the first one also writes, through `recorder`.
"""

import inspect
import math
import time
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer

from meta_exp.base.errors import DivergedError
from meta_exp.evaluation.intervals import finite_or_none
from meta_exp.evaluation.selection import merit
from meta_exp.jobs import stopping
from meta_exp.jobs.experiment import Experiment
from meta_exp.runs.checkpoint import Progress
from meta_exp.training.module import Outcome


class Pace(Callback):
    """Makes a row of the training curve every `log_every` meta-steps, and refuses to go on with a diverged run.

    One of Lightning's steps costs as much as a small meta-step. So unless a callback or a profiler of the user's
    wants to see each step, Lightning takes only the first meta-step of a row, and this class takes the rest.
    """

    def __init__(self, experiment: Experiment, progress: Progress, optimizer_state: dict[str, Any] | None) -> None:
        self.settings, self.module, self.data = experiment.settings, experiment.module, experiment.data
        self.progress, self.stored_optimizer_state = progress, optimizer_state
        self.takes_steps = not (self.settings.callbacks or self.settings.trainer)
        self.optimizer: torch.optim.Optimizer | None = None
        self.outcomes: list[Outcome] = []  # of the latest meta-steps. They are still on the device
        self.row: dict[str, Any] | None = None  # the row that the latest of Lightning's steps has completed
        self.is_best = False  # whether the latest validation was the best so far

    @property
    def has_steps_left(self) -> bool:
        return self.progress.step < self.settings.steps and not self.progress.stopped_early

    @property
    def validation_is_due(self) -> bool:
        """True if the run was stopped between a meta-step and its validation, or is to validate its start."""
        step = self.progress.step
        counts = step > 0 or self.settings.validate_start
        on_schedule = step == self.settings.steps or (counts and step % self.settings.val_every == 0)
        return on_schedule and self.progress.validated_step != step

    @property
    def optimizer_state(self) -> dict[str, Any] | None:
        return self.optimizer.state_dict() if self.optimizer else self.stored_optimizer_state

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        (self.optimizer,) = trainer.optimizers
        if self.stored_optimizer_state:
            self.optimizer.load_state_dict(self.stored_optimizer_state)
        epochs, self.steps_into_epoch = divmod(self.progress.step, self.settings.val_every)
        trainer.fit_loop.epoch_progress.increment_by(epochs)
        _count_steps(trainer, self.progress.step)
        closure = inspect.signature(self.optimizer.step).parameters.get("closure")
        self.takes_steps &= closure is None or closure.default is None  # L-BFGS and the like need Lightning's closure.
        self.timed_until = time.perf_counter()

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        # Lightning resets this count when an epoch starts, so a resumed run can correct it only now.
        trainer.fit_loop.epoch_loop.batch_progress.current.increment_by(self.steps_into_epoch)
        self.steps_into_epoch = 0
        self.rate = trainer.optimizers[0].param_groups[0]["lr"]

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        self.outcomes.append(outputs["outcome"])
        self.progress.step += 1
        first = self.progress.step
        while self.takes_steps and not (self._ends_row() or _is_interrupted()):
            self._take_step(trainer)
        _count_steps(trainer, self.progress.step - first)

        trainer.should_stop |= self.progress.step == self.settings.steps  # which makes Lightning validate once more
        self.row = self._make_row() if self._ends_row() or trainer.should_stop else None

    def on_validation_start(self, *_: Any) -> None:
        self.collect_outcomes()

    def on_validation_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.sanity_checking:
            return
        progress, summary, higher_is_better = (
            self.progress,
            self.module.summary,
            self.data.source.objective.higher_is_better,
        )
        score = merit(summary["mean"], higher_is_better)
        best = None if progress.best is None else merit(progress.best["mean"], higher_is_better)
        progress.validated_step = progress.step
        progress.stale_validations = 0 if best is None or score > best else progress.stale_validations + 1
        # Of equal scores the later wins, as it has had more training.
        self.is_best = best is None or score >= best
        if self.is_best:
            kept = {key: value for key, value in summary.items() if key not in ("per_task", "task_groups")}
            progress.best = kept | {"step": progress.step}
        trainer.should_stop |= progress.stale_validations >= (self.settings.patience or math.inf)
        progress.stopped_early = trainer.should_stop and progress.step < self.settings.steps
        self.timed_until = time.perf_counter()

    def on_train_end(self, *_: Any) -> None:
        self.progress.stopped_early = self.progress.step < self.settings.steps

    def collect_outcomes(self) -> None:
        """Bring the outcomes to the CPU, which is the only wait for the device in a row of meta-steps."""
        progress, outcomes, self.outcomes = self.progress, self.outcomes, []
        if not outcomes:
            return
        finite = torch.stack([weight.isfinite().all() for weight in self.module.parameters()]).all()
        *numbers, weights_are_finite = torch.cat([*(outcome.values for outcome in outcomes), finite[None]]).tolist()
        remaining = iter(numbers)
        for step, outcome in enumerate(outcomes, progress.step - len(outcomes) + 1):
            for name in ("loss", "score", *outcome.names):
                progress.unlogged.setdefault(name, []).append(next(remaining))
            if not math.isfinite(progress.unlogged["loss"][-1]):
                raise _diverged("the training loss", step)
        if not weights_are_finite:
            raise _diverged("a weight", progress.step)
        now = time.perf_counter()
        progress.train_seconds, self.timed_until = progress.train_seconds + now - self.timed_until, now

    def _ends_row(self) -> bool:
        step, settings = self.progress.step, self.settings
        return step == settings.steps or step % settings.log_every == 0 or step % settings.val_every == 0

    def _take_step(self, trainer: Trainer) -> None:
        """What Lightning does in a step, without its hooks."""
        module, step, optimizer = self.module, self.progress.step, trainer.optimizers[0]
        batch = self.data.transfer_batch_to_device(self.data.training_batch(step), module.device)
        self.outcomes.append(module.meta_gradient(batch, step))
        module.configure_gradient_clipping(optimizer, self.settings.grad_clip, self.settings.grad_clip_by)
        self.rate = optimizer.param_groups[0]["lr"]
        optimizer.step()
        for config in trainer.lr_scheduler_configs:
            config.scheduler.step()  # type: ignore[call-arg]
        self.progress.step += 1

    def _make_row(self) -> dict[str, Any]:
        self.collect_outcomes()
        means = {name: finite_or_none(sum(values) / len(values)) for name, values in self.progress.unlogged.items()}
        self.progress.unlogged = {}
        row = {"loss": means.pop("loss"), "score": means.pop("score"), "meta_lr": float(self.rate)}
        return row | {"metrics": means} if means else row


def _count_steps(trainer: Trainer, steps: int) -> None:
    """Make Lightning count meta-steps that it didn't take itself, so that `global_step` counts them all."""
    loop = trainer.fit_loop.epoch_loop
    loop.batch_progress.increment_by(steps)
    loop.automatic_optimization.optim_progress.optimizer.step.increment_by(steps)
    loop._batches_that_stepped += steps


def _is_interrupted() -> bool:
    return stopping.requested.is_set() or stopping.save_requested.is_set()


def _diverged(what: str, step: int) -> DivergedError:
    return DivergedError(f"{what} isn't finite at meta-step {step}. Lower meta_lr or the inner rate, or set grad_clip.")
