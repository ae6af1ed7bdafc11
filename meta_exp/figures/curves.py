"""Training and validation curves, and the score by inner step."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

METRIC_LABELS = {"accuracy": "accuracy", "mse": "mean squared error", "return": "return"}


def curve_figures(rows: list[dict[str, Any]], results: dict[str, Any]) -> dict[str, Figure]:
    figure = Figure(figsize=(12 if rows else 5, 3.6), layout="constrained")
    ways = f"{results['n_way']}-way " if results["n_way"] else ""
    figure.suptitle(f"{results['algorithm']} on {results['dataset']}, {ways}{results['k_shot']}-shot", parse_math=False)
    panels = figure.subplots(1, 3 if rows else 1, squeeze=False)[0]
    if rows:
        _plot_loss(panels[0], [row for row in rows if row["split"] == "train"])
        _plot_scores(panels[1], rows, results)
    _plot_inner_steps(panels[-1], results)
    for axes in panels:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return {"curves": figure}


def _plot_loss(axes: Axes, train: list[dict[str, Any]]) -> None:
    axes.plot(_column(train, "step"), _column(train, "loss"), color="C7", marker="." if len(train) < 30 else None)
    axes.set(xlabel="meta-step", ylabel="meta-loss", title="Meta-training")


def _plot_scores(axes: Axes, rows: list[dict[str, Any]], results: dict[str, Any]) -> None:
    train, val = ([row for row in rows if row["split"] == split] for split in ("train", "val"))
    best, steps = results["val"], _column(val, "step")
    axes.plot(_column(train, "step"), _column(train, "score"), color="C7", linewidth=1, label="training tasks")
    _plot_with_interval(axes, steps, _column(val, "score"), _column(val, "ci95"), "validation")
    if best["other_norm"]:
        other = "support" if best["query_norm"] == "batch" else "batch"
        axes.plot(steps, _column(val, "other_norm"), ".--", color="C1", label=f"validation, query_norm={other}")
    axes.plot(best["step"], best["mean"] or np.nan, "*", color="C3", markersize=12, label="chosen checkpoint")
    axes.set(xlabel="meta-step", title="Meta-validation")
    _label_scores(axes, results["metric"])


def _plot_inner_steps(axes: Axes, results: dict[str, Any]) -> None:
    name, scores = ("Meta-test", results["test"]) if results["test"] else ("Meta-validation", results["val"])
    means, intervals = (np.array(scores[key], dtype=float) for key in ("per_step", "per_step_ci95"))
    label = f"{scores['tasks']:,} tasks, {scores['diverged']} diverged; 95% interval"
    _plot_with_interval(axes, np.arange(len(means)), means, intervals, label)
    axes.set(xlabel="inner step", title=f"{name}, by inner step")
    _label_scores(axes, results["metric"])


def _plot_with_interval(axes: Axes, x: np.ndarray, mean: np.ndarray, interval: np.ndarray, label: str) -> None:
    axes.plot(x, mean, ".-", color="C0", label=label)
    axes.fill_between(x, mean - interval, mean + interval, color="C0", alpha=0.2, linewidth=0)


def _label_scores(axes: Axes, metric: str) -> None:
    axes.set_ylabel(METRIC_LABELS[metric])
    if metric == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend(frameon=False, fontsize="small")


def _column(rows: list[dict[str, Any]], key: str) -> np.ndarray:
    return np.array([row[key] for row in rows], dtype=float)
