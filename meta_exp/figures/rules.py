"""What an update rule has learned: the LSTM's gates, and inner rates."""

from collections import defaultdict
from typing import Any

import torch
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from meta_exp.core.algorithm import GradientBased
from meta_exp.core.episode import Episode
from meta_exp.core.inner_loop import UpdateRule
from meta_exp.core.learner import Params
from meta_exp.engines.views import view_of
from meta_exp.figures.chart import ORANGE, Trace, row_bars, row_chart
from meta_exp.figures.drawing import at_most, draw, new_figure

MOST_GATE_PANELS, MOST_ROWS = 6, 40


@torch.no_grad()
def rule_figures(algorithm: GradientBased, episodes: Episode) -> dict[str, Figure]:
    """A figure of the rule's `learned_rates` and one of its `gate_values`, if it has them."""
    rule, figures = algorithm.rule, {}
    if rates := rule.learned_rates():
        figures["inner_rates"] = _plot_rates_by_step(rates) if rule.has_rates_by_step else _plot_rates(rates)
    if type(rule).gate_values is not UpdateRule.gate_values and (found := gates(algorithm, episodes)):
        figures["gates"] = _plot_gates(found)
    return figures


def gates(algorithm: GradientBased, episodes: Episode) -> dict[str, dict[str, Tensor]]:
    """For each gate and for some of the layers, the gate's mean value `[steps, tasks]`."""
    means: dict[str, dict[str, list[Tensor]]] = defaultdict(lambda: defaultdict(list))

    def record(rule: UpdateRule, arguments: object, output: tuple[Params, Any]) -> None:
        for gate, values in rule.gate_values(*output).items():
            matrices = [name for name, value in values.items() if value.dim() > 1]
            for name in at_most(MOST_GATE_PANELS, matrices or list(values)):
                means[gate][name].append(values[name].mean())

    with algorithm.rule.register_forward_hook(record):
        for task in range(episodes.n_tasks):
            with (view := view_of(algorithm, episodes.select(task))).running():
                algorithm.adapt(view.episode.support)
    return {
        gate: {name: torch.stack(values).view(episodes.n_tasks, -1).T.cpu() for name, values in by_layer.items()}
        for gate, by_layer in means.items()
    }


def _plot_gates(rows: dict[str, dict[str, Tensor]]) -> Figure:
    names = list(next(iter(rows.values())))
    title, size = "Mean gate of each layer, one curve a task", (max(5, 2.4 * len(names)), 1 + 1.8 * len(rows))
    figure, panels = new_figure(title, len(rows), len(names), size, sharex=True)
    for row, (label, by_layer) in zip(panels, rows.items(), strict=True):
        row[0].set_ylabel(label)
        for axes, curves in zip(row, by_layer.values(), strict=True):
            axes.plot(range(1, len(curves) + 1), curves, ".-", linewidth=1, markersize=3)
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    for name, top, bottom in zip(names, panels[0], panels[-1], strict=True):
        top.set_title(name.removesuffix(".weight"), fontsize="medium")
        bottom.set_xlabel("update")
    return figure


def _plot_rates(rates: dict[str, Tensor]) -> Figure:
    names = at_most(MOST_ROWS, list(rates))
    ordered = [rates[name].cpu().flatten().sort().values for name in names]
    least, low, median, high, most = ([float(each[(len(each) - 1) * n // 4]) for each in ordered] for n in range(5))
    bars = [row_bars(zip(names, least, most, strict=True), 1), row_bars(zip(names, low, high, strict=True), 6)]
    medians = Trace(x=median, y=names, colour=ORANGE, marker="diamond", size=8)
    return draw(row_chart("Learned inner rates: median, quartiles and range", {"title": "rate"}, [*bars, medians]))


def _plot_rates_by_step(rates: dict[str, Tensor]) -> Figure:
    names = at_most(MOST_ROWS, list(rates))
    table = torch.stack([rates[name] for name in names]).numpy(force=True)
    figure, ((axes,),) = new_figure("Learned inner rates", 1, 1, (7, 1.6 + 0.3 * len(names)))
    extent = (0.5, table.shape[1] + 0.5, len(names) - 0.5, -0.5)
    figure.colorbar(axes.imshow(table, cmap="RdBu", norm=CenteredNorm(), aspect="auto", extent=extent), label="rate")
    axes.set_yticks(range(len(names)), names)
    axes.set_xlabel("inner step")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(False)
    return figure
