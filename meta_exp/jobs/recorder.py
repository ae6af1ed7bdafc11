"""Writing a run's curves, checkpoints and results as it goes."""

import io
import logging
import pickle
from dataclasses import asdict
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from torch import Tensor

from meta_exp.jobs import stopping
from meta_exp.jobs.baseline import compare_with_baseline
from meta_exp.jobs.job import Job
from meta_exp.jobs.tracking import LightningTracker, Tracker
from meta_exp.runs.checkpoint import Checkpoint
from meta_exp.runs.results import Results, Scores

log = logging.getLogger(__name__)


class Recorder(Callback):
    """It runs after `Pace`, and writes what that has found."""

    def __init__(
        self, job: Job, results: Results, tracker: Tracker | LightningTracker, pause_at: int | None = None
    ) -> None:
        self.job, self.results, self.tracker, self.pause_at = job, results, tracker, pause_at
        self.pace, self.folder, self.module = job.pace, job.folder, job.experiment.module
        self.unsaved_callbacks: set[str] = set()

    def on_train_batch_end(self, *_: Any) -> None:
        if self.pace.row:
            self._add_row("train", self.pace.row)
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
        self._save_state()
        if self.pause_at and self.pace.progress.step >= self.pause_at and self.pace.has_steps_left:
            raise stopping.Paused

    def on_train_end(self, *_: Any) -> None:
        if (progress := self.pace.progress).stopped_early:
            log.info("Training ends early, at meta-step %d.", progress.step)
            self._save_state()

    def on_test_end(self, *_: Any) -> None:
        self.results.test = Scores(**self.module.summary)
        tested, val = self.job.experiment.tested, self.results.val
        trained_steps = tested.progress["step"] if tested else val.step if val else 0
        self.results.baseline = compare_with_baseline(self.job.experiment, trained_steps or 0)
        self.folder.write_results(self.results)

    def _add_row(self, split: str, values: dict[str, Any]) -> None:
        progress = self.pace.progress
        row = {"split": split, "step": progress.step, "seconds": round(progress.train_seconds, 3), **values}
        if of_callbacks := self.job.callback_metrics.take(split):
            row["metrics"] = of_callbacks | row.get("metrics", {})
        self.folder.append_metrics(row)
        self.tracker.log_row(row)
        progress.metric_rows += 1

    def _stop_if_requested(self, weights: dict[str, Tensor] | None = None) -> None:
        if stopping.requested.is_set() or stopping.save_requested.is_set():
            stopping.save_requested.clear()
            self._save_state(weights)
            if stopping.requested.is_set():
                raise stopping.Stopped

    def _save_state(self, weights: dict[str, Tensor] | None = None) -> None:
        progress = self.pace.progress
        self.pace.collect_outcomes()
        resumable = {"optimizer": self.pace.optimizer_state, "callbacks": self._callback_states()}
        self._checkpoint(weights or self._weights(), **resumable).save(self.folder.last_checkpoint)
        self.results.steps_done, self.results.train_seconds = progress.step, progress.train_seconds
        self.results.val = progress.best_scores
        self.folder.write_results(self.results)

    def _weights(self) -> dict[str, Tensor]:
        return {name: _copied(value) for name, value in self.module.algorithm.state_dict().items()}

    def _checkpoint(self, weights: dict[str, Tensor], optimizer: Any = None, **others: Any) -> Checkpoint:
        experiment, progress = self.job.experiment, asdict(self.pace.progress)
        optimizers, data = [optimizer] if optimizer else [], experiment.description
        return Checkpoint(experiment.config, data, weights, progress, optimizers, experiment.ancestors, **others)

    def _callback_states(self) -> dict[str, Any]:
        """A state that can't be loaded safely is left out, as it would make the whole checkpoint unreadable."""
        states = {}
        for name, callback in self.job.callbacks.items():
            try:
                torch.save(state := callback.state_dict(), data := io.BytesIO())
                torch.load(io.BytesIO(data.getvalue()), weights_only=True)
                states[name] = state
            except (pickle.PickleError, TypeError, AttributeError):
                if name not in self.unsaved_callbacks:
                    log.warning("callbacks.%s: its state isn't made of plain values, so a resume will reset it.", name)
                self.unsaved_callbacks.add(name)
        return states


def _copied(value: Any) -> Any:
    """A state dict may also hold a module's extra state, which needn't be a tensor."""
    return value.to("cpu", copy=True) if isinstance(value, Tensor) else value
