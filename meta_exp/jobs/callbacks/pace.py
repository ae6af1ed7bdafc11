"""Keeping track of a run's progress: its meta-steps, its best validation, and when it should end.

Every process of a run does this alike. Only the first one also writes, through `recorder`.
"""

import math
import time
from collections.abc import Callable
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint

from meta_exp.base.errors import DivergedError
from meta_exp.config.keys import Settings
from meta_exp.evaluation.intervals import finite_or_none
from meta_exp.evaluation.selection import merit
from meta_exp.runs.checkpoint import Progress
from meta_exp.training.module import MetaModule, Outcome


class Pace(Checkpoint):
    """Makes a row of the training curve every `log_every` meta-steps, and refuses to go on with a diverged run.

    Its base class makes Lightning call it after the user's callbacks.
    """

    def __init__(self, settings: Settings, module: MetaModule, progress: Progress) -> None:
        self.settings, self.module, self.progress = settings, module, progress
        self.watchers: list[Callable[[dict[str, Any] | None], None]] = []  # They get each meta-step's row, if any.
        self.outcomes: list[Outcome] = []  # of the latest meta-steps. They are still on the device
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

    def on_fit_start(self, trainer: Trainer, *_: Any) -> None:
        trainer.should_stop |= not self.has_steps_left  # Then `fit` only restores the callbacks, for the meta-test.

    def on_train_start(self, *_: Any) -> None:
        self.timed_until = time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        if not self.module.blocks:
            self.count_meta_step(outputs["outcome"], outputs["rate"])

    def count_meta_step(self, outcome: Outcome, rate: float) -> bool:
        """Returns whether another meta-step comes before the next validation."""
        self.outcomes.append(outcome)
        self.progress.step += 1
        trainer, step, settings = self.module.trainer, self.progress.step, self.settings
        trainer.should_stop |= step == settings.steps  # which makes Lightning validate once more
        validates = trainer.should_stop or step % settings.val_every == 0
        row = self._make_row(rate) if validates or step % settings.log_every == 0 else None
        for watcher in self.watchers:
            watcher(row)
        return not validates

    def on_validation_start(self, *_: Any) -> None:
        self.collect_outcomes()

    def on_validation_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.sanity_checking:
            return
        assert self.module.objective is not None
        progress, summary, higher_is_better = self.progress, self.module.summary, self.module.objective.higher_is_better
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
        self.timed_until = time.perf_counter()

    def on_train_epoch_end(self, trainer: Trainer, *_: Any) -> None:
        self.progress.stopped_early = trainer.should_stop and self.progress.step < self.settings.steps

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

    def _make_row(self, rate: float) -> dict[str, Any]:
        self.collect_outcomes()
        means = {name: finite_or_none(sum(values) / len(values)) for name, values in self.progress.unlogged.items()}
        self.progress.unlogged = {}
        row = {"loss": means.pop("loss"), "score": means.pop("score"), "meta_lr": float(rate)}
        return row | {"metrics": means} if means else row


def _diverged(what: str, step: int) -> DivergedError:
    return DivergedError(f"{what} isn't finite at meta-step {step}. Lower meta_lr or the inner rate, or set grad_clip.")
