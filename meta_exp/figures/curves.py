"""A run's training and validation curves, and its score by inner step."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from meta_exp.evaluation.score_text import display_scale, format_score, metric_name
from meta_exp.figures.panels import count_steps_on_x, new_figure, show_log_numbers
from meta_exp.runs.results import Results

MOST_POINTS = 200  # a longer training curve is averaged in blocks, or its noise would hide the validation curve
WIDE_RANGE = 30  # past this ratio of the highest value to the lowest, a falling curve gets a logarithmic axis


def curve_figures(rows: list[dict[str, Any]], results: Results) -> dict[str, Figure]:
    """`rows` are those of metrics.jsonl. A run that only meta-tests has none, and gets the last panel alone."""
    ways = f"{results.n_way}-way " if results.n_way else ""
    title = f"{results.algorithm} on {results.dataset}, {ways}{results.k_shot}-shot"
    figure, (panels,) = new_figure(title, 1, 3 if rows else 1, (12 if rows else 5.5, 4))
    for axes in panels:
        count_steps_on_x(axes)
        axes.ticklabel_format(axis="y", useOffset=False)
    if rows:
        _plot_loss(panels[0], [row for row in rows if row["split"] == "train"])
        _plot_scores(panels[1], rows, results)
    _plot_inner_steps(panels[-1], results)
    figure.legend(loc="outside lower center", ncols=5, frameon=False, fontsize="small")
    return {"curves": figure}


def _plot_loss(axes: Axes, train: list[dict[str, Any]]) -> None:
    steps, loss = _in_blocks(_column(train, "step")), _in_blocks(_column(train, "loss"))
    axes.plot(steps, loss, color="C7", marker="." if len(train) < 30 else None)
    axes.set(xlabel="meta-step", ylabel="meta-loss", title="Meta-training")
    _use_log_if_wide(axes, loss)


def _plot_scores(axes: Axes, rows: list[dict[str, Any]], results: Results) -> None:
    train, val = ([row for row in rows if row["split"] == split] for split in ("train", "val"))
    metric, best, steps = results.metric, results.val, _column(val, "step")
    assert best is not None and best.step is not None
    scale = display_scale(metric)
    train_scores, val_scores = _in_blocks(scale * _column(train, "score")), scale * _column(val, "score")
    axes.plot(_in_blocks(_column(train, "step")), train_scores, color="C7", linewidth=1, label="training tasks")
    _plot_with_interval(axes, steps, val_scores, scale * _column(val, "ci95"), "C0", "validation, 95% interval")
    if best.other_norm:
        label = f"validation, query_norm={'support' if best.query_norm == 'batch' else 'batch'}"
        axes.plot(steps, scale * _column(val, "other_norm"), ".--", color="C1", label=label)
    if best.mean is not None:
        axes.plot(best.step, scale * best.mean, "*", color="C3", markersize=12, label="chosen checkpoint")
    axes.set(xlabel="meta-step", ylabel=metric_name(metric), title=f"Meta-validation: {format_score(best, metric)}")
    if metric == "mse":
        _use_log_if_wide(axes, np.concatenate([train_scores, val_scores]))


def _plot_inner_steps(axes: Axes, results: Results) -> None:
    name, scores = ("Meta-test", results.test) if results.test else ("Meta-validation", results.val)
    assert scores is not None
    metric = results.metric
    means, halves = (display_scale(metric) * np.array(each, float) for each in (scores.per_step, scores.per_step_ci95))
    diverged = f" ({scores.diverged:,} diverged)" if scores.diverged else ""
    label = f"{scores.tasks:,} {name.lower()} tasks{diverged}, 95% interval"
    _plot_with_interval(axes, np.arange(len(means)), means, halves, "C2", label)
    axes.set(xlabel="inner step", ylabel=metric_name(metric), title=f"{name}: {format_score(scores, metric)}")
    if len(means) == 1:
        axes.set(xlabel="the method takes no inner steps", xticks=[])


def _plot_with_interval(axes: Axes, x: np.ndarray, mean: np.ndarray, half: np.ndarray, colour: str, label: str) -> None:
    axes.plot(x, mean, ".-", color=colour, label=label)
    if len(x) == 1:  # a band around one point would have no width
        axes.errorbar(x, mean, half, color=colour, capsize=4)
    else:
        axes.fill_between(x, mean - half, mean + half, color=colour, alpha=0.2, linewidth=0)


def _use_log_if_wide(axes: Axes, values: np.ndarray) -> None:
    finite = values[np.isfinite(values)]
    if len(finite) and 0 < WIDE_RANGE * finite.min() < finite.max():
        axes.set_yscale("log")
        show_log_numbers(axes.yaxis)


def _in_blocks(values: np.ndarray) -> np.ndarray:
    if len(values) <= MOST_POINTS:
        return values
    return np.array([block.mean() for block in np.array_split(values, MOST_POINTS)])


def _column(rows: list[dict[str, Any]], key: str) -> np.ndarray:
    return np.array([row[key] for row in rows], dtype=float)
