"""From run folders to one HTML file. Its tables are rendered here, and assets/report.js draws its charts."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from meta_exp.report import wording
from meta_exp.report.charts import chart_data
from meta_exp.report.collect import Omission, collect_runs
from meta_exp.report.curves import MAX_POINTS
from meta_exp.report.export import to_latex, to_markdown
from meta_exp.report.gallery import embed_figures
from meta_exp.report.leaderboard import Problem, compare, rank_problems
from meta_exp.report.scores import mean_of_all, score_over_seeds
from meta_exp.report.spreadsheet import csv_text
from meta_exp.report.summary import summary_rows
from meta_exp.runs import score_text
from meta_exp.runs.folder import write_text
from meta_exp.runs.selection import group_into_cells

GENERATOR = '<meta name="generator" content="meta-report">'


@dataclass(frozen=True)
class Report:
    html: str
    n_runs: int
    problems: list[Problem]
    omissions: list[Omission]


def write_report(paths: Sequence[Path], out: Path) -> None:
    """Write the dashboard of all runs under `paths`. Raises `UsageError` if none can be read."""
    write_text(out, build_report(paths).html)


def build_report(paths: Sequence[Path]) -> Report:
    runs, omissions = collect_runs(paths)
    cells = group_into_cells(runs)
    problems = rank_problems(cells)
    charts = []
    for problem in problems:
        data, damaged = chart_data(problem)
        charts.append(data)
        omissions += damaged
    figures, left_out = embed_figures([e.chosen for problem in problems for e in problem.entries if e.chosen])
    omissions += left_out
    exports = {"md": to_markdown(problems), "tex": to_latex(problems), "csv": csv_text(summary_rows(cells))}
    html = (
        _environment()
        .get_template("report.html.jinja")
        .render(
            title=_title(paths),
            written=datetime.now().astimezone(),
            runs=runs,
            cells=cells,
            problems=problems,
            figures=figures,
            omissions=omissions,
            data={"problems": charts, "exports": exports},
            plotly=(files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8"),
        )
    )
    html = html.encode(errors="backslashreplace").decode()  # a folder's name needn't be Unicode
    return Report(html, len(runs), problems, omissions)


def _title(paths: Sequence[Path]) -> str:
    names = list(dict.fromkeys(path.resolve().name for path in paths))
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("meta_exp.report", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.globals |= {
        "wording": wording,
        "score_text": score_text,
        "compare": compare,
        "score_over_seeds": score_over_seeds,
        "mean_of_all": mean_of_all,
        "asset": lambda name: (files("meta_exp.report") / "assets" / name).read_text(encoding="utf-8"),
        "generator": GENERATOR,
        "max_points": MAX_POINTS,
    }
    return environment
