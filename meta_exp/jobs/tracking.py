"""Sending a run's curves and results to Weights & Biases, or to a Lightning logger."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger

from meta_exp.base.files import write_json, write_text
from meta_exp.config.keys import Config, flatten
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.results import Results
from meta_exp.training.evaluation import named_scores

log = logging.getLogger(__name__)
PATIENCE = 20  # seconds to wait for the server at the start
FINISH_PATIENCE = 120  # seconds to wait for the last uploads. `wandb sync` sends whatever is left
MAX_NAME = 128  # characters in the name of a group or a run


@contextmanager
def apart_from_wandb_agent() -> Iterator[None]:
    """A W&B agent names one run, which neither a first stage nor a sweep's trials may fill with their curves."""
    names = {name: os.environ.pop(name) for name in ("WANDB_RUN_ID", "WANDB_SWEEP_ID") if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(names)


class Tracker:
    """One W&B run for each run folder, however often it is opened. With `logger=none` it does nothing.

    It is online with a key and offline without one, and no failure of W&B's ends the run. W&B loses what it has
    buffered when its service is killed. So wandb/sent.json records what it has safely taken, and each opening sends
    the rest of metrics.jsonl.
    """

    def __init__(self, config: Config, folder: RunFolder, metric: str, lists_packages: bool = True) -> None:
        self.config, self.options, self.folder, self.metric = config, config["logger"], folder, metric
        self.lists_packages = lists_packages  # Listing the installed packages takes half of W&B's time to start.
        self.id_file, self.sent_file = folder.path / "wandb" / "run-id", folder.path / "wandb" / "sent.json"
        self.owns_service = "WANDB_SERVICE" not in os.environ  # W&B sets it when a program starts the service.
        self.run: Any = None
        self.is_broken = False
        if self.options:
            with self._surviving("start"):
                self._open()

    def log_row(self, row: dict[str, Any]) -> None:
        """A row of metrics.jsonl. After a failure, later rows wait for `finish`, so that they don't each warn."""
        if self.run and not self.is_broken:
            with self._surviving("log"):
                self._send_row(row)

    def finish(self, results: Results, sweep_table: list[dict] | None = None) -> None:
        if not self.run:
            return
        if not self.is_broken:
            with self._surviving("finish"):
                self._conclude(results, sweep_table)
        if self.is_broken:  # A scheduler that signals every process of a job ends W&B's service too.
            self._release()
            with self._surviving("finish on a second try"):
                self._open()
                self._conclude(results, sweep_table)
        self._release()

    def _open(self) -> None:
        sent = json.loads(self.sent_file.read_bytes()) if self.sent_file.exists() else {}
        self.steps, self.points = sent.get("steps", {"train": -1, "val": -1}), sent.get("points", 0)
        for offline in self.sent_file.parent.glob("offline-run-*"):
            if offline.name == sent.get("unfinished"):  # All that it may hold is sent again.
                shutil.rmtree(offline)
        is_reopened = self.id_file.exists()
        self.run = self._start_run()
        self._record(unfinished=Path(self.run.dir).parent.name)
        self.run.define_metric("step", hidden=True)
        self.run.define_metric("validated_step", hidden=True)
        for curves in ("train/*", "val/*"):
            self.run.define_metric(curves, step_metric="step")
        if is_reopened and self.run.resumed:  # The server may have rows of a process that was killed.
            self.points = max(self.points, self.run.step)
            for split, name in (("train", "step"), ("val", "validated_step")):
                self.steps[split] = max(self.steps[split], self.run.summary.get(name, -1))
        for row in self.folder.read_metrics():
            self._send_row(row)

    def _start_run(self) -> Any:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        callers = None if self.owns_service else wandb.setup().most_recent_active_run
        if not self.id_file.exists():
            write_text(self.id_file, (not callers and os.environ.get("WANDB_RUN_ID")) or os.urandom(6).hex())

        def start(mode: Any) -> Any:
            return wandb.init(
                **{key: self.options[key] for key in ("project", "entity")},
                tags=[*dict.fromkeys([*self.options["tags"], *self.config["tags"]])],
                group=self.options["group"] and _shortened(self.options["group"]),
                name=_shortened(self.options["name"] or self.config["name"] or self.folder.path.name),
                id=self.id_file.read_text(),
                resume="allow",  # Offline, this makes `wandb sync` append the folder to those before it.
                reinit="create_new" if callers else "default",  # Only the default sets `wandb.run`, for callbacks.
                mode=mode,
                dir=self.folder.path,
                config=self.config,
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
            try:
                if not callers.offline if callers else wandb.login(prompt=False, verify=False):
                    run = start("online")
                    log.info("W&B: %s", run.url)
                    return run
            except Exception as error:
                log.warning("W&B failed to go online, and the run goes on: %s", error)
        log.info("W&B: %s", "disabled" if mode == "disabled" else "offline, in the run's wandb/ folder")
        return start("disabled" if mode == "disabled" else "offline")

    def _send_row(self, row: dict[str, Any]) -> None:
        split, step = row["split"], row["step"]
        if step > self.steps[split]:
            self._send(
                {"step": step, **_named_row(row, self.metric)} | ({"validated_step": step} if split == "val" else {})
            )
            self.steps[split] = step

    def _send(self, values: dict[str, Any]) -> None:
        """W&B drops a point whose number it has passed, and offline it can't tell how far an earlier folder came."""
        self.run.log(values, step=self.points, commit=True)
        self.points += 1

    def _conclude(self, results: Results, sweep_table: list[dict] | None) -> None:
        """Send the summary, the figures, the score by inner step, and the best checkpoint if asked for."""
        import wandb

        for name, value in _summary(results, self.metric).items():
            self.run.summary[name] = value
            if value is None:  # An earlier launch may have had a value.
                del self.run.summary[name]
        if sweep_table:
            cells = [list(row.values()) for row in sweep_table]
            self._send({"sweep/summary": wandb.Table(list(sweep_table[0]), cells, allow_mixed_types=True)})
        elif results.status == "finished":
            media: dict[str, Any] = {f"figures/{f.stem}": wandb.Image(f) for f in self.folder.figures.glob("*.png")}
            if test := results.test:
                table = wandb.Table(["inner step", self.metric], list(map(list, enumerate(test.per_step))))
                media["test/by_inner_step"] = wandb.plot.line(table, "inner step", self.metric, title="Meta-test")
            self._send(media)
            if self.options["save_checkpoint"] and self.folder.best_checkpoint.exists():
                self.run.log_artifact(self.folder.best_checkpoint, name=f"best-{self.run.id}", type="model")
        self.run.finish(exit_code=int(results.status == "failed"))
        self._record()

    def _record(self, unfinished: str | None = None) -> None:
        if not self.run.disabled:
            write_json(self.sent_file, {"steps": self.steps, "points": self.points, "unfinished": unfinished})

    def _release(self) -> None:
        """A trial's process ends without running W&B's exit hooks. A caller's service, with its runs, stays open."""
        import wandb

        with suppress(Exception):  # The failure has been reported.
            self.run.finish()  # This gives up on a dead server, for which `teardown` would wait for ever.
        if self.owns_service:
            with suppress(Exception):
                wandb.teardown()

    @contextmanager
    def _surviving(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.is_broken = True
            log.warning("W&B failed to %s, and the run goes on: %s", action, error)


class LightningTracker:
    """Sends any Lightning logger the rows and results that W&B would get."""

    def __init__(self, logger: Logger, config: Config, metric: str) -> None:
        self.logger, self.metric, self.settings = logger, metric, flatten(config)
        logger.log_hyperparams(self.settings)

    def log_row(self, row: dict[str, Any]) -> None:
        self.logger.log_metrics(_named_row(row, self.metric), row["step"])
        if row["split"] == "val":
            self.logger.save()

    def finish(self, results: Results) -> None:
        """A logger's metrics are numbers. So the findings are counted there, and spelled out as a hyperparameter."""
        summary = _summary(results, self.metric) | {"findings": len(results.findings)}
        summary |= {f"findings/{finding.kind}": 1 for finding in results.findings}
        numbers = {name: float(value) for name, value in summary.items() if isinstance(value, int | float)}
        self.logger.log_metrics(numbers, results.steps_done)
        if results.findings:
            messages = " ".join(finding.message for finding in results.findings)
            self.logger.log_hyperparams(self.settings | {"findings": messages})
        self.logger.finalize("failed" if results.status == "failed" else "success")


@apart_from_wandb_agent()
def log_sweep_table(winner: RunFolder, rows: list[dict]) -> None:
    """Log a sweep's table to a winner's W&B run, so that the sweep needs no W&B run of its own."""
    results = winner.read_results()
    Tracker(winner.read_config(), winner, results.metric).finish(results, rows)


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
    """A value that the run doesn't have is None."""
    summary = results.model_dump(mode="json", include={"status", "error", "train_seconds", "findings", "transductive"})
    for name, scores in (("best_val", results.val), ("test", results.test)):
        summary[f"{name}/{metric}"] = scores and scores.mean
        summary[f"{name}/{metric}_other_norm"] = scores and scores.other_norm and scores.other_norm.mean
        for key in ("ci95", "tasks", "diverged", "episodes", "step"):
            summary[f"{name}/{key}"] = scores and getattr(scores, key)
    return summary


def _shortened(name: str) -> str:
    """A sweep over many keys makes long names. Ending a cut name with its hash keeps different groups apart."""
    if len(name) <= MAX_NAME:
        return name
    return f"{name[: MAX_NAME - 9]}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"
