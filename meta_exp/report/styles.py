"""The look of each line. A method has the same colour in every chart of every report, whatever it is compared with."""

import colorsys
import json
import zlib
from collections.abc import Sequence
from functools import cache
from typing import TypedDict

from meta_exp.figures.chart import BLUE, GREEN, GREY, ORANGE, RED
from meta_exp.report import origins, wording
from meta_exp.report.leaderboard import Problem
from meta_exp.report.rows import Row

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
    "meta_curvature": "#a3326b",
    "simpleshot": "#5cc9a7",
    "logistic": "#e8a55c",
    "meta_baseline": "#2f7d32",
    "tim": "#5b4fa8",
    "in_context": "#a9b821",
    "oracle": "#a6adb8",
}
# The lengths of the dashes and the gaps, in pixels, and how far a colour moves to white (above 0) or to black.
DASHES = ([7, 3], [2, 2], [8, 2, 2, 2], [11, 4], [4, 6])
SHADES = (0.0, 0.45, -0.4, 0.22, -0.2)
MARKERS = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "pentagon")


class Style(TypedDict):
    colour: str
    dash: list[int]
    marker: str


class Styles:
    """Variants of an algorithm get shades of its colour, in the order of their folders. Settings get dashes."""

    def __init__(self, problems: Sequence[Problem], earlier: "Styles | None" = None) -> None:
        """The settings of the `earlier` styles keep their dashes, though a new trial may sort before them."""
        leaders = _variants(problems)
        variants = {row.algorithm: {"": 0} for row, variant in leaders.items() if not variant}
        self._variants: dict[str, int] = {}  # by the cell's id
        self._places: dict[str, dict[str, int]] = earlier._places if earlier else {}  # by the cell's and the row's id
        for leader in sorted(
            leaders, key=lambda leader: min(str(row.runs[0].folder.path) for row in leader.by_setting)
        ):
            known, places = variants.setdefault(leader.algorithm, {}), self._places.setdefault(leader.cell_id, {})
            self._variants[leader.cell_id] = known.setdefault(leaders[leader], len(known))
            for row in leader.by_setting:
                places.setdefault(row.id, len(places))

    def of_method(self, row: Row, repeat: int = 0) -> Style:
        """A method's further lines in one chart have other dashes and markers."""
        return _style(row.algorithm, self._variants[row.cell_id], repeat)

    def of_setting(self, row: Row) -> Style:
        """The winner has its method's look."""
        return self.of_method(row, 0 if row.leads else 1 + self._place(row))

    def first_of(self, leader: Row) -> Row:
        """The method's setting that was there first."""
        return min(leader.by_setting, key=self._place)

    def _place(self, row: Row) -> int:
        return self._places[row.cell_id][row.id]


def _variants(problems: Sequence[Problem]) -> dict[Row, str]:
    """What tells each leader from its algorithm's others. It stays the same whatever the weights are tested on."""
    variants, mixed = dict[Row, str](), set[str]()
    origin = {row: json.dumps(origins.trained_on(row.cell), sort_keys=True) for p in problems for row in p.leaders}
    for problem in problems:
        firsts: dict[str, Row] = {}
        for row, label in zip(problem.leaders, origins.variant_labels([r.cell for r in problem.leaders]), strict=True):
            variants[row] = label + wording.origin_mark(row.cell.settings)
            if origin[firsts.setdefault(row.algorithm, row)] != origin[row]:
                mixed.add(row.algorithm)
    return {row: variant + origin[row] * (row.algorithm in mixed) for row, variant in variants.items()}


@cache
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
