"""Training data against test data: how each model scores on data sets other than its own."""

from collections.abc import Sequence
from dataclasses import dataclass

from meta_exp.evaluation.selection import Setting, merit, varying_keys
from meta_exp.report import origins, wording
from meta_exp.report.leaderboard import Entry, Problem

PROTOCOL_KEYS = ("n_query", "test_tasks")


@dataclass(frozen=True)
class Field:
    entry: Entry
    note: str  # what sets it apart from the other tests of the same model on the same data, if there are any
    is_own_data: bool
    shade: float  # from 0 for the matrix's worst score to 1 for its best


@dataclass(frozen=True)
class Row:
    method: str
    trained_on: str
    fields: list[list[Field]]  # for each column


@dataclass(frozen=True)
class Matrix:
    shape: str
    metric: str
    unit: str  # what the intervals are over
    columns: list[str]
    rows: list[Row]


def transfer_matrices(problems: Sequence[Problem]) -> list[Matrix]:
    """One for each N, K and metric at which some model was tested on another data set."""
    groups: dict[tuple[str, str], list[Problem]] = {}
    for problem in problems:
        groups.setdefault((problem.shape, problem.metric), []).append(problem)
    return [matrix for group in groups.values() if (matrix := _matrix(group))]


def _matrix(problems: list[Problem]) -> Matrix | None:
    models: dict[str, list[tuple[Problem, Entry]]] = {}
    for problem in problems:
        for entry, setting in problem.settings:
            if (test := entry.showing(setting).test) and test.mean is not None:
                models.setdefault(origins.model_identity(entry.cell, setting), []).append(
                    (problem, entry.showing(setting))
                )
    crossing = [entry for tests in models.values() for _, entry in tests if not _is_own_data(entry)]
    if not crossing:
        return None
    # Beside those models stand the same methods as they were trained on each of the data sets involved.
    data = [origins.data_of(side(entry.cell)) for entry in crossing for side in (origins.trained_on, origins.tested_on)]
    methods = {entry.algorithm for entry in crossing}
    shown = [
        tests
        for tests in models.values()
        if tests[0][1].algorithm in methods and origins.data_of(origins.trained_on(tests[0][1].cell)) in data
    ]
    columns = {id(problem): (problem, entry) for tests in shown for problem, entry in tests}
    order = [columns[id(problem)] for problem in problems if id(problem) in columns]
    merits = [_merit(entry) for tests in shown for _, entry in tests]
    limits, firsts = (min(merits), max(merits)), [tests[0][1] for tests in shown]
    rows = [
        Row(
            _method(first, firsts),
            _origin(first, data),
            [_fields([entry for own, entry in tests if own is problem], limits) for problem, _ in order],
        )
        for first, tests in zip(firsts, shown, strict=True)
    ]
    return Matrix(
        shape=problems[0].shape,
        metric=problems[0].metric,
        unit=" or ".join(dict.fromkeys(problem.unit for problem, _ in order)),
        columns=[origins.data_name(origins.tested_on(entry.cell), data) for _, entry in order],
        rows=sorted(rows, key=lambda row: (wording.natural_order(row.method), wording.natural_order(row.trained_on))),
    )


def _is_own_data(entry: Entry) -> bool:
    return origins.data_of(origins.trained_on(entry.cell)) == origins.data_of(origins.tested_on(entry.cell))


def _merit(entry: Entry) -> float:
    return merit(entry.test.mean if entry.test else None, entry.cell.higher_is_better)


def _fields(entries: list[Entry], limits: tuple[float, float]) -> list[Field]:
    (worst, best), protocols = limits, [{key: e.cell.values.get(key) for key in PROTOCOL_KEYS} for e in entries]
    return [
        Field(
            entry,
            wording.label({key: protocol[key] for key in varying_keys(protocols)}, protocols),
            _is_own_data(entry),
            (_merit(entry) - worst) / (best - worst) if best > worst else 1.0,
        )
        for entry, protocol in zip(entries, protocols, strict=True)
    ]


def _origin(entry: Entry, among: list[origins.Values]) -> str:
    origin, target = origins.trained_on(entry.cell), origins.tested_on(entry.cell)
    keys = [key for key in origins.SHAPE_KEYS if origin.get(key) != target.get(key)]
    return f"{origins.data_name(origin, among)} {origins.shape(origin, keys)}".strip()


def _method(entry: Entry, rows: list[Entry]) -> str:
    """The algorithm, with the keys that tell the row from others of the same algorithm and origin."""

    def values(setting: Setting | None) -> origins.Values:
        return origins.model_values(setting) if setting else {}

    origin = origins.trained_on(entry.cell)
    twins = [values(e.chosen) for e in rows if (e.algorithm, origins.trained_on(e.cell)) == (entry.algorithm, origin)]
    own = values(entry.chosen)
    label = wording.label({key: own[key] for key in varying_keys(twins) if key in own}, twins)
    mark = wording.pretrained_mark([entry.chosen]) if entry.chosen else ""
    return " ".join(filter(None, [entry.algorithm, label, mark]))
