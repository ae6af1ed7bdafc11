"""Composing a config with Hydra, with errors that name the key and what is allowed."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from hydra import initialize_config_dir
from hydra._internal.hydra import Hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from meta_exp.config.settings import unknown_key
from meta_exp.errors import UsageError
from meta_exp.keys import GROUPS, Config, with_implied_values

PACKAGE = Path(__file__).resolve().parents[1]
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"  # a wheel, or a checkout
EXTRAS = {"optuna": "optuna", "joblib": "joblib", "submitit": "slurm"}  # Hydra plugin: our extra


def nearest(value: Any, table: dict[Any, Any]) -> Any:
    """`${nearest:${n_way}, {5: 1, 20: 5}}`: a recipe's value for the closest setting that it lists."""
    number = value if isinstance(value, int | float) else 0  # a bad value gets its own message later
    return table[min(table, key=lambda setting: abs(float(setting) - number))]


def register_resolvers() -> None:
    OmegaConf.register_new_resolver("nearest", nearest, replace=True)


def parse_overrides(overrides: Sequence[str]) -> list[Override]:
    try:
        return OverridesParser.create().parse_overrides(list(overrides))
    except OverrideParseException as error:
        key, equals, value = error.override.partition("=")
        hint = (
            f"Quote a value with spaces, brackets or accents twice: \"{key}='{value}'\""
            if equals
            else "Write key=value."
        )
        raise UsageError(f"Can't read the override {error.override}. {hint}") from None


@dataclass(frozen=True)
class Composer:
    """Hydra, set up with the built-in configs and the user's."""

    hydra: Hydra
    config_name: str
    search_path: list[str]

    def compose(self, overrides: Sequence[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        for group in GROUPS:
            if f"{group}=null" in overrides:
                raise UsageError(
                    f"{group}=null isn't a choice. " + ("Use logger=none." if group == "logger" else "Leave it out.")
                )
        try:
            return self.hydra.compose_config(self.config_name, [*overrides, *self.search_path], mode)
        except MissingConfigException as error:
            raise UsageError(_explain_missing_choice(error)) from None
        except HydraException as error:
            if key := re.match(r"Could not override '(.+?)'", str(error)):
                raise UsageError(self._explain_unknown_key(key[1], overrides, mode)) from None
            raise UsageError(f"{error} {error.__cause__ or ''}".strip()) from None

    def _explain_unknown_key(self, key: str, overrides: Sequence[str], mode: RunMode) -> str:
        parsed = parse_overrides(overrides)
        config = self.compose([str(o.input_line) for o in parsed if o.key_or_group in GROUPS], mode)
        section = key.rpartition(".")[0]
        node = OmegaConf.select(config, section) if section else config
        choice = config.hydra.runtime.choices.get(section)
        keys = [str(name) for name in node] if isinstance(node, DictConfig) else []
        if not section:
            keys = [*{*keys, *GROUPS} - {"hydra"}]
        return unknown_key(key, keys, f"{section}={choice}" if choice else "The config")


@contextmanager
def composer(config_name: str = "config", config_dir: str | None = None) -> Iterator[Composer]:
    register_resolvers()
    search_path = []
    if config_dir:
        folder = Path(config_dir).resolve()
        _check_config_dir(folder)
        search_path = [f"hydra.searchpath=['file://{folder}']"]
        sys.path.append(str(folder))  # so that its YAML files can name the Python files beside them
    with initialize_config_dir(str(CONF), job_name="meta-train", version_base="1.3"):
        yield Composer(cast(Hydra, GlobalHydra.instance().hydra), config_name, search_path)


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
    plain = {"choices": {group: choices.get(group) or stored.get(group) for group in GROUPS}, **plain}
    for section, key in (
        (plain, "data_dir"),
        (plain, "checkpoint"),
        (plain, "init_from"),
        (plain.get("dataset"), "path"),
    ):
        if isinstance(section, dict) and type(section.get(key)) in (str, int):
            section[key] = str(Path(str(section[key])).expanduser().resolve())
    return with_implied_values(plain)  # A user's own YAML file may be older than a key, too.


def _check_config_dir(folder: Path) -> None:
    if not folder.is_dir():
        raise UsageError(f"--config-dir {folder} isn't a folder.")
    for file in folder.rglob("*.yaml"):
        if folder != CONF and (CONF / file.relative_to(folder)).exists():
            raise UsageError(f"{file} has the name of a built-in config, so Hydra would ignore it. Rename it.")


def _explain_missing_choice(error: MissingConfigException) -> str:
    group, _, choice = (error.missing_cfg_file or "").rpartition("/")
    for plugin, extra in EXTRAS.items():
        if choice.startswith(plugin):
            return f"{group}={choice} needs an extra. In a clone of meta_exp, run: pip install '.[{extra}]'"
    if error.options:
        return f"{group}={choice} isn't a choice. The choices are: {', '.join(error.options)}."
    return str(error).partition("\n\nConfig search path")[0]
