"""Cells arranged for comparison: one ranked table for each data set, N and K."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from meta_exp.report.published import Published, find_published
from meta_exp.report.scores import Difference, Score, paired_difference, score_over_seeds
from meta_exp.report.wording import label, natural_order, setting_label, shortfall
from meta_exp.runs.selection import Cell, Setting, merit, varying_keys

TITLE_KEYS = ("choices.dataset", "n_way", "k_shot")


@dataclass(frozen=True, eq=False)
class Entry:
    """A cell as a row. `chosen` is its winner, or else its only setting, and the scores are that one's."""

    algorithm: str
    variant: str  # what else sets the cell apart within its problem
    cell: Cell
    chosen: Setting | None
    val: Score | None
    test: Score | None
    published: Published | None

    @property
    def name(self) -> str:
        return f"{self.algorithm} {self.variant}".strip()

    @property
    def setting(self) -> str:
        return setting_label(self.chosen) if self.chosen else ""

    @property
    def caveat(self) -> str:
        if self.chosen is None:
            return "no setting has a score on every seed"
        if shortfall(self.chosen):
            return shortfall(self.chosen)
        if any(run.results["status"] == "interrupted" for s in self.cell.settings for run in s.runs):
            return "provisional: some trials haven't finished"
        return "" if self.test else "not meta-tested"


@dataclass(frozen=True)
class Problem:
    title: str
    metric: str
    entries: list[Entry]  # best first

    @property
    def settings(self) -> list[tuple[Entry, Setting]]:
        return [(entry, setting) for entry in self.entries for setting in entry.cell.settings]


def rank_problems(cells: Sequence[Cell]) -> list[Problem]:
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(json.dumps(_problem_values(cell), sort_keys=True), []).append(cell)
    problems = []
    for group in groups.values():
        metrics = [run.results.get("metric") for c in group for s in c.settings for run in s.runs]
        metric = next(filter(None, metrics), "accuracy")  # none has one if all failed before opening the data
        entries = sorted((_entry(cell, group) for cell in group), key=lambda e: _rank(e, metric), reverse=True)
        problems.append(Problem(_title(group[0], cells), metric, entries))
    return sorted(problems, key=lambda problem: natural_order(problem.title))


def compare(entry: Entry, baseline: Entry, metric: str) -> tuple[Difference | None, str]:
    """The paired difference on meta-test and its verdict, or why there is none."""
    if entry.test is None or baseline.test is None:
        return None, "not meta-tested"
    if entry.test.episodes is None or entry.test.episodes != baseline.test.episodes:
        return None, "different episodes: not paired"
    difference = paired_difference(entry.test, baseline.test)
    return difference, difference.verdict(metric) if difference else "no score for some tasks"


def _rank(entry: Entry, metric: str) -> tuple[float, float]:
    val = entry.chosen.val_score if entry.chosen else None
    return merit(entry.test.mean if entry.test else None, metric), merit(val, metric)


def _problem_values(cell: Cell) -> dict[str, Any]:
    compared = cell.settings[0].runs[0].config.get("compare", [])
    return {
        key: value
        for key, value in cell.values.items()
        if key in TITLE_KEYS or (key.startswith("dataset.") and key not in compared)
    }


def _title(cell: Cell, cells: Sequence[Cell]) -> str:
    values = _problem_values(cell)
    dataset, n_way, k_shot = (values.get(key) for key in TITLE_KEYS)
    namesakes = [_problem_values(other) for other in cells if other.values["choices.dataset"] == dataset]
    options = {key: values[key] for key in varying_keys(namesakes) if key in values and key not in TITLE_KEYS}
    words = [str(dataset), n_way and f"{n_way}-way", k_shot and f"{k_shot}-shot", label(options)]
    return " ".join(filter(None, words))


def _entry(cell: Cell, rivals: Sequence[Cell]) -> Entry:
    variant = {
        key: value
        for key, value in cell.values.items()
        if key != "choices.algorithm" and any(rival.values.get(key) != value for rival in rivals)
    }
    chosen = cell.winner or (cell.settings[0] if len(cell.settings) == 1 else None)
    return Entry(
        algorithm=str(cell.values["choices.algorithm"]),
        variant=label(variant),
        cell=cell,
        chosen=chosen,
        val=score_over_seeds(chosen, "val") if chosen else None,
        test=score_over_seeds(chosen, "test") if chosen else None,
        published=find_published(chosen.runs[0].config) if chosen else None,
    )
