"""Giving the trials of a sweep more meta-steps.

An extended trial keeps its folder, whose name holds a hash of its first config. `extended_from` in its results.json
has the `steps` of that config, and tells the sweep's commands to leave the new length as it is.
"""

from pathlib import Path

from meta_exp.base.errors import UsageError
from meta_exp.evaluation.selection import trial_hash
from meta_exp.runs.lock import is_running
from meta_exp.sweeps.earlier import EarlierTrial, read_trials

MAX_STEPS = 10**9


def check_extension(sweep: Path, text: str | None) -> int:
    """Returns the new number of meta-steps."""
    if not (text and text.isdecimal() and 0 < (steps := int(text)) <= MAX_STEPS):
        raise UsageError(f"steps={text}: give one whole number of meta-steps, up to {MAX_STEPS:,}.")
    if not (trials := _trained(sweep)):
        raise UsageError(f"steps: {sweep} holds no trained trial to extend. Resume it without steps.")
    if (longest := max(trial.folder.read_config()["steps"] for trial in trials)) > steps:
        raise UsageError(f"steps={steps}: a sweep can only be made longer, and a trial of this one has {longest}.")
    extended = [trial_hash(trial.config | {"steps": steps}) for trial in trials]
    if len(set(extended)) < len(extended):
        raise UsageError(
            f"steps={steps}: some trials of this sweep differ only in steps, and would become the same. "
            "Extend the ones that you want with resume=TRIAL steps=N."
        )
    for trial in trials:
        if is_running(trial.folder.path):
            raise UsageError(f"Another process is running in {trial.folder.path}. Stop it, or wait for it.")
        if trial.results.status == "finished" and not trial.folder.last_checkpoint.exists():
            raise UsageError(
                f"{trial.folder.last_checkpoint} is missing, so that trial can't train on. Restore it, or remove "
                "the trial's folder to train it again."
            )
    return steps


def extend(sweep: Path, steps: int) -> None:
    """Pruned and diverged trials stay as they are, but get the new length too, so a setting's seeds stay together."""
    for trial in _trained(sweep):
        folder, results = trial.folder, trial.results
        if (config := folder.read_config())["steps"] < steps:
            if results.status == "finished":  # Its test score belongs to the shorter run.
                results = results.changed(status="interrupted", error=None, test=None)
            folder.write_results(results.changed(extended_from=trial.config["steps"]))
            folder.write_config(config | {"steps": steps, "stage": "train"})


def unfinished_extensions(sweep: Path) -> list[EarlierTrial]:
    return [
        trial
        for trial in _trained(sweep)
        if trial.results.extended_from is not None and trial.results.status != "pruned" and not trial.results.has_ended
    ]


def _trained(sweep: Path) -> list[EarlierTrial]:
    trials = (trial for trial in read_trials(sweep) if trial.config["stage"] != "test")
    return sorted(trials, key=lambda trial: trial.folder.path)
