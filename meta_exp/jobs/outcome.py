"""Filling in a run's results: what is known at its start, its test, and how it ended."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import torch

from meta_exp.base import findings
from meta_exp.base.errors import OUT_OF_MEMORY, DivergedError, UsageError, is_disk_full, is_out_of_memory
from meta_exp.base.files import write_json
from meta_exp.base.tracebacks import describe_error
from meta_exp.config.keys import Config
from meta_exp.jobs import stopping
from meta_exp.jobs.baseline import compare_with_baseline
from meta_exp.jobs.build import Job
from meta_exp.jobs.processes import describe_hardware
from meta_exp.jobs.trainer import JobTrainer
from meta_exp.runs.code import changed_modules, continued_code, identify_code
from meta_exp.runs.folder import RunFolder, run_of_checkpoint
from meta_exp.runs.origin import trained_on, trained_with
from meta_exp.runs.results import Code, Results, Scores

log = logging.getLogger(__name__)


def record_start(results: Results, trainer: JobTrainer, config: Config) -> None:
    job, folder, progress = trainer.job, trainer.folder, trainer.pace.progress
    module, objective, hardware = job.module, job.source.objective, describe_hardware(job.device, job.processes)
    results.status, results.error, results.diverged = "interrupted", None, False
    for finding in results.findings:
        if finding.kind == findings.Kind.INEXACT_RESUME:  # Any other is found again if it still holds.
            findings.report(findings.Kind.INEXACT_RESUME, finding.message)
    results.findings = findings.collected()
    results.metric, results.higher_is_better = objective.name, objective.higher_is_better
    results.engine, results.data_digest = module.engine_name, job.source.data_digest
    results.val = results.val if job.tested else progress.best_scores
    if trainer.has_training_left or not results.hardware:
        results.versions = {"meta_exp": version("meta-exp"), "torch": str(torch.__version__)}
        results.test, results.baseline, results.hardware = None, None, hardware
    results.trained_for = None if trainer.has_training_left else config["steps"]
    results.pretrain_seconds = job.pretrain_seconds or results.pretrain_seconds
    results.train_seconds = max(results.train_seconds, results.pretrain_seconds)
    _record_audit(results, job)
    training = job.tested.config if job.tested else config
    results.trained_on, results.trained_with = trained_on(training), trained_with(training)
    results.code = _code(config, results.code if progress.step else None)
    # The rows after the checkpoint are dropped, because the run will write them again.
    rows = [row for row in folder.read_metrics(progress.metric_rows) if row["step"] <= progress.step]
    folder.write_config(config | {"resume": None})
    folder.write_results(results)
    write_json(folder.splits_file, job.source.class_names())
    if job.settings.stage != "test":
        folder.write_metrics(rows)
    reason = f" ({module.engine_reason})" if module.engine_reason else ""
    log.info("%s on %s: %s, engine=%s%s", results.algorithm, results.dataset, hardware, module.engine_name, reason)
    if progress.step and trainer.has_training_left:
        log.info("Resuming from meta-step %d.", progress.step)
    elif progress.stopped_early:
        log.info("Training ended early, at meta-step %d. To go on, change steps, patience or trainer.", progress.step)


def record_test(results: Results, job: Job, folder: RunFolder) -> None:
    if job.tested and job.only_validates:
        results.val = Scores(**job.module.summary, step=job.tested.progress["step"])
        return
    results.test = Scores(**job.module.summary)
    _record_audit(results, job)  # The test has audited the trained weights.
    trained_steps = job.tested.progress["step"] if job.tested else results.val and results.val.step
    results.baseline = compare_with_baseline(job, trained_steps or 0)
    folder.write_results(results)


@contextmanager
def recording_end(results: Results, folder: RunFolder) -> Iterator[None]:
    """However the block ends, the stored results say so. Only a full disk raises, as the run isn't at fault."""
    try:
        yield
        results.status = "finished"
    except stopping.Paused:
        results.status = "paused"
    except (stopping.Stopped, KeyboardInterrupt, SystemExit):
        log.info("Stopped at meta-step %d.", results.steps_done)
    except Exception as error:
        if is_disk_full(error):
            raise
        log.debug("The run failed.", exc_info=True)
        results.status, results.error = "failed", _explain_failure(error)
        results.diverged = isinstance(error, DivergedError)
    finally:
        _report_diverged_tasks(results)
        folder.write_results(results)


def _record_audit(results: Results, job: Job) -> None:
    results.audit = job.module.audit
    results.transductive = results.audit["transductive"].get(job.settings.query_norm)


def _code(config: Config, earlier: Code | None) -> Code:
    """The source that runs now, along with any other version that has trained these weights."""
    now = identify_code(config)
    if checkpoint := config["checkpoint"]:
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


def _explain_failure(error: Exception) -> str:
    if isinstance(error, DivergedError):
        return f"Diverged: {error}"
    if isinstance(error, UsageError):
        return str(error)
    if is_out_of_memory(error):
        return OUT_OF_MEMORY
    return f"{describe_error(error, whole=True)}\nThe run's train.log has the traceback."
