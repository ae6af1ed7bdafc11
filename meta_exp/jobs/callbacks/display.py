"""What a run shows in the terminal: a progress bar, or plain lines when piped, and a final table."""

import logging
import time
from datetime import timedelta
from typing import Any

from pytorch_lightning import Callback
from rich import box, get_console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

from meta_exp.base.logs import print_table
from meta_exp.evaluation.score_text import format_score, interval
from meta_exp.jobs.trainer import JobTrainer
from meta_exp.runs.results import Interval, Results, Scores

log = logging.getLogger(__name__)
SECONDS_BETWEEN_LINES = 30
VERDICTS = {
    "better": "better than the baseline",
    "worse": "worse than the baseline",
    "within noise": "within noise of the baseline",
}


class Display(Callback):
    def __init__(self, trainer: JobTrainer) -> None:
        self.pace, self.module, self.metric = trainer.pace, trainer.job.module, trainer.job.source.objective.name
        self.steps = trainer.job.settings.steps
        columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TextColumn("{task.fields[note]}")
        self.bar = Progress(*columns, transient=True, disable=not get_console().is_terminal)

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        if stage != "test":
            self._begin("meta-train", self.pace.progress.step, self.steps)

    def on_test_start(self, trainer: Any, *_: Any) -> None:
        self._begin("meta-test", 0, int(sum(trainer.num_test_batches)))

    def after_meta_step(self, row: dict[str, Any] | None) -> None:
        if row:
            self._advance(self.pace.progress.step, f"loss {row['loss']:.3f}, ")

    def on_test_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int, *_: Any) -> None:
        self._advance(index + 1, "")

    def on_validation_end(self, trainer: Any, *_: Any) -> None:
        if trainer.sanity_checking:
            return
        summary, step = self.module.summary, self.pace.progress.step
        diverged = f", {summary['diverged']} tasks diverged" if summary["diverged"] else ""
        score = format_score(Scores(**summary), self.metric)
        self.last_line = time.monotonic()
        left = f", {self._time_left(step)}" if step > self.first else ""
        log.info("step %d/%d: val %s %s%s%s", step, self.total, self.metric, score, diverged, left)

    def teardown(self, *_: Any, **__: Any) -> None:
        if not self.bar.disable:
            self.bar.stop()

    on_exception = teardown

    def _begin(self, phase: str, done: int, total: int) -> None:
        self.phase, self.first, self.total = phase, done, total
        self.started = self.last_line = time.monotonic()
        for task in self.bar.task_ids:
            self.bar.remove_task(task)
        self.task = self.bar.add_task(phase, total=total, completed=done, note="")
        self.bar.start()

    def _advance(self, done: int, note: str) -> None:
        note += self._time_left(done)
        self.bar.update(self.task, completed=done, note=note)
        if self.bar.disable and time.monotonic() - self.last_line > SECONDS_BETWEEN_LINES:
            self.last_line = time.monotonic()
            log.info("%s %d/%d: %s", self.phase, done, self.total, note)

    def _time_left(self, done: int) -> str:
        pace = (time.monotonic() - self.started) / (done - self.first)
        return f"{timedelta(seconds=round(pace * (self.total - done)))} left"


def show_results(results: Results) -> None:
    """A run's last lines: its scores, and what a reader must know before trusting them."""
    print_table(_results_table(results))
    if any(results.audit.get("transductive", {}).values()):
        log.info("† This score is transductive: the answer to a query depends on the other queries of its task.")
    for finding in results.findings:
        log.info("Finding (%s): %s", finding.label, finding.message)


def _results_table(results: Results) -> Table:
    metric, title = results.metric, f"{results.algorithm} on {results.dataset}, {results.episode_title}"
    table = Table("", f"{metric} (95% interval)", "tasks", "diverged", title=title, box=box.SIMPLE_HEAD)

    def mark(query_norm: str) -> str:
        return " †" if results.audit.get("transductive", {}).get(query_norm) else ""

    if val := results.val:
        table.add_row(
            f"meta-val, best at step {val.step}{mark(val.query_norm)}", format_score(val, metric), *_counts(val)
        )
    if test := results.test:
        norm = f", query_norm={test.query_norm}" if test.other_norm else ""
        table.add_row(
            f"meta-test{norm}{mark(test.query_norm)}", format_score(test, metric), *_counts(test), style="bold"
        )
        if test.normalised:
            table.add_row("  normalised, from 0 at chance", format_score(test.normalised, metric))
        for name, part in (test.by_dataset or {}).items():
            table.add_row(f"  on {name}", format_score(part, metric), f"{part.tasks}")
        if test.other_norm:
            other = "support" if test.query_norm == "batch" else "batch"
            table.add_row(f"meta-test, query_norm={other}{mark(other)}", format_score(test.other_norm, metric))
        last = len(test.per_step) - 1
        for step in (step for step in (0, 1, 2, 3, 5, 10, 20, 50) if step < last):
            scores = Interval(mean=test.per_step[step], ci95=test.per_step_ci95[step])
            table.add_row(f"  after {step} of {last} inner steps", format_score(scores, metric), style="dim")
        if test.groups:
            table.caption = f"The intervals are over groups, of which the meta-test has {test.groups:,}."
        if baseline := results.baseline:
            table.add_section()
            if pooled := baseline.pooled:
                table.add_row("pooled ridge", format_score(pooled, metric))
            table.add_row(f"baseline: {baseline.name}", format_score(baseline, metric))
            if baseline.inputs:
                table.add_row(f"  of the inputs {baseline.inputs}", style="dim")
            difference = interval(baseline.difference.mean, baseline.difference.ci95, metric, "+")
            table.add_row(VERDICTS[baseline.verdict], difference, style="bold")
    return table


def _counts(scores: Scores) -> tuple[str, str]:
    return str(scores.tasks), str(scores.diverged)
