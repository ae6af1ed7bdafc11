"""Telling a run's seeds from its setting, so that nothing selects over seeds.

Chance enters a run through `seed`, through a constructor's own seed, through any key that is computed from one of
those, and through the seeds of the run that it starts from. The functions here take flat configs.
"""

import hashlib
import json
from typing import Any

from meta_exp.config.implied import without_implied_values
from meta_exp.config.keys import INCIDENTAL, PROBLEM, Start, is_seed, role_of

PATTERN = "provenance.patterns."  # This prefix leads to how a key is computed from a seed, such as pre/${seed}.
START_WEIGHTS, START_SETTING, START_SEEDS = (f"provenance.start.{name}" for name in ("weights", "setting", "seeds"))
# Each key that names starting weights, and where a config records the hash of their contents.
DIGEST_OF = {"init_from": START_WEIGHTS, "learner.weights": "provenance.learner_weights"}


def seed_values(config: dict[str, Any]) -> list[Any]:
    """What tells the runs of one setting apart. Two runs with the same values are the same sample."""
    return [config[key] for key in sorted(config) if is_seed(key)] + config.get(START_SEEDS, [])


def without_seeds(config: dict[str, Any]) -> dict[str, Any]:
    """The config as all the seeds of its setting share it. A key that the user compares keeps its value."""
    shared = {}
    for key, value in config.items():
        is_episode_size = role_of(key) is PROBLEM and "." not in key  # A table has only one for each problem.
        if key == "init_from" and START_SETTING in config:
            shared[key] = config[START_SETTING]
        elif is_episode_size or key in config.get("compare", ()):
            shared[key] = value
        elif not is_seed(key):
            shared[key] = config.get(PATTERN + key, value)
    return shared


def start_from(ancestor: dict[str, Any], weights: str | None) -> Start:
    """What a run records of the run that `init_from` names."""
    setting = {key: value for key, value in without_seeds(ancestor).items() if role_of(key) is not INCIDENTAL}
    return Start(weights=weights, setting=short_hash(without_implied_values(setting)), seeds=seed_values(ancestor))


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]
