"""Marking the runs whose row is changed by the loss of a run that can't be read.

A setting's mean is then over fewer seeds, and another setting may win its cell. The marks are two counts on each
affected run, so that every table made from the runs can show them.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from meta_exp.evaluation.selection import Run, Setting, cell_values, flatten, group_into_cells, setting_values
from meta_exp.runs.folder import RunFolder

KEYS_IN_RESULTS = ("choices.dataset", "choices.algorithm", "n_way", "k_shot", "seed")


def mark_damage(runs: list[Run], damaged: Sequence[RunFolder]) -> list[Run]:
    """Add `unreadable_seeds` (of the run's own setting) and `unreadable_rivals` (elsewhere in its cell)."""
    if not damaged:
        return runs
    clues = [(folder, _what_is_known(folder)) for folder in damaged]
    marks: dict[RunFolder, dict[str, Any]] = {}
    for cell in group_into_cells(runs):
        lost = {id(setting): 0 for setting in cell.settings}
        lost_in_cell = 0
        for folder, known in clues:
            candidates = [setting for setting in cell.settings if _may_belong(folder, known, setting)]
            owners = [setting for setting in candidates if _lacks_its_seed(folder, known, setting, runs)]
            for setting in owners:
                lost[id(setting)] += 1
            # A setting can be lost whole. Only a config in full shows that the run merely repeats one that is here.
            is_repeat = candidates and not owners and len(known) > len(KEYS_IN_RESULTS)
            lost_in_cell += bool(owners or (known and not is_repeat and _agrees(known, cell.values)))
        for setting in cell.settings:
            own = lost[id(setting)]
            for run in setting.runs:
                marks[run.folder] = {"unreadable_seeds": own, "unreadable_rivals": lost_in_cell - own}
    return [replace(run, **marks[run.folder]) for run in runs]


def _what_is_known(folder: RunFolder) -> dict[str, Any]:
    """The run's config with dotted keys, or else the few keys that its results repeat, or else nothing."""
    unreadable = (OSError, ValueError, TypeError, KeyError, RecursionError)
    with suppress(*unreadable):
        config = flatten(folder.read_config())
        json.dumps([cell_values(config), setting_values(config), [config[key] for key in KEYS_IN_RESULTS]])
        return config
    with suppress(*unreadable):
        results = json.loads(folder.results_file.read_bytes())
        return {key: results[key.removeprefix("choices.")] for key in KEYS_IN_RESULTS}
    return {}


def _may_belong(folder: RunFolder, known: dict[str, Any], setting: Setting) -> bool:
    if not known:
        return any(run.folder.path.parent == folder.path.parent for run in setting.runs)
    config = setting.runs[0].config
    return _agrees(known, cell_values(config) | setting_values(config))


def _lacks_its_seed(folder: RunFolder, known: dict[str, Any], setting: Setting, runs: Sequence[Run]) -> bool:
    """Where the damaged run's seed is unknown, it may be any seed that the runs beside it use."""
    neighbours = (run for run in runs if run.folder.path.parent == folder.path.parent)
    seeds = [known["seed"]] if known else [run.config.get("seed") for run in neighbours]
    present = [run.config.get("seed") for run in setting.runs]
    return any(seed not in present for seed in seeds)


def _agrees(known: dict[str, Any], values: dict[str, Any]) -> bool:
    return all(known.get(key, value) == value for key, value in values.items())
