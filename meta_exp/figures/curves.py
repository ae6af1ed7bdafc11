"""A run's training and validation curves, and its score by inner step."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from meta_exp.evaluation.score_text import display_scale, format_score, metric_name
from meta_exp.figures.chart import BLUE, GREEN, GREY, ORANGE, RED, Axis, Chart, Trace, with_interval
from meta_exp.figures.drawing import draw
from meta_exp.runs.results import Results

MOST_POINTS = 200  # a longer training curve is averaged in blocks, or its noise would hide the validation curve
WIDE_RANGE = 30  # past this ratio of the highest value to the lowest, a falling curve gets a logarithmic axis
STEPS: Axis = {"title": "meta-step", "whole": True}


def curve_figures(rows: list[dict[str, Any]], results: Results) -> dict[str, Figure]:
    """`rows` are those of metrics.jsonl. A run that only meta-tests has none, and gets the last panel alone."""
    marks = ["transductive"] * bool(results.transductive) + list(dict.fromkeys(each.label for each in results.findings))
    title = ", ".join([f"{results.algorithm} on {results.dataset}", results.episode_title, *marks])
    charts = [*(_training(rows, results) if rows else []), _inner_steps(results)]
    return {"curves": draw(*charts, title=title, width=12 if rows else 5.5)}


def _training(rows: list[dict[str, Any]], results: Results) -> list[Chart]:
    def column(split: str, key: str, scale: int = 1) -> Any:
        values = scale * np.array([row[key] for row in rows if row["split"] == split], dtype=float)
        is_long = split == "train" and len(values) > MOST_POINTS
        return np.array([block.mean() for block in np.array_split(values, MOST_POINTS)]) if is_long else values

    metric, best, scale = results.metric, results.val, display_scale(results.metric)
    assert best is not None
    train: Trace = {"x": column("train", "step"), "y": column("train", "loss"), "colour": GREY, "width": 1.3}
    val = with_interval(column("val", "step"), column("val", "score", scale), column("val", "ci95", scale), BLUE)
    scores = [train | {"y": column("train", "score", scale), "name": "training tasks"}]
    scores.append(val | {"name": "validation, 95% interval"})
    if best.other_norm:
        name = f"validation, query_norm={'support' if best.query_norm == 'batch' else 'batch'}"
        other = column("val", "other_norm", scale)
        scores.append({"x": val["x"], "y": other, "name": name, "colour": ORANGE, "width": 1.5, "marker": "square"})
    if best.mean is not None:
        chosen: Trace = {"x": [best.step], "y": [scale * best.mean], "colour": RED, "marker": "star", "size": 18}
        scores.append(chosen | {"name": "chosen checkpoint"})
    loss: Axis = {"title": "meta-loss", "log": _is_wide([train])}
    score: Axis = {"title": metric_name(metric), "log": metric == "mse" and _is_wide(scores)}
    return [
        {"title": "Meta-training", "x": STEPS, "y": loss, "traces": [train | {"marker": "circle", "size": 3}]},
        {"title": f"Meta-validation: {format_score(best, metric)}", "x": STEPS, "y": score, "traces": scores},
    ]


def _inner_steps(results: Results) -> Chart:
    name, scores = ("Meta-test", results.test) if results.test else ("Meta-validation", results.val)
    assert scores is not None
    metric = results.metric
    means, halves = (display_scale(metric) * np.array(each, float) for each in (scores.per_step, scores.per_step_ci95))
    diverged = f" ({scores.diverged:,} diverged)" if scores.diverged else ""
    label = f"{scores.tasks:,} {name.lower()} tasks{diverged}, 95% interval"
    return {
        "title": f"{name}: {format_score(scores, metric)}",
        "x": {"title": "inner step" if len(means) > 1 else "the method takes no inner steps", "whole": True},
        "y": {"title": metric_name(metric)},
        "traces": [with_interval(range(len(means)), means, halves, GREEN) | {"name": label}],
    }


def _is_wide(traces: list[Trace]) -> bool:
    finite = np.ma.masked_invalid(np.concatenate([trace["y"] for trace in traces])).compressed()
    return bool(len(finite) and 0 < WIDE_RANGE * finite.min() < finite.max())
