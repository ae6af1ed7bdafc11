"""`--dry-run`: what a command would train, what would go wrong before that, and roughly how long it would take."""

import heapq
import logging
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import fmean

from meta_exp.base.errors import UsageError
from meta_exp.config.compose import parse_overrides
from meta_exp.config.keys import TRAINING, Config, flatten, role_of
from meta_exp.config.stages import first_stage_of
from meta_exp.evaluation.selection import Cell, Run, cell_values, describe, group_into_cells, trial_hash, varying_keys
from meta_exp.jobs.run import rehearse
from meta_exp.jobs.stages import first_stage_folder, needs_first_stage
from meta_exp.jobs.timing import Timing, time_run
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.lock import is_running
from meta_exp.runs.results import Results
from meta_exp.runs.seeds import short_hash
from meta_exp.runs.sweep_state import duration
from meta_exp.sweeps.isolation import in_child
from meta_exp.sweeps.places import ThisMachine, confined
from meta_exp.sweeps.sweep import Sweep
from meta_exp.sweeps.trials import Trial, stored_runs

log = logging.getLogger(__name__)
SECONDS_OF_TIMING = 60  # After that, a trial of another shape is taken to be as fast as the mean of those timed.


def preview_run(config: Config, folder: RunFolder) -> int:
    """Returns the exit code."""
    refuse_unusable(folder.path)
    rehearse(config, folder)
    results, timing, stage = _results(folder), time_run(config), config["stage"]
    seconds = timing.of_training(config, results.steps_done) + timing.of_test(config) * (stage != "train")
    trains = stage != "test" and results.steps_done < config["steps"]
    work = [f"meta-train from step {results.steps_done:,} to {config['steps']:,}"] * trains
    if first := _first_stage_left(config, folder):
        seconds += time_run(first).of_training(first)
        work.insert(0, f"train {config['pretrain']} for {first['steps']:,} meta-steps")
    work += [f"meta-test on {config['test_tasks']:,} tasks"] * (stage != "train")
    choices = config["choices"]
    log.info("%s on %s, in %s", choices["algorithm"], choices["dataset"], folder.path)
    log.info("It would %s. That takes about %s.", ", and then ".join(work) or "train nothing", duration(seconds))
    return 0


def preview_sweep(sweep: Sweep, steps: int | None = None) -> int:
    """Returns the exit code. `steps` is the length to which a resume extends the trials."""
    refuse_unusable(sweep.folder)
    plan, n_trials = sweep.plan, sum(sweep.plan.budget.values()) or len(sweep.plan.trials)
    trials = {trial.folder: _at_full_length(trial, steps) for trial in plan.trials}
    cells = group_into_cells([Run(folder, flatten(trial.config), Results()) for folder, trial in trials.items()])
    place = sweep.place(n_trials)
    forecast = _Forecast(place.threads) if isinstance(place, ThisMachine) else None
    log.info("%d trials in %d cell%s, in %s", n_trials, len(cells), "s" * (len(cells) > 1), sweep.folder)
    training, tests, telling = list[float](), list[float](), varying_keys([cell.values for cell in cells])
    for cell in cells:
        own = [trials[run.folder] for setting in cell.settings for run in setting.runs]
        keys = ["choices.algorithm", *(key for key in telling if not key.startswith(("algorithm.", "provenance.")))]
        log.info("\n%s", describe({key: cell.values[key] for key in keys if key in cell.values}))
        costs = [forecast.training(trial) if forecast else 0.0 for trial in own]
        problems = forecast.problems if forecast else {}
        if plan.studies:
            training += [fmean(costs)] * _show_search(sweep, cell, own[0])
        else:
            training += _show_grid(cell, own, costs, problems)
        if forecast and own[0].config["stage"] == "all" and any(costs):
            slowest = own[costs.index(max(costs))]
            tests += [forecast.timing(slowest).of_test(slowest.config)] * len(cell.settings[0].runs)
    if any(trial.config["stage"] == "all" for trial in plan.trials):
        log.info("\nOnly each cell's winner on meta-validation is meta-tested.")
    if not forecast or not isinstance(place, ThisMachine):
        log.info("The data and the time are known only on the cluster's nodes. Try without launcher to check them.")
        return 0
    if stages := forecast.first_stages.values():
        log.info("First stages to train before those: %d, of about %s each.", len(stages), duration(fmean(stages)))
    at_once = min(place.at_once(plan.trials[0]), max(1, len(training)))
    if seconds := sum(_side_by_side(each, at_once) for each in (forecast.first_stages.values(), training, tests)):
        bound = "at most, as pruning stops some early" if plan.trials[0].may_be_pruned else "in all"
        log.info("With %d at once, that takes about %s %s.", at_once, duration(seconds), bound)
    if forecast.problems:
        raise UsageError("Some trials would fail before training:\n" + "\n".join({*forecast.problems.values()}))
    return 0


def refuse_unusable(folder: Path) -> None:
    """What taking the folder's lock would find."""
    if is_running(folder):
        raise UsageError(f"Another process is running in {folder}. Stop it, or wait for it.")
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise UsageError(f"{nearest} isn't a folder that you can write to. Name another.")


def _show_grid(cell: Cell, trials: list[Trial], costs: list[float], problems: dict[RunFolder, str]) -> list[float]:
    """Returns the seconds of the trials that would run."""
    for key in cell.settings[0].values:
        words = dict.fromkeys(describe({key: each.values[key]}) for each in cell.settings)
        log.info("  selects over %s", ", ".join(words))
    for trial, seconds in zip(trials, costs, strict=True):
        results = _results(trial.folder)
        if _has_work_left(trial):
            state = f"at meta-step {results.steps_done:,}" if results.steps_done else "new"
        else:
            state = {"finished": "done", "failed": "diverged"}.get(results.status, results.status)
        note = "would fail" if trial.folder in problems else f"{state}, {duration(seconds)}" if seconds else state
        log.info("    %s: %s", trial.name, note)
    return list(filter(None, costs))


def _show_search(sweep: Sweep, cell: Cell, end: Trial) -> int:
    """Returns the number of runs that are left."""
    study = next(each for each in sweep.studies if each.name == end.study)
    ranges = [str(each.input_line) for each in parse_overrides(study.spaces[0]) if each.is_sweep_override()]
    of_cell = [run for run in stored_runs(sweep.folder) if cell.values.items() <= cell_values(run.config).items()]
    done = sum(not run.is_unfinished for run in of_cell)
    n_runs = study.n_trials * len(study.spaces)
    log.info("  selects over %s", " ".join(ranges))
    log.info("    %d settings in %d trials, of which %d are done", study.n_trials, n_runs, min(done, n_runs))
    return max(0, n_runs - done)


@dataclass
class _Forecast:
    """Rehearses and times trials, each in a process like the one that it would get."""

    threads: int
    problems: dict[RunFolder, str] = field(default_factory=dict)
    first_stages: dict[str, float] = field(default_factory=dict)  # the seconds of each
    timings: dict[str, Timing] = field(default_factory=dict)  # by shape
    starts: list[float] = field(default_factory=list)  # the seconds that each rehearsal took
    rehearsed: set[str] = field(default_factory=set)
    spent: float = 0.0

    def training(self, trial: Trial) -> float:
        """The seconds that the trial has left. It is rehearsed unless its shape and each of its values have been."""
        if not _has_work_left(trial):
            return 0.0
        config, flat = trial.config, flatten(trial.config)
        marks = {_shape(flat), *(f"{flat['choices.algorithm']} {each}" for each in flat.items() if each[0] != "seed")}
        try:
            if trial.has_started or not marks <= self.rehearsed:
                began = time.monotonic()
                in_child(partial(confined, partial(rehearse, config, trial.folder), self.threads, []))
                self.starts.append(time.monotonic() - began)
                self.rehearsed |= marks
            timing = self.timing(trial)
            if first := _first_stage_left(config, trial.folder):
                self.first_stages[trial_hash(first)] = self.timing(replace(trial, config=first)).of_training(first)
        except UsageError as error:
            self.problems[trial.folder] = str(error)
            return 0.0
        steps_done = _results(trial.folder).steps_done
        left = timing.of_test(config) if trial.is_test else timing.of_training(config, steps_done)
        return fmean(self.starts) + left

    def timing(self, trial: Trial) -> Timing:
        if (shape := _shape(flatten(trial.config))) not in self.timings:
            if self.spent > SECONDS_OF_TIMING:
                return Timing(*map(fmean, zip(*self.timings.values(), strict=True)))
            began = time.monotonic()
            self.timings[shape] = in_child(partial(confined, partial(time_run, trial.config), self.threads, []))
            self.spent += time.monotonic() - began
        return self.timings[shape]


def _shape(flat: Config) -> str:
    """It is the same for trials that differ only in their seed and in numbers such as rates."""
    ignored = [key for key, value in flat.items() if isinstance(value, float) and role_of(key) is TRAINING]
    return short_hash({key: value for key, value in flat.items() if key not in ("seed", *ignored)})


def _results(folder: RunFolder) -> Results:
    with suppress(UsageError, OSError):
        return folder.read_results()
    return Results()


def _at_full_length(trial: Trial, steps: int | None) -> Trial:
    if not steps and _results(trial.folder).extended_from is not None:
        steps = trial.folder.read_config()["steps"]
    return replace(trial, config=trial.config | {"steps": steps}) if steps and not trial.is_test else trial


def _has_work_left(trial: Trial) -> bool:
    results = _results(trial.folder)
    if results.status == "finished" and not trial.is_test and trial.has_started:
        return trial.folder.read_config()["steps"] < trial.config["steps"]
    return not results.has_ended and not (results.status == "pruned" and trial.may_be_pruned)


def _first_stage_left(config: Config, folder: RunFolder) -> Config | None:
    is_left = needs_first_stage(config, folder) and not _results(first_stage_folder(config, folder)).has_ended
    return first_stage_of(config) if is_left else None


def _side_by_side(seconds: Iterable[float], at_once: int) -> float:
    ends = [0.0] * at_once
    for each in seconds:
        heapq.heapreplace(ends, ends[0] + each)
    return max(ends)
