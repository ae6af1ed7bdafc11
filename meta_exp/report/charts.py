"""What each chart of a report shows. The page and the figures for a paper both draw these. Accuracy is in percent."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from meta_exp.evaluation.score_text import display_scale, interval, metric_name
from meta_exp.figures.chart import GREY, Axis, Chart, Trace, row_bars, row_chart
from meta_exp.report import wording
from meta_exp.report.classes import class_scores
from meta_exp.report.curves import adaptation_curve, compact, training_curves
from meta_exp.report.leaderboard import Problem
from meta_exp.report.pivots import Pivot
from meta_exp.report.rows import Row
from meta_exp.report.scores import Difference
from meta_exp.report.styles import MARKERS, Style, Styles

CLASSES_IN_A_CHART = 10


def marked(name: str, rows: Sequence[Row]) -> str:
    """A name for a legend, with the caveats of the scores that it stands for."""
    labels = dict.fromkeys(caveat.label for row in rows for caveat in row.marks)
    return f"{name} ({', '.join(labels)})" if labels else name


def most_inner_steps(problem: Problem) -> dict[str, int]:
    """By split."""
    results = [run.results for row in problem.rows for run in row.runs]
    steps = {split: [len(s.per_step) - 1 for each in results if (s := each.scores(split))] for split in ("test", "val")}
    return {split: max([1, *each]) for split, each in steps.items()}


def setting_lines(row: Row, look: Style, points: int, inner_steps: dict[str, int]) -> dict[str, list[Trace]]:
    """By the curve's name: a line for the setting, and one for each of several seeds."""
    scale, lines = display_scale(row.metric), dict[str, list[Trace]]()
    seeds = [(place, [run]) for place, run in enumerate(row.runs)] if len(row.runs) > 1 else []
    for place, runs in [(None, row.runs), *seeds]:
        name = row.full_name if place is None else f"{row.full_name} seed={runs[0].config.get('seed')}"
        line = Trace(x=[], y=[], name=marked(name, [row]), method=row.name, width=2.2 if row.leads else 1.3, **look)
        if place is not None:
            line |= {"run": place, "marker": MARKERS[(MARKERS.index(line["marker"]) + place) % len(MARKERS)]}
        curves: dict[str, Any] = dict(training_curves(runs, scale, points))
        for split, last in inner_steps.items():
            if curve := adaptation_curve(runs, split, scale):
                # A method without inner steps is a level line.
                level = {key: each * (last + 1) for key, each in curve.items()} | {
                    "x": list(range(last + 1)),
                    "marker": "",
                }
                curves[f"inner steps {split}"] = curve if len(curve["x"]) > 1 else level
        for name, curve in curves.items():
            lines.setdefault(name, []).append(line | curve)
    return lines


def curve_frames(problem: Problem, settings: Sequence[dict[str, list[Trace]]]) -> dict[str, Chart]:
    """By the curve's name, the chart into which the lines of the ticked `settings` are put."""
    lines = [line for setting in settings for each in setting.values() for line in each]
    longest = max((line["seconds"][-1] or 0 for line in lines if "seconds" in line), default=0)
    unit, seconds = ("hours", 3600) if longest > 10800 else ("minutes", 60) if longest > 180 else ("seconds", 1)
    score, charts = metric_name(problem.metric), {}
    for name in dict.fromkeys(name for setting in settings for name in setting):
        if name.startswith("inner steps"):
            x = Axis(title="inner steps taken", whole=True)
            y = Axis(title=f"{'test' if name.endswith('test') else 'validation'} {score}")
            charts[name] = Chart(title=problem.title, x=x, y=y, traces=[])
        else:
            x = Axis(title="meta-step", whole=True, zero=True)
            y = Axis(title={"validation": f"validation {score}", "training score": f"training {score}"}.get(name, name))
            charts[name] = Chart(title=problem.title, x=x, y=y, traces=[], time=(f"{unit} of training", seconds))
    return charts


def paired_chart(problem: Problem, reference: Row, differences: dict[Row, Difference], styles: Styles) -> Chart:
    scale, names = display_scale(problem.metric), {row: marked(row.name, [row]) for row in differences}
    traces = []
    for unit, field, width in ((problem.unit, "task_ci95", 7), ("seeds", "seed_ci95", 1.5)):
        halves = {row: half for row, each in differences.items() if (half := getattr(each, field)) is not None}
        ends = {row: [scale * (differences[row].mean + side * halves[row]) for side in (-1, 1)] for row in halves}
        bars = row_bars([(names[row], low, high) for row, (low, high) in ends.items()], width, GREY)
        owners = _thrice([row.id for row in ends])
        traces.append(bars | {"name": f"95% interval over {unit}", "owners": owners})
    for row, difference in differences.items():
        dot = Trace(x=compact([scale * difference.mean]), y=[names[row]], size=12, **styles.of_method(row))
        traces.append(dot | {"owners": [row.id], "notes": [f"{scale * difference.mean:+.4g}"]})
    title = f"{metric_name(problem.metric)}, minus that of {marked(reference.name, [reference])}"
    low, *_, high = sorted([0, 0, *(x for trace in traces for x in trace["x"] if x is not None)])
    margin = (high - low) / 20 or 1
    axis = Axis(title=title, zero=True, range=(low - margin, high + margin))
    return row_chart(problem.title, axis, [trace for trace in traces if trace["x"]])


def pivot_chart(pivot: Pivot, title: str, x: Axis, places: dict[int, float], styles: Styles) -> Chart:
    """A line for each of the pivot's rows, through its test scores in the columns that have `places`."""
    scale, traces, lines_of = display_scale(pivot.metric), [], Counter[str]()
    for name, fields in pivot.by_name.items():
        points = [
            (place, row, score.mean, score.ci95)
            for column, place in sorted(places.items(), key=lambda pair: pair[1])
            for row in fields[column]
            if (score := pivot.score(row, column)) and score.mean is not None
        ]
        if not points:
            continue
        xs, rows, means, halves = map(list, zip(*points, strict=True))
        # Two lines may start from one row, as when one is trained anew for each column and the other isn't.
        look = styles.of_method(rows[0], repeat=lines_of[rows[0].cell_id])
        lines_of[rows[0].cell_id] += 1
        owners, seeds = [row.id for row in rows], [len(row.runs) for row in rows]
        ends = [scale * (mean + side * (half or 0)) for *_, mean, half in points for side in (-1, 1, math.nan)]
        bars = Trace(x=_thrice(xs), y=compact(ends), owners=_thrice(owners), colour=look["colour"], width=1)
        line = Trace(x=xs, y=compact([scale * mean for mean in means]), owners=owners, width=2, **look)
        of_seeds = wording.count(seeds[0], "seed") if len(set(seeds)) == 1 else f"seeds: {', '.join(map(str, seeds))}"
        notes = [
            f"{interval(m, h, pivot.metric)}, {wording.count(n, 'seed')}"
            for m, h, n in zip(means, halves, seeds, strict=True)
        ]
        traces += [bars, line | {"name": marked(f"{name}, {of_seeds}", rows), "notes": notes}]
    x = x | {"title": f"{x['title']} (bars: 95% interval over {pivot.unit})"}
    return Chart(title=title, x=x, y={"title": f"test {metric_name(pivot.metric)}"}, traces=traces)


def _thrice(values: list[Any]) -> list[Any]:
    return [value for value in values for _ in range(3)]


def class_charts(problem: Problem) -> Iterator[tuple[str, Chart]]:
    """The page has these as tables."""
    for row in problem.leaders:
        if scores := class_scores(row.runs):
            title = f"{problem.title} {marked(row.name, [row])}"
            worst, mistakes = (each[:CLASSES_IN_A_CHART] for each in scores)
            hardest = [(f"{e.name} ({e.times:,} of {e.queries:,})", 0, 100 * e.share) for e in worst]
            confused = [(f"{e.name} → {e.predicted} ({e.share:.0%})", 0, float(e.times)) for e in mistakes]
            for name, bars, axis in [
                ("hardest classes", hardest, "accuracy on the class (%)"),
                ("confusions", confused, "queries of one class taken for the other"),
            ]:
                if bars:
                    yield f"{row.name} {name}", row_chart(title, {"title": axis, "whole": True}, [row_bars(bars, 12)])
