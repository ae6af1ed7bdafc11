"""The tables for a paper: methods × shots, where each method wins, transfer, and then each problem in detail."""

import string
from collections.abc import Iterator, Sequence
from dataclasses import replace

from meta_exp.evaluation.score_text import MISSING, interval, metric_name
from meta_exp.evaluation.selection import merit
from meta_exp.report import wording
from meta_exp.report.columns import columns_of
from meta_exp.report.leaderboard import Problem, compare, explanations
from meta_exp.report.markup import Table, as_latex, as_markdown
from meta_exp.report.pivots import (
    PARTS,
    Fields,
    Pivot,
    breakdowns,
    methods_by_protocols,
    methods_by_shots,
    protocol_label,
    transfer_matrices,
)
from meta_exp.report.rows import Row

LEGEND = "Settings are chosen on meta-validation. Scores are means over {}, and ± is the 95% interval over {}."


def to_markdown(problems: Sequence[Problem]) -> str:
    return as_markdown(_tables(problems))


def to_latex(problems: Sequence[Problem]) -> str:
    return as_latex(_tables(problems))


def _tables(problems: Sequence[Problem]) -> list[Table]:
    overviews = [*methods_by_protocols(problems), *methods_by_shots(problems)]
    by_problem = [_pivot_table(pivot, pivot.title, with_bold=True) for pivot in overviews]
    by_data = [_pivot_table(p, f"Training data against test data, {p.title}") for p in transfer_matrices(problems)]
    by_part = [_breakdown_table(pivot) for pivot in breakdowns(problems)]
    return [*by_problem, *by_part, *by_data, *map(_detail_table, problems)]


def _breakdown_table(pivot: Pivot) -> Table:
    """A test may have dozens of sizes, so those run down the page."""
    table = _pivot_table(pivot, f"{pivot.title} by {pivot.axis}", with_bold=True)
    if pivot.axis not in PARTS:
        return table
    headings, *rows = map(list, zip([pivot.axis.capitalize(), *table.headings[1:]], *table.rows, strict=True))
    bold = {(column - 1, row + 1) for row, column in table.bold}
    return replace(table, alignment="l" + "r" * len(table.rows), headings=headings, rows=rows, bold=bold)


def _pivot_table(pivot: Pivot, title: str, with_bold: bool = False) -> Table:
    """A letter after a score points to a caveat below the table."""
    lines = list(pivot.lines.values())
    rows = dict.fromkeys(row for fields in lines for field in fields for row in field)
    letters = {each: _letter(n) for n, each in enumerate(dict.fromkeys(c for row in rows for c in row.caveats))}
    seeds = {len(row.runs) for row in rows if row.test}

    def remarked(text: str, row: Row, field: list[Row]) -> str:
        n_seeds = wording.count(len(row.runs), "seed") if row.test and len(seeds) > 1 else ""
        remarks = ", ".join(filter(None, [protocol_label(row, field), n_seeds, *map(letters.get, row.caveats)]))
        return f"{text} ({remarks})" if remarks else text

    def texts(labels: tuple[str, ...], fields: Fields) -> list[str]:
        if pivot.axis not in PARTS:
            return [
                *labels,
                *(", ".join(remarked(r.test_text(), r, field) for r in field) or MISSING for field in fields),
            ]
        (row,) = fields[0]  # The whole line is one test, so its remarks stand once.
        scores = (pivot.score(row, column) for column in range(len(fields)))
        return [
            remarked(row.name, row, [row]),
            *(interval(s.mean, s.ci95, row.metric) if s else MISSING for s in scores),
        ]

    def best_lines(column: int) -> list[int]:
        means = [
            (n, score.mean) for n, line in enumerate(lines) for r in line[column] if (score := pivot.score(r, column))
        ]
        merits = [(n, merit(mean, pivot.columns[column].higher_is_better)) for n, mean in means if mean is not None]
        best = max((each for _, each in merits), default=None)
        return [n for n, each in merits if each == best and len(means) > 1]

    n_labels = len(pivot.headings) - len(pivot.columns)
    where: dict[str, list[str]] = {}
    for heading, problem in zip(pivot.headings[n_labels:], pivot.columns, strict=True):
        for note in problem.notes:
            where.setdefault(note, []).append(heading)
    legend = LEGEND.format(wording.count(min(seeds), "seed") if len(seeds) == 1 else "seeds", pivot.unit)
    return Table(
        caption=f"{title}, meta-test {metric_name(pivot.metric)}",
        alignment="l" * n_labels + "r" * len(pivot.columns),
        headings=pivot.headings,
        rows=[texts(labels, fields) for labels, fields in pivot.lines.items()],
        notes=[
            legend + " Bold is the best mean, which may be within noise of the next." * with_bold,
            *(f"({letters[each]}) {each.label}{f': {each.message}' if each.message else '.'}" for each in letters),
            *(note if len(at) == len(pivot.columns) else f"At {', '.join(at)}: {note}" for note, at in where.items()),
        ],
        bold={(line, n_labels + n) for n in range(len(pivot.columns)) for line in best_lines(n) if with_bold},
        n_labels=n_labels,
    )


def _detail_table(problem: Problem) -> Table:
    """A column in which no row has anything is left out."""
    rows = [_details(row, problem) for row in problem.leaders]
    headings = [heading for heading in rows[0] if any(row[heading] != MISSING for row in rows)]
    numbers = [column.heading for column in columns_of("paper")]
    outer = [f"{row.name} has {label}" for row in problem.leaders if (label := problem.outer_label(row))]
    return Table(
        caption=f"{problem.title} in detail, {metric_name(problem.metric)}",
        alignment="".join("r" if heading in numbers else "l" for heading in headings),
        headings=headings,
        rows=[[row[heading] for heading in headings] for row in rows],
        notes=[
            f"{LEGEND.format('seeds', problem.unit)} Seed SD is the standard deviation over seeds.",
            *problem.notes,
            *([f"Of the outer settings, {'; '.join(outer)}."] if outer else []),
            *explanations(problem.leaders),
            *dict.fromkeys(note for row in problem.leaders for note in _sources(row)),
        ],
    )


def _details(row: Row, problem: Problem) -> dict[str, str]:
    metric, first, baseline = row.metric, problem.leaders[0], row.baseline
    fields = {
        "Method": row.name,
        "Setting": row.setting,
        **{column.heading: column.text(row) for column in columns_of("paper")},
        "Notes": "; ".join(dict.fromkeys(caveat.label for caveat in row.caveats)),
        "Paired with the first": row.test and row is not first and wording.paired(*compare(row, first), metric),
        "Baseline": baseline and interval(baseline.score.mean, baseline.score.ci95, metric),
        "Paired with the baseline": baseline and wording.paired(baseline.difference, row.baseline_verdict, metric),
        "Published": row.published and row.published.figure,
    }
    return {heading: str(text or MISSING) for heading, text in fields.items()}


def _letter(index: int) -> str:
    lap, letter = divmod(index, len(string.ascii_lowercase))
    return string.ascii_lowercase[letter] * (lap + 1)


def _sources(row: Row) -> Iterator[str]:
    """A baseline travels with its name, and a published figure with its credit and its differences in protocol."""
    if baseline := row.baseline:
        yield f"The baseline is {baseline.name}, with no meta-learning, on the same episodes."
        if pooled := baseline.pooled:
            yield f"The ridge alone has {interval(pooled.mean, pooled.ci95, row.metric)}."
    if published := row.published:
        differences = ", ".join(f"{key}={theirs} (here {ours})" for key, ours, theirs in published.differences)
        used = f", with {differences}" if differences else ""
        yield f"Published {row.name}: {published.source}{used}. {published.note}".strip()
