"""Successive halving (Jamieson and Talwalkar, 2016): at each rung, the worse half of each cell's settings stops.

A trial pauses at a validation that it would have made anyway, so a survivor is the unpruned run to the last bit.
No decision is stored. A resumed sweep reads the trials' curves again, and so decides the same.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean

from meta_exp.base.errors import UsageError
from meta_exp.config.keys import flatten
from meta_exp.evaluation.selection import Run, group_into_cells, merit
from meta_exp.runs.results import Results
from meta_exp.sweeps.schedule import Course
from meta_exp.sweeps.trials import Trial
from meta_exp.sweeps.workers import needs_running

log = logging.getLogger(__name__)
Seeds = list[Trial]  # the trials of one setting


def check_halving(trials: Sequence[Trial]) -> None:
    contests = _contests(trials)
    if not contests and any(trial.may_be_pruned for trial in trials):
        raise UsageError(
            "prune=halving: no cell has two settings to compare. Sweep a key such as meta_lr, or leave prune out."
        )
    for config in (seeds[0].config for settings in contests for seeds in settings):
        if config["val_every"] >= config["steps"]:
            raise UsageError(
                f"prune=halving compares trials at their validations, but with val_every={config['val_every']} and "
                f"steps={config['steps']} there is none before the end. Set val_every={max(1, config['steps'] // 8)}."
            )


def with_earlier_seeds(trials: list[Trial], earlier: Sequence[Trial]) -> list[Trial]:
    """Add the folder's other seeds of the settings that may be pruned, as a setting's seeds go on or stop together."""
    own = {trial.folder: trial for trial in trials}
    others = {t.folder: replace(t, config=t.config | {"prune": "halving"}) for t in earlier if t.has_started}
    settings = [seeds for cell in _cells([*(others | own).values()]) for seeds in cell]
    planned = [seeds for seeds in settings if any(trial.folder in own for trial in seeds)]
    return trials + [trial for seeds in planned for trial in seeds if trial.folder not in own]


def grid_courses(trials: Sequence[Trial]) -> Iterator[Course]:
    """One for each cell that is pruned, and one for all the other trials."""
    contests = _contests(trials)
    rivals = {trial.folder for settings in contests for seeds in settings for trial in seeds}
    yield from map(_halve, contests)
    yield iter([[trial for trial in trials if trial.folder not in rivals and needs_running(trial)]])


def _halve(settings: list[Seeds]) -> Course:
    for level in range(count_rungs(len(settings)), 0, -1):
        yield [trial for seeds in settings for trial in to_rung(seeds, level)]
        settings.sort(key=lambda seeds: -score_at_rung(seeds, level))
        n_kept = math.ceil(len(settings) / 2)
        while len(settings) > n_kept:
            prune(settings.pop())
        log.info("Halving: %d settings go on from the rung at about 1/%d of training.", n_kept, 2**level)
    yield [trial for seeds in settings for trial in seeds if needs_running(trial)]


def to_rung(seeds: Seeds, level: int) -> list[Trial]:
    """The launches that take a setting as far as the rung."""
    return list(filter(_is_short_of_its_rung, (replace(trial, pause_at=rung(trial, level)) for trial in seeds)))


def score_at_rung(seeds: Seeds, level: int) -> float:
    return fmean(_score(trial, rung(trial, level)) for trial in seeds)


def prune(seeds: Seeds) -> None:
    """A trial that has finished or failed keeps its status."""
    for trial in seeds:
        with suppress(UsageError):
            if (results := trial.folder.find_results()) and results.status in ("paused", "interrupted"):
                trial.folder.write_results(results.changed(status="pruned"))


def count_rungs(n_settings: int) -> int:
    """As many as leave two to four settings for the end, as early scores can't tell the best few apart."""
    return max(1, n_settings.bit_length() - 2)


def rung(trial: Trial, level: int) -> int:
    """The meta-step of the last validation within 1/2^level of training, or else of the first."""
    steps, val_every = trial.config["steps"], trial.config["val_every"]
    return max(1, steps // 2**level // val_every) * val_every


def _contests(trials: Sequence[Trial]) -> list[list[Seeds]]:
    return [settings for settings in _cells(trials) if len(settings) > 1]


def _cells(trials: Sequence[Trial]) -> list[list[Seeds]]:
    by_folder = {trial.folder: trial for trial in trials if trial.may_be_pruned}
    cells = group_into_cells([Run(folder, flatten(trial.config), Results()) for folder, trial in by_folder.items()])
    return [[[by_folder[run.folder] for run in setting.runs] for setting in cell.settings] for cell in cells]


def _is_short_of_its_rung(trial: Trial) -> bool:
    try:
        results = trial.folder.find_results() or Results()
    except UsageError:  # The sweep names damaged trials at its end.
        return False
    return not results.has_ended and not _has_validated(trial, results, trial.pause_at or 0)


def _has_validated(trial: Trial, results: Results, step: int) -> bool:
    """A trial that was stopped at this very step may have been saved before its validation."""
    if results.steps_done != step:
        return results.steps_done > step
    return any(row["split"] == "val" and row["step"] == step for row in trial.folder.read_metrics())


def _score(trial: Trial, step: int) -> float:
    """The best validation up to `step`, turned so that higher is better. It is lowest if the trial failed before."""
    try:
        results, rows = trial.folder.find_results() or Results(), trial.folder.read_metrics()
    except UsageError:
        return -math.inf
    if results.status != "finished" and not _has_validated(trial, results, step):
        return -math.inf
    scores = [row["score"] for row in rows if row["split"] == "val" and row["step"] <= step]
    return max((merit(score, results.higher_is_better) for score in scores), default=-math.inf)
