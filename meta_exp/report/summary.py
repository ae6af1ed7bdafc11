"""A sweep at a glance, one row a setting: for summary.csv and for the terminal."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Group
from rich.styled import Styled
from rich.table import Table

from meta_exp.base.formulas import defuse
from meta_exp.evaluation.score_text import interval, metric_name
from meta_exp.evaluation.selection import Cell
from meta_exp.report import wording
from meta_exp.report.columns import COLUMNS, columns_of
from meta_exp.report.leaderboard import Problem, Row, explanations, rank_problems

LEADING_KEYS = ("choices.dataset", "n_way", "k_shot", "choices.algorithm")
LONGEST_ERROR = 70


def summary_rows(cells: Sequence[Cell], problems: Sequence[Problem] = ()) -> list[dict[str, Any]]:
    """Every row has the same keys, and None where it has no value. Pass the cells' `problems` if they are at hand."""
    rows = {id(row.chosen): row for problem in problems or rank_problems(cells) for row in problem.rows}
    settings = [setting for cell in cells for setting in cell.settings]
    keys: dict[str, Any] = dict.fromkeys(LEADING_KEYS)
    for values in [*(cell.values for cell in cells), *(setting.values for setting in settings)]:
        keys |= wording.telling(values)
    return [
        {wording.short_key(key): _scalar(setting.runs[0].config.get(key)) for key in keys}
        | {column.key: column.value(rows[id(setting)]) for column in COLUMNS}
        for setting in settings
    ]


def csv_text(rows: Sequence[dict[str, Any]]) -> str:
    """No user's text can start a formula in it."""
    text = io.StringIO()
    csv.writer(text).writerows(map(defuse, fields) for fields in [*rows[:1], *(row.values() for row in rows)])
    return text.getvalue()


def summary_table(cells: Sequence[Cell]) -> Group:
    """For `print_table`: a table for each problem, and below it what its caveats mean."""
    parts: list[Any] = []
    problems, columns = rank_problems(cells), columns_of("terminal")
    for problem in problems:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        table.add_column("", no_wrap=True)
        table.add_column("Setting", overflow="fold")
        for column in columns:
            table.add_column(column.heading, justify="right", no_wrap=True)
        table.add_column("Notes", overflow="fold", max_width=28)
        for row in problem.rows:
            fields = ["*" * row.is_winner, row.full_name, *(column.text(row) for column in columns)]
            table.add_row(*fields, Styled(_notes(row), "yellow"), style="bold" if row.is_winner else None)
            if baseline := row.baseline:
                score = interval(baseline.score.mean, baseline.score.ci95, row.metric)
                paired = wording.paired(baseline.difference, row.baseline_verdict, row.metric)
                scores = [score if column.key == "test_mean" else "" for column in columns]
                table.add_row("", f"  against {baseline.name}", *scores, paired)
        parts += [Styled(f"{problem.title}, {metric_name(problem.metric)}", "underline"), table]
        parts += [Styled(f"{note}\n", "yellow") for note in [*problem.notes, *explanations(problem.rows)]]
    unit = " or ".join(dict.fromkeys(problem.unit for problem in problems))
    return Group(*parts, Styled(f"* chosen on meta-validation   ± 95% interval over {unit}", "dim"))


def _notes(row: Row) -> str:
    error = " ".join(next(filter(None, (run.results.error for run in row.runs)), "").split())
    if error:
        error = f": {error[:LONGEST_ERROR]}{'…' * (len(error) > LONGEST_ERROR)}"
    return "; ".join(caveat.label for caveat in row.caveats) + error


def _scalar(value: Any) -> Any:
    return wording.as_typed(value) if isinstance(value, list) else value
