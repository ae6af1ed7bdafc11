"""A search with Optuna, by ask and tell. Each cell has a study, and a setting is scored by its mean over the seeds.

Pruning is asynchronous successive halving (Li et al., 2020). A setting pauses at each rung, as in a grid, and goes on
if it is among the best of those that have come there so far.
"""

import logging
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any
from urllib.parse import quote

import optuna
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import create_engine

from meta_exp.base.errors import UsageError
from meta_exp.evaluation.selection import Run, merit
from meta_exp.sweeps.grid import MAX_TRIALS
from meta_exp.sweeps.halving import Seeds, prune, rung, score_at_rung, to_rung
from meta_exp.sweeps.schedule import Course
from meta_exp.sweeps.space import count_settings, distributions, point_at
from meta_exp.sweeps.trials import Trial
from meta_exp.sweeps.workers import needs_running

log = logging.getLogger(__name__)
LEVELS = (3, 1)  # The rungs are at 1/8 and 1/2 of training. At 1/16, a sinusoid's best setting still looks ordinary.
REDUCTION = 3  # One setting in so many goes on from a rung.
TRIED = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.RUNNING)


@dataclass
class Study:
    """Making one checks it, and stores nothing."""

    name: str
    spaces: list[list[str]]  # the overrides of each seed, with the ranges left in them
    ends: list[Trial]  # They lie at the ends of those ranges.
    makers: Sequence[Callable[[list[str]], Trial]]  # For each seed, one makes the trial of some overrides.
    master: DictConfig

    def __post_init__(self) -> None:
        self.options, self.dimensions = self.master.hydra.sweeper, distributions(self.spaces[0])
        if not self.dimensions:
            raise UsageError(
                f"There is nothing to search for algorithm={self.ends[0].config['choices']['algorithm']}. "
                "Add a range, such as 'meta_lr=tag(log,interval(1e-4,1e-2))'."
            )
        if type(n_trials := self.options.n_trials) is not int or not 1 <= n_trials <= MAX_TRIALS:
            raise UsageError(f"hydra.sweeper.n_trials={n_trials}: give a whole number from 1 to {MAX_TRIALS:,}.")
        self.n_trials = int(min(n_trials, count_settings(self.dimensions)))
        self._sampler(0)
        if self.options.storage:
            self._open(create_engine)  # It reads the address and finds its driver, but doesn't connect.

    def courses(self) -> Iterator[Course]:
        """First what earlier commands have left unfinished, and then a new setting each time that one is wanted."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        storage = self._storage()
        pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=REDUCTION)
        study = optuna.create_study(
            storage=storage, pruner=pruner, study_name=self.name, direction="maximize", load_if_exists=True
        )
        study.sampler = self._sampler(len(study.trials))
        study_id, tried = storage.get_study_id_from_name(self.name), []
        for stored in study.get_trials(states=TRIED):
            is_whole = stored.params.keys() == self.dimensions.keys()
            if stored.state.is_finished():
                yield self._finish(stored) if is_whole else iter([])
            elif is_whole:
                trial_id = storage.get_trial_id_from_study_id_trial_number(study_id, stored.number)
                yield self._try(optuna.Trial(study, trial_id), reported=len(stored.intermediate_values))
            else:  # The command was killed while it asked.
                study.tell(stored.number, state=TrialState.FAIL)
                continue
            tried.append(stored.params)
        while len(tried) < self.n_trials:
            asked = self._ask(study, tried)
            tried.append(asked.params)
            yield self._try(asked)

    def _ask(self, study: optuna.Study, tried: list[dict[str, Any]]) -> optuna.Trial:
        """Among few values a sampler repeats its favourites, which would teach it nothing. A random one follows."""
        while (asked := study.ask(self.dimensions)).params in tried:
            study.tell(asked, state=TrialState.FAIL)
            anywhere = optuna.create_study(sampler=optuna.samplers.RandomSampler(self._seed(asked.number)))
            draws = (anywhere.ask(self.dimensions).params for _ in count())
            study.enqueue_trial(next(params for params in draws if params not in tried))
        return asked

    def _try(self, asked: optuna.Trial, reported: int = 0) -> Course:
        seeds = self._seeds(asked.params)
        # Of levels that fall on the same validation, one is enough.
        levels = [*{rung(seeds[0], level): level for level in LEVELS}.values()] * seeds[0].may_be_pruned
        for number, level in list(enumerate(levels))[reported:]:
            yield to_rung(seeds, level)
            asked.report(score := score_at_rung(seeds, level), REDUCTION**number)
            if score == -math.inf or asked.should_prune():
                prune(seeds)
                log.info("Pruned %s at meta-step %d.", seeds[0].group, rung(seeds[0], level))
                if score == -math.inf:  # It has failed, and a resume may try it again.
                    asked.study.tell(asked, score)
                else:
                    asked.study.tell(asked, state=TrialState.PRUNED)
                return
        yield list(filter(needs_running, seeds))
        asked.study.tell(asked, fmean(map(_merit, seeds)))

    def _finish(self, stored: FrozenTrial) -> Course:
        """As in a grid, a failure gets another try unless it was a divergence, and `prune=none` trains the pruned."""
        seeds = self._seeds(stored.params)
        if not (stored.state is TrialState.PRUNED and self.ends[0].may_be_pruned) and not any(map(_diverged, seeds)):
            yield list(filter(needs_running, seeds))

    def _seeds(self, params: dict[str, Any]) -> Seeds:
        pairs = zip(self.spaces, self.makers, strict=True)
        return [replace(make(point_at(space, params)), study=self.name) for space, make in pairs]

    def _seed(self, n_asked: int) -> int | None:
        """With its old seed, a resumed sampler would repeat its points."""
        seed = self.options.sampler.get("seed")
        return seed + n_asked if isinstance(seed, int) else seed

    def _sampler(self, n_asked: int) -> optuna.samplers.BaseSampler:
        try:
            return instantiate(self.options.sampler, seed=self._seed(n_asked))
        except InstantiationException as error:
            raise UsageError(f"hydra.sweeper.sampler: {error.__cause__ or error}") from None

    def _open(self, opener: Callable[[str], Any]) -> Any:
        try:
            return opener(self.options.storage)
        except Exception as error:  # Each database has errors of its own.
            raise UsageError(f"hydra.sweeper.storage can't be opened: {error}") from None

    def _storage(self) -> optuna.storages.BaseStorage:
        if self.options.storage:
            return self._open(optuna.storages.RDBStorage)
        address = f"sqlite:///{quote(Path(self.master.hydra.sweep.dir, 'optuna.db').as_posix(), safe='/:')}"
        storage = optuna.storages.RDBStorage(address, skip_compatibility_check=True)
        logging.root.addHandler(logging.NullHandler())  # Without a handler, an upgrade turns every logger off.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            storage.upgrade()  # An older Optuna may have written it.
        return storage


def search_courses(studies: Sequence[Study]) -> Iterator[Course]:
    """The studies take turns, so that fewer of each one's trials run before their forerunners have ended."""
    running = [study.courses() for study in studies]
    while running:
        if course := next(turn := running.pop(0), None):
            running.append(turn)
            yield course


def _merit(trial: Trial) -> float:
    with suppress(UsageError, OSError):
        run = Run.read(trial.folder)
        return merit(run.val_score, run.results.higher_is_better)
    return -math.inf


def _diverged(trial: Trial) -> bool:
    with suppress(UsageError, OSError):
        return trial.folder.read_results().diverged
    return False
