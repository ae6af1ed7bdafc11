"""The look of each line, which stays the same when more runs arrive."""

from collections.abc import Iterable
from itertools import chain, count
from typing import TypedDict

from meta_exp.figures.chart import BLUE, GREEN, GREY, ORANGE, RED
from meta_exp.report.wording import natural_order

PALETTE = (BLUE, ORANGE, GREEN, "#d6407f", "#8559d9", "#1ba5c9", "#b99512", RED, "#6c9a2a", "#9a6a4c", "#c062cf", GREY)
# The lengths of the dashes and the gaps, in pixels, and how far the colour moves to white (above 0) or to black.
DASHES: tuple[list[int], ...] = ([], [7, 3], [2, 2], [8, 2, 2, 2], [14, 4])
SHADES = (0.0, 0.35, -0.22, 0.18, -0.11)
# With 5 dashes and 7 markers, a method has 35 different lines.
MARKERS = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "pentagon")


class Style(TypedDict):
    colour: str
    dash: list[int]
    marker: str


class Styles:
    """Gives each line of a chart a look of its own. A line keeps its look for as long as this object lives."""

    def __init__(self) -> None:
        self.names: list[str] = []  # A method's place here is its usual colour, so it looks alike in every chart.
        self.colours: dict[str, dict[str, int]] = {}  # by chart and method
        self.looks: dict[str, dict[str, tuple[int, int]]] = {}  # by chart and setting: a colour and its variant

    def add_methods(self, names: Iterable[str]) -> None:
        self.names += sorted(set(names) - set(self.names), key=natural_order)

    def of_methods(self, chart: str, names: dict[str, str]) -> dict[str, Style]:
        """`names` and the result are keyed by the methods' ids."""
        colours, usual = self.colours.setdefault(chart, {}), self.names[: len(PALETTE)]
        for method, name in sorted(names.items(), key=lambda pair: (pair[1] not in usual, natural_order(pair[1]))):
            if method not in colours:
                taken = {*colours.values(), *(colour for colour, _ in self.looks.get(chart, {}).values())}
                wishes = chain([usual.index(name)] if name in usual else [], count())
                colours[method] = next(colour for colour in wishes if colour not in taken)
        return {method: _style(colours[method], 0) for method in names}

    def of_setting(self, chart: str, method: str, setting: str) -> Style:
        """A setting has its method's colour, with dashes and markers. A method that is alone has all the colours."""
        looks, colours = self.looks.setdefault(chart, {}), self.colours[chart]
        if setting not in looks:
            wishes = ((colours[method] + n, 0) if len(colours) == 1 else (colours[method], n) for n in count())
            taken = set(looks.values())
            looks[setting] = next(look for look in wishes if look not in taken)
        return _style(*looks[setting])


def _style(colour_number: int, variant: int) -> Style:
    lap, colour = divmod(colour_number, len(PALETTE))
    dash = (variant + lap) % len(DASHES)
    return {
        "colour": _shaded(PALETTE[colour], SHADES[variant % len(SHADES)]),
        "dash": DASHES[dash],
        "marker": MARKERS[(variant + colour_number) % len(MARKERS)],  # so that grey print tells them apart
    }


def _shaded(colour: str, shade: float) -> str:
    target = 255 if shade > 0 else 0
    return "#" + bytes(round(value + abs(shade) * (target - value)) for value in bytes.fromhex(colour[1:])).hex()
