"""One plan of a sweep as it runs, from its checks to its report."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

from omegaconf import DictConfig, OmegaConf

from meta_exp.base.errors import UsageError
from meta_exp.base.logs import print_table
from meta_exp.config.hydra_internals import as_multirun
from meta_exp.config.keys import uses_wandb
from meta_exp.config.nested import overlay
from meta_exp.evaluation.selection import Cell, Run, group_into_cells
from meta_exp.report.collect import collect_runs
from meta_exp.report.commands import rerun_command
from meta_exp.report.summary import summary_rows, summary_table
from meta_exp.report.sweep_files import write_sweep_files
from meta_exp.runs.sweep_state import note_start
from meta_exp.sweeps.checks import check_plan, problem_of
from meta_exp.sweeps.extension import unfinished_extensions
from meta_exp.sweeps.halving import grid_courses, with_earlier_seeds
from meta_exp.sweeps.isolation import in_child
from meta_exp.sweeps.places import Place, ThisMachine
from meta_exp.sweeps.record import Plan, with_plan, write_plans
from meta_exp.sweeps.schedule import Course, run_courses
from meta_exp.sweeps.search import Study, search_courses
from meta_exp.sweeps.slurm import Slurm, is_slurm
from meta_exp.sweeps.stale import set_aside_stale_runs
from meta_exp.sweeps.trials import Trial

log = logging.getLogger(__name__)
SEARCH_JOBS = 8  # A search learns only from trials that have ended, so a cluster doesn't get all at once.


@dataclass(frozen=True)
class Sweep:
    """One plan, as it runs."""

    master: DictConfig
    plan: Plan
    studies: list[Study]  # of a search
    plans: list[Plan]  # all that the folder has
    changed: list[str] = field(default_factory=list)  # A resume has changed these keys, such as `device`.

    @property
    def folder(self) -> Path:
        return Path(self.master.hydra.sweep.dir)

    @property
    def parallel(self) -> int | None:
        """None stands for `auto`. Hydra's own name for the key is `n_jobs`."""
        hydra = self.master.hydra
        given = [self.plan.trials[0].config["parallel"], hydra.sweeper.get("n_jobs"), hydra.launcher.get("n_jobs")]
        if len(numbers := set(given) - {"auto", None, -1}) > 1 or any(type(n) is not int or n < 1 for n in numbers):
            raise UsageError("n_jobs is another name for parallel. Give one of them a whole number from 1 on.")
        return next(iter(numbers), None)

    def place(self, n_trials: int) -> Place:
        if is_slurm(self.master):
            return Slurm(self.master)
        return ThisMachine(n_trials, self.parallel)

    def checked(self) -> Self:
        self.place(1)
        check_plan(self.master, self.plan, on_this_machine=not is_slurm(self.master))
        return self

    def adopting(self, plan: Plan) -> Self:
        """Make the plan one of the folder's."""
        set_aside_stale_runs(self.folder, [trial for each in (*self.plans, plan) for trial in each.trials])
        write_plans(self.folder, plans := self.plans if plan in self.plans else with_plan(self.plans, plan))
        note_start(self.folder)
        return replace(self, plans=plans)

    def run_trials(self) -> None:
        others = [trial for plan in self.plans if not (plan.studies or plan.is_evaluation) for trial in plan.trials]
        trials = with_earlier_seeds(self.plan.trials, others)
        n_trials = sum(self.plan.budget.values()) or len(trials)
        log.info("%d %s, in %s", n_trials, "tests" if self.plan.is_evaluation else "trials", self.folder)
        OmegaConf.save(self.master, self.folder / "multirun.yaml")
        with as_multirun(self.master):
            self._run(search_courses(self.studies) if self.studies else grid_courses(trials), n_trials)

    def conclude(self) -> int:
        """Meta-test the winners, write the report, and return the exit code."""
        tests = self._finish_tests() if self.plan.is_evaluation else self._finish_winners()
        cells = self._cells()
        report = write_sweep_files(self.folder, cells)
        if tracked := [trial for trial in tests if _is_tested(trial) and uses_wandb(trial.config)]:
            with suppress(UsageError):  # summary.csv has the same table.
                in_child(partial(_log_table, tracked[0], summary_rows(cells)))
        log.info("")
        print_table(summary_table(cells))
        if not self.plan.is_evaluation:
            _show_rerun_commands(cells)
        log.info("\nSweep folder: %s\nReport: %s", self.folder, report)
        has_results = tests or _winning_runs(cells)
        return 0 if has_results and all(map(_is_tested, tests)) else 1

    def _finish_tests(self) -> list[Trial]:
        """Meta-test the best of the rival tests. Returns the meta-tests that were due."""
        planned = {trial.folder: trial.findings for plan in self.plans for trial in plan.trials}
        winners = [
            replace(self._again(run, "test"), is_winner=True, findings=planned.get(run.folder, []))
            for run in _winning_runs(self._cells())
            if run.is_evaluation and run.results.test is None
        ]
        self._launch(winners)
        return [trial for trial in self.plan.trials if not trial.is_rival] + winners

    def _finish_winners(self) -> list[Trial]:
        """Meta-test the winners and draw their figures. Returns the meta-tests that were due."""
        self._launch([self._again(run, "train") for run in unfinished_extensions(self.folder)])
        _refuse_mixed_data(cells := self._cells())
        stage = "train" if all(trial.config["stage"] == "train" for trial in self.plan.trials) else "all"
        untested = [run for run in _winning_runs(cells) if run.results.test is None and not run.is_evaluation]
        winners = [replace(self._again(run, stage), is_winner=True) for run in untested]
        if stage == "train":
            winners = [
                each for each in winners if each.config["figures"] != "none" and not each.folder.figures.exists()
            ]
        self._launch(winners)
        return winners if stage == "all" else []

    def _again(self, run: Run, stage: str) -> Trial:
        """A trial of the folder, whichever command made it."""
        config = overlay(run.folder.read_config(), self.plan.trials[0].config, self.changed)
        name = next((each.name for each in self.plan.trials if each.folder == run.folder), run.folder.path.name)
        return Trial(name, run.folder, config | {"stage": stage}, run.results.command)

    def _cells(self) -> list[Cell]:
        runs, omissions = collect_runs([self.folder])
        for omission in omissions:
            log.warning("%s: %s", omission.path, omission.reason)
        return group_into_cells(runs)

    def _launch(self, trials: list[Trial]) -> None:
        if trials:
            self._run([iter([trials])], len(trials))

    def _run(self, courses: Iterable[Course], n_trials: int) -> None:
        """All the work goes to the place, so that nothing heavy runs on a cluster's login node."""
        at_most = self.parallel or (SEARCH_JOBS if self.studies and is_slurm(self.master) else None)
        run_courses(courses, self.place(n_trials), self.master, at_most)


def _is_tested(trial: Trial) -> bool:
    with suppress(UsageError):  # The table has named a damaged trial.
        return bool((results := trial.folder.find_results()) and results.test)
    return False


def _winning_runs(cells: list[Cell]) -> list[Run]:
    return [run for cell in cells if cell.winner for run in cell.winner.runs]


def _refuse_mixed_data(cells: list[Cell]) -> None:
    """Files can change while a sweep runs. Generated tasks have no classes, and differ only by rounding."""
    for cell in cells:
        firsts: dict[str, Run] = {}  # A data set's own seed gives the seeds of a cell different episodes.
        for run in (run for setting in cell.settings for run in setting.runs if run.val_score is not None):
            first = firsts.setdefault(problem_of(run.config), run)
            differs = _validated_on(first) != _validated_on(run)
            if differs and first.folder.splits_file.exists() and any(first.folder.read_splits().values()):
                raise UsageError(
                    f"The data changed during the sweep: {first.folder.path} and {run.folder.path} were validated on "
                    "different episodes, so no winner is chosen. Remove the trials that saw the old data, and resume. "
                    "If they start from runs with different splits, add compare=[init_from]."
                )


def _show_rerun_commands(cells: list[Cell]) -> None:
    winners = [cell.winner.runs for cell in cells if cell.winner]
    log.info("To rerun a winner:" if winners else "No setting finished with all its seeds, so none was meta-tested.")
    for runs in winners:
        seeds = f"  # seeds {', '.join(str(run.config['seed']) for run in runs)}" if len(runs) > 1 else ""
        log.info("  %s%s", rerun_command(runs[0]), seeds)


def _log_table(trial: Trial, rows: list[dict]) -> None:
    """Log the sweep's table to a winner's W&B run, so that the sweep needs no W&B run of its own."""
    from meta_exp.jobs.tracking import log_sweep_table

    log_sweep_table(trial.folder, rows)


def _validated_on(run: Run) -> str | None:
    """Each kind of processor rounds an encoder's features otherwise, so there it is the data before encoding."""
    if run.config["encoder"] and run.results.data_digest:
        return run.results.data_digest
    return run.results.val.episodes if run.results.val else None
