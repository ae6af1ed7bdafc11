"""How numbers, settings and states are written, alike in the page, the exports and the terminal."""

import json
import re
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from meta_exp.base.errors import UsageError
from meta_exp.evaluation.score_text import MISSING, interval
from meta_exp.evaluation.selection import SHORT_NAMES, Run, Setting, describe, varying_keys
from meta_exp.report.scores import Difference
from meta_exp.runs.results import Code

# Each status that a run can have, from the worst to the best, with the colour of its tag in the page.
STATUSES = {
    "failed": "bad",
    "running": "live",
    "testing": "live",
    "interrupted": "warn",
    "waiting": "warn",
    "paused": "live",
    "pruned": "",
    "finished": "",
}
UNFINISHED = ("running", "testing", "interrupted", "waiting", "paused")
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


def scalar(value: Any) -> Any:
    """A config's value for a field of a table."""
    return as_typed(value) if isinstance(value, list) else value


def telling(values: dict[str, Any]) -> dict[str, Any]:
    """Without the `_target_` of a group whose choice is there: it would say the same at length."""
    return {
        key: value
        for key, value in values.items()
        if not (key.endswith("._target_") and SHORT_NAMES + key.removesuffix("._target_") in values)
    }


class Labels:
    """Writes config values in brief, to stand beside an algorithm's name, and to be told from the others `among`."""

    def __init__(self, among: Sequence[dict[str, Any]] = ()) -> None:
        self.among = among
        self._floats: dict[str, list[float]] = {}

    @cached_property
    def _varying(self) -> list[str]:
        return [key for key in varying_keys(self.among) if key not in self._implied]

    @cached_property
    def _implied(self) -> set[str]:
        """The keys of a first stage that differ only because `pretrain` does, which says the same in one word."""
        stages: dict[str | None, list[dict[str, Any]]] = {}
        for values in self.among:
            stages.setdefault(values.get("pretrain"), []).append(values)
        if len(stages) < 2:
            return set()
        keys = {key for values in self.among for key in values if key.startswith("first_stage")}
        return keys.difference(*map(varying_keys, stages.values()))

    def of(self, values: dict[str, Any]) -> str:
        shown = {key: value for key, value in telling(values).items() if key not in self._implied}
        brief = {key: self._rounded(key, value) if isinstance(value, float) else value for key, value in shown.items()}
        return describe({key.removeprefix("algorithm."): value for key, value in brief.items()})

    def apart(self, values: dict[str, Any]) -> dict[str, Any]:
        """Those of the values on which the others don't all agree."""
        return {key: values[key] for key in self._varying if key in values}

    def difference(self, values: dict[str, Any]) -> str:
        return self.of(self.apart(values))

    def _rounded(self, key: str, value: float) -> float:
        if key not in self._floats:
            self._floats[key] = sorted({each[key] for each in self.among if isinstance(each.get(key), float)})
        place = bisect_left(self._floats[key], value)
        return rounded(value, self._floats[key][max(0, place - 1) : place + 2])  # Only a neighbour can look the same.


class Names:
    """A user's display names. Each replaces some whole words of a label, such as `maml` or `inner_lr=0.4`."""

    def __init__(self, given: Mapping[str, str] | None = None) -> None:
        self._names: dict[str, str] = {}
        for words, name in (given or {}).items():
            if not (isinstance(words, str) and isinstance(name, str) and words.strip() and name.strip()):
                raise UsageError(f"{words!r} can't be shown as {name!r}. Give two texts, such as maml and MAML.")
            self._names[" ".join(re.sub("^algorithm[.=]", "", word) for word in words.split())] = name
        self.unused = list(self._names)
        longest_first = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
        self._pattern = re.compile(rf"(?<!\S)(?:{longest_first})(?!\S)")

    def __call__(self, label: str) -> str:
        return self._pattern.sub(lambda match: self._use(match[0]), label) if self._names else label

    def of_setting(self, method: str, setting: str) -> str:
        """A name for `maml inner_lr=0.4` holds for that method's setting alone."""
        return self._use(whole) if (whole := f"{method} {setting}") in self._names else self(setting)

    def _use(self, words: str) -> str:
        self.unused = [each for each in self.unused if each != words]
        return self._names[words]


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


def origin_mark(settings: Sequence[Setting]) -> str:
    """What the weights of all these settings have that one run's own training doesn't give them."""
    members = min(setting.runs[0].config.get("ensemble", 1) for setting in settings)
    marks = ["(pretrained)"] * all(map(pretrained_model, settings)) + [f"(ensemble of {members})"] * (members > 1)
    return " ".join(marks)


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
    if status == "testing":
        return "being tested"
    if status != "finished":
        affected = [run for run in setting.runs if run.results.status == status]
        in_test = "meta-test " * all(run.is_trained and run.config["stage"] != "train" for run in affected)
        return in_test + (status if len(affected) == seeds or in_test else f"{len(affected)} of {seeds} {status}")
    evaluations = [run.results.scores(split) for run in setting.runs for split in ("val", "test")]
    if any(evaluation and evaluation.mean is None for evaluation in evaluations):
        return "tasks diverged"
    tested = sum(bool(run.results.test) for run in setting.runs)
    return f"{tested} of {seeds} tested" if 0 < tested < seeds else ""
