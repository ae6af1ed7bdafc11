"""How numbers, settings and states are written, alike in the page, the exports and the terminal."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from meta_exp.evaluation.score_text import MISSING, interval
from meta_exp.evaluation.selection import SHORT_NAMES, Run, Setting, describe, varying_keys
from meta_exp.report.scores import Difference
from meta_exp.runs.results import Code

# Each status that a run can have, from the worst to the best, with the colour of its tag in the page.
STATUSES = {"failed": "bad", "running": "live", "interrupted": "warn", "paused": "live", "pruned": "", "finished": ""}
UNFINISHED = ("running", "interrupted", "paused")  # such a run may still change its cell's winner
AS_PLANNED = ("finished", "pruned")  # such a run isn't listed among the failures


def duration(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def paired(difference: Difference | None, verdict: str, metric: str) -> str:
    """Such as `+1.20 ± 0.31, better`."""
    return f"{interval(difference.mean, difference.task_ci95, metric, '+')}, {verdict}" if difference else verdict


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


def label(values: dict[str, Any], among: Sequence[dict[str, Any]]) -> str:
    """Config values in brief, to stand beside an algorithm's name, and to be told from the others `among`."""
    brief = {}
    for key, value in telling(values).items():
        if isinstance(value, float):
            value = rounded(value, [other[key] for other in among if isinstance(other.get(key), float)])
        brief[key.removeprefix("algorithm.")] = value
    return describe(brief)


def difference(values: dict[str, Any], among: Sequence[dict[str, Any]]) -> str:
    """The label of those values on which the others don't all agree."""
    return label({key: values[key] for key in varying_keys(among) if key in values}, among)


def rounded(value: float, among: Collection[float]) -> float:
    """To four significant digits, or to as many more as it takes to tell the value from those close to it."""
    close = [other for other in among if other != value and abs(other - value) < abs(value) / 100]
    for digits in range(4, 17):
        text = f"{value:.{digits}g}"
        if all(f"{other:.{digits}g}" != text for other in close):
            return float(text)
    return value


def worst_status(runs: Sequence[Run]) -> str:
    return min((run.results.status for run in runs), key=list(STATUSES).index)


def pretrained_model(setting: Setting) -> str | None:
    """The name of the encoder or the learner whose weights were trained elsewhere, if the setting has one."""
    config = setting.runs[0].config
    is_pretrained = config.get("learner.pretrained", config.get("choices.learner") == "transformer")
    return config.get("encoder") or (config.get("learner.name") if is_pretrained else None)


def pretrained_mark(settings: Sequence[Setting]) -> str:
    return "(pretrained)" if all(map(pretrained_model, settings)) else ""


def code_versions(code: Code) -> str:
    """The commit of meta_exp and the hash of each of the user's modules, which show where two runs differ."""
    commit = f" at commit {whole[:8]}" if (whole := code.get("commit")) else ""
    own = [f"{name} {digest[:6]}" for name, digest in code["own"].items()]
    return ", ".join([f"meta_exp {code['meta_exp'][:6]}{commit}", *own])


def shortfall(setting: Setting) -> str:
    """What keeps a setting from a full score, if anything."""
    seeds = len(setting.runs)
    status = worst_status(setting.runs)
    if status == "pruned":
        return f"pruned at step {min(run.results.steps_done for run in setting.runs)}"
    if status != "finished":
        affected = sum(run.results.status == status for run in setting.runs)
        return status if affected == seeds else f"{affected} of {seeds} {status}"
    evaluations = [run.results.scores(split) for run in setting.runs for split in ("val", "test")]
    if any(evaluation and evaluation.mean is None for evaluation in evaluations):
        return "tasks diverged"
    tested = sum(bool(run.results.test) for run in setting.runs)
    return f"{tested} of {seeds} tested" if 0 < tested < seeds else ""
