"""The look that the methods' figures share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure


def new_figure(title: str, rows: int, columns: int, size: tuple[float, float], **sharing: Any) -> tuple[Figure, Any]:
    """A figure, and its panels as an array `[rows, columns]`."""
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(title, parse_math=False)
    panels = figure.subplots(rows, columns, squeeze=False, **sharing)
    for axes in panels.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure, panels


def at_most(n: int, names: Sequence[str]) -> list[str]:
    """Evenly spaced from the first to the last, so that a deep network still fits the page."""
    return [names[index] for index in np.linspace(0, len(names) - 1, min(n, len(names))).round().astype(int)]
