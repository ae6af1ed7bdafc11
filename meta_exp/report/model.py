"""All that is known of some runs. The page, the exports, `--status` and the data frames each show this one model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.evaluation.selection import Run, group_into_cells
from meta_exp.report.collect import Collected, Omission, Reader, find_folders, nothing_found
from meta_exp.report.curves import last_progress
from meta_exp.report.export import to_markdown
from meta_exp.report.leaderboard import Problem, rank_problems
from meta_exp.report.wording import Names
from meta_exp.runs.sweep_state import SweepState


@dataclass(frozen=True)
class Model:
    title: str
    runs: list[Run]  # Those that a sweep has yet to start are among them.
    problems: list[Problem]
    omissions: list[Omission]
    sweeps: list[SweepState]

    @property
    def counts(self) -> Counter[str]:
        """The number of runs of each status."""
        return Counter(run.results.status for run in self.runs)

    @property
    def train_seconds(self) -> float:
        """Each run's time includes its first stage, but a stage that several share was trained only once."""
        stages = {run.results.pretrain_seconds for run in self.runs if run.config.get("pretrain")}
        return sum(stages) + sum(run.results.train_seconds - run.results.pretrain_seconds for run in self.runs)


def read_model(paths: Sequence[Path], names: Mapping[str, str] | None = None) -> Model:
    """It raises `UsageError` if there is nothing to report on, or if one of the display `names` would go unused."""
    model = build_model(paths, Reader().read(find_folders(paths)), shown := Names(names))
    if not (model.runs or model.sweeps):
        raise nothing_found(paths, model.omissions)
    if shown.unused:
        labels = dict.fromkeys(row.full_name for problem in model.problems for row in problem.rows)
        raise UsageError(
            f"No method, setting or data set is shown as {name_some(map(repr, shown.unused))}, so it can't be renamed. "
            f"Give whole words from a label, such as {name_some(labels, 6, '; ')}."
        )
    return model


def build_model(paths: Sequence[Path], collected: Collected, names: Names, earlier: Model | None = None) -> Model:
    runs = list(map(last_progress, collected.runs))
    searching = {(s.folder, trial.algorithm) for s in collected.sweeps for trial in s.trials if trial.folder is None}
    growing = {run.cell_key for run in runs if searching and _search_of(run) in searching}
    problems = rank_problems(group_into_cells(runs), names, growing, earlier.problems if earlier else ())
    if names.unused:
        to_markdown(problems)  # Some labels, such as a mixture's data sets, are named only when a table shows them.
    folders = list(dict.fromkeys(path.resolve().name for path in paths))
    title = ", ".join(folders) if len(folders) <= 3 else f"{folders[0]} and {len(folders) - 1} more"
    sweeps = [_with_tests_due(sweep, problems) for sweep in collected.sweeps]
    return Model(title, runs, problems, collected.omissions, sweeps)


def _with_tests_due(sweep: SweepState, problems: Sequence[Problem]) -> SweepState:
    """Once all trials have trained, the winners wait for their meta-tests. Rivals from elsewhere may hide a winner."""
    if not sweep.tests_winners or {"running", "waiting"} & set(sweep.counts):
        return sweep
    due = {
        run.folder
        for problem in problems
        for leader in problem.leaders
        if leader.standing == "chosen" and not leader.test
        if all(run.folder.path.parent == sweep.folder for row in leader.by_setting for run in row.runs)
        for run in leader.runs
        if run.results.status == "finished" and not run.results.test
    }
    trials = [replace(trial, phase="waiting") if trial.folder in due else trial for trial in sweep.trials]
    return replace(sweep, trials=trials)


def _search_of(run: Run) -> tuple[Path, str]:
    return run.folder.path.parent, run.config["choices.algorithm"]
