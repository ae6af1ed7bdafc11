"""The loop that keeps a place busy with trials, and shows how far they are.

A **course** is a generator of lists of trials, such as those of each rung. It gets its next turn when the last list
has ended. Courses run side by side, and a new one is begun only when there is room, so a search decides as late as it
can, and nothing waits for a trial that it doesn't depend on.
"""

import logging
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from omegaconf import DictConfig
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from meta_exp.base.names import printable
from meta_exp.jobs.stages import first_stage_folder, needs_first_stage
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.sweep_state import SweepState, read_sweep_state
from meta_exp.sweeps.places import Place
from meta_exp.sweeps.trials import Trial
from meta_exp.sweeps.workers import Work, announce, settle

log = logging.getLogger(__name__)
Course = Iterator[list[Trial]]
SECONDS_BETWEEN_LINES = 30  # where the output isn't a terminal
MOST_BARS = 16


def run_courses(courses: Iterable[Course], place: Place, master: DictConfig, at_most: int | None = None) -> None:
    """`at_most` limits the trials that run at once, whatever room the place has."""
    new, ready, running = iter(courses), deque[Trial](), dict[RunFolder, Trial]()
    turns: dict[RunFolder, tuple[Course, set[RunFolder]]] = {}  # each trial's course, and what that one waits for

    stages = FirstStages()

    def take_turn(course: Course) -> None:
        trials = next(filter(None, course), [])
        awaited = {trial.folder for trial in trials}
        turns.update(dict.fromkeys(awaited, (course, awaited)))
        ready.extend(trials)

    def has_room(trial: Trial) -> bool:
        return len(running) != at_most and place.has_room(trial)

    with closing(place), Display(Path(master.hydra.sweep.dir)) as display:
        while True:
            first = stages.first_to_start(ready, running)
            may_plan = not first and not any(each.study for each in ready)  # A search needs scores to go on.
            if first and has_room(first):
                ready.remove(trial := first)
                announce(trial)
                place.start(Work(trial, master))
                running[trial.folder] = trial
            elif may_plan and all(map(has_room, [*running.values()][-1:])) and (course := next(new, None)):
                take_turn(course)
            elif not running:
                return
            else:
                for trial, problem in place.wait(display.seconds):
                    settle(running.pop(trial.folder), problem)
                    course, awaited = turns.pop(trial.folder)
                    awaited.remove(trial.folder)
                    if not awaited:
                        take_turn(course)
                display.follow()


class FirstStages:
    """A trial trains its first stage itself. Those that share it wait here, where they hold no core or GPU."""

    def __init__(self) -> None:
        self.of_trials, self.ended = dict[RunFolder, RunFolder | None](), set[RunFolder | None]([None])

    def first_to_start(self, ready: Iterable[Trial], running: Iterable[RunFolder]) -> Trial | None:
        taken = {self.of_trials[folder] for folder in running} - self.ended
        self.ended |= {stage for stage in taken if stage and (results := stage.find_results()) and results.has_ended}
        return next((trial for trial in ready if self._of(trial) not in taken or self._of(trial) in self.ended), None)

    def _of(self, trial: Trial) -> RunFolder | None:
        if trial.folder not in self.of_trials:
            is_needed = needs_first_stage(trial.config, trial.folder)
            self.of_trials[trial.folder] = first_stage_folder(trial.config, trial.folder) if is_needed else None
        return self.of_trials[trial.folder]


class Display(Live):
    """A bar for each running trial, and a line for the whole sweep. It starts no thread, as trials are forked."""

    def __init__(self, folder: Path) -> None:
        super().__init__(console=Console(soft_wrap=True), auto_refresh=False, transient=True)
        self.folder, self.seconds = folder, 1 if self.console.is_terminal else SECONDS_BETWEEN_LINES
        self.due = time.monotonic() + self.seconds

    def follow(self) -> None:
        if (began := time.monotonic()) < self.due:
            return
        state = read_sweep_state(self.folder)
        if self.console.is_terminal:
            self.update(_bars(state), refresh=True)
        else:
            log.info("So far: %s", state)
        self.due = began + max(self.seconds, 50 * (time.monotonic() - began))  # A large sweep is slow to read.


def _bars(state: SweepState) -> Table:
    table = Table.grid(Column(), Column(), Column(justify="right"), padding=(0, 2))
    active = [trial for trial in (*state.first_stages, *state.trials) if trial.phase in ("running", "testing")]
    for trial in active[:MOST_BARS]:
        steps = "meta-test" if trial.phase == "testing" else f"{trial.steps_done:,}/{trial.steps:,}"
        name = Text(printable(trial.name), no_wrap=True, overflow="ellipsis")
        table.add_row(name, ProgressBar(trial.steps or 1, trial.steps_done, width=20), steps)
    whole = Table.grid()
    whole.add_row(table)
    whole.add_row(Text(str(state), style="bold"))
    return whole
