"""The page's charts as PDF and SVG files, drawn by Matplotlib from the same data."""

import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from meta_exp.base.files import atomic_write
from meta_exp.evaluation import score_text
from meta_exp.figures.panels import count_steps_on_x, new_figure, show_log_numbers
from meta_exp.report.classes import class_scores
from meta_exp.report.leaderboard import Problem
from meta_exp.report.matrix import Matrix, transfer_matrices
from meta_exp.report.page import Report
from meta_exp.report.styles import MARKERS, PALETTE
from meta_exp.report.wording import rounded

Data = dict[str, Any]  # a problem, a series or a line, as charts.py makes them
WIDTH, HEIGHT = 5.5, 3.2  # in inches, without the legend
CHARACTERS_A_LINE, NAME_WIDTH = 72, 36
# Publishers refuse Type 3 fonts, and users' text must not be read as mathematics. The salt makes the SVG repeatable.
STYLE: Any = {"font.size": 9, "pdf.fonttype": 42, "text.parse_math": False, "svg.hashsalt": "meta-report"}
NO_DATE = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
CURVE_FILES = {"val_score": "validation", "train_loss": "training-loss", "train_score": "training-score"}


def write_figures(report: Report, folder: Path) -> int:
    """Returns the number of charts."""
    names: set[str] = set()
    with rc_context(STYLE):
        for title, figure in report_figures(report):
            name = stem = re.sub(r"[^\w.]+", "-", title).strip("-.").lower()[-150:]
            if name in names:
                name = f"{stem}-{len(names)}"
            names.add(name)
            figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
            figure.set_layout_engine(None)  # or each format would lay the figure out again
            for kind, metadata in NO_DATE.items():
                with atomic_write(folder / f"{name}.{kind}") as file:
                    figure.savefig(file, format=kind, metadata=metadata)
    return len(names)


def report_figures(report: Report) -> Iterator[tuple[str, Figure]]:
    """Each chart with a name for its file. The curves are those that the page shows when it is opened."""
    for problem, data in zip(report.problems, report.data["problems"], strict=True):
        for name, figure in _problem_figures(data):
            yield f"{problem.title} {name}", figure
        yield from _class_figures(problem)
    for chart in report.data["shots"]:
        yield f"{chart['title']} shots", _shots(chart)
    for matrix in transfer_matrices(report.problems):
        yield f"{matrix.shape} transfer", _transfer(matrix)


def _problem_figures(problem: Data) -> Iterator[tuple[str, Figure]]:
    shown = [series for series in problem["series"] if series["ticked"]]
    for curve in dict.fromkeys(name for series in shown for name in series["curves"]):
        name = CURVE_FILES.get(curve, curve)
        yield name, _curves(problem, shown, curve, by_time=False)
        yield f"{name} by time", _curves(problem, shown, curve, by_time=True)
    for split in ("test", "val"):
        if present := [series for series in shown if series["adaptation"][split]]:
            yield f"inner steps {split}", _adaptation(problem, present, split)
    for key in dict.fromkeys(key for series in problem["series"] for key in series["swept"]):
        yield f"swept {key}", _swept(problem, key)
    if problem["baselines"] and any(pair["values"] for pair in problem["baselines"][0]["pairs"]):
        yield "paired", _pairs(problem, problem["baselines"][0])


def _curves(problem: Data, shown: list[Data], name: str, by_time: bool) -> Figure:
    unit, seconds = problem["timeUnit"]
    stage = "validation" if name.startswith("val") else "training"
    quantity = problem["metricName"] if name != "train_loss" else "loss"
    figure, axes = _new_chart(problem["title"], f"{unit} of training" if by_time else "meta-step")
    axes.set_ylabel(f"{stage} {name.partition('/')[2] or quantity}")
    lines = []
    for series in shown:
        if curve := series["curves"].get(name):
            x = _numbers(curve["seconds"]) / seconds if by_time else _numbers(curve["step"])
            lines.append(_line_with_band(axes, series, x, curve))
    axes.set_xlim(left=0)
    if not by_time:
        count_steps_on_x(axes)
    return _with_legend(figure, lines)


def _adaptation(problem: Data, shown: list[Data], split: str) -> Figure:
    figure, axes = _new_chart(problem["title"], "inner steps taken")
    axes.set_ylabel(f"{'test' if split == 'test' else 'validation'} {problem['metricName']}")
    last = max(1, *(series["adaptation"][split]["step"][-1] for series in shown))
    lines = []
    for series in shown:
        curve = series["adaptation"][split]
        if len(curve["step"]) > 1:
            lines.append(_line_with_band(axes, series, curve["step"], curve))
        else:  # a method without inner steps is a level
            lines.append(_line_with_band(axes, series, [0, last], {key: 2 * value for key, value in curve.items()}))
            lines[-1].set_marker("")
    count_steps_on_x(axes)
    return _with_legend(figure, lines)


def _swept(problem: Data, key: str) -> Figure:
    figure, axes = _new_chart(problem["title"], key)
    axes.set_ylabel(f"validation {problem['metricName']}")
    swept = [series for series in problem["series"] if key in series["swept"]]
    places = _lay_out_values(axes, [series["config"][key] for series in swept])
    better = min if problem["lowerIsBetter"] else max
    lines = []
    for entry in problem["entries"]:
        own = [(places[series["config"][key]], series) for series in swept if series["entry"] == entry["id"]]
        best: dict[float, float] = {}
        for x, series in sorted(own, key=lambda pair: pair[0]):
            colour, seeds = entry["colour"], _numbers(series["valBySeed"])
            axes.plot([x] * len(seeds), seeds, ".", color=colour, alpha=0.4, markersize=3)
            if series["val"] is not None:
                best[x] = better(series["val"], best.get(x, series["val"]))
                mark: Data = _MARKS["chosen"] if series["chosen"] else {"marker": MARKERS[entry["marker"]], "ms": 3.5}
                axes.plot(x, series["val"], color=colour, **mark)
            elif series["status"] == "failed":
                axes.plot(x, 0.04, color=colour, transform=axes.get_xaxis_transform(), **_MARKS["failed"])
        if own:
            lines += axes.plot(list(best), list(best.values()), label=entry["name"], **_look(entry))
    kinds = ["chosen", *(["failed"] if any(series["status"] == "failed" for series in swept) else [])]
    return _with_legend(figure, lines + [Line2D([], [], color="0.3", label=kind, **_MARKS[kind]) for kind in kinds])


_MARKS: dict[str, Data] = {
    "chosen": {"marker": "*", "markersize": 10, "linestyle": ""},
    "failed": {"marker": "x", "markersize": 5, "linestyle": ""},
}


def _lay_out_values(axes: Axes, texts: list[str]) -> dict[str, float]:
    """The place of each value on the x axis. A grid's few are spaced evenly, and a search's many by their size."""
    try:
        numbers = dict(sorted({text: float(text) for text in texts}.items(), key=lambda pair: pair[1]))
    except ValueError:
        numbers = {}
    if len(numbers) > 6 and all(map(math.isfinite, numbers.values())):
        if 0 < 20 * min(numbers.values()) <= max(numbers.values()):
            axes.set_xscale("log")
            axes.set_xlim(min(numbers.values()) / 1.3, max(numbers.values()) * 1.3)
            show_log_numbers(axes.xaxis)
        return numbers
    values = list(numbers) or sorted(set(texts))
    labels = [str(rounded(numbers[text], numbers.values())) if numbers and "." in text else text for text in values]
    room = max(6, CHARACTERS_A_LINE // len(values) - 4)
    axes.set_xticks(range(len(values)), [_wrapped(label, room) for label in labels])
    axes.set_xlim(-0.4, len(values) - 0.6)
    return {text: place for place, text in enumerate(values)}


def _pairs(problem: Data, baseline: Data) -> Figure:
    entries = {entry["id"]: entry for entry in problem["entries"]}
    pairs = [pair for pair in baseline["pairs"] if pair["values"]]
    label = f"{problem['metricName']}, minus that of {entries[baseline['entry']]['name']}"
    figure, axes = _new_chart(problem["title"], _wrapped(label, 56), height=1.1 + 0.3 * len(pairs))
    for row, pair in enumerate(pairs):
        (mean, over_tasks, over_seeds), colour = pair["values"], entries[pair["entry"]]["colour"]
        for half, width in [(over_tasks, 5), (over_seeds, 1)]:
            if half is not None:
                axes.hlines(row, mean - half, mean + half, colour, linewidth=width)
        axes.plot(mean, row, "o", color=colour, markerfacecolor="white", markersize=5)
    axes.axvline(0, color="0.4", linewidth=0.8, linestyle=":")
    _name_rows(axes, [entries[pair["entry"]]["name"] for pair in pairs])
    keys = [Line2D([], [], color="0.3", linewidth=5, label=f"95% interval over {problem['unit']}")]
    if any(pair["values"][2] is not None for pair in pairs):
        keys.append(Line2D([], [], color="0.3", linewidth=1, label="95% interval over seeds"))
    return _with_legend(figure, keys)


def _shots(chart: Data) -> Figure:
    figure, axes = _new_chart(chart["title"], f"shots (bars: 95% interval over {chart['unit']})")
    axes.set_ylabel(f"test {chart['metricName']}")
    lines = []
    for line in chart["lines"]:
        shots, means, halves = ([point[key] for point in line["points"]] for key in ("shots", "mean", "ci95"))
        axes.errorbar(shots, means, halves, fmt="none", ecolor=line["colour"], elinewidth=1, capsize=2)
        lines += axes.plot(shots, means, label=line["name"], **_look(line))
    ticks = sorted({point["shots"] for line in chart["lines"] for point in line["points"]})
    axes.set_xscale("log")
    axes.set_xticks(ticks, list(map(str, ticks)))
    axes.xaxis.set_minor_locator(NullLocator())
    return _with_legend(figure, lines)


def _transfer(matrix: Matrix) -> Figure:
    title = f"{matrix.shape}, test {score_text.metric_name(matrix.metric)}"
    figure, axes = _new_chart(title, "tested on", height=1.2 + 0.45 * len(matrix.rows))
    shades = [[fields[0].shade if fields else math.nan for fields in row.fields] for row in matrix.rows]
    axes.pcolormesh(shades, cmap="Blues", vmin=-0.2, vmax=2, edgecolors="white")
    for y, row in enumerate(matrix.rows):
        for x, fields in enumerate(row.fields):
            tests = [(field.entry.test, field.note) for field in fields if field.entry.test]
            texts = [
                f"{score_text.interval(test.mean, test.ci95, matrix.metric)} {note}".strip() for test, note in tests
            ]
            axes.text(x + 0.5, y + 0.5, "\n".join(texts) or score_text.MISSING, ha="center", va="center", size=8)
    room = max(8, 56 // len(matrix.columns))
    axes.set_xticks(np.arange(len(matrix.columns)) + 0.5, [_wrapped(name, room) for name in matrix.columns])
    names = [_wrapped(f"{row.trained_on} ({row.method})", 28) for row in matrix.rows]
    axes.set_yticks(np.arange(len(names)) + 0.5, names)
    axes.set(ylabel="trained on", ylim=(len(names), 0))
    axes.grid(False)
    return figure


def _class_figures(problem: Problem) -> Iterator[tuple[str, Figure]]:
    for entry in problem.entries:
        if not (scores := entry.chosen and class_scores(entry.chosen)):
            continue
        title = f"{problem.title} {entry.name}"
        hardest = [(each.name, 100 * each.share, f"{each.count:,} of {each.queries:,}") for each in scores.hardest]
        confused = [
            (f"{each.name} → {each.predicted}", each.count, f"{each.share:.0%} of {each.queries:,}")
            for each in scores.confused
        ]
        if hardest:
            yield f"{title} hardest classes", _bars(title, "accuracy on the class (%)", hardest)
        if confused:
            yield f"{title} confusions", _bars(title, "queries of one class taken for the other", confused)


def _bars(title: str, label: str, rows: Sequence[tuple[str, float, str]]) -> Figure:
    """Each row has a name, the length of its bar, and a remark to stand after the bar."""
    names, lengths, remarks = zip(*rows, strict=True)
    row_height = 0.1 + 0.15 * max(_wrapped(name, NAME_WIDTH).count("\n") + 1 for name in names)
    figure, axes = _new_chart(title, label, height=1.1 + row_height * len(rows))
    axes.bar_label(axes.barh(range(len(rows)), lengths, color=PALETTE[0]), remarks, padding=3, size=7)
    longest = max(1, *lengths)
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10], integer=True).tick_values(0, longest)
    axes.set(xticks=ticks, xlim=(0, 1.3 * longest))
    _name_rows(axes, names)
    return figure


def _new_chart(title: str, x_label: str, height: float = HEIGHT) -> tuple[Figure, Axes]:
    figure, ((axes,),) = new_figure(_wrapped(title, 60), 1, 1, (WIDTH, height))
    axes.set_xlabel(x_label)
    axes.set_axisbelow(True)
    axes.ticklabel_format(useOffset=False)
    return figure, axes


def _name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [_wrapped(name, NAME_WIDTH) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(False, axis="y")


def _line_with_band(axes: Axes, series: Data, x: Any, curve: Data) -> Line2D:
    if "low" in curve:
        axes.fill_between(x, _numbers(curve["low"]), _numbers(curve["high"]), color=series["colour"], alpha=0.16, lw=0)
    return axes.plot(x, _numbers(curve["mean"]), label=series["name"], markevery=len(x) // 12 + 1, **_look(series))[0]


def _look(style: Data) -> Data:
    dashes = (0, [length / 2 for length in style["dash"]]) if style["dash"] else "-"
    return {"color": style["colour"], "linestyle": dashes, "marker": MARKERS[style["marker"]], "ms": 3.5, "lw": 1.4}


def _with_legend(figure: Figure, lines: list[Line2D]) -> Figure:
    """The legend goes below the chart, in as many columns as fit, and the figure grows to hold it."""
    labels = [str(line.get_label()) for line in lines]
    columns = max(1, min(4, len(lines), (CHARACTERS_A_LINE + 18) // (max(map(len, labels)) + 10)))
    labels = [_wrapped(label, CHARACTERS_A_LINE) for label in labels]
    figure.legend(lines, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=8, handlelength=3)
    rows = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
    figure.set_figheight(figure.get_figheight() + 0.17 * rows)
    return figure


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(text.encode(errors="backslashreplace").decode(), width)


def _numbers(values: list[float | None]) -> np.ndarray:
    return np.array(values, dtype=float)
