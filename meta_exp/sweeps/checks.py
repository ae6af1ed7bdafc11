"""Refusing a sweep before its first trial."""

import logging
from functools import partial
from pathlib import Path

from omegaconf import DictConfig

from meta_exp.base.errors import UsageError
from meta_exp.base.imports import TRAINING, import_for_good
from meta_exp.config.keys import PROBLEM, Config, flatten, role_of
from meta_exp.evaluation.selection import Run, cell_values, setting_values, varying_keys
from meta_exp.runs.code import changed_modules, identify_code
from meta_exp.runs.seeds import START_SETTING, START_WEIGHTS, seed_values, short_hash
from meta_exp.sweeps.halving import check_halving
from meta_exp.sweeps.isolation import in_child
from meta_exp.sweeps.record import Plan
from meta_exp.sweeps.trials import Trial, stored_runs

log = logging.getLogger(__name__)


def check_plan(master: DictConfig, plan: Plan, on_this_machine: bool) -> None:
    flat = [flatten(trial.config) for trial in plan.trials]
    for key in flat[0]["compare"]:  # An algorithm's key needn't be in every trial, but a misspelt one is in none.
        if key.startswith("algorithm.") and not any(key in config for config in flat):
            raise UsageError(f"compare: no trial has the key {key}. Name one that is swept.")
    for name in plan.studies:
        _check_study([config for trial, config in zip(plan.trials, flat, strict=True) if trial.study == name])
    # The ends of a search may coincide, but its cells and seeds may not.
    _refuse_repeats([*{(t.study, t.folder): t for t in plan.trials}.values()] if plan.studies else plan.trials)
    check_halving(plan.trials)
    earlier = [] if plan.is_evaluation else stored_runs(Path(master.hydra.sweep.dir))
    configs = [trial.config for trial in plan.trials]
    # A trial that has started needs no rehearsal, and its starting weights may have moved. So it is with a search.
    new = [trial.config for trial in plan.trials if not (earlier if plan.studies else trial.has_started)]
    if on_this_machine:
        in_child(partial(_check_on_data, configs, new, earlier))
    else:  # Encoding is work for the cluster's nodes.
        light = [run for run in earlier if not run.config["encoder"]]
        in_child(partial(_check_on_data, configs, [_on_a_cpu(each) for each in new if not each["encoder"]], light))
    _warn_of_changed_code(configs, earlier)


def problem_of(flat: Config) -> str:
    """It is the same for runs that must get the same episodes."""
    return short_hash({key: value for key, value in flat.items() if role_of(key) is PROBLEM} | {"choices.algorithm": 0})


def refuse_other_seeds(search: Plan, earlier: list[Plan]) -> None:
    """Two searches have no setting in common, so the better one would be that of the luckier seeds."""
    own = _seeds_by_cell(search)
    for cell, seeds in (each for plan in earlier for each in _seeds_by_cell(plan).items()):
        if own.get(cell, seeds) != seeds:
            listed = ",".join(map(str, sorted(seeds)))
            raise UsageError(f"This folder has the same search with seed={listed}. Name another folder.")


def _seeds_by_cell(plan: Plan) -> dict[str, set[int]]:
    seeds: dict[str, set[int]] = {}
    for config in (flatten(trial.config) for trial in plan.trials if trial.study):
        seeds.setdefault(short_hash(cell_values(config)), set()).add(config["seed"])
    return seeds


def _refuse_repeats(trials: list[Trial]) -> None:
    first: dict[object, Config] = {}
    for trial in trials:
        config = flatten(trial.config)
        sample = short_hash([cell_values(config), setting_values(config), seed_values(config)])
        same = [first.setdefault(each, config) for each in (trial.folder, trial.folder if trial.is_test else sample)]
        if other := next((each for each in same if each is not config), None):
            keys = [key.removeprefix("choices.") for key in varying_keys([other, config])]
            keys = [key for key in keys if not key.startswith(("init_from", "checkpoint", "provenance"))]
            advice = f"Give {keys[0]} one value, or add compare=[{keys[0]}]" if keys else "Give each value or run once"
            raise UsageError(f"Two trials of this sweep would be the same setting with the same seed. {advice}.")


def _check_study(ends: list[Config]) -> None:
    if problems := varying_keys(list(map(cell_values, ends))):
        key = problems[0].removeprefix("choices.")
        raise UsageError(f"A search would pick the easiest {key}. Give that key a list of values of its own.")
    starts = {
        (config["seed"], config.get(START_WEIGHTS)): (config["seed"], config.get(START_SETTING)) for config in ends
    }
    if len(set(starts.values())) < len(starts):
        raise UsageError(
            "A search would pick the luckiest init_from. Tie it to the seed, as in 'init_from=pre/${seed}'."
        )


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


def _on_a_cpu(config: Config) -> Config:
    """As a cluster's login node can rehearse it."""
    keys = {"engine": "loop", "precision": "float32"}
    return config | keys | {"device": {"kind": "cpu", "processes": 1}, "first_stage": config["first_stage"] | keys}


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
