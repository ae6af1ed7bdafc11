"""Configs that start from a stored run: `resume`, `repeat`, `stage=test checkpoint=RUN` and `init_from`."""

import inspect
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import cast

from omegaconf import DictConfig, OmegaConf

from meta_exp.base.errors import UsageError
from meta_exp.base.files import digest_file
from meta_exp.base.imports import TRAINING, import_for_good
from meta_exp.config import CONF
from meta_exp.config.command import Command, override
from meta_exp.config.compose import STORED, composer, parse_overrides, resolve
from meta_exp.config.hydra_internals import store_config
from meta_exp.config.keys import (
    ALWAYS,
    GROUPS,
    IN_TEST,
    ON_RESUME,
    Change,
    Config,
    Start,
    changeable,
    find_key,
    flatten,
    uses_wandb,
)
from meta_exp.config.nested import ABSENT, differing_keys, select
from meta_exp.config.paths import as_text
from meta_exp.config.sections import read_config
from meta_exp.config.settings import check_settings
from meta_exp.jobs.stages import with_winner
from meta_exp.runs.folder import RunFolder, run_of_checkpoint
from meta_exp.runs.origin import LAST_WEIGHTS, config_dir_of
from meta_exp.runs.seeds import start_from

READING_KEYS = {"image_size": "size", "channels": "channels", "fit": "fit"}  # a data set's key, and a checkpoint's
REMOVABLE = ("trainer", "callbacks", "logger")  # Without one of their keys, nothing else is put in its place.
# Of the Trainer's options that a user may set, a test reads none of these.
OF_TRAINING = ("trainer.max_time", "trainer.num_sanity_val_steps", "trainer.reload_dataloaders_every_n_epochs")


def change_stored(
    stored: Config, words: Sequence[str], when: Change, config_dir: str | None
) -> tuple[DictConfig, Config]:
    """The stored config with the user's changes, composed and resolved. Those that `when` rules out are refused."""
    when = ALWAYS if when == ON_RESUME and stored["stage"] == "test" else when  # A resumed test is both.
    composed = _compose(stored, words, config_dir)
    return composed, _with_allowed_changes(stored, resolve(composed), when)


def continued(stored: Config, today: Config) -> Config:
    """For `resume=auto`. The command must still describe the stored run, but for what a resume may change."""
    today = today if stored["init_from"] == today["init_from"] else with_winner(today)
    return _with_allowed_changes(stored, today, ALWAYS if stored["stage"] == "test" else ON_RESUME)


def repeated(stored: Config, words: Sequence[str], config_dir: str | None) -> tuple[DictConfig, Config]:
    """For `repeat=RUN`. Today's defaults play no part, and keys that were computed from a seed follow a new one."""
    if uses_wandb(stored):  # A sweep has given these.
        stored = stored | {"logger": stored["logger"] | {"name": None, "group": None}}
    patterns = [f"{key}={json.dumps(text)}" for key, text in stored["provenance"].get("patterns", {}).items()]
    config = resolve(composed := _compose(stored, [*patterns, *words], config_dir))
    if config["pretrain"] not in (None, stored["pretrain"]):
        raise UsageError(f"pretrain={config['pretrain']} brings its own data and network, so it needs a new run.")
    return composed, config if config["pretrain"] else config | {"first_stage": {}}


def _with_allowed_changes(stored: Config, config: Config, when: Change) -> Config:
    if when == ON_RESUME and stored["choices"]["logger"] == "RunFolderLogger":
        raise UsageError("resume: this run was trained under your own Trainer. Continue it there, with ckpt_path.")
    changed = [key for key in differing_keys(stored, config) if not key.startswith(("provenance.", "resume"))]
    declared = _declared_keys(stored) if when == IN_TEST else []
    for key in changed:
        is_label = key in ("choices.ways", "choices.shots")  # The keys that these set are checked themselves.
        is_allowed = (entry := find_key(key)) and when in entry.may_change
        is_declared = any(f"{key}.".startswith(f"{own}.") for own in declared)
        if not (is_label or is_allowed or is_declared) or (IN_TEST in when and key in OF_TRAINING):
            before = f"has {value}" if (value := select(stored, key)) is not ABSENT else "lacks this key"
            raise UsageError(
                f"{key.removeprefix('choices.')}: the stored run {before}, and "
                f"{'stage=test' if IN_TEST in when else 'resume'} can't change that. "
                f"It can change: {', '.join(declared + changeable(when))}."
            )
    earlier, now = stored["provenance"], config["provenance"]
    patterns = {key: pattern for key, pattern in earlier.get("patterns", {}).items() if key not in changed}
    return config | {"provenance": earlier | now | {"patterns": patterns | now["patterns"]}}


def _declared_keys(config: Config) -> list[str]:
    """The method's own keys that a test may change."""
    from meta_exp.config.build import algorithm_class

    method = algorithm_class(config)
    arguments = {*config["algorithm"], *inspect.signature(method).parameters}
    return [f"algorithm.{name}" for name in method.test_keys if name in arguments]


def _compose(stored: Config, words: Sequence[str], config_dir: str | None) -> DictConfig:
    """Compose with `stored` as Hydra's primary config."""
    check_settings(stored)
    primary, remaining = {key: value for key, value in stored.items() if key != "provenance"}, []
    for each in parse_overrides(words):
        key, word = each.key_or_group, str(each.input_line)
        if each.is_delete() and not key.startswith(REMOVABLE):
            raise UsageError(f"{word} would put a default in place of the stored value. Leave it out.")
        if key in ("launcher", "sweeper"):
            raise UsageError(f"{word} is for a sweep. Leave it out.")
        if key in GROUPS and not each.is_delete():
            if stored["choices"].get(key) == each.value() and key not in ("ways", "shots"):
                continue  # Loading the group's file again would undo the run's recipe and overrides.
            if key in ("algorithm", "learner", "experiment"):
                raise UsageError(f"{word}: the stored run has {key}={stored['choices'].get(key)}. Leave it out.")
            if key == "dataset" and "defaults" in (own := read_config(CONF, f"dataset/{each.value()}")):
                if "augment" not in own["dataset"]:  # Only images have that key, and any learner of images reads them.
                    raise UsageError(f"{word} has a learner of its own, so it needs a new run.")
                remaining.append("learner=[]")  # Hydra then loads no learner over the stored one.
            primary.pop(key, None)
        remaining.append(word)
    defaults = ["_self_", "launch", *({group: None} for group in GROUPS)]
    store_config(STORED, {"defaults": defaults, **as_text(primary)})
    with composer(STORED, config_dir) as configs:
        return configs.compose(remaining)


def with_start(config: Config) -> Config:
    """The config, with a record of the weights that `init_from` and `learner.weights` name now."""
    if config["stage"] == "test":
        return config
    config = with_winner(config)
    found = {"start": identify_weights(Path(config["init_from"]))} if config["init_from"] else {}
    digest = digest_learner_weights(config["learner"].get("weights"))
    return config | {"provenance": config["provenance"] | found | ({"learner_weights": digest} if digest else {})}


def digest_learner_weights(path: object) -> str | None:
    return digest_file(Path(path))[:16] if isinstance(path, str) and Path(path).is_file() else None


def identify_weights(path: Path) -> Start:
    file = RunFolder(path).best_checkpoint if path.is_dir() else path
    return _identify(file, file.stat().st_mtime_ns if file.exists() else None).copy()


@lru_cache  # A sweep asks once for each of its trials.
def _identify(file: Path, modified: int | None) -> Start:
    import_for_good(TRAINING)
    from meta_exp.runs.checkpoint import Checkpoint

    checkpoint, run = Checkpoint.load(file, "init_from"), run_of_checkpoint(file)
    # The best weights may date from before the run was extended, and those of its other seeds from after.
    config = run.read_config() if run.holds_run() else checkpoint.config
    which = {LAST_WEIGHTS: "last"} if file == run.last_checkpoint else {}
    return start_from(flatten(config) | which, checkpoint.digest)


@dataclass(frozen=True)
class StoredTest:
    """A checkpoint's config, from which `stage=test` changes only what the user names."""

    path: Path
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
        with suppress(OSError, UsageError):  # The run may have been extended since its best weights.
            of_run = run_of_checkpoint(path).read_config()
            config["steps"] = max(config["steps"], of_run["steps"])
            config["provenance"] = of_run["provenance"]
        # A resume of the test would import from the checkpoint's config_dir, trusted or not.
        provenance = {key: value for key, value in config["provenance"].items() if key != "config_dir"}
        config |= {"provenance": provenance | {"tested": checkpoint.digest}}
        return cls(path.resolve(), config, (checkpoint.description.reader or {}).get("preprocessing", {}), config_dir)

    def compose(self, words: Sequence[str]) -> tuple[DictConfig, Config]:
        """As `change_stored`. A change that a test can't make is refused."""
        words = [*words, override("checkpoint", self.path)]
        return change_stored(self.on_data(words), words, IN_TEST, self.config_dir)

    def on_data(self, words: Sequence[str]) -> Config:
        """The config with the `dataset` section of the named data set, but no other key of that one's file."""
        command, config = Command(list(words)), self.config
        name, path = command.value("dataset") or config["choices"]["dataset"], command.value("dataset.path")
        section = config["dataset"]
        if name != config["choices"]["dataset"]:
            composed = _compose(config, [f"dataset={name}"], self.config_dir)
            section = cast(Config, OmegaConf.to_container(composed.dataset, resolve=True))
            # It changes no test image, but it tells these weights from others that were trained without it.
            if "augment" in section and "augment" in config["dataset"]:
                section["augment"] = config["dataset"]["augment"]
        elif not path or str(Path(path).expanduser().resolve()) == section.get("path"):
            return config
        # Other images must be read as the network's own were.
        reading = {key: self.preprocessing.get(own) for key, own in READING_KEYS.items() if key in section}
        section = section | {key: value for key, value in reading.items() if value is not None}
        return config | {"dataset": section, "choices": config["choices"] | {"dataset": name}}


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
