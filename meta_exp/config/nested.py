"""Reading and changing nested configs by their dotted keys."""

import copy
from collections.abc import Sequence
from typing import Any

from meta_exp.config.keys import GROUPS, INCIDENTAL, KEYS, Config, flatten, is_seed

ABSENT: Any = object()


def select(node: Any, key: str) -> Any:
    """The value of a dotted key, or ABSENT."""
    for name in key.split("."):
        node = node.get(name, ABSENT) if isinstance(node, dict) else ABSENT
    return node


def differing_keys(one: Config, other: Config) -> list[str]:
    before, after = flatten(one), flatten(other)
    return [key for key in before | after if before.get(key, ABSENT) != after.get(key, ABSENT)]


def overlay(config: Config, source: Config, keys: Sequence[str]) -> Config:
    """A copy of `config` that has, or lacks, each of the keys as `source` does. A group brings its choice along."""
    config = copy.deepcopy(config)
    for key in [*keys, *(f"choices.{group}" for group in GROUPS if group in keys)]:
        section, _, leaf = key.rpartition(".")
        if not isinstance(node := select(config, section) if section else config, dict):
            config = overlay(config, source, [section])
        elif (value := select(source, key)) is ABSENT:
            node.pop(leaf, None)
        else:
            node[leaf] = copy.deepcopy(value)
    return config


def seeded_keys(config: Config) -> list[str]:
    """The seeds, and the keys that are computed from one."""
    return [*filter(is_seed, flatten(config)), *config["provenance"].get("patterns", ())]


def with_setting_of(stored: Config, today: Config) -> Config:
    """The setting that was stored, with the seeds of `today`, and run in its way."""
    return overlay(
        stored, today, [*(name for name, key in KEYS.items() if key.role is INCIDENTAL), *seeded_keys(today)]
    )
