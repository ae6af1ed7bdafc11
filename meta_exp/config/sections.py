"""Config files that hold many small configs, one in each section.

Hydra wants a file for each config. To Hydra, the section `omniglot, glyphs:` of recipe/maml.yaml looks like the two
files recipe/maml/omniglot.yaml and recipe/maml/glyphs.yaml. So a `defaults:` list can name a section, and a user's
folder can add a further one as an ordinary file.
"""

import io
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, cast

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from meta_exp.base.errors import UsageError
from meta_exp.config.keys import Config

# The groups whose configs load by themselves. The number says how many parts of a config's name lead to its file:
# recipe/maml/omniglot is in recipe/maml.yaml, and rl/maml is in rl.yaml.
AUTOMATIC_GROUPS = {"recipe": 2, "search": 2, "rl": 1, "learner_recipe": 1, "outer_loop": 1}


@dataclass(frozen=True)
class Section:
    file: Path
    name: str
    values: Config


def find_section(folder: Path, config_name: str) -> Section | None:
    """The section that stands for a config such as `recipe/maml/omniglot`, if `folder` has it."""
    return _sections_near(folder, config_name).get(config_name.removesuffix(".yaml"))


def read_config(folder: Path, config_name: str) -> Config:
    """What `folder` says for a config, in a section or in a file of its own. It is empty if `folder` lacks it."""
    if section := find_section(folder, config_name):
        return section.values
    file = folder / f"{config_name}.yaml"
    return (yaml.safe_load(file.read_bytes()) or {}) if file.is_file() else {}


def config_names(folder: Path) -> list[tuple[str, Path]]:
    """Hydra's name for each config in `folder`, with the file that holds it."""
    names = []
    for file in sorted(folder.rglob("*.yaml")):
        name = file.relative_to(folder).with_suffix("").as_posix()
        has_sections = AUTOMATIC_GROUPS.get(name.split("/")[0]) == len(name.split("/"))
        names += [(each, file) for each in (_sections_near(folder, name) if has_sections else [name])]
    return names


class SectionSource(FileConfigSource):
    """Gives Hydra a folder's ordinary files, and its sections as if they were files too."""

    @staticmethod
    def scheme() -> str:
        return "sections"

    def load_config(self, config_path: str) -> ConfigResult:
        section = find_section(Path(self.path), config_path)
        file = section.file if section else Path(self.path, self._normalize_file_name(config_path))
        text = file.read_text(encoding="utf-8")
        header = self._get_header_dict(text)
        if section:
            header["package"] = header["package"] or "_global_"
        config = OmegaConf.create(section.values if section else _load(file, text))
        return ConfigResult(self.provider, self.full_path(), config, header)

    def is_config(self, config_path: str) -> bool:
        return super().is_config(config_path) or find_section(Path(self.path), config_path) is not None

    def is_group(self, config_path: str) -> bool:
        return super().is_group(config_path) or bool(self._sections_in(config_path))

    def _sections_in(self, group: str) -> list[str]:
        names = (name.rpartition("/") for name in _sections_near(Path(self.path), group))
        return [name for parent, _, name in names if parent == group]

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        names = super().list(config_path, results_filter) if super().is_group(config_path) else []
        if not config_path:  # This is what --help and tab completion offer, and users don't pick the automatic groups.
            return [name for name in names if name not in AUTOMATIC_GROUPS]
        return sorted({*names, *(self._sections_in(config_path) if results_filter != ObjectType.GROUP else ())})


def _sections_near(folder: Path, config_name: str) -> dict[str, Section]:
    """All sections of the file that would hold `config_name`, each under Hydra's name for it."""
    parts = config_name.split("/")
    stem = "/".join(parts[: AUTOMATIC_GROUPS.get(parts[0], 0)])
    file = folder / f"{stem}.yaml"
    return _split(file, stem, file.read_text(encoding="utf-8")) if stem and file.is_file() else {}


@cache
def _load(file: Path, text: str) -> Any:
    """A sweep composes a config for each trial, so each text is parsed only once."""
    try:
        return OmegaConf.to_container(OmegaConf.load(io.StringIO(text)))
    except yaml.YAMLError as error:
        raise UsageError(f"{file} isn't valid YAML: {error}") from None


@cache
def _split(file: Path, stem: str, text: str) -> dict[str, Section]:
    content = _load(file, text)
    if not isinstance(content, dict) or not all(isinstance(values, dict) for values in content.values()):
        raise UsageError(f"{file} must consist of sections, such as `omniglot:`, each with its values indented below.")
    sections: dict[str, Section] = {}
    for heading, values in cast(dict[Any, Config], content).items():
        for name in map(str.strip, str(heading).split(",")):
            if f"{stem}/{name}" in sections:
                raise UsageError(f"{file} has two sections for {name}. Keep one.")
            sections[f"{stem}/{name}"] = Section(file, name, values)
    return sections
