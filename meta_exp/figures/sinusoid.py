"""The MAML paper's sinusoid figures: a method beside a pretrained network and an oracle."""

import logging

import torch
from matplotlib.figure import Figure
from torch import Tensor

from meta_exp.base.ranges import QueryNorm
from meta_exp.core.episode import Episode, Examples
from meta_exp.data import Sinusoid
from meta_exp.engines.eager import Engine
from meta_exp.evaluation.intervals import interval_of_mean, mean_and_interval
from meta_exp.evaluation.score_text import format_score
from meta_exp.figures.chart import BLUE, GREEN, ORANGE, Axis, Chart, with_interval
from meta_exp.figures.drawing import draw, new_figure

log = logging.getLogger(__name__)
GRID = torch.linspace(-5, 5, 100)[:, None]
TASKS_SHOWN, HALF_RANGE_TASKS = 3, 500
STYLES = (("before adaptation", "0.55", ":"), ("after 1 step", "C2", "-."), ("after {} steps", "C0", "--"))


def sinusoid_figures(
    methods: dict[str, Engine], episodes: Episode, query_norm: QueryNorm, split_name: str
) -> dict[str, Figure]:
    """The fits are those of the first two `methods`."""
    shown, half = dict(list(methods.items())[:2]), support_in_right_half(episodes.select(slice(HALF_RANGE_TASKS)))
    whole_fits = {name: fits(engine, episodes.select(slice(TASKS_SHOWN)), query_norm) for name, engine in shown.items()}
    half_fits = {name: fits(engine, half, query_norm) for name, engine in shown.items()}

    points = f"{episodes.support.x.shape[1]} support points"
    half_figure = _plot_fits(f"Fits to {points} in x > 0", half_fits, half)
    for axes in half_figure.axes:
        axes.axvspan(-5, 0, color="0.93", zorder=0)
    errors = ", ".join(f"{name} {_mean_text(unseen_error(each, half.task))}" for name, each in half_fits.items())
    report = f"Mean squared error on the unseen half, over {half.n_tasks} {split_name} tasks: {errors}"
    half_figure.suptitle(f"{half_figure.get_suptitle()}\n{report}", parse_math=False)
    log.info("With all support points in x > 0. %s.", report)

    scores = {name: engine.scores(episodes, (query_norm,))[:, 0].cpu() for name, engine in methods.items()}
    return {
        "fits": _plot_fits(f"Fits to {points}", whole_fits, episodes),
        "fits_half_range": half_figure,
        "error_by_step": _plot_errors(f"{points}, {episodes.n_tasks:,} {split_name} tasks", scores),
    }


def support_in_right_half(episodes: Episode) -> Episode:
    x = episodes.support.x.abs()
    return episodes._replace(support=Examples(x, Sinusoid.curve(episodes.task, x)))


@torch.no_grad()
def fits(engine: Engine, episodes: Episode, query_norm: QueryNorm) -> Tensor:
    """`[tasks, iterates, points]`: the predictions on GRID, before adaptation and after each step."""
    algorithm, x = engine.algorithm, GRID.to(episodes.task).expand(episodes.n_tasks, -1, -1)

    def fit(episode: Episode) -> Tensor:
        iterates = algorithm.iterates(episode.support)
        return torch.stack([algorithm.predict(each, episode.query.x, query_norm).flatten() for each in iterates])

    on_grid = algorithm.observe(episodes._replace(query=Examples(x, torch.zeros_like(x))))
    return torch.cat([engine.over_tasks(fit, chunk) for chunk in engine.chunks(on_grid)]).cpu()


def unseen_error(fitted: Tensor, task: Tensor) -> Tensor:
    """Each task's mean squared error on x < 0, after the last step."""
    errors = fitted[:, -1] - Sinusoid.curve(task.cpu(), GRID)[..., 0]
    return errors[:, GRID[:, 0] < 0].square().mean(dim=1)


def _plot_fits(title: str, methods: dict[str, Tensor], episodes: Episode) -> Figure:
    episodes = episodes.select(slice(TASKS_SHOWN)).map(Tensor.cpu)
    figure, panels = new_figure(title, len(methods), episodes.n_tasks, (11, 6), sharex=True, sharey=True)
    for row, (name, fitted) in zip(panels, methods.items(), strict=True):
        last = fitted.shape[1] - 1
        for index, axes in enumerate(row):
            support, _, task = episodes.select(index)
            axes.plot(GRID, Sinusoid.curve(task, GRID), color="C3", label="truth")
            for step, (label, colour, line) in zip(sorted({0, min(1, last), last}), STYLES, strict=False):
                axes.plot(GRID, fitted[index, step], color=colour, linestyle=line, label=label.format(step))
            axes.plot(support.x, support.y, "^", color="C4", label="support")
            axes.set(xlim=(-5, 5), ylim=(-6, 6))
        row[0].set_ylabel(name, parse_math=False, fontsize="large")
    lines = {line.get_label(): line for axes in panels[:, 0] for line in axes.lines}
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines), frameon=False)
    return figure


def _plot_errors(title: str, methods: dict[str, Tensor]) -> Figure:
    most, traces = max(scores.shape[1] for scores in methods.values()), []
    for (name, scores), colour in zip(methods.items(), (BLUE, ORANGE, GREEN), strict=False):
        errors = (scores.expand(-1, most) if scores.shape[1] == 1 else scores).numpy()  # Without steps it is level.
        line = with_interval(range(errors.shape[1]), errors.mean(axis=0), interval_of_mean(errors), colour)
        traces.append(line | {"name": f"{name}: {_mean_text(scores[:, -1])}"})
    top = max(float(scores[:, 0].mean().nan_to_num(1, 1)) for scores in methods.values())
    x, y = Axis(title="inner step", whole=True), Axis(title="mean squared error", range=(0, 1.2 * top))
    about = "The legend has the error after the last step, with its 95% interval"
    return draw(Chart(title=about, x=x, y=y, traces=traces), title=title, width=8)


def _mean_text(errors: Tensor) -> str:
    if diverged := int((~errors.isfinite()).sum()):
        return f"{diverged} diverged"
    return format_score(mean_and_interval(errors.numpy()), "mse")
