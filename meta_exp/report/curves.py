"""A setting's curves: thinned to what a screen can show, with the range over its seeds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from meta_exp.report.collect import Omission
from meta_exp.runs.selection import Setting

MAX_POINTS = 300
CURVES = {"train_loss": ("train", "loss"), "train_score": ("train", "score"), "val_score": ("val", "score")}

Curve = dict[str, list[float | None]]


def training_curves(setting: Setting, scale: float) -> tuple[dict[str, Curve], list[Omission]]:
    """Each of `CURVES` that the setting has, with `step`, `seconds`, `mean`, `low` and `high`."""
    seeds, omissions = [], []
    for run in setting.runs:
        try:
            rows = run.folder.read_metrics()
            seeds.append({name: _points(rows, *source) for name, source in CURVES.items()})
        except (OSError, ValueError, TypeError, KeyError, OverflowError) as error:
            reason = f"Its curves are skipped: metrics.jsonl is damaged ({type(error).__name__}: {error})."
            omissions.append(Omission(run.folder.path, reason))
    curves = {}
    for name, (_, column) in CURVES.items():
        if tables := [seed[name] for seed in seeds if len(seed[name])]:
            curves[name] = _over_seeds(tables, scale if column == "score" else 1)
    return curves, omissions


def adaptation_curve(setting: Setting, split: str, scale: float) -> Curve | None:
    """The score after each inner step, once every seed has one."""
    seeds = [(run.results[split] or {}).get("per_step", []) for run in setting.runs]
    if not seeds[0] or len({len(scores) for scores in seeds}) > 1:
        return None
    scores = np.array(seeds, dtype=float) * scale
    scores[:, np.isnan(scores).any(axis=0)] = np.nan  # a step on which one seed diverged has no mean
    return {"step": list(range(scores.shape[1])), **_band(scores)}


def compact(values: Sequence[float] | np.ndarray, digits: int = 5) -> list[float | None]:
    """As short, strict JSON."""
    return [float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in np.asarray(values).tolist()]


def _points(rows: list[dict[str, Any]], split: str, column: str) -> np.ndarray:
    """Rows of step, seconds and value. Past `MAX_POINTS`, each is the mean value since the one before."""
    rows = [row for row in rows if row["split"] == split]
    steps = np.array([row["step"] for row in rows], dtype=np.int64)
    seconds, values = (np.array([row.get(key) for row in rows], dtype=float) for key in ("seconds", column))
    if np.isnan(values).all():
        return np.empty((0, 3))
    starts = np.arange(0, len(rows), math.ceil(len(rows) / MAX_POINTS))
    ends = np.append(starts[1:], len(rows))
    return np.column_stack([steps[ends - 1], seconds[ends - 1], np.add.reduceat(values, starts) / (ends - starts)])


def _over_seeds(tables: list[np.ndarray], scale: float) -> Curve:
    """On the steps of the longest seed. One that stopped early counts for as far as it went."""
    steps = max(tables, key=lambda table: table[-1, 0])[:, 0]
    seconds, values = (
        np.array([np.interp(steps, t[:, 0], t[:, column], left=np.nan, right=np.nan) for t in tables])
        for column in (1, 2)
    )
    # Were time averaged over the seeds still running, it would jump back where a slow one stopped.
    elapsed = np.cumsum(_mean(np.diff(seconds, prepend=0)))
    return {"step": compact(steps, 12), "seconds": compact(elapsed), **_band(values * scale)}


def _band(seeds: np.ndarray) -> Curve:
    if len(seeds) == 1:
        return {"mean": compact(seeds[0])}
    return {
        "mean": compact(_mean(seeds)),
        "low": compact(np.fmin.reduce(seeds)),
        "high": compact(np.fmax.reduce(seeds)),
    }


def _mean(seeds: np.ndarray) -> np.ndarray:
    return np.ma.masked_invalid(seeds).mean(axis=0).filled(np.nan)
