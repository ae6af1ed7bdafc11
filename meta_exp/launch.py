"""What a `meta-train` command line asks for: a new run, a resumed one, a test of a checkpoint, or a sweep."""

import logging
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import rich
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from meta_exp.config import stored
from meta_exp.config.command import Command, override, shell_override
from meta_exp.config.compose import Composer, composer, resolve
from meta_exp.config.settings import check_settings, check_wandb_names
from meta_exp.errors import UsageError, is_disk_full
from meta_exp.imports import TRAINING, import_for_good
from meta_exp.keys import ON_RESUME, Config
from meta_exp.runs.folder import RunFolder

log = logging.getLogger(__name__)
EXIT_CODES = {"finished": 0, "failed": 1, "interrupted": 130}


def launch(arguments: Namespace) -> int:
    """Returns the exit code."""
    if arguments.config_path or arguments.experimental_rerun or arguments.resolve:
        raise UsageError("Add your own configs with --config-dir, rerun with resume=RUN, and use --resolve with --cfg.")
    command = Command(arguments.overrides, arguments.config_dir, arguments.config_name or "config")
    if resume := command.value("resume"):
        return _resume(Path(resume).expanduser().resolve(), command)
    if checkpoint := command.value("checkpoint"):
        return _test(Path(checkpoint).expanduser(), command, arguments.multirun)
    with composer(command.config_name, command.config_dir) as configs:
        if (
            arguments.multirun
            or configs.hydra.get_mode(command.config_name, command.overrides + configs.search_path) == RunMode.MULTIRUN
        ):
            from meta_exp.sweeps.sweep import run_sweep

            return run_sweep(configs, command)
        return _run(configs, command.overrides, str(command), fresh=True)


def _resume(path: Path, command: Command) -> int:
    if (path / "sweep.json").exists():
        from meta_exp.sweeps.sweep import resume_sweep

        return resume_sweep(path, command)
    folder = RunFolder(path)
    if not folder.holds_run():
        raise UsageError(f"resume: {path} holds no run or sweep. Name the folder that has config.yaml or sweep.json.")
    if command.value("hydra.run.dir") and Path(str(command.value("hydra.run.dir"))).resolve() != path:
        raise UsageError("resume continues a run in place. Leave hydra.run.dir out.")
    config = folder.read_config()
    command = replace(command, config_dir=command.config_dir or Command.config_dir_of(path))
    overrides = [*stored.use_stored_config(config, command.overrides), override("hydra.run.dir", path)]
    with composer(stored.STORED, command.config_dir) as configs:
        stored.refuse_changes(config, resolve(configs.compose(overrides)), ON_RESUME)
        return _run(configs, overrides, str(command), fresh=False)


def _test(path: Path, command: Command, multirun: bool) -> int:
    import_for_good(TRAINING)
    from meta_exp.config.build import refuse_foreign_code
    from meta_exp.training.checkpoint import Checkpoint

    if multirun:
        raise UsageError("A sweep over meta-tests would select on the test split. Run each stage=test without -m.")
    config = Checkpoint.load(path).config
    if command.value("trust") == "True":
        command = replace(command, config_dir=command.config_dir or Command.config_dir_of(path))
    else:
        refuse_foreign_code(config, path)
    config = _as_new_run(config)
    overrides = stored.use_stored_config(config, command.overrides)
    with composer(stored.STORED, command.config_dir) as configs:
        stored.refuse_changes_in_test(config, resolve(configs.compose(overrides)), overrides)
        return _run(configs, overrides, str(command), fresh=True)


def _as_new_run(config: Config) -> Config:
    """A checkpoint's config without what belonged to the machine and the W&B run that trained it."""
    logger = config["logger"] and {**config["logger"], "name": None, "group": None}
    choices = {**config["choices"], "device": "auto"}
    return config | {"choices": choices, "device": {"kind": "auto", "processes": 1}, "logger": logger, "resume": None}


def _run(configs: Composer, overrides: list[str], command: str, fresh: bool) -> int:
    composed = configs.compose(overrides)
    settings = check_settings(resolve(composed))  # before the seconds that importing torch takes
    is_stored = not fresh or settings.checkpoint  # A stored run opens even if W&B has always refused its names.
    if not is_stored or any(word.startswith("logger.") for word in overrides):
        check_wandb_names(settings)
    import_for_good(TRAINING)
    from meta_exp.training.display import results_table
    from meta_exp.training.resuming import refuse_if_taken
    from meta_exp.training.run import run

    path = Path(str(composed.hydra.run.dir)).expanduser().resolve()
    if path.is_file():
        raise UsageError(f"hydra.run.dir: {path} is a file. Name a new folder.")
    if fresh:
        refuse_if_taken(RunFolder(path))
    is_new = not path.exists()

    def task(config: DictConfig) -> dict[str, Any] | UsageError | OSError:
        try:
            return run(resolve(config, HydraConfig.get().runtime.choices), RunFolder(path), command, fresh)
        except (UsageError, OSError) as error:  # Hydra would put a line of its own before the message
            return error

    try:
        overrides = [*overrides, *configs.search_path, override("hydra.run.dir", path)]
        results = configs.hydra.run(configs.config_name, task, overrides).return_value
        if isinstance(results, Exception):
            if is_disk_full(results) and RunFolder(path).holds_run():
                log.info("To continue: meta-train %s", shell_override("resume", path))
            raise results
    finally:
        with suppress(OSError):
            if is_new:
                path.rmdir()  # succeeds only if the run was refused and left it empty

    if results["val"] or results["test"]:
        rich.print(results_table(results))
    if results["status"] == "failed":
        log.error("error: %s", results["error"])
    if results["status"] == "interrupted":
        log.info("To continue: meta-train %s", shell_override("resume", path))
    log.info("Run folder: %s", path)
    return EXIT_CODES[results["status"]]
