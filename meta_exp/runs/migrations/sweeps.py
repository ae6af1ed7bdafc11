"""Format 1 of sweep.json, which stored each command, and nothing of its trials.

Such a command is planned again. Each trial then takes the values that its run stored. One that hadn't started takes
the defaults that the most similar run shows, because today's may differ.
"""

import hashlib
import json
import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from meta_exp.base.errors import UsageError
from meta_exp.config.command import Command
from meta_exp.config.compose import Composer, parse_overrides, resolve
from meta_exp.config.implied import without_implied_values
from meta_exp.config.keys import INCIDENTAL, PROBLEM, TRAINING, Config, flatten, role_of
from meta_exp.config.nested import differing_keys, overlay, select, with_setting_of
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.migrations import Stored, with_launch_groups, words_of

RECIPE_GROUPS = ("dataset", "algorithm", "learner")  # With the experiment, these decide which defaults apply.
CHOOSE_A_LEARNER = ("learner", "encoder", "experiment")
OF_THE_SWEEP = ("hydra", "launcher", "sweeper", "checkpoint")
SAMPLERS = {"tpe": "TPESampler", "random": "RandomSampler", "cmaes": "CmaEsSampler", "nsgaii": "NSGAIISampler"}


def record_from_format_1(stored: Stored) -> Stored:
    plans = []
    for entry in stored["commands"]:
        command = entry["command"] | {"overrides": _with_conv4(_without_plugins(entry["command"]["overrides"]))}
        plans.append({"command": command, "cwd": entry["cwd"], "trials": []})
    return {"format": 2, "plans": plans}


def _with_conv4(words: list[str]) -> list[str]:
    """It was the usual learner of these data sets, so a command could set its keys without naming it."""
    given = dict(word.lstrip("+").partition("=")[::2] for word in words)
    sets_its_keys = any(key.startswith("learner.") for key in given) and not given.keys() & {*CHOOSE_A_LEARNER}
    is_affected = any(name in given.get("dataset", "") for name in ("cifar_fs", "mini_imagenet"))
    return [*words, "learner=conv4"] if sets_its_keys and is_affected else words


def _without_plugins(overrides: list[str]) -> list[str]:
    """Hydra's plugins ran these sweeps. Options that said only how they did so are dropped, and the others renamed."""
    words, kept = list(map(with_launch_groups, overrides)), list[str]()
    is_slurm = "launcher=slurm" in words or "hydra/launcher=submitit_slurm" in words
    for word in words:
        key, _, value = word.lstrip("+").partition("=")
        is_of_launcher = key == "hydra/launcher" or key.startswith("hydra.launcher.")
        if (is_of_launcher and not is_slurm) or key in (
            "hydra.sweeper.max_batch_size",
            "hydra.sweeper.max_failure_rate",
        ):
            continue
        if key == "hydra/sweeper/sampler":
            word = f"hydra.sweeper.sampler._target_=optuna.samplers.{SAMPLERS.get(value, 'TPESampler')}"
        elif key.startswith("hydra.sweeper.sampler."):
            word = f"++{key}={value}"
        kept.append("sweeper=optuna" if (key, value) == ("hydra/sweeper", "optuna") else word)
    return kept


@dataclass(frozen=True)
class _Run:
    folder: RunFolder
    config: Config  # as it was before any extension of the sweep
    overrides: list[str]
    named: dict[str, str]


class RunsOfFormat1:
    def __init__(self, sweep: Path) -> None:
        self.runs: list[_Run] = []  # the latest first
        for file in sorted(sweep.glob("*/results.json"), key=lambda file: -file.stat().st_mtime):
            with suppress(ValueError, OSError, KeyError, TypeError):  # The sweep's table names the damaged ones.
                folder = RunFolder(file.parent)
                config, results = folder.read_config(), folder.read_results()
                config["steps"] = config["steps"] if results.extended_from is None else results.extended_from
                self.runs.append(_Run(folder, config, _overrides(results.command), _named(results.command)))
        self.studies: dict[str, str] = {}
        self.unclaimed_studies = _study_names(sweep / "optuna.db")

    def recall(self, command: str, today: Config, configs: Composer) -> tuple[Config, RunFolder | None]:
        """The config of the trial that `command` shows, and the folder of its run if it has started."""
        named = _named(command)
        runs = [run for run in self.runs if (run.config["stage"] == "test") == (today["stage"] == "test")]
        for run in runs:
            if run.named == named and _has_same_checkpoint(run.config, today):
                return overlay(with_setting_of(run.config, today), today, ["init_from"]), run.folder
        if today["stage"] == "test":
            return today, None
        config = _with_old_defaults(today, named, runs, configs)
        same = (run for run in runs if not any(map(_is_counted, differing_keys(run.config, config))))
        return config, next((run.folder for run in same), None)  # Another command may have asked for the same trial.

    def study_in_place_of(self, name: str, ends: list[Config]) -> str:
        """Studies were made in the order of their commands, and named by a hash of the ends of their space."""
        if name.startswith("search-") and name not in self.studies:
            values = [{key: value for key, value in flatten(end).items() if _is_counted(key)} for end in ends]
            text = "".join(json.dumps(without_implied_values(each), sort_keys=True) for each in values)
            by_hash = f"search-{hashlib.sha256(text.encode()).hexdigest()[:8]}"  # for a storage of the user's own
            self.studies[name] = self.unclaimed_studies.pop(0) if self.unclaimed_studies else by_hash
        return self.studies.get(name, name)


def _with_old_defaults(today: Config, named: dict[str, str], runs: list[_Run], configs: Composer) -> Config:
    def distance(run: _Run) -> tuple[int, int, int]:
        other_groups = sum(run.config["choices"][group] != today["choices"][group] for group in RECIPE_GROUPS)
        other_groups += run.named.get("experiment") != named.get("experiment")
        return other_groups, len(run.named.items() ^ named.items()), run.config["steps"]  # One may have been extended.

    if not (runs := [run for run in runs if run.config["choices"]["dataset"] == today["choices"]["dataset"]]):
        return today
    nearest = min(runs, key=distance)
    try:
        its_today = resolve(configs.compose(nearest.overrides))
    except UsageError:  # Its command names a file that this command doesn't have.
        return today
    # Another recipe's old values are unknown. The problem must still be the same, or scores couldn't compare.
    roles = (PROBLEM,) if distance(nearest)[0] else (PROBLEM, TRAINING)
    changed = [key for key in differing_keys(nearest.config, its_today) if role_of(key) in roles and key not in named]
    return overlay(today, nearest.config, [key for key in changed if select(today, key) == select(its_today, key)])


def _has_same_checkpoint(stored: Config, today: Config) -> bool:
    """A test didn't record its weights, so they are known by their path, or by their name if they have moved."""
    if today["stage"] != "test":
        return True
    then, now = Path(stored["checkpoint"]), Path(today["checkpoint"])
    is_trained_alike = all(role_of(key) is not TRAINING and key != "seed" for key in differing_keys(stored, today))
    return is_trained_alike and (then == now or (then.name == now.name and not then.exists()))


def _is_counted(key: str) -> bool:
    return key == "seed" or role_of(key) is not INCIDENTAL


def _overrides(command: str) -> list[str]:
    words = words_of(command)
    while words and words[0].startswith("--"):
        words = words[2:]
    return _with_conv4(Command([word for word in words if not word.startswith("hydra.")]).overrides)


def _named(command: str) -> dict[str, str]:
    """The overrides that say what is trained. A resume may have changed the others."""
    values = {each.key_or_group: repr(each.value()) for each in parse_overrides(_overrides(command))}
    return {key: value for key, value in values.items() if _is_counted(key) and not key.startswith(OF_THE_SWEEP)}


def _study_names(database: Path) -> list[str]:
    if not database.exists():
        return []
    with closing(sqlite3.connect(database)) as connection:
        query = "SELECT study_name FROM studies WHERE study_name LIKE 'search-%' ORDER BY study_id"
        return [name for (name,) in connection.execute(query)]
