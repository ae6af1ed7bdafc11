"""Finding the runs under some paths, and setting aside those that can't be used."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from meta_exp.base.errors import UsageError
from meta_exp.evaluation.selection import Run, cell_values, flatten, setting_values
from meta_exp.report.caveats import cell_of_damaged, mark_damage, with_findings
from meta_exp.report.wording import natural_order
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.lock import is_running
from meta_exp.runs.results import Results
from meta_exp.runs.seeds import seed_values


@dataclass(frozen=True)
class Omission:
    """Something that the report leaves out, and why."""

    path: Path
    reason: str


def collect_runs(paths: Sequence[Path]) -> tuple[list[Run], list[Omission]]:
    """As `read_runs`, but it raises `UsageError` if there is no run to report on."""
    runs, omissions = read_runs(paths)
    if not runs:
        raise UsageError(
            f"No readable run under {', '.join(map(str, paths))}. "
            "Name folders that meta-train wrote, or one above them, such as outputs."
            + "".join(f"\n{omission.path}: {omission.reason}" for omission in omissions)
        )
    return runs, omissions


def read_runs(paths: Sequence[Path]) -> tuple[list[Run], list[Omission]]:
    """The usable runs, one for each setting and seed. A run whose process is alive has the status `running`."""
    runs, omissions = [], []
    for folder in find_folders(paths):
        running = is_running(folder.path)  # asked first, or a run that ends meanwhile would seem interrupted
        if running and not folder.results_file.exists():
            continue  # it is writing its first files
        try:
            run = _read(folder)
        except UsageError as error:
            omissions.append(Omission(folder.path, f"Skipped: {error}"))
            continue
        if running and run.results.status == "interrupted":
            run = replace(run, results=run.results.changed(status="running"))
        runs.append(run)
    runs, repeats = _one_run_per_seed(runs)
    clues = {folder: cell_of_damaged(folder) for folder in (RunFolder(omission.path) for omission in omissions)}
    return [mark_damage(run, clues) for run in runs], omissions + repeats


def stamp(file: Path) -> tuple[int, ...]:
    """It changes whenever the file does, so the live dashboard's caches take it as a key."""
    try:
        status = file.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


def find_folders(paths: Sequence[Path]) -> Iterator[RunFolder]:
    for path in paths:
        if not path.is_dir():
            problem = "is a file" if path.exists() else "doesn't exist"
            raise UsageError(f"{path} {problem}. Name the folder of a run or a sweep.")
    seen = set()
    for path in paths:
        for parent, children, files in os.walk(path, followlinks=True):
            folder = RunFolder(Path(parent))
            if folder.path.resolve() in seen:
                children.clear()
                continue
            seen.add(folder.path.resolve())
            # Hydra and W&B each keep a config.yaml of their own.
            children[:] = sorted((c for c in children if c != "wandb" and c[0] != "."), key=natural_order)
            if {folder.config_file.name, folder.results_file.name, folder.metrics_file.name} & set(files):
                yield folder


def _read(folder: RunFolder) -> Run:
    file = folder.config_file
    try:
        config = flatten(nested := folder.read_config())
        json.dumps([cell_values(config), config["choices.dataset"], config["choices.algorithm"], config])
        file = folder.results_file
        return Run.of(folder, nested, folder.read_results())
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"{file.name} can't be read ({error.strerror}).") from error
    except KeyError as error:
        raise UsageError(f"{file.name} lacks {error}.") from error
    except (ValueError, TypeError, RecursionError, yaml.YAMLError) as error:
        raise UsageError(f"{file.name} is damaged ({str(error).splitlines()[0]}).") from error


def _one_run_per_seed(runs: Sequence[Run]) -> tuple[list[Run], list[Omission]]:
    """A repeat of a setting with the same seed is no new sample: it would shrink the spread over seeds."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        identity = [cell_values(run.config), setting_values(run.config), seed_values(run.config)]
        groups.setdefault(json.dumps(identity, sort_keys=True), []).append(run)
    kept_runs, repeats = [], []
    for group in groups.values():
        kept, *others = sorted(group, key=_completeness, reverse=True)
        for other in others:
            if _tests_the_best_of(kept, other) and kept.results.test in (None, other.results.test):
                kept = _with_test(kept, other.results)
                continue
            cause = f" ({other.results.error})" if other.results.error else ""
            reason = (
                f"Skipped: this {other.results.status} run{cause} has the setting and seed of "
                f"{kept.folder.path}, which is shown."
            )
            repeats.append(Omission(other.folder.path, reason))
        kept_runs.append(kept)
    return kept_runs, repeats


def _with_test(run: Run, tested: Results) -> Run:
    """The score brings along all that its own run found."""
    transductive = run.results.transductive if tested.transductive is None else tested.transductive
    baseline = tested.baseline or run.results.baseline
    return with_findings(run, tested.findings, test=tested.test, baseline=baseline, transductive=transductive)


def _completeness(run: Run) -> tuple[bool, bool, bool, bool, float]:
    return (
        run.results.status == "finished",
        run.results.status == "running",
        run.config.get("stage") != "test",
        run.results.test is not None,
        run.folder.results_file.stat().st_mtime,
    )


def _tests_the_best_of(trained: Run, other: Run) -> bool:
    """Judged by the end of the checkpoint's path, which survives moving the folders."""
    tested, best = Path(str(other.config.get("checkpoint"))), trained.folder.best_checkpoint.absolute()
    is_the_best = tested.parts[-3:] == best.parts[-3:] or tested.name == best.parts[-3]
    return other.is_evaluation and other.results.test is not None and is_the_best
