"""Cells arranged for comparison: one ranked table for each data set, N, K and protocol."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from meta_exp.base.names import name_some
from meta_exp.evaluation.selection import Cell, Setting, merit
from meta_exp.report import origins, wording
from meta_exp.report.caveats import Caveat, is_transductive
from meta_exp.report.rows import Row, leading_row, page_id, refuse_namesakes
from meta_exp.report.scores import Difference, paired_difference
from meta_exp.report.wording import Labels, Names


@dataclass(frozen=True, eq=False)
class Problem:
    dataset: str  # its name, with the options that set it apart from others of that name
    values: dict[str, Any]
    metric: str
    leaders: list[Row]  # one for each cell, best first
    names: Names

    @cached_property
    def id(self) -> str:
        return page_id(self.values)

    @property
    def shape(self) -> str:
        return self.names(origins.shape(self.values))

    @property
    def varies(self) -> bool:
        """Whether its episodes vary in size."""
        return origins.sizes_vary(self.values)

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

    @cached_property
    def rows(self) -> list[Row]:
        return [row for leader in self.leaders for row in leader.by_setting]

    @cached_property
    def outer_differences(self) -> dict[Row, dict[str, Any]]:
        """For each leader, its values of the outer settings on which the leaders don't all agree."""
        outer = {row: _outer_values(row.chosen) if row.chosen else {} for row in self.leaders}
        labels = Labels(list(outer.values()))
        return {row: wording.telling(labels.apart(own)) for row, own in outer.items()}

    def outer_label(self, leader: Row, besides: Collection[str] = ()) -> str:
        """The leader's side of the outer differences, without the keys in `besides`."""
        values = {key: value for key, value in self.outer_differences[leader].items() if key not in besides}
        return self.names(self._outer_labels.of(values))

    @cached_property
    def _outer_labels(self) -> Labels:
        return Labels(list(self.outer_differences.values()))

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


def rank_problems(
    cells: Sequence[Cell], names: Names | None = None, growing: Collection[str] = (), earlier: Sequence[Problem] = ()
) -> list[Problem]:
    """`growing` has the `cell_key`s of the cells for which a search has trials left to choose.

    Those of the `earlier` problems and their rows that haven't changed are kept, with all that they have worked out.
    """
    known = {row.cell_id: row for problem in earlier for row in problem.leaders}
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(json.dumps(_problem_values(cell), sort_keys=True), []).append(cell)
    problems, all_values, names = [], [_problem_values(group[0]) for group in groups.values()], names or Names()
    for values, group in zip(all_values, groups.values(), strict=True):
        metrics = (run.results.metric for c in group for s in c.settings for run in s.runs)
        metric = next(filter(None, metrics), "accuracy")  # none has one if all failed before opening the data
        among, leaders = origins.all_problems(group), {}
        for cell, variant in zip(group, origins.variant_labels(group), strict=True):
            words = [origins.transfer_label(cell, among), variant, wording.origin_mark(cell.settings)]
            arguments = cell, " ".join(filter(None, words)), metric, names, cell.settings[0].runs[0].cell_key in growing
            leader = known.get(page_id(cell.values))
            leader = leader if leader and leader.made_from == arguments else leading_row(*arguments)
            leaders[leader] = [cell.values["choices.algorithm"], *words]
        refuse_namesakes({row: row.name for row in leaders}, leaders)
        dataset, ranked = names(origins.data_name(values, all_values)), sorted(leaders, key=_rank, reverse=True)
        same = (problem for problem in earlier if (problem.leaders, problem.dataset) == (ranked, dataset))
        problems.append(next(same, None) or Problem(dataset, values, metric, ranked, names))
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
        for caveat in (each for each in row.caveats if each.message):
            having.setdefault(caveat, []).append(row.full_name)
    return [f"{label} ({name_some(names, 4)}): {message}" for (label, message), names in having.items()]


def _rank(row: Row) -> tuple[float, ...]:
    return tuple(
        merit(score.mean if score else None, row.cell.higher_is_better) for score in (row.test, row.val, row.val_so_far)
    )


def _problem_values(cell: Cell) -> dict[str, Any]:
    compared = [key for key in cell.settings[0].runs[0].config.get("compare", []) if key.startswith("dataset.")]
    return {key: value for key, value in origins.tested_on(cell).items() if key not in compared}


def _outer_values(setting: Setting) -> dict[str, Any]:
    """How a setting was trained, apart from its algorithm's own keys. The engine changes only the speed."""
    values = setting.runs[0].setting_values
    return {
        key: value
        for key, value in values.items()
        if not key.startswith("algorithm.") and key not in ("engine", "ensemble")
    }
