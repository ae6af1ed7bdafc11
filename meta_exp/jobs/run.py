"""Taking a run folder from wherever it stands to its end: meta-train, select on meta-validation, meta-test."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from meta_exp.base import findings
from meta_exp.base.errors import OUT_OF_MEMORY, DivergedError, UsageError, is_out_of_memory
from meta_exp.base.files import free_name, write_output
from meta_exp.base.logs import log_to_file, only_errors
from meta_exp.config.keys import Config
from meta_exp.config.stages import first_stage_of
from meta_exp.core.devices import arithmetic
from meta_exp.evaluation.selection import trial_hash
from meta_exp.figures.curves import curve_figures
from meta_exp.jobs import outcome, resuming, stopping
from meta_exp.jobs.build import Job, build_job
from meta_exp.jobs.calibration import calibrate
from meta_exp.jobs.callbacks.display import Display
from meta_exp.jobs.callbacks.recorder import Recorder
from meta_exp.jobs.launched import together
from meta_exp.jobs.method_figures import method_figures
from meta_exp.jobs.processes import process_group
from meta_exp.jobs.stages import first_stage_folder, in_first_stage, needs_first_stage
from meta_exp.jobs.tracking import LightningTracker, Tracker, apart_from_wandb_agent
from meta_exp.jobs.trainer import JobTrainer, without_lightnings_tips
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.lock import BusyError, is_running, locked
from meta_exp.runs.results import Results

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Manner:
    """What a sweep changes about how a trial runs. None of it changes the weights or the scores."""

    is_thorough: bool = True  # False leaves calibration, figures and W&B's list of packages for a later call
    pause_at: int | None = None  # The run pauses at its first validation from this meta-step on.


@contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise UsageError(f"{OUT_OF_MEMORY} Failing that, lower meta_batch_size or use a smaller learner.") from None


def run(config: Config, folder: RunFolder, command: str, fresh: bool = False, manner: Manner | None = None) -> Results:
    """Returns the results, whose `status` says how the run ended. Bad input raises before anything is written."""
    return together(trial_hash(config), partial(_run_stages, config, folder, command, fresh, manner or Manner()))


def _run_stages(config: Config, folder: RunFolder, command: str, fresh: bool, manner: Manner) -> Results:
    if not needs_first_stage(config, folder):
        return _run_stage(config, folder, command, fresh, manner)
    start = first_stage_folder(config, folder)
    if not start.holds_run():  # A mistake in the second stage mustn't wait for the first to end.
        with only_errors():  # Each stage says the same of the data when it starts.
            rehearse(config)
    with locked(folder.path, keep_if=folder.holds_run):
        if fresh:
            resuming.refuse_if_taken(folder)
        results = (folder.find_results() or Results.at_start(config, command)).changed(status="interrupted", error=None)
        folder.write_config(config | {"resume": None})  # so that a run which is killed from here on can be resumed
        folder.write_results(results)
        with in_first_stage(config):
            first = _finish_first_stage(first_stage_of(config), start)
        if first.status != "finished":
            error = first.error and f"The first stage failed, in {start.path}. {first.error}"
            folder.write_results(results := results.changed(status=first.status, error=error, diverged=first.diverged))
            return results
    log.info("Second stage: %s", folder.path)
    return _run_stage(config, folder, command, False, manner, start)


def _finish_first_stage(config: Config, folder: RunFolder) -> Results:
    """Of the trials that share a first stage, the first to come trains it, and the others wait."""
    while not stopping.requested.is_set():
        if is_running(folder.path):
            time.sleep(1)
        elif (results := folder.find_results()) and results.has_ended:
            return results
        else:
            with suppress(BusyError), apart_from_wandb_agent():
                log.info("First stage: %s", folder.path)
                return _run_stage(config, folder, "", False, Manner(is_thorough=False))
    return Results(status="interrupted")


@findings.collecting()
@explaining_memory()
def _run_stage(
    config: Config, folder: RunFolder, command: str, fresh: bool, manner: Manner, start: RunFolder | None = None
) -> Results:
    # A first stage isn't stored as `init_from`, or the run's config would depend on where its folder lies.
    to_build = config | {"pretrain": None, "init_from": str(start.path)} if start else config
    job = build_job(to_build, folder)
    stage, draws = job.settings.stage, manner.is_thorough and job.settings.figures != "none"
    with locked(folder.path, keep_if=folder.holds_run), computing(job), ExitStack() as stack:
        if fresh:
            resuming.refuse_if_taken(folder)
        resuming.refuse_changed_data(job.source, config, folder)
        results = folder.find_results() or Results.at_start(config, command)
        engines = resuming.earlier_engines(results)
        stack.enter_context(process_group(job.processes, job.device, partial(_follow, to_build, folder, engines)))
        trainer = JobTrainer(job, folder, engines)

        # The input is sound and the method is audited, so the run may now write.
        stack.enter_context(log_to_file(folder.path / "train.log"))
        stack.enter_context(stopping.on_signals())
        outcome.record_start(results, trainer, config)
        if trainer.users_logger:
            tracker: Tracker | LightningTracker = LightningTracker(trainer.users_logger, config, results.metric)
        else:
            tracker = Tracker(config, folder, results.metric, lists_packages=manner.is_thorough)
        stack.callback(tracker.finish, results)
        recorder = Recorder(trainer, config, results, tracker.log_row, manner.pause_at)
        trainer.watch(recorder, Display(trainer))

        with outcome.recording_end(results, folder):
            if stage != "test":
                trainer.meta_train()
            if stage != "train":
                trainer.meta_test()
                outcome.record_test(results, job, folder)
            if manner.is_thorough and stage != "test":
                calibrate(job, folder)
            if draws:
                job.module.to(job.device).eval()  # Lightning leaves the module on the CPU.
                _save_figures(curve_figures(folder.read_metrics(), results) | method_figures(job), folder)
        if draws and results.diverged and results.val:
            _save_figures(curve_figures(folder.read_metrics(), results), folder)
    return results


@findings.collecting()
@explaining_memory()
def rehearse(config: Config, folder: RunFolder | None = None) -> None:
    """Raise what `run` would raise for bad input, and write nothing."""
    job = build_job(config, folder)
    with computing(job):
        if folder:
            resuming.refuse_changed_data(job.source, config, folder)
        JobTrainer(job, folder or RunFolder(Path(os.devnull)), earlier_engines={job.device.type: "loop"})
    if needs_first_stage(config, folder or RunFolder(Path(os.devnull))):
        with in_first_stage(config):
            rehearse(first_stage_of(config))


def _follow(config: Config, folder: RunFolder, earlier_engines: dict[str, str]) -> None:
    """What the other processes of a run do: the same computation, and no writing."""
    job = build_job(config, folder)
    with suppress(DivergedError), computing(job):  # The first process reports a divergence.
        trainer = JobTrainer(job, folder, earlier_engines)
        if job.settings.stage != "test":
            trainer.meta_train()
        if job.settings.stage != "train":
            trainer.meta_test()


def _save_figures(figures: dict[str, Figure], folder: RunFolder) -> None:
    for name, figure in figures.items():
        with write_output(free_name(folder.figures / f"{name}.png")) as file:
            figure.savefig(file, format="png", dpi=110)


@contextmanager
def computing(job: Job) -> Iterator[None]:
    settings = job.settings
    with arithmetic(job.device, settings.precision == "tf32", settings.deterministic), without_lightnings_tips():
        yield
