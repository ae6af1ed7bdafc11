"""The commands that start a sweep and resume one."""

import logging
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from meta_exp.base.errors import UsageError
from meta_exp.config.command import Command, override
from meta_exp.config.compose import Composer, parse_overrides
from meta_exp.config.keys import ALWAYS, INCIDENTAL, ON_RESUME, changeable
from meta_exp.config.paths import for_shell
from meta_exp.config.settings import check_settings, check_wandb_names
from meta_exp.jobs.stored import change_stored
from meta_exp.runs.lock import locked
from meta_exp.sweeps.checks import refuse_other_seeds
from meta_exp.sweeps.evaluations import is_of_launch
from meta_exp.sweeps.extension import check_extension, extend
from meta_exp.sweeps.plan import compose_master, entering, load_plans, make_plan
from meta_exp.sweeps.record import Plan, refuse_foreign_folder
from meta_exp.sweeps.search import Study
from meta_exp.sweeps.stale import is_stale
from meta_exp.sweeps.sweep import Sweep

log = logging.getLogger(__name__)
# Any other key would turn the sweep's trials into different ones.
MAY_CHANGE_ON_RESUME = ("steps", "hydra", "launcher", *changeable(ON_RESUME, INCIDENTAL))
OWNED_KEYS = {
    "hydra.run.dir": "That is for one run. Name a sweep's folder with hydra.sweep.dir.",
    "hydra.sweep.subdir": "It names each trial's folder itself, so leave the key out.",
    "hydra.sweeper.max_batch_size": "Limit the trials that run at once with parallel=N.",
    "hydra.sweeper.direction": "The metric says which direction is better, so leave the key out.",
}


def run_sweep(configs: Composer, command: Command, dry: bool) -> int:
    """Returns the exit code."""
    _refuse_owned_keys(command)
    master = compose_master(configs, command)
    refuse_foreign_folder(folder := Path(master.hydra.sweep.dir))
    earlier = load_plans(folder, command.config_dir)
    plan, studies = make_plan(configs, command, master, earlier)
    for trial in plan.trials:
        check_wandb_names(check_settings(trial.config))
    refuse_other_seeds(plan, earlier)
    sweep = Sweep(master, plan, studies, earlier).checked()
    if dry:
        return _preview(sweep)
    with _running(folder):
        sweep = sweep.adopting(plan)
        sweep.run_trials()
        return sweep.conclude()


def resume_sweep(folder: Path, given: Command, dry: bool) -> int:
    """Finish what each of the sweep's plans has left. Then extend it, if that is asked."""
    _refuse_owned_keys(given)
    changes = {each.key_or_group: str(each.input_line) for each in parse_overrides(given.overrides)}
    del changes["resume"]
    for key, word in changes.items():
        if key.replace("/", ".").partition(".")[0] not in MAY_CHANGE_ON_RESUME:
            raise UsageError(
                f"{word}: resuming a sweep can change only {', '.join(MAY_CHANGE_ON_RESUME)}. "
                f"To add trials, run a new sweep with hydra.sweep.dir={folder}."
            )
    if (target := given.value("hydra.sweep.dir")) and Path(target).expanduser().resolve() != folder:
        raise UsageError("resume continues a sweep in place. Leave hydra.sweep.dir out.")
    steps, code = check_extension(folder, given.value("steps")) if "steps" in changes else None, 0
    with nullcontext() if dry else _running(folder, list(changes.values())):
        changes.pop("steps", None)
        plans = load_plans(folder, given.config_dir)
        ordered = sorted(plans, key=lambda plan: plan.is_evaluation)  # A test may be of this sweep's own winners.
        last_to_train = sum(not plan.is_evaluation for plan in plans)
        for number, plan in enumerate(ordered, 1):
            with entering(plan, given.config_dir) as (configs, command):
                sweep, stored = _resumed(folder, configs, command, changes, plan, plans)
                if dry:
                    code |= _preview(sweep, steps)
                    continue
                sweep = sweep.adopting(stored)
                plans = sweep.plans
                sweep.run_trials()
                if steps and number == last_to_train:
                    extend(folder, steps)
                if number in (last_to_train, len(ordered)):  # A winner is chosen only when every trial has run.
                    code |= sweep.conclude()
    return code


def _preview(sweep: Sweep, steps: int | None = None) -> int:
    from meta_exp.commands.dry_run import preview_sweep  # It imports torch, which a login node needn't wait for.

    return preview_sweep(sweep, steps)


def _refuse_owned_keys(command: Command) -> None:
    for key, advice in OWNED_KEYS.items():
        if command.names(key):
            raise UsageError(f"A sweep doesn't read {key}. {advice}")


def _resumed(
    folder: Path, configs: Composer, command: Command, changes: dict[str, str], plan: Plan, plans: list[Plan]
) -> tuple[Sweep, Plan]:
    """The sweep, and the plan to store for it. The `changes` hold for this resume only, and aren't in that one."""
    of_trials = {key: word for key, word in changes.items() if not is_of_launch(word)}
    if plan.is_evaluation:
        unread = [key for key in of_trials if key == "stage" or key.partition(".")[0] not in changeable(ALWAYS)]
        if unread and all(each.is_evaluation for each in plans):
            raise UsageError(f"{changes[unread[0]]}: this sweep has only tests, which can't change that.")
        of_trials = {key: word for key, word in of_trials.items() if key not in unread}
    kept = [word for word in command.overrides if not word.startswith(tuple(f"{key}." for key in changes))]
    words = [*kept, *filter(is_of_launch, changes.values()), *of_trials.values(), override("hydra.sweep.dir", folder)]
    master = compose_master(configs, command := replace(command, overrides=words))
    stored, studies = plan, list[Study]()
    if plan.studies or any(is_stale(trial.config) or trial.findings for trial in plan.trials):
        spaces = {name: [[*space, *of_trials.values()] for space in seeds] for name, seeds in plan.studies.items()}
        plan, studies = make_plan(configs, command, master, plans, replace(plan, studies=spaces))
        unchanged = plan.changed(stored.trials[0].config, [*of_trials])
        stored = replace(unchanged, command=stored.command, cwd=stored.cwd, studies=stored.studies)
    elif of_trials:
        _, source = change_stored(plan.trials[0].config, [*of_trials.values()], ON_RESUME, command.config_dir)
        plan = plan.changed(source, [*of_trials])
    check_settings(plan.trials[0].config)
    return Sweep(master, plan, studies, plans, [*of_trials]).checked(), stored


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
