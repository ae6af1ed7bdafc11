"""A whole sweep, from its checks to its report."""

import logging
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from meta_exp.base.errors import UsageError
from meta_exp.base.logs import print_table
from meta_exp.config.command import Command, override
from meta_exp.config.compose import Composer, composer, parse_overrides
from meta_exp.config.keys import INCIDENTAL, ON_RESUME, changeable, uses_wandb
from meta_exp.config.paths import for_shell
from meta_exp.evaluation.selection import Cell, Run, group_into_cells
from meta_exp.report.collect import collect_runs
from meta_exp.report.commands import rerun_command
from meta_exp.report.summary import summary_rows, summary_table
from meta_exp.report.sweep_files import write_sweep_files
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.lock import locked
from meta_exp.sweeps import record
from meta_exp.sweeps.evaluations import plan_evaluations
from meta_exp.sweeps.extension import check_extension, extend, unfinished_extensions
from meta_exp.sweeps.halving import halve
from meta_exp.sweeps.isolation import in_child
from meta_exp.sweeps.plan import Plan, is_grid, plan_sweep
from meta_exp.sweeps.search import continue_study
from meta_exp.sweeps.trials import Trial
from meta_exp.sweeps.workers import Worker, needs_running, run_trial

log = logging.getLogger(__name__)
# Any other key would turn the sweep's trials into different ones.
MAY_CHANGE_ON_RESUME = ("steps", "hydra", "launcher", *changeable(ON_RESUME, INCIDENTAL))


def run_sweep(configs: Composer, command: Command) -> int:
    """Returns the exit code."""
    sweep = Sweep.plan_for(configs, command)
    with _running(sweep.folder):
        record.add_command(sweep.folder, command)
        sweep.run_trials()
        return sweep.conclude()


def resume_sweep(folder: Path, given: Command) -> int:
    """Run each of the sweep's commands again, which finishes what they have left. Then extend it, if that is asked."""
    changes = [each for each in parse_overrides(given.overrides) if each.key_or_group != "resume"]
    changed = [change.key_or_group.replace("/", ".").split(".")[0] for change in changes]
    for change, key in zip(changes, changed, strict=True):
        if key not in MAY_CHANGE_ON_RESUME:
            raise UsageError(
                f"{change.input_line}: resuming a sweep can change only {', '.join(MAY_CHANGE_ON_RESUME)}. "
                f"To add trials, run a new sweep with hydra.sweep.dir={folder}."
            )
    if (target := given.value("hydra.sweep.dir")) and Path(target).expanduser().resolve() != folder:
        raise UsageError("resume continues a sweep in place. Leave hydra.sweep.dir out.")
    steps = check_extension(folder, given.value("steps")) if "steps" in changed else None
    extra = [str(change.input_line) for change in changes if change.key_or_group != "steps"]
    extra.append(override("hydra.sweep.dir", folder))
    replaced_groups = tuple(f"{change.key_or_group}." for change in changes)
    moved_configs = given.config_dir and str(Path(given.config_dir).resolve())
    # Tests come last, because they may be of this sweep's own winners.
    commands = sorted(record.read_commands(folder), key=lambda entry: entry[0].names("checkpoint"))
    last_to_train, code = sum(not command.names("checkpoint") for command, _ in commands), 0
    with _running(folder, [str(change.input_line) for change in changes]):
        for number, (command, cwd) in enumerate(commands, 1):
            command = replace(command, config_dir=moved_configs or command.config_dir)
            with chdir(cwd if cwd.is_dir() else "."), composer(command.config_name, command.config_dir) as configs:
                sys.path.append(str(Path.cwd()))
                kept = [word for word in command.overrides if not word.startswith(replaced_groups)]
                sweep = Sweep.plan_for(configs, replace(command, overrides=[*kept, *extra]), is_resumed=True)
                sweep.run_trials()
                if steps and number == last_to_train:
                    extend(folder, steps)
                if number in (last_to_train, len(commands)):  # A winner is chosen only when every trial has run.
                    code |= sweep.conclude([key for key in changed if key != "steps"])
    return code


@dataclass(frozen=True)
class Sweep:
    configs: Composer
    command: Command
    plan: Plan
    is_resumed: bool

    @classmethod
    def plan_for(cls, configs: Composer, command: Command, is_resumed: bool = False) -> "Sweep":
        if command.value("hydra.run.dir"):
            raise UsageError("hydra.run.dir is for one run. Name a sweep's folder with hydra.sweep.dir.")
        is_evaluation = command.names("checkpoint")
        plan = plan_evaluations(configs, command) if is_evaluation else plan_sweep(configs, command, is_resumed)
        record.refuse_foreign_folder(plan.folder)
        return cls(configs, command, plan, is_resumed)

    @property
    def folder(self) -> Path:
        return self.plan.folder

    @property
    def is_evaluation(self) -> bool:
        return self.command.names("checkpoint")

    @property
    def fixed_overrides(self) -> list[str]:
        return [override("hydra.sweep.dir", self.folder), "hydra.mode=MULTIRUN"]

    @cached_property
    def master(self) -> DictConfig:
        """The sweep's own config, with the folder's name resolved once, because that name may contain the time."""
        given = self.plan.master.hydra.overrides
        return self.configs.compose([*given.task, *given.hydra, *self.fixed_overrides], RunMode.MULTIRUN)

    def run_trials(self) -> None:
        plan = self.plan
        if not is_grid(plan.master):  # The sweeper decides on each trial when its turn comes.
            if (remainder := continue_study(plan, self.is_resumed) if plan.is_search else []) is not None:
                overrides = [*self.command.overrides, *self.fixed_overrides, *remainder]
                self.configs.hydra.multirun(
                    self.configs.config_name, partial(Worker().run_suggested, plan.maker), overrides
                )
            return
        log.info("%d %s, in %s", len(plan.trials), "tests" if self.is_evaluation else "trials", self.folder)
        OmegaConf.save(self.master, self.folder / "multirun.yaml")
        callbacks = Callbacks(self.master)
        callbacks.on_multirun_start(config=self.master, config_name=self.configs.config_name)
        self._launch(list(filter(needs_running, halve(plan.trials, self._launch))))
        callbacks.on_multirun_end(config=self.master, config_name=self.configs.config_name)

    def conclude(self, changed: Sequence[str] = ()) -> int:
        """Meta-test the winners, write the report, and return the exit code.

        For the keys in `changed`, such as `device`, use this command's value instead of a trial's stored one.
        """
        if self.is_evaluation:
            tests = self.plan.trials
        else:
            self._launch([self._again(trial.folder, changed, "train") for trial in unfinished_extensions(self.folder)])
            tests = self._finish_winners(changed)
        cells = self._cells()
        report = write_sweep_files(self.folder, cells)
        tested = {run.folder for cell in cells for each in cell.settings for run in each.runs if run.results.test}
        if tracked := [trial.folder for trial in tests if trial.folder in tested and uses_wandb(trial.config)]:
            in_child(partial(_log_table, Run.read(tracked[0]), summary_rows(cells)))
        log.info("")
        print_table(summary_table(cells))
        if any(len({len(setting.runs) for setting in cell.settings}) > 1 for cell in cells):
            log.warning("Some settings have fewer seeds than their rivals, and may win or lose by luck.")
        if not self.is_evaluation:
            _show_rerun_commands(cells)
        log.info("\nSweep folder: %s\nReport: %s", self.folder, report)
        has_results = self.is_evaluation or _winning_runs(cells)
        return 0 if has_results and all(map(_is_tested, tests)) else 1

    def _finish_winners(self, changed: Sequence[str]) -> list[Trial]:
        """Meta-test the winners and draw their figures. Returns the meta-tests that were due."""
        cells = self._cells()
        _refuse_mixed_data(cells)
        untested = [run.folder for run in _winning_runs(cells) if run.results.test is None]
        stage = "all" if self.plan.tests_winners else "train"
        winners = [replace(self._again(folder, changed, stage), is_winner=True) for folder in untested]
        if self.plan.tests_winners:
            self._launch(winners)
            return winners
        self._launch(
            [each for each in winners if each.config["figures"] != "none" and not each.folder.figures.exists()]
        )
        return []

    def _again(self, folder: RunFolder, changed: Sequence[str], stage: str) -> Trial:
        """A trial of the folder, whichever command made it."""
        config, example = folder.read_config(), self.plan.trials[0]
        now = {key: example.config[key] for key in changed if key in example.config}
        if "logger" in now and uses_wandb(now):
            own = config["logger"] if uses_wandb(config) else {}
            now["logger"] = now["logger"] | {key: own.get(key) for key in ("name", "group")}
        command = folder.read_results().command
        return Trial(folder.path.name, config | now | {"stage": stage}, folder, command, example.overrides)

    def _cells(self) -> list[Cell]:
        runs, omissions = collect_runs([self.folder])
        for omission in omissions:
            log.warning("%s: %s", omission.path, omission.reason)
        return group_into_cells(runs)

    def _launch(self, trials: list[Trial]) -> None:
        """All the work goes through the launcher, so that nothing heavy runs on a cluster's login node."""
        hydra = self.master.hydra
        if hydra.launcher._target_.endswith(".BasicLauncher") and not (
            hydra.callbacks or hydra.job.env_set or hydra.job.chdir
        ):
            for trial in trials:  # Hydra's own loop would add nothing but composing each config a second time.
                run_trial(trial)
            return
        context = HydraContext(self.configs.hydra.config_loader, Callbacks(self.master))
        size = self.master.hydra.sweeper.get("max_batch_size") or len(trials) or 1
        for batch in (trials[first : first + size] for first in range(0, len(trials), size)):
            launcher = Plugins.instance().instantiate_launcher(
                context, partial(Worker().run_listed, batch), self.master
            )
            for job in launcher.launch([trial.overrides for trial in batch], initial_job_idx=0):
                _ = job.return_value  # raises what the job raised


def _is_tested(trial: Trial) -> bool:
    with suppress(UsageError):  # The table has named a damaged trial.
        return bool((results := trial.folder.find_results()) and results.test)
    return False


def _winning_runs(cells: list[Cell]) -> list[Run]:
    return [run for cell in cells if cell.winner for run in cell.winner.runs]


def _refuse_mixed_data(cells: list[Cell]) -> None:
    """Files can change while a sweep runs. Generated tasks have no classes, and differ only by rounding."""
    for cell in cells:
        scored = [run for setting in cell.settings for run in setting.runs if run.val_score is not None]
        folders = list({run.results.val.episodes: run.folder for run in scored if run.results.val}.values())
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
        log.info("  %s%s", rerun_command(runs[0]), seeds)


def _log_table(run: Run, rows: list[dict]) -> None:
    """Log the sweep's table to a winner's W&B run, so that the sweep needs no W&B run of its own."""
    from meta_exp.jobs.tracking import log_sweep_table

    log_sweep_table(run.folder, rows)


@contextmanager
def _running(folder: Path, changes: Sequence[str] = ()) -> Iterator[None]:
    """One process at a time runs a sweep folder, and SIGTERM stops it as Ctrl-C does.

    The `changes` of a resume aren't recorded, so the command that continues it has to repeat them.
    """
    with locked(folder):
        log.info("To watch it live: meta-report %s --serve", for_shell(str(folder)))
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            yield
        except KeyboardInterrupt:
            log.info("To continue: %s", Command([override("resume", folder), *changes]))
            raise
        finally:
            signal.signal(signal.SIGTERM, previous)
