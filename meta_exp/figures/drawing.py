"""Drawing charts with Matplotlib, in the look that all figures share."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import axis as mpl_axis
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from meta_exp.base.names import printable
from meta_exp.figures.chart import Axis, Chart, Trace

CHARACTERS_AN_INCH, ROW_NAME_WIDTH = 13, 36
# Charts use Plotly's names for markers.
MARKERS = {"circle": "o", "square": "s", "triangle-up": "^", "diamond": "D", "triangle-down": "v", "cross": "P"}
MARKERS |= {"pentagon": "p", "star": "*", "x": "X", "circle-open": "o"}


def new_figure(title: str, rows: int, columns: int, size: tuple[float, float], **sharing: Any) -> tuple[Figure, Any]:
    """A figure, and its panels as an array `[rows, columns]`."""
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(title, parse_math=False)
    panels = figure.subplots(rows, columns, squeeze=False, **sharing)
    for axes in panels.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.ticklabel_format(useOffset=False)
    return figure, panels


def draw(*charts: Chart, title: str = "", width: float = 7, height: float = 4) -> Figure:
    """The charts side by side, above one legend. The figure grows to hold their rows and the legend."""
    room = int(CHARACTERS_AN_INCH * width)
    figure, (panels,) = new_figure(_wrapped(title, 0.8 * room), 1, len(charts), (width, height))
    named = []
    for axes, chart in zip(panels, charts, strict=True):
        lines = [(_plot(axes, trace, chart), trace.get("name")) for trace in chart["traces"]]
        named += [(line, _wrapped(name, room - 10)) for line, name in lines if name]
        axes.set_title(_wrapped(chart["title"], 0.7 * room / len(charts)), parse_math=False)
        _lay_out(axes, axes.xaxis, chart["x"], 0.8 * room / len(charts))
        _lay_out(axes, axes.yaxis, chart["y"], room / 2)
        if chart["y"].get("rows"):
            names = [label.get_text() for label in axes.get_yticklabels()]
            height = 1.3 + len(names) * (0.25 + 0.15 * max(name.count("\n") for name in names))
            axes.set_ylim(len(names) - 0.5, -0.5)
    if named:
        handles, labels = zip(*named, strict=True)
        columns = max(1, min(5, len(labels), (room + 12) // (max(map(len, labels)) + 10)))
        legend = figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=8)
        for text in legend.get_texts():
            text.set_parse_math(False)
        height += 0.17 * math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
    figure.set_figheight(height)
    return figure


def _plot(axes: Axes, trace: Trace, chart: Chart) -> Line2D:
    x, colour, dash, width = np.array(trace["x"], float), trace["colour"], trace.get("dash"), trace.get("width", 0)
    y = [_wrapped(name, ROW_NAME_WIDTH) for name in trace["y"]] if "rows" in chart["y"] else np.array(trace["y"], float)
    if "low" in trace:
        edges = np.array(trace["low"], float), np.array(trace["high"], float)
        axes.fill_between(x, *edges, color=colour, alpha=0.18, linewidth=8 * (len(x) == 1))  # or it has no width
    line = {"linewidth": 0.8 * width, "linestyle": (0, [length / 2 for length in dash]) if dash else "-"}
    marks: dict[str, Any] = {"marker": MARKERS.get(trace.get("marker", "")), "markersize": 0.65 * trace.get("size", 6)}
    if trace.get("marker", "").endswith("-open"):
        marks["fillstyle"] = "none"
    if "lane" in trace:
        y, marks["transform"] = np.full(len(x), _lane(axes, trace["lane"], chart["y"])), axes.get_xaxis_transform()
    every = len(x) // 12 + 1 if width else 1
    return axes.plot(x, y, color=colour, markevery=every, solid_capstyle="butt", **line, **marks)[0]  # type: ignore[arg-type]


def _lane(axes: Axes, name: str, scale: Axis) -> float:
    """Clear a strip beyond the worse end of the scale, and return its height as a share of the panel's."""
    middle = 0.95 if scale.get("lower_is_better") else 0.05
    if not axes.texts:
        axes.margins(y=0.18)
        axes.add_artist(Rectangle((0, middle - 0.05), 1, 0.1, transform=axes.transAxes, color="0.93", zorder=1.9))
        axes.text(1.01, middle, name, transform=axes.transAxes, va="center")
    return middle


def _lay_out(axes: Axes, axis: mpl_axis.Axis, wish: Axis, room: float) -> None:
    name = "x" if axis is axes.xaxis else "y"
    axis.set_label_text(_wrapped(wish["title"], room), parse_math=False)
    if wish.get("zero"):
        axes.axvline(0, color="0.5", linewidth=0.8, linestyle=":")
    if wish.get("log"):
        axes.set(**{f"{name}scale": "log"})
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 500 * low else (1,), numticks=8))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())
    if wish.get("whole"):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=True, min_n_ticks=1))
        axis.set_major_formatter("{x:,.0f}")
    if ticks := wish.get("ticks"):
        axis.set_ticks([place for place, _ in ticks], [_wrapped(text, max(6, room / len(ticks))) for _, text in ticks])
    if "range" in wish:
        axes.set(**{f"{name}lim": wish["range"]})


def _wrapped(text: str, width: float) -> str:
    return textwrap.fill(printable(text), int(width))


def at_most(n: int, names: Sequence[str]) -> list[str]:
    """Evenly spaced from the first to the last, so that a deep network still fits the page."""
    return [names[index] for index in np.linspace(0, len(names) - 1, min(n, len(names))).round().astype(int)]
