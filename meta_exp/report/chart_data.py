"""What the page has of each problem: its methods, and the charts that compare their settings."""

from collections.abc import Iterator, Sequence
from typing import Any

from meta_exp.evaluation import score_text
from meta_exp.figures.chart import Axis, Chart
from meta_exp.report import charts, pivots, wording
from meta_exp.report.key_effects import outcome_of
from meta_exp.report.leaderboard import Problem, compare
from meta_exp.report.pivots import Pivot
from meta_exp.report.rows import Row
from meta_exp.report.setting_data import Layout, Made, first_configs
from meta_exp.report.styles import Styles
from meta_exp.report.swept_charts import parallel_coordinates, searches_of, swept_charts
from meta_exp.report.templates import render_row

MAX_REFERENCES = 20  # all pairs would grow as the square of a large ablation
AXIS_TITLES = {"noise": "wrong support labels", "data set": "data set", "ways": "ways", "shots": "shots"}


def search_part(problem: Problem, layout: Layout, earlier: Made | None) -> Made:
    """All about the swept keys. It stays as it is while trials only train on."""
    rows = [(row.id, row.full_name, row.standing, row.of_cell, outcome_of(row) and row.runs) for row in problem.rows]
    inputs = (rows, list(map(layout.styles.of_method, problem.leaders)), layout.is_log)
    if earlier and earlier.inputs == inputs:
        return earlier
    searches = searches_of(problem, layout.is_log)
    methods = {
        search.leader.cell_id: {
            "keys": list(map(wording.short_key, search.scales)),
            **parallel_coordinates(problem, search),
            "html": {"effects": render_row("effects", search)},
        }
        for search in searches
    }
    return Made(inputs, {"methods": methods, "charts": swept_charts(problem, searches, layout.styles)})


def problem_part(problem: Problem, layout: Layout, made: dict[str, Made]) -> dict[str, Any]:
    """`made` has the settings' parts. To the scripts, a setting is a series."""
    tested = [row for row in problem.leaders if row.test]
    return {
        "id": problem.id,
        "title": problem.title,
        "unit": problem.unit,
        "methods": [_method(problem, leader, layout) for leader in problem.leaders],
        "curves": charts.curve_frames(problem, [made[f"setting {row.id}"].part["curves"] for row in problem.rows]),
        "references": [_reference(problem, row, tested, layout.styles) for row in tested[:MAX_REFERENCES]],
    }


def _method(problem: Problem, leader: Row, layout: Layout) -> dict[str, Any]:
    # A method that has a winner is shown by that setting's row.
    own_row = "" if leader.chosen else render_row("leader", problem, leader, layout.columns["leaderboard"])
    return {
        "id": leader.cell_id,
        "name": leader.name,
        "algorithm": leader.algorithm,
        "colour": layout.styles.of_method(leader)["colour"],
        "settings": [row.id for row in leader.by_setting],
        **first_configs(layout.styles.first_of(leader)),
        "html": {"leaderboard": own_row},
    }


def _reference(problem: Problem, reference: Row, tested: list[Row], styles: Styles) -> dict[str, Any]:
    """Every other method against this one."""
    compared, pairs = {row: compare(row, reference) for row in tested if row is not reference}, []
    for row, (difference, verdict) in compared.items():
        mean, *halves = (difference.mean, difference.task_ci95, difference.seed_ci95) if difference else [None] * 3
        texts = [score_text.number(mean, row.metric, "+")]
        texts += ["± " * (half is not None) + score_text.number(half, row.metric) for half in halves]
        pairs.append({"series": row.id, "name": charts.marked(row.name, [row]), "texts": texts, "verdict": verdict})
    differences = {row: difference for row, (difference, _) in compared.items() if difference}
    chart = charts.paired_chart(problem, reference, differences, styles)
    return {"method": reference.cell_id, "series": reference.id, "name": reference.name, "pairs": pairs, "chart": chart}


def breakdown_charts(problems: Sequence[Problem], styles: Styles) -> list[dict[str, Any]]:
    """The charts of where each method wins, with the problems that each is shown for."""
    across = [each for pivot in pivots.methods_by_shots(problems) for each in _across_sizes(pivot)]
    found = []
    for pivot, title, axis, places in [*across, *map(_within, pivots.breakdowns(problems))]:
        chart = charts.pivot_chart(pivot, title, axis, places, styles)
        if any("name" in trace and len(set(trace["x"])) > 1 for trace in chart["traces"]):
            shown_for = list(dict.fromkeys(pivot.columns[column].id for column in places))
            found.append({"name": f"{title} by {axis['title']}", "problems": shown_for, "chart": chart})
    return found


def transfer_chart(pivot: Pivot, styles: Styles) -> Chart:
    """The page has this one as a table."""
    axis, places = _named_axis("tested on", [name.removeprefix("→ ") for name in pivot.headings[2:]])
    return charts.pivot_chart(pivot, pivot.title, axis, places, styles)


def _across_sizes(pivot: Pivot) -> Iterator[tuple[Pivot, str, Axis, dict[int, float]]]:
    """By shots at each number of ways, and by ways at each number of shots."""
    for key, title, other, unit in [("k_shot", "shots", "n_way", "way"), ("n_way", "ways", "k_shot", "shot")]:
        groups: dict[int | None, dict[int, float]] = {}
        for column, problem in enumerate(pivot.columns):
            if problem.values.get(key) and not problem.varies:
                groups.setdefault(problem.values.get(other), {})[column] = problem.values[key]
        for size, places in groups.items():
            axis = Axis(title=title, log=True, ticks=[(place, str(place)) for place in places.values()])
            yield pivot, f"{pivot.title} {size}-{unit}" if size else pivot.title, axis, places


def _within(pivot: Pivot) -> tuple[Pivot, str, Axis, dict[int, float]]:
    title, headings = AXIS_TITLES[pivot.axis], pivot.headings[1:]
    if pivot.axis == "data set":
        return pivot, pivot.title, *_named_axis(title, headings)
    places = dict(enumerate(map(float, pivot.places)))
    ticks = list(dict(zip(places.values(), headings, strict=True)).items())
    return (
        pivot,
        pivot.title,
        Axis(title=title, ticks=ticks) if pivot.axis == "noise" else Axis(title=title, whole=True),
        places,
    )


def _named_axis(title: str, names: list[str]) -> tuple[Axis, dict[int, float]]:
    ticks = [(float(place), name) for place, name in enumerate(names)]
    return Axis(title=title, ticks=ticks, range=(-0.4, len(ticks) - 0.6)), {place: place for place in range(len(ticks))}
