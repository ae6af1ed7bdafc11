"""Giving a stored config the keys that were added after it was written, and taking them away again."""

import copy
from collections.abc import Iterator
from typing import Any

from meta_exp.config.keys import KEYS, Config, Key, flatten


def with_implied_values(config: Config) -> Config:
    """A copy of a nested config, in which each key that it lacks has its implied value."""
    config = copy.deepcopy(config)
    for name, key in _later_keys():
        *sections, leaf = name.split(".")
        node: Any = config
        for section in sections:
            node = node.get(section) if isinstance(node, dict) else None
        if isinstance(node, dict) and _applies(key, config.get(sections[0]) if sections else None):
            node.setdefault(leaf, copy.deepcopy(key.implied))
    return config


def without_implied_values(flat: dict[str, Any]) -> dict[str, Any]:
    """A flat config as a run from before the later keys would have stored it."""
    implied: dict[str, Any] = {}
    for name, key in _later_keys():
        if _applies(key, {"_target_": flat.get(f"{name.partition('.')[0]}._target_")}):
            implied |= flatten({name: key.implied})
    return {name: value for name, value in flat.items() if name not in implied or value != implied[name]}


def _later_keys() -> Iterator[tuple[str, Key]]:
    return ((name, key) for name, key in KEYS.items() if key.implied is not ...)


def _applies(key: Key, section: Any) -> bool:
    return not key.targets or (isinstance(section, dict) and section.get("_target_") in key.targets)
