"""Planning a sweep of meta-tests, `-m stage=test checkpoint=A,B`. Each is reported, and none is selected."""

import hashlib
import json
import logging
from dataclasses import replace
from functools import cache
from pathlib import Path

from hydra.types import RunMode

from meta_exp.base.errors import UsageError
from meta_exp.config.command import Command
from meta_exp.config.compose import Composer, parse_overrides
from meta_exp.config.keys import Config
from meta_exp.config.paths import in_quotes
from meta_exp.config.settings import check_settings, check_wandb_names
from meta_exp.evaluation.selection import group_into_cells, trial_hash
from meta_exp.jobs.stored import StoredTest
from meta_exp.report.collect import collect_runs
from meta_exp.report.wording import UNFINISHED
from meta_exp.runs.folder import RunFolder
from meta_exp.sweeps.grid import assignments, expand_grid
from meta_exp.sweeps.plan import Plan, check_before_launch, is_grid, sweep_folder
from meta_exp.sweeps.trials import TrialMaker

log = logging.getLogger(__name__)
LAUNCH_KEYS = ("launcher", "sweeper", "experiment")  # Of the experiments, only those that name a launcher will do.


def plan_evaluations(configs: Composer, command: Command) -> Plan:
    overrides = parse_overrides(command.overrides)
    of_launch = [str(o.input_line) for o in overrides if o.is_hydra_override() or o.key_or_group in LAUNCH_KEYS]
    master = configs.compose(of_launch, RunMode.MULTIRUN)
    if not is_grid(master):
        raise UsageError("A search over meta-tests would select on the test split. Give each key a list of values.")
    if command.value("experiment") not in (None, "joblib", "slurm"):
        raise UsageError("experiment: a test keeps the settings that each checkpoint was trained with. Leave it out.")
    words = [str(o.input_line) for o in overrides if o.input_line not in of_launch and o.key_or_group != "checkpoint"]
    checkpoints = checkpoints_named(command)
    words.append(f"checkpoint={','.join(map(in_quotes, checkpoints))}")

    @cache
    def stored(checkpoint: str | None) -> StoredTest:
        return StoredTest.load(Path(str(checkpoint)), command)

    def stored_for(point: list[str]) -> StoredTest:
        return stored(Command(point).value("checkpoint"))

    grid = expand_grid(configs, words, lambda choices: stored_for(choices).on_data(choices))
    root = next((each for each in checkpoints[0].parents if all(each in path.parents for path in checkpoints)), None)
    maker = TrialMaker(sweep_folder(master), command, grid.swept_keys, checkpoints_root=root)
    trials = {}
    for point in grid.points:
        test = stored_for(point)
        config = test.config_for(point)
        check_wandb_names(check_settings(config))
        rerun = replace(command, overrides=point, config_dir=test.config_dir)
        trial = maker.make(config, point, rerun, key := _key(config))
        if key in trials:
            raise UsageError("Two tests of this sweep would be the same. Give each value once.")
        trials[key] = replace(trial, overrides=list(master.hydra.overrides.task))
    check_before_launch(master, [trial.config for trial in trials.values()], earlier=[])
    return Plan(master, maker, list(trials.values()), tests_winners=False)


def checkpoints_named(command: Command) -> list[Path]:
    """The command's checkpoints and runs. A sweep's folder stands for the runs of its winners."""
    given = [each for each in parse_overrides(command.overrides) if each.key_or_group == "checkpoint"][-1]
    paths = [Path(str(Command([word]).value("checkpoint"))).expanduser().resolve() for word in assignments(given)]
    return list(dict.fromkeys(each for path in paths for each in (_winners(path) if is_sweep(path) else [path])))


def is_sweep(path: Path) -> bool:
    return (path / "sweep.json").exists()


def _winners(sweep: Path) -> list[Path]:
    runs, _ = collect_runs([sweep])
    winners = [run.folder.path for cell in group_into_cells(runs) if cell.winner for run in cell.winner.runs]
    if not winners:
        raise UsageError(f"checkpoint: no setting of {sweep} has finished training, so it has no winner. Name a run.")
    if any(run.results.status in UNFINISHED for run in runs):
        log.warning("%s has unfinished trials, so its winners may still change.", sweep)
    return winners


def _key(config: Config) -> str:
    """The key includes the checkpoint's contents, so that a run is tested again after further training."""
    return hashlib.sha256(json.dumps([trial_hash(config), _digest(config["checkpoint"])]).encode()).hexdigest()[:10]


def _digest(checkpoint: str) -> str:
    path = Path(checkpoint)
    with (RunFolder(path).best_checkpoint if path.is_dir() else path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
