"""How far a sweep has come, as its plans, its locks and its run folders tell. Any process may ask, and none writes."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args

import yaml

from meta_exp.base.errors import UsageError
from meta_exp.base.files import write_json
from meta_exp.config.keys import Config, flatten
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.lock import is_running
from meta_exp.runs.results import Results

# A `missing` trial has run, but its results are gone. A resume trains it again.
Phase = Literal["done", "running", "testing", "waiting", "pruned", "failed", "missing"]
PHASES: tuple[Phase, ...] = get_args(Phase)
Reader = Callable[[RunFolder], tuple[Config, Results]]  # gives a run's config with dotted keys, and its results
START = ".start.json"  # when the sweep's process began, and how many seconds of training the trials had by then
RAN = ".ran"  # the folder's name of each trial that has run, one on a line
# No report looks into a hidden folder. A first stage isn't a rival of the trials, and its time counts as theirs.
FIRST_STAGES = ".pretrain"


@dataclass(frozen=True)
class TrialState:
    name: str
    folder: RunFolder | None  # None for a trial that a search has yet to choose
    phase: Phase
    algorithm: str = ""
    steps: int = 0
    steps_done: int = 0
    train_seconds: float = 0.0
    error: str | None = None
    config: Config | None = None  # as it was planned. One that is yet to be chosen has an end of its search's space.

    @property
    def steps_left(self) -> int:
        return self.steps - self.steps_done if self.phase in ("running", "waiting", "missing") else 0


@dataclass(frozen=True)
class SweepState:
    folder: Path
    is_running: bool
    trials: list[TrialState]
    seconds_left: float | None  # of training. It is None if the sweep isn't running, or has no pace yet.
    may_prune: bool  # Then `seconds_left` is the most that it can take.
    is_log: dict[str, bool]  # for each key that a search draws from an interval, whether it does so on a log scale
    first_stages: list[TrialState]  # those of `pretrain` that have started
    tests_winners: bool  # whether it is to end with their meta-tests

    @property
    def counts(self) -> dict[Phase, int]:
        """The number of trials in each phase that has any."""
        counts = Counter(trial.phase for trial in self.trials)
        return {phase: counts[phase] for phase in PHASES if counts[phase]}

    def __str__(self) -> str:
        """Such as `3 done, 2 running, 19 waiting; about 12 min left`."""
        counts = ", ".join(f"{n} {phase.replace('testing', 'being tested')}" for phase, n in self.counts.items())
        bound = "at most" if self.may_prune else "about"
        if not self.is_running and "waiting" in self.counts:
            return f"{counts}; stopped"
        return f"{counts}; {bound} {duration(self.seconds_left)} left" if self.seconds_left else counts


def duration(seconds: float) -> str:
    """An estimate, with no more digits than it deserves."""
    if seconds < 100:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def is_sweep(folder: Path) -> bool:
    return (folder / "sweep.json").exists()


def read_sweep_state(folder: Path, read: Reader | None = None) -> SweepState:
    """A caller that has read the runs already passes `read`. Of a sweep without plans, only its runs are known."""
    is_alive = is_running(folder)
    ran = set((folder / RAN).read_text(encoding="utf-8").splitlines() if (folder / RAN).exists() else ())
    try:
        plans = json.loads((folder / "sweep.json").read_bytes()).get("plans", [])
        planned = {
            trial["folder"]: _as_planned(trial, RunFolder(folder / trial["folder"]))
            for plan in plans
            for trial in plan["trials"] * (not plan.get("budget"))
        }
        to_search = [_as_planned(trial, None) for plan in plans for trial in _budget(plan)]
        may_prune = any(_config(trial).get("prune", "none") != "none" for plan in plans for trial in plan["trials"][:1])
        tests = any(_config(trial)["stage"] == "all" for plan in plans[-1:] for trial in plan["trials"])
        spaces = [space for plan in plans for study in plan.get("studies", {}).values() for space in study]
        intervals = [override.split("=", 1) for space in spaces for override in space if "interval(" in override]
        is_log = {key.lstrip("+"): "log" in interval for key, interval in intervals}
    except (ValueError, KeyError, TypeError, AttributeError, yaml.YAMLError):
        raise UsageError(f"{folder / 'sweep.json'} is damaged, or from a newer meta_exp.") from None
    names = {file.parent.name for file in folder.glob("*/results.json")}
    names |= ran - {path.name for path in folder.glob(".stale/*/*")} if to_search else set()
    unplanned = [
        TrialState(name.rpartition("-")[0], RunFolder(folder / name), "waiting", name.partition("-")[0])
        for name in sorted(names - planned.keys())
    ]
    trials = [_with_progress(trial, read or _read, ran) for trial in (*planned.values(), *unplanned)]
    trials += _without(to_search, trials[len(planned) :])
    stages = [_first_stage(path) for path in sorted(folder.glob(f"{FIRST_STAGES}/*"))]
    seconds_left = _seconds_left(folder, [*trials, *stages]) if is_alive else None
    return SweepState(folder, is_alive, trials, seconds_left, may_prune, is_log, stages, tests)


def note_start(folder: Path) -> None:
    """The process that runs the sweep calls this, so that the time left can follow the pace that it really has."""
    state = read_sweep_state(folder)
    trained = sum(trial.train_seconds for trial in (*state.trials, *state.first_stages))
    write_json(folder / START, {"time": time.time(), "train_seconds": trained})


def note_run(trial: RunFolder) -> None:
    with (trial.path.parent / RAN).open("a", encoding="utf-8") as file:
        file.write(f"{trial.path.name}\n")


def _config(trial: dict[str, Any]) -> dict[str, Any]:
    return yaml.safe_load(trial["config"]) if isinstance(trial["config"], str) else trial["config"]


def _as_planned(trial: dict[str, Any], folder: RunFolder | None) -> TrialState:
    config = _config(trial)
    algorithm, steps = config["choices"]["algorithm"], config["steps"] * (config["stage"] != "test")
    name = trial["name"] if folder else f"{algorithm}, yet to be chosen"
    return TrialState(name, folder, "waiting", algorithm, steps, config=config)


def _first_stage(path: Path) -> TrialState:
    stage = TrialState(f"first stage {path.name.rpartition('-')[0]}", RunFolder(path), "waiting")
    return replace(_with_progress(stage, _read, set()), algorithm=FIRST_STAGES)  # Its pace isn't that of a trial.


def _budget(plan: dict[str, Any]) -> list[dict[str, Any]]:
    """A stand-in for each run that a search will make. Its `budget` counts them for each algorithm."""
    examples = {_config(trial)["choices"]["algorithm"]: trial for trial in plan["trials"]}
    return [examples[algorithm] for algorithm, n_runs in plan.get("budget", {}).items() for _ in range(n_runs)]


def _without(to_search: Sequence[TrialState], found: Sequence[TrialState]) -> Iterator[TrialState]:
    made = Counter(trial.algorithm for trial in found)
    for trial in to_search:
        made[trial.algorithm] -= 1
        if made[trial.algorithm] < 0:
            yield trial


def _read(folder: RunFolder) -> tuple[Config, Results]:
    return flatten(folder.read_config()), folder.read_results()


def _with_progress(trial: TrialState, read: Reader, ran: set[str]) -> TrialState:
    assert trial.folder
    is_alive = is_running(trial.folder.path)  # asked first, or a trial that ends meanwhile would seem interrupted
    if not trial.folder.results_file.exists():
        absent: Phase = "missing" if trial.folder.path.name in ran else "waiting"
        return replace(trial, phase="running" if is_alive else absent)
    try:
        config, results = read(trial.folder)
        rows = trial.folder.read_metrics() if is_alive else []  # They are newer than the last checkpoint.
        algorithm, stage, steps = config["choices.algorithm"], config["stage"], config["steps"]
    except (UsageError, OSError, KeyError, TypeError) as error:
        return replace(trial, phase="failed", error=str(error))
    ended: dict[str, Phase] = {"finished": "done", "pruned": "pruned", "failed": "failed"}
    phase = ("running" if stage == "train" else "testing") if is_alive else ended.get(results.status, trial.phase)
    done, seconds = (rows[-1]["step"], rows[-1]["seconds"]) if rows else (results.steps_done, results.train_seconds)
    steps, seconds = steps * (stage != "test"), max(0.0, seconds - (results.pretrain_seconds or 0))
    trial = replace(trial, phase=phase, algorithm=algorithm, error=results.error)
    return replace(trial, steps=steps, steps_done=min(done, steps), train_seconds=seconds)


def _seconds_left(folder: Path, trials: Sequence[TrialState]) -> float | None:
    """The training that is left, times the wall time that a second of training has cost so far.

    That factor takes in validations, the start of each trial, and how many trials run at once.
    """
    steps, seconds = Counter[str](), dict[str, float]()
    for trial in trials:
        for key in {trial.algorithm, ""}:  # An algorithm that hasn't started gets the pace of them all.
            steps[key] += trial.steps_done
            seconds[key] = seconds.get(key, 0.0) + trial.train_seconds
    paces = {key: seconds[key] / n_steps for key, n_steps in steps.items() if n_steps}
    with suppress(OSError, ValueError, KeyError):
        start = json.loads((folder / START).read_bytes())
        if (gained := seconds[""] - start["train_seconds"]) > 1e-3:
            left = sum(trial.steps_left * paces.get(trial.algorithm, paces[""]) for trial in trials)
            return left * (time.time() - start["time"]) / gained
    return None
