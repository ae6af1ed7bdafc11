"""Composing a config with Hydra, with errors that name the key and what is allowed."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, OverrideType
from hydra.core.utils import run_job
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from meta_exp.base.errors import UsageError
from meta_exp.config.keys import GROUPS, Config, with_implied_values
from meta_exp.config.paths import for_shell, for_user, in_quotes
from meta_exp.config.sections import SectionSource, config_names, find_section
from meta_exp.config.settings import unknown_key

PACKAGE = Path(__file__).resolve().parents[1]
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"  # a wheel, or a checkout
EXTRAS = {"optuna": "optuna", "joblib": "joblib", "submitit": "slurm"}  # Hydra plugin: our extra
OPEN_SECTIONS = ("optimizer", "callbacks", "trainer")  # These hold whichever keys the user adds.
ABSENT: Any = object()
STORED = "stored"  # the name under which a stored config stands in for conf/config.yaml
FOR_FEATURES = "learner=features"


def nearest(value: Any, table: dict[Any, Any]) -> Any:
    """`${nearest:${n_way}, {5: 1, 20: 5}}`: a recipe's value for the closest setting that it lists."""
    number = value if isinstance(value, int | float) else 0  # a bad value gets its own message later
    return table[min(table, key=lambda setting: abs(float(setting) - number))]


def if_own_method(algorithm: str, dataset: str) -> str:
    """The section of conf/outer_loop.yaml to load. A built-in method has recipes instead, and loads none."""
    return "none" if (CONF / "algorithm" / f"{algorithm}.yaml").exists() else dataset


def recipe_section(dataset: str, learner: str) -> str:
    """Once an encoder has read them, texts and images are alike, so one section of a recipe serves both."""
    return "features" if learner == "features" else dataset


def if_groups(then: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    """`${if_groups:0.01, 2.0}`: one value where a table's tasks are groups, and another where they are classes."""
    return otherwise if OmegaConf.select(_root_, "dataset.group") is None else then


def if_contains(text: object, part: str, value: Any) -> Any:
    """`${if_contains:${.name},dinov2,224}`: a default for one family of models, and null for the others."""
    return value if part in str(text) else None


def register_resolvers() -> None:
    OmegaConf.register_new_resolver("recipe_section", recipe_section, replace=True)
    OmegaConf.register_new_resolver("if_groups", if_groups, replace=True)
    OmegaConf.register_new_resolver("nearest", nearest, replace=True)
    OmegaConf.register_new_resolver("if_own_method", if_own_method, replace=True)
    OmegaConf.register_new_resolver("if_contains", if_contains, replace=True)


def parse_overrides(overrides: Sequence[str]) -> list[Override]:
    try:
        return OverridesParser.create().parse_overrides(list(overrides))
    except OverrideParseException as error:
        raise UsageError(_explain_unreadable(error)) from None


class Loader(ConfigLoaderImpl):
    """Lets `encoder=NAME` bring its learner, which a defaults list can't do for a key that isn't a group."""

    def load_configuration(
        self, config_name: str | None, overrides: list[str], *others: Any, **named: Any
    ) -> DictConfig:
        config = super().load_configuration(config_name, _with_learner(config_name, overrides), *others, **named)
        if FOR_FEATURES not in overrides and FOR_FEATURES in config.hydra.overrides.task:
            config.hydra.overrides.task.remove(FOR_FEATURES)
        return config

    def compute_defaults_list(self, config_name: str | None, overrides: list[str], run_mode: RunMode) -> Any:
        return super().compute_defaults_list(config_name, _with_learner(config_name, overrides), run_mode)


def _with_learner(config_name: str | None, overrides: list[str]) -> list[str]:
    given = dict(word.lstrip("+").partition("=")[::2] for word in overrides)
    needs_one = config_name != STORED and given.get("encoder", "null") != "null" and "learner" not in given
    return [FOR_FEATURES, *overrides] if needs_one else overrides


@dataclass(frozen=True)
class Composer:
    """Hydra, set up with the built-in configs and the user's."""

    hydra: Hydra
    config_name: str
    composed: dict[tuple[str, ...], DictConfig] = field(default_factory=dict)

    def compose_once(self, overrides: Sequence[str]) -> DictConfig:
        """A run's config is checked in several steps, and composing it again would slow down every start."""
        if tuple(overrides) not in self.composed:
            self.composed[tuple(overrides)] = self.compose(overrides)
        return self.composed[tuple(overrides)]

    def run(self, config: DictConfig, task: Callable[[DictConfig], Any]) -> Any:
        """What `Hydra.run` does after composing, so that Hydra's callbacks and job settings apply."""
        config.hydra.mode, callbacks = RunMode.RUN, Callbacks(config)
        callbacks.on_run_start(config=config, config_name=self.config_name)
        context = HydraContext(self.hydra.config_loader, callbacks)
        job = run_job(task, config, "hydra.run.dir", None, context, configure_logging=True)
        callbacks.on_run_end(config=config, config_name=self.config_name, job_return=job)
        return job.return_value

    def compose(self, overrides: Sequence[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        for group in GROUPS:
            if f"{group}=null" in overrides:
                raise UsageError(
                    f"{group}=null isn't a choice. " + ("Use logger=none." if group == "logger" else "Leave it out.")
                )
        try:
            return self.hydra.compose_config(self.config_name, list(overrides), mode)
        except OverrideParseException as error:
            raise UsageError(_explain_unreadable(error)) from None
        except MissingConfigException as error:
            raise UsageError(_explain_missing_choice(error)) from None
        except HydraException as error:
            if key := re.match(r"Could not override '(.+?)'", str(error)):
                raise UsageError(self.explain_unknown_key(key[1], overrides, mode)) from None
            raise UsageError(f"{error} {error.__cause__ or ''}".strip()) from None

    def choices(self, group: str) -> list[str]:
        return self.hydra.config_loader.get_group_options(group)

    def explain_unknown_key(self, key: str, overrides: Sequence[str], mode: RunMode = RunMode.RUN) -> str:
        parsed = parse_overrides(overrides)
        config = self.compose([str(o.input_line) for o in parsed if o.key_or_group in GROUPS], mode)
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
        return unknown_key(key, keys, f"{section}={choice}" if choice else "The config")


@contextmanager
def composer(config_name: str = "config", config_dir: str | None = None) -> Iterator[Composer]:
    register_resolvers()
    version.setbase("1.3")
    search_path = create_config_search_path(f"{SectionSource.scheme()}://{CONF}")
    SourcesRegistry.instance().register(SectionSource)
    if config_dir:
        folder = Path(config_dir).resolve()
        _check_config_dir(folder)
        search_path.prepend("--config-dir", f"{SectionSource.scheme()}://{folder}", SearchPathQuery("schema"))
        sys.path.append(str(folder))  # so that its YAML files can name the Python files beside them
    yield Composer(Hydra("meta-train", Loader(search_path)), config_name)


def resolve(config: DictConfig, choices: Any = None) -> Config:
    """Plain values, as a run stores them. Paths become absolute, so that a run resumes from anywhere."""
    choices = config.hydra.runtime.choices if choices is None else choices
    try:
        job = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        plain = cast(Config, OmegaConf.to_container(job, resolve=True, throw_on_missing=True))
    except MissingMandatoryValue as error:
        raise UsageError(f"{error.full_key} needs a value: add {error.full_key}=...") from None
    except OmegaConfBaseException as error:
        raise UsageError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    stored = plain.pop("choices", {})
    for source in (
        config.hydra.runtime.config_sources if "hydra" in config else HydraConfig.get().runtime.config_sources
    ):
        if source.provider == "--config-dir":
            plain["provenance"] = plain.get("provenance", {}) | {"config_dir": source.path}
    plain = {"choices": {group: choices.get(group) or stored.get(group) for group in GROUPS}, **plain}
    for section, key in (
        (plain, "data_dir"),
        (plain, "checkpoint"),
        (plain, "init_from"),
        (plain.get("dataset"), "path"),
    ):
        if isinstance(section, dict) and type(section.get(key)) in (str, int):
            section[key] = str(Path(str(section[key])).expanduser().resolve())
    models = [(plain, "encoder")]
    if isinstance(select(plain, "dataset.tokenizer"), str):
        models += [(plain["dataset"], "tokenizer"), (plain["learner"], "name")]
    for section, key in models:  # Each is a folder or a name on the hub.
        if isinstance(name := section.get(key), str) and Path(name).expanduser().is_dir():
            section[key] = str(Path(name).expanduser().resolve())
    return with_implied_values(plain)  # A user's own YAML file may be older than a key, too.


def _needs_a_plus(key: str, config: DictConfig) -> bool:
    """Whether `key` is new in a section whose keys the user chooses."""
    section, dot, _ = key.partition(".")
    is_open = section in OPEN_SECTIONS or config.hydra.runtime.choices.get(section) == "custom"
    return bool(dot) and is_open and select(OmegaConf.to_container(config), key) is ABSENT


def select(node: Any, key: str) -> Any:
    """The value of a dotted key in nested dictionaries, or ABSENT."""
    for name in key.split("."):
        node = node.get(name, ABSENT) if isinstance(node, dict) else ABSENT
    return node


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
