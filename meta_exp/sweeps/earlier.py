"""Keeping a sweep folder on the defaults that it began with.

A trial's folder is named by a hash of its config. If an upgrade changes a default, the same command gives another
config, and the sweep would train everything again. So each planned trial is compared with the most similar trial in
the folder. Where that trial's command gives other values today than it stored, the planned trial takes the stored ones.
"""

import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from meta_exp.base.errors import UsageError
from meta_exp.config.command import Command
from meta_exp.config.compose import parse_overrides
from meta_exp.config.keys import INCIDENTAL, PROBLEM, Config, find_key, flatten, role_of
from meta_exp.config.sections import read_config
from meta_exp.evaluation.selection import trial_hash
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.results import Results

RECIPE_GROUPS = ("algorithm", "dataset", "learner", "experiment")  # These choices decide which defaults apply.
ABSENT = object()
ANY_TRIAL = "*"  # This stands for the hashes of a search's trials, which aren't known in advance.


@dataclass(frozen=True)
class EarlierTrial:
    folder: RunFolder
    config: Config  # as it was before any extension of the sweep
    results: Results
    command: Command


def read_trials(sweep: Path) -> list[EarlierTrial]:
    """The readable trials of a sweep's folder, the latest first."""
    trials = []
    for file in sorted(sweep.glob("*/results.json"), key=lambda file: -file.stat().st_mtime):
        with suppress(ValueError, OSError, KeyError, TypeError):  # The sweep names damaged trials later.
            folder = RunFolder(file.parent)
            config, results = folder.read_config(), folder.read_results()
            config["steps"] = config["steps"] if results.extended_from is None else results.extended_from
            trials.append(EarlierTrial(folder, config, results, _parse(results.command)))
    return trials


def with_experiments_compared(config: Config) -> Config:
    return config | {"compare": list(dict.fromkeys([*config["compare"], "experiment"]))}


@dataclass(frozen=True)
class OldDefaults:
    """One trial's config as it was `stored`, and as its command gives it `today`. Keys that a user `named` win."""

    stored: Config
    today: Config
    named: frozenset[str]

    def apply_to(self, config: Config) -> Config:
        same_recipe = all(config["choices"][group] == self.today["choices"][group] for group in RECIPE_GROUPS)

        def merge(name: str, value: Any, today: Any, stored: Any) -> Any:
            key = find_key(name)
            if name in self.named or (key and key.role is INCIDENTAL and key.may_change):
                return value
            if all(isinstance(node, dict) for node in (value, today, stored)):
                merged = {
                    child: merge(f"{name}.{child}".lstrip("."), *(n.get(child, ABSENT) for n in (value, today, stored)))
                    for child in value | stored
                }
                return {child: node for child, node in merged.items() if node is not ABSENT}
            # Another recipe's old values are unknown. The problem must still be the same, or scores couldn't compare.
            return stored if value == today and (same_recipe or role_of(name) is PROBLEM) else value

        return merge("", config, self.today, self.stored)


class EarlierTrials:
    """The readable trials of a sweep folder. `compose` gives today's config for a trial's overrides."""

    def __init__(self, folder: Path, config_name: str, compose: Callable[[tuple[str, ...]], Config]) -> None:
        self.compose = compose
        self.trials = [trial for trial in read_trials(folder) if trial.config["stage"] != "test"]
        self.hashes = {trial.folder.path.name.rpartition("-")[2] for trial in self.trials}
        # A trial that was resumed alone with other values, such as more steps, no longer shows the defaults.
        self.unedited = [
            trial
            for trial in self.trials
            if trial.command.config_name == config_name and trial.folder.path.name.endswith(trial_hash(trial.config))
        ]

    def by_later_hashes(self) -> dict[str, RunFolder]:
        """Each trial's folder under the hashes that it has since it was extended, or compared by its experiment."""
        return {
            trial_hash(config): trial.folder
            for trial in self.trials
            for length in (
                trial.config,
                trial.folder.read_config() if trial.results.extended_from is not None else None,
            )
            if length
            for config in (length, with_experiments_compared(length))
        }

    def old_defaults(self, overrides: Sequence[str], config: Config, own_keys: Iterable[str]) -> OldDefaults | None:
        """What the planned trial must take from an earlier one, or None if it needs nothing."""
        choices, words = config["choices"], set(overrides)
        candidates = [trial for trial in self.unedited if trial.config["choices"]["dataset"] == choices["dataset"]]
        if not candidates or trial_hash(config) in self.hashes:
            return None

        def distance(trial: EarlierTrial) -> tuple[int, int]:
            other_groups = sum(trial.config["choices"][group] != choices[group] for group in RECIPE_GROUPS)
            return other_groups, len(words.symmetric_difference(trial.command.overrides))

        nearest = min(candidates, key=distance)
        try:
            today = self.compose(tuple(nearest.command.overrides))
        except UsageError:  # Its command names a file that this command doesn't have.
            return None
        named = frozenset({*own_keys, *(each.key_or_group for each in parse_overrides(overrides))})
        old = OldDefaults(nearest.config, today, named)
        return old if old.apply_to(config) != config else None


def keys_in_own_files(command: Command, choices: dict[str, Any], config: Config) -> set[str]:
    """The keys that the user's own YAML files set. Editing such a file and running the command again is deliberate."""
    names = [command.config_name, *(f"{group}/{choice}" for group, choice in choices.items())]
    written = [
        key for name in names if command.config_dir for key in flatten(read_config(Path(command.config_dir), name))
    ]
    return {key for key in flatten(config) if any(f".{key}".endswith(f".{each}") for each in written)}


def _parse(command: str) -> Command:
    """The inverse of `str(Command)`, without the overrides of Hydra's own settings."""
    words, options = shlex.split(command)[1:], {}
    while words and words[0].startswith("--"):
        options[words[0]], words = words[1], words[2:]
    overrides = [word for word in words if not word.startswith("hydra.")]
    return Command(overrides, options.get("--config-dir"), options.get("--config-name", "config"))
