"""Config files that hold many small configs, one in each section.

Hydra wants a file for each config. To Hydra, the section `omniglot, glyphs:` of recipe/maml.yaml looks like the two
files recipe/maml/omniglot.yaml and recipe/maml/glyphs.yaml. So a `defaults:` list can name a section, and a user's
folder can add a further one as an ordinary file.
"""

import io
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import OmegaConf

from meta_exp.base.errors import UsageError
from meta_exp.config.keys import Config

# The groups whose configs load by themselves. The number says how many parts of a config's name lead to its file:
# recipe/maml/omniglot is in recipe/maml.yaml, and rl/maml is in rl.yaml. Those with 0 have no file.
AUTOMATIC_GROUPS = {"recipe": 2, "search": 2, "rl": 1, "learner_recipe": 1, "outer_loop": 0, "recipe_for": 0}


@dataclass(frozen=True)
class Section:
    file: Path
    name: str
    values: Config


def find_section(folder: Path, config_name: str) -> Section | None:
    """The section that stands for a config such as `recipe/maml/omniglot`, if `folder` has it."""
    group, _, choices = (name := config_name.removesuffix(".yaml")).partition("/")
    if AUTOMATIC_GROUPS.get(group) == 0 and choices.count(",") == 2 and (folder / "launch.yaml").exists():
        return _for_choices(folder, group, *choices.split(","))
    return _sections_near(folder, name).get(name)


def read_config(folder: Path, config_name: str) -> Config:
    """What `folder` says for a config, in a section or in a file of its own. It is empty if `folder` lacks it."""
    if section := find_section(folder, config_name):
        return section.values
    file = folder / f"{config_name.removesuffix('.yaml')}.yaml"
    return _load(file, file.read_text(encoding="utf-8")) if file.is_file() else {}


def config_names(folder: Path) -> list[tuple[str, Path]]:
    """Hydra's name for each config in `folder`, with the file that holds it."""
    names = []
    for file in sorted(folder.rglob("*.yaml")):
        name = file.relative_to(folder).with_suffix("").as_posix()
        has_sections = AUTOMATIC_GROUPS.get(name.split("/")[0]) == len(name.split("/"))
        names += [(each, file) for each in (_sections_near(folder, name) if has_sections else [name])]
    return names


def sections_in(folder: Path, group: str) -> list[str]:
    names = (name.rpartition("/") for name in _sections_near(folder, group))
    return [name for parent, _, name in names if parent == group]


def _sections_near(folder: Path, config_name: str) -> dict[str, Section]:
    """All sections of the file that would hold `config_name`, each under Hydra's name for it."""
    parts = config_name.split("/")
    stem = "/".join(parts[: AUTOMATIC_GROUPS.get(parts[0], 0)])
    file = folder / f"{stem}.yaml"
    return _split(file, stem, file.read_text(encoding="utf-8")) if stem and file.is_file() else {}


def _for_choices(built_in: Path, group: str, algorithm: str, dataset: str, learner: str) -> Section | None:
    """What a combination of choices loads. A defaults list can name it, but can't decide it."""
    if dataset == "hub":  # It takes the recipe of the files that would hold the same examples.
        dataset = "text" if learner == "transformer" else "folder"
    dataset = "folder" if dataset == "mixture" else dataset  # That recipe assumes least about the classes.
    data = "features" if learner == "features" else dataset  # Once encoded, texts and images are alike.
    if group == "recipe_for":
        recipes: list[object] = [{"optional /recipe": f"{algorithm}/{data}"}]
        if learner == "photo_conv":  # Its values replace those of a built-in recipe, and a user's recipe replaces them.
            is_built_in = find_section(built_in, f"recipe/{algorithm}/{data}") is not None
            recipes.insert(is_built_in, "/learner_recipe/with_photo_conv")
        return Section(built_in / "config.yaml", data, {"defaults": recipes})
    # A user's method starts from MAML's outer loop, so that a sweep over both compares methods and not budgets.
    is_rl = "/rl/tasks@_global_" in read_config(built_in, f"dataset/{data}").get("defaults", ())
    maml = find_section(built_in, f"recipe/maml/{data}")
    if is_rl or not maml or read_config(built_in, f"algorithm/{algorithm}"):
        return None
    outer = {key: value for key, value in maml.values.items() if key not in ("algorithm", "learner")}
    return replace(maml, values=outer)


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
