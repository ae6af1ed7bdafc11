"""The scale on which a swept key's values lie."""

import math
from collections.abc import Sequence
from typing import Any

from meta_exp.figures.chart import Axis
from meta_exp.report import wording

MOST_EVEN_VALUES = 6  # A grid's few values are spaced evenly, and a search's many lie on a number line.


class Scale:
    def __init__(self, title: str, values: Sequence[Any], is_log: bool | None = None) -> None:
        """A search says whether its scale `is_log`. For any other runs, the values have to tell."""
        self.is_numeric = all(type(value) in (int, float) and math.isfinite(value) for value in values)
        tried = set(values if self.is_numeric else map(wording.as_typed, values))
        self.values: list[Any] = sorted(tried, key=None if self.is_numeric else wording.natural_order)
        self.is_even = not self.is_numeric or len(tried) <= MOST_EVEN_VALUES
        self._places = {value: place for place, value in enumerate(self.values)}
        if self.is_even:
            ticks = [(float(place), self.text(value)) for value, place in self._places.items()]
            self.axis = Axis(title=title, ticks=ticks, range=(-0.4, len(ticks) - 0.6))
        else:
            self.axis = Axis(
                title=title, log=self.values[0] > 0 and (_looks_log(self.values) if is_log is None else is_log)
            )

    def place(self, value: Any) -> float:
        """Its coordinate on `axis`."""
        return self._places[value if self.is_numeric else wording.as_typed(value)] if self.is_even else value

    def share(self, value: Any) -> float:
        """From 0 at the lowest value to 1 at the highest."""
        stretch = math.log if self.axis.get("log") else float
        low, here, high = (stretch(self.place(each)) for each in (self.values[0], value, self.values[-1]))
        return (here - low) / (high - low) if high > low else 0.5

    def text(self, value: Any) -> str:
        if isinstance(value, float) and self.is_numeric:
            return str(wording.rounded(value, self.values)) if self.is_even else f"{value:.3g}"
        return wording.as_typed(value)

    def span(self, values: Sequence[Any]) -> str:
        """Such as `0.01 to 0.4`, or `adam, muon`."""
        texts = list(dict.fromkeys(map(self.text, sorted(values, key=self.place))))
        return f"{texts[0]} to {texts[-1]}" if self.is_numeric and texts[1:] else ", ".join(texts)


def _looks_log(ascending: list[float]) -> bool:
    """Whether the values are likelier to be spread evenly over their logarithms than over themselves."""
    low, high = ascending[0], ascending[-1]
    return 4 * low <= high and sum(math.log((high - low) / (value * math.log(high / low))) for value in ascending) > 0
