"""Cells arranged for comparison: one ranked table for each data set, N and K."""

import hashlib
import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from meta_exp.base.names import name_some
from meta_exp.evaluation.score_text import MISSING, interval
from meta_exp.evaluation.selection import Cell, Run, Setting, cell_values, merit, setting_values, varying_keys
from meta_exp.report import origins, wording
from meta_exp.report.caveats import Caveat, findings_of, is_transductive, transduction
from meta_exp.report.published import Published, find_published
from meta_exp.report.scores import Baseline, Difference, Score, baseline_over_seeds, paired_difference, score_over_seeds
from meta_exp.runs.origin import TRAINED_ON


@dataclass(frozen=True, eq=False)
class Row:
    """A cell, with the scores of its `chosen` setting. The row that `leads` has its winner, or its only setting."""

    algorithm: str
    variant: str  # what else sets the cell apart within its problem
    metric: str
    cell: Cell
    chosen: Setting | None
    labels: dict[int, str]  # by the `id` of each of the cell's settings
    of_cell: list[Caveat]
    leads: bool = True

    @property
    def name(self) -> str:
        return f"{self.algorithm} {self.variant}".strip()

    @property
    def setting(self) -> str:
        return self.labels.get(id(self.chosen), "")

    @property
    def full_name(self) -> str:
        return f"{self.name} {self.setting}".strip()

    @property
    def runs(self) -> list[Run]:
        return self.chosen.runs if self.chosen else []

    @cached_property
    def values(self) -> dict[str, Any]:
        """All that the setting's seeds share."""
        return cell_values(self.runs[0].config) | setting_values(self.runs[0].config) if self.runs else self.cell.values

    @cached_property
    def id(self) -> str:
        return _identifier(self.values)

    @cached_property
    def cell_id(self) -> str:
        return _identifier(self.cell.values)

    @property
    def is_winner(self) -> bool:
        return self.leads and self.val is not None and self.chosen is self.cell.winner

    @cached_property
    def by_setting(self) -> list["Row"]:
        """A row for each of the cell's settings, in the order of their values."""
        settings = sorted(self.cell.settings, key=lambda setting: list(map(_sort_key, setting.values.values())))
        return [self if each is self.chosen else replace(self, chosen=each, leads=False) for each in settings]

    @cached_property
    def val(self) -> Score | None:
        """None unless every seed has finished."""
        return score_over_seeds(self.chosen, "val") if self.chosen and self.chosen.val_score is not None else None

    @cached_property
    def test(self) -> Score | None:
        return score_over_seeds(self.chosen, "test") if self.chosen else None

    def test_text(self) -> str:
        return interval(self.test.mean, self.test.ci95, self.metric) if self.test else MISSING

    @cached_property
    def baseline(self) -> Baseline | None:
        return baseline_over_seeds(self.chosen) if self.chosen else None

    @property
    def baseline_verdict(self) -> str:
        """A baseline answers each query alone."""
        assert self.baseline
        return self.baseline.verdict + "; only the method is transductive" * bool(is_transductive(self.runs))

    @cached_property
    def published(self) -> Published | None:
        """A paper's figure is for a model that was trained from scratch on the problem, so other models have none."""
        if self.chosen is None or origins.is_transfer(self.cell) or wording.pretrained_model(self.chosen):
            return None
        return find_published(self.runs[0].config)

    @cached_property
    def findings(self) -> list[Caveat]:
        return findings_of(self.runs or self.cell.settings[0].runs) + self.of_cell

    @property
    def marks(self) -> list[Caveat]:
        """The caveats that follow the score into a chart's legend."""
        return transduction(self.runs) + self.findings

    @cached_property
    def caveats(self) -> list[Caveat]:
        """What a reader must know before trusting the row. Every table shows each of these."""
        model = self.chosen and wording.pretrained_model(self.chosen)
        return self.marks + [Caveat(text) for text in (self._state(), model and f"pretrained: {model}") if text]

    def _state(self) -> str:
        if self.chosen is None:
            return "no setting has a score on every seed"
        if (shortfall := wording.shortfall(self.chosen)) or not self.leads:
            return shortfall
        if any(run.results.status in wording.UNFINISHED for setting in self.cell.settings for run in setting.runs):
            return "provisional: some trials haven't finished"
        return "" if self.test else "not meta-tested"


@dataclass(frozen=True)
class Problem:
    dataset: str  # its name, with the options that set it apart from others of that name
    values: dict[str, Any]
    metric: str
    leaders: list[Row]  # one for each cell, best first

    @cached_property
    def id(self) -> str:
        return _identifier(self.values)

    @property
    def shape(self) -> str:
        return origins.shape(self.values)

    @property
    def title(self) -> str:
        return f"{self.dataset} {self.shape}".strip()

    @property
    def unit(self) -> str:
        """What the test scores' intervals are over."""
        return next((row.test.unit for row in self.leaders if row.test), "tasks")

    @cached_property
    def higher_is_better(self) -> bool:
        return all(row.cell.higher_is_better for row in self.leaders)

    @property
    def rows(self) -> list[Row]:
        return [row for leader in self.leaders for row in leader.by_setting]

    @cached_property
    def outer_differences(self) -> dict[Row, dict[str, Any]]:
        """For each leader, its values of the outer settings on which the leaders don't all agree."""
        outer = {row: _outer_values(row.chosen) if row.chosen else {} for row in self.leaders}
        keys = varying_keys(list(outer.values()))
        return {row: wording.telling({key: own[key] for key in keys if key in own}) for row, own in outer.items()}

    def outer_label(self, leader: Row, besides: Collection[str] = ()) -> str:
        """The leader's side of the outer differences, without the keys in `besides`."""
        values = {key: value for key, value in self.outer_differences[leader].items() if key not in besides}
        return wording.label(values, list(self.outer_differences.values()))

    @cached_property
    def notes(self) -> list[str]:
        """What a reader must know before comparing the rows, with each other or with a paper's."""
        options = origins.unusual_options(self.values)
        outer = dict.fromkeys(wording.short_key(key) for values in self.outer_differences.values() for key in values)
        marked = {bool(is_transductive(row.runs)) for row in self.leaders if row.test}
        return [
            *([f"The data has {options}."] if options else []),
            *([f"The outer settings differ in {', '.join(outer)}."] if outer else []),
            *(["Transductive rows are compared with unmarked ones."] if len(marked) > 1 else []),
        ]


def rank_problems(cells: Sequence[Cell]) -> list[Problem]:
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(json.dumps(_problem_values(cell), sort_keys=True), []).append(cell)
    problems, all_values = [], [_problem_values(group[0]) for group in groups.values()]
    for values, group in zip(all_values, groups.values(), strict=True):
        metrics = [run.results.metric for c in group for s in c.settings for run in s.runs]
        metric = next(filter(None, metrics), "accuracy")  # none has one if all failed before opening the data
        leaders = sorted((_leader(cell, group, metric) for cell in group), key=_rank, reverse=True)
        problems.append(Problem(origins.data_name(values, all_values), values, metric, leaders))
    return sorted(problems, key=lambda problem: wording.natural_order(problem.title))


def compare(row: Row, other: Row) -> tuple[Difference | None, str]:
    """The paired difference on meta-test and its verdict, or why there is none."""
    if row.test is None or other.test is None:
        return None, "not meta-tested"
    if row.test.episodes is None or row.test.episodes != other.test.episodes:
        return None, "different episodes: not paired"
    if not (difference := paired_difference(row.test, other.test)):
        return None, "no score for some tasks"
    marked = [each.name for each in (row, other) if is_transductive(each.runs)]
    unequal = f"; only {marked[0]} is marked transductive" if len(marked) == 1 else ""
    return difference, difference.verdict(row.runs[0].results.higher_is_better) + unequal


def explanations(rows: Iterable[Row]) -> list[str]:
    """The message of each caveat, once, with the rows that have it."""
    having: dict[Caveat, list[str]] = {}
    for row in rows:
        for caveat in row.marks:
            having.setdefault(caveat, []).append(row.full_name)
    return [f"{label} ({name_some(names, 4)}): {message}" for (label, message), names in having.items()]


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


def _identifier(values: dict[str, Any]) -> str:
    """A name for the page's address. Unlike a rank or a label, it stays the same when more runs arrive."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:10]


def _rank(row: Row) -> tuple[float, ...]:
    return tuple(merit(score.mean if score else None, row.cell.higher_is_better) for score in (row.test, row.val))


def _sort_key(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (0, wording.natural_order(wording.as_typed(value)))


def _problem_values(cell: Cell) -> dict[str, Any]:
    compared = [key for key in cell.settings[0].runs[0].config.get("compare", []) if key.startswith("dataset.")]
    return {key: value for key, value in origins.tested_on(cell).items() if key not in compared}


def _outer_values(setting: Setting) -> dict[str, Any]:
    """How a setting was trained, apart from its algorithm's own keys. The engine changes only the speed."""
    values = setting_values(setting.runs[0].config)
    return {key: value for key, value in values.items() if not key.startswith("algorithm.") and key != "engine"}


def _leader(cell: Cell, rivals: Sequence[Cell], metric: str) -> Row:
    values = [{key: v for key, v in s.values.items() if key in s.runs[0].config} for s in cell.settings]
    mark = wording.pretrained_mark(cell.settings)  # Where only some settings are pretrained, their labels say so.
    return Row(
        algorithm=str(cell.values["choices.algorithm"]),
        variant=" ".join(filter(None, [origins.transfer_label(cell, rivals), variant_label(cell, rivals), mark])),
        metric=metric,
        cell=cell,
        chosen=cell.winner or (cell.settings[0] if len(cell.settings) == 1 else None),
        labels={
            id(setting): f"{wording.label(own, values)} {'' if mark else wording.pretrained_mark([setting])}".strip()
            for setting, own in zip(cell.settings, values, strict=True)
        },
        of_cell=[Caveat(finding.label, finding.message) for finding in cell.findings],
    )
