"""Tables of test scores as a paper gives them: methods against shots, and training data against test data."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from meta_exp.evaluation.selection import Cell, merit, varying_keys
from meta_exp.report import origins, wording
from meta_exp.report.leaderboard import Problem, Row, variant_label

# These often follow the number of shots, and then don't make a method another method.
MAY_FOLLOW_SHOTS = ("n_query", "val_tasks", "test_tasks")
Fields = list[list[Row]]  # A field has a row for each test of its model on its column's problem.


@dataclass(frozen=True)
class Pivot:
    title: str
    columns: list[Problem]
    headings: list[str]  # of the lines' labels, and then of the columns
    lines: dict[tuple[str, ...], Fields]  # by their labels

    @property
    def metric(self) -> str:
        return self.columns[0].metric

    @property
    def unit(self) -> str:
        """What the intervals are over."""
        return " or ".join(dict.fromkeys(problem.unit for problem in self.columns))

    @property
    def by_name(self) -> dict[str, Fields]:
        return {", trained on ".join(labels): fields for labels, fields in self.lines.items()}

    def shade(self, row: Row) -> float:
        """From 0 for the worst score to 1 for the best."""
        merits = [_merit(each) for fields in self.lines.values() for field in fields for each in field]
        return (_merit(row) - min(merits)) / (max(merits) - min(merits)) if max(merits) > min(merits) else 1.0


def methods_by_shots(problems: Sequence[Problem]) -> list[Pivot]:
    return list(map(_by_shots, _grouped(problems, lambda problem: problem.dataset)))


def transfer_matrices(problems: Sequence[Problem]) -> list[Pivot]:
    """One for each N, K and metric at which some model was tested on another data set."""
    return list(filter(None, map(_by_data, _grouped(problems, lambda problem: problem.shape))))


def is_own_data(row: Row) -> bool:
    return origins.data_of(origins.trained_on(row.cell)) == origins.data_of(origins.tested_on(row.cell))


def protocol_label(row: Row, field: list[Row]) -> str:
    """What sets a test apart from the others of the same model on the same data."""
    protocols = [{key: each.cell.values.get(key) for key in ("n_query", "test_tasks")} for each in field]
    return wording.difference(protocols[field.index(row)], protocols)


def _grouped(problems: Sequence[Problem], name: Callable[[Problem], str]) -> list[list[Problem]]:
    groups: dict[tuple[str, str], list[Problem]] = {}
    for problem in problems:
        groups.setdefault((name(problem), problem.metric), []).append(problem)
    return list(groups.values())


def _by_shots(columns: list[Problem]) -> Pivot:
    fixed = [
        key
        for key in MAY_FOLLOW_SHOTS
        if all(len({json.dumps(row.cell.values.get(key)) for row in column.leaders}) == 1 for column in columns)
    ]
    leaders = [row for problem in columns for row in problem.leaders]
    cells = {row: _with_its_model(row, leaders) for row in leaders}
    rivals = list(cells.values())
    lines: dict[tuple[str, ...], Fields] = {}
    for column, problem in enumerate(columns):
        for row in problem.leaders:
            origin = origins.origin_label(row.cell, rivals) if origins.is_transfer(row.cell) else ""
            mark = wording.pretrained_mark([row.chosen] if row.chosen else row.cell.settings)
            variant = variant_label(cells[row], rivals, ["n_way", "k_shot", *fixed])
            name = " ".join(filter(None, [row.algorithm, variant, mark, origin]))
            lines.setdefault((name,), [[] for _ in columns])[column].append(row)
    headings = ["Method", *(problem.shape for problem in columns)]
    return Pivot(columns[0].dataset, columns, headings, _with_own_problems(lines, columns))


def _with_its_model(row: Row, rows: Sequence[Row]) -> Cell:
    """A transfer's line follows one model, so it needs the keys that tell that model from those in any column."""
    if not origins.is_transfer(row.cell):
        return row.cell
    transfers = [each for each in rows if origins.is_transfer(each.cell)]
    return replace(row.cell, values=row.cell.values | _model_difference(row, transfers)[0])


def _model_difference(row: Row, rows: Sequence[Row]) -> tuple[origins.Values, list[origins.Values]]:
    """The values that tell the row's model from others of the same algorithm and origin, and those models' values."""
    kind, own = (row.algorithm, origins.trained_on(row.cell)), origins.model_values(row.runs)
    twins = [
        origins.model_values(each.runs) for each in rows if (each.algorithm, origins.trained_on(each.cell)) == kind
    ]
    return {key: own[key] for key in varying_keys(twins) if key in own}, twins


def _with_own_problems(lines: dict[tuple[str, ...], Fields], columns: list[Problem]) -> dict[tuple[str, ...], Fields]:
    """Give each model that was tested at other shots its score at its own, and drop a line that then adds nothing."""

    def rows(fields: Fields) -> set[Row]:
        return {row for field in fields for row in field}

    transfers = {name: line for name, line in lines.items() if any(origins.is_transfer(r.cell) for r in rows(line))}
    for fields in transfers.values():
        models = {_identity(row) for row in rows(fields) if row.chosen}
        for field, problem in zip(fields, columns, strict=True):
            own = [row for row in problem.rows if not origins.is_transfer(row.cell) and _identity(row) in models]
            field += [] if field else own[:1]
    repeated = {row for fields in transfers.values() for row in rows(fields)}
    return {name: fields for name, fields in lines.items() if name in transfers or rows(fields) - repeated}


def _by_data(problems: list[Problem]) -> Pivot | None:
    tested = {row: problem for problem in problems for row in problem.rows if row.test and row.test.mean is not None}
    if not (crossing := [row for row in tested if not is_own_data(row)]):
        return None
    # Beside those models stand the same methods as they were trained on each of the data sets involved.
    data = [origins.data_of(side(row.cell)) for row in crossing for side in (origins.trained_on, origins.tested_on)]
    methods = {row.algorithm for row in crossing}
    models: dict[str, list[Row]] = {}
    for row in tested:
        if row.algorithm in methods and origins.data_of(origins.trained_on(row.cell)) in data:
            models.setdefault(_identity(row), []).append(row)
    columns = [each for each in problems if any(tested[row] is each for rows in models.values() for row in rows)]
    firsts, lines = [rows[0] for rows in models.values()], {}
    for first, rows in zip(firsts, models.values(), strict=True):
        origin, target = origins.trained_on(first.cell), origins.tested_on(first.cell)
        keys = [key for key in origins.SHAPE_KEYS if origin.get(key) != target.get(key)]
        mark = wording.pretrained_mark([first.chosen]) if first.chosen else ""
        method = " ".join(filter(None, [first.algorithm, wording.label(*_model_difference(first, firsts)), mark]))
        labels: tuple[str, ...] = method, f"{origins.data_name(origin, data)} {origins.shape(origin, keys)}".strip()
        lines[labels] = [[row for row in rows if tested[row] is problem] for problem in columns]
    headings = ["Method", "Trained on", *(f"→ {origins.data_name(problem.values, data)}" for problem in columns)]
    in_order = sorted(lines.items(), key=lambda line: list(map(wording.natural_order, line[0])))
    return Pivot(problems[0].shape, columns, headings, dict(in_order))


def _identity(row: Row) -> str:
    """It is the same for every test of the same weights with the same inner loop, whatever the episodes."""
    return json.dumps([origins.trained_on(row.cell), origins.model_values(row.runs)], sort_keys=True)


def _merit(row: Row) -> float:
    return merit(row.test.mean if row.test else None, row.cell.higher_is_better)
