"""The data behind the page's script: the charts, and what its filter needs to know of each setting and run."""

from typing import Any

from meta_exp.evaluation import score_text
from meta_exp.figures.chart import Axis, Chart
from meta_exp.report import charts, wording
from meta_exp.report.leaderboard import Problem, compare
from meta_exp.report.pivots import Pivot
from meta_exp.report.rows import Row
from meta_exp.report.styles import Styles

MAX_REFERENCES = 20  # all pairs would grow as the square of a large ablation
FEW_SETTINGS = 8  # a method that is alone in its problem starts with up to this many lines


def problem_data(problem: Problem, styles: Styles) -> dict[str, Any]:
    """To the script, a cell is an entry and a setting is a series."""
    # The leaders come first, so that they get the solid lines.
    is_alone, rows = len(problem.leaders) == 1, sorted(problem.rows, key=lambda row: not row.leads)
    looks = {row.id: styles.of_setting(problem.id, row.name, row.id, is_alone) for row in rows}
    few = is_alone and len(rows) <= FEW_SETTINGS
    keys = dict.fromkeys(key for row in problem.rows for key in charts.swept_keys(row))
    tested = [row for row in problem.leaders if row.test]
    return {
        "id": problem.id,
        "title": problem.title,
        "unit": problem.unit,
        "entries": [{"id": row.cell_id, "name": row.name, **styles.of_method(row.name)} for row in problem.leaders],
        "series": [
            _series(row, few or leader.chosen is None) | {**looks[row.id]}
            for leader in problem.leaders
            for row in leader.by_setting
        ],
        "curves": charts.curve_charts(problem, looks),
        "swept": {wording.short_key(key): charts.swept_chart(problem, key, styles) for key in keys},
        "references": [_reference(problem, row, tested) for row in tested[:MAX_REFERENCES]],
    }


def shots_data(pivot: Pivot, styles: Styles) -> list[dict[str, Any]]:
    """The meta-test score against K, for each number of ways on which some method has a score at two K or more."""
    found = []
    for n_way in dict.fromkeys(problem.values.get("n_way") for problem in pivot.columns):
        own = {n: problem for n, problem in enumerate(pivot.columns) if problem.values.get("n_way") == n_way}
        shots = {n: problem.values.get("k_shot", 1) for n, problem in own.items()}
        x = Axis(title="shots", log=True, ticks=[(k, str(k)) for k in shots.values()])
        chart = charts.pivot_chart(pivot, f"{pivot.title} {n_way}-way" if n_way else pivot.title, x, shots, styles)
        if any("name" in trace and len(trace["x"]) > 1 for trace in chart["traces"]):
            found.append({"problems": [problem.id for problem in own.values()], "chart": chart})
    return found


def transfer_chart(pivot: Pivot) -> Chart:
    """The page has this one as a table."""
    ticks = [(float(place), name.removeprefix("→ ")) for place, name in enumerate(pivot.headings[2:])]
    x = Axis(title="tested on", ticks=ticks, range=(-0.4, len(ticks) - 0.6))
    return charts.pivot_chart(pivot, pivot.title, x, {place: place for place in range(len(ticks))}, Styles())


def _series(row: Row, ticked: bool) -> dict[str, Any]:
    def as_typed(values: dict[str, Any]) -> dict[str, str]:
        return {wording.short_key(key): wording.as_typed(value) for key, value in values.items()}

    shared = row.values
    return {
        "id": row.id,
        "entry": row.cell_id,
        "label": row.setting,
        "name": row.full_name,
        "chosen": row.leads,
        "ticked": ticked or row.leads or any(run.results.status in wording.UNFINISHED for run in row.runs),
        "status": wording.worst_status(row.runs),
        "swept": list(map(wording.short_key, charts.swept_keys(row))),
        "config": as_typed(shared),
        "runs": [
            {"status": run.results.status, "config": as_typed({k: v for k, v in run.config.items() if k not in shared})}
            for run in row.runs
        ],
    }


def _reference(problem: Problem, reference: Row, tested: list[Row]) -> dict[str, Any]:
    """Every other method against this one."""
    compared, pairs = {row: compare(row, reference) for row in tested if row is not reference}, []
    for row, (difference, verdict) in compared.items():
        mean, *halves = (difference.mean, difference.task_ci95, difference.seed_ci95) if difference else [None] * 3
        texts = [score_text.number(mean, row.metric, "+")]
        texts += ["± " * (half is not None) + score_text.number(half, row.metric) for half in halves]
        pairs.append({"entry": row.cell_id, "name": charts.marked(row.name, [row]), "texts": texts, "verdict": verdict})
    differences = {row: difference for row, (difference, _) in compared.items() if difference}
    return {"entry": reference.cell_id, "pairs": pairs, "chart": charts.paired_chart(problem, reference, differences)}
