"""A trial: its config, its name, and its folder within the sweep."""

import copy
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from meta_exp.config.command import Command
from meta_exp.config.compose import parse_overrides
from meta_exp.config.keys import Config, uses_wandb
from meta_exp.evaluation.selection import trial_hash
from meta_exp.runs.folder import RunFolder
from meta_exp.sweeps.earlier import ANY_TRIAL, OldDefaults, with_experiments_compared

SEED_AND_HASH = re.compile(r"-seed_\d+-[0-9a-f]{10}\b")  # the end of a trial's folder name


@dataclass(frozen=True)
class Trial:
    name: str
    config: Config
    folder: RunFolder
    command: str  # the one that makes the same run without a sweep
    overrides: list[str]  # from which the launcher composes the job's own settings
    may_be_pruned: bool = False
    is_winner: bool = False
    pause_at: int | None = None  # a meta-step


@dataclass(frozen=True)
class TrialMaker:
    """Makes the trials of one command. A search takes it along to wherever its jobs run."""

    sweep: Path
    command: Command
    swept_keys: list[str]
    sweeps_by_default: bool = False  # the config itself turns multirun on
    compares_experiments: bool = False
    old_defaults: dict[str, OldDefaults] = field(default_factory=dict)  # by the hash of a trial's config today
    renamed: dict[str, RunFolder] = field(default_factory=dict)  # by a hash other than the one in the folder's name
    checkpoints_root: Path | None = None  # the folder that holds all the checkpoints of a sweep of tests

    def settle(self, today: Config) -> Config:
        """The config that a trial gets in this folder, given the one that its overrides compose today."""
        old = self.old_defaults.get(trial_hash(today)) or self.old_defaults.get(ANY_TRIAL)
        config = old.apply_to(today) if old else today
        return with_experiments_compared(config) if self.compares_experiments else config

    def training(self, config: Config, overrides: list[str]) -> Trial:
        words = [word for word in overrides if not word.startswith("prune=")]
        rerun = replace(self.command, overrides=words + ["hydra.mode=RUN"] * self.sweeps_by_default)
        trial = self.make(config | {"stage": "train", "prune": "none"}, overrides, rerun, trial_hash(config))
        return replace(trial, may_be_pruned=config["prune"] == "halving")

    def make(self, config: Config, overrides: list[str], rerun: Command, key: str) -> Trial:
        """The folder is found by `key`, so that the same trial has one folder however it was asked for."""
        config = copy.deepcopy(config)
        name, group = self._names(config, overrides)
        if uses_wandb(config):
            config["logger"]["name"] = " ".join(filter(None, [config["logger"]["name"], name]))
            config["logger"]["group"] = f"{config['logger']['group'] or self.sweep.name} {group}"
        readable = re.sub(r"[^A-Za-z0-9._]+", "-", name.replace("=", "_").replace("+", ""))[:100]
        found = next(map(RunFolder, self.sweep.glob(f"*-{key}")), None) or self.renamed.get(key)
        return Trial(name, config, found or RunFolder(self.sweep / f"{readable}-{key}"), str(rerun), overrides)

    def _names(self, config: Config, overrides: list[str]) -> tuple[str, str]:
        """The trial's name, from what varies, and the name that it shares with its other seeds."""
        values = {each.key_or_group: each.value() for each in parse_overrides(overrides)}
        words = {
            key: f"{key.removeprefix('algorithm.')}={f'{value:.4g}' if isinstance(value, float) else value}"
            for key, value in values.items()
            if key in self.swept_keys and key != "algorithm"
        }
        if words.pop("checkpoint", None) and self.checkpoints_root:
            words["checkpoint"] = f"of {Path(config['checkpoint']).relative_to(self.checkpoints_root).as_posix()}"
        seed = words.pop("seed", None)
        name = " ".join([config["choices"]["algorithm"], *words.values()])
        return (f"{name} {seed}" if seed else name), SEED_AND_HASH.sub("", name)
