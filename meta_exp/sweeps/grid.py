"""From a command line to the overrides of each trial.

A **branch** is one choice in each swept group, such as one algorithm and one experiment. A branch brings the grid of
its own experiment file, and leaves out the keys that only another branch has.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product

from hydra.core.override_parser.types import IntervalSweep, Override, OverrideType, RangeSweep
from omegaconf import DictConfig

from meta_exp.base.errors import UsageError
from meta_exp.config.compose import Composer, parse_overrides
from meta_exp.config.keys import Config
from meta_exp.config.nested import ABSENT, select

log = logging.getLogger(__name__)
MAX_TRIALS = 10_000
SECTIONS = ("algorithm.", "learner.", "dataset.")  # Their keys depend on the choice in their group.


@dataclass(frozen=True)
class Grid:
    points: list[list[str]]  # the overrides of each trial
    swept_keys: list[str]


def expand_grid(
    configs: Composer,
    words: Sequence[str],
    compose_branch: Callable[[list[str]], Config],
    is_searched: Callable[[str], bool] = lambda key: False,
) -> Grid:
    """`compose_branch` gives the unresolved config of the overrides that choose a branch.

    A key that `is_searched` keeps its whole range in every point.
    """
    methods, swept = configs.choices("algorithm"), dict[str, None]()

    def is_choice(override: Override) -> bool:
        key = override.key_or_group
        return (key == "checkpoint" or bool(configs.choices(key))) and not stays(override)

    def stays(override: Override) -> bool:
        return override.is_sweep_override() and is_searched(override.key_or_group)

    def branches(overrides: list[Override]) -> Iterator[tuple[list[Override], Config]]:
        overrides = list({each.get_key_element(): each for each in overrides}.values())
        swept.update((each.key_or_group, None) for each in overrides if each.is_sweep_override())
        if open_choice := next((each for each in overrides if each.is_sweep_override() and is_choice(each)), None):
            open_choice.config_loader = configs.hydra.loader  # glob(*) lists the group's files
            for chosen in parse_overrides(assignments(open_choice)):
                yield from branches([chosen if each is open_choice else each for each in overrides])
            return
        config = compose_branch([str(each.input_line) for each in overrides if is_choice(each)])
        params = select(config, "hydra.sweeper.params")
        preset = parse_overrides(
            [f"{key}={value}" for key, value in params.items()] if isinstance(params, dict) else []
        )
        if {each.get_key_element() for each in preset} - {each.get_key_element() for each in overrides}:
            yield from branches([*preset, *overrides])
        else:
            yield overrides, config

    found = list(branches(parse_overrides(words)))
    lacking = [{each.key_or_group for each in overrides if _lacks(config, each)} for overrides, config in found]
    nowhere = set.intersection(*lacking)  # These stay, and get the usual message about an unknown key.
    points: list[list[str]] = []
    for (overrides, config), missing in zip(found, lacking, strict=True):
        kept = [each for each in overrides if each.key_or_group not in missing - nowhere]
        kept = _for_method(kept, _method_of(config), methods)
        swept.update((each.key_or_group, None) for each in kept if each.is_sweep_override())
        values = [[str(each.input_line)] if stays(each) else assignments(each) for each in kept]
        if len(points) + math.prod(map(len, values)) > MAX_TRIALS:
            raise UsageError(f"This grid has over {MAX_TRIALS:,} trials. Split it, or search with sweeper=optuna.")
        points += map(list, product(*values))
    for key in sorted(set.union(*lacking) - nowhere):
        log.info("%s is left out of the trials whose %s doesn't have it.", key, key.partition(".")[0])
    _refuse_absent_methods(parse_overrides(words), {_method_of(config) for _, config in found}, methods)
    return Grid(points, list(swept))


def is_grid(master: DictConfig) -> bool:
    return master.hydra.sweeper._target_.endswith(".BasicSweeper")


def ends_of_search(space: Sequence[str]) -> list[list[str]]:
    """A few points, among which each end and each choice of the search space occurs."""
    values = [assignments(each, is_search=True) for each in parse_overrides(space)]
    return [[each[n % len(each)] for each in values] for n in range(max(map(len, values), default=1))]


def common_overrides(configs: Composer, words: Sequence[str]) -> list[str]:
    """The overrides that hold whatever the branch, from which the sweep's own config is composed."""
    overrides, methods = parse_overrides(words), configs.choices("algorithm")
    has_branches = any(each.is_sweep_override() and configs.choices(each.key_or_group) for each in overrides)
    return [
        str(each.input_line)
        for each in overrides
        if not _named_method(each, methods) and not (has_branches and each.key_or_group.startswith(SECTIONS))
    ]


def assignments(override: Override, is_search: bool = False) -> list[str]:
    """`key=value` for each of the override's values. Of a search's interval or range, these are its two ends."""
    key, value = override.get_key_element(), override.value()
    if not override.is_sweep_override():
        return [f"{key}={override.get_value_element_as_str() if value is not None else 'null'}"]
    if isinstance(value, IntervalSweep):
        if not is_search:
            raise UsageError(
                f"{override.input_line}: an interval needs sweeper=optuna, and a key that a sweep selects over."
            )
        return [f"{key}={value.start}", f"{key}={value.end}"]
    words = [f"{key}={each}" for each in islice(override.sweep_string_iterator(), MAX_TRIALS + 1)]
    if not words:
        raise UsageError(f"{override.input_line} has no values. A range stops short of its end.")
    return [words[0], words[-1]] if is_search and isinstance(value, RangeSweep) else words


def _lacks(config: Config, override: Override) -> bool:
    key = override.key_or_group
    return override.type is OverrideType.CHANGE and key.startswith(SECTIONS) and select(config, key) is ABSENT


def _method_of(config: Config) -> str:
    return (config.get("choices") or config["hydra"]["runtime"]["choices"])["algorithm"]


def _named_method(override: Override, methods: list[str]) -> str | None:
    """The method in front of a key, as in `lstm.meta_lr=0.01`."""
    name, dot, _ = override.key_or_group.partition(".")
    return name if dot and name in methods else None


def _for_method(overrides: list[Override], method: str, methods: list[str]) -> list[Override]:
    """The method's own overrides replace the general ones, and those of other methods are left out."""
    general = [each for each in overrides if not _named_method(each, methods)]
    own = [str(each.input_line).replace(f"{method}.", "", 1) for each in overrides if _named_method(each, [method])]
    return list({each.get_key_element(): each for each in (*general, *parse_overrides(own))}.values())


def _refuse_absent_methods(overrides: list[Override], present: set[str], methods: list[str]) -> None:
    for override in overrides:
        if (name := _named_method(override, methods)) and name not in present:
            raise UsageError(f"{override.input_line}: no trial has algorithm={name}. Add it, or leave the key out.")
