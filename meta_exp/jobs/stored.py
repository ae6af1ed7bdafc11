"""Command lines that start from a stored config: `resume=RUN`, and `stage=test checkpoint=FILE`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from meta_exp.base.errors import UsageError
from meta_exp.base.imports import TRAINING, import_for_good
from meta_exp.config.command import Command
from meta_exp.config.compose import CONF, STORED, composer, parse_overrides, resolve
from meta_exp.config.keys import GROUPS, IN_TEST, Change, Config, changeable, flatten, uses_wandb
from meta_exp.config.settings import check_settings
from meta_exp.runs.origin import config_dir_of, run_of_checkpoint

READING_KEYS = {"image_size": "size", "channels": "channels", "fit": "fit"}  # a data set's key, and a checkpoint's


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
        is_label = name in ("ways", "shots") or key.startswith("provenance")
        if value != before.get(key) and not is_label and not any(f"{name}.".startswith(f"{a}.") for a in allowed):
            raise UsageError(
                f"{name}={value}: the stored run has {before.get(key)}, and {doing} can't change that. "
                f"It can change: {', '.join(allowed)}."
            )


@dataclass(frozen=True)
class StoredTest:
    """A checkpoint's config, from which `stage=test` changes only what the user names."""

    config: Config
    preprocessing: Config  # how its images were read, if it was trained on images
    config_dir: str | None

    @classmethod
    def load(cls, path: Path, command: Command) -> "StoredTest":
        import_for_good(TRAINING)
        from meta_exp.config.build import refuse_foreign_code
        from meta_exp.runs.checkpoint import Checkpoint

        checkpoint, config_dir = Checkpoint.load(path), command.config_dir
        config = _as_new_run(checkpoint.config)
        if command.value("trust") == "True":
            config_dir = config_dir or config_dir_of(path)
        else:
            refuse_foreign_code(config | {"optimizer": _without_targets(config["optimizer"])}, path)
        with suppress(OSError, UsageError, KeyError):  # The best weights may date from before the run was extended.
            config["steps"] = max(config["steps"], int(run_of_checkpoint(path).read_config()["steps"]))
        return cls(config, (checkpoint.description.reader or {}).get("preprocessing", {}), config_dir)

    def config_for(self, words: Sequence[str]) -> Config:
        """The test's resolved config. A change that a test can't make, or would ignore, is refused."""
        from meta_exp.config.build import algorithm_class

        with composer(STORED, self.config_dir) as configs:
            config = resolve(configs.compose(self.use(words)))
        refuse_changes(self.config, config, IN_TEST)
        before = self.config["algorithm"]
        is_changed = config["algorithm"].get("inner_lr") != before.get("inner_lr")
        if is_changed and (before.get("learn_inner_lr") or algorithm_class(config).learns_inner_lr):
            raise UsageError(
                "algorithm.inner_lr: this checkpoint has learned its rates, and uses them. Leave the key out."
            )
        return config

    def use(self, words: Sequence[str]) -> list[str]:
        """As `use_stored_config`, on the data that the words name."""
        return use_stored_config(self.on_data(words), words)

    def on_data(self, words: Sequence[str]) -> Config:
        """The config with the `dataset` section of the named data set, but no other key of that one's file."""
        command, config = Command(list(words)), self.config
        name, path = command.value("dataset") or config["choices"]["dataset"], command.value("dataset.path")
        section = config["dataset"]
        if name != config["choices"]["dataset"]:
            with composer(STORED, self.config_dir) as configs:
                composed = configs.compose(use_stored_config(config, [f"dataset={name}"]))
            section = cast(Config, OmegaConf.to_container(composed.dataset))
            # It changes no test image, but it tells these weights from others that were trained without it.
            if "augment" in section and "augment" in config["dataset"]:
                section["augment"] = config["dataset"]["augment"]
        elif not path or str(Path(path).expanduser().resolve()) == section.get("path"):
            return config
        # Other images must be read as the network's own were.
        reading = {key: self.preprocessing.get(own) for key, own in READING_KEYS.items() if key in section}
        section = section | {key: value for key, value in reading.items() if value is not None}
        return config | {"dataset": section, "choices": config["choices"] | {"dataset": name}}


def _brings_its_learner(dataset: str) -> bool:
    file = CONF / "dataset" / f"{dataset}.yaml"
    return file.exists() and "defaults" in OmegaConf.load(file)


def _as_new_run(config: Config) -> Config:
    """A checkpoint's config without what belonged to the machine, the Trainer and the logger that trained it."""
    logger, choices = None, config["choices"] | {"device": "auto", "logger": "none"}
    if uses_wandb(config):
        logger, choices["logger"] = config["logger"] | {"name": None, "group": None}, config["choices"]["logger"]
    anew = {
        "device": {"kind": "auto", "processes": 1},
        "logger": logger,
        "resume": None,
        "callbacks": {},
        "trainer": {},
    }
    precision = "float32" if config["precision"] == "tf32" else config["precision"]  # TF32 exists only on GPUs.
    return config | anew | {"choices": choices, "precision": precision}


def _without_targets(optimizer: str | Config) -> object:
    """The optimiser's values without their keys. A test never builds it, so its `_target_` needs no trust."""
    return [*optimizer.values()] if isinstance(optimizer, dict) else optimizer
