"""Results and curves as Polars data frames."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from meta_exp.base.errors import UsageError
from meta_exp.config.keys import flatten
from meta_exp.evaluation.selection import Run
from meta_exp.report import wording
from meta_exp.report.curves import lost_curves
from meta_exp.report.model import read_model
from meta_exp.report.rows import Row
from meta_exp.runs.results import Scores

log = logging.getLogger(__name__)
Folders = str | PathLike[str] | Iterable[str | PathLike[str]]
Fields = dict[str, Any]
LABELS: Fields = dict.fromkeys(("run", "problem", "method", "setting"), pl.String) | {"seed": pl.Int64}
# These columns have the same type even where no run has a value.
RESULTS = LABELS | {
    "error": pl.String,
    "transductive": pl.Boolean,
}
RESULTS |= dict.fromkeys(("findings", "caveats"), pl.List(pl.String))
CURVES = LABELS | {"split": pl.String, "step": pl.Int64} | dict.fromkeys(("seconds", "loss", "score"), pl.Float64)


def load_results(folders: Folders, names: Mapping[str, str] | None = None) -> pl.DataFrame:
    """Read some runs and sweeps into a data frame, with a row for each run that the dashboard shows.

    Args:
        folders: A run, a sweep or a folder above some, or a list of those.
        names: Display names, such as `{"maml": "MAML", "inner_lr=0.4": "large steps"}`.

    Returns:
        The run's folder (`run`), `problem`, `method`, `setting`, `seed`, `status`, whether its setting is the `winner`
        of its cell, its scores (`val_mean`, `test_mean`, `test_ci95` and more), its `findings` and `caveats`, and then
        every config key. Accuracy runs from 0 to 1. A trial that has yet to start has the status `waiting`. A later
        test of a checkpoint competes with no other, and so is no `winner`.

    Raises:
        UsageError: If no run can be read. A damaged run among others is left out with a warning.

    Examples:
        >>> runs = meta_exp.load_results("run")
        >>> runs.filter("winner").group_by("problem", "method").agg("test_mean").columns
        ['problem', 'method', 'test_mean']
    """
    found = list(_labelled_runs(folders, names))
    facts = _columns([labels | _outcome(row, run) for labels, row, run in found])
    keys = _columns([{wording.short_key(key): value for key, value in run.config.items()} for _, _, run in found])
    scores = {name: pl.Float64 for name in facts if name.startswith(("val_", "test_", "baseline_"))}
    return _frame(facts | {key: values for key, values in keys.items() if key not in facts}, RESULTS | scores)


def load_curves(folders: Folders, names: Mapping[str, str] | None = None) -> pl.DataFrame:
    """Read the curves of some runs and sweeps into a data frame, with a row for each logged point.

    Args:
        folders: A run, a sweep or a folder above some, or a list of those.
        names: Display names, as for `load_results`.

    Returns:
        `run`, `problem`, `method`, `setting` and `seed` as in `load_results`, and then `split` (`train` or `val`),
        `step`, `seconds`, `loss`, `score` and whatever else was logged, such as the scheduled `meta_lr`. A metric of
        your own is `metrics.NAME`.

    Raises:
        UsageError: If no run can be read. Damaged curves are left out with a warning.

    Examples:
        >>> curves = meta_exp.load_curves("run")
        >>> curves.filter(split="val").select("step", "score").dtypes
        [Int64, Float64]
    """
    frames = [pl.DataFrame(schema=CURVES)]
    for labels, _, run in _labelled_runs(folders, names):
        if lost := [each for each in lost_curves(run) if each.path == run.folder.path]:
            log.warning("%s: %s", lost[0].path, lost[0].reason)
        elif points := run.folder.read_metrics():
            frame = _frame(_columns(list(map(flatten, points))), CURVES)
            frames.append(frame.with_columns(**{key: pl.lit(value, LABELS[key]) for key, value in labels.items()}))
    return pl.concat(frames, how="diagonal_relaxed")


def _labelled_runs(folders: Folders, names: Mapping[str, str] | None) -> Iterator[tuple[Fields, Row, Run]]:
    paths = [Path(each).expanduser() for each in ([folders] if isinstance(folders, str | PathLike) else folders)]
    if not paths:
        raise UsageError("Name at least one folder of runs, such as outputs.")
    model = read_model(paths, names)
    for omission in model.omissions:
        log.warning("%s: %s", omission.path, omission.reason)
    for problem in model.problems:
        for row in problem.rows:
            for run in row.runs:
                values = str(run.folder.path), problem.title, row.name, row.setting, run.config["seed"]
                yield dict(zip(LABELS, map(_encodable, values), strict=True)), row, run


def _outcome(row: Row, run: Run) -> Fields:
    results = run.results
    val, test = (scores or Scores(mean=None) for scores in (results.val, results.test))
    return {
        "status": results.status,
        "winner": row.is_winner,
        "metric": row.metric,
        "val_mean": val.mean,
        "val_ci95": val.ci95,
        "test_mean": test.mean,
        "test_ci95": test.ci95,
        "test_normalised": test.normalised and test.normalised.mean,
        "baseline_mean": results.baseline and results.baseline.mean,
        "transductive": results.transductive,
        "findings": [f"{finding.label}: {finding.message}" for finding in results.findings],
        "caveats": [caveat.label for caveat in row.caveats],
        "error": results.error,
        "steps_done": results.steps_done,
        "train_seconds": results.train_seconds,
    }


def _columns(rows: list[Fields]) -> dict[str, list[Any]]:
    return {key: [row.get(key) for row in rows] for key in dict.fromkeys(key for row in rows for key in row)}


def _frame(columns: dict[str, list[Any]], types: Fields) -> pl.DataFrame:
    return pl.DataFrame([_series(name, values, types.get(name)) for name, values in columns.items()])


def _series(name: str, values: list[Any], dtype: Any) -> pl.Series:
    """Values of several kinds, such as a number and a list, become text as they would be typed."""
    kinds = {type(value) for value in values} - {type(None)}
    if kinds == {int, float} or dtype == pl.Float64:
        return pl.Series(name, values, pl.Float64, strict=False)
    items = {type(item) for value in values if isinstance(value, list) for item in value} - {type(None)}
    if len(kinds) > 1 or not (items <= {int, float} or items == {str}):
        values = [None if value is None else wording.as_typed(value) for value in values]
    elif items:
        dtype = pl.List({int: pl.Int64, str: pl.String}[items.pop()] if float not in items else pl.Float64)
    return pl.Series(name, list(map(_encodable, values)), dtype, strict=False)


def _encodable(value: Any) -> Any:
    """A folder's name needn't be Unicode."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
