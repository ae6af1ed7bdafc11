"""Sending a run's curves and scores to Weights & Biases, or to a Lightning logger."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger

from meta_exp.base.files import write_text
from meta_exp.config.keys import Config, flatten
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.results import Results
from meta_exp.training.evaluation import named_scores

log = logging.getLogger(__name__)
PATIENCE = 20  # seconds to wait for the server at the start
FINISH_PATIENCE = 120  # seconds to wait for the last uploads. `wandb sync` sends whatever is left
MAX_NAME = 128  # characters in the name of a group or a run


class Tracker:
    """One W&B run for each run folder, however often it is opened. With `logger=none` it does nothing.

    It is online with a key and offline without one, and no failure of W&B's ends the run.
    """

    def __init__(self, config: Config, folder: RunFolder, metric: str, lists_packages: bool = True) -> None:
        self.options, self.folder, self.metric = config["logger"], folder, metric
        self.lists_packages = lists_packages  # Listing the installed packages takes half of W&B's time to start.
        self.run: Any = None
        self.logging_failed = False
        if self.options:
            with self._surviving("start"):
                self._start(config)

    def log_row(self, row: dict[str, Any], number: int) -> None:
        """A row of metrics.jsonl. Its number is W&B's own step, which a resumed run therefore continues."""
        self._log({"step": row["step"], **_named_row(row, self.metric)}, number)

    def log_outcome(self, results: Results, n_rows: int, sweep_table: list[dict] | None = None) -> None:
        """The summary, the figures, the score by inner step, and the best checkpoint if asked for."""
        if not self.run:
            return
        import wandb

        with self._surviving("log the results"):
            self.run.summary.update(_summary(results, self.metric))
            if results.status != "finished":
                return
            if sweep_table:
                cells = [list(row.values()) for row in sweep_table]
                table = wandb.Table(list(sweep_table[0]), cells, allow_mixed_types=True)
                self._log({"sweep/summary": table}, n_rows + 2)
                return
            media: dict[str, Any] = {f"figures/{f.stem}": wandb.Image(f) for f in self.folder.figures.glob("*.png")}
            if test := results.test:
                table = wandb.Table(["inner step", self.metric], list(map(list, enumerate(test.per_step))))
                media["test/by_inner_step"] = wandb.plot.line(table, "inner step", self.metric, title="Meta-test")
            self._log(media, n_rows + bool(test))
            if self.options["save_checkpoint"] and self.folder.best_checkpoint.exists():
                self.run.log_artifact(self.folder.best_checkpoint, name=f"best-{self.run.id}", type="model")

    def finish(self, failed: bool = False) -> None:
        if self.run:
            import wandb

            with self._surviving("finish"):
                self.run.finish(exit_code=int(failed))
                wandb.teardown()  # a trial's process ends without running W&B's exit hooks
            self.run = None

    def _start(self, config: Config) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        id_file = self.folder.path / "wandb" / "run-id"
        if not id_file.exists():
            write_text(id_file, os.environ.get("WANDB_RUN_ID") or os.urandom(6).hex())

        def start(mode: Any) -> None:
            self.run = wandb.init(
                **{key: self.options[key] for key in ("project", "entity", "tags")},
                group=self.options["group"] and _shortened(self.options["group"]),
                name=_shortened(self.options["name"] or self.folder.path.name),
                id=id_file.read_text(),
                resume="allow" if mode == "online" else None,
                mode=mode,
                dir=Path(self.folder.path),
                config=config,
                settings=wandb.Settings(
                    init_timeout=PATIENCE,
                    finish_timeout=FINISH_PATIENCE,
                    console="off",
                    silent=True,
                    x_save_requirements=self.lists_packages,
                ),
            )

        mode = os.environ.get("WANDB_MODE", "online") if self.options["mode"] == "auto" else "offline"
        if mode == "online":
            with self._surviving("go online"):
                if wandb.login(prompt=False, verify=False):
                    start("online")
                    log.info("W&B: %s", self.run.url)
        if not self.run:
            start("disabled" if mode == "disabled" else "offline")
            log.info("W&B: %s", "disabled" if mode == "disabled" else "offline, in the run's wandb/ folder")
        self.run.define_metric("step", hidden=True)
        for curves in ("train/*", "val/*"):
            self.run.define_metric(curves, step_metric="step")

    def _log(self, values: dict[str, Any], number: int) -> None:
        if self.run and not self.logging_failed:
            self.logging_failed = True  # An error leaves this set, so that later rows don't wait and warn too.
            with self._surviving("log"):
                self.run.log(values, step=number, commit=True)
                self.logging_failed = False

    @contextmanager
    def _surviving(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.warning("W&B failed to %s, and the run goes on: %s", action, error)


class LightningTracker:
    """Sends any Lightning logger the rows and scores that W&B would get."""

    def __init__(self, logger: Logger, config: Config, metric: str) -> None:
        self.logger, self.metric = logger, metric
        logger.log_hyperparams(flatten(config))

    def log_row(self, row: dict[str, Any], number: int) -> None:
        self.logger.log_metrics(_named_row(row, self.metric), row["step"])
        if row["split"] == "val":
            self.logger.save()

    def log_outcome(self, results: Results, n_rows: int) -> None:
        numbers = {name: value for name, value in _summary(results, self.metric).items() if not isinstance(value, str)}
        self.logger.log_metrics(numbers, results.steps_done)

    def finish(self, failed: bool = False) -> None:
        self.logger.finalize("failed" if failed else "success")


def _named_row(row: dict[str, Any], metric: str) -> dict[str, float]:
    """A row of metrics.jsonl, under the names that `MetaLearner` logs too."""
    if row["split"] == "val":
        other_norm = None if row["other_norm"] is None else {"mean": row["other_norm"]}
        values = named_scores(row | {"mean": row["score"], "other_norm": other_norm}, "val", metric)
    else:
        values = {"train/loss": row["loss"], f"train/{metric}": row["score"], "train/meta_lr": row["meta_lr"]}
    values |= {f"{row['split']}/{name}": value for name, value in row.get("metrics", {}).items()}
    return {"seconds": row["seconds"]} | {name: value for name, value in values.items() if value is not None}


def _summary(results: Results, metric: str) -> dict[str, Any]:
    summary = results.model_dump(include={"status", "error", "train_seconds"})
    for name, scores in (("best_val", results.val), ("test", results.test)):
        if scores:
            summary[f"{name}/{metric}"] = scores.mean
            summary[f"{name}/{metric}_other_norm"] = scores.other_norm and scores.other_norm.mean
            summary |= {f"{name}/{k}": getattr(scores, k) for k in ("ci95", "tasks", "diverged", "episodes", "step")}
    return {key: value for key, value in summary.items() if value is not None}


def _shortened(name: str) -> str:
    """A sweep over many keys makes long names. Ending a cut name with its hash keeps different groups apart."""
    if len(name) <= MAX_NAME:
        return name
    return f"{name[: MAX_NAME - 9]}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"
