"""Writing a run's curves, checkpoints and results as it goes."""

import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from pytorch_lightning import Trainer, callbacks
from torch import Tensor

from meta_exp.config.keys import Config
from meta_exp.jobs import stopping
from meta_exp.jobs.trainer import JobTrainer
from meta_exp.runs.checkpoint import Checkpoint
from meta_exp.runs.results import Results

log = logging.getLogger(__name__)


class Recorder(callbacks.Checkpoint):
    """It runs after `Pace`, and writes what that has found.

    The state is saved only where a resumed Trainer takes up the same hooks: between two meta-steps of an epoch, and at
    an epoch's end, which follows its validation.
    """

    def __init__(
        self,
        trainer: JobTrainer,
        config: Config,
        results: Results,
        log_row: Callable[[dict], None],
        pause_at: int | None,
    ) -> None:
        self.trainer, self.config, self.results = trainer, config, results
        self.log_row, self.pause_at = log_row, pause_at
        self.pace, self.folder, self.module = trainer.pace, trainer.folder, trainer.job.module

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        self.trainer.kept_state.capture(trainer)  # State that can't be kept is refused before the first meta-step.

    def after_meta_step(self, row: dict[str, Any] | None) -> None:
        if row:
            self._add_row("train", row)
        self._stop_if_requested()

    def on_validation_start(self, *_: Any) -> None:
        self.trained_weights = self._weights()

    def on_validation_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int, *_: Any
    ) -> None:
        # A callback may swap in other weights for the validation, such as an average. Those are the ones to keep.
        if index == 0:
            self.validated_weights = self._weights()
        self._stop_if_requested(self.trained_weights)

    def on_test_batch_end(self, *_: Any, **__: Any) -> None:
        if stopping.requested.is_set():
            raise stopping.Stopped

    def on_validation_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.sanity_checking:
            return
        summary = self.module.summary
        row = {key: summary[key] for key in ("ci95", "diverged", "per_step")}
        self._add_row("val", {"score": summary["mean"], **row, "other_norm": (summary["other_norm"] or {}).get("mean")})
        if self.pace.is_best:
            self._checkpoint(self.validated_weights).save(self.folder.best_checkpoint)
        if trainer.state.fn != "fit":
            self.on_train_epoch_end()

    def on_train_epoch_end(self, *_: Any) -> None:
        progress = self.pace.progress
        self._save_state()
        if progress.stopped_early:
            log.info("Training ends early, at meta-step %d.", progress.step)
        if self.pause_at and progress.step >= self.pause_at and self.pace.has_steps_left:
            raise stopping.Paused
        if stopping.requested.is_set():
            raise stopping.Stopped

    def _add_row(self, split: str, values: dict[str, Any]) -> None:
        progress = self.pace.progress
        row = {"split": split, "step": progress.step, "seconds": round(progress.train_seconds, 3), **values}
        if of_callbacks := self.trainer.metrics_of_callbacks.take(split):
            row["metrics"] = of_callbacks | row.get("metrics", {})
        self.folder.append_metrics(row)
        self.log_row(row)
        progress.metric_rows += 1

    def _stop_if_requested(self, weights: dict[str, Tensor] | None = None) -> None:
        if stopping.requested.is_set() or stopping.save_requested.is_set():
            # A resume would make up for the validation outside `fit`, where callbacks such as averages don't act.
            if not self.module.blocks and (self.pace.validation_is_due or self.trainer.should_stop):
                return
            stopping.save_requested.clear()
            self._save_state(weights)
            if stopping.requested.is_set():
                raise stopping.Stopped

    def _save_state(self, weights: dict[str, Tensor] | None = None) -> None:
        progress = self.pace.progress
        self.pace.collect_outcomes()
        last, trainer = self._checkpoint(weights or self._weights()), self.trainer
        if trainer.state.fn == "fit":
            last = replace(last, **self.trainer.kept_state.capture(trainer))
        elif stored := trainer.resumed:
            last = replace(last, optimizers=stored.optimizers, callbacks=stored.callbacks, lightning=stored.lightning)
        last.save(self.folder.last_checkpoint)
        self.results.steps_done, self.results.train_seconds = progress.step, progress.train_seconds
        self.results.val = progress.best_scores
        self.results.trained_for = None if trainer.has_training_left else self.config["steps"]
        self.folder.write_results(self.results)

    def _weights(self) -> dict[str, Tensor]:
        return {name: _copied(value) for name, value in self.module.algorithm.state_dict().items()}

    def _checkpoint(self, weights: dict[str, Tensor]) -> Checkpoint:
        job, progress = self.trainer.job, asdict(self.pace.progress)
        return Checkpoint(self.config, job.description, weights, progress, [], job.ancestors)


def _copied(value: Any) -> Any:
    """A state dict may also hold a module's extra state, which needn't be a tensor."""
    return value.to("cpu", copy=True) if isinstance(value, Tensor) else value
