"""What an update rule has learned: the LSTM's gates, and inner rates."""

import torch
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor, nn

from meta_exp.core.algorithm import GradientBased
from meta_exp.core.episode import Episode
from meta_exp.figures.panels import at_most, new_figure
from meta_exp.rules.coordinates import unflatten
from meta_exp.rules.gated import GatedUpdate, GateState
from meta_exp.rules.rates import RatesByStep, RatesByWeight
from meta_exp.rules.sgd import SGD

MOST_GATE_PANELS, MOST_ROWS = 6, 40


@torch.no_grad()
def rule_figures(algorithm: GradientBased, episodes: Episode) -> dict[str, Figure]:
    """None for a rule that learns nothing, or that is the user's own."""
    rule = algorithm.rule
    if isinstance(rule, GatedUpdate):
        return {"gates": _plot_gates(*gates(algorithm, episodes), learns_forget=rule.forget_gate is not None)}
    if isinstance(rule, RatesByStep):
        return {"inner_rates": _plot_rates_by_step(dict(zip(rule.names, rule.rates.cpu().T, strict=True)))}
    if isinstance(rule, RatesByWeight):
        return {"inner_rates": _plot_rates(dict(zip(rule.names, rule.rates, strict=True)))}
    if isinstance(rule, SGD) and isinstance(rule.lr, nn.Parameter):
        return {"inner_rates": _plot_rates({"all layers": rule.lr})}
    return {}


def gates(algorithm: GradientBased, episodes: Episode) -> tuple[list[str], Tensor]:
    """Some layers' names, and their mean gates `[input and forget, layers, steps, tasks]`."""
    start = algorithm.start()
    names = at_most(MOST_GATE_PANELS, [name for name, weight in start.items() if weight.dim() > 1] or list(start))
    means: list[Tensor] = []

    def record(rule: nn.Module, arguments: object, output: tuple[object, GateState]) -> None:
        for logit in (output[1].input_logit, output[1].forget_logit):
            by_layer = unflatten(logit.sigmoid(), start)
            means.extend(by_layer[name].mean() for name in names)

    with algorithm.rule.register_forward_hook(record):
        for task in range(episodes.n_tasks):
            algorithm.adapt(episodes.select(task).support)
    return names, torch.stack(means).view(episodes.n_tasks, -1, 2, len(names)).permute(2, 3, 1, 0).cpu()


def _plot_gates(names: list[str], values: Tensor, learns_forget: bool) -> Figure:
    title, size = "Mean gate of each layer, one curve a task", (max(5, 2.4 * len(names)), 4.6)
    figure, panels = new_figure(title, 2, len(names), size, sharex=True)
    rows = {"input gate": values[0], "forget gate": values[1] if learns_forget else torch.ones_like(values[1])}
    for row, (label, by_layer) in zip(panels, rows.items(), strict=True):
        row[0].set_ylabel(label)
        for axes, curves in zip(row, by_layer, strict=True):
            axes.plot(range(1, len(curves) + 1), curves, ".-", linewidth=1, markersize=3)
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
            axes.ticklabel_format(axis="y", useOffset=False)
    for name, top, bottom in zip(names, *panels, strict=True):
        top.set_title(name.removesuffix(".weight"), fontsize="medium")
        bottom.set_xlabel("update")
    return figure


def _plot_rates(rates: dict[str, Tensor]) -> Figure:
    names = at_most(MOST_ROWS, list(rates))
    title = "Learned inner rates: median, quartiles and range"
    figure, ((axes,),) = new_figure(title, 1, 1, (7, 1.4 + 0.25 * len(names)))
    for row, name in enumerate(names):
        ordered = rates[name].cpu().flatten().sort().values
        least, low, median, high, most = ordered[[(len(ordered) - 1) * quarter // 4 for quarter in range(5)]].tolist()
        axes.hlines([row, row], [least, low], [most, high], linewidth=[1, 5], color="C0")
        axes.plot(median, row, "|", color="black", markersize=10)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="rate", ylim=(len(names) - 0.5, -0.5))
    return figure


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
