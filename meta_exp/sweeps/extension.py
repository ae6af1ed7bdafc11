"""Giving the trials of a sweep more meta-steps.

An extended trial keeps its folder, whose name holds a hash of its first config. `extended_from` in its results.json
has the `steps` of that config, and tells the sweep's commands to leave the new length as it is.
"""

from pathlib import Path

from meta_exp.base.errors import UsageError
from meta_exp.evaluation.selection import Run, trial_hash
from meta_exp.runs.lock import is_running
from meta_exp.sweeps.trials import stored_runs

MAX_STEPS = 10**9


def check_extension(sweep: Path, text: str | None) -> int:
    """Returns the new number of meta-steps."""
    if not (text and text.isdecimal() and 0 < (steps := int(text)) <= MAX_STEPS):
        raise UsageError(f"steps={text}: give one whole number of meta-steps, up to {MAX_STEPS:,}.")
    if not (runs := stored_runs(sweep)):
        raise UsageError(f"steps: {sweep} holds no trained trial to extend. Resume it without steps.")
    if (longest := max(run.config["steps"] for run in runs)) > steps:
        raise UsageError(f"steps={steps}: a sweep can only be made longer, and a trial of this one has {longest}.")
    extended = [trial_hash(run.config | {"steps": steps}) for run in runs]
    if len(set(extended)) < len(extended):
        raise UsageError(
            f"steps={steps}: some trials of this sweep differ only in steps, and would become the same. "
            "Extend the ones that you want with resume=TRIAL steps=N."
        )
    for run in runs:
        if is_running(run.folder.path):
            raise UsageError(f"Another process is running in {run.folder.path}. Stop it, or wait for it.")
        if run.results.status == "finished" and not run.folder.last_checkpoint.exists():
            raise UsageError(
                f"{run.folder.last_checkpoint} is missing, so that trial can't train on. Restore it, or remove "
                "the trial's folder to train it again."
            )
    return steps


def extend(sweep: Path, steps: int) -> None:
    """Pruned and diverged trials stay as they are, but get the new length too, so a setting's seeds stay together."""
    for run in stored_runs(sweep):
        folder, results = run.folder, run.results
        if run.config["steps"] < steps:
            if results.status == "finished":  # Its test score belongs to the shorter run.
                results = results.changed(status="interrupted", error=None, test=None)
            first = run.config["steps"] if results.extended_from is None else results.extended_from
            folder.write_results(results.changed(extended_from=first))
            folder.write_config(folder.read_config() | {"steps": steps, "stage": "train"})


def unfinished_extensions(sweep: Path) -> list[Run]:
    return [run for run in stored_runs(sweep) if run.results.extended_from is not None and run.is_unfinished]
