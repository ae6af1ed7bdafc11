"""A whole sweep, from its checks to its report."""

import logging
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import rich
from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode

from meta_exp.config.command import Command, override, shell_override
from meta_exp.config.compose import Composer, composer, parse_overrides
from meta_exp.errors import UsageError
from meta_exp.keys import INCIDENTAL, ON_RESUME, changeable, uses_wandb
from meta_exp.report import write_report
from meta_exp.report.collect import collect_runs
from meta_exp.report.summary import summary_rows, summary_table, write_summary_csv
from meta_exp.runs.lock import locked
from meta_exp.runs.selection import Cell, Run, group_into_cells
from meta_exp.sweeps import record
from meta_exp.sweeps.isolation import in_child
from meta_exp.sweeps.plan import Plan, plan_sweep
from meta_exp.sweeps.search import continue_study
from meta_exp.sweeps.trials import Jobs

log = logging.getLogger(__name__)
# Only incidental keys: any other would turn the sweep's trials into different ones.
MAY_CHANGE_ON_RESUME = ("hydra", *changeable(ON_RESUME, INCIDENTAL))


def run_sweep(configs: Composer, command: Command) -> int:
    """Returns the exit code."""
    sweep = Sweep.plan_for(configs, command)
    with _running(sweep.folder):
        record.add_command(sweep.folder, command)
        sweep.train()
        return sweep.conclude()


def resume_sweep(folder: Path, given: Command) -> int:
    changes = [each for each in parse_overrides(given.overrides) if each.key_or_group != "resume"]
    changed = [change.key_or_group.replace("/", ".").split(".")[0] for change in changes]
    for change, key in zip(changes, changed, strict=True):
        if key not in MAY_CHANGE_ON_RESUME:
            raise UsageError(
                f"{change.input_line}: resuming a sweep can change only {', '.join(MAY_CHANGE_ON_RESUME)}. "
                f"To add trials, run a new sweep with {shell_override('hydra.sweep.dir', folder)}"
            )
    extra = [*(str(change.input_line) for change in changes), override("hydra.sweep.dir", folder)]
    replaced_groups = tuple(f"{change.key_or_group}." for change in changes)
    commands, code = record.read_commands(folder), 1
    with _running(folder):
        for number, (command, cwd) in enumerate(commands, 1):
            with chdir(cwd if cwd.is_dir() else "."), composer(command.config_name, command.config_dir) as configs:
                sys.path.append(str(Path.cwd()))
                kept = [word for word in command.overrides if not word.startswith(replaced_groups)]
                sweep = Sweep.plan_for(configs, replace(command, overrides=[*kept, *extra]), is_resumed=True)
                sweep.train()
                if number == len(commands):  # choose only when every trial has run
                    code = sweep.conclude(changed)
    return code


@dataclass(frozen=True)
class Sweep:
    configs: Composer
    command: Command
    plan: Plan
    folder: Path
    is_resumed: bool

    @classmethod
    def plan_for(cls, configs: Composer, command: Command, is_resumed: bool = False) -> "Sweep":
        if command.value("hydra.run.dir"):
            raise UsageError("hydra.run.dir is for one run. Name a sweep's folder with hydra.sweep.dir.")
        plan = plan_sweep(configs, command, is_resumed)
        record.refuse_foreign_folder(plan.folder)
        return cls(configs, command, plan, plan.folder, is_resumed)

    @property
    def jobs(self) -> Jobs:
        sweeps_by_default = self.plan.master.hydra.mode == RunMode.MULTIRUN
        plan = self.plan
        return Jobs(self.folder, self.command, plan.swept_keys, list(sys.path), sweeps_by_default, plan.old_defaults)

    @property
    def overrides(self) -> list[str]:
        ours = [override("hydra.sweep.dir", self.folder), "hydra.mode=MULTIRUN"]
        return [*self.command.overrides, *ours]

    def train(self) -> None:
        overrides = self.overrides
        if self.plan.is_search:
            if (remainder := continue_study(self.plan, self.is_resumed)) is None:
                return
            overrides += remainder
        else:
            log.info("%d trials, in %s", len(self.plan.examples), self.folder)
        self.configs.hydra.multirun(self.configs.config_name, self.jobs.train, overrides)

    def conclude(self, changed: Sequence[str] = ()) -> int:
        """`changed` has the keys in which the meta-tests follow this command, and not their trials."""
        cells = self._cells()
        _refuse_mixed_data(cells)
        untested = [run for run in _winning_runs(cells) if run.results["test"] is None]
        if self.plan.master.stage == "train":
            untested = []
        elif untested:
            self._test(untested, changed)

        cells = self._cells()
        write_summary_csv(cells, self.folder / "summary.csv")
        write_report([self.folder], self.folder / "report.html")
        if tracked := [run for run in untested if uses_wandb(run.folder.read_config())]:
            in_child(partial(_log_table, tracked[0], summary_rows(cells)))
        log.info("")
        rich.print(summary_table(cells))
        if any(len({len(setting.runs) for setting in cell.settings}) > 1 for cell in cells):
            log.warning("Some settings have fewer seeds than their rivals, and may win or lose by luck.")
        _show_rerun_commands(cells)
        log.info("\nSweep folder: %s\nReport: %s", self.folder, self.folder / "report.html")
        tests_ran = all(Run.read(run.folder).results["test"] for run in untested)
        return 0 if _winning_runs(cells) and tests_ran else 1

    def _cells(self) -> list[Cell]:
        runs, omissions = collect_runs([self.folder])
        for omission in omissions:
            log.warning("%s: %s", omission.path, omission.reason)
        return group_into_cells(runs)

    def _test(self, runs: list[Run], changed: Sequence[str]) -> None:
        """Through the same launcher as the trials, so that nothing heavy runs on a cluster's login node."""
        master = self.configs.compose(self.overrides, RunMode.MULTIRUN)
        context = HydraContext(self.configs.hydra.config_loader, Callbacks(master))
        task = partial(self.jobs.test, [run.folder for run in runs], changed)
        launcher = Plugins.instance().instantiate_launcher(context, task, master)
        for job in launcher.launch([self.plan.examples[0]] * len(runs), initial_job_idx=0):
            _ = job.return_value  # raises what the job raised


def _winning_runs(cells: list[Cell]) -> list[Run]:
    return [run for cell in cells if cell.winner for run in cell.winner.runs]


def _refuse_mixed_data(cells: list[Cell]) -> None:
    """Files can change while a sweep runs. Generated tasks have no classes, and differ only by rounding."""
    for cell in cells:
        scored = [run for setting in cell.settings for run in setting.runs if run.val_score is not None]
        folders = list({run.results["val"]["episodes"]: run.folder for run in scored}.values())
        if len(folders) > 1 and folders[0].splits_file.exists() and any(folders[0].read_splits().values()):
            raise UsageError(
                f"The data changed during the sweep: {folders[0].path} and {folders[1].path} were validated on "
                "different episodes, so no winner is chosen. Remove the trials that saw the old data, and resume."
            )


def _show_rerun_commands(cells: list[Cell]) -> None:
    winners = [cell.winner.runs for cell in cells if cell.winner]
    log.info("To rerun a winner:" if winners else "No setting finished with all its seeds, so none was meta-tested.")
    for runs in winners:
        seeds = f"  # seeds {', '.join(str(run.config['seed']) for run in runs)}" if len(runs) > 1 else ""
        log.info("  %s%s", runs[0].folder.read_results()["command"], seeds)


def _log_table(run: Run, rows: list[dict]) -> None:
    """A winner's W&B run carries the sweep's table, which keeps it to one W&B run for each trial."""
    from meta_exp.jobs.tracking import Tracker

    tracker = Tracker(run.folder.read_config(), run.folder, run.results["metric"])
    tracker.log_outcome(run.folder.read_results(), len(run.folder.read_metrics()), sweep_table=rows)
    tracker.finish()


@contextmanager
def _running(folder: Path) -> Iterator[None]:
    """One process at a time runs a sweep folder, and SIGTERM stops it as Ctrl-C does."""
    with locked(folder):
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            yield
        except KeyboardInterrupt:
            log.info("To continue: meta-train %s", shell_override("resume", folder))
            raise
        finally:
            signal.signal(signal.SIGTERM, previous)
