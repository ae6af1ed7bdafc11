"""From run folders to one HTML page. Its tables are rendered here, and the scripts in assets/ draw its charts."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from meta_exp.base.files import require_replaceable, write_output
from meta_exp.evaluation import score_text
from meta_exp.report import caveats, pivots, wording
from meta_exp.report.chart_data import problem_data, shots_data
from meta_exp.report.classes import class_scores
from meta_exp.report.collect import Omission
from meta_exp.report.columns import columns_of
from meta_exp.report.commands import rerun_command
from meta_exp.report.curves import MAX_POINTS, lost_curves
from meta_exp.report.export import to_latex, to_markdown
from meta_exp.report.gallery import embed_figures
from meta_exp.report.leaderboard import Problem, compare, explanations
from meta_exp.report.model import Model, read_model
from meta_exp.report.styles import Styles
from meta_exp.report.summary import csv_text, setting_rows


@dataclass(frozen=True)
class Report:
    title: str
    content: str  # the part of the page that depends on the runs
    data: dict[str, Any]  # what the charts are drawn from
    n_runs: int
    problems: list[Problem]
    omissions: list[Omission]

    def html(self, live_version: str | None = None) -> str:
        """The whole page. Given the version of its content, it keeps asking its server for a newer one."""
        plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
        return _render("page", title=self.title, content=self.content, plotly=plotly, live_version=live_version)


def write_report(paths: Sequence[Path], out: Path) -> None:
    """Write the dashboard of some runs, as one HTML file.

    Args:
        paths: Folders of runs or sweeps, or folders that hold those.
        out: The file to write.

    Raises:
        UsageError: If no run can be read, or `out` is a file that meta_exp didn't write or that was edited since.

    Examples:
        >>> write_report([Path("run")], Path("report.html"))
    """
    require_replaceable(out)
    write_text_output(out, build_report(read_model(paths)).html())


def write_text_output(out: Path, text: str) -> None:
    with write_output(out) as file:
        file.write(text.encode(errors="backslashreplace"))  # a file's name needn't be Unicode


def build_report(model: Model, styles: Styles | None = None) -> Report:
    """Given the `styles` of an earlier report, the lines that were in that one look the same."""
    runs, problems, omissions, title = model.runs, model.problems, model.omissions, model.title
    styles = styles or Styles()
    for name in sorted(row.name for problem in problems for row in problem.leaders):
        styles.of_method(name)  # so that colours don't depend on the ranking
    rows = [row for problem in problems for row in problem.rows]
    gallery = embed_figures([row.runs for row in rows if row.leads], [row.runs for row in rows if not row.leads])
    omissions = [*omissions, *(omission for run in runs for omission in lost_curves(run)), *gallery.omissions]
    summary = csv_text(setting_rows(problems))
    data = {
        "problems": [problem_data(problem, styles) for problem in problems],
        "shots": [chart for pivot in pivots.methods_by_shots(problems) for chart in shots_data(pivot, styles)],
        "exports": {"md": to_markdown(problems), "tex": to_latex(problems), "csv": summary},
    }
    content = _render(
        "content",
        title=title,
        written=datetime.now().astimezone(),
        runs=runs,
        problems=problems,
        gallery=gallery,
        omissions=omissions,
        data=data,
    )
    return Report(title, content, data, len(runs), problems, omissions)


def _render(template: str, **values: Any) -> str:
    html = _environment().get_template(f"{template}.html.jinja").render(**values)
    return html.encode(errors="backslashreplace").decode()  # a folder's name needn't be Unicode


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("meta_exp.report", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters["rerun_command"] = rerun_command
    helpers = (class_scores, columns_of, compare, explanations, caveats, pivots, score_text, wording)
    environment.globals |= {
        **{helper.__name__.rpartition(".")[2]: helper for helper in helpers},
        "asset": lambda name: (files("meta_exp.report") / "assets" / name).read_text(encoding="utf-8"),
        "max_points": MAX_POINTS,
    }
    return environment
