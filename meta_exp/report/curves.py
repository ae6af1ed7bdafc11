"""A setting's curves: thinned to what a screen can show, with the range over its seeds."""

import math
from collections.abc import Hashable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from meta_exp.evaluation.selection import Run, remembered
from meta_exp.report.collect import Omission, stamp
from meta_exp.runs.folder import RunFolder

MAX_POINTS = 300
MAX_EXTRA_CURVES = 40
MAX_CACHED_RUNS = 10_000
CURVES = {"training loss": ("train", "loss"), "training score": ("train", "score"), "validation": ("val", "score")}
DAMAGED = (OSError, ValueError, TypeError, KeyError, AttributeError, OverflowError)

Curve = dict[str, list[float | None]]  # the fields of a chart's trace
Tables = dict[str, np.ndarray]  # for each curve, rows of step, seconds and value


def training_curves(runs: Sequence[Run], scale: float, points: int = MAX_POINTS) -> dict[str, Curve]:
    """Those of `CURVES`, and one named `train/NAME` or `val/NAME` for each of an algorithm's own metrics."""
    return _curves(tuple(map(_stamped, runs)), scale, points)


def lost_curves(run: Run) -> list[Omission]:
    return _lost_curves([run])


@remembered
def _lost_curves(runs: Sequence[Run]) -> list[Omission]:
    (run,) = runs
    file, stamped = _stamped(run)
    if not stamped and run.results.steps_done and not run.is_evaluation:
        return [Omission(run.folder.path, f"Its curves are skipped: {file.name} is missing.")]
    return _tables(file, stamped)[1]


def last_progress(run: Run) -> Run:
    """Bring a running run's steps and time up to its last training row. Its results wait for a validation."""
    if run.results.status != "running":
        return run
    try:
        step, seconds, _ = np.nan_to_num(_tables(*_stamped(run))[0]["training loss"][-1]).tolist()
    except KeyError:  # It has no row yet.
        return run
    if step <= run.results.steps_done:
        return run
    return run.with_results(steps_done=int(step), train_seconds=seconds)


def adaptation_curve(runs: Sequence[Run], split: str, scale: float) -> Curve | None:
    """The score after each inner step, once every seed has one."""
    seeds = [each.per_step if (each := run.results.scores(split)) else [] for run in runs]
    if not seeds[0] or len({len(scores) for scores in seeds}) > 1:
        return None
    scores = np.array(seeds, dtype=float) * scale
    scores[:, np.isnan(scores).any(axis=0)] = np.nan  # a step on which one seed diverged has no mean
    return {"x": list(range(scores.shape[1])), **_band(scores)}


def compact(values: Sequence[float] | np.ndarray, digits: int = 5) -> list[float | None]:
    """As short, strict JSON."""
    return [float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in np.asarray(values).tolist()]


def _stamped(run: Run) -> tuple[Path, Hashable]:
    return run.folder.metrics_file, stamp(run.folder.metrics_file)


@lru_cache(MAX_CACHED_RUNS)
def _tables(file: Path, _stamp: Hashable) -> tuple[Tables, list[Omission]]:
    tables = {}
    try:
        rows = RunFolder(file.parent).read_metrics()
        by_split = {split: [row for row in rows if row["split"] == split] for split in ("train", "val")}
        for name, (split, column) in CURVES.items():
            tables[name] = _points(by_split[split], [row.get(column) for row in by_split[split]])
        for split, own_rows in by_split.items():
            for name in dict.fromkeys(name for row in own_rows for name in row.get("metrics") or {}):
                having = [row for row in own_rows if name in (row.get("metrics") or {})]
                tables[f"{split}/{name}"] = _points(having, [row["metrics"][name] for row in having])
    except DAMAGED as error:
        reason = f"Its curves are skipped: metrics.jsonl is damaged ({type(error).__name__}: {error})."
        return {}, [Omission(file.parent, reason)]
    left_over = list(tables)[len(CURVES) + MAX_EXTRA_CURVES :]
    reason = f"A report draws {MAX_EXTRA_CURVES} curves of an algorithm's own, so not {', '.join(left_over)}."
    kept = {name: table for name, table in tables.items() if len(table) and name not in left_over}
    return kept, [Omission(file, reason)] if left_over else []


@lru_cache(2 * MAX_CACHED_RUNS)
def _curves(files: tuple[tuple[Path, Hashable], ...], score_scale: float, points: int) -> dict[str, Curve]:
    seeds, curves = [_tables(*file)[0] for file in files], {}
    for name in dict.fromkeys(name for seed in seeds for name in seed):
        is_score = name in CURVES and CURVES[name][1] == "score"
        tables = [_thinned(seed[name], points) for seed in seeds if name in seed]
        curves[name] = _over_seeds(tables, score_scale if is_score else 1)
    return curves


def _points(rows: list[dict[str, Any]], column: list[float | None]) -> np.ndarray:
    """Rows of step, seconds and value."""
    steps = np.array([row["step"] for row in rows], dtype=np.int64)
    seconds, values = np.array([row.get("seconds") for row in rows], dtype=float), np.array(column, dtype=float)
    return (
        np.empty((0, 3)) if np.isnan(values).all() else _thinned(np.column_stack([steps, seconds, values]), MAX_POINTS)
    )


def _thinned(table: np.ndarray, points: int) -> np.ndarray:
    """Past that many rows, each has the mean value since the one before."""
    if len(table) <= points:
        return table
    starts = np.arange(0, len(table), math.ceil(len(table) / points))
    ends = np.append(starts[1:], len(table))
    return np.column_stack([table[ends - 1, :2], np.add.reduceat(table[:, 2], starts) / (ends - starts)])


def _over_seeds(tables: list[np.ndarray], scale: float) -> Curve:
    """On the steps of the longest seed. One that stopped early counts for as far as it went."""
    steps = max(tables, key=lambda table: table[-1, 0])[:, 0]
    seconds, values = (
        np.array([np.interp(steps, t[:, 0], t[:, column], left=np.nan, right=np.nan) for t in tables])
        for column in (1, 2)
    )
    # Were time averaged over the seeds still running, it would jump back where a slow one stopped.
    elapsed = np.cumsum(_mean(np.diff(seconds, prepend=0)))
    return {"x": compact(steps, 12), "seconds": compact(elapsed), **_band(values * scale)}


def _band(seeds: np.ndarray) -> Curve:
    if len(seeds) == 1:
        return {"y": compact(seeds[0])}
    return {"y": compact(_mean(seeds)), "low": compact(np.fmin.reduce(seeds)), "high": compact(np.fmax.reduce(seeds))}


def _mean(seeds: np.ndarray) -> np.ndarray:
    """Over those seeds that have a value."""
    is_finite = np.isfinite(seeds)
    with np.errstate(invalid="ignore"):
        return np.where(is_finite, seeds, 0).sum(axis=0) / is_finite.sum(axis=0)
