"""The results as Markdown and LaTeX tables: methods × shots for each data set, and then each problem in detail."""

import re
import string
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from meta_exp.base.names import printable
from meta_exp.evaluation.score_text import MISSING, interval, metric_name
from meta_exp.evaluation.selection import merit
from meta_exp.report import wording
from meta_exp.report.columns import columns_of
from meta_exp.report.leaderboard import Problem, compare, explanations
from meta_exp.report.pivots import PARTS, Pivot, breakdowns, methods_by_shots, protocol_label, transfer_matrices
from meta_exp.report.rows import Row

LEGEND = "Settings are chosen on meta-validation. Scores are means over {}, and ± is the 95% interval over {}."
LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "–": "--"}
    | {"→": r"$\rightarrow$"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # after \\ these would be read as its options
)


@dataclass(frozen=True)
class Table:
    caption: str
    alignment: str  # "l" or "r" for each column
    headings: list[str]
    rows: list[list[str]]
    notes: list[str]
    bold: Collection[tuple[int, int]] = ()  # the row and the column of each field in bold


def to_markdown(problems: Sequence[Problem]) -> str:
    lines = []
    for table in _tables(problems):
        headings, *rows = (f"| {' | '.join(fields)} |" for fields in _escaped(table, _markdown, "**{}**"))
        rule = "|" + "".join("---:|" if side == "r" else "---|" for side in table.alignment)
        lines += [f"### {_markdown(table.caption)}", "", headings, rule, *rows, ""]
        lines += [*(f"- {_markdown(note)}" for note in table.notes), ""]
    return "\n".join(lines)


def to_latex(problems: Sequence[Problem]) -> str:
    lines = [r"% Needs \usepackage{booktabs}."]
    for table in _tables(problems):
        headings, *rows = ("    " + " & ".join(fields) + r" \\" for fields in _escaped(table, _latex, r"\textbf{{{}}}"))
        size = r"\scriptsize\setlength{\tabcolsep}{3pt}" if len(table.headings) > 5 else r"\small"
        lines += [r"\begin{table*}", rf"  \centering{size}", rf"  \caption{{{_latex(table.caption)}.}}"]
        lines += [rf"  \begin{{tabular}}{{{table.alignment}}}", r"    \toprule", headings, r"    \midrule", *rows]
        lines += [r"    \bottomrule", r"  \end{tabular}", r"  \par\smallskip\raggedright\scriptsize"]
        lines += [*(rf"  {_latex(note)}\par" for note in table.notes), r"\end{table*}", ""]
    return "\n".join(lines)


def _tables(problems: Sequence[Problem]) -> list[Table]:
    by_shots = [_pivot_table(pivot, pivot.title, with_bold=True) for pivot in methods_by_shots(problems)]
    by_data = [_pivot_table(p, f"Training data against test data, {p.title}") for p in transfer_matrices(problems)]
    by_part = [_breakdown_table(pivot) for pivot in breakdowns(problems)]
    return [*by_shots, *by_part, *by_data, *map(_detail_table, problems)]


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

    def text(row: Row, field: list[Row], column: int) -> str:
        score, n_seeds = pivot.score(row, column), len(seeds) > 1 and wording.count(len(row.runs), "seed")
        remarks = ", ".join(
            filter(None, [protocol_label(row, field), score and n_seeds, *map(letters.get, row.caveats)])
        )
        return (interval(score.mean, score.ci95, row.metric) if score else MISSING) + f" ({remarks})" * bool(remarks)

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
        rows=[
            [*labels, *(", ".join(text(row, field, n) for row in field) or MISSING for n, field in enumerate(fields))]
            for labels, fields in pivot.lines.items()
        ],
        notes=[
            legend + " Bold is the best mean, which may be within noise of the next." * with_bold,
            *(f"({letters[each]}) {each.label}{f': {each.message}' if each.message else '.'}" for each in letters),
            *(note if pivot.axis in PARTS else f"At {', '.join(headings)}: {note}" for note, headings in where.items()),
        ],
        bold={(line, n_labels + n) for n in range(len(pivot.columns)) for line in best_lines(n) if with_bold},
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
        "Notes": "; ".join(caveat.label for caveat in row.caveats),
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


def _escaped(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """The headings, and then the rows. `bold` is a format string."""
    rows = [
        [
            bold.format(escape(text)) if (row, column) in table.bold else escape(text)
            for column, text in enumerate(texts)
        ]
        for row, texts in enumerate(table.rows)
    ]
    return [list(map(escape, table.headings)), *rows]


def _markdown(text: str) -> str:
    # An underscore inside a word isn't emphasis, and config keys are full of them.
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(" ".join(text.split())))


def _latex(text: str) -> str:
    escaped = printable(" ".join(text.split())).translate(LATEX_ESCAPES)
    return re.sub(r"^-(?=[0-9])", "$-$", escaped)
