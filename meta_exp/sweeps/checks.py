"""Refusing a sweep before its first trial."""

import logging
import shutil
from functools import partial
from pathlib import Path

from omegaconf import DictConfig

from meta_exp.base.errors import UsageError
from meta_exp.base.imports import TRAINING, import_for_good
from meta_exp.config.compose import parse_overrides
from meta_exp.config.keys import PROBLEM, Config, flatten, is_seed, role_of
from meta_exp.evaluation.selection import Run, cell_values, setting_values, varying_keys
from meta_exp.runs.code import changed_modules, identify_code
from meta_exp.runs.seeds import START_SETTING, START_WEIGHTS, seed_values, short_hash
from meta_exp.sweeps.halving import check_halving
from meta_exp.sweeps.isolation import in_child
from meta_exp.sweeps.record import Plan
from meta_exp.sweeps.trials import Trial, stored_runs

log = logging.getLogger(__name__)


def check_plan(master: DictConfig, plan: Plan) -> None:
    flat = [flatten(trial.config) for trial in plan.trials]
    for key in flat[0]["compare"]:  # An algorithm's key needn't be in every trial, but a misspelt one is in none.
        if key.startswith("algorithm.") and not any(key in config for config in flat):
            raise UsageError(f"compare: no trial has the key {key}. Name one that is swept.")
    if plan.study:
        _check_search(plan, flat)
    else:
        _refuse_repeats(plan.trials, flat)
        check_halving(plan.trials)
    on_slurm = "SlurmLauncher" in master.hydra.launcher._target_
    if on_slurm and not shutil.which("srun"):
        raise UsageError("This machine has no SLURM (srun). Launch from a login node, or use launcher=joblib.")
    here = {"device": {"kind": "cpu", "processes": 1}, "engine": "loop"} if on_slurm else {}
    earlier = [] if plan.is_evaluation else stored_runs(Path(master.hydra.sweep.dir))
    configs = [trial.config | here for trial in plan.trials]
    # A trial that has started needs no rehearsal, and its starting weights may have moved. So it is with a search.
    new = [trial.config | here for trial in plan.trials if not (earlier if plan.study else trial.has_started)]
    if problem := in_child(partial(_check_on_data, configs, new, earlier)):
        raise UsageError(problem)
    _warn_of_changed_code(configs, earlier)


def problem_of(flat: Config) -> str:
    """It is the same for runs that must get the same episodes."""
    return short_hash({key: value for key, value in flat.items() if role_of(key) is PROBLEM} | {"choices.algorithm": 0})


def refuse_second_seed(search: Plan, earlier: list[Plan]) -> None:
    """Two searches have no setting in common, so the better one would be that of the luckier seed."""
    own = flatten(search.trials[0].config)
    for other in (flatten(plan.trials[0].config) for plan in earlier if plan.study):
        if cell_values(other) == cell_values(own) and other["seed"] != own["seed"]:
            raise UsageError(f"This folder has the same search with seed={other['seed']}. Name another folder.")


def _refuse_repeats(trials: list[Trial], flat: list[Config]) -> None:
    first: dict[object, Config] = {}
    for trial, config in zip(trials, flat, strict=True):
        sample = short_hash([cell_values(config), setting_values(config), seed_values(config)])
        same = [first.setdefault(each, config) for each in (trial.folder, trial.folder if trial.is_test else sample)]
        if other := next((each for each in same if each is not config), None):
            keys = [key.removeprefix("choices.") for key in varying_keys([other, config])]
            keys = [key for key in keys if not key.startswith(("init_from", "checkpoint", "provenance"))]
            advice = f"Give {keys[0]} one value, or add compare=[{keys[0]}]" if keys else "Give each value or run once"
            raise UsageError(f"Two trials of this sweep would be the same setting with the same seed. {advice}.")


def _check_search(plan: Plan, flat: list[Config]) -> None:
    swept = [each.key_or_group for each in parse_overrides(plan.command.overrides) if each.is_sweep_override()]
    if not varying_keys(flat):
        raise UsageError("There is nothing to search. Add a range, such as 'meta_lr=tag(log,interval(1e-4,1e-2))'.")
    if any(trial.may_be_pruned for trial in plan.trials):
        raise UsageError("prune=halving needs all settings at the start, so it works on a grid and not on a search.")
    starts = {config.get(START_WEIGHTS): config.get(START_SETTING) for config in flat}
    if seeds := [*filter(is_seed, swept), *["init_from"] * (len(set(starts.values())) < len(starts))]:
        raise UsageError(f"A search would pick the luckiest {seeds[0]}. Give it one value.")
    if problems := varying_keys(list(map(cell_values, flat))):
        key = problems[0].removeprefix("choices.")
        raise UsageError(f"A search would pick the easiest {key}. Run one search for each {key}.")


def _warn_of_changed_code(configs: list[Config], earlier: list[Run]) -> None:
    """The tables say so too, but only when the time is spent."""
    by_targets = {str([v for key, v in flatten(each).items() if key.endswith("._target_")]): each for each in configs}
    if earlier and (
        changed := changed_modules([*map(identify_code, by_targets.values()), *(r.results.code for r in earlier)])
    ):
        log.warning(
            "The code of %s has changed since earlier trials in this folder ran. Those aren't trained again, and "
            "new trials would be averaged and ranked with them. To keep the versions apart, use another folder.",
            ", ".join(changed),
        )


def _check_on_data(configs: list[Config], new: list[Config], earlier: list[Run]) -> None:
    """A bad key or value in any trial is refused. So is what the data rules out, if it rules out every new trial."""
    import_for_good(TRAINING)
    from meta_exp.jobs.build import check_config
    from meta_exp.jobs.run import rehearse

    for config in configs:
        check_config(config)
    _refuse_changed_data(configs, earlier)
    errors = []
    for config in new:
        try:
            return rehearse(config)
        except UsageError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _refuse_changed_data(configs: list[Config], earlier: list[Run]) -> None:
    """New trials would be ranked against earlier ones of the same problem, so they must get the same episodes."""
    from meta_exp.jobs.resuming import refuse_changed_data
    from meta_exp.jobs.sources import find_weights, open_source

    scored = {
        (problem_of(run.config), *(each and each.episodes for each in (run.results.val, run.results.test))): run.folder
        for run in earlier
        if run.results.val
    }
    for problem, config in {problem_of(flatten(config)): config for config in configs}.items():
        for folder in [folder for key, folder in scored.items() if key[0] == problem]:
            try:
                source = open_source(config, weights=find_weights(config, folder))
            except UsageError:  # The trials that need this data will say what is wrong with it.
                continue
            refuse_changed_data(source, config, folder)
