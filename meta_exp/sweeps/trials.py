"""A trial: a run that a sweep has planned, with its resolved config, its name and its folder."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from meta_exp.base.findings import Finding
from meta_exp.config.command import Command
from meta_exp.config.compose import parse_overrides
from meta_exp.config.keys import GROUPS, Config, flatten, is_seed, uses_wandb
from meta_exp.config.nested import ABSENT, select
from meta_exp.config.paths import from_text
from meta_exp.evaluation.selection import Run, trial_hash
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.seeds import DIGEST_OF, short_hash

SEED_AND_HASH = re.compile(r"-seed_\d+-[0-9a-f]{10}\b")  # the end of a trial's folder name


@dataclass(frozen=True)
class Trial:
    name: str
    folder: RunFolder
    config: Config  # Its `stage`, `prune` and `parallel` are the sweep's.
    command: str = ""  # It makes the same run without a sweep, and is only for showing.
    group: str = ""  # the name that it shares with its other seeds
    given: dict[str, Any] = field(default_factory=dict)  # the values of its setting that aren't defaults
    findings: list[Finding] = field(default_factory=list)  # what planning has found out
    study: str | None = None  # the name of the search that it belongs to
    # These two say what one launch of the trial does, and aren't stored.
    is_winner: bool = False
    pause_at: int | None = None  # a meta-step

    @property
    def is_test(self) -> bool:
        return self.config["stage"] == "test"

    @property
    def is_rival(self) -> bool:
        """Whether it is a test that is validated first, and reads the test split only if it wins."""
        return "rival" in self.config["provenance"]

    @property
    def may_be_pruned(self) -> bool:
        return self.config["prune"] == "halving"

    @property
    def has_started(self) -> bool:
        return self.folder.results_file.exists()

    def config_to_run(self) -> Config:
        """Only a winner may read the test split."""
        stage = self.config["stage"] if self.is_winner or self.is_test else "train"
        config: Config = self.config | {"stage": stage, "prune": "none", "parallel": "auto"}
        if self.is_rival and self.is_winner:
            config["provenance"] = config["provenance"] | {"rival": "test"}
        if uses_wandb(config) and (self.group or not config["logger"]["name"]):  # A stored run has its names.
            logger = config["logger"]
            name = " ".join(filter(None, [logger["name"], self.name]))
            group = f"{logger['group'] or self.folder.path.parent.name} {self.group}".strip()
            config["logger"] = logger | {"name": name, "group": group}
        return config


def trial_key(config: Config) -> str:
    """The end of a trial's folder name. A test's includes the weights, so that it is repeated after more training."""
    key, provenance = trial_hash(config), config["provenance"]
    further = [digest for _, digest in provenance.get("other_members", [])] + ["rival"] * ("rival" in provenance)
    return short_hash([key, provenance.get("tested"), *further]) if config["stage"] == "test" else key


def values_of(config: Config, keys: Iterable[str]) -> dict[str, Any]:
    values = {key: select(config, f"choices.{key}" if key in GROUPS else key) for key in keys}
    return {key: None if value is ABSENT else value for key, value in values.items()}


def stored_runs(sweep: Path, planned: Sequence[Trial] = ()) -> list[Run]:
    """The readable runs that a sweep has trained. One that didn't record its starting weights gets the planned ones."""
    digests = {
        (key, flat[key]): flat[digest]
        for flat in (flatten(trial.config) for trial in reversed(planned))
        for key, digest in DIGEST_OF.items()
        if flat.get(digest)
    }
    runs = []
    for file in sorted(sweep.glob("*/results.json")):
        with suppress(ValueError, OSError, KeyError, TypeError):
            runs.append(run := Run.read(RunFolder(file.parent)))
            for key, digest in DIGEST_OF.items():
                run.config[digest] = run.config.get(digest) or digests.get((key, str(run.config.get(key))))
    return [run for run in runs if not run.is_evaluation]


def known_folders(sweep: Path, planned: Sequence[Trial]) -> dict[str, RunFolder]:
    """Each trial's folder under every key that it has had: an extension or a comparison of experiments changes it."""
    folders = {path.name.rpartition("-")[2]: RunFolder(path) for path in sweep.glob("*-*") if path.is_dir()}
    for run in stored_runs(sweep, planned):
        for steps in {run.config["steps"], run.results.extended_from} - {None}:
            config = run.config | {"steps": steps}
            folders |= {trial_hash(each): run.folder for each in (config, with_experiments_compared(config))}
    return {trial_key(trial.config): trial.folder for trial in planned} | folders


def with_experiments_compared(config: Config) -> Config:
    return config | {"compare": list(dict.fromkeys([*config["compare"], "experiment"]))}


@dataclass(frozen=True)
class TrialMaker:
    """Names the trials of one command. The same trial has one folder, however it was asked for."""

    sweep: Path
    command: Command
    swept_keys: list[str]
    folders: dict[str, RunFolder]  # by the keys of the trials that the sweep has already
    sweeps_by_default: bool = False  # The config itself turns multirun on.

    def make(self, config: Config, overrides: list[str], suffix: str = "") -> Trial:
        values = {each.key_or_group: each.value() for each in parse_overrides(overrides)}
        words = {
            key: f"{key.removeprefix('algorithm.')}={f'{value:.4g}' if isinstance(value, float) else from_text(value)}"
            for key, value in values.items()
            if key in self.swept_keys and key not in ("algorithm", "checkpoint")
        }
        seeds = [words.pop(key) for key in list(words) if is_seed(key)]
        shared = " ".join(filter(None, [config["choices"]["algorithm"], *words.values(), suffix]))
        name, key = " ".join([shared, *seeds]), trial_key(config)
        readable = re.sub(r"[^A-Za-z0-9._]+", "-", name.replace("=", "_").replace("+", ""))[:100]
        folder = self.folders.get(key) or RunFolder(self.sweep / f"{readable}-{key}")
        alone = [word for word in overrides if not word.startswith(("prune=", "parallel="))]
        command = replace(self.command, overrides=alone + ["hydra.mode=RUN"] * self.sweeps_by_default)
        return Trial(name, folder, config, str(command), SEED_AND_HASH.sub("", shared))
