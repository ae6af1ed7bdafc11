"""The results on one data set as a paper gives them: a row for each method, and a column for each N and K."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from meta_exp.evaluation.selection import Cell, varying_keys
from meta_exp.report import origins, wording
from meta_exp.report.leaderboard import Entry, Problem, variant_label

# These often follow the number of shots, and then don't make a method another method.
MAY_FOLLOW_SHOTS = ("n_query", "val_tasks", "test_tasks")


@dataclass(frozen=True)
class Grid:
    title: str
    metric: str
    columns: list[Problem]
    rows: dict[str, list[Entry | None]]  # by the method's name

    @property
    def unit(self) -> str:
        """What the test scores' intervals are over."""
        return "groups" if any(problem.unit == "groups" for problem in self.columns) else "tasks"


def methods_by_shots(problems: Sequence[Problem]) -> list[Grid]:
    groups: dict[tuple[str, str], list[Problem]] = {}
    for problem in problems:
        groups.setdefault((problem.dataset, problem.metric), []).append(problem)
    return [_grid(title, metric, group) for (title, metric), group in groups.items()]


def _grid(title: str, metric: str, problems: list[Problem]) -> Grid:
    columns = sorted(problems, key=lambda problem: (problem.n_way or 0, problem.k_shot or 0))
    ignored = ["n_way", "k_shot", *(key for key in MAY_FOLLOW_SHOTS if _is_fixed_in_each_column(key, columns))]
    entries = [entry for problem in columns for entry in problem.entries]
    by_entry = {entry: _with_its_model(entry.cell, [each.cell for each in entries]) for entry in entries}
    cells = list(by_entry.values())
    rows: dict[str, list[Entry | None]] = {}
    for column, problem in enumerate(columns):
        for entry in problem.entries:
            origin = origins.origin_label(entry.cell, cells) if origins.is_transfer(entry.cell) else ""
            mark = wording.pretrained_mark([entry.chosen] if entry.chosen else entry.settings)
            variant = variant_label(by_entry[entry], cells, ignored)
            name = " ".join(filter(None, [entry.algorithm, variant, mark, origin]))
            rows.setdefault(name, [None] * len(columns))[column] = entry
    return Grid(title, metric, columns, _with_own_problems(rows, columns))


def _with_its_model(cell: Cell, cells: Sequence[Cell]) -> Cell:
    """A transfer's row follows one model, so it needs the keys that tell that model from those in any column."""
    if not origins.is_transfer(cell):
        return cell
    twins = [
        origins.model_values(other.settings[0])
        for other in cells
        if origins.is_transfer(other)
        and origins.trained_on(other) == origins.trained_on(cell)
        and other.values["choices.algorithm"] == cell.values["choices.algorithm"]
    ]
    own = origins.model_values(cell.settings[0])
    return replace(cell, values=cell.values | {key: own[key] for key in varying_keys(twins) if key in own})


def _with_own_problems(rows: dict[str, list[Entry | None]], columns: list[Problem]) -> dict[str, list[Entry | None]]:
    """Give each model that was tested at other shots its score at its own, and drop a row that then adds nothing."""
    transfers = {name: row for name, row in rows.items() if any(e and origins.is_transfer(e.cell) for e in row)}
    for row in transfers.values():
        models = {origins.model_identity(entry.cell, entry.chosen) for entry in row if entry and entry.chosen}
        for column, problem in enumerate(columns):
            own = (
                entry.showing(setting)
                for entry, setting in problem.settings
                if not origins.is_transfer(entry.cell) and origins.model_identity(entry.cell, setting) in models
            )
            row[column] = row[column] or next(own, None)
    repeated = {id(entry.chosen) for row in transfers.values() for entry in row if entry and entry.chosen}
    return {
        name: row
        for name, row in rows.items()
        if name in transfers or not all(id(entry.chosen) in repeated for entry in row if entry)
    }


def _is_fixed_in_each_column(key: str, columns: Sequence[Problem]) -> bool:
    return all(len({json.dumps(entry.cell.values.get(key)) for entry in column.entries}) == 1 for column in columns)
