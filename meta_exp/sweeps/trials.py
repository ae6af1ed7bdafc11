"""The jobs that Hydra's launcher runs, here or on another machine: training a trial, and testing a winner."""

import logging
import math
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from pathlib import Path

from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from meta_exp.config.command import Command
from meta_exp.config.compose import parse_overrides, resolve
from meta_exp.errors import UsageError
from meta_exp.keys import Config, uses_wandb
from meta_exp.logs import log_to_terminal
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.lock import is_running
from meta_exp.runs.results import has_diverged, higher_is_better, new_results
from meta_exp.runs.selection import Run, merit, trial_hash
from meta_exp.sweeps.earlier import ANY_TRIAL, OldDefaults
from meta_exp.sweeps.isolation import in_child

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Jobs:
    sweep: Path
    command: Command
    swept_keys: list[str]
    import_path: list[str]
    sweeps_by_default: bool  # the config itself turns multirun on
    old_defaults: dict[str, OldDefaults]  # as in Plan

    def train(self, composed: DictConfig) -> float:
        """Returns the score for a search to maximise. A trial that has ended isn't run again."""
        self._enter()
        hydra = HydraConfig.get()
        overrides = list(hydra.overrides.task)
        config: Config = resolve(composed, hydra.runtime.choices) | {"stage": "train"}
        if old := self.old_defaults.get(trial_hash(config)) or self.old_defaults.get(ANY_TRIAL):
            config = old.apply_to(config)
        name, group = self._names(config, overrides)
        folder = self._folder(config, name)
        if uses_wandb(config):
            config["logger"]["name"] = " ".join(filter(None, [config["logger"]["name"], name]))
            config["logger"]["group"] = f"{config['logger']['group'] or self.sweep.name} {group}"

        try:
            has_ended = _has_ended(folder)
        except UsageError as error:
            log.warning("Trial %s is skipped: %s", name, error)
            return -math.inf
        if has_ended:
            log.info("Trial %s has already run.", name)
            if config["compare"]:  # cells are made from what each run stores
                folder.write_config(folder.read_config() | {"compare": config["compare"]})
        else:
            log.info("\nTrial %s", name)
            rerun = replace(self.command, overrides=overrides + ["hydra.mode=RUN"] * self.sweeps_by_default)
            self._run(config, folder, str(rerun))
        run = Run.read(folder)
        return merit(run.val_score, higher_is_better(run.results))

    def test(self, winners: list[RunFolder], changed: Sequence[str], composed: DictConfig) -> None:
        """A winner whose meta-test fails stays the winner, untested."""
        self._enter()
        hydra = HydraConfig.get()
        folder, now = winners[hydra.job.num], resolve(composed, hydra.runtime.choices)
        config = folder.read_config()
        if uses_wandb(now) and uses_wandb(config):
            now["logger"] |= {key: config["logger"][key] for key in ("name", "group")}
        config |= {key: now[key] for key in changed if key in now} | {"stage": "all"}
        log.info("\nMeta-testing %s", folder.path.name)
        self._run(config, folder, folder.read_results()["command"])
        if (results := folder.read_results())["status"] == "failed":
            folder.write_results(results | {"status": "finished", "error": f"The meta-test failed: {results['error']}"})

    def _enter(self) -> None:
        log_to_terminal()
        sys.path.extend(entry for entry in self.import_path if entry not in sys.path)

    def _run(self, config: Config, folder: RunFolder, command: str) -> None:
        gpu_locks = self.sweep / ".gpus" if "joblib" in HydraConfig.get().launcher._target_ else None
        problem = in_child(partial(_run_here, config, folder, command, gpu_locks))
        if problem and is_running(folder.path):  # The folder belongs to another process.
            log.warning("%s", problem)
            return
        results = folder.read_results() if folder.results_file.exists() else new_results(config, command)
        if problem or results["status"] == "interrupted":
            results.update(status="failed", error=problem or "Stopped by a signal.")
            if not folder.holds_run():
                folder.write_config(config)
            folder.write_results(results)
        if results["status"] == "failed":
            log.warning("%s failed: %s", folder.path.name, results["error"])

    def _names(self, config: Config, overrides: list[str]) -> tuple[str, str]:
        """The trial's name, from what varies, and the name that it shares with its other seeds."""
        values = {each.key_or_group: each.value() for each in parse_overrides(overrides)}
        words = {
            key: f"{key.removeprefix('algorithm.')}={f'{value:.4g}' if isinstance(value, float) else value}"
            for key, value in values.items()
            if key in self.swept_keys and key != "algorithm"
        }
        seed = words.pop("seed", None)
        group = " ".join([config["choices"]["algorithm"], *words.values()])
        return (f"{group} {seed}" if seed else group), group

    def _folder(self, config: Config, name: str) -> RunFolder:
        """Found by the config's hash, so that the same trial has one folder however it was asked for."""
        key = trial_hash(config)
        readable = re.sub(r"[^A-Za-z0-9._]+", "-", name.replace("=", "_").replace("+", ""))[:100]
        return RunFolder(next(self.sweep.glob(f"*-{key}"), self.sweep / f"{readable}-{key}"))


def _has_ended(folder: RunFolder) -> bool:
    """A divergence would only repeat itself. Other failures, such as a kill, get another try."""
    results = Run.read(folder).results if folder.results_file.exists() else {}
    return results.get("status") == "finished" or has_diverged(results)


def _run_here(config: Config, folder: RunFolder, command: str, gpu_locks: Path | None) -> None:
    from meta_exp.jobs.run import Manner, run

    with ExitStack() as stack:
        if gpu_locks and config["device"]["kind"] in ("auto", "gpu"):
            stack.enter_context(_own_gpu(gpu_locks))
        run(config, folder, command, manner=Manner(bar=gpu_locks is None))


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
