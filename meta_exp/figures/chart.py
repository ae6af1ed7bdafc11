"""A chart as plain data. drawing.py draws it with Matplotlib, and the dashboard's charts.js with Plotly."""

from collections.abc import Iterable, Sequence
from typing import Any, NotRequired, Required, TypedDict

BLUE, ORANGE, GREEN, RED, GREY = "#2f6fe4", "#ec7a1c", "#14a07a", "#d9433b", "#6f7d93"


class Axis(TypedDict, total=False):
    title: Required[str]
    ticks: list[tuple[float, str]]
    range: tuple[float, float]
    log: bool
    whole: bool  # It counts something, so its ticks are whole numbers.
    zero: bool  # It reaches to zero, and has a line there.
    rows: bool  # Its values are names, with the first at the top.
    lower_is_better: bool  # Then a trace's `lane` is above the scale, and else below it.


class Trace(TypedDict, total=False):
    """A line, some points, or both. None leaves a gap."""

    x: Required[Sequence[Any]]
    y: Required[Sequence[Any]]
    low: Sequence[float | None]  # the edges of a band
    high: Sequence[float | None]
    name: str  # for the legend
    colour: Required[str]
    width: float  # Without it there is no line.
    dash: list[int]
    marker: str  # Without it there are no markers.
    size: float
    lane: str  # Its points have no score, and lie apart from the scale in a lane of this name.
    # The rest lets a report show only what the reader has chosen.
    method: str  # the method of a setting's curve
    run: int  # the place of the seed, if the curve is of one among several
    owners: list[str]  # the setting that each point belongs to
    last_at_each_x: bool  # Of the points that are shown at one x, only the last is on the line.
    seconds: Sequence[float | None]  # the time at each x
    notes: list[str]  # what each point says under the pointer


class Chart(TypedDict):
    title: str
    x: Axis
    y: Axis
    traces: list[Trace]
    time: NotRequired[tuple[str, int]]  # the title of the x axis by time, and the seconds in its unit


def with_interval(x: Any, mean: Any, half: Any, colour: str) -> Trace:
    """`mean` and `half` are arrays."""
    return Trace(x=x, y=mean, low=mean - half, high=mean + half, colour=colour, width=1.8, marker="circle")


def row_bars(rows: Iterable[tuple[str, float, float]], width: float, colour: str = BLUE) -> Trace:
    """For each name, a level bar from one value to the other. A bar has three points, as a gap follows it."""
    points = [(x, name) for name, start, end in rows for x in (start, end, None)]
    return {"x": [x for x, _ in points], "y": [name for _, name in points], "width": width, "colour": colour}


def row_chart(title: str, x: Axis, traces: list[Trace]) -> Chart:
    return {"title": title, "x": x, "y": {"title": "", "rows": True}, "traces": traces}
