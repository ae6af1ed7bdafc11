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

    def take_turn(course: Course) -> None:
        trials = next(filter(None, course), [])
        awaited = {trial.folder for trial in trials}
        turns.update(dict.fromkeys(awaited, (course, awaited)))
        ready.extend(trials)

    def has_room(trial: Trial) -> bool:
        return len(running) != at_most and place.has_room(trial)

    with closing(place), Display(Path(master.hydra.sweep.dir)) as display:
        while True:
            if ready and has_room(ready[0]):
                announce(trial := ready.popleft())
                place.start(Work(trial, master))
                running[trial.folder] = trial
            elif not ready and all(map(has_room, [*running.values()][-1:])) and (course := next(new, None)):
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
    for trial in [trial for trial in state.trials if trial.phase in ("running", "testing")][:MOST_BARS]:
        steps = "meta-test" if trial.phase == "testing" else f"{trial.steps_done:,}/{trial.steps:,}"
        name = Text(printable(trial.name), no_wrap=True, overflow="ellipsis")
        table.add_row(name, ProgressBar(trial.steps or 1, trial.steps_done, width=20), steps)
    whole = Table.grid()
    whole.add_row(table)
    whole.add_row(Text(str(state), style="bold"))
    return whole
