"""Command lines that start from a stored config: `resume=RUN`, and `stage=test checkpoint=FILE`."""

from collections.abc import Sequence

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from meta_exp.config.compose import CONF, parse_overrides
from meta_exp.config.settings import check_settings
from meta_exp.errors import UsageError
from meta_exp.keys import GROUPS, IN_TEST, Change, Config, changeable, flatten

STORED = "stored"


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
            if group == "dataset" and _brings_its_learner(str(override.value())):
                raise UsageError(f"{override.input_line} has a learner of its own, so it needs a new run.")
            stored.pop(group, None)
        remaining.append(str(override.input_line))
    defaults = ["_self_", "launch", *({group: None} for group in GROUPS)]
    ConfigStore.instance().store(STORED, {"defaults": defaults, **stored})
    return remaining


def refuse_changes(stored: Config, config: Config, when: Change) -> None:
    before, allowed = flatten(stored), changeable(when)
    doing = "stage=test" if when == IN_TEST else "resume"
    for key, value in flatten(config).items():
        name = key.removeprefix("choices.")
        is_label = name in ("ways", "shots")
        if value != before.get(key) and not is_label and not any(f"{name}.".startswith(f"{a}.") for a in allowed):
            raise UsageError(
                f"{name}={value}: the stored run has {before.get(key)}, and {doing} can't change that. "
                f"It can change: {', '.join(allowed)}."
            )


def refuse_changes_in_test(stored: Config, config: Config, overrides: Sequence[str]) -> None:
    """Another data set's file may set keys of training, which a test doesn't read. The user's would be ignored."""
    from meta_exp.config.build import algorithm_class  # It imports torch, which --help shouldn't wait for.

    given = {override.key_or_group for override in parse_overrides(overrides)}
    unread = {key: stored[key] for key in {"steps", "val_tasks"} - given}
    refuse_changes(stored, config | unread, IN_TEST)
    before = stored["algorithm"]
    is_changed = config["algorithm"].get("inner_lr") != before.get("inner_lr")
    if is_changed and (before.get("learn_inner_lr") or algorithm_class(config).learns_inner_lr):
        raise UsageError("algorithm.inner_lr: this checkpoint has learned its rates, and uses them. Leave the key out.")


def _brings_its_learner(dataset: str) -> bool:
    file = CONF / "dataset" / f"{dataset}.yaml"
    return file.exists() and "defaults" in OmegaConf.load(file)
