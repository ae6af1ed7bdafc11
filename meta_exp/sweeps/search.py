"""A search, whose sweeper decides on each trial when its turn comes."""

import warnings
from dataclasses import dataclass
from pathlib import Path

from omegaconf import DictConfig

from meta_exp.config.command import override
from meta_exp.config.keys import Config
from meta_exp.config.nested import overlay
from meta_exp.jobs.stored import with_start
from meta_exp.sweeps.trials import Trial, TrialMaker


@dataclass(frozen=True)
class Search:
    """What a search takes along to wherever its jobs run."""

    maker: TrialMaker
    planned: Config  # a config at one end of the space
    kept: list[str]  # the keys that every trial takes from that config, whatever today's defaults are

    def trial(self, today: Config, overrides: list[str]) -> Trial:
        return self.maker.make(with_start(overlay(today, self.planned, self.kept)), overrides)


def continue_study(master: DictConfig, name: str) -> list[str] | None:
    """Overrides for what is left of `n_trials`, or None if nothing is. Hydra's sweeper would add that many again."""
    sweeper = master.hydra.sweeper
    if "optuna" not in sweeper._target_:
        return []
    import optuna
    from optuna.trial import TrialState

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    own = Path(master.hydra.sweep.dir, "optuna.db")
    storage = sweeper.storage or f"sqlite:///{own}"
    if own.exists() and not sweeper.storage:  # An older Optuna may have written it.
        optuna.storages.RDBStorage(storage, skip_compatibility_check=True).upgrade()
    study = optuna.create_study(storage=storage, study_name=name, direction="maximize", load_if_exists=True)
    for trial in study.get_trials(states=(TrialState.RUNNING,)):  # It was interrupted, and is tried again.
        study.tell(trial.number, state=TrialState.FAIL)
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            study.enqueue_trial(trial.params)
    left, seed = sweeper.n_trials - len(study.get_trials(states=(TrialState.COMPLETE,))), sweeper.sampler.get("seed")
    if left <= 0:
        return None
    words = [override("hydra.sweeper.storage", storage), override("hydra.sweeper.study_name", name)]
    words += ["hydra.sweeper.direction=maximize", f"hydra.sweeper.n_trials={left}"]  # Trials return their merit.
    # With its old seed, the sampler would repeat its points.
    return words + ([] if seed is None else [f"hydra.sweeper.sampler.seed={seed + len(study.trials)}"])
