"""What a `meta-train` command line asks for: a new run, a resumed one, a test of a checkpoint, or a sweep."""

import logging
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from meta_exp.base.errors import UsageError, is_disk_full
from meta_exp.base.imports import TRAINING, import_for_good
from meta_exp.base.logs import log_to_terminal
from meta_exp.config.command import Command, override, shell_override
from meta_exp.config.compose import Composer, composer, parse_overrides, resolve
from meta_exp.config.keys import ON_RESUME
from meta_exp.config.settings import check_settings, check_wandb_names
from meta_exp.jobs import stored
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.origin import config_dir_of
from meta_exp.runs.results import Results

log = logging.getLogger(__name__)
EXIT_CODES = {"finished": 0, "failed": 1, "interrupted": 130}


def run(overrides: Sequence[str] = (), config_dir: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """Do what `meta-train` does with these overrides, in this process, and return the run's results.json.

    Bad input raises `UsageError`, and Ctrl-C raises `KeyboardInterrupt` once the run is saved. A run that fails on
    its way, as by diverging, returns results whose `status` is "failed" and whose `error` says why.

    Args:
        overrides: The words of the command line, such as `["dataset=sinusoid", "steps=300"]`.
        config_dir: A folder of your own config files, as `--config-dir` takes.

    Examples:
        >>> results = meta_exp.run(["dataset=sinusoid", "steps=5", "test_tasks=20", "logger=none", "figures=none"])
        >>> results["status"], results["metric"], results["test"]["mean"] > 0
        ('finished', 'mse', True)
    """
    words = shlex.split(overrides) if isinstance(overrides, str) else [str(word) for word in overrides]
    if "-m" in words or "--multirun" in words:
        _refuse_sweep()
    log_to_terminal()
    path = list(sys.path)
    sys.path.append(str(Path.cwd()))
    try:
        results = _dispatch(
            Command.as_typed(words, os.fspath(config_dir) if config_dir else None), multirun=False, allow_sweeps=False
        )
    finally:
        sys.path[:] = path
    assert isinstance(results, Results)
    if results.status == "interrupted":
        raise KeyboardInterrupt
    return results.as_json()


def _refuse_sweep() -> None:
    raise UsageError(
        "meta_exp.run makes one run, because a sweep can't safely start its trials from a process that has used "
        "torch. Call it in a loop, or start the sweep with the meta-train command."
    )


def launch(arguments: Namespace) -> int:
    """Returns the exit code."""
    if arguments.config_path or arguments.experimental_rerun or arguments.resolve:
        raise UsageError("Add your own configs with --config-dir, rerun with resume=RUN, and use --resolve with --cfg.")
    command = Command.as_typed(
        arguments.overrides, arguments.config_dir, arguments.config_name or "config", arguments.multirun
    )
    outcome = _dispatch(command, arguments.multirun, allow_sweeps=True)
    return outcome if isinstance(outcome, int) else EXIT_CODES[outcome.status]


def _dispatch(command: Command, multirun: bool, allow_sweeps: bool) -> Results | int:
    """Returns a run's results, or a sweep's exit code."""
    if resume := command.value("resume"):
        path = Path(resume).expanduser().resolve()
        if not (path / "sweep.json").exists():
            return _resume(path, command)
        if not allow_sweeps:
            _refuse_sweep()
        from meta_exp.sweeps.sweep import resume_sweep

        return resume_sweep(path, command)
    _refuse_lost_experiment(command)
    with composer(command.config_name, command.config_dir) as configs:
        if multirun or _implies_sweep(configs, command):
            if not allow_sweeps:
                _refuse_sweep()
            from meta_exp.sweeps.sweep import run_sweep

            return run_sweep(configs, command)
        _refuse_pruning(command)
        if checkpoint := command.value("checkpoint"):
            return _test(Path(checkpoint).expanduser(), command)
        return _run(configs, command.overrides, str(command), fresh=True)


def _implies_sweep(configs: Composer, command: Command) -> bool:
    """Whether the command is a sweep even without -m."""
    if not command.names("checkpoint"):
        with suppress(UsageError):  # A command with lists of values can't be composed as one run.
            return configs.compose_once(command.overrides).hydra.mode == RunMode.MULTIRUN
        return configs.hydra.get_mode(command.config_name, command.overrides) == RunMode.MULTIRUN
    launches = command.names("launcher") or command.value("experiment") in ("joblib", "slurm")
    has_several = any(
        o.key_or_group == "checkpoint" and o.is_sweep_override() for o in parse_overrides(command.overrides)
    )
    return launches or has_several or Path(str(command.value("checkpoint")), "sweep.json").expanduser().exists()


def _refuse_lost_experiment(command: Command) -> None:
    """Of several experiments, Hydra would silently use only the last."""
    named = {word.partition("=")[2] for word in command.overrides if word.startswith("experiment=")}
    for name, group in {"optuna": "sweeper", "joblib": "launcher", "slurm": "launcher"}.items():
        if name in named and len(named) > 1:
            raise UsageError(f"A command takes one experiment. Write {group}={name} in place of experiment={name}.")


def _refuse_pruning(command: Command) -> None:
    if command.value("prune") == "halving":
        raise UsageError("prune=halving chooses among the settings of a sweep. Add -m and a grid, or leave prune out.")


def _resume(path: Path, command: Command) -> Results:
    folder = RunFolder(path)
    if not folder.holds_run():
        raise UsageError(f"resume: {path} holds no run or sweep. Name the folder that has config.yaml or sweep.json.")
    if command.value("hydra.run.dir") and Path(str(command.value("hydra.run.dir"))).resolve() != path:
        raise UsageError("resume continues a run in place. Leave hydra.run.dir out.")
    _refuse_pruning(command)
    config = folder.read_config()
    command = replace(command, config_dir=command.config_dir or config_dir_of(path))
    overrides = [*stored.use_stored_config(config, command.overrides), override("hydra.run.dir", path)]
    with composer(stored.STORED, command.config_dir) as configs:
        stored.refuse_changes(config, resolve(configs.compose_once(overrides)), ON_RESUME)
        return _run(configs, overrides, str(command), fresh=False)


def _test(path: Path, command: Command) -> Results:
    test = stored.StoredTest.load(path, command)
    test.config_for(command.overrides)  # This refuses the changes that a test can't make.
    with composer(stored.STORED, test.config_dir) as configs:
        return _run(configs, test.use(command.overrides), str(replace(command, config_dir=test.config_dir)), fresh=True)


def _run(configs: Composer, overrides: list[str], command: str, fresh: bool) -> Results:
    composed = configs.compose_once(overrides)
    settings = check_settings(resolve(composed))  # before the seconds that importing torch takes
    is_stored = not fresh or settings.checkpoint  # A stored run opens even if W&B has always refused its names.
    if not is_stored or any(word.startswith("logger.") for word in overrides):
        check_wandb_names(settings)
    import_for_good(TRAINING)
    from meta_exp.jobs.callbacks.display import show_results
    from meta_exp.jobs.resuming import refuse_if_taken
    from meta_exp.jobs.run import run as run_job

    path = Path(str(composed.hydra.run.dir)).expanduser().resolve()
    if path.is_file():
        raise UsageError(f"hydra.run.dir: {path} is a file. Name a new folder.")
    folder = RunFolder(path)
    if fresh:
        refuse_if_taken(folder)
    is_new = not path.exists()

    def task(config: DictConfig) -> Results | UsageError | OSError:
        try:
            return run_job(resolve(config, HydraConfig.get().runtime.choices), folder, command, fresh)
        except (UsageError, OSError) as error:  # Hydra would put a line of its own before the message
            return error

    try:
        composed.hydra.run.dir = str(path).replace("${", r"\${")
        results = configs.run(composed, task)
        if isinstance(results, Exception):
            if is_disk_full(results) and folder.holds_run():
                log.info("To continue: meta-train %s", shell_override("resume", path))
            raise results
    finally:
        with suppress(OSError):
            if is_new:
                path.rmdir()  # succeeds only if the run was refused and left it empty

    if results.val or results.test:
        show_results(results)
    if results.status == "failed":
        log.error("error: %s", results.error)
    if results.status == "interrupted":
        log.info("To continue: meta-train %s", shell_override("resume", path))
    log.info("Run folder: %s", path)
    return folder.read_results()
