"""Checking a sweep before its first trial."""

import hashlib
import json
import math
import shutil
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from hydra.core.override_parser.types import IntervalSweep, Override
from hydra.types import RunMode
from omegaconf import DictConfig

from meta_exp.config.compose import Composer, parse_overrides, resolve
from meta_exp.config.settings import check_settings
from meta_exp.errors import UsageError
from meta_exp.imports import TRAINING, import_for_good
from meta_exp.keys import Config
from meta_exp.runs.selection import cell_values, flatten, trial_values, varying_keys
from meta_exp.sweeps.isolation import in_child

MAX_TRIALS = 10_000


@dataclass(frozen=True)
class Plan:
    master: DictConfig  # what Hydra's sweeper and launcher are built from
    swept_keys: list[str]
    examples: list[list[str]]  # the overrides of each trial of a grid, or of the ends of a search space
    identity: str = ""  # a hash of what those trials train, wherever and however they run

    @property
    def is_search(self) -> bool:
        return _is_search(self.master)


def plan_sweep(configs: Composer, overrides: list[str]) -> Plan:
    master = configs.compose(overrides, RunMode.MULTIRUN)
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
    trials = [_compose_trial(configs, plan, trial) for trial in examples]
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
    if problem := in_child(partial(_check_trials, trials)):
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


def _compose_trial(configs: Composer, plan: Plan, overrides: list[str]) -> Config:
    try:
        config = resolve(configs.compose([*overrides, *plan.master.hydra.overrides.hydra]))
    except UsageError as error:
        if "algorithm" in plan.swept_keys and str(error).startswith("algorithm=") and "has no key" in str(error):
            raise UsageError(
                f"{error}\nTo sweep different keys for each algorithm, run one sweep for each with the same "
                "hydra.sweep.dir. They share one table and one report."
            ) from None
        raise
    check_settings(config)
    return config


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


def _check_trials(trials: list[Config]) -> None:
    """A bad key or value in any trial is refused. So is what the data rules out, if it rules out every trial."""
    import_for_good(TRAINING)
    from meta_exp.training.experiment import check_config
    from meta_exp.training.run import rehearse

    for config in trials:
        check_config(config)
    errors = []
    for config in trials:
        try:
            return rehearse(config)
        except UsageError as error:
            errors.append(error)
    raise errors[0]
