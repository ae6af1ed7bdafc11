"""Tables of test scores as a paper gives them: methods against shots, noise and more, and transfer matrices."""

import json
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from meta_exp.evaluation.selection import merit
from meta_exp.report import origins, wording
from meta_exp.report.leaderboard import Problem
from meta_exp.report.rows import Row
from meta_exp.report.scores import Score, part_over_seeds
from meta_exp.report.wording import Labels

# These often follow the number of shots, and then don't make a method another method.
MAY_FOLLOW_SHOTS = ("n_query", "val_tasks", "test_tasks")
PARTS = {"ways": "by_ways", "shots": "by_shots", "data set": "by_dataset"}  # the fields of a test, by what they split
NOISE = "protocol.rate"
Fields = list[list[Row]]  # A field has a row for each test of its model on its column's problem.
Lines = dict[tuple[str, ...], Fields]  # by their labels


@dataclass(frozen=True)
class Pivot:
    title: str
    columns: list[Problem]
    headings: list[str]  # of the lines' labels, and then of the columns
    lines: Lines
    axis: str = ""  # What the columns of a breakdown differ in: noise, or one of `PARTS`.
    places: Sequence[float | str] = ()  # each column's value on that axis

    def score(self, row: Row, column: int) -> Score | None:
        if self.axis in PARTS:
            return part_over_seeds(row.runs, PARTS[self.axis], str(self.places[column])) if row.test else None
        return row.test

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

    @property
    def methods(self) -> dict[str, str]:
        """The algorithm of each line, by the line's name."""
        return {name: next(filter(None, fields))[0].algorithm for name, fields in self.by_name.items()}

    def shade(self, row: Row) -> float:
        """From 0 for the worst score to 1 for the best."""
        worst, best = self._extremes
        return (_merit(row) - worst) / (best - worst) if best > worst else 1.0

    @cached_property
    def _extremes(self) -> tuple[float, float]:
        merits = [_merit(row) for fields in self.lines.values() for field in fields for row in field]
        return min(merits), max(merits)


def methods_by_shots(problems: Sequence[Problem]) -> list[Pivot]:
    """One for each data set and protocol."""
    pivots = []
    for columns in _grouped(problems, lambda problem: (problem.dataset, origins.protocol_name(problem.values))):
        protocol = columns[0].names(origins.protocol_name(columns[0].values))
        headings = [problem.names(origins.sizes(problem.values)) or "Test" for problem in columns]
        pivots.append(_across(columns, f"{columns[0].dataset} {protocol}".strip(), headings, ["n_way", "k_shot"]))
    return pivots


def methods_by_protocols(problems: Sequence[Problem]) -> list[Pivot]:
    """One for each data set with several protocols, unless they differ only in noise, which is a breakdown."""
    balanced_first = sorted(problems, key=lambda problem: bool(origins.protocol_name(problem.values)))
    return [
        _across(
            columns,
            f"{columns[0].dataset} by protocol",
            [each.names(origins.shape(each.values, [other.values for other in columns])) for each in columns],
            {*_protocol_keys(columns), "n_way", "k_shot"},
        )
        for columns in _grouped(balanced_first, lambda problem: problem.dataset)
        if len({origins.protocol_name(each.values) for each in columns}) > 1 and None in map(_noise, columns)
    ]


def breakdowns(problems: Sequence[Problem]) -> list[Pivot]:
    """Where each method wins: its score by the share of wrong labels, and by ways, shots and data set within a test."""
    found, with_rate = [], [problem for problem in problems if _noise(problem) is not None]
    for group in _grouped(with_rate, lambda problem: (problem.dataset, origins.sizes(problem.values))):
        if len(group) > 1:
            columns = sorted(group, key=lambda problem: _noise(problem) or 0)
            keys = _protocol_keys(columns)
            headings = [
                f"{100 * rate:g}%" if (rate := each.values.get(NOISE)) is not None else "none" for each in columns
            ]
            title = f"{columns[0].dataset} {columns[0].names(origins.sizes(columns[0].values))}"
            pivot = _across(columns, title, headings, keys)
            found.append(replace(pivot, axis="noise", places=[_noise(each) or 0 for each in columns]))
    for problem in problems:
        for axis, field in PARTS.items():
            parts = {row: getattr(row.runs[0].results.test, field, None) for row in problem.leaders if row.test}
            names = sorted({name for each in parts.values() for name in each or ()}, key=wording.natural_order)
            if len(names) > 1:
                lines: Lines = {(row.name,): [[row]] * len(names) for row in parts if parts[row]}
                places: list[float | str] = [name if axis == "data set" else int(name) for name in names]
                held_out = problem.values.get("dataset.held_out") or ()
                headings = [problem.names(name) + " (held out)" * (name in held_out) for name in names]
                found.append(Pivot(problem.title, [problem] * len(names), ["Method", *headings], lines, axis, places))
    return found


def transfer_matrices(problems: Sequence[Problem]) -> list[Pivot]:
    """One for each N, K, protocol and metric at which some model was tested on another data set."""
    return list(filter(None, map(_by_data, _grouped(problems, lambda problem: problem.shape))))


def is_own_data(row: Row) -> bool:
    return origins.data_of(origins.trained_on(row.cell)) == origins.data_of(origins.tested_on(row.cell))


def protocol_label(row: Row, field: list[Row]) -> str:
    """What sets a test apart from the others of the same model on the same data."""
    episodes = [{key: each.cell.values.get(key) for key in ("n_query", "test_tasks")} for each in field]
    return Labels(episodes).difference(episodes[field.index(row)])


def _protocol_keys(problems: Sequence[Problem]) -> set[str]:
    return {key for each in problems for key in each.values if origins.is_of_protocol(key)} | {"protocol"}


def _noise(problem: Problem) -> float | None:
    """The share of wrong support labels. It is None under a protocol that departs from balanced in another way."""
    protocol, rate = problem.values.get("choices.protocol"), problem.values.get(NOISE, 0)
    return rate if protocol in (None, "noisy_labels") and isinstance(rate, int | float) else None


def _grouped(problems: Sequence[Problem], name: Callable[[Problem], Hashable]) -> list[list[Problem]]:
    groups: dict[Hashable, list[Problem]] = {}
    for problem in problems:
        groups.setdefault((name(problem), problem.metric), []).append(problem)
    return list(groups.values())


def _across(columns: list[Problem], title: str, headings: list[str], keys: Collection[str]) -> Pivot:
    """A line for each method, through problems that differ in the `keys`."""
    fixed = [
        key
        for key in MAY_FOLLOW_SHOTS
        if all(len({json.dumps(row.cell.values.get(key)) for row in column.leaders}) == 1 for column in columns)
    ]
    places = {row: column for column, problem in enumerate(columns) for row in problem.leaders}
    # A transfer's line follows one model, so it needs the keys that tell that model from those in any column.
    twins = _twins([row for row in places if origins.is_transfer(row.cell) and row.runs])
    cells = [
        replace(row.cell, values=row.cell.values | twins[row].apart(origins.model_values(row.runs)))
        if row in twins
        else row.cell
        for row in places
    ]
    among, lines = origins.all_problems(cells), Lines()
    for row, variant in zip(places, origins.variant_labels(cells, [*keys, *fixed]), strict=True):
        origin = origins.origin_label(row.cell, among) if origins.is_transfer(row.cell) else ""
        mark = wording.origin_mark([row.chosen] if row.chosen else row.cell.settings)
        name = columns[0].names(" ".join(filter(None, [row.algorithm, variant, mark, origin])))
        lines.setdefault((name,), [[] for _ in columns])[places[row]].append(row)
    return Pivot(title, columns, ["Method", *headings], _with_own_problems(lines, columns))


def _twins(rows: Sequence[Row]) -> dict[Row, Labels]:
    """What tells each row's model from the others of the same algorithm and origin."""
    kinds: dict[str, list[Row]] = {}
    for row in rows:
        kinds.setdefault(json.dumps([row.algorithm, origins.trained_on(row.cell)], sort_keys=True), []).append(row)
    labels = [Labels([origins.model_values(row.runs) for row in kind]) for kind in kinds.values()]
    return {row: each for kind, each in zip(kinds.values(), labels, strict=True) for row in kind}


def _with_own_problems(lines: Lines, columns: list[Problem]) -> Lines:
    """Give a model that was tested on other problems its own score too, and drop a line that then adds nothing."""

    def rows(fields: Fields) -> set[Row]:
        return {row for field in fields for row in field}

    transfers = {name: line for name, line in lines.items() if any(origins.is_transfer(r.cell) for r in rows(line))}
    for column, problem in enumerate(columns if transfers else ()):
        own = {_identity(row): row for row in reversed(problem.rows) if not origins.is_transfer(row.cell)}
        for fields in (fields for fields in transfers.values() if not fields[column]):
            fields[column] += [own[model] for row in rows(fields) if row.runs and (model := _identity(row)) in own][:1]
    repeated = {row for fields in transfers.values() for row in rows(fields)}
    return {name: fields for name, fields in lines.items() if name in transfers or rows(fields) - repeated}


def _by_data(problems: list[Problem]) -> Pivot | None:
    # A test of other weights is a cell of its own, so it is among the leaders.
    tests = (row for problem in problems for row in problem.leaders if row.test and row.test.mean is not None)
    if not (crossing := [row for row in tests if not is_own_data(row)]):
        return None
    tested = {row: problem for problem in problems for row in problem.rows if row.test and row.test.mean is not None}
    # Beside those models stand the same methods as they were trained on each of the data sets involved.
    data = list(
        {repr(each): each for each in map(origins.data_of, origins.all_problems(r.cell for r in crossing))}.values()
    )
    methods = {row.algorithm for row in crossing}
    models: dict[str, list[Row]] = {}
    for row in tested:
        if row.algorithm in methods and origins.data_of(origins.trained_on(row.cell)) in data:
            models.setdefault(_identity(row), []).append(row)
    columns = [each for each in problems if any(tested[row] is each for rows in models.values() for row in rows)]
    twins, names, lines = _twins([rows[0] for rows in models.values()]), problems[0].names, Lines()
    for rows in models.values():
        first = rows[0]
        sides = origins.trained_on(first.cell), origins.tested_on(first.cell)
        mark = wording.origin_mark([first.chosen]) if first.chosen else ""
        method = [first.algorithm, twins[first].difference(origins.model_values(first.runs)), mark]
        origin = [origins.data_name(sides[0], data), origins.shape(sides[0], sides)]
        labels = tuple(names(" ".join(filter(None, words))) for words in (method, origin))
        for row in rows:
            lines.setdefault(labels, [[] for _ in columns])[columns.index(tested[row])].append(row)
    targets = [names(origins.data_name(problem.values, data)) for problem in columns]
    in_order = sorted(lines.items(), key=lambda line: list(map(wording.natural_order, line[0])))
    return Pivot(
        problems[0].shape, columns, ["Method", "Trained on", *(f"→ {each}" for each in targets)], dict(in_order)
    )


def _identity(row: Row) -> str:
    """It is the same for every test of the same weights with the same inner loop, whatever the episodes."""
    return json.dumps([origins.trained_on(row.cell), origins.model_values(row.runs)], sort_keys=True)


def _merit(row: Row) -> float:
    return merit(row.test.mean if row.test else None, row.cell.higher_is_better)
