"""Grouping runs into cells and settings, and picking each cell's winner on meta-validation alone."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from statistics import fmean
from typing import Any

from meta_exp.runs.folder import RunFolder

# These say which problem is solved, or by which method. They make cells, and are never selected over.
PROBLEM_KEYS = (
    *("choices.dataset", "choices.algorithm", "n_way", "k_shot", "n_query"),
    *("query_norm", "val_tasks", "test_tasks", "dataset.*"),
)
TRAINING_DATA_KEYS = ("dataset.augment", "dataset.augment.*")
# These say where and how a run was made, not what was trained.
INCIDENTAL_KEYS = (
    *("seed", "stage", "checkpoint", "resume", "trust", "data_dir", "compare", "log_every", "chunk_size", "logger"),
    *("device.*", "logger.*", "choices.device", "choices.logger", "choices.ways", "choices.shots"),
    *("choices.experiment", "figures", "recompute"),
)
SHORT_NAMES = "choices."


def flatten(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys as dotted ones."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    config: dict[str, Any]  # with dotted keys
    results: dict[str, Any]

    @classmethod
    def read(cls, folder: RunFolder) -> "Run":
        return cls(folder, flatten(folder.read_config()), folder.read_results())

    @property
    def val_score(self) -> float | None:
        """The best meta-validation score, if the run finished."""
        return (self.results["val"] or {}).get("mean") if self.results["status"] == "finished" else None


@dataclass(frozen=True)
class Setting:
    """Runs that differ only in their seed. `values` has the keys that set them apart within the cell."""

    values: dict[str, Any]
    runs: list[Run]

    @property
    def val_score(self) -> float | None:
        """The mean over seeds, and None if any lacks a score: a setting doesn't win on its survivors."""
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
        return next((run.results["metric"] for run in runs if run.results["metric"]), "accuracy")

    @property
    def winner(self) -> Setting | None:
        scored = [(setting.val_score, setting) for setting in self.settings if setting.val_score is not None]
        return max(scored, key=lambda pair: merit(pair[0], self.metric))[1] if scored else None


def merit(score: float | None, metric: str) -> float:
    """A score turned so that higher is better. A missing one ranks last."""
    if score is None:
        return -float("inf")
    return -score if metric == "mse" else score


def group_into_cells(runs: Sequence[Run]) -> list[Cell]:
    cells = []
    for cell_runs in _group(runs, lambda run: cell_values(run.config)):
        settings = _group(cell_runs, lambda run: setting_values(run.config))
        values = [setting_values(setting[0].config) for setting in settings]
        keys = varying_keys(values)
        cells.append(
            Cell(
                cell_values(cell_runs[0].config),
                [Setting({key: v.get(key) for key in keys}, s) for v, s in zip(values, settings, strict=True)],
            )
        )
    return cells


def cell_values(config: dict[str, Any]) -> dict[str, Any]:
    compared = [form for key in config.get("compare", []) for form in (key, SHORT_NAMES + key)]
    return {
        key: value
        for key, value in config.items()
        if key in compared or (_matches(key, PROBLEM_KEYS) and not _matches(key, TRAINING_DATA_KEYS))
    }


def setting_values(config: dict[str, Any]) -> dict[str, Any]:
    of_cell = cell_values(config)
    return {key: value for key, value in config.items() if key not in of_cell and not _matches(key, INCIDENTAL_KEYS)}


def trial_values(config: dict[str, Any]) -> dict[str, Any]:
    """What makes two runs the same trial."""
    return cell_values(config) | setting_values(config) | {"seed": config["seed"]}


def varying_keys(configs: Sequence[dict[str, Any]]) -> list[str]:
    """The keys whose value differs among the flat configs that have them."""
    keys = dict.fromkeys(key for config in configs for key in config)
    return [key for key in keys if len({json.dumps(config[key]) for config in configs if key in config}) > 1]


def describe(values: dict[str, Any]) -> str:
    """Flat config values, as one would type them."""
    return " ".join(
        f"{key.removeprefix(SHORT_NAMES)}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in values.items()
    )


def _matches(key: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)


def _group(runs: Iterable[Run], values: Callable[[Run], dict[str, Any]]) -> list[list[Run]]:
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(json.dumps(values(run), sort_keys=True), []).append(run)
    return list(groups.values())
