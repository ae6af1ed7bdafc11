"""The figure of navigation paths before and after adaptation."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from meta_exp.rl.methods import Attempt
from meta_exp.rl.rollout import Trajectories
from meta_exp.rl.tasks import Task

PATHS = 3  # of each attempt


def paths_figure(tasks: Sequence[Task], attempts: Sequence[Sequence[Attempt]]) -> Figure:
    """A column for each task, and a row before adaptation, after one inner step and after the last."""
    last = len(attempts) - 1
    steps = sorted({0, min(1, last), last})
    figure = Figure(figsize=(2.9 * len(tasks), 2.7 * len(steps) + 0.5), layout="constrained")
    figure.suptitle("Paths on meta-validation goals (★), with the mean return")
    panels = figure.subplots(len(steps), len(tasks), sharex=True, sharey=True, squeeze=False)
    for row, step in zip(panels, steps, strict=True):
        for axes, task, attempt in zip(row, tasks, attempts[step], strict=True):
            _plot_paths(axes, attempt.trajectories, "C0" if step == last else "C2" if step else "C7")
            axes.plot(*task.goal.tolist(), "*", color="C3", markersize=13, markeredgecolor="white")
        row[0].set_ylabel(f"after {step} step{'s' * (step > 1)}" if step else "before adaptation")
    return figure


def _plot_paths(axes: Axes, trajectories: Trajectories, colour: str) -> None:
    for number, length in enumerate(trajectories.lengths[:PATHS].tolist()):
        x, y = trajectories.observations[: length + 1, number, :2].cpu().T
        axes.plot(x, y, color=colour, linewidth=0.8, alpha=0.7)
    axes.plot(0, 0, "ko", markersize=4)
    axes.set(xlim=(-0.6, 0.6), ylim=(-0.6, 0.6), xticks=[-0.5, 0, 0.5], yticks=[-0.5, 0, 0.5], aspect="equal")
    axes.set_title(f"{trajectories.mean_return:.1f}", fontsize="medium")
