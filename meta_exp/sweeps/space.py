"""A search space: from Hydra's sweeps to Optuna's distributions, and from its suggestions back to overrides."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep, Transformer
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from meta_exp.base.errors import UsageError
from meta_exp.config.compose import parse_overrides
from meta_exp.sweeps.grid import MAX_TRIALS, assignments


def distributions(space: Sequence[str]) -> dict[str, BaseDistribution]:
    return {each.get_key_element(): _distribution(each) for each in parse_overrides(space) if each.is_sweep_override()}


def count_settings(dimensions: dict[str, BaseDistribution]) -> float:
    def count(each: Any) -> float:
        if isinstance(each, CategoricalDistribution):
            return len(set(each.choices))
        return round((each.high - each.low) / each.step) + 1 if each.step else 1 if each.single() else math.inf

    return math.prod(map(count, dimensions.values()))


def point_at(space: Sequence[str], suggested: dict[str, Any]) -> list[str]:
    """The overrides with one value for each key, written as a grid would write it."""

    def word(each: Override) -> str:
        key, sweep = each.get_key_element(), each.value()
        if not each.is_sweep_override():
            return str(each.input_line)
        if isinstance(sweep, IntervalSweep):
            return f"{key}={suggested[key]}"
        values, value = _values(each), suggested[key]
        if isinstance(sweep, RangeSweep):  # Optuna and Hydra round its steps differently.
            value = min(values, key=lambda each: abs(each - suggested[key]))
        return assignments(each)[values.index(value)]

    return list(map(word, parse_overrides(space)))


def _values(override: Override) -> list[Any]:
    return list(islice(override.sweep_iterator(Transformer.encode), MAX_TRIALS + 1))


def _distribution(override: Override) -> BaseDistribution:
    sweep: Any = override.value()
    try:
        if isinstance(sweep, IntervalSweep):
            is_whole = isinstance(sweep.start, int) and isinstance(sweep.end, int)
            return (IntDistribution if is_whole else FloatDistribution)(sweep.start, sweep.end, log="log" in sweep.tags)  # type: ignore[arg-type]
        if len(values := _values(override)) > MAX_TRIALS:
            raise ValueError(f"It has over {MAX_TRIALS:,} values. Write an interval.")
        if isinstance(sweep, RangeSweep) and not sweep.shuffle:
            kind = IntDistribution if all(isinstance(value, int) for value in values) else FloatDistribution
            return kind(round(min(values), 14), round(max(values), 14), step=abs(sweep.step))  # type: ignore[arg-type]
        return CategoricalDistribution(values)
    except ValueError as error:
        raise UsageError(f"{override.input_line} can't be searched. {error}") from None
