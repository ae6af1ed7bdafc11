"""How numbers, settings and states are written, alike in the page, the exports and the terminal."""

import json
import re
from collections import Counter
from typing import Any

from meta_exp.runs.score_text import MISSING
from meta_exp.runs.selection import SHORT_NAMES, Setting, describe

METRIC_UNITS = {"accuracy": "acc. %", "mse": "MSE", "return": "return"}


def duration(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def natural_order(text: str) -> str:
    """A sort key under which trial 2 comes before trial 10, and 5-way before 20-way."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(12), text)


def short_key(key: str) -> str:
    return key.removeprefix(SHORT_NAMES)


def as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def telling(values: dict[str, Any]) -> dict[str, Any]:
    """Without the `_target_` of a group whose choice is there: it would say the same at length."""
    return {
        key: value
        for key, value in values.items()
        if not (key.endswith("._target_") and SHORT_NAMES + key.removesuffix("._target_") in values)
    }


def label(values: dict[str, Any]) -> str:
    """Config values in brief, to stand beside an algorithm's name."""
    return describe(
        {
            key.removeprefix("algorithm."): float(f"{value:.4g}") if isinstance(value, float) else value
            for key, value in telling(values).items()
        }
    )


def setting_label(setting: Setting) -> str:
    return label({key: value for key, value in setting.values.items() if key in setting.runs[0].config})


def setting_status(setting: Setting) -> str:
    """The worst of its seeds'."""
    statuses = {run.results["status"] for run in setting.runs}
    return next((status for status in ("failed", "interrupted") if status in statuses), "finished")


def setting_cause(setting: Setting) -> str:
    return "; ".join(
        f"seed {run.config.get('seed')}: {run.results['error']}" for run in setting.runs if run.results.get("error")
    )


def shortfall(setting: Setting) -> str:
    """What keeps a setting from a full score, if anything."""
    seeds = len(setting.runs)
    status = setting_status(setting)
    if status != "finished":
        affected = Counter(run.results["status"] for run in setting.runs)[status]
        return status if affected == seeds else f"{affected} of {seeds} {status}"
    evaluations = [run.results.get(split) for run in setting.runs for split in ("val", "test")]
    if any(evaluation and evaluation["mean"] is None for evaluation in evaluations):
        return "tasks diverged"
    tested = sum(bool(run.results.get("test")) for run in setting.runs)
    return f"{tested} of {seeds} tested" if 0 < tested < seeds else ""
