"""Continuing an Optuna study, which Hydra's sweeper would otherwise extend by its full length."""

import warnings
from typing import Any

from meta_exp.config.command import override
from meta_exp.config.compose import parse_overrides
from meta_exp.config.keys import INCIDENTAL, role_of
from meta_exp.sweeps.plan import Plan


def continue_study(plan: Plan, is_resumed: bool) -> list[str] | None:
    """Overrides that make the sweeper do what is left of `n_trials`, or None if nothing is."""
    import optuna
    from optuna.trial import TrialState

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sweeper = plan.master.hydra.sweeper
    storage = sweeper.storage or f"sqlite:///{plan.folder / 'optuna.db'}"
    name = sweeper.study_name or f"search-{plan.identity}"
    if is_resumed and not sweeper.study_name:
        name = _study_of_command(plan, storage, name)
    study = optuna.create_study(storage, study_name=name, direction="maximize", load_if_exists=True)
    for trial in study.get_trials(states=(TrialState.RUNNING,)):  # It was interrupted, and is tried again.
        study.tell(trial.number, state=TrialState.FAIL)
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            study.enqueue_trial(trial.params)
    done = len(study.get_trials(states=(TrialState.COMPLETE,)))
    if done >= sweeper.n_trials:
        return None
    seed = sweeper.sampler.get("seed")
    return [
        override("hydra.sweeper.storage", storage),
        override("hydra.sweeper.study_name", name),
        "hydra.sweeper.direction=maximize",  # trials return a score that is better when higher
        f"hydra.sweeper.n_trials={sweeper.n_trials - done}",
        *(
            [] if seed is None else [f"hydra.sweeper.sampler.seed={seed + len(study.trials)}"]
        ),  # With its old seed, the sampler would repeat its points.
    ]


def _study_of_command(plan: Plan, storage: str, name: str) -> str:
    """A study's name depends on the search space. If the default space has changed, find the study by its trials."""
    import optuna

    names = [summary.study_name for summary in optuna.get_all_study_summaries(storage)]
    if name in names:
        return name
    fixed = {key: value for key, value in _values(plan.trials[0].overrides).items() if key not in plan.maker.swept_keys}
    started = [_values(trial.command.overrides) for trial in plan.earlier]
    matches = [
        each
        for each in names
        if any(fixed | trial.params in started for trial in optuna.load_study(each, storage).trials if trial.params)
    ]
    return matches[0] if len(matches) == 1 else name


def _values(overrides: list[str]) -> dict[str, Any]:
    """The overrides that say what is trained. A resume may have changed the others."""
    values = {each.key_or_group: each.value() for each in parse_overrides(overrides)}
    return {key: value for key, value in values.items() if key == "seed" or role_of(key) is not INCIDENTAL}
