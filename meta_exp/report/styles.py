"""The look of each line, which stays the same when more runs arrive."""

from itertools import count
from typing import TypedDict

from meta_exp.figures.chart import BLUE, GREEN, GREY, ORANGE, RED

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
    """Gives each method a colour, and each line of a chart a look of its own, for as long as this object lives."""

    def __init__(self) -> None:
        self.colours: dict[str, int] = {}  # by the method's name
        self.looks: dict[str, dict[str, tuple[int, int]]] = {}  # by chart and setting: a colour and its variant

    def of_method(self, name: str) -> Style:
        return _style(self.colours.setdefault(name, len(self.colours)), 0)

    def of_setting(self, chart: str, method: str, setting: str, is_alone: bool) -> Style:
        """A setting has its method's colour, with dashes and markers. A method that is alone has all the colours."""
        looks, colour = self.looks.setdefault(chart, {}), self.colours.setdefault(method, len(self.colours))
        if setting not in looks:
            wishes, taken = ((colour + n, 0) if is_alone else (colour, n) for n in count()), set(looks.values())
            looks[setting] = next(look for look in wishes if look not in taken)
        return _style(*looks[setting])


def _style(colour_number: int, variant: int) -> Style:
    lap, colour = divmod(colour_number, len(PALETTE))
    shade, rgb = SHADES[variant % len(SHADES)], bytes.fromhex(PALETTE[colour][1:])
    return {
        "colour": "#" + bytes(round(value + abs(shade) * (255 * (shade > 0) - value)) for value in rgb).hex(),
        "dash": DASHES[(variant + lap) % len(DASHES)],
        "marker": MARKERS[(variant + colour_number) % len(MARKERS)],  # so that grey print tells them apart
    }
