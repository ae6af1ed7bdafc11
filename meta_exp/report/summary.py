"""A sweep at a glance, one row a setting: for summary.csv and for the terminal."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console, Group
from rich.styled import Styled
from rich.table import Table

from meta_exp.base.formulas import defuse
from meta_exp.evaluation.score_text import interval, metric_name
from meta_exp.evaluation.selection import Cell, merit, varying_keys
from meta_exp.report import wording
from meta_exp.report.columns import COLUMNS, columns_of
from meta_exp.report.leaderboard import Problem, explanations, rank_problems
from meta_exp.report.rows import Row

LEADING_KEYS = ("choices.dataset", "n_way", "k_shot", "choices.algorithm")
LONGEST_ERROR = 70
MOST_SETTINGS = 12


def summary_rows(cells: Sequence[Cell]) -> list[dict[str, Any]]:
    return setting_rows(rank_problems(cells))


def setting_rows(problems: Sequence[Problem]) -> list[dict[str, Any]]:
    """Every row has the same keys, and None where it has no value. Each config key that differs is among them."""
    rows = {row: problem for problem in problems for row in problem.rows}
    keys = dict.fromkeys([*LEADING_KEYS, *(key for p in problems for row in p.leaders for key in row.cell.values)])
    keys |= dict.fromkeys(key for row in rows if row.chosen for key in row.chosen.values)
    keys |= dict.fromkeys(varying_keys([row.runs[0].setting_values for row in rows]))
    headings = {key: wording.short_key(key) for key in wording.telling(keys)}
    return [
        {heading: wording.scalar(row.runs[0].config.get(key)) for key, heading in headings.items()}
        | {column.key: column.value(row) for column in COLUMNS}
        | {"problem": problem.title}
        for row, problem in sorted(rows.items(), key=lambda pair: pair[0].arrival)
    ]


def csv_text(rows: Sequence[dict[str, Any]]) -> str:
    """No user's text can start a formula in it."""
    text = io.StringIO()
    csv.writer(text).writerows(map(defuse, fields) for fields in [*rows[:1], *(row.values() for row in rows)])
    return text.getvalue()


def summary_table(cells: Sequence[Cell]) -> Group:
    return terminal_tables(rank_problems(cells))


def terminal_tables(problems: Sequence[Problem], most: int = MOST_SETTINGS) -> Group:
    """For `print_table`: a table for each problem, and below it what its caveats mean.

    A cell with more than `most` settings shows only that many, the best first.
    """
    parts: list[Any] = []
    for problem in problems:
        rows = [row for leader in problem.leaders for row in _best(leader, most)]
        columns = columns_of("terminal", rows)
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        table.add_column("", no_wrap=True)
        table.add_column("Setting", overflow="fold")
        for column in columns:
            table.add_column(column.heading, justify="right", no_wrap=True)
        table.add_column("Notes", overflow="fold", max_width=12 if Console().width < 100 else 28)
        for row in rows:
            fields = ["*" * row.is_winner, row.full_name, *(column.text(row) for column in columns)]
            table.add_row(*fields, Styled(_notes(row), "yellow"), style="bold" if row.is_winner else None)
            if baseline := row.baseline:
                score = interval(baseline.score.mean, baseline.score.ci95, row.metric)
                paired = wording.paired(baseline.difference, row.baseline_verdict, row.metric)
                scores = [score if column.key == "test_mean" else "" for column in columns]
                table.add_row("", f"  against {baseline.name}", *scores, paired)
        parts += [Styled(f"{problem.title}, {metric_name(problem.metric)}", "underline"), table]
        if hidden := len(problem.rows) - len(rows):
            parts.append(Styled(f"  and {wording.count(hidden, 'more setting')}, which the report has\n", "dim"))
        parts += [Styled(f"{note}\n", "yellow") for note in [*problem.notes, *explanations(rows)]]
    unit = " or ".join(dict.fromkeys(problem.unit for problem in problems))
    return Group(*parts, Styled(f"* chosen on meta-validation   ± 95% interval over {unit}", "dim"))


def _best(leader: Row, most: int) -> list[Row]:
    def rank(row: Row) -> tuple[bool, bool, float]:
        return (
            row.leads,
            bool(row.val),
            merit(row.val_so_far.mean if row.val_so_far else None, row.cell.higher_is_better),
        )

    return sorted(leader.by_setting, key=rank, reverse=True)[:most] if leader.by_setting[most:] else leader.by_setting


def brief(error: str) -> str:
    line = " ".join(error.split())
    return line[:LONGEST_ERROR] + "…" * (len(line) > LONGEST_ERROR)


def _notes(row: Row) -> str:
    errors = [brief(run.results.error) for run in row.runs if run.results.error]
    return ": ".join(filter(None, ["; ".join(dict.fromkeys(caveat.label for caveat in row.caveats)), *errors[:1]]))
