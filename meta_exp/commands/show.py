"""The flags of `meta-train` that show something and run nothing, such as --cfg and --explain."""

import logging
from argparse import ArgumentParser, Namespace

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from meta_exp.base.errors import UsageError
from meta_exp.config.command import Command
from meta_exp.config.compose import Composer, composer
from meta_exp.config.explain import explain_key

log = logging.getLogger(__name__)
FLAGS = ("hydra_help", "explain", "cfg", "info", "shell_completion")


def flags_given(arguments: Namespace) -> list[str]:
    return [flag for flag in FLAGS if getattr(arguments, flag) not in (None, False)]


def show(arguments: Namespace, parser: ArgumentParser) -> None:
    flag, *others = flags_given(arguments) + ["dry_run"] * arguments.dry_run
    if others:
        raise UsageError(f"Give one of --{flag} and --{others[0]}, and not both.".replace("_", "-"))
    if arguments.multirun and flag in ("cfg", "explain"):
        raise UsageError(f"--{flag} shows one run's config. Leave -m out, and give each key one value.")
    if arguments.config_path:
        raise UsageError("Add your own configs with --config-dir, in place of --config-path.")
    command = Command.as_typed(arguments.overrides, arguments.config_dir, arguments.config_name or "config")
    if flag in ("cfg", "explain") and (command.value("resume") or command.value("checkpoint")):
        log.warning("This shows a new run's values. A stored run keeps those in the config.yaml of its folder.")
    with composer(command.config_name, command.config_dir) as configs:
        try:
            _show(flag, configs, command.overrides, arguments, parser)
        except OmegaConfBaseException as error:
            raise UsageError(f"{error.full_key}: {str(error).splitlines()[0]}") from None


def _show(flag: str, configs: Composer, overrides: list[str], arguments: Namespace, parser: ArgumentParser) -> None:
    if flag == "explain":
        return print(explain_key(configs, arguments.explain, overrides))
    if overrides and flag != "shell_completion":  # Its words aren't overrides.
        config = configs.compose(overrides)  # A mistake gets the same message as in a run.
        if arguments.cfg == "job" and config.get("pretrain"):  # Hydra alone knows nothing of the first stage.
            job = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
            return print(OmegaConf.to_yaml(OmegaConf.select(job, arguments.package or ""), resolve=arguments.resolve))
    arguments.overrides = configs.with_learner(overrides)
    configs.hydra.show(flag, arguments, parser)
