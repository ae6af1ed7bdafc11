"""`meta-train --explain KEY`: what a key means, its value, and each file that set it."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from meta_exp.base.errors import UsageError
from meta_exp.config import CONF
from meta_exp.config.compose import Composer, parse_overrides
from meta_exp.config.keys import GROUPS, KEYS, find_key
from meta_exp.config.nested import ABSENT, select
from meta_exp.config.paths import for_shell, for_user
from meta_exp.config.sections import find_section
from meta_exp.config.stages import PREFIX, is_shared

FOLDERS = {"hydra.run.dir": "The folder of a run.", "hydra.sweep.dir": "The folder of a sweep."}


def explain_key(configs: Composer, key: str, overrides: Sequence[str]) -> str:
    config = configs.compose(overrides)
    has_value = select(OmegaConf.to_container(config, resolve=False), key) is not ABSENT
    if not has_value and key not in GROUPS:
        raise UsageError(configs.explain_unknown_key(key, overrides))
    lines = [f"{key}: {_meaning(key, config)}"]
    if key in GROUPS:
        choice = config.hydra.runtime.choices.get(key)
        lines += [f"The choice is {choice or 'unset'}. The choices are: {', '.join(configs.choices(key))}."]
    if not has_value:  # A group such as `ways` only sets other keys.
        return "\n".join(lines)
    value = OmegaConf.select(config, key, default="???")
    value = OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
    given = list(_overrides_that_set(key, overrides))
    if config.get("pretrain") and (is_shared(key) or key.startswith(PREFIX)):
        sources = given or [(f"the first stage, pretrain={config.pretrain}", _as_text(value))]
    else:
        choices = [f"{group}={config.hydra.runtime.choices[group]}" for group in ("dataset", "learner")]
        sources = [*_files_that_set(configs, key, [*choices, *overrides]), *given]
    width = max((len(source) for source, _ in sources), default=0)
    lines += [f"Its value is {_as_text(value)}. It was set in this order, and the last one wins:"]
    return "\n".join([*lines, *(f"  {source:{width}}  {text}" for source, text in sources)])


def _meaning(key: str, config: DictConfig) -> str:
    if entry := KEYS.get(f"choices.{key}") or KEYS.get(key):
        return entry.meaning
    section = key.rpartition(".")[0]
    if section and not key.endswith("._target_") and (target := OmegaConf.select(config, f"{section}._target_")):
        return f"An argument of {target}."
    if entry := find_key(key):
        return f"A part of {section}. {entry.meaning}"
    return FOLDERS.get(key, "One of Hydra's own settings." if key.startswith("hydra") else "meta_exp has no such key.")


def _files_that_set(configs: Composer, key: str, overrides: Sequence[str]) -> Iterator[tuple[str, str]]:
    for folder, name, values in configs.hydra.files(configs.with_learner(overrides)):
        if (value := select(values, key)) is not ABSENT:
            yield _place(folder, name) if folder else f"Hydra's {name}", _as_text(value)


def _overrides_that_set(key: str, overrides: Sequence[str]) -> Iterator[tuple[str, str]]:
    for override in parse_overrides(overrides):
        name = override.key_or_group
        is_within, is_around = f"{name}.".startswith(f"{key}."), key.startswith(f"{name}.")
        if name in GROUPS:  # It picks a file, which is listed in its own place.
            continue
        if is_within or (is_around and select(override.value(), key.removeprefix(f"{name}.")) is not ABSENT):
            yield "the command line", for_shell(for_user(str(override.input_line)))


def _place(folder: Path, config_name: str) -> str:
    section = find_section(folder, config_name)
    file = section.file if section else folder / f"{config_name.removesuffix('.yaml')}.yaml"
    shown = file.relative_to(CONF.parent) if folder == CONF else file
    return f"{shown}, section {section.name}" if section else str(shown)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
