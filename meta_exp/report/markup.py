"""Writing a table as Markdown or LaTeX, so that a user's text stays text and the table fits a paper's page."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from meta_exp.base.names import printable

GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"  # pdfLaTeX knows these only as commands, such as \alpha.
LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': r"\texttt{\char34}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "–": "--"}
    | {"→": r"$\rightarrow$"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # after \\ these would be read as its options
    | {
        letter: f"$\\{name if letter.isupper() else name.lower()}$"
        for letter in GREEK
        for name in [unicodedata.name(letter).split()[-1].title().replace("Lamda", "Lambda")]
    }
)
# In characters, for a page that is 5.5 inches wide. A gap between columns counts as two.
WIDEST_FIELD, WIDEST_SMALL, WIDEST_TINY = 26, 78, 94
MOST_LINES = 40  # of one float
MOST_FLOATS = 16  # LaTeX stops with an error if many more wait for a page.


@dataclass(frozen=True)
class Table:
    caption: str
    alignment: str  # "l" or "r" for each column
    headings: list[str]
    rows: list[list[str]]
    notes: list[str]
    bold: Collection[tuple[int, int]] = ()  # the row and the column of each field in bold
    n_labels: int = 1  # the columns that say what a row is


def as_markdown(tables: Sequence[Table]) -> str:
    lines = []
    for table in tables:
        headings, *rows = (f"| {' | '.join(fields)} |" for fields in _escaped(table, _markdown, "**{}**"))
        rule = "|" + "".join("---:|" if side == "r" else "---|" for side in table.alignment)
        lines += [f"### {_markdown(table.caption)}", "", headings, rule, *rows, ""]
        lines += [*(f"- {_markdown(note)}" for note in table.notes), ""]
    return "\n".join(lines)


def as_latex(tables: Sequence[Table]) -> str:
    lines = [r"% Needs \usepackage{booktabs}."]
    for number, body in enumerate((body for table in tables for body in _floats(table)), 1):
        lines += [r"\begin{table*}", *body, r"\end{table*}", *[r"\clearpage"] * (number % MOST_FLOATS == 0), ""]
    return "\n".join(lines)


def _floats(table: Table) -> Iterator[list[str]]:
    """Columns that don't fit beside the others go below them, and rows that don't fit on the page go to the next."""
    longest = [max(map(len, column)) for column in zip(table.headings, *table.rows, strict=True)]
    widest = WIDEST_SMALL if sum(longest) + 2 * len(longest) <= WIDEST_SMALL else WIDEST_FIELD
    widths = [min(widest, length) + 2 for length in longest]
    labels = list(range(table.n_labels))
    blocks = [labels[:]]
    for column in range(table.n_labels, len(widths)):
        if blocks[-1] != labels and sum(widths[each] for each in (*blocks[-1], column)) > WIDEST_TINY:
            blocks.append(labels[:])
        blocks[-1].append(column)
    size = r"\small" if sum(widths) <= WIDEST_SMALL else r"\scriptsize"
    headings, *rows = _escaped(
        table, lambda text: _latex(text) if len(text) <= widest else _wrapped(text), r"\textbf{{{}}}"
    )
    step = max(1, (MOST_LINES // len(blocks) - 2) // math.ceil(max(longest) / widest))
    for first in range(0, len(rows), step):
        lines = [rf"  \centering{size}\setlength{{\tabcolsep}}{{4pt}}"]
        lines.append(rf"  \caption{{{_latex(table.caption)}{', continued' * bool(first)}.}}")
        for block in blocks:
            top, *body = (
                "    " + " & ".join(row[n] for n in block) + r" \\" for row in [headings, *rows[first:][:step]]
            )
            lines += [rf"  \begin{{tabular}}{{{''.join(table.alignment[n] for n in block)}}}", r"    \toprule", top]
            lines += [r"    \midrule", *body, r"    \bottomrule", r"  \end{tabular}\par\smallskip"]
        notes = table.notes if first + step >= len(rows) else []
        yield [*lines, r"  \raggedright\scriptsize", *(rf"  {_latex(note)}\par" for note in notes)]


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


def _wrapped(text: str) -> str:
    breakable = re.sub("[=/]", r"\g<0>\\allowbreak{}", _latex(text))
    return rf"\parbox[t]{{{WIDEST_FIELD / 2:g}em}}{{\raggedright {breakable}\strut}}"
