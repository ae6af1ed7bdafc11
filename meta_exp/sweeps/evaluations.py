"""Planning a sweep of meta-tests, `-m stage=test checkpoint=A,B`. Each is reported.

Only the method's own keys are selected: their values are rivals, of which meta-validation picks the one to test.
"""

import logging
from dataclasses import replace
from functools import cache
from os.path import commonpath
from pathlib import Path

from omegaconf import DictConfig

from meta_exp.base.errors import UsageError
from meta_exp.base.findings import Finding, Kind
from meta_exp.config.command import Command
from meta_exp.config.compose import Composer, parse_overrides
from meta_exp.config.keys import flatten
from meta_exp.config.paths import in_quotes
from meta_exp.evaluation.selection import group_into_cells
from meta_exp.jobs.stored import StoredTest
from meta_exp.report.collect import collect_runs
from meta_exp.runs.seeds import start_from
from meta_exp.runs.sweep_state import is_sweep
from meta_exp.sweeps.grid import assignments, expand_grid, is_grid
from meta_exp.sweeps.record import read_plans
from meta_exp.sweeps.trials import Trial, TrialMaker

log = logging.getLogger(__name__)


def is_of_launch(word: str) -> bool:
    """Whether an override is for the sweep itself, and not for its trials."""
    (parsed,) = parse_overrides([word])
    return parsed.is_hydra_override() or parsed.key_or_group in ("launcher", "sweeper")


def plan_evaluations(configs: Composer, master: DictConfig, maker: TrialMaker) -> list[Trial]:
    if not is_grid(master):
        raise UsageError("A search over meta-tests would select on the test split. Give each key a list of values.")
    command, checkpoints = maker.command, _checkpoints_named(maker.command)
    words = [word for word in command.overrides if not is_of_launch(word)]
    words.append(f"checkpoint={','.join(map(in_quotes, checkpoints))}")
    load = cache(lambda checkpoint: StoredTest.load(Path(checkpoint), command))
    grid = expand_grid(configs, words, lambda choices: load(Command(choices).value("checkpoint")).on_data(choices))
    root, trials = commonpath([path.parent for path in checkpoints]), []
    for point in grid.points:
        test = load(Command(point).value("checkpoint"))
        own = replace(maker, command=replace(command, config_dir=test.config_dir), swept_keys=grid.swept_keys)
        of = f"of {test.path.relative_to(root).as_posix()}" if len(checkpoints) > 1 else ""
        config = test.compose(point)[1]
        members = _ensemble_of(test, [load(str(path)) for path in checkpoints], config["ensemble"])
        if members[0].path != test.path:
            continue
        if others := [[str(each.path), each.config["provenance"]["tested"]] for each in members[1:]]:
            config["provenance"]["other_members"] = others
        swept = {each.key_or_group for each in parse_overrides(point)} & {*grid.swept_keys} - {*config["compare"]}
        if any(key.startswith("algorithm.") for key in swept):
            config["provenance"]["rival"] = "validate"
        findings = list(dict.fromkeys(finding for each in members for finding in checkpoints[each.path]))
        trial = replace(own.make(config, point, of), findings=findings)
        trials.append(replace(trial, command=str(command)) if others else trial)  # No single run makes an ensemble.
    return trials


def _ensemble_of(test: StoredTest, tests: list[StoredTest], size: int) -> list[StoredTest]:
    """The checkpoints of one setting are taken `size` at a time, in the order in which they were named."""
    if size <= 1:
        return [test]
    settings = [start_from(flatten(each.config), weights=None)["setting"] for each in (test, *tests)]
    alike = [each for each, setting in zip(tests, settings[1:], strict=True) if setting == settings[0]]
    n_different = len({each.config["provenance"]["tested"] for each in alike})
    if len(alike) % size or n_different < len(alike):
        raise UsageError(
            f"ensemble={size} needs a multiple of {size} different checkpoints of each setting. That of {test.path} "
            f"has {len(alike)}, of which {n_different} differ. Name seeds of one setting, or a run's best and last."
        )
    first = [each.path for each in alike].index(test.path) // size * size
    return alike[first : first + size]


def _checkpoints_named(command: Command) -> dict[Path, list[Finding]]:
    """The command's checkpoints and runs. A sweep's folder stands for the runs of its winners."""
    given = [each for each in parse_overrides(command.overrides) if each.key_or_group == "checkpoint"][-1]
    paths = [Path(str(Command([word]).value("checkpoint"))).expanduser().resolve() for word in assignments(given)]
    return {run: found for path in paths for run, found in (_winners(path) if is_sweep(path) else {path: []}).items()}


def _winners(sweep: Path) -> dict[Path, list[Finding]]:
    """What is wrong with a winner's selection goes along to its test."""
    runs, _ = collect_runs([sweep])
    is_waiting = any(
        not t.has_started for plan in read_plans(sweep) if not plan.studies for t in plan.trials if not t.is_test
    )
    findings = []
    if is_waiting or any(run.is_unfinished for run in runs):
        message = f"The sweep {sweep.name} had unfinished trials when its winners were tested, and those may change."
        findings.append(Finding(Kind.UNFINISHED_TRIALS.value, message))
        log.warning("%s", message)
    winners = {
        run.folder.path.resolve(): findings + [each for each in cell.findings if each.kind == Kind.UNEQUAL_SEEDS]
        for cell in group_into_cells(runs)
        for run in (cell.winner.runs if cell.winner else ())
    }
    if not winners:
        raise UsageError(f"checkpoint: no setting of {sweep} has finished training, so it has no winner. Name a run.")
    return winners
