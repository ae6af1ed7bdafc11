"""A run folder that is written under a Trainer of the user's own."""

import logging
import os
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.utilities import rank_zero_only

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.base.files import write_json
from meta_exp.base.tracebacks import describe_error
from meta_exp.config.keys import Config
from meta_exp.evaluation.intervals import finite_or_none
from meta_exp.runs.checkpoint import Checkpoint, Progress
from meta_exp.runs.code import identify_code
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.lock import locked
from meta_exp.runs.origin import trained_on
from meta_exp.runs.results import Results, Scores, Status
from meta_exp.training.resumable import WatchingLogger
from meta_exp.training.run_config import config_of, why_not_rebuilt

log = logging.getLogger(__name__)
SAME_RUN = ("algorithm", "learner", "dataset", "protocol", "n_way", "k_shot", "n_query", "query_norm", "seed")


class RunFolderLogger(WatchingLogger):
    """A Lightning logger that writes a run folder, which `meta-report`, `meta-predict` and `meta_exp.load` read.

    The folder keeps the weights that were last validated or tested. It selects nothing, so to report the best ones,
    test those. It needs an `EpisodeDataModule`.

    Args:
        path: The folder. If it holds a run already, the Trainer must continue that run from a `ckpt_path`.
        learner: How to build a network of your own again, such as `{"_target_": "nets.Wide", "width": 64}`. meta_exp's
            networks don't need it.

    Examples:
        >>> module, data = MetaLearner(MAML(MLP((1,), 1), 0.01)), EpisodeDataModule(Sinusoid(), Shape(None, 5, 5))
        >>> pl.Trainer(max_steps=5, logger=RunFolderLogger("mine")).fit(module, data)
        >>> type(meta_exp.load("mine").algorithm).__name__
        'MAML'
    """

    name, version = "lightning", ""  # Lightning keeps its own checkpoints in the subfolder of this name.
    callback: "FolderRecorder"

    def __init__(self, path: str | os.PathLike[str], learner: Config | None = None) -> None:
        super().__init__()
        self.callback = FolderRecorder(RunFolder(Path(path).resolve()), learner)

    @property
    def save_dir(self) -> str:
        return str(self.callback.folder.path)

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if "train/loss" in metrics:
            self.callback.add_training_row(metrics, (step or 0) + 1)

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """The config is read from the objects themselves."""


class FolderRecorder(Callback):
    """Writes the folder, from the first process only. Each call of `fit`, `validate` or `test` is one stage."""

    def __init__(self, folder: RunFolder, learner: Config | None) -> None:
        self.folder, self.learner, self.was_taken = folder, learner, folder.holds_run()
        self.validations: dict[str, Scores] = {}  # by the digest of the weights
        self.stack, self.is_open = ExitStack(), False
        if not self.was_taken and any(each.exists() for each in (folder.results_file, folder.metrics_file)):
            raise UsageError(f"RunFolderLogger: {folder.path} has files of its own that a run would replace.")

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        if module.data is None:
            raise UsageError("RunFolderLogger needs an EpisodeDataModule, which tells it what the data is.")
        self.found = self.stack.enter_context(findings.collecting())

    @rank_zero_only
    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._open(trainer, module)
        self.results.test = None
        self.folder.write_metrics([row for row in self.folder.read_metrics() if row["step"] <= trainer.global_step])
        self.folder.write_results(self.results)

    @rank_zero_only
    def on_validation_start(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn != "fit":
            self._open(trainer, module)

    def on_test_start(self, trainer: Trainer, module: Any) -> None:
        self.on_validation_start(trainer, module)

    @rank_zero_only
    def on_validation_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int, *_: Any
    ) -> None:
        # A callback may swap in other weights for the validation, such as an average. Those are the ones to keep.
        if index == 0:
            self.scored = self._weights(module)

    @rank_zero_only
    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if not trainer.sanity_checking:
            step = trainer.global_step if trainer.state.fn == "fit" else self.results.steps_done
            summary = {key: value for key, value in module.summary.items() if key not in ("per_task", "task_groups")}
            self.validations[self._checkpoint(self.scored, step).digest] = Scores(**summary, step=step)
            row = {"score": summary["mean"], "other_norm": (summary["other_norm"] or {}).get("mean")}
            self._add_row("val", step, row | {key: summary[key] for key in ("ci95", "diverged", "per_step")})
            self._save(trainer, module, self.scored)

    @rank_zero_only
    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._save(trainer, module, self._weights(module))

    @rank_zero_only
    def on_test_end(self, trainer: Trainer, module: Any) -> None:
        self._save(trainer, module, self._weights(module), Scores(**module.summary))

    def teardown(self, trainer: Trainer, module: Any, stage: str) -> None:
        self._close("finished")

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        error = describe_error(exception) if isinstance(exception, Exception) else None
        self._close("failed" if error else "interrupted", error)

    def add_training_row(self, metrics: Mapping[str, float], step: int) -> None:
        if not self.is_open:
            raise UsageError("RunFolderLogger: your configure_callbacks must also return those of super().")
        values = {name.removeprefix("train/"): finite_or_none(float(value)) for name, value in metrics.items()}
        row = {"loss": values.pop("loss"), "score": values.pop(self.results.metric), "meta_lr": values.pop("meta_lr")}
        values.pop("epoch", None)
        self._add_row("train", step, row | ({"metrics": values} if values else {}))

    def _open(self, trainer: Trainer, module: Any) -> None:
        folder, data = self.folder, module.data
        results = folder.find_results()
        starts_over = results and results.steps_done and trainer.training and not trainer.global_step
        if starts_over or (self.was_taken and not trainer.ckpt_path):
            raise UsageError(f"{folder.path} holds a run. Name another folder, or continue that run with ckpt_path.")
        self.description = data.source.describe_data(data.shape)
        self.config = self._config(trainer, module)
        tasks = data.evaluation_batch("test" if trainer.testing else "val", range(1))
        self.flaw = why_not_rebuilt(self.config, self.description, module.algorithm, tasks)
        if self.flaw and not results:
            log.warning("meta-predict won't read %s, as %s. Give RunFolderLogger a learner.", folder.path, self.flaw)
        self.stack.enter_context(locked(folder.path))
        self.is_open, self.was_taken = True, False
        self.results = results = results or Results.at_start(self.config, command="")
        results.metric, results.higher_is_better = data.source.objective.name, data.source.objective.higher_is_better
        results.status, results.error, results.data_digest = "interrupted", None, data.source.data_digest
        results.code, results.trained_on = identify_code(self.config), trained_on(self.config)
        self.started = time.perf_counter() - results.train_seconds
        folder.write_config(self.config)
        folder.write_results(results)
        write_json(folder.splits_file, data.source.class_names())

    def _config(self, trainer: Trainer, module: Any) -> Config:
        folder, config = self.folder, config_of(trainer, module, module.data, self.description, self.learner)
        if not folder.holds_run():
            return config
        earlier = folder.read_config()
        if earlier["choices"]["logger"] != config["choices"]["logger"]:
            raise UsageError(f"{folder.path} holds a run of meta-train. Name another folder.")
        if changed := [key for key in SAME_RUN if earlier.get(key) != config.get(key)]:
            raise UsageError(f"{folder.path} holds a run with another {changed[0]}. Name another folder.")
        return config if trainer.training else earlier

    def _close(self, status: Status, error: str | None = None) -> None:
        with self.stack:
            if self.is_open:
                self.is_open, found = False, list(dict.fromkeys([*self.results.findings, *self.found]))
                self.folder.write_results(self.results.changed(status=status, error=error, findings=found))

    def _add_row(self, split: str, step: int, values: Config) -> None:
        seconds = round(time.perf_counter() - self.started, 3)
        self.folder.append_metrics({"split": split, "step": step, "seconds": seconds, **values})

    def _weights(self, module: Any) -> Config:
        state = module.algorithm.state_dict()
        return {name: x.to("cpu", copy=True) if isinstance(x, torch.Tensor) else x for name, x in state.items()}

    def _checkpoint(self, weights: Config, step: int, best: Scores | None = None) -> Checkpoint:
        progress = Progress(step, train_seconds=self.results.train_seconds, best=best.as_json() if best else None)
        config = self.config | ({"learner": self.config["learner"] | {"_flaw_": self.flaw}} if self.flaw else {})
        return Checkpoint(config, self.description, weights, asdict(progress), [])

    def _save(self, trainer: Trainer, module: Any, weights: Config, test: Scores | None = None) -> None:
        """Weights that were never validated keep the latest validation, which names its own step."""
        results = self.results
        if trainer.state.fn == "fit":
            results.steps_done, results.train_seconds = trainer.global_step, time.perf_counter() - self.started
        digest = self._checkpoint(weights, 0).digest
        validated = self.validations.get(digest)
        if test or not (results.test and Checkpoint.load(self.folder.path).digest == digest):
            results.test = test
        results.val, results.engine, results.audit = validated or results.val, module.engine_name, module.audit
        results.transductive = module.audit.get("transductive", {}).get(module.query_norm)
        step = validated.step if validated and validated.step is not None else results.steps_done
        self._checkpoint(weights, step, validated).save(self.folder.best_checkpoint)
        self.folder.write_results(results)
