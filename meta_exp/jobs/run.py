"""Taking a run folder from wherever it stands to its end: meta-train, select on meta-validation, meta-test."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch
from matplotlib.figure import Figure

from meta_exp.base import findings
from meta_exp.base.errors import OUT_OF_MEMORY, DivergedError, UsageError, is_disk_full, is_out_of_memory
from meta_exp.base.files import atomic_write, write_json
from meta_exp.base.logs import log_to_file
from meta_exp.base.tracebacks import describe_error
from meta_exp.config.keys import Config
from meta_exp.core.devices import arithmetic
from meta_exp.figures.curves import curve_figures
from meta_exp.jobs import resuming, stopping
from meta_exp.jobs.calibration import calibrate
from meta_exp.jobs.display import Display
from meta_exp.jobs.experiment import Experiment, prepare
from meta_exp.jobs.hardware import describe_hardware
from meta_exp.jobs.job import Job
from meta_exp.jobs.method_figures import method_figures
from meta_exp.jobs.processes import process_group
from meta_exp.jobs.recorder import Recorder
from meta_exp.jobs.tracking import LightningTracker, Tracker
from meta_exp.jobs.trainer import without_lightnings_tips
from meta_exp.runs.code import changed_modules, continued_code, identify_code
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.lock import locked
from meta_exp.runs.origin import run_of_checkpoint, trained_on, trained_with
from meta_exp.runs.results import Code, Results

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Manner:
    """What a sweep changes about how a trial runs. None of it changes the weights or the scores."""

    bar: bool = True  # whether to show a progress bar
    is_thorough: bool = True  # False leaves calibration, figures and W&B's list of packages for a later call
    pause_at: int | None = None  # The run pauses at its first validation from this meta-step on.


@findings.collecting()
def run(config: Config, folder: RunFolder, command: str, fresh: bool = False, manner: Manner | None = None) -> Results:
    """Returns the results, whose `status` says how the run ended. Bad input raises before anything is written."""
    with _explaining_memory():
        experiment = prepare(config, folder)
    with locked(folder.path, keep_if=folder.holds_run), _computing(experiment):
        if fresh:
            resuming.refuse_if_taken(folder)
        resuming.refuse_changed_data(experiment.source, config, folder)
        results = folder.find_results() or Results.at_start(config, command)
        results.status, results.error, results.diverged = "interrupted", None, False
        for finding in results.findings:
            if finding.kind == findings.Kind.INEXACT_RESUME:  # Any other is found again if it still holds.
                findings.report(findings.Kind.INEXACT_RESUME, finding.message)
        results.findings = findings.collected()
        engines = resuming.earlier_engines(results)
        with process_group(experiment.processes, experiment.device, partial(_follow, config, folder, engines)):
            with _explaining_memory():
                job = Job(experiment, folder, engines)
            with log_to_file(folder.path / "train.log"), stopping.on_signals():
                _lead(job, results, manner or Manner())
    return results


def rehearse(config: Config) -> None:
    """Raise what `run` would raise for bad input, without a folder."""
    with _explaining_memory():
        experiment = prepare(config)
        with _computing(experiment):
            Job(experiment, RunFolder(Path(os.devnull)), earlier_engines={experiment.device.type: "loop"})


def _lead(job: Job, results: Results, manner: Manner) -> None:
    experiment, folder, metric = job.experiment, job.folder, job.experiment.source.objective.name
    _describe(job, results)
    tracker = (
        LightningTracker(job.logger, experiment.config, metric)
        if job.logger
        else Tracker(experiment.config, folder, metric, lists_packages=manner.is_thorough)
    )
    recorder = Recorder(job, results, tracker, manner.pause_at)
    draws = manner.is_thorough and experiment.settings.figures != "none"
    try:
        job.run_stages([recorder, Display(job, manner.bar)])
        if manner.is_thorough and experiment.settings.stage != "test":
            calibrate(experiment, folder)
        if draws:
            experiment.module.to(experiment.device).eval()  # Lightning leaves the module on the CPU.
            _save_figures(curve_figures(folder.read_metrics(), results) | method_figures(experiment), folder)
        results.status = "finished"
    except stopping.Paused:
        results.status = "paused"
    except (stopping.Stopped, KeyboardInterrupt, SystemExit):
        log.info("Stopped at meta-step %d.", results.steps_done)
    except Exception as error:
        if is_disk_full(error):  # The run isn't at fault, so it stays `interrupted`.
            raise
        log.debug("The run failed.", exc_info=True)
        results.status, results.error = "failed", _explain_failure(error)
        results.diverged = isinstance(error, DivergedError)
        if results.diverged and results.val and draws:
            _save_figures(curve_figures(folder.read_metrics(), results), folder)
    finally:
        try:
            _report_diverged_tasks(results)
            folder.write_results(results)
        finally:
            tracker.finish(results)


def _follow(config: Config, folder: RunFolder, earlier_engines: dict[str, str]) -> None:
    """What the other processes of `device=ddp` do: the same computation, and no writing."""
    experiment = prepare(config, folder)
    with suppress(DivergedError), _computing(experiment):  # The first process reports a divergence.
        Job(experiment, folder, earlier_engines).run_stages()


def _describe(job: Job, results: Results) -> None:
    """Write what is known before the first step."""
    experiment, folder, progress = job.experiment, job.folder, job.pace.progress
    module, objective = experiment.module, experiment.source.objective
    hardware = describe_hardware(experiment.device, experiment.processes)
    results.metric, results.higher_is_better = objective.name, objective.higher_is_better
    results.engine, results.audit, results.val = module.engine_name, module.audit, progress.best_scores
    results.transductive = module.audit["transductive"].get(experiment.settings.query_norm)
    if job.is_training or not results.hardware:
        results.versions = {"meta_exp": version("meta-exp"), "torch": str(torch.__version__)}
        results.test, results.baseline, results.hardware = None, None, hardware
    results.data_digest = experiment.source.data_digest
    training = (experiment.tested or experiment).config
    results.trained_on, results.trained_with = trained_on(training), trained_with(training)
    results.code = _code(job, results)
    # The rows after the checkpoint are dropped, because the run will write them again.
    rows = [row for row in folder.read_metrics(progress.metric_rows) if row["step"] <= progress.step]
    folder.write_config(experiment.config | {"resume": None})
    folder.write_results(results)
    write_json(folder.splits_file, experiment.source.class_names())
    if experiment.settings.stage != "test":
        folder.write_metrics(rows)
    reason = f" ({module.engine_reason})" if module.engine_reason else ""
    log.info("%s on %s: %s, engine=%s%s", results.algorithm, results.dataset, hardware, module.engine_name, reason)
    if progress.step and job.is_training:
        log.info("Resuming from meta-step %d.", progress.step)
    elif progress.stopped_early:
        log.info("Training ended early, at meta-step %d. To go on, change steps, patience or trainer.", progress.step)


def _code(job: Job, results: Results) -> Code:
    """The source that runs now, along with any other version that has trained these weights."""
    earlier, now = results.code if job.pace.progress.step else None, identify_code(job.experiment.config)
    if checkpoint := job.experiment.settings.checkpoint:
        with suppress(OSError, UsageError):  # A checkpoint may have been copied without its run.
            earlier = run_of_checkpoint(Path(checkpoint)).read_results().code
    if changed := changed_modules([earlier, now]):
        message = f"The code of {', '.join(changed)} has changed since these weights were trained."
        findings.report(findings.Kind.CHANGED_CODE, message)
    return continued_code(earlier, now)


def _report_diverged_tasks(results: Results) -> None:
    for name, scores in (("meta-validation", results.val), ("meta-test", results.test)):
        if scores and scores.diverged:
            effect = "leave no mean" if scores.mean is None else "count as wrong"
            message = f"{scores.diverged:,} of the {scores.tasks:,} {name} tasks diverged, and {effect}."
            findings.report(findings.Kind.DIVERGED_TASKS, message)


def _save_figures(figures: dict[str, Figure], folder: RunFolder) -> None:
    for name, figure in figures.items():
        with atomic_write(folder.figures / f"{name}.png") as file:
            figure.savefig(file, format="png", dpi=110)


def _explain_failure(error: Exception) -> str:
    if isinstance(error, DivergedError):
        return f"Diverged: {error}"
    if isinstance(error, UsageError):
        return str(error)
    if is_out_of_memory(error):
        return OUT_OF_MEMORY
    return f"{describe_error(error, whole=True)}\nThe run's train.log has the traceback."


@contextmanager
def _computing(experiment: Experiment) -> Iterator[None]:
    settings = experiment.settings
    with arithmetic(experiment.device, settings.precision == "tf32", settings.deterministic), without_lightnings_tips():
        yield


@contextmanager
def _explaining_memory() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise UsageError(f"{OUT_OF_MEMORY} Failing that, lower meta_batch_size or use a smaller learner.") from None
