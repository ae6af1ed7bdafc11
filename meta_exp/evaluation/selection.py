"""Grouping runs into cells and settings, and picking each cell's winner on meta-validation alone."""

import json
import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from itertools import chain
from statistics import fmean
from typing import Any, Concatenate, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from meta_exp.base.findings import Finding, Kind
from meta_exp.config.implied import without_implied_values
from meta_exp.config.keys import PROBLEM, TRAINING, flatten, role_of
from meta_exp.runs.code import changed_modules
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.origin import LAST_WEIGHTS, TRAINED_ON, origin_keys
from meta_exp.runs.results import Results
from meta_exp.runs.seeds import DIGEST_OF, PATTERN, START_SETTING, short_hash, without_seeds

SHORT_NAMES = "choices."
LIGHTNING_KEYS = ("callbacks.", "trainer.")
Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


@dataclass(frozen=True, eq=False)
class Run:
    folder: RunFolder
    config: dict[str, Any]  # with dotted keys
    results: Results

    @classmethod
    def read(cls, folder: RunFolder) -> "Run":
        return cls.of(folder, folder.read_config(), folder.read_results())

    @classmethod
    def of(cls, folder: RunFolder, config: dict[str, Any], results: Results) -> "Run":
        """`config` is nested, as it is stored."""
        return cls(folder, flatten(config) | origin_keys(config, results), results)

    @property
    def is_evaluation(self) -> bool:
        return self.config.get("stage") == "test"

    @property
    def is_validated(self) -> bool:
        """A test is validated only where a sweep selects among the keys that it may change."""
        return not self.is_evaluation or "provenance.rival" in self.config

    @property
    def is_trained(self) -> bool:
        """A run that is being meta-tested, or was stopped there, hasn't finished, but its validation is final."""
        results = self.results
        if results.status in ("finished", "failed", "pruned"):
            return results.status == "finished"
        return results.val is not None if self.is_evaluation else results.trained_for == self.config["steps"]

    @property
    def is_unfinished(self) -> bool:
        """Whether a resume would train it further."""
        return not (self.results.has_ended or self.is_trained) and self.results.status != "pruned"

    @property
    def val_score(self) -> float | None:
        """The best meta-validation score, if the run has trained to its end."""
        return self.results.val.mean if self.results.val and self.is_trained else None

    @cached_property
    def cell_values(self) -> dict[str, Any]:
        return cell_values(self.config)

    @cached_property
    def setting_values(self) -> dict[str, Any]:
        return setting_values(self.config)

    @cached_property
    def cell_key(self) -> str:
        return json.dumps(self.cell_values, sort_keys=True)

    @cached_property
    def setting_key(self) -> str:
        return json.dumps(self.setting_values, sort_keys=True)

    def with_results(self, **values: Any) -> "Run":
        return replace(self, results=self.results.changed(**values))


def remembered(
    function: Callable[Concatenate[Sequence[Run], Arguments], Answer],
) -> Callable[Concatenate[Sequence[Run], Arguments], Answer]:
    """Keep a function's answer for as long as it is asked of the same runs. The answer mustn't hold the first of them.

    The live dashboard reads a run anew only when its files change, and so repeats no work for the others.
    """
    answers: WeakKeyDictionary[Run, dict[Any, tuple[list[Run], Answer]]] = WeakKeyDictionary()

    @wraps(function)
    def look_up(runs: Sequence[Run], /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Answer:
        first, *others = runs
        known, key = answers.setdefault(first, {}), (len(runs) > 1, *arguments, *options.items())
        if key not in known or known[key][0] != others:
            known[key] = others, function(runs, *arguments, **options)
        return known[key][1]

    return look_up


@dataclass(frozen=True)
class Setting:
    """Runs that differ only in their seeds. `values` has the keys that set them apart within the cell."""

    values: dict[str, Any]
    runs: list[Run]

    @property
    def is_evaluation(self) -> bool:
        """Whether it only scores checkpoints. It then has no meta-validation, so it takes no part in a selection."""
        return not any(run.is_validated for run in self.runs)

    @property
    def val_score(self) -> float | None:
        """The mean over seeds. It is None if any seed lacks a score, so that failed seeds can't help a setting."""
        scores = [run.val_score for run in self.runs if run.val_score is not None]
        return fmean(scores) if len(scores) == len(self.runs) else None


@dataclass(frozen=True)
class Cell:
    """One method on one problem. `values` has the problem's keys, and those named in `compare`."""

    values: dict[str, Any]
    settings: list[Setting]

    @property
    def metric(self) -> str:
        runs = [run for setting in self.settings for run in setting.runs]
        return next((run.results.metric for run in runs if run.results.metric), "accuracy")

    @cached_property
    def higher_is_better(self) -> bool:
        return all(run.results.higher_is_better for setting in self.settings for run in setting.runs)

    @cached_property
    def winner(self) -> Setting | None:
        scored = [(setting.val_score, setting) for setting in self.settings if setting.val_score is not None]
        return max(scored, key=lambda pair: merit(pair[0], self.higher_is_better))[1] if scored else None

    @property
    def findings(self) -> list[Finding]:
        """What a reader must know of the selection. Each run has findings of its own, too."""
        runs, messages = [run for setting in self.settings for run in setting.runs], {}
        if changed := changed_modules(run.results.code for run in runs):
            messages[Kind.CHANGED_CODE] = f"This cell mixes versions of the code in {', '.join(changed)}."
        if len({tuple(sorted(run.config.get("seed", 0) for run in each.runs)) for each in self.settings}) > 1:
            messages[Kind.UNEQUAL_SEEDS] = "The settings have unequal seeds, so one may have won by luck."
        is_tested = self.winner and any(run.results.test for run in self.winner.runs)
        if is_tested and (unfinished := sum(run.is_unfinished for run in runs)):
            messages[Kind.UNFINISHED_TRIALS] = (
                f"The winner was tested with {unfinished} of its rival trials unfinished."
            )
        return [Finding(kind.value, message) for kind, message in messages.items()]


def merit(score: float | None, higher_is_better: bool) -> float:
    """A score turned so that higher is better. A missing one ranks last."""
    if score is None:
        return -float("inf")
    return score if higher_is_better else -score


def group_into_cells(runs: Sequence[Run]) -> list[Cell]:
    """A setting that only scores checkpoints is a cell of its own, as the test score must never pick a winner."""
    cells = []
    for cell_runs in _group(_with_named_starts(runs), lambda run: run.cell_key):
        shared = cell_runs[0].cell_values
        # A test has no meta-validation, so as a further seed it would keep a trained setting from winning.
        settings = _told_apart(_group(cell_runs, lambda run: (run.setting_key, run.is_validated)))
        trained = [setting for setting in settings if not setting.is_evaluation]
        if trained:
            cells.append(Cell(shared, _told_apart([setting.runs for setting in trained])))
        for test in (setting for setting in settings if setting.is_evaluation):
            mark = {"stage": "test"} if any(test.values == setting.values for setting in trained) else {}
            cells.append(Cell(shared | test.values | mark, [Setting({}, test.runs)]))
    return cells


def _with_named_starts(runs: Sequence[Run]) -> list[Run]:
    """Give one name, such as pre/*, to all starting weights that are seeds of one another.

    They are if their runs differ only in their seeds, or if one pattern, such as pre/${seed}, leads to them.
    """
    starts = {run: _start_marks([run]) for run in runs if run.config.get("init_from")}
    families: list[tuple[frozenset[str], list[Run]]] = []
    for alike in _group(starts, starts.__getitem__):
        marks = starts[alike[0]]
        related = [family for family in families if family[0] & marks]
        families = [family for family in families if not family[0] & marks]
        families.append((marks.union(*(each for each, _ in related)), [*alike, *(r for _, rs in related for r in rs)]))
    names: dict[Run, str] = {}
    for marks, members in families:
        paths = list({run.config["init_from"] for run in members})
        name = os.path.commonprefix(paths) + "*" * (len(paths) > 1)  # noqa: RUF071, as it may end within a name
        name += f" ({short_hash(sorted(marks))})" * (name in names.values())
        names |= dict.fromkeys(members, name)
    return [_with_start([run], names[run]) if run in names else run for run in runs]


@remembered
def _start_marks(runs: Sequence[Run]) -> frozenset[str]:
    start = without_seeds(runs[0].config)["init_from"]
    return frozenset({start, runs[0].config.get(f"{PATTERN}init_from", start)})


@remembered
def _with_start(runs: Sequence[Run], name: str) -> Run:
    return replace(runs[0], config=runs[0].config | {START_SETTING: name})


def _told_apart(by_setting: list[list[Run]]) -> list[Setting]:
    values = [runs[0].setting_values for runs in by_setting]
    keys = varying_keys(values)
    return [Setting({key: own.get(key) for key in keys}, runs) for own, runs in zip(values, by_setting, strict=True)]


def cell_values(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in without_seeds(config).items() if _is_of_cell(key, config)}


def setting_values(config: dict[str, Any]) -> dict[str, Any]:
    shared = without_seeds(config).items()
    return {key: value for key, value in shared if role_of(key) is TRAINING and not _is_of_cell(key, config)}


def _is_of_cell(key: str, config: dict[str, Any]) -> bool:
    is_compared = key.removeprefix(SHORT_NAMES) in (compared := config.get("compare", ())) or key in compared
    return is_compared or key == LAST_WEIGHTS or key.startswith(TRAINED_ON) or role_of(key) is PROBLEM


def trial_hash(config: dict[str, Any]) -> str:
    """What makes two runs the same trial. `config` is nested, and starting weights count by their contents.

    A key at its implied value is left out, so that adding a key to meta_exp changes no hash.
    """
    flat = flatten(config)
    flat |= {key: flat[digest] for key, digest in DIGEST_OF.items() if flat.get(digest)}
    counted = [key for key in flat if key == "seed" or role_of(key) is TRAINING or _is_of_cell(key, flat)]
    return short_hash(without_implied_values({key: flat[key] for key in counted}))


def varying_keys(configs: Sequence[dict[str, Any]]) -> list[str]:
    """The keys whose value differs among the flat configs that have them. To lack a Lightning key is a value too."""

    def varies(key: str) -> bool:
        if key.startswith(LIGHTNING_KEYS):
            values = [each.get(key) for each in configs]
        else:
            values = [each[key] for each in configs if key in each]
        return values.count(values[0]) < len(values) or len(set(map(type, values))) > 1  # 1 and 1.0 are two settings.

    return list(filter(varies, dict.fromkeys(chain.from_iterable(configs))))


def describe(values: dict[str, Any]) -> str:
    """Flat config values, as one would type them."""
    return " ".join(
        f"{key.removeprefix(SHORT_NAMES)}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in values.items()
    )


def _group(runs: Iterable[Run], key: Callable[[Run], Hashable]) -> list[list[Run]]:
    groups: dict[Hashable, list[Run]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return list(groups.values())
