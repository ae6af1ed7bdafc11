"""Checking a sweep before its first trial."""

import hashlib
import json
import logging
import math
import shutil
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override
from hydra.types import RunMode
from omegaconf import DictConfig

from meta_exp.config.command import Command
from meta_exp.config.compose import Composer, parse_overrides, resolve
from meta_exp.config.settings import check_settings, check_wandb_names
from meta_exp.errors import UsageError
from meta_exp.imports import TRAINING, import_for_good
from meta_exp.keys import PROBLEM, Config, role_of
from meta_exp.runs.selection import cell_values, describe, flatten, trial_hash, trial_values, varying_keys
from meta_exp.sweeps.earlier import ANY_TRIAL, EarlierTrial, EarlierTrials, OldDefaults, keys_in_own_files
from meta_exp.sweeps.isolation import in_child

log = logging.getLogger(__name__)
MAX_TRIALS = 10_000


@dataclass(frozen=True)
class Plan:
    master: DictConfig  # what Hydra's sweeper and launcher are built from
    swept_keys: list[str]
    examples: list[list[str]]  # the overrides of each trial of a grid, or of the ends of a search space
    identity: str = ""  # a hash of what those trials train, wherever and however they run
    old_defaults: dict[str, OldDefaults] = field(default_factory=dict)  # by the hash of a trial's config today
    earlier: list[EarlierTrial] = field(default_factory=list)  # the trials that the folder already holds

    @property
    def folder(self) -> Path:
        return Path(str(self.master.hydra.sweep.dir)).expanduser().resolve()

    @property
    def is_search(self) -> bool:
        return _is_search(self.master)


def plan_sweep(configs: Composer, command: Command, is_resumed: bool) -> Plan:
    master = configs.compose(command.overrides, RunMode.MULTIRUN)
    preset = [f"{key}={value}" for key, value in (master.hydra.sweeper.get("params") or {}).items()]
    parsed = parse_overrides([*preset, *master.hydra.overrides.task])
    by_key = {override.get_key_element(): override for override in parsed}
    values = [[f"{key}={value}" for value in _values(each, _is_search(master))] for key, each in by_key.items()]
    if _is_search(master):
        examples = [[each[n % len(each)] for each in values] for n in range(max(map(len, values), default=1))]
    elif math.prod(map(len, values)) > MAX_TRIALS:
        raise UsageError(f"This grid has over {MAX_TRIALS:,} trials. Split it, or search with experiment=optuna.")
    else:
        examples = [list(trial) for trial in product(*values)]

    plan = Plan(master, [each.key_or_group for each in by_key.values() if each.is_sweep_override()], examples)
    plan, trials = _compose_trials(configs, plan, command, is_resumed)
    flat = [flatten(trial) for trial in trials]
    identities = [json.dumps(trial_values(trial), sort_keys=True) for trial in flat]
    _check_compare(flat)
    if plan.is_search:
        _check_search(plan, trials)
    else:
        _refuse_repeats(flat, identities)
    if "SlurmLauncher" in master.hydra.launcher._target_:
        if not shutil.which("srun"):
            raise UsageError("This machine has no SLURM (srun). Launch from a login node, or use experiment=joblib.")
        on_login_node = {"device": {"kind": "cpu", "processes": 1}, "engine": "loop"}
        trials = [trial | on_login_node for trial in trials]
    if problem := in_child(partial(_check_trials, trials, plan.earlier)):
        raise UsageError(problem)
    return replace(plan, identity=hashlib.sha256("".join(identities).encode()).hexdigest()[:8])


def _is_search(master: DictConfig) -> bool:
    return "optuna" in master.hydra.sweeper._target_


def _values(override: Override, is_search: bool) -> list[str]:
    value = override.value()
    if not override.is_sweep_override():
        return [override.get_value_element_as_str() if value is not None else "null"]
    if isinstance(value, IntervalSweep):
        if not is_search:
            raise UsageError(f"{override.input_line}: a grid can't sweep an interval. Add experiment=optuna.")
        return [str(value.start), str(value.end)]
    return [each for each, _ in zip(override.sweep_string_iterator(), range(MAX_TRIALS + 1), strict=False)]


def _compose_trials(configs: Composer, plan: Plan, command: Command, is_resumed: bool) -> tuple[Plan, list[Config]]:
    """The config of each example, on the defaults that the sweep's folder began with."""
    compose = cache(partial(_compose_trial, configs, plan))
    earlier = EarlierTrials(plan.folder, command.config_name, lambda overrides: compose(overrides)[0])
    trials, old_defaults = [], {}
    kept: dict[str, Any] = {}
    for overrides in plan.examples:
        today, choices = compose(tuple(overrides))
        settings = check_settings(today)
        if not is_resumed:
            check_wandb_names(settings)
        own_keys = keys_in_own_files(command, choices, today) if earlier.trials and not is_resumed else ()
        old = earlier.old_defaults(overrides, today, own_keys)
        trials.append(old.apply_to(today) if old else today)
        if old:
            old_defaults[ANY_TRIAL if plan.is_search else trial_hash(today)] = old
            now = flatten(today)
            kept |= {key: value for key, value in flatten(trials[-1]).items() if value != now.get(key, ...)}
    if old_defaults:
        log.warning(
            "Defaults have changed since this sweep began, and its trials keep the earlier ones: %s. Add those to a "
            "command that reruns a trial. For today's defaults, sweep into another folder.",
            describe(kept),
        )
    return replace(plan, old_defaults=old_defaults, earlier=earlier.trials), trials


def _compose_trial(configs: Composer, plan: Plan, overrides: tuple[str, ...]) -> tuple[Config, dict[str, Any]]:
    """The config, and the file that Hydra chose in each group."""
    try:
        composed = configs.compose([*overrides, *plan.master.hydra.overrides.hydra])
        return resolve(composed), dict(composed.hydra.runtime.choices)
    except UsageError as error:
        if "algorithm" in plan.swept_keys and str(error).startswith("algorithm=") and "has no key" in str(error):
            raise UsageError(
                f"{error}\nTo sweep different keys for each algorithm, run one sweep for each with the same "
                "hydra.sweep.dir. They share one table and one report."
            ) from None
        raise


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


def _check_search(plan: Plan, trials: list[Config]) -> None:
    if not plan.swept_keys:
        raise UsageError("There is nothing to search. Add a range, such as 'meta_lr=tag(log,interval(1e-4,1e-2))'.")
    if "seed" in plan.swept_keys or (fixed := varying_keys([cell_values(flatten(trial)) for trial in trials])):
        key = "seed" if "seed" in plan.swept_keys else fixed[0].removeprefix("choices.")
        raise UsageError(f"A search would pick the luckiest or easiest {key}. Run one search for each {key}.")


def _check_trials(trials: list[Config], earlier: list[EarlierTrial]) -> None:
    """A bad key or value in any trial is refused. So is what the data rules out, if it rules out every trial."""
    import_for_good(TRAINING)
    from meta_exp.jobs.experiment import check_config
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
    from meta_exp.config.build import build_source
    from meta_exp.jobs.resuming import refuse_changed_data

    def problem(config: Config) -> str:
        values = {key: value for key, value in flatten(config).items() if role_of(key) is PROBLEM}
        return json.dumps(values | {"choices.algorithm": None}, sort_keys=True)

    planned = {problem(config): config for config in trials}
    scored = {
        (problem(trial.config), *((trial.results[split] or {}).get("episodes") for split in ("val", "test"))): trial
        for trial in earlier
        if trial.results["val"]
    }
    for name, config in planned.items():
        if folders := [trial.folder for key, trial in scored.items() if key[0] == name]:
            try:
                source = build_source(config)
            except UsageError:  # The trials that need this data will say what is wrong with it.
                continue
            for folder in folders:
                refuse_changed_data(source, config, folder)
