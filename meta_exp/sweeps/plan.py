"""Checking a sweep before its first trial."""

import hashlib
import json
import logging
import shutil
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, cast

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from meta_exp.base.errors import UsageError
from meta_exp.base.imports import TRAINING, import_for_good
from meta_exp.config.command import Command
from meta_exp.config.compose import Composer, parse_overrides, resolve
from meta_exp.config.keys import PROBLEM, Config, role_of
from meta_exp.config.settings import check_settings, check_wandb_names
from meta_exp.evaluation.selection import cell_values, describe, flatten, trial_hash, varying_keys
from meta_exp.runs.code import changed_modules, identify_code
from meta_exp.sweeps.earlier import ANY_TRIAL, EarlierTrial, EarlierTrials, keys_in_own_files
from meta_exp.sweeps.grid import Grid, assignments, common_overrides, expand_grid
from meta_exp.sweeps.halving import check_halving
from meta_exp.sweeps.isolation import in_child
from meta_exp.sweeps.trials import Trial, TrialMaker

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    master: DictConfig  # what Hydra's sweeper and launcher are built from
    maker: TrialMaker
    trials: list[Trial]  # those of a grid, or those at the ends of a search space
    tests_winners: bool
    identity: str = ""  # a hash of what those trials train, wherever and however they run
    earlier: list[EarlierTrial] = field(default_factory=list)  # the trials that the folder already holds

    @property
    def folder(self) -> Path:
        return self.maker.sweep

    @property
    def is_search(self) -> bool:
        return _is_search(self.master)


def plan_sweep(configs: Composer, command: Command, is_resumed: bool) -> Plan:
    master = configs.compose(common_overrides(configs, command.overrides), RunMode.MULTIRUN)
    words = [str(each.input_line) for each in parse_overrides(command.overrides) if not each.is_hydra_override()]
    if _is_search(master):
        grid = _ends_of_search(master, words)
    else:
        grid = expand_grid(configs, words, partial(_compose_branch, configs, master))
    maker, settled, earlier = _compose_trials(configs, master, grid, command, is_resumed)
    trials = [maker.training(config, point) for config, point in zip(settled, grid.points, strict=True)]

    flat = [flatten(config) for config in settled]
    identities = [trial_hash(config) for config in settled]
    _check_compare(flat)
    if _is_search(master):
        _check_search(grid, settled)
    else:
        _refuse_repeats(flat, identities)
    if not is_grid(master) and any(trial.may_be_pruned for trial in trials):
        raise UsageError(
            "prune=halving needs all the settings at the start, so it works on a grid and not on a search."
        )
    check_halving(trials)
    trials += _earlier_seeds(maker, settled, grid.points, earlier)
    check_before_launch(master, settled, earlier)
    _warn_of_changed_code(settled, earlier)
    identity = hashlib.sha256("".join(identities).encode()).hexdigest()[:8]
    return Plan(master, maker, trials, any(config["stage"] != "train" for config in settled), identity, earlier)


def sweep_folder(master: DictConfig) -> Path:
    return Path(str(master.hydra.sweep.dir)).expanduser().resolve()


def is_grid(master: DictConfig) -> bool:
    return master.hydra.sweeper._target_.endswith(".BasicSweeper")


def check_before_launch(master: DictConfig, trials: list[Config], earlier: list[EarlierTrial]) -> None:
    if "SlurmLauncher" in master.hydra.launcher._target_:
        if not shutil.which("srun"):
            raise UsageError("This machine has no SLURM (srun). Launch from a login node, or use launcher=joblib.")
        on_login_node = {"device": {"kind": "cpu", "processes": 1}, "engine": "loop"}
        trials = [trial | on_login_node for trial in trials]
    if problem := in_child(partial(_check_trials, trials, earlier)):
        raise UsageError(problem)


def _is_search(master: DictConfig) -> bool:
    return "optuna" in master.hydra.sweeper._target_


def _ends_of_search(master: DictConfig, words: list[str]) -> Grid:
    """A few trials, among which each end and each choice of the search space occurs."""
    preset = [f"{key}={value}" for key, value in (master.hydra.sweeper.get("params") or {}).items()]
    overrides = {each.get_key_element(): each for each in parse_overrides([*preset, *words])}.values()
    values = [assignments(each, is_search=True) for each in overrides]
    points = [[each[n % len(each)] for each in values] for n in range(max(map(len, values), default=1))]
    return Grid(points, [each.key_or_group for each in overrides if each.is_sweep_override()])


def _compose_branch(configs: Composer, master: DictConfig, choices: list[str]) -> Config:
    branch = configs.compose([*choices, *master.hydra.overrides.hydra])
    for part in ("launcher", "sweeper"):
        if branch.hydra[part]._target_ != master.hydra[part]._target_:
            raise UsageError(
                f"{' '.join(choices)} names a {part} of its own, but a sweep has one {part} for all its trials. "
                f"Name it on the command line instead, as {part}=NAME."
            )
    return cast(Config, OmegaConf.to_container(branch))


def _compose_trials(
    configs: Composer, master: DictConfig, grid: Grid, command: Command, is_resumed: bool
) -> tuple[TrialMaker, list[Config], list[EarlierTrial]]:
    """The config of each point, on the defaults that the sweep's folder began with."""
    compose = cache(lambda overrides: configs.compose([*overrides, *master.hydra.overrides.hydra]))
    earlier = EarlierTrials(sweep_folder(master), command.config_name, lambda overrides: resolve(compose(overrides)))
    todays, old_defaults, sweeps_by_default = [], {}, False
    kept: dict[str, Any] = {}
    for overrides in grid.points:
        composed = compose.__wrapped__(overrides)  # Keeping each trial's would take too much memory.
        todays.append(today := resolve(composed))
        sweeps_by_default |= composed.hydra.mode == RunMode.MULTIRUN
        settings, choices = check_settings(today), dict(composed.hydra.runtime.choices)
        if not is_resumed:
            check_wandb_names(settings)
        own_keys = keys_in_own_files(command, choices, today) if earlier.trials and not is_resumed else ()
        if old := earlier.old_defaults(overrides, today, own_keys):
            old_defaults[ANY_TRIAL if _is_search(master) else trial_hash(today)] = old
            now = flatten(today)
            kept |= {key: value for key, value in flatten(old.apply_to(today)).items() if value != now.get(key, ...)}
    if old_defaults:
        log.warning(
            "Defaults have changed since this sweep began, and its trials keep the earlier ones: %s. Add those to a "
            "command that reruns a trial. For today's defaults, sweep into another folder.",
            describe(kept),
        )
    by_name = "experiment" in grid.swept_keys or any("experiment" in each.config["compare"] for each in earlier.trials)
    options = sweeps_by_default, by_name, old_defaults, earlier.by_later_hashes()
    maker = TrialMaker(sweep_folder(master), command, grid.swept_keys, *options)
    return maker, [maker.settle(today) for today in todays], earlier.trials


def _earlier_seeds(
    maker: TrialMaker, configs: list[Config], points: list[list[str]], earlier: list[EarlierTrial]
) -> list[Trial]:
    """The folder's other seeds of the settings that may be pruned. A setting's seeds go on or stop together."""
    seeds = sorted({trial.config["seed"] for trial in earlier} - {config["seed"] for config in configs})
    maker, found = replace(maker, swept_keys=[*maker.swept_keys, "seed"]), {}
    for (config, point), seed in product(zip(configs, points, strict=True), seeds):
        if config["prune"] == "halving":
            words = [*(word for word in point if not word.startswith("seed=")), f"seed={seed}"]
            trial = maker.training(config | {"seed": seed}, words)
            if trial.folder.results_file.exists():
                found[trial.folder] = trial
    return list(found.values())


def _warn_of_changed_code(trials: list[Config], earlier: list[EarlierTrial]) -> None:
    by_targets = {str([v for key, v in flatten(each).items() if key.endswith("._target_")]): each for each in trials}
    now = [identify_code(config) for config in by_targets.values()]
    if changed := changed_modules([*now, *(trial.results.code for trial in earlier)]):
        log.warning(
            "The code of %s has changed since earlier trials in this folder ran. Those aren't trained again, and "
            "new trials would be averaged and ranked with them. To keep the versions apart, use another folder.",
            ", ".join(changed),
        )


def _check_compare(trials: list[Config]) -> None:
    """An algorithm's key needn't be in every trial, but a misspelt one would turn an ablation into a selection."""
    for key in trials[0]["compare"]:
        if key.startswith("algorithm.") and not any(key in trial for trial in trials):
            raise UsageError(f"compare: no trial has the key {key}. Name one that is swept.")


def _refuse_repeats(trials: list[Config], identities: list[str]) -> None:
    first: dict[str, Config] = {}
    for trial, identity in zip(trials, identities, strict=True):
        if first.setdefault(identity, trial) is not trial:
            keys = [key.removeprefix("choices.") for key in varying_keys([first[identity], trial])]
            advice = f"Give {keys[0]} one value, or add compare=[{keys[0]}]" if keys else "Give each value once"
            raise UsageError(f"Two trials of this sweep would train the same model. {advice}.")


def _check_search(grid: Grid, trials: list[Config]) -> None:
    if not grid.swept_keys:
        raise UsageError("There is nothing to search. Add a range, such as 'meta_lr=tag(log,interval(1e-4,1e-2))'.")
    if "seed" in grid.swept_keys or (fixed := varying_keys([cell_values(flatten(trial)) for trial in trials])):
        key = "seed" if "seed" in grid.swept_keys else fixed[0].removeprefix("choices.")
        raise UsageError(f"A search would pick the luckiest or easiest {key}. Run one search for each {key}.")


def _check_trials(trials: list[Config], earlier: list[EarlierTrial]) -> None:
    """A bad key or value in any trial is refused. So is what the data rules out, if it rules out every trial."""
    import_for_good(TRAINING)
    from meta_exp.jobs.build import check_config
    from meta_exp.jobs.run import rehearse

    for config in trials:
        check_config(config)
    _refuse_changed_data(trials, earlier)
    errors = []
    for config in trials:
        try:
            return rehearse(config)
        except UsageError as error:
            errors.append(error)
    raise errors[0]


def _refuse_changed_data(trials: list[Config], earlier: list[EarlierTrial]) -> None:
    """New trials would be ranked against earlier ones of the same problem, so they must get the same episodes."""
    from meta_exp.jobs.resuming import refuse_changed_data
    from meta_exp.jobs.sources import find_weights, open_source

    def problem(config: Config) -> str:
        values = {key: value for key, value in flatten(config).items() if role_of(key) is PROBLEM}
        return json.dumps(values | {"choices.algorithm": None}, sort_keys=True)

    planned = {problem(config): config for config in trials}
    scored = {
        (problem(trial.config), *(each and each.episodes for each in (trial.results.val, trial.results.test))): trial
        for trial in earlier
        if trial.results.val
    }
    for name, config in planned.items():
        for folder in [trial.folder for key, trial in scored.items() if key[0] == name]:
            try:
                source = open_source(config, weights=find_weights(config, folder))
            except UsageError:  # The trials that need this data will say what is wrong with it.
                continue
            refuse_changed_data(source, config, folder)
