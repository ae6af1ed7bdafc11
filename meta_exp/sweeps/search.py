"""Continuing an Optuna study, which Hydra's sweeper would otherwise extend by its full length."""

import warnings
from pathlib import Path

from omegaconf import DictConfig

from meta_exp.config.command import override


def continue_study(sweeper: DictConfig, folder: Path, name: str) -> list[str] | None:
    """Overrides that make the sweeper do what is left of `n_trials`, or None if nothing is."""
    import optuna
    from optuna.trial import TrialState

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage, name = sweeper.storage or f"sqlite:///{folder / 'optuna.db'}", sweeper.study_name or name
    study = optuna.create_study(storage, study_name=name, direction="maximize", load_if_exists=True)
    for trial in study.get_trials(states=(TrialState.RUNNING,)):  # cut short: the same values find its folder again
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
        ),  # or it would repeat its points
    ]
