"""What the page has of each setting: its rows in the tables, its curves, and the values that the filter looks at."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from meta_exp.evaluation.selection import SHORT_NAMES, Run
from meta_exp.report import charts, wording
from meta_exp.report.columns import Column
from meta_exp.report.curves import MAX_POINTS
from meta_exp.report.gallery import Gallery
from meta_exp.report.leaderboard import Problem
from meta_exp.report.rows import Row
from meta_exp.report.styles import Styles
from meta_exp.report.templates import render_row

FEW_SETTINGS = 8  # A method that is alone in its problem starts with up to this many lines.
COARSE_POINTS = 40


@dataclass(frozen=True)
class Layout:
    """What all the settings of a report share."""

    styles: Styles
    gallery: Gallery
    columns: dict[str, list[Column]]  # of the leaderboard and the settings' table
    is_log: dict[str, bool]  # of the keys whose scale a search has declared
    is_detailed: bool


class Made(NamedTuple):
    inputs: tuple[Any, ...]  # While these stay equal, so does the part. A run is equal only to itself.
    part: dict[str, Any]


def setting_parts(problem: Problem, layout: Layout, earlier: dict[str, Made]) -> dict[str, Made]:
    """By their names. Those of `earlier` that still hold are used again."""
    few = len(problem.leaders) == 1 and len(problem.rows) <= FEW_SETTINGS
    best, inner_steps, made = problem.leaders[0], charts.most_inner_steps(problem), {}
    for leader in problem.leaders:
        first = first_values(layout.styles.first_of(leader))
        of_all = (problem.title, problem.metric, inner_steps, first, layout.columns)
        for row in leader.by_setting:
            is_under_way = row.status in wording.UNFINISHED and any(run.results.steps_done for run in row.runs)
            ticked = row.leads or is_under_way or ((few or not leader.chosen) and row.status != "waiting")
            points = MAX_POINTS if layout.is_detailed or row.leads or is_under_way else COARSE_POINTS
            look, figures = layout.styles.of_setting(row), list(map(layout.gallery.of, row.runs))
            of_row = (row.runs, row.full_name, row.caveats, row.test and best.runs, row.test and best.name, figures)
            # A leader's row speaks of its rivals too, so it is made anew with its problem.
            inputs, name = (row.leads and problem, ticked, points, look, *of_row, *of_all), f"setting {row.id}"
            if name in earlier and earlier[name].inputs == inputs:
                made[name] = earlier[name]
                continue
            curves = charts.setting_lines(row, look, points, inner_steps)
            made[name] = Made(inputs, _facts(problem, row, first, layout) | look | {"ticked": ticked, "curves": curves})
    return made


def _facts(problem: Problem, row: Row, first: Sequence[dict[str, Any]], layout: Layout) -> dict[str, Any]:
    return {
        "id": row.id,
        "label": row.setting,
        "name": row.full_name,
        "chosen": row.leads,
        "status": row.status,
        "config": _as_typed(row.values, unless_as_in=first[0]),
        "html": {
            "leaderboard": render_row("leader", problem, row, layout.columns["leaderboard"]),
            "settings": render_row("setting", row, layout.columns["settings"]),
            "classes": render_row("classes", row),
        },
        "runs": [_run_part(problem, row, run, first[1], layout.gallery) for run in row.runs],
    }


def first_values(first: Row) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of a method's first setting, and the rest of its first run's config. The others list only what differs."""
    return first.values, _own_values(first, first.runs[0])


def first_configs(first: Row) -> dict[str, dict[str, str | None]]:
    return dict(zip(("config", "run_config"), (_as_typed(each, {}) for each in first_values(first)), strict=True))


def _run_part(problem: Problem, row: Row, run: Run, first: dict[str, Any], gallery: Gallery) -> dict[str, Any]:
    key = f"{row.id}-{row.runs.index(run)}"
    return {
        "status": run.results.status,
        "config": _as_typed(_own_values(row, run), unless_as_in=first),
        "html": {
            "runs": render_row("run", row, run, key),
            "failures": render_row("failure", problem, row, run, key),
            "figures": render_row("figures", row, run, key, *gallery.of(run)),
        },
    }


def _own_values(row: Row, run: Run) -> dict[str, Any]:
    return {key: value for key, value in run.config.items() if key not in row.values}


def _as_typed(values: dict[str, Any], unless_as_in: dict[str, Any]) -> dict[str, str | None]:
    """None stands for a key that only the other has."""
    differing = {key: value for key, value in values.items() if key not in unless_as_in or unless_as_in[key] != value}
    texts = {key: wording.as_typed(value) for key, value in differing.items()} | dict.fromkeys(
        unless_as_in.keys() - values
    )
    return {key.replace(SHORT_NAMES, ""): text for key, text in texts.items()}
