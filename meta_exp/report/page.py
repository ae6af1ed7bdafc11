"""From the model of some runs to one HTML page. Its rows are rendered here, and the scripts in assets/ show them."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

from meta_exp.base.files import require_replaceable, write_output
from meta_exp.report.chart_data import breakdown_charts, problem_part, search_part
from meta_exp.report.collect import Omission
from meta_exp.report.columns import columns_of
from meta_exp.report.curves import lost_curves
from meta_exp.report.export import to_latex, to_markdown
from meta_exp.report.gallery import embed_figures
from meta_exp.report.leaderboard import Problem
from meta_exp.report.model import Model, read_model
from meta_exp.report.setting_data import Layout, Made, setting_parts
from meta_exp.report.styles import Styles
from meta_exp.report.summary import csv_text, setting_rows
from meta_exp.report.templates import render

EXPORTS: dict[str, Callable[[list[Problem]], str]] = {
    "md": to_markdown,
    "tex": to_latex,
    "csv": lambda problems: csv_text(setting_rows(problems)),
}
MOST_DETAILED_RUNS = 200  # In a larger report, the settings that neither lead nor run have coarser curves.


@dataclass(frozen=True)
class Report:
    """A page in parts, so that a live page gets only those that have changed."""

    model: Model
    content: str  # The sections. Of the rows, it has only the leaders', which show without a script.
    parts: dict[str, Any]  # what the scripts make the rest from, by name
    made: dict[str, Made]  # the costly parts, with what each was made from
    styles: Styles
    omissions: list[Omission]

    def export(self, kind: str) -> str:
        """The tables as `md`, `tex` or `csv`."""
        return EXPORTS[kind](self.model.problems)

    def html(self, live_version: str | None = None) -> str:
        """The whole page. Given the version of its content, it keeps asking its server for a newer one."""
        plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
        exports = {} if live_version else {f"export {kind}": self.export(kind) for kind in EXPORTS}  # or it asks
        # Only these two can end a script's element, or keep it from ending.
        parts = _as_json(self.parts | exports).replace("</", "<\\/").replace("<!", "\\u003c!")
        values = {"title": self.model.title, "content": self.content, "parts": parts, "plotly": plotly}
        return render("page", live_version=live_version, **values)

    def changes(self, earlier: "Report | None") -> str:
        """As JSON, the parts that differ from those of the `earlier` report. One that is gone is null."""
        old, new = (
            earlier.parts | {"content": earlier.content} if earlier else {},
            self.parts | {"content": self.content},
        )
        return _as_json({name: new.get(name) for name in old | new if old.get(name) != new.get(name)})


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


def build_report(model: Model, earlier: Report | None = None) -> Report:
    """The settings that haven't changed since an `earlier` report aren't rendered again."""
    problems = model.problems
    rows = [row for problem in problems for row in problem.rows]
    gallery = embed_figures([row.runs for row in rows if row.leads], [row.runs for row in rows if not row.leads])
    omissions = [*model.omissions, *(each for run in model.runs for each in lost_curves(run)), *gallery.omissions]
    columns = {"leaderboard": columns_of("leaderboard", rows), "settings": columns_of("settings", rows)}
    styles = Styles(problems, earlier.styles if earlier else None)
    is_log = {key: each for sweep in model.sweeps for key, each in sweep.is_log.items()}
    layout = Layout(styles, gallery, columns, is_log, is_detailed=len(model.runs) <= MOST_DETAILED_RUNS)
    made, known = dict[str, Made](), earlier.made if earlier else {}
    for problem in problems:
        made |= setting_parts(problem, layout, known)
        made[f"search {problem.id}"] = search_part(problem, layout, known.get(f"search {problem.id}"))
    parts = {
        "problems": [problem.id for problem in problems],
        **{f"problem {problem.id}": problem_part(problem, layout, made) for problem in problems},
        **{name: each.part for name, each in made.items()},
        "breakdowns": breakdown_charts(problems, styles),
    }
    content = render("content", model=model, columns=columns, omissions=omissions, written=datetime.now().astimezone())
    return Report(model, content, parts, made, styles, omissions)


def _as_json(parts: dict[str, Any]) -> str:
    return json.dumps(parts, separators=(",", ":"), allow_nan=False)
