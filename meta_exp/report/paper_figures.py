"""The charts as the page first shows them, in PDF and SVG files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib import rc_context

from meta_exp.base.files import require_replaceable, write_output
from meta_exp.figures.chart import Chart, Trace
from meta_exp.figures.drawing import draw
from meta_exp.report.chart_data import transfer_chart
from meta_exp.report.charts import class_charts
from meta_exp.report.page import Report
from meta_exp.report.pivots import transfer_matrices

WIDTH, HEIGHT = 5.5, 3.2  # in inches, without the legend
# Publishers refuse Type 3 fonts, and users' text must not be read as mathematics. The salt makes the SVG repeatable.
STYLE: Any = {"font.size": 9, "pdf.fonttype": 42, "text.parse_math": False, "svg.hashsalt": "meta-report"}
NO_DATE = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def write_figures(report: Report, folder: Path) -> int:
    """Returns the number of charts. If one file can't be replaced, none is written."""
    charts: dict[str, Chart] = {}
    for title, chart in paper_charts(report):
        name = re.sub(r"[^\w.]+", "-", title).strip("-.").lower()[-150:]
        charts[f"{name}-{len(charts)}" if name in charts else name] = chart
    for file in (folder / f"{name}.{kind}" for name in charts for kind in NO_DATE):
        require_replaceable(file)
    with rc_context(STYLE):
        for name, chart in charts.items():
            figure = draw(chart, width=WIDTH, height=HEIGHT)
            figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
            figure.set_layout_engine(None)  # or each format would lay the figure out again
            for kind, metadata in NO_DATE.items():
                with write_output(folder / f"{name}.{kind}") as output:
                    figure.savefig(output, format=kind, metadata=metadata)
    return len(charts)


def paper_charts(report: Report) -> Iterator[tuple[str, Chart]]:
    """Each chart that has something to show, with a name for its file."""
    problems = report.model.problems
    for problem in problems:
        part = report.parts[f"problem {problem.id}"]
        ticked = [each["curves"] for row in problem.rows if (each := report.parts[f"setting {row.id}"])["ticked"]]
        charts = {
            name: chart | {"traces": [line for curves in ticked for line in curves.get(name, []) if "run" not in line]}
            for name, chart in part["curves"].items()
        }
        charts |= {f"swept {key}": chart for key, chart in report.parts[f"search {problem.id}"]["charts"]}
        if part["references"]:
            charts["paired"] = part["references"][0]["chart"]
        for name, chart in (charts | dict(class_charts(problem))).items():
            traces = list(map(_line, chart["traces"]))
            if traces:
                yield f"{problem.title} {name}", chart | {"traces": traces}
            if traces and "time" in chart:
                title, unit = chart["time"]
                by_time = [each | {"x": [time and time / unit for time in each["seconds"]]} for each in traces]
                yield (
                    f"{problem.title} {name} by time",
                    chart | {"x": {"title": title, "zero": True}, "traces": by_time},
                )
    yield from ((each["name"], each["chart"]) for each in report.parts["breakdowns"])
    for pivot in transfer_matrices(problems):
        yield f"{pivot.title} transfer", transfer_chart(pivot, report.styles)


def _line(trace: Trace) -> Trace:
    if not trace.get("last_at_each_x"):
        return trace
    points = sorted(dict(zip(trace["x"], trace["y"], strict=True)).items())
    return trace | {"x": [x for x, _ in points], "y": [y for _, y in points]}
