"""Finding the runs and sweeps under some paths, and setting aside the runs that can't be used."""

import json
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from meta_exp.base.errors import UsageError
from meta_exp.config.implied import with_implied_values
from meta_exp.config.keys import Config, Settings, flatten
from meta_exp.evaluation.selection import Run, cell_values, remembered
from meta_exp.report.caveats import Loss, mark_losses, with_findings
from meta_exp.report.wording import natural_order
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.lock import is_running
from meta_exp.runs.results import Results
from meta_exp.runs.seeds import seed_values
from meta_exp.runs.sweep_state import SweepState, TrialState, read_sweep_state

RUN_FILES = {"config.yaml", "results.json", "metrics.jsonl"}
SWEEP_FILE = "sweep.json"
KEYS_IN_RESULTS = ("choices.dataset", "choices.algorithm", "n_way", "k_shot")
UNREADABLE = (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError, yaml.YAMLError)


@dataclass(frozen=True)
class Omission:
    """Something that the report leaves out, and why."""

    path: Path
    reason: str


class Found(NamedTuple):
    """The folder of a run or a sweep. Whenever anything changes that a report shows of it, so does this."""

    path: str
    is_running: bool
    stamps: tuple[tuple[str, Hashable], ...]

    def has(self, name: str) -> bool:
        return name in dict(self.stamps)


class Collected(NamedTuple):
    runs: list[Run]  # one for each setting and seed
    omissions: list[Omission]
    sweeps: list[SweepState]


def collect_runs(paths: Sequence[Path]) -> tuple[list[Run], list[Omission]]:
    """The usable runs as they are stored, whatever a sweep has planned. It raises `UsageError` if there is none."""
    runs, omissions, _ = Reader().read([each for each in find_folders(paths) if not each.has(SWEEP_FILE)])
    if not runs:
        raise nothing_found(paths, omissions)
    return runs, omissions


def nothing_found(paths: Sequence[Path], omissions: Sequence[Omission]) -> UsageError:
    return UsageError(
        f"No readable run under {', '.join(map(str, paths))}. "
        "Name folders that meta-train wrote, or one above them, such as outputs."
        + "".join(f"\n{omission.path}: {omission.reason}" for omission in omissions)
    )


def stamp(file: Path | str) -> tuple[int, ...]:
    """It changes whenever the file does, so the live dashboard's caches take it as a key."""
    try:
        status = os.stat(file)  # noqa: PTH116, as making a Path takes longer than the call
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_dev


def _identity(folder: str) -> object:
    """It is the same through any link. Only where a file system has no inodes are the links followed, which is slow."""
    inode, *_, device = stamp(folder) or (0, 0)
    return (device, inode) if inode else os.path.realpath(folder)


def find_folders(paths: Sequence[Path]) -> list[Found]:
    for path in paths:
        if not path.is_dir():
            problem = "is a file" if path.exists() else "doesn't exist"
            raise UsageError(f"{path} {problem}. Name the folder of a run or a sweep.")
    found, seen = [], set()
    for parent, children, files in (each for path in paths for each in os.walk(path, followlinks=True)):
        if (real := _identity(parent)) in seen:
            children.clear()
            continue
        seen.add(real)
        # Hydra and W&B each keep a config.yaml of their own.
        skipped = {"wandb"}
        if watched := sorted({*RUN_FILES, SWEEP_FILE}.intersection(files)):
            running = is_running(Path(parent))  # asked first, or a run that ends meanwhile would seem interrupted
            stamps = tuple((name, stamp(f"{parent}/{name}")) for name in (*watched, "figures"))
            found.append(Found(parent, running, stamps))
            skipped |= {"checkpoints", "figures"}
        children[:] = sorted((c for c in children if c not in skipped and c[0] != "."), key=natural_order)
    return found


class Reader:
    """Reads runs, and reads one again only when its folder has changed."""

    def __init__(self) -> None:
        self._stored: dict[Found, Run | Loss] = {}
        self._states: dict[tuple[Found, ...], SweepState] = {}  # by the folders of a sweep and of its trials
        self._planned: dict[RunFolder, tuple[Config, Run]] = {}

    def read(self, folders: Sequence[Found]) -> Collected:
        """A trial that a sweep has yet to start is a run with the status `waiting`, and without files."""
        # A run that has no results yet is writing its first files.
        started = [each for each in folders if each.has("results.json") or not each.is_running]
        self._stored = {f: self._stored.get(f) or _read(f) for f in started if not f.has(SWEEP_FILE)}
        by_folder = {each.folder: each for each in self._stored.values()}
        sweeps, omissions = self._read_sweeps(folders, by_folder)
        for sweep in sweeps:
            for trial in sweep.trials:
                if trial.folder and (entry := self._of_trial(trial, by_folder.get(trial.folder), sweep.is_running)):
                    by_folder[trial.folder] = entry
        losses = [each for each in by_folder.values() if isinstance(each, Loss)]
        runs, repeats = _one_run_per_seed([each for each in by_folder.values() if isinstance(each, Run)])
        omissions += [Omission(loss.folder.path, loss.reason) for loss in losses]
        return Collected(mark_losses(runs, losses), omissions + repeats, sweeps)

    def _read_sweeps(
        self, folders: Sequence[Found], by_folder: dict[RunFolder, Run | Loss]
    ) -> tuple[list[SweepState], list[Omission]]:
        parts = {each.path: [each] for each in folders if each.has(SWEEP_FILE)}
        for each in folders:
            parts.get(each.path.rpartition(os.sep)[0], []).append(each)
        earlier, self._states, omissions = self._states, {}, []
        for path, key in ((Path(path), tuple(found)) for path, found in parts.items()):
            try:
                self._states[key] = earlier.get(key) or read_sweep_state(path, _answering_from(by_folder))
            except (UsageError, OSError) as error:
                omissions.append(Omission(path, f"Trials that haven't started may be missing: {error}"))
        return list(self._states.values()), omissions

    def _of_trial(self, trial: TrialState, stored: Run | Loss | None, sweep_is_running: bool) -> Run | Loss | None:
        """What the sweep's plan adds to the trial's folder, if anything."""
        assert trial.folder
        if isinstance(stored, Run):
            is_queued = sweep_is_running and stored.results.status in ("interrupted", "paused")
            return _with_status([stored], "waiting") if is_queued else None
        planned = trial.config and self._as_planned(trial.folder, trial.config)
        cell = planned.cell_values if planned else {}
        if stored:
            return stored._replace(cell=cell or stored.cell)
        if trial.phase == "missing":
            return Loss(trial.folder, "missing", "This trial had started, and is gone. A resume runs it again.", cell)
        return _with_status([planned], "running" if trial.phase == "running" else "waiting") if planned else None

    def _as_planned(self, folder: RunFolder, config: Config) -> Run:
        if folder not in self._planned or self._planned[folder][0] != config:
            self._planned[folder] = config, Run.of(folder, with_implied_values(config), Results())
        return self._planned[folder][1]


def _answering_from(by_folder: dict[RunFolder, Run | Loss]) -> Callable[[RunFolder], tuple[Config, Results]]:
    def read(folder: RunFolder) -> tuple[Config, Results]:
        entry = by_folder.get(folder) or Run.read(folder)  # It may have started a moment ago.
        if isinstance(entry, Loss):
            raise UsageError(entry.reason)
        return entry.config, entry.results

    return read


@remembered
def _with_status(runs: Sequence[Run], status: str) -> Run:
    return runs[0].with_results(status=status)


def _read(found: Found) -> Run | Loss:
    folder, config = RunFolder(Path(found.path)), None
    try:
        config = _checked(folder.read_config())
        run = Run.of(folder, config, folder.read_results())
    except UNREADABLE as error:
        file = folder.results_file if config else folder.config_file
        return Loss(folder, "damaged", f"Skipped: {_explain(file, error)}", _cell_of_damaged(folder, config))
    if found.is_running and run.results.status == "interrupted":
        return run.with_results(status="testing" if run.is_trained and run.config["stage"] != "train" else "running")
    return run


def _checked(config: Config) -> Config:
    """A file that was cut short or edited may still be YAML. Only keys from a newer meta_exp are let through."""
    flat = flatten(config)
    json.dumps([flat["choices.dataset"], flat["choices.algorithm"], flat])
    try:
        Settings.model_validate(config)
    except ValidationError as error:
        for fault in (each for each in error.errors() if each["type"] != "extra_forbidden"):
            key = str(fault["loc"][0])
            raise KeyError(key) if key not in config else ValueError(f"{key}: {fault['msg']}") from None
    return config


def _explain(file: Path, error: Exception) -> str:
    if isinstance(error, UsageError):
        return str(error)
    if isinstance(error, OSError):
        return f"{file.name} can't be read ({error.strerror})."
    if isinstance(error, KeyError):
        return f"{file.name} lacks {error}."
    return f"{file.name} is damaged ({str(error).splitlines()[0]})."


def _cell_of_damaged(folder: RunFolder, config: Config | None) -> dict[str, Any]:
    """The keys of the run's cell from its config, or else the few that its results repeat, or else nothing."""
    if config:
        return cell_values(flatten(config))
    try:
        results = json.loads(folder.results_file.read_bytes())
        return {key: results[key.removeprefix("choices.")] for key in KEYS_IN_RESULTS}
    except UNREADABLE:
        return {}


def _one_run_per_seed(runs: Sequence[Run]) -> tuple[list[Run], list[Omission]]:
    """A repeat of a setting with the same seed is no new sample: it would shrink the spread over seeds."""
    groups: dict[tuple[str, ...], list[Run]] = {}
    for run in runs:
        groups.setdefault(_sample([run]), []).append(run)
    kept_runs, repeats = [], []
    for group in groups.values():
        kept, *others = sorted(group, key=_completeness, reverse=True) if len(group) > 1 else group
        for other in others:
            if _tests_the_best_of(kept, other) and kept.results.test in (None, other.results.test):
                kept = _with_test([kept, other])
                continue
            if other.is_evaluation and other.val_score is not None and not other.results.test:
                continue  # This rival of other tests only validated the setting again, and lost.
            cause = f" ({other.results.error})" if other.results.error else ""
            reason = (
                f"Skipped: this {other.results.status} run{cause} has the setting and seed of "
                f"{kept.folder.path}, which is shown."
            )
            repeats.append(Omission(other.folder.path, reason))
        kept_runs.append(kept)
    return kept_runs, repeats


@remembered
def _sample(runs: Sequence[Run]) -> tuple[str, ...]:
    return runs[0].cell_key, runs[0].setting_key, json.dumps(seed_values(runs[0].config))


@remembered
def _with_test(runs: Sequence[Run]) -> Run:
    """The second run's score brings along all that it found."""
    run, tested = runs[0], runs[1].results
    transductive = run.results.transductive if tested.transductive is None else tested.transductive
    baseline = tested.baseline or run.results.baseline
    return with_findings(run, tested.findings, test=tested.test, baseline=baseline, transductive=transductive)


def _completeness(run: Run) -> tuple[bool, bool, bool, bool, tuple[int, ...]]:
    return (
        run.is_trained,
        run.results.status == "running",
        not run.is_evaluation,
        run.results.test is not None,
        stamp(run.folder.results_file)[2:3],  # when it was written
    )


def _tests_the_best_of(trained: Run, other: Run) -> bool:
    """Judged by the end of the checkpoint's path, which survives moving the folders."""
    tested, best = Path(str(other.config.get("checkpoint"))), trained.folder.best_checkpoint.absolute()
    is_the_best = tested.parts[-3:] == best.parts[-3:] or tested.name == best.parts[-3]
    return other.is_evaluation and other.results.test is not None and is_the_best
