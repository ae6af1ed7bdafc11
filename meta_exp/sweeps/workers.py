"""What Hydra's launcher runs for each trial, here or on another machine."""

import logging
import math
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import cast

from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from meta_exp.base.errors import UsageError
from meta_exp.base.findings import Kind
from meta_exp.base.logs import log_to_terminal
from meta_exp.config.compose import resolve
from meta_exp.config.keys import Config
from meta_exp.config.nested import overlay
from meta_exp.evaluation.selection import Run, merit
from meta_exp.runs.lock import is_running
from meta_exp.runs.results import Results
from meta_exp.sweeps.isolation import in_child
from meta_exp.sweeps.search import Search
from meta_exp.sweeps.stale import is_stale
from meta_exp.sweeps.trials import Trial

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Worker:
    import_path: list[str] = field(default_factory=lambda: list(sys.path))

    def run_listed(self, trials: list[Trial], number: int) -> None:
        self._enter()
        run_trial(trials[number], _shares_a_machine())

    def run_suggested(self, search: Search, composed: DictConfig) -> float:
        """Run the trial that a search suggests, and return the score for the search to maximise."""
        self._enter()
        trial = search.trial(
            resolve(composed), cast(list[str], OmegaConf.to_container(HydraConfig.get().overrides.task))
        )
        if needs_running(trial):
            run_trial(trial, _shares_a_machine())
        try:
            run = Run.read(trial.folder)
        except UsageError:
            return -math.inf
        return merit(run.val_score, run.results.higher_is_better)

    def _enter(self) -> None:
        log_to_terminal()
        sys.path.extend(entry for entry in self.import_path if entry not in sys.path)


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


def _shares_a_machine() -> bool:
    return "joblib" in HydraConfig.get().launcher._target_


def run_trial(trial: Trial, shares_a_machine: bool = False) -> None:
    """A winner whose meta-test fails stays the winner, untested."""
    folder, config = trial.folder, trial.config_to_run()
    is_test = config["stage"] != "train"
    doing = "Meta-testing" if is_test else "Drawing the figures of" if trial.is_winner else "Trial"
    log.info("\n%s %s", doing, trial.name)
    if (earlier := folder.find_results()) and earlier.extended_from is not None:
        config["steps"] = folder.read_config()["steps"]
    gpu_locks = folder.path.parent / ".gpus" if shares_a_machine else None
    problem = in_child(partial(_run_here, trial, config, gpu_locks))
    if problem and is_running(folder.path):  # The folder belongs to another process.
        log.warning("%s", problem)
        return
    results = folder.find_results() or Results.at_start(config, trial.command)
    if problem or results.status == "interrupted":
        results.status, results.error = "failed", problem or "Stopped by a signal."
    if results.status == "failed":
        log.warning("%s failed: %s", folder.path.name, results.error)
        if trial.is_winner:
            results = results.changed(
                status="finished", error=f"The {'meta-test' if is_test else 'figures'} failed: {results.error}"
            )
        if not folder.holds_run():
            folder.write_config(config)
        folder.write_results(results)
    if trial.findings:
        _annotate(trial)


def _run_here(trial: Trial, config: Config, gpu_locks: Path | None) -> None:
    from meta_exp.jobs.run import Manner, run

    if not trial.folder.best_checkpoint.exists() and is_stale(config):
        raise UsageError("The weights that it reads have been trained again since it was planned. Resume the sweep.")
    sys.path.extend(filter(None, [config["provenance"].get("config_dir")]))
    # Figures can take longer than a short trial. Those that a trial has from before must not go stale.
    draws = trial.is_winner or trial.config["figures"] == "all" or trial.folder.figures.exists()
    with ExitStack() as stack:
        if gpu_locks and trial.config["device"]["kind"] in ("auto", "gpu"):
            stack.enter_context(_own_gpu(gpu_locks))
        run(config, trial.folder, trial.command, manner=Manner(gpu_locks is None, draws, trial.pause_at))


@contextmanager
def _own_gpu(locks: Path) -> Iterator[None]:
    """Wait for a GPU that no other trial of this sweep is using. Without GPUs, go ahead."""
    import torch

    if not torch.cuda.is_available():
        yield
        return
    with free_slot(locks, torch.cuda.device_count()) as index:
        torch.cuda.set_device(index)
        yield


@contextmanager
def free_slot(locks: Path, n_slots: int) -> Iterator[int]:
    with ExitStack() as held:
        for index in cycle(range(n_slots)):
            with suppress(Timeout):
                held.enter_context(FileLock(locks / f"{index}.lock", timeout=0))
                break
            time.sleep(0.1)
        yield index
