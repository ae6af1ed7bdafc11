"""Writing a run's curves, checkpoints and results as it goes."""

from dataclasses import asdict
from typing import Any

from pytorch_lightning import Callback

from meta_exp.runs.folder import RunFolder
from meta_exp.runs.selection import merit
from meta_exp.training import stopping
from meta_exp.training.checkpoint import Checkpoint
from meta_exp.training.module import MetaModule
from meta_exp.training.tracking import Tracker


class Recorder(Callback):
    def __init__(self, module: MetaModule, folder: RunFolder, results: dict[str, Any], tracker: Tracker) -> None:
        self.module, self.folder, self.results, self.tracker = module, folder, results, tracker

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        if outputs["row"]:
            self._add_row("train", outputs["row"])
        self._stop_if_requested()

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        self._stop_if_requested()

    def on_test_batch_end(self, *_: Any, **__: Any) -> None:
        if stopping.requested.is_set():
            raise stopping.Stopped

    def on_validation_end(self, *_: Any) -> None:
        progress, summary, metric = self.module.progress, self.module.summary, self.module.source.metric
        row = {key: summary[key] for key in ("ci95", "diverged", "per_step")}
        self._add_row("val", {"score": summary["mean"], **row, "other_norm": (summary["other_norm"] or {}).get("mean")})
        progress.validated_step = progress.step
        # Of equal scores the later wins, as it has had more training.
        if progress.best is None or merit(summary["mean"], metric) >= merit(progress.best["mean"], metric):
            progress.best = {key: value for key, value in summary.items() if key != "per_task"}
            progress.best["step"] = progress.step
            self._checkpoint(optimizers=[]).save(self.folder.best_checkpoint)
        self._save_state()

    def on_test_end(self, *_: Any) -> None:
        self.update_results(test=self.module.summary)

    def update_results(self, **values: Any) -> None:
        self.results.update(values)
        self.folder.write_results(self.results)

    def _add_row(self, split: str, values: dict[str, Any]) -> None:
        progress = self.module.progress
        row = {"split": split, "step": progress.step, "seconds": round(progress.train_seconds, 3), **values}
        self.folder.append_metrics(row)
        self.tracker.log_row(row, progress.metric_rows)
        progress.metric_rows += 1

    def _stop_if_requested(self) -> None:
        if stopping.requested.is_set():
            self._save_state()
            raise stopping.Stopped
        if stopping.save_requested.is_set():
            stopping.save_requested.clear()
            self._save_state()

    def _save_state(self) -> None:
        progress = self.module.progress
        self._checkpoint([each.state_dict() for each in self.module.meta_optimizers]).save(self.folder.last_checkpoint)
        self.update_results(steps_done=progress.step, train_seconds=progress.train_seconds, val=progress.best)

    def _checkpoint(self, optimizers: list[dict[str, Any]]) -> Checkpoint:
        experiment, state = self.module.experiment, dict(self.module.algorithm.state_dict())
        progress, classes = asdict(self.module.progress), experiment.source.class_names()
        return Checkpoint(experiment.config, experiment.sizes, state, progress, optimizers, classes)
