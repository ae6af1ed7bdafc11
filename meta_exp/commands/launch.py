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
from typing import Any, NamedTuple, cast

from omegaconf import DictConfig, OmegaConf

from meta_exp.base.errors import UsageError, is_disk_full
from meta_exp.base.imports import TRAINING, import_for_good
from meta_exp.base.logs import log_to_terminal
from meta_exp.base.world import launched_world
from meta_exp.config.command import Command, override, shell_override
from meta_exp.config.compose import Composer, composer, parse_overrides, resolve
from meta_exp.config.hydra_internals import run_as_job
from meta_exp.config.keys import ON_RESUME, Config
from meta_exp.config.paths import as_text
from meta_exp.config.settings import check_settings, check_wandb_names
from meta_exp.jobs.stored import StoredTest, change_stored, continued, repeated, with_start
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.origin import config_dir_of
from meta_exp.runs.results import Results

log = logging.getLogger(__name__)
OFF_IN_ONE_RUN = {"prune": "none", "parallel": "auto"}
EXIT_CODES = {"finished": 0, "failed": 1, "interrupted": 130}


class OneRun(NamedTuple):
    composed: DictConfig
    config: Config
    command: str
    fresh: bool  # False for a run that is resumed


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
        _require_sweeps(False)
    log_to_terminal()
    path = list(sys.path)
    sys.path.append(str(Path.cwd()))
    try:
        asked = _dispatch(
            Command.as_typed(words, os.fspath(config_dir) if config_dir else None), multirun=False, allow_sweeps=False
        )
        assert isinstance(asked, OneRun)
        results = _run(asked)
    finally:
        sys.path[:] = path
    if results.status == "interrupted":
        raise KeyboardInterrupt
    return results.as_json()


def launch(arguments: Namespace) -> int:
    """Returns the exit code."""
    if arguments.config_path or arguments.experimental_rerun or arguments.resolve:
        raise UsageError("Add your own configs with --config-dir, rerun with resume=RUN, and use --resolve with --cfg.")
    command = Command.as_typed(
        arguments.overrides, arguments.config_dir, arguments.config_name or "config", arguments.multirun
    )
    asked = _dispatch(command, arguments.multirun, allow_sweeps=True, dry=arguments.dry_run)
    if isinstance(asked, int):
        return asked
    if arguments.dry_run:
        config, folder = _checked(asked)
        from meta_exp.commands.dry_run import preview_run

        return preview_run(config, folder)
    results = _run(asked)
    return 0 if launched_world().rank else EXIT_CODES[results.status]  # The first process speaks for the run.


def _dispatch(command: Command, multirun: bool, allow_sweeps: bool, dry: bool = False) -> OneRun | int:
    """Returns the run that is asked for, or the exit code of a sweep."""
    if may_continue := command.value("resume") == "auto":
        command = replace(command, overrides=[word for word in command.overrides if not word.startswith("resume=")])
    if len(stored := [key for key in ("resume", "repeat", "checkpoint") if command.names(key)]) > 1:
        raise UsageError(f"{stored[0]} and {stored[1]} each name a stored run to take the config from. Give one.")
    if command.config_name != "config" and stored:
        raise UsageError("A stored run keeps its own config. Leave --config-name out.")
    if command.value("trust") == "True" and not command.names("checkpoint"):
        raise UsageError("trust is read by stage=test only. Leave it out.")
    if resume := command.value("resume"):
        path = Path(resume).expanduser().resolve()
        if not (path / "sweep.json").exists():
            return _resume(path, command)
        _require_sweeps(allow_sweeps)
        from meta_exp.commands.sweeps import resume_sweep

        return resume_sweep(path, command, dry)
    if repeat := command.value("repeat"):
        return _repeat(Path(repeat).expanduser().resolve(), command, multirun, may_continue)
    with composer(command.config_name, command.config_dir) as configs:
        if multirun or _implies_sweep(configs, command):
            _require_sweeps(allow_sweeps)
            if may_continue and not command.names("hydra.sweep.dir"):  # With it, a sweep always continues.
                raise UsageError("resume=auto needs a folder that is the same each time. Add hydra.sweep.dir=FOLDER.")
            from meta_exp.commands.sweeps import run_sweep

            return run_sweep(configs, command, dry)
        _refuse_ignored(command)
        if checkpoint := command.value("checkpoint"):
            test = StoredTest.load(Path(checkpoint).expanduser(), command)
            shown = str(replace(command, config_dir=test.config_dir))
            return _start(*test.compose(command.overrides), shown, may_continue)
        composed = configs.compose_once(command.overrides)
        return _start(composed, resolve(composed), str(command), may_continue)


def _require_sweeps(are_allowed: bool) -> None:
    if not are_allowed:
        raise UsageError(
            "meta_exp.run makes one run, because a sweep can't safely start its trials from a process that has used "
            "torch. Call it in a loop, or start the sweep with the meta-train command."
        )
    if (size := launched_world().size) > 1:
        raise UsageError(
            f"Each of the {size} launched processes would run the whole sweep. Start it once, and give its trials "
            "several processes with device=ddp or hydra.launcher.tasks_per_node."
        )


def _implies_sweep(configs: Composer, command: Command) -> bool:
    """Whether the command is a sweep even without -m."""
    if not command.names("checkpoint"):
        return configs.turns_multirun_on(command.overrides)
    given = [each for each in parse_overrides(command.overrides) if each.key_or_group == "checkpoint"]
    if given[-1].is_sweep_override() or command.names("launcher"):
        return True
    return Path(str(command.value("checkpoint")), "sweep.json").expanduser().exists()


def _refuse_ignored(command: Command) -> None:
    """The keys that only a sweep reads."""
    for each in parse_overrides(command.overrides):
        is_of_sweep = each.key_or_group.replace("/", ".").startswith(("hydra.sweep", "hydra.launcher"))
        if is_of_sweep or each.value() != OFF_IN_ONE_RUN.get(each.key_or_group, each.value()):
            raise UsageError(f"{each.input_line} is for a sweep. Add -m and a grid, or leave it out.")


def _resume(path: Path, command: Command) -> OneRun:
    folder = RunFolder(path)
    if not folder.holds_run():
        raise UsageError(f"resume: {path} holds no run or sweep. Name the folder that has config.yaml or sweep.json.")
    if command.value("hydra.run.dir") and Path(str(command.value("hydra.run.dir"))).resolve() != path:
        raise UsageError("resume continues a run in place. Leave hydra.run.dir out.")
    _refuse_ignored(command)
    command = replace(command, config_dir=command.config_dir or config_dir_of(path))
    words = [*command.overrides, override("resume", path), override("hydra.run.dir", path)]
    composed, config = change_stored(folder.read_config(), words, ON_RESUME, command.config_dir)
    return OneRun(composed, config, str(command), fresh=False)


def _repeat(path: Path, command: Command, multirun: bool, may_continue: bool) -> OneRun:
    folder = RunFolder(path)
    if not folder.holds_run():
        raise UsageError(f"repeat: {path} holds no run. Name the folder that has config.yaml.")
    if multirun or any(each.is_sweep_override() for each in parse_overrides(command.overrides)):
        raise UsageError("repeat makes one run. Leave -m out, and give each key one value.")
    _refuse_ignored(command)
    command = replace(command, config_dir=command.config_dir or config_dir_of(path))
    composed, config = repeated(
        folder.read_config(), [*command.overrides, override("repeat", path)], command.config_dir
    )
    return _start(composed, config, str(command), may_continue)


def _start(composed: DictConfig, config: Config, command: str, may_continue: bool) -> OneRun:
    if may_continue and "${now" in str(OmegaConf.to_container(composed.hydra.run)):
        raise UsageError("resume=auto needs a folder that is the same each time. Add hydra.run.dir=FOLDER.")
    if may_continue and (folder := RunFolder(Path(str(composed.hydra.run.dir)).expanduser())).holds_run():
        return OneRun(composed, continued(folder.read_config(), config), command, fresh=False)
    return OneRun(composed, config, command, fresh=True)


def _checked(asked: OneRun) -> tuple[Config, RunFolder]:
    """The run's config, with its starting weights, and its folder. Nothing is written yet."""
    composed, config, _, fresh = asked
    settings = check_settings(config)  # before the seconds that importing torch takes
    words = cast(list[str], OmegaConf.to_container(composed.hydra.overrides.task))
    is_stored = not fresh or settings.checkpoint  # A stored run opens even if W&B has always refused its names.
    if not is_stored or any(word.startswith("logger.") for word in words):
        check_wandb_names(settings)
    import_for_good(TRAINING)
    from meta_exp.jobs.resuming import refuse_if_taken

    path = Path(str(composed.hydra.run.dir)).expanduser().resolve()
    if path.is_file():
        raise UsageError(f"hydra.run.dir: {path} is a file. Name a new folder.")
    folder = RunFolder(path)
    if fresh:
        refuse_if_taken(folder)
    if not folder.best_checkpoint.exists():  # Once the run has weights of its own, it reads no others.
        config = with_start(config)
    return config, folder


def _run(asked: OneRun) -> Results:
    (composed, _, command, fresh), (config, folder) = asked, _checked(asked)
    from meta_exp.jobs.callbacks.display import show_results
    from meta_exp.jobs.run import run as run_job

    path, is_new = folder.path, not folder.path.exists()

    def task() -> Results | UsageError | OSError:
        try:
            return run_job(config, folder, command, fresh)
        except (UsageError, OSError) as error:  # Hydra would put a line of its own before the message
            return error

    try:
        composed.hydra.run.dir = as_text(str(path))
        results = run_as_job(composed, task)
        if isinstance(results, Exception):
            if is_disk_full(results) and folder.holds_run():
                log.info("To continue: meta-train %s", shell_override("resume", path))
            raise results
    finally:
        with suppress(OSError):
            if is_new:
                path.rmdir()  # succeeds only if the run was refused and left it empty

    if launched_world().rank:
        return results
    if results.val or results.test:
        show_results(results)
    if results.status == "failed":
        log.error("error: %s", results.error)
    if results.status == "interrupted":
        log.info("To continue: meta-train %s", shell_override("resume", path))
    log.info("Run folder: %s", path)
    return folder.read_results()
