"""meta-report --status: how far each sweep is, and the leaderboard so far."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from rich.console import Group
from rich.styled import Styled

from meta_exp.base.names import name_some
from meta_exp.evaluation.selection import Run
from meta_exp.report import wording
from meta_exp.report.model import Model
from meta_exp.report.summary import brief, terminal_tables
from meta_exp.runs.sweep_state import SweepState

MOST_SETTINGS = 5  # of each cell
MOST_LINES = 10  # of each kind: running trials, failed trials, and what is left out


def status_text(model: Model) -> Group:
    """For `print_table`."""
    parts: list[Any] = [part for sweep in model.sweeps for part in _of_sweep(sweep)]
    trials = {trial.folder for sweep in model.sweeps for trial in sweep.trials}
    if others := [run for run in model.runs if run.folder not in trials]:
        counts = Counter(run.results.status for run in others)
        parts.append(Styled(f"Single runs: {', '.join(f'{n} {status}' for status, n in counts.items())}", "bold"))
        parts += _lines([_of_run(run) for run in others if run.results.status not in wording.AS_PLANNED])
    parts += [Styled(text, "yellow") for text in _lines([f"{each.path}: {each.reason}" for each in model.omissions])]
    if model.problems:
        parts += ["", terminal_tables(model.problems, MOST_SETTINGS)]
    return Group(*parts)


def _of_sweep(sweep: SweepState) -> Iterator[Any]:
    yield Styled(f"{sweep.folder}: {sweep}", "bold")
    for phase in ("running", "testing", "failed"):
        trials = [trial for trial in (*sweep.first_stages, *sweep.trials) if trial.phase == phase]
        yield from _lines([f"{phase:<8} {t.name}: {_detail(t.error, t.steps_done, t.steps)}" for t in trials])
    if waiting := Counter(trial.name for trial in sweep.trials if trial.phase == "waiting"):
        yield f"  waiting  {name_some((f'{name} ({n})' if n > 1 else name for name, n in waiting.items()), 3, '; ')}"
    if not sweep.is_running and {"waiting", "missing"} & set(sweep.counts):
        yield "  No process is running this sweep. To continue it, give its folder to meta-train resume=..."


def _of_run(run: Run) -> str:
    results = run.results
    return f"{results.status:<8} {run.folder.path}: {_detail(results.error, results.steps_done, run.config['steps'])}"


def _detail(error: str | None, steps_done: int, steps: int) -> str:
    return brief(error) if error else f"step {steps_done:,} of {steps:,}"


def _lines(texts: list[str]) -> list[str]:
    return ["  " + name_some(texts, MOST_LINES, "\n  ")] if texts else []
