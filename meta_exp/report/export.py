"""The leaderboard as Markdown and as LaTeX."""

import re
from collections.abc import Sequence

from meta_exp.report.leaderboard import Entry, Problem, compare
from meta_exp.runs import score_text

HEADINGS = (
    "Method",
    "Setting",
    "Seeds",
    "Validation",
    "Test",
    "Seed SD",
    "Paired with the first",
    "Published",
)
ALIGNMENT = "llrrrrlr"
LEGEND = (
    "Settings are chosen on meta-validation. ± is the 95% interval over tasks, "
    "and seed SD the standard deviation over seeds."
)
LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "–": "--"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # after \\ these would be read as its options
)


def to_markdown(problems: Sequence[Problem]) -> str:
    def line(fields: Sequence[str]) -> str:
        return f"| {' | '.join(map(_markdown, fields))} |"

    lines = []
    for problem in problems:
        lines += [f"### {_markdown(_caption(problem))}", "", line(HEADINGS)]
        lines += ["|" + "".join("---:|" if side == "r" else "---|" for side in ALIGNMENT)]
        lines += [*(line(_fields(entry, problem)) for entry in problem.entries), ""]
        if sources := _sources(problem):
            lines += [*(f"- {_markdown(source)}" for source in sources), ""]
    return "\n".join([*lines, LEGEND, ""])


def to_latex(problems: Sequence[Problem]) -> str:
    def line(fields: Sequence[str]) -> str:
        return "    " + " & ".join(map(_latex, fields)) + r" \\"

    lines = [r"% Needs \usepackage{booktabs}."]
    for problem in problems:
        caption = " ".join([f"{_caption(problem)}.", LEGEND, *_sources(problem)])
        lines += [r"\begin{table*}", r"  \centering\scriptsize\setlength{\tabcolsep}{3pt}"]
        lines += [rf"  \caption{{{_latex(caption)}}}", rf"  \begin{{tabular}}{{{ALIGNMENT}}}"]
        lines += [r"    \toprule", line(HEADINGS), r"    \midrule"]
        lines += [line(_fields(entry, problem)) for entry in problem.entries]
        lines += [r"    \bottomrule", r"  \end{tabular}", r"\end{table*}", ""]
    return "\n".join(lines)


def _caption(problem: Problem) -> str:
    return f"{problem.title}, {score_text.metric_name(problem.metric)}"


def _fields(entry: Entry, problem: Problem) -> list[str]:
    metric, test, first = problem.metric, entry.test, problem.entries[0]
    paired = score_text.MISSING
    if test and entry is not first:
        difference, paired = compare(entry, first, metric)
        if difference:
            paired = f"{score_text.interval(difference.mean, difference.task_ci95, metric, '+')}, {paired}"
    return [
        entry.name,
        " ".join(filter(None, [entry.setting, entry.caveat and f"({entry.caveat})"])) or score_text.MISSING,
        str(len(entry.chosen.runs)) if entry.chosen else score_text.MISSING,
        score_text.number(entry.val.mean if entry.val else None, metric),
        score_text.interval(test.mean, test.ci95, metric) if test else score_text.MISSING,
        score_text.number(test.seed_sd if test else None, metric),
        paired,
        entry.published.figure if entry.published else score_text.MISSING,
    ]


def _sources(problem: Problem) -> list[str]:
    """A published figure travels with its credit and its differences in protocol."""
    sources = []
    for entry in problem.entries:
        if published := entry.published:
            differences = ", ".join(f"{key}={theirs} (here {ours})" for key, ours, theirs in published.differences)
            used = f", with {differences}" if differences else ""
            sources.append(f"Published {entry.name}: {published.source}{used}. {published.note}".strip())
    return sources


def _markdown(text: str) -> str:
    # An underscore inside a word isn't emphasis, and config keys are full of them.
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    escaped = " ".join(text.split()).translate(LATEX_ESCAPES)
    return re.sub(r"^-(?=[0-9])", "$-$", escaped)
