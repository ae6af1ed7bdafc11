"""The charts of a problem's swept keys: the validation score against each key, and parallel coordinates."""

from collections.abc import Mapping, Sequence
from typing import Any

from meta_exp.evaluation.score_text import display_scale, metric_name, number
from meta_exp.figures.chart import GREY, Axis, Chart, Trace
from meta_exp.report import wording
from meta_exp.report.charts import marked
from meta_exp.report.curves import compact
from meta_exp.report.key_effects import KeyEffects, Outcome, swept_keys, value_of
from meta_exp.report.leaderboard import Problem
from meta_exp.report.scales import Scale
from meta_exp.report.styles import Styles

LANE = "failed"
LEGEND = {"star": "chosen", "circle-open": "pruned, at its best so far", "x": LANE}


def searches_of(problem: Problem, is_log: Mapping[str, bool]) -> list[KeyEffects]:
    """One for each method that has several settings. The methods share each key's scale, as they share its chart."""
    keys = {
        leader: dict.fromkeys(key for row in leader.by_setting for key in swept_keys(row)) for leader in problem.leaders
    }
    values: dict[str, list[Any]] = {}
    for leader, own in keys.items():
        for row in leader.by_setting if own else []:
            for key in own.keys() & row.runs[0].config.keys():
                values.setdefault(key, []).append(value_of(row, key))
    scales = {key: Scale(wording.short_key(key), tried, is_log.get(key)) for key, tried in values.items()}
    return [KeyEffects(leader, {key: scales[key] for key in own}) for leader, own in keys.items() if own]


def swept_charts(problem: Problem, searches: Sequence[KeyEffects], styles: Styles) -> list[tuple[str, Chart]]:
    """Each with its key's name. The keys that matter most to the best method come first."""
    keys = {wording.short_key(key): key for search in searches for key in search.scales}
    names = dict.fromkeys(effect.name for search in searches for effect in search.keys)
    charts = {name: _swept_chart(problem, keys[name], searches, styles) for name in names}
    return [(name, chart) for name, chart in charts.items() if chart["traces"]]


def _swept_chart(problem: Problem, key: str, searches: Sequence[KeyEffects], styles: Styles) -> Chart:
    searches = [search for search in searches if key in search.scales]
    scale, factor = searches[0].scales[key], display_scale(problem.metric)

    def points(search: KeyEffects, outcomes: Sequence[Outcome], **look: Any) -> Trace:
        shift = (searches.index(search) - (len(searches) - 1) / 2) * min(0.04, 0.3 / len(searches)) * scale.is_even
        style = styles.of_method(search.leader)
        trace = Trace(
            x=[scale.place(value_of(each.row, key)) + shift for each in outcomes],
            y=compact([factor * (each.score or 0) for each in outcomes]),
            owners=[each.row.id for each in outcomes],
            notes=[each.note for each in outcomes],
            colour=style["colour"],
            marker=style["marker"],
        )
        return trace | look  # type: ignore[return-value]

    traces = []
    for search in searches:
        outcomes = [each for each in reversed(search.outcomes) if key in each.row.runs[0].config]
        finished = [each for each in outcomes if each.kind == "finished"]
        several = [each for each in finished if len(each.row.runs) > 1]
        seeds = [each._replace(score=run.val_score) for each in several for run in each.row.runs]
        name = marked(search.leader.name, [each.row for each in finished])
        # A grid has a best score at each value. In a search each value has one trial, so a line would only zigzag.
        line = points(search, finished if scale.is_even else [], width=1.5, marker="", last_at_each_x=True)
        traces += [
            points(search, seeds, size=3, notes=[f"{number(each.score, problem.metric)}, one seed" for each in seeds]),
            points(search, [e for e in outcomes if e.kind == "pruned"], marker="circle-open"),
            line,
            points(search, finished, name=name, size=7),
            points(search, [each for each in finished if each.row.is_winner], marker="star", size=15),
            points(search, [each for each in outcomes if each.score is None], marker="x", size=8, lane=LANE),
        ]
    traces = [trace for trace in traces if trace["x"]]
    for marker, name in LEGEND.items():
        if owners := [owner for trace in traces if trace["marker"] == marker for owner in trace["owners"]]:
            nowhere = [None] * len(owners)  # It is only for the legend.
            traces.append(Trace(x=nowhere, y=nowhere, owners=owners, name=name, marker=marker, size=10, colour=GREY))
    y = _score_axis(problem, [each for search in searches for each in search.outcomes])
    return Chart(title=problem.title, x=scale.axis, y=y, traces=traces)


def parallel_coordinates(problem: Problem, search: KeyEffects) -> dict[str, Any]:
    """An axis for each key, and next to the most important key one for the score, which has the best at the top."""
    keys = {wording.short_key(key): key for key in search.scales}
    scales = {keys[effect.name]: search.scales[keys[effect.name]] for effect in reversed(search.keys)}
    factor, good, lines = display_scale(problem.metric), set(search.best), list[dict[str, Any]]()
    for each in search.outcomes:
        config = each.row.runs[0].config
        places = [scale.place(config[key]) if key in config else None for key, scale in scales.items()]
        look = "winner" if each.row.is_winner else "best" if each.row in good else each.kind
        score = None if each.score is None else compact([factor * each.score])[0]
        lines.append({"series": each.row.id, "values": [*places, score], "outcome": look, "note": each.note})
    axes: list[dict[str, Any]] = [
        {"range": (scale.values[0], scale.values[-1]), **scale.axis, "key": key, "lane": "none"}
        | {"title": scale.axis["title"].removeprefix("algorithm.")}
        for key, scale in scales.items()
    ]
    scores = [line["values"][-1] for line in lines if line["values"][-1] is not None] or [0]
    margin = (abs(scores[0]) / 100 or 1) * (min(scores) == max(scores))
    ends = sorted([min(scores) - margin, max(scores) + margin], reverse=not problem.higher_is_better)
    of_score = {"title": f"validation {problem.metric}", "key": "validation", "range": ends, "lane": LANE}
    axes.append({**_score_axis(problem, search.outcomes), **of_score})
    return {"axes": axes, "lines": lines}


def _score_axis(problem: Problem, outcomes: Sequence[Outcome]) -> Axis:
    """On a plain scale, a few huge errors would press all the others into one line."""
    scores = [each.score for each in outcomes if each.score is not None] or [0]
    is_log = not problem.higher_is_better and 0 < 10 * min(scores) < max(scores)
    return Axis(
        title=f"validation {metric_name(problem.metric)}", log=is_log, lower_is_better=not problem.higher_is_better
    )
