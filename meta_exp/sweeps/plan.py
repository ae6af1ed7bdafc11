"""From a command to the resolved config of each of its trials."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import cast

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from meta_exp.base.errors import UsageError
from meta_exp.config import CONF
from meta_exp.config.command import Command, override
from meta_exp.config.compose import Composer, composer, parse_overrides, resolve
from meta_exp.config.keys import GROUPS, INCIDENTAL, TRAINING, Config, flatten, is_seed, role_of
from meta_exp.config.nested import differing_keys, overlay, seeded_keys, with_setting_of
from meta_exp.config.paths import as_text
from meta_exp.config.sections import read_config
from meta_exp.config.settings import check_settings, unknown_key
from meta_exp.evaluation.selection import describe
from meta_exp.jobs.stored import with_start
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.migrations.sweeps import RunsOfFormat1
from meta_exp.runs.seeds import short_hash
from meta_exp.sweeps.evaluations import is_of_launch, plan_evaluations
from meta_exp.sweeps.grid import common_overrides, ends_of_search, expand_grid, is_grid
from meta_exp.sweeps.record import Plan, read_plans
from meta_exp.sweeps.search import Study
from meta_exp.sweeps.trials import Trial, TrialMaker, known_folders, trial_key, values_of, with_experiments_compared

log = logging.getLogger(__name__)
BUILT_IN = ("hydra._internal.", "meta_exp.")
SLURM = "hydra_plugins.hydra_submitit_launcher.submitit_launcher.SlurmLauncher"
OWN_PARTS = {"sweeper": BUILT_IN, "launcher": (*BUILT_IN, SLURM)}


def compose_master(configs: Composer, command: Command) -> DictConfig:
    """The sweep's own config, which has its folder, its sweeper and its launcher."""
    words = common_overrides(configs, command.overrides)
    words = list(filter(is_of_launch, words)) if command.names("checkpoint") else words
    master = configs.compose(words, RunMode.MULTIRUN)
    for part, ours in OWN_PARTS.items():
        if not (target := str(master.hydra[part]._target_)).startswith(ours):
            raise UsageError(
                f"hydra/{part}: meta-train can't use {target}. Use parallel=N, launcher=slurm or sweeper=optuna."
            )
        if target.startswith("meta_exp."):  # Hydra lets a file or a plus add any key to these.
            known = read_config(CONF, f"hydra/{part}/{master.hydra.runtime.choices[f'hydra/{part}']}")
            for key in master.hydra[part].keys() - known.keys():
                raise UsageError(unknown_key(f"hydra.{part}.{key}", list(known), f"The {part}"))
    folder = Path(str(master.hydra.sweep.dir)).expanduser().resolve()  # only once, as its name may have the time
    master.hydra.sweep.dir, master.hydra.mode = as_text(str(folder)), RunMode.MULTIRUN
    return master


def make_plan(
    configs: Composer, command: Command, master: DictConfig, earlier: Sequence[Plan], resumed: Plan | None = None
) -> tuple[Plan, list[Study]]:
    """A setting that an `earlier` plan has keeps its values, even if the defaults have changed since.

    A plan that is `resumed` keeps its spaces too, and its values from the user's own files.
    """
    folder, planned = Path(master.hydra.sweep.dir), [trial for plan in earlier for trial in plan.trials]
    command = replace(command, config_dir=command.config_dir and str(Path(command.config_dir).resolve()))
    maker = TrialMaker(folder, command, [], known_folders(folder, planned))
    if command.names("checkpoint"):
        return Plan(command, Path.cwd(), plan_evaluations(configs, master, maker)), []
    words = [str(each.input_line) for each in parse_overrides(command.overrides) if not each.is_hydra_override()]
    grid = expand_grid(configs, words, partial(_compose_branch, configs, master), partial(_is_searched, master))
    spaces = [space for seeds in resumed.studies.values() for space in seeds] if resumed else []
    swept = [each.key_or_group for space in spaces for each in parse_overrides(space) if each.is_sweep_override()]
    maker, studies = replace(maker, swept_keys=grid.swept_keys + swept), []
    planner = _Planner(configs, master, maker, planned, resumed.trials if resumed else [])
    if is_grid(master):
        plan = Plan(command, Path.cwd(), list(map(planner.trial, grid.points)))
    else:
        cells: dict[tuple[str, ...], list[list[str]]] = {}
        for space in spaces or grid.points:
            cells.setdefault(
                tuple(word for word in space if not is_seed(word.lstrip("+").partition("=")[0])), []
            ).append(space)
        studies = [planner.study(seeds, is_alone=len(cells) == 1) for seeds in cells.values()]
        budget = Counter[str]()
        for study in studies:
            budget[study.ends[0].config["choices"]["algorithm"]] += study.n_trials * len(study.spaces)
        ends = [trial for study in studies for trial in study.ends]
        plan = Plan(command, Path.cwd(), ends, {study.name: study.spaces for study in studies}, dict(budget))
    _warn_of_kept_defaults(plan.trials, [planner.todays[trial.folder] for trial in plan.trials])
    return plan, studies


def _is_searched(master: DictConfig, key: str) -> bool:
    """A search never selects what a grid wouldn't. Each value of any other key is a seed, or makes a cell."""
    is_selected = role_of(f"choices.{key}" if key in GROUPS else key) is TRAINING and not is_seed(key)
    return not is_grid(master) and is_selected and key not in master.compare


@dataclass
class _Planner:
    configs: Composer
    master: DictConfig
    maker: TrialMaker
    planned: list[Trial]  # by the folder's earlier commands
    resumed: list[Trial]  # by the command that is being resumed
    todays: dict[RunFolder, Config] = field(default_factory=dict)  # each trial's config under today's defaults

    def __post_init__(self) -> None:
        self.settings = {short_hash(trial.given): trial.config for trial in self.planned if not trial.is_test}
        compared = [*self.maker.swept_keys, *(key for trial in self.planned for key in trial.config["compare"])]
        self.compares_experiments = "experiment" in compared

    def trial(self, point: list[str], like: Trial | None = None) -> Trial:
        """A trial that a search suggests keeps the earlier defaults that the trial `like` has kept."""
        composed = self.configs.compose([*point, *_hydra_overrides(self.master)])
        check_settings(today := resolve(composed))
        today = _with_start(with_experiments_compared(today) if self.compares_experiments else today, self.planned)
        given = values_of(today, _given_keys(self.maker.command, point, composed, today))
        typed = values_of(today, _given_keys(replace(self.maker.command, config_dir=None), point, composed, today))
        given = next((each.given for each in self.resumed if typed.items() <= each.given.items()), given)
        config = (
            with_setting_of(self.settings[short_hash(given)], today) if short_hash(given) in self.settings else today
        )
        if like:
            config = overlay(today, like.config, differing_keys(like.config, self.todays[like.folder]))
        maker = replace(self.maker, sweeps_by_default=composed.hydra.mode == RunMode.MULTIRUN)
        trial = replace(maker.make(config, point), given=given)
        self.todays.setdefault(trial.folder, today)
        return trial

    def study(self, spaces: list[list[str]], is_alone: bool) -> Study:
        """The search of one cell, which has a space for each seed. An earlier study with the same ends goes on."""
        by_seed = [list(map(self.trial, ends_of_search(space))) for space in spaces]
        keys, earlier = [trial_key(trial.config) for ends in by_seed for trial in ends], dict[str, list[str]]()
        for trial in self.planned:
            earlier.setdefault(trial.study or "", []).append(trial_key(trial.config))
        name = next((name for name in earlier if name and {*earlier[name]} == {*keys}), f"search-{short_hash(keys)}")
        if own := self.master.hydra.sweeper.study_name:
            name = own if is_alone else f"{own}-{short_hash(keys)}"
        makers = [partial(self.trial, like=ends[0]) for ends in by_seed]
        return Study(name, spaces, [replace(t, study=name) for ends in by_seed for t in ends], makers, self.master)


def load_plans(folder: Path, config_dir: str | None) -> list[Plan]:
    """The folder's plans, each with its trials. `config_dir` stands in for a folder of configs that has moved."""
    plans = read_plans(folder)
    if all(plan.trials for plan in plans):
        return plans
    runs, todays = RunsOfFormat1(folder), []
    for number, plan in enumerate(plans):
        has_moved = plan.command.config_dir and not Path(plan.command.config_dir).is_dir()
        with entering(plan, config_dir if has_moved else None) as (configs, command):
            command = replace(command, overrides=[*command.overrides, override("hydra.sweep.dir", folder)])
            today, _ = make_plan(configs, command, compose_master(configs, command), [])
            trials = [
                _with_stored_values(trial, *runs.recall(trial.command, trial.config, configs)) for trial in today.trials
            ]
        for name, spaces in today.studies.items():  # Such a sweep had one at most.
            study = runs.study_in_place_of(name, [trial.config for trial in trials])
            today, trials = replace(today, studies={study: spaces}), [replace(each, study=study) for each in trials]
        plans[number] = replace(today, command=plan.command, cwd=plan.cwd, trials=trials)
        todays += [trial.config for trial in today.trials]
    _warn_of_kept_defaults([trial for plan in plans for trial in plan.trials], todays)
    return plans


@contextmanager
def entering(plan: Plan, config_dir: str | None) -> Iterator[tuple[Composer, Command]]:
    """Go to where the plan's command was typed, if that folder is still there."""
    command = replace(
        plan.command, config_dir=str(Path(config_dir).resolve()) if config_dir else plan.command.config_dir
    )
    with chdir(plan.cwd if plan.cwd.is_dir() else "."), composer(command.config_name, command.config_dir) as configs:
        sys.path.append(str(Path.cwd()))
        yield configs, command


def _with_stored_values(trial: Trial, config: Config, folder: RunFolder | None) -> Trial:
    renamed = trial.folder.path.with_name(f"{trial.folder.path.name.rpartition('-')[0]}-{trial_key(config)}")
    return replace(trial, config=config, folder=folder or RunFolder(renamed), given=values_of(config, trial.given))


def _hydra_overrides(master: DictConfig) -> list[str]:
    return cast(list[str], OmegaConf.to_container(master.hydra.overrides.hydra))


def _compose_branch(configs: Composer, master: DictConfig, choices: list[str]) -> Config:
    branch = configs.compose([*choices, *_hydra_overrides(master)])
    for part in ("launcher", "sweeper"):
        if branch.hydra[part]._target_ != master.hydra[part]._target_:
            raise UsageError(
                f"{' '.join(choices)} names a {part} of its own, but a sweep has one {part} for all its trials. "
                f"Name it on the command line instead, as {part}=NAME."
            )
    return cast(Config, OmegaConf.to_container(branch))


def _with_start(config: Config, planned: Sequence[Trial]) -> Config:
    """Starting weights that have been moved away are still the ones that the sweep knew at that path."""
    if config["init_from"] and not Path(config["init_from"]).exists():
        for trial in reversed(planned):
            if trial.config["init_from"] == config["init_from"] and "start" in trial.config["provenance"]:
                return config | {"provenance": config["provenance"] | {"start": trial.config["provenance"]["start"]}}
    return with_start(config)


def _given_keys(command: Command, point: list[str], composed: DictConfig, config: Config) -> list[str]:
    """The keys of the setting that the user has set, on the command line or in files of their own."""
    keys = [each.key_or_group for each in parse_overrides(point) if each.key_or_group not in ("launcher", "sweeper")]
    if command.config_dir:
        files = [command.config_name, *(f"{group}/{name}" for group, name in composed.hydra.runtime.choices.items())]
        files.append(f"experiment/{config['pretrain']}")
        written = [key for file in files for key in flatten(read_config(Path(command.config_dir), file))]
        keys += [key for key in flatten(config) if any(f".{key}".endswith(f".{each}") for each in written)]
    return [key for key in keys if role_of(key) is not INCIDENTAL and key not in seeded_keys(config)]


def _warn_of_kept_defaults(trials: Sequence[Trial], todays: Sequence[Config]) -> None:
    kept: Config = {}
    for trial, today in zip(trials, todays, strict=True):
        kept |= values_of(trial.config, differing_keys(trial.config, today))
    if kept:
        log.warning(
            "Defaults have changed since this sweep began, and its settings keep the earlier ones: %s. Add those to a "
            "command that reruns a trial or adds settings. For today's defaults, sweep into another folder.",
            describe(kept),
        )
