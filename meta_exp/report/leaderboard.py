"""Cells arranged for comparison: one ranked table for each data set, N and K."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from meta_exp.evaluation.selection import Cell, Setting, merit, setting_values, varying_keys
from meta_exp.report import origins, wording
from meta_exp.report.published import Published, find_published
from meta_exp.report.scores import Baseline, Difference, Score, baseline_over_seeds, paired_difference, score_over_seeds
from meta_exp.runs.origin import TRAINED_ON


@dataclass(frozen=True, eq=False)
class Entry:
    """A cell as a row. `chosen` is its winner, or else its only setting, and the scores are that one's."""

    algorithm: str
    variant: str  # what else sets the cell apart within its problem
    cell: Cell
    chosen: Setting | None
    labels: dict[int, str]  # by the `id` of each of the cell's settings

    @property
    def name(self) -> str:
        return f"{self.algorithm} {self.variant}".strip()

    @property
    def setting(self) -> str:
        return self.label(self.chosen) if self.chosen else ""

    @cached_property
    def settings(self) -> list[Setting]:
        """The cell's settings in the order of their values."""
        return sorted(self.cell.settings, key=lambda setting: [_sort_key(value) for value in setting.values.values()])

    @cached_property
    def val(self) -> Score | None:
        return score_over_seeds(self.chosen, "val") if self.chosen else None

    @cached_property
    def test(self) -> Score | None:
        return score_over_seeds(self.chosen, "test") if self.chosen else None

    @cached_property
    def baseline(self) -> Baseline | None:
        return baseline_over_seeds(self.chosen) if self.chosen else None

    @cached_property
    def published(self) -> Published | None:
        """A paper's figure is for a model that was trained from scratch on the problem, so other models have none."""
        if self.chosen is None or origins.is_transfer(self.cell) or wording.pretrained_model(self.chosen):
            return None
        return find_published(self.chosen.runs[0].config)

    @property
    def caveats(self) -> list[str]:
        """What a reader must know before trusting the row. The page and the exports show each of these."""
        runs = [run for setting in self.cell.settings for run in setting.runs]
        if self.chosen is None:
            state = "no setting has a score on every seed"
        elif wording.shortfall(self.chosen):
            state = wording.shortfall(self.chosen)
        elif any(run.results.status in wording.UNFINISHED for run in runs):
            state = "provisional: some trials haven't finished"
        else:
            state = "" if self.test else "not meta-tested"
        damage = wording.damage(self.chosen or self.cell.settings[0])
        model = wording.pretrained_model(self.chosen) if self.chosen else None
        return list(filter(None, [state, *damage, *wording.mixed_code(self.cell), model and f"pretrained: {model}"]))

    def label(self, setting: Setting) -> str:
        return self.labels[id(setting)]

    def showing(self, setting: Setting) -> "Entry":
        """The row as it would be with another of the cell's settings."""
        return self if setting is self.chosen else replace(self, chosen=setting)


@dataclass(frozen=True)
class Problem:
    title: str
    dataset: str  # its name, with the options that set it apart from others of that name
    values: dict[str, Any]
    metric: str
    entries: list[Entry]  # best first

    @property
    def n_way(self) -> int | None:
        return self.values.get("n_way")

    @property
    def k_shot(self) -> int | None:
        return self.values.get("k_shot")

    @property
    def shape(self) -> str:
        return origins.shape(self.values)

    @property
    def unit(self) -> str:
        """What the test scores' intervals are over."""
        return next((entry.test.unit for entry in self.entries if entry.test), "tasks")

    @property
    def higher_is_better(self) -> bool:
        return all(entry.cell.higher_is_better for entry in self.entries)

    @property
    def settings(self) -> list[tuple[Entry, Setting]]:
        return [(entry, setting) for entry in self.entries for setting in entry.settings]

    @cached_property
    def outer_differences(self) -> list[dict[str, Any]]:
        """For each entry, its values of the outer settings on which the chosen settings don't all agree."""
        outer = [_outer_values(entry.chosen) if entry.chosen else {} for entry in self.entries]
        keys = varying_keys(outer)
        return [wording.telling({key: values[key] for key in keys if key in values}) for values in outer]

    @property
    def outer_keys(self) -> list[str]:
        return list(dict.fromkeys(wording.short_key(key) for values in self.outer_differences for key in values))

    def outer_label(self, entry: Entry, besides: Collection[str] = ()) -> str:
        """The entry's side of the outer differences, without the keys in `besides`."""
        values = self.outer_differences[self.entries.index(entry)]
        return wording.label({key: values[key] for key in values if key not in besides}, self.outer_differences)


def rank_problems(cells: Sequence[Cell]) -> list[Problem]:
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(json.dumps(_problem_values(cell), sort_keys=True), []).append(cell)
    problems = []
    for group in groups.values():
        metrics = [run.results.metric for c in group for s in c.settings for run in s.runs]
        metric = next(filter(None, metrics), "accuracy")  # none has one if all failed before opening the data
        entries = sorted((_entry(cell, group) for cell in group), key=_rank, reverse=True)
        values = _problem_values(group[0])
        name = origins.data_name(values, [_problem_values(other[0]) for other in groups.values()])
        problems.append(Problem(f"{name} {origins.shape(values)}".strip(), name, values, metric, entries))
    return sorted(problems, key=lambda problem: wording.natural_order(problem.title))


def compare(entry: Entry, baseline: Entry) -> tuple[Difference | None, str]:
    """The paired difference on meta-test and its verdict, or why there is none."""
    if entry.test is None or baseline.test is None:
        return None, "not meta-tested"
    if entry.test.episodes is None or entry.test.episodes != baseline.test.episodes:
        return None, "different episodes: not paired"
    difference = paired_difference(entry.test, baseline.test)
    return difference, difference.verdict(entry.cell.higher_is_better) if difference else "no score for some tasks"


def variant_label(cell: Cell, rivals: Sequence[Cell], ignored: Collection[str] = ()) -> str:
    """What sets a cell apart from its rivals, besides its algorithm and what it was trained on."""
    # A transfer's validation belongs to another problem, so its val_tasks says nothing about this one.
    validated_here = [] if origins.is_transfer(cell) else [rival for rival in rivals if not origins.is_transfer(rival)]
    variant = {
        key: value
        for key, value in cell.values.items()
        if key not in ("choices.algorithm", *ignored)
        and not key.startswith(TRAINED_ON)
        and any(rival.values.get(key) != value for rival in (validated_here if key == "val_tasks" else rivals))
    }
    return wording.label(variant, [rival.values for rival in rivals])


def _rank(entry: Entry) -> tuple[float, float]:
    val, higher = entry.chosen.val_score if entry.chosen else None, entry.cell.higher_is_better
    return merit(entry.test.mean if entry.test else None, higher), merit(val, higher)


def _sort_key(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (0, wording.natural_order(wording.as_typed(value)))


def _problem_values(cell: Cell) -> dict[str, Any]:
    compared = cell.settings[0].runs[0].config.get("compare", [])
    return {
        key: value
        for key, value in origins.tested_on(cell).items()
        if not (key.startswith("dataset.") and key in compared)
    }


def _outer_values(setting: Setting) -> dict[str, Any]:
    """How a setting was trained, apart from its algorithm's own keys. The engine changes only the speed."""
    values = setting_values(setting.runs[0].config)
    return {key: value for key, value in values.items() if not key.startswith("algorithm.") and key != "engine"}


def _entry(cell: Cell, rivals: Sequence[Cell]) -> Entry:
    values = [{key: v for key, v in s.values.items() if key in s.runs[0].config} for s in cell.settings]
    mark = wording.pretrained_mark(cell.settings)  # Where only some settings are pretrained, their labels say so.
    return Entry(
        algorithm=str(cell.values["choices.algorithm"]),
        variant=" ".join(filter(None, [origins.transfer_label(cell, rivals), variant_label(cell, rivals), mark])),
        cell=cell,
        chosen=cell.winner or (cell.settings[0] if len(cell.settings) == 1 else None),
        labels={
            id(setting): f"{wording.label(own, values)} {'' if mark else wording.pretrained_mark([setting])}".strip()
            for setting, own in zip(cell.settings, values, strict=True)
        },
    )
