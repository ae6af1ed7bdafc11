"""The Jinja templates in assets/, and what they may call."""

from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from meta_exp.evaluation import score_text
from meta_exp.report import caveats, pivots, wording
from meta_exp.report.classes import class_scores
from meta_exp.report.commands import rerun_command
from meta_exp.report.curves import MAX_POINTS
from meta_exp.report.leaderboard import compare, explanations


def render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.html.jinja").render(**values)


def render_row(macro: str, *arguments: Any) -> str:
    """One of the macros of rows.html.jinja."""
    return str(getattr(_rows(), macro)(*arguments)).strip()


@cache
def _rows() -> Any:
    return _environment().get_template("rows.html.jinja").module


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("meta_exp.report", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["rerun_command"] = rerun_command
    helpers = (class_scores, compare, explanations, caveats, pivots, score_text, wording)
    environment.globals |= {
        **{helper.__name__.rpartition(".")[2]: helper for helper in helpers},
        "asset": lambda name: (files("meta_exp.report") / "assets" / name).read_text(encoding="utf-8"),
        "max_points": MAX_POINTS,
    }
    return environment
