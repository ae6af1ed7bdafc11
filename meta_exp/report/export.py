"""The results as Markdown and LaTeX tables: methods × shots for each data set, and then each problem in detail."""

import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from meta_exp.evaluation.score_text import MISSING, interval, metric_name, number
from meta_exp.report import wording
from meta_exp.report.grid import Grid, methods_by_shots
from meta_exp.report.leaderboard import Entry, Problem, compare
from meta_exp.report.matrix import Field, Matrix, transfer_matrices

DETAIL_HEADINGS = ["Method", "Setting", "Seeds", "Validation", "Test", "Seed SD", "Paired with the first", "Published"]
LEGEND = "Settings are chosen on meta-validation. Scores are means over seeds, and ± is the 95% interval over {}."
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
    bold: set[tuple[int, int]] = field(default_factory=set)  # the row and the column of each field in bold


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
    grids, matrices = methods_by_shots(problems), transfer_matrices(problems)
    by_data = [table for grid in grids for table in (_grid_table(grid), _baseline_table(grid)) if table]
    return [*by_data, *map(_matrix_table, matrices), *map(_detail_table, problems)]


def _grid_table(grid: Grid) -> Table:
    """A letter after a score points to a caveat below the table."""
    caveats = dict.fromkeys(caveat for row in grid.rows.values() for e in row if e for caveat in e.caveats)
    letters = {caveat: _letter(index) for index, caveat in enumerate(caveats)}

    def score(entry: Entry | None) -> str:
        marks = f" ({', '.join(letters[caveat] for caveat in entry.caveats)})" if entry and entry.caveats else ""
        return _test_score(entry, grid.metric) + marks

    outer: dict[str, list[str]] = {}
    for problem in grid.columns:
        if problem.outer_keys:
            outer.setdefault(", ".join(problem.outer_keys), []).append(problem.shape)
    best = [_best_mean(problem) for problem in grid.columns]
    return Table(
        caption=f"{grid.title}, meta-test {metric_name(grid.metric)}",
        alignment="l" + "r" * len(grid.columns),
        headings=["Method", *(problem.shape for problem in grid.columns)],
        rows=[[name, *map(score, row)] for name, row in grid.rows.items()],
        notes=[
            f"{LEGEND.format(grid.unit)} Bold is the best mean, which may be within noise of the next.",
            *(f"({letter}) {caveat}." for caveat, letter in letters.items()),
            *(f"At {', '.join(shapes)}, the outer settings differ in {keys}." for keys, shapes in outer.items()),
        ],
        bold={
            (row, column + 1)
            for row, entries in enumerate(grid.rows.values())
            for column, entry in enumerate(entries)
            if entry and entry.test and best[column] is not None and entry.test.mean == best[column]
        },
    )


def _baseline_table(grid: Grid) -> Table | None:
    """Each row has a baseline of its own, as that depends on the row's episodes and encoder."""
    metric, rows, notes = grid.metric, [], []
    for problem in grid.columns:
        for entry in problem.entries:
            if not (baseline := entry.baseline):
                continue
            score = interval(baseline.score.mean, baseline.score.ci95, metric)
            paired = wording.paired(baseline.difference, baseline.verdict, metric)
            rows.append([entry.name, problem.shape, _test_score(entry, metric), score, paired])
            notes.append(f"The baseline is {baseline.name}, with no meta-learning, on the same episodes.")
            if pooled := baseline.pooled:
                notes.append(f"At {problem.shape}, the ridge alone has {interval(pooled.mean, pooled.ci95, metric)}.")
    caption = f"{grid.title} against the baseline, meta-test {metric_name(metric)}"
    headings = ["Method", "Episodes", "Test", "Baseline", "Paired difference"]
    return Table(caption, "llrrl", headings, rows, [LEGEND.format(grid.unit), *dict.fromkeys(notes)]) if rows else None


def _matrix_table(matrix: Matrix) -> Table:
    def score(each: Field) -> str:
        remarks = "; ".join(filter(None, [each.note, *each.entry.caveats]))
        return _test_score(each.entry, matrix.metric) + (f" ({remarks})" if remarks else "")

    return Table(
        caption=f"Training data against test data, {matrix.shape}, meta-test {metric_name(matrix.metric)}",
        alignment="ll" + "r" * len(matrix.columns),
        headings=["Method", "Trained on", *(f"→ {name}" for name in matrix.columns)],
        rows=[
            [row.method, row.trained_on, *(", ".join(map(score, fields)) or MISSING for fields in row.fields)]
            for row in matrix.rows
        ],
        notes=[LEGEND.format(matrix.unit)],
    )


def _detail_table(problem: Problem) -> Table:
    outer = [f"{entry.name} has {label}" for entry in problem.entries if (label := problem.outer_label(entry))]
    return Table(
        caption=f"{problem.title} in detail, {metric_name(problem.metric)}",
        alignment="llrrrrlr",
        headings=DETAIL_HEADINGS,
        rows=[_details(entry, problem) for entry in problem.entries],
        notes=[
            f"{LEGEND.format(problem.unit)} Seed SD is the standard deviation over seeds.",
            *([f"The outer settings differ: {'; '.join(outer)}."] if outer else []),
            *_sources(problem),
        ],
    )


def _details(entry: Entry, problem: Problem) -> list[str]:
    metric, test, first = problem.metric, entry.test, problem.entries[0]
    paired = wording.paired(*compare(entry, first), metric) if test and entry is not first else MISSING
    return [
        entry.name,
        " ".join([entry.setting, *(f"({caveat})" for caveat in entry.caveats)]).strip() or MISSING,
        str(len(entry.chosen.runs)) if entry.chosen else MISSING,
        number(entry.val.mean if entry.val else None, metric),
        _test_score(entry, metric),
        number(test.seed_sd if test else None, metric),
        paired,
        entry.published.figure if entry.published else MISSING,
    ]


def _test_score(entry: Entry | None, metric: str) -> str:
    return interval(entry.test.mean, entry.test.ci95, metric) if entry and entry.test else MISSING


def _best_mean(problem: Problem) -> float | None:
    """None unless there are at least two scores to compare."""
    means = [entry.test.mean for entry in problem.entries if entry.test]
    return means[0] if len(means) > 1 else None


def _letter(index: int) -> str:
    lap, letter = divmod(index, len(string.ascii_lowercase))
    return string.ascii_lowercase[letter] * (lap + 1)


def _sources(problem: Problem) -> list[str]:
    """A published figure travels with its credit and its differences in protocol."""
    sources = []
    for entry in problem.entries:
        if published := entry.published:
            differences = ", ".join(f"{key}={theirs} (here {ours})" for key, ours, theirs in published.differences)
            used = f", with {differences}" if differences else ""
            sources.append(f"Published {entry.name}: {published.source}{used}. {published.note}".strip())
    return sources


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
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    escaped = " ".join(text.split()).translate(LATEX_ESCAPES)
    return re.sub(r"^-(?=[0-9])", "$-$", escaped)
