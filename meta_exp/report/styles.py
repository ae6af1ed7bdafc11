"""The look of each line, which is the same in the page and in the figures for a paper."""

from collections.abc import Sequence
from typing import TypedDict

from meta_exp.report.leaderboard import Problem
from meta_exp.report.wording import natural_order

PALETTE = (
    *("#2f6fe4", "#ec7a1c", "#14a07a", "#d6407f", "#8559d9", "#1ba5c9"),
    *("#b99512", "#d9433b", "#6c9a2a", "#9a6a4c", "#c062cf", "#6f7d93"),
)
# The lengths of the dashes and the gaps, in pixels, and how far the colour moves to white (above 0) or to black.
DASHES: tuple[list[int], ...] = ([], [7, 3], [2, 2], [8, 2, 2, 2], [14, 4])
SHADES = (0.0, 0.35, -0.22, 0.18, -0.11)
# Plotly's name for each marker, and Matplotlib's. With 5 dashes and 7 markers, a method has 35 different lines.
MARKERS = {
    **{"circle": "o", "square": "s", "triangle-up": "^", "diamond": "D"},
    **{"triangle-down": "v", "cross": "P", "pentagon": "p"},
}


class Style(TypedDict):
    colour: str
    dash: list[int]
    marker: str


def method_styles(names: Sequence[str]) -> dict[str, Style]:
    """The style of each method's chosen setting. It goes by the name, so a change of rank doesn't change it."""
    return {name: _style(number, 0) for number, name in enumerate(sorted(set(names), key=natural_order))}


def setting_styles(problem: Problem, methods: Sequence[str]) -> list[Style]:
    """A style for each of `problem.settings`. A method has a colour, and its settings have dashes and markers.

    A method that is alone in its problem has all the colours for its settings.
    """
    order = sorted(set(methods), key=natural_order)
    styles = []
    for entry in problem.entries:
        method = order.index(entry.name)
        chosen_first = sorted(entry.settings, key=lambda setting: setting is not entry.chosen)
        variants = {id(setting): variant for variant, setting in enumerate(chosen_first)}
        for setting in entry.settings:
            variant = variants[id(setting)]
            styles.append(_style(method + variant, 0) if len(problem.entries) == 1 else _style(method, variant))
    return styles


def _style(colour_number: int, variant: int) -> Style:
    lap, colour = divmod(colour_number, len(PALETTE))
    dash = (variant + lap) % len(DASHES)
    return {
        "colour": _shaded(PALETTE[colour], SHADES[variant % len(SHADES)]),
        "dash": DASHES[dash],
        "marker": list(MARKERS)[(variant + colour_number) % len(MARKERS)],  # so that grey print tells them apart
    }


def _shaded(colour: str, shade: float) -> str:
    target = 255 if shade > 0 else 0
    return "#" + bytes(round(value + abs(shade) * (target - value)) for value in bytes.fromhex(colour[1:])).hex()
