"""The look of each line. A method has the same colour in every chart of every report, whatever it is compared with."""

import colorsys
import zlib
from collections.abc import Iterable, Sequence
from typing import TypedDict

from meta_exp.figures.chart import BLUE, GREEN, GREY, ORANGE, RED
from meta_exp.report.leaderboard import Problem
from meta_exp.report.rows import Row
from meta_exp.report.wording import natural_order

# There are more methods than colours that can be told apart, so those most often compared differ most.
COLOURS = {
    "maml": BLUE,
    "fomaml": ORANGE,
    "lstm": GREEN,
    "protonet": "#d6407f",
    "reptile": "#8559d9",
    "anil": "#1ba5c9",
    "meta_sgd": "#b99512",
    "maml_pp": RED,
    "finetune": "#9a6a4c",
    "matching": "#6c9a2a",
    "r2d2": "#c062cf",
    "nearest_neighbor": GREY,
    "learned_optimizer": "#0f7b86",
    "imaml": "#8aa2f5",
    "proto_maml": "#f08fa8",
    "boil": "#b4530a",
    "meta_curvature": "#5b4fa8",
    "simpleshot": "#5cc9a7",
    "logistic": "#e8a55c",
    "meta_baseline": "#2f7d32",
    "tim": "#a3326b",
    "in_context": "#a9b821",
    "oracle": "#a6adb8",
}
# The lengths of the dashes and the gaps, in pixels, and how far a colour moves to white (above 0) or to black.
DASHES = ([7, 3], [2, 2], [8, 2, 2, 2], [14, 4], [4, 6])
SHADES = (0.0, 0.45, -0.4, 0.22, -0.2)
MARKERS = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "pentagon")


class Style(TypedDict):
    colour: str
    dash: list[int]
    marker: str


class Styles:
    """Variants of an algorithm, and a method's settings, get their looks in the order of their folders.

    So a look outlasts a change of ranking, new trials and a restart, with nothing to remember.
    """

    def __init__(self, problems: Sequence[Problem]) -> None:
        variants = {row.algorithm: {"": 0} for problem in problems for row in problem.leaders if not row.variant}
        self._places: dict[str, tuple[int, int]] = {}  # by a row's id: its variant, and its place among the settings
        counts: dict[str, int] = {}
        for row in in_order_of_arrival(row for problem in problems for row in problem.rows):
            known = variants.setdefault(row.algorithm, {})
            counts[row.cell_id] = counts.get(row.cell_id, -1) + 1
            self._places[row.id] = known.setdefault(row.variant, len(known)), counts[row.cell_id]

    def of_method(self, row: Row) -> Style:
        return _style(row.algorithm, self._places[row.by_setting[0].id][0], 0)

    def of_setting(self, row: Row) -> Style:
        """The winner has its method's look, and the other settings have dashes."""
        variant, place = self._places[row.id]
        return _style(row.algorithm, variant, 0 if row.leads else 1 + place)


def in_order_of_arrival(rows: Iterable[Row]) -> list[Row]:
    """Sweeps are named by their dates, and trials by their numbers."""
    return sorted(rows, key=lambda row: natural_order(str(row.runs[0].folder.path)))


def _style(algorithm: str, variant: int, setting: int) -> Style:
    if algorithm in COLOURS:
        number, rgb = list(COLOURS).index(algorithm), list(bytes.fromhex(COLOURS[algorithm][1:]))
    else:  # The hues of a user's own methods leave out the blues, as they are mostly compared with MAML.
        number = zlib.crc32(algorithm.encode(errors="replace"))
        hue, lightness = (0.74 + 0.76 * (number % 97) / 97) % 1, (0.32, 0.44, 0.58)[number % 3]
        rgb = [round(255 * value) for value in colorsys.hls_to_rgb(hue, lightness, 0.62)]
    shade = SHADES[variant % len(SHADES)]
    return {
        "colour": "#" + bytes(round(value + abs(shade) * (255 * (shade > 0) - value)) for value in rgb).hex(),
        "dash": DASHES[(setting - 1) % len(DASHES)] if setting else [],
        "marker": MARKERS[(number + variant + setting) % len(MARKERS)],  # so that grey print tells them apart
    }
