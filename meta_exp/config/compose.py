"""Composing a config with Hydra, with errors that name the key and what is allowed."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, OverrideType
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from meta_exp.base.errors import UsageError
from meta_exp.config import CONF
from meta_exp.config.hydra_internals import OWN_FOLDER, Application, register_resolvers
from meta_exp.config.implied import with_implied_values
from meta_exp.config.keys import (
    FILLED_IN,
    GROUPS,
    HUB_DATA,
    MINI_IMAGENET,
    Config,
    flatten,
    is_seed,
)
from meta_exp.config.nested import ABSENT, select
from meta_exp.config.paths import for_shell, for_user, in_quotes
from meta_exp.config.sections import config_names, find_section
from meta_exp.config.settings import unknown_key
from meta_exp.config.stages import PREFIX, compose_stages, key_of

EXTRAS = {"submitit": "slurm"}  # Hydra plugin: our extra
OPEN_SECTIONS = ("optimizer", "callbacks", "trainer")  # These hold whichever keys the user adds.
STORED = "stored"  # the name under which a stored config stands in for conf/config.yaml
PATHS = ("data_dir", "checkpoint", "init_from", "dataset.path")
REFERENCE = re.compile(r"(?<!\\)\$\{\s*(?:oc\.select:\s*)?\.*([\w.]+)")  # to a key, in an interpolation


def nearest(value: Any, table: dict[Any, Any]) -> Any:
    """`${nearest:${n_way}, {5: 1, 20: 5}}`: a recipe's value for the closest setting that it lists."""
    number = value if isinstance(value, int | float) else 0  # a bad value gets its own message later
    return table[min(table, key=lambda setting: abs(float(setting) - number))]


def if_groups(then: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    """`${if_groups:0.01, 2.0}`: one value where a table's tasks are groups, and another where they are classes."""
    return otherwise if OmegaConf.select(_root_, "dataset.group") is None else then


def if_contains(text: object, part: str, value: Any) -> Any:
    """`${if_contains:${.name},dinov2,224}`: a default for one family of models, and null for the others."""
    return value if part in str(text) else None


def if_set(key: object, value: Any) -> Any:
    """`${if_set:${dataset.text},NAME}`: a default that only another key calls for."""
    return None if key is None else value


def in_folder_name(name: object) -> str:
    """`${in_folder_name:${name}}`: a dash and the name, with only those characters that every file system takes."""
    return "" if name is None else re.sub(r"\W+", "-", f"-{name}")[:50].rstrip("-")


register_resolvers(nearest, if_groups, if_contains, if_set, in_folder_name)


def parse_overrides(overrides: Sequence[str]) -> list[Override]:
    try:
        return OverridesParser.create().parse_overrides(list(overrides))
    except OverrideParseException as error:
        raise UsageError(_explain_unreadable(error)) from None


@dataclass(frozen=True)
class Composer:
    hydra: Application
    composed: dict[tuple[str, ...], DictConfig] = field(default_factory=dict)

    def compose_once(self, overrides: Sequence[str]) -> DictConfig:
        """A run's config is checked in several steps, and composing it again would slow down every start."""
        if tuple(overrides) not in self.composed:
            self.composed[tuple(overrides)] = self.compose(overrides)
        return self.composed[tuple(overrides)]

    def compose(self, overrides: Sequence[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        """With `pretrain`, the config has its first stage's data, network and own keys."""
        if self.hydra.config_name == STORED:
            return self._compose_stage(overrides, mode)
        of_first = [word for word in overrides if key_of(word).startswith(PREFIX)]
        choices = [word for word in overrides if key_of(word) in (*GROUPS, "pretrain")]
        is_named = "pretrain" in map(key_of, choices)
        if not (is_named and self._read_stage(choices, mode).pretrain):
            try:
                config = self._compose_stage([word for word in overrides if word not in of_first], mode)
                if not config.get("pretrain"):
                    if of_first and not is_named:
                        raise UsageError(f"{of_first[0]} needs pretrain=EXPERIMENT. Add that, or leave it out.")
                    if config.get("first_stage"):  # pretrain=null turns off a stage that a file describes.
                        config.first_stage = {}
                    return config
            except UsageError:  # The first stage's network may have a key that the default one lacks.
                if not self._read_stage(choices, mode).get("pretrain"):
                    raise
        read, compose = (partial(method, mode=mode) for method in (self._read_stage, self._compose_stage))
        return compose_stages(self.hydra, read, compose, overrides, read(choices))

    def _read_stage(self, overrides: Sequence[str], mode: RunMode) -> DictConfig:
        """A config that nobody changes, and that all the trials of a sweep may need."""
        if (key := (mode.name, *overrides)) not in self.composed:
            self.composed[key] = self._compose_stage(overrides, mode)
        return self.composed[key]

    def _compose_stage(self, overrides: Sequence[str], mode: RunMode) -> DictConfig:
        for word in overrides:
            key, _, value = word.lstrip("+~").partition("=")
            if key in GROUPS and value == "null":
                advice = "Use logger=none." if key == "logger" else "Leave it out."
                raise UsageError(f"{word} isn't a choice. {advice}")
            if key.partition(".")[0] in FILLED_IN:
                raise UsageError(f"{word}: the run fills this key in. Leave it out.")
        try:
            return self.hydra.compose(self.with_learner(overrides), mode)
        except OverrideParseException as error:
            raise UsageError(_explain_unreadable(error)) from None
        except MissingConfigException as error:
            raise UsageError(_explain_missing_choice(error)) from None
        except HydraException as error:
            if unknown := re.match(r"Could not override '(.+?)'", str(error)):
                raise UsageError(self.explain_unknown_key(unknown[1], overrides, mode)) from None
            raise UsageError(f"{error} {error.__cause__ or ''}".strip()) from None

    def with_learner(self, overrides: Sequence[str]) -> list[str]:
        """`encoder=NAME` brings its learner, which a defaults list can't do for a key that isn't a group."""
        given = dict(word.lstrip("+").partition("=")[::2] for word in overrides)
        has_texts = given.get("dataset") == "hub" and "dataset.text" in given  # These have an encoder by default.
        needs_one = self.hydra.config_name != STORED and (has_texts or given.get("encoder", "null") != "null")
        return ["learner=features"] * (needs_one and "learner" not in given) + [*overrides]

    def turns_multirun_on(self, overrides: Sequence[str]) -> bool:
        """Whether the command is a sweep even without -m, as a launcher, a search or an experiment can make it."""
        with suppress(UsageError):  # Lists of values can't be composed as one run.
            return self.compose_once(overrides).hydra.mode == RunMode.MULTIRUN
        single = [each for each in parse_overrides(overrides) if not each.is_sweep_override()]
        deciding = [each for each in single if each.key_or_group == "hydra.mode" or self.choices(each.key_or_group)]
        return self.compose([str(each.input_line) for each in deciding]).hydra.mode == RunMode.MULTIRUN

    def choices(self, group: str) -> list[str]:
        return self.hydra.loader.get_group_options(group)

    def explain_unknown_key(self, key: str, overrides: Sequence[str], mode: RunMode = RunMode.RUN) -> str:
        parsed = parse_overrides(overrides)
        config = self._read_stage([str(o.input_line) for o in parsed if o.key_or_group in GROUPS], mode)
        if key.startswith("pretrain."):
            return f"That experiment's keys are under first_stage. Write {key.replace('pretrain.', PREFIX)}."
        if key == "logger._target_":
            return (
                "logger._target_ needs logger=custom. Add that, and give the class's arguments as +logger.NAME=VALUE."
            )
        if new := [o for o in parsed if o.type is OverrideType.CHANGE and _needs_a_plus(o.key_or_group, config)]:
            words = " ".join(for_shell(f"+{for_user(str(each.input_line))}") for each in new)
            return f"A key that the config doesn't have yet needs a plus. Write {words}"
        section = key.rpartition(".")[0]
        node = OmegaConf.select(config, section, throw_on_resolution_failure=False) if section else config
        choice = config.hydra.runtime.choices.get(section)
        keys = [str(name) for name in node] if isinstance(node, DictConfig) else []
        if not section:
            keys = [*{*keys, *GROUPS} - {"hydra"}]
        everywhere = flatten(cast(Config, OmegaConf.to_container(config)))
        elsewhere = [name for name in everywhere if not name.startswith("hydra.") and "._" not in name]
        return unknown_key(key, keys, f"{section}={choice}" if choice else "The config", elsewhere)


@contextmanager
def composer(config_name: str = "config", config_dir: str | None = None) -> Iterator[Composer]:
    folder = Path(config_dir).resolve() if config_dir else None
    if folder:
        _check_config_dir(folder)
        sys.path.append(str(folder))  # so that its YAML files can name the Python files beside them
    yield Composer(Application(config_name, CONF, folder))


def resolve(config: DictConfig) -> Config:
    """Plain values, as a run stores them. Paths become absolute, so that a run resumes from anywhere."""
    runtime = (config.hydra if "hydra" in config else HydraConfig.get()).runtime  # A job's config lacks that section.
    try:
        job = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        plain = cast(Config, OmegaConf.to_container(job, resolve=True, throw_on_missing=True))
    except MissingMandatoryValue as error:
        raise UsageError(f"{error.full_key} needs a value: add {error.full_key}=...") from None
    except OmegaConfBaseException as error:
        hint = r" For the text ${ write \${." if "Interpolation key" in str(error) else ""
        raise UsageError(f"{error.full_key}: {str(error).splitlines()[0]}.{hint}") from None
    patterns = _seed_patterns(flatten(cast(Config, OmegaConf.to_container(job))))
    models = ["encoder", *["dataset.tokenizer", "learner.name"] * isinstance(select(plain, "dataset.tokenizer"), str)]
    names = {*models, *["dataset.path"] * (select(plain, "dataset._target_") in (HUB_DATA, MINI_IMAGENET))}
    for key in (*PATHS, *models):  # Each of the `names` is a path, or else a name on the hub.
        if type(path := select(plain, key)) in (str, int) and (
            key not in names or Path(str(path)).expanduser().exists()
        ):
            section, _, leaf = key.rpartition(".")
            (plain[section] if section else plain)[leaf] = _absolute(path)
            patterns |= {key: _absolute(patterns[key])} if key in patterns else {}
    for entry in mixed if isinstance(mixed := select(plain, "dataset.of"), list) else ():
        if isinstance(entry, dict) and "path" in entry and Path(str(entry["path"])).expanduser().exists():
            entry["path"] = _absolute(entry["path"])
    stored = plain.pop("choices", {})
    choices = {group: runtime.choices.get(group) or stored.get(group) for group in GROUPS}
    own = [source.path for source in runtime.config_sources if source.provider == OWN_FOLDER]
    provenance = {"patterns": patterns} | ({"config_dir": own[0]} if own else {})
    # A user's own YAML file may be older than a key, too.
    return with_implied_values({"choices": choices, **plain, "provenance": provenance})


def _absolute(path: object) -> str:
    return str(Path(str(path)).expanduser().resolve())


def _seed_patterns(unresolved: Config) -> Config:
    """The keys that are computed from a seed, directly or through other keys, each with its unresolved value."""
    seeded = list(filter(is_seed, unresolved))
    for source in seeded:  # The list grows on the way.
        for key, value in unresolved.items():
            if key not in seeded and any(f".{source}".endswith(f".{name}") for name in REFERENCE.findall(str(value))):
                seeded.append(key)
    return {key: unresolved[key] for key in seeded if not is_seed(key)}


def _needs_a_plus(key: str, config: DictConfig) -> bool:
    """Whether `key` is new in a section whose keys the user chooses."""
    section, dot, _ = key.partition(".")
    is_open = section in OPEN_SECTIONS or config.hydra.runtime.choices.get(section) == "custom"
    is_open |= key.startswith("hydra.sweeper.sampler.")
    return bool(dot) and is_open and select(OmegaConf.to_container(config), key) is ABSENT


def _check_config_dir(folder: Path) -> None:
    """Refuses the files that Hydra would silently pass over."""
    if not folder.is_dir():
        raise UsageError(f"--config-dir {folder} isn't a folder.")
    if folder == CONF:
        return
    built_in, own = dict(config_names(CONF)), config_names(folder)
    files = dict(own)
    for name, file in own:
        if name in built_in:
            raise UsageError(
                f"{file} defines {name}, which is built in, so Hydra would ignore it. "
                "Rename it, or put its values in an experiment file."
            )
        if files[name] != file:
            raise UsageError(f"{file} and {files[name]} both define {name}. Keep one.")
        section = find_section(folder, name) if name.startswith("recipe/") else None
        if section and section.name != "features" and f"dataset/{section.name}" not in built_in | files:
            raise UsageError(f"{file} has a section {section.name}, but there is no dataset={section.name}. Rename it.")


def _explain_unreadable(error: OverrideParseException) -> str:
    key, equals, value = error.override.partition("=")
    quoted = for_shell(f"{key}={in_quotes(value)}")
    hint = f"Quote a value with spaces, brackets or accents twice: {quoted}" if equals else "Write key=value."
    return f"Can't read the override {error.override}. {hint}"


def _explain_missing_choice(error: MissingConfigException) -> str:
    group, _, choice = (error.missing_cfg_file or "").rpartition("/")
    for plugin, extra in EXTRAS.items():
        if choice.startswith(plugin):
            return f"{group}={choice} needs an extra. In a clone of meta_exp, run: pip install '.[{extra}]'"
    if error.options:
        return f"{group}={choice} isn't a choice. The choices are: {', '.join(error.options)}."
    return str(error).partition("\n\nConfig search path")[0]
