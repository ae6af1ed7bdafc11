"""One launch of a trial: whether it is needed, what its process does, and what the sweep records of its end."""

import logging
import sys
from dataclasses import dataclass, field

from omegaconf import DictConfig

from meta_exp.base.errors import UsageError
from meta_exp.base.findings import Kind
from meta_exp.config.hydra_internals import run_as_trial
from meta_exp.config.keys import Config
from meta_exp.config.nested import overlay
from meta_exp.evaluation.score_text import format_score
from meta_exp.evaluation.selection import Run
from meta_exp.runs.lock import is_running
from meta_exp.runs.results import Results
from meta_exp.runs.sweep_state import note_run
from meta_exp.sweeps.stale import is_stale
from meta_exp.sweeps.trials import Trial

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Work:
    """Calling it runs the trial in the calling process, which may be on another machine."""

    trial: Trial
    master: DictConfig
    import_path: list[str] = field(default_factory=lambda: list(sys.path))

    def __call__(self) -> None:
        trial, config = self.trial, self.trial.config_to_run()
        folders = [*self.import_path, config["provenance"].get("config_dir")]
        sys.path.extend(folder for folder in folders if folder and folder not in sys.path)
        if (earlier := trial.folder.find_results()) and earlier.extended_from is not None:
            config["steps"] = trial.folder.read_config()["steps"]
        if not trial.folder.best_checkpoint.exists() and is_stale(config):
            raise UsageError("The weights that it reads were trained again after it was planned. Resume the sweep.")
        run_as_trial(self.master, config, lambda: self._run(config))

    def _run(self, config: Config) -> None:
        from meta_exp.jobs.run import Manner, run
        from meta_exp.jobs.tracking import apart_from_wandb_agent

        trial = self.trial
        # Figures can take longer than a short trial. Those that a trial has from before must not go stale.
        draws = trial.is_winner or config["figures"] == "all" or trial.folder.figures.exists()
        with apart_from_wandb_agent():
            run(config, trial.folder, trial.command, manner=Manner(draws, trial.pause_at))


def needs_running(trial: Trial) -> bool:
    """False for a trial that has ended or is damaged, with a line that says so."""
    try:
        results = Run.read(trial.folder).results if trial.has_started else Results()
    except UsageError as error:
        log.warning("Trial %s is skipped: %s", trial.name, error)
        return False
    lacks_figures = trial.config["figures"] == "all" and not trial.folder.figures.exists()
    if not results.has_ended or (lacks_figures and results.status == "finished" and not trial.is_test):
        return True
    log.info("Trial %s has already run.", trial.name)
    _annotate(trial)
    return False


def _annotate(trial: Trial) -> None:
    """Reports read only what each run stores, so it must store what the plan knows of it."""
    stored, results = trial.folder.read_config(), trial.folder.read_results()
    keys = ["init_from", "provenance.start", *["compare"] * bool(trial.config["compare"])]
    config = overlay(stored, trial.config, keys)
    config["provenance"].setdefault("patterns", {}).update(trial.config["provenance"].get("patterns", {}))
    if config != stored:
        trial.folder.write_config(config)
    findings = [each for each in results.findings if each.kind not in (Kind.UNFINISHED_TRIALS, Kind.UNEQUAL_SEEDS)]
    if findings + trial.findings != results.findings:
        trial.folder.write_results(results.changed(findings=findings + trial.findings))


def announce(trial: Trial) -> None:
    if trial.is_winner or (trial.is_test and not trial.is_rival):
        log.info("%s %s", "Drawing the figures of" if trial.config["stage"] == "train" else "Meta-testing", trial.name)
    elif not (results := trial.folder.find_results()) or not results.steps_done:
        log.info("Starting %s", trial.name)
    elif results.status != "paused":
        log.info("Resuming from meta-step %d: %s", results.steps_done, trial.name)


def settle(trial: Trial, problem: str | None) -> None:
    """Record and show how a launch has ended. A winner whose meta-test fails stays the winner, untested."""
    folder, config = trial.folder, trial.config_to_run()
    if problem and is_running(folder.path):  # The folder belongs to another process.
        return log.warning("%s", problem)
    results = folder.find_results() or Results.at_start(config, trial.command)
    if problem or results.status == "interrupted":
        results.status, results.error = "failed", problem or "Stopped by a signal."
    if results.status == "failed":
        log.warning("%s failed: %s", trial.name, results.error)
        if trial.is_winner:
            what = "figures" if config["stage"] == "train" else "meta-test"
            results = results.changed(status="finished", error=f"The {what} failed: {results.error}")
        if not folder.holds_run():
            folder.write_config(config)
        folder.write_results(results)
    elif results.status == "finished" and results.val and not trial.is_winner:
        log.info("Finished %s: val %s %s", trial.name, results.metric, format_score(results.val, results.metric))
    note_run(folder)
    if trial.findings:
        _annotate(trial)
