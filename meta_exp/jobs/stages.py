"""Where a run's starting weights come from: a first stage of its own, or the winner of an earlier sweep."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from meta_exp.base.errors import UsageError
from meta_exp.config.command import shell_override
from meta_exp.config.keys import Config, flatten
from meta_exp.config.stages import first_stage_of
from meta_exp.evaluation.selection import Run, describe, group_into_cells, trial_hash, varying_keys
from meta_exp.runs.folder import RunFolder, run_of_checkpoint
from meta_exp.runs.sweep_state import FIRST_STAGES, is_sweep, read_sweep_state


def needs_first_stage(config: Config, folder: RunFolder) -> bool:
    """Once a run has weights of its own, it reads no others."""
    has_weights = folder.best_checkpoint.exists() or folder.last_checkpoint.exists()
    return bool(config["pretrain"]) and config["stage"] != "test" and not has_weights


def first_stage_folder(config: Config, folder: RunFolder) -> RunFolder:
    """The trials of a sweep share a folder wherever their first stages are the same."""
    if not is_sweep(sweep := folder.path.parent):
        return RunFolder(folder.path / FIRST_STAGES)
    key = trial_hash(first_stage_of(config | {"engine": "auto"}))  # An engine changes only the rounding.
    name = f"{Path(config['pretrain']).name}-seed_{config['seed']}-{key}"
    return RunFolder(sweep / FIRST_STAGES / name)


@contextmanager
def in_first_stage(config: Config) -> Iterator[None]:
    """An error names keys such as `n_way`, which the user would otherwise take for the run's own."""
    try:
        yield
    except UsageError as error:
        advice = "Set the first stage's own keys as first_stage.KEY=VALUE."
        raise UsageError(f"pretrain={config['pretrain']}: {error} {advice}") from None


def seconds_behind(weights: Path, seconds_when_saved: float) -> float:
    """All the training of the run that made the weights, which may have gone on after its best validation."""
    with suppress(OSError, UsageError):  # A checkpoint may have been copied without its run.
        return max(seconds_when_saved, run_of_checkpoint(weights).read_results().train_seconds)
    return seconds_when_saved


def with_winner(config: Config) -> Config:
    """The config, in which `init_from=SWEEP` has become the run of that sweep's winner with the same seed."""
    if not config["init_from"] or not is_sweep(sweep := Path(config["init_from"])):
        return config
    if {"running", "waiting", "missing"} & read_sweep_state(sweep).counts.keys():
        raise UsageError(
            f"init_from: {sweep} has unfinished trials, so its winner may change. Wait for it, name one of its runs, "
            f"or finish it: meta-train {shell_override('resume', sweep)}"
        )
    runs = [Run.read(RunFolder(file.parent)) for file in sorted(sweep.glob("*/results.json"))]
    cells, own = group_into_cells([run for run in runs if not run.is_evaluation]), flatten(config)
    for key in varying_keys([cell.values for cell in cells]):  # A 5-shot run takes the 5-shot winner.
        if key != "choices.algorithm":
            cells = [cell for cell in cells if cell.values.get(key) == own.get(key)] or cells
    if len(cells) > 1:
        keys = varying_keys([cell.values for cell in cells])
        options = "; ".join(describe({key: cell.values.get(key) for key in keys}) for cell in cells)
        raise UsageError(f"init_from: {sweep} has a winner for each of: {options}. Name one of its runs.")
    if not cells or not (winner := cells[0].winner):
        raise UsageError(f"init_from: no setting of {sweep} has finished training, so it has no winner. Name a run.")
    matching = [run for run in winner.runs if run.config["seed"] == config["seed"]]
    if len(matching) != 1:
        seeds = ",".join(str(run.config["seed"]) for run in winner.runs)
        raise UsageError(
            f"init_from: the winner of {sweep} has seed={seeds}, and this run needs exactly one with "
            f"seed={config['seed']}. Add that seed to the sweep, or name one of its runs."
        )
    return config | {"init_from": str(matching[0].folder.path)}
