"""Command lines that start from a stored config: `resume=RUN`, and `stage=test checkpoint=FILE`."""

from collections.abc import Sequence

from hydra.core.config_store import ConfigStore

from meta_exp.config.compose import GROUPS, parse_overrides
from meta_exp.config.settings import Config, check_settings
from meta_exp.errors import UsageError
from meta_exp.runs.selection import flatten

STORED = "stored"
MAY_CHANGE_ON_RESUME = (
    *("resume", "stage", "steps", "device", "logger", "data_dir", "dataset.path", "chunk_size", "recompute"),
    "figures",
)
MAY_CHANGE_IN_TEST = (
    *("stage", "checkpoint", "trust", "n_way", "k_shot", "n_query", "query_norm", "test_tasks", "dataset", "ways"),
    *("shots", "data_dir", "device", "logger", "engine", "chunk_size", "algorithm", "adapt_layers", "compare"),
    "figures",
)


def use_stored_config(stored: Config, overrides: Sequence[str]) -> list[str]:
    """Make `stored` Hydra's primary config, named STORED. Returns the overrides that are left to apply."""
    check_settings(stored)
    stored, remaining = dict(stored), []
    for override in parse_overrides(overrides):
        group = override.key_or_group
        if group in GROUPS:
            if stored["choices"].get(group) == override.value() and group not in ("ways", "shots"):
                continue  # loading the group's file again would undo the run's recipe and overrides
            if group in ("algorithm", "learner", "experiment"):
                raise UsageError(
                    f"{override.input_line}: the stored run has {group}={stored['choices'].get(group)}. Leave it out."
                )
            stored.pop(group, None)
        remaining.append(str(override.input_line))
    defaults = ["_self_", "launch", *({group: None} for group in GROUPS)]
    ConfigStore.instance().store(STORED, {"defaults": defaults, **stored})
    return remaining


def refuse_changes(stored: Config, config: Config, allowed: Sequence[str], doing: str) -> None:
    before = flatten(stored)
    for key, value in flatten(config).items():
        name = key.removeprefix("choices.")
        is_label = name in ("ways", "shots")
        if value != before.get(key) and not is_label and name not in allowed and name.split(".")[0] not in allowed:
            raise UsageError(
                f"{name}={value}: the stored run has {before.get(key)}, and {doing} can't change that. "
                f"It can change: {', '.join(allowed)}."
            )
