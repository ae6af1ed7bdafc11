"""What each chart of a report shows. The page and the figures for a paper both draw these. Accuracy is in percent."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from meta_exp.evaluation.score_text import display_scale, metric_name
from meta_exp.evaluation.selection import merit
from meta_exp.figures.chart import GREY, ORANGE, Axis, Chart, Trace, row_bars, row_chart
from meta_exp.report import wording
from meta_exp.report.classes import class_scores
from meta_exp.report.curves import adaptation_curve, compact, training_curves
from meta_exp.report.leaderboard import Problem
from meta_exp.report.pivots import Pivot
from meta_exp.report.rows import Row
from meta_exp.report.scores import Difference
from meta_exp.report.styles import MARKERS, Style, Styles

MOST_EVEN_VALUES = 6  # A grid's few values are spaced evenly, and a search's many lie on a number line.


def marked(name: str, rows: Sequence[Row]) -> str:
    """A name for a legend, with the caveats of the scores that it stands for."""
    labels = dict.fromkeys(caveat.label for row in rows for caveat in row.marks)
    return f"{name} ({', '.join(labels)})" if labels else name


def curve_charts(problem: Problem, looks: dict[str, Style]) -> dict[str, Chart]:
    """The training curves and the score by inner step, with a line for each setting, and for each of several seeds."""
    scale, score = display_scale(problem.metric), metric_name(problem.metric)
    lines: dict[str, list[Trace]] = {}
    for row in problem.rows:
        seeds = [(place, [run]) for place, run in enumerate(row.runs)] if len(row.runs) > 1 else []
        for place, runs in [(None, row.runs), *seeds]:
            name = row.full_name if place is None else f"{row.full_name} seed={runs[0].config.get('seed')}"
            line = Trace(x=[], y=[], series=row.id, width=2.2 if row.leads else 1.5, **looks[row.id])
            line["name"] = marked(name, [row])
            if place is not None:
                line |= {"run": place, "marker": MARKERS[(MARKERS.index(line["marker"]) + place) % len(MARKERS)]}
            by_step = {f"inner steps {split}": adaptation_curve(runs, split, scale) for split in ("test", "val")}
            for name, curve in (training_curves(runs, scale) | by_step).items():
                if curve:
                    lines.setdefault(name, []).append(line | curve)  # type: ignore[arg-type]
    longest = max((line.get("seconds", [0])[-1] or 0 for each in lines.values() for line in each), default=0)
    unit, seconds = ("hours", 3600) if longest > 10800 else ("minutes", 60) if longest > 180 else ("seconds", 1)
    charts: dict[str, Chart] = {}
    for name, traces in lines.items():
        if name.startswith("inner steps"):
            last = max(1, *(trace["x"][-1] for trace in traces))
            x = Axis(title="inner steps taken", whole=True)
            y = Axis(title=f"{'test' if name.endswith('test') else 'validation'} {score}")
            charts[name] = Chart(title=problem.title, x=x, y=y, traces=[_level(trace, last) for trace in traces])
        else:
            x = Axis(title="meta-step", whole=True, zero=True)
            y = Axis(title={"validation": f"validation {score}", "training score": f"training {score}"}.get(name, name))
            charts[name] = Chart(title=problem.title, x=x, y=y, traces=traces, time=(f"{unit} of training", seconds))
    return charts


def _level(trace: Any, last: int) -> Trace:
    """A method without inner steps is a level line."""
    level = {key: trace[key] * (last + 1) for key in ("y", "low", "high") if key in trace}
    return trace if len(trace["x"]) > 1 else trace | level | {"x": list(range(last + 1)), "marker": ""}


def swept_keys(row: Row) -> list[str]:
    return [key for key in wording.telling(row.chosen.values) if key in row.runs[0].config] if row.chosen else []


def swept_chart(problem: Problem, key: str, styles: Styles) -> Chart:
    """The validation score of each setting and seed. A method's line joins its best mean at each value."""
    values = {row: row.runs[0].config[key] for row in problem.rows if key in swept_keys(row)}
    axis, places = _value_axis(wording.short_key(key), list(values.values()))
    methods = [leader for leader in problem.leaders if values.keys() & set(leader.by_setting)]
    scale, higher = display_scale(problem.metric), problem.higher_is_better
    scores = [run.val_score for row in values for run in row.runs if run.val_score is not None] or [0]
    # A failure has no score, so it is drawn a little beyond the worst.
    margin = (max(scores) - min(scores)) / 8 or abs(scores[0]) / 8
    failure = min(scores) - margin if higher else max(scores) + margin

    def points(leader: Row, scored: Sequence[tuple[Row, float | None]], **look: Any) -> Trace:
        shift = (methods.index(leader) - (len(methods) - 1) / 2) * min(0.04, 0.3 / len(methods)) * ("ticks" in axis)
        x = [places[wording.as_typed(values[row])] + shift for row, _ in scored]
        y = compact([scale * (failure if score is None else score) for _, score in scored])
        notes = [f"{'failed' if score is None else f'{scale * score:.4g}'}  {row.full_name}" for row, score in scored]
        owners = [row.id for row, _ in scored]
        return Trace(x=x, y=y, owners=owners, notes=notes, **styles.of_method(leader.name)) | look  # type: ignore[return-value]

    traces = []
    for leader in methods:
        rows = [row for row in leader.by_setting if row in values]
        means = sorted(((row, row.val.mean) for row in rows if row.val), key=lambda pair: merit(pair[1], higher))
        seeds = [(row, run.val_score) for row in rows for run in row.runs if run.val_score is not None]
        failed = [(row, None) for row in rows if wording.worst_status(row.runs) == "failed"]
        traces += [
            points(leader, seeds, size=3),
            points(leader, means, name=marked(leader.name, rows), width=1.5, last_at_each_x=True),
            points(leader, means, size=7),
            points(leader, [pair for pair in means if pair[0].is_winner], marker="star", size=15),
            points(leader, failed, marker="x", size=8),
        ]
    traces = [trace for trace in traces if trace["x"]]
    for name, marker in (("chosen", "star"), ("failed", "x")):
        if owners := [owner for trace in traces if trace["marker"] == marker for owner in trace["owners"]]:
            nowhere = [None] * len(owners)  # It is only for the legend.
            traces.append(Trace(x=nowhere, y=nowhere, owners=owners, name=name, marker=marker, size=10, colour=GREY))
    return Chart(title=problem.title, x=axis, y={"title": f"validation {metric_name(problem.metric)}"}, traces=traces)


def _value_axis(title: str, values: list[Any]) -> tuple[Axis, dict[str, float]]:
    """The axis, and the place on it of each value as it is typed."""
    if all(type(value) in (int, float) and math.isfinite(value) for value in values):
        numbers = sorted(set(values))
        if len(numbers) > MOST_EVEN_VALUES:
            return Axis(title=title, log=0 < 20 * numbers[0] <= numbers[-1]), {wording.as_typed(v): v for v in values}
        places: dict[str, float] = {wording.as_typed(value): numbers.index(value) for value in values}
        labels = [str(wording.rounded(each, numbers) if isinstance(each, float) else each) for each in numbers]
    else:
        labels = sorted(set(map(wording.as_typed, values)), key=wording.natural_order)
        places = {label: place for place, label in enumerate(labels)}
    return Axis(title=title, ticks=list(enumerate(labels)), range=(-0.4, len(labels) - 0.6)), places


def paired_chart(problem: Problem, reference: Row, differences: dict[Row, Difference]) -> Chart:
    scale, names = display_scale(problem.metric), {row: marked(row.name, [row]) for row in differences}
    traces = []
    for unit, field, width in ((problem.unit, "task_ci95", 7), ("seeds", "seed_ci95", 1.5)):
        halves = {row: half for row, each in differences.items() if (half := getattr(each, field)) is not None}
        ends = {row: [scale * (differences[row].mean + side * halves[row]) for side in (-1, 1)] for row in halves}
        bars = row_bars([(names[row], low, high) for row, (low, high) in ends.items()], width)
        owners = _thrice([row.cell_id for row in ends])
        traces.append(bars | {"name": f"95% interval over {unit}", "owners": owners})
    means = compact([scale * each.mean for each in differences.values()])
    dots = Trace(x=means, y=list(names.values()), colour=ORANGE, marker="circle", size=9)
    traces.append(dots | {"owners": [row.cell_id for row in differences], "notes": [f"{mean:+.4g}" for mean in means]})
    title = f"{metric_name(problem.metric)}, minus that of {marked(reference.name, [reference])}"
    low, *_, high = sorted([0, 0, *(x for trace in traces for x in trace["x"] if x is not None)])
    margin = (high - low) / 20 or 1
    axis = Axis(title=title, zero=True, range=(low - margin, high + margin))
    return row_chart(problem.title, axis, [trace for trace in traces if trace["x"]])


def pivot_chart(pivot: Pivot, title: str, x: Axis, places: dict[int, float], styles: Styles) -> Chart:
    """A line for each of the pivot's rows, through its test scores in the columns that have `places`."""
    scale, traces = display_scale(pivot.metric), []
    for name, fields in pivot.by_name.items():
        points = [
            (place, row, scale * row.test.mean, scale * (row.test.ci95 or 0))
            for column, place in places.items()
            for row in fields[column]
            if row.test and row.test.mean is not None
        ]
        look, xs, owners = styles.of_method(name), [each[0] for each in points], [each[1].id for each in points]
        ends = compact([end for *_, mean, half in points for end in (mean - half, mean + half, math.nan)])
        bars = Trace(x=_thrice(xs), y=ends, owners=_thrice(owners), colour=look["colour"], width=1)
        line = Trace(x=xs, y=compact([each[2] for each in points]), owners=owners, width=2, **look)
        traces += [bars, line | {"name": marked(name, [each[1] for each in points])}] if points else []
    x = x | {"title": f"{x['title']} (bars: 95% interval over {pivot.unit})"}
    return Chart(title=title, x=x, y={"title": f"test {metric_name(pivot.metric)}"}, traces=traces)


def _thrice(values: list[Any]) -> list[Any]:
    return [value for value in values for _ in range(3)]


def class_charts(problem: Problem) -> Iterator[tuple[str, Chart]]:
    """The page has these as tables."""
    for row in problem.leaders:
        if scores := row.chosen and class_scores(row.chosen):
            title, (worst, mistakes) = f"{problem.title} {marked(row.name, [row])}", scores
            hardest = [(f"{e.name} ({e.times:,} of {e.queries:,})", 0, 100 * e.share) for e in worst]
            confused = [(f"{e.name} → {e.predicted} ({e.share:.0%})", 0, float(e.times)) for e in mistakes]
            for name, bars, axis in [
                ("hardest classes", hardest, "accuracy on the class (%)"),
                ("confusions", confused, "queries of one class taken for the other"),
            ]:
                if bars:
                    yield f"{row.name} {name}", row_chart(title, {"title": axis, "whole": True}, [row_bars(bars, 12)])
