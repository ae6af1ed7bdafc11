"""The only file that touches Hydra's private parts, as they are in Hydra 1.3 and 1.4.

Its public interface composes one config in one function. It can't read sections, tell which file set a key, or
run configs that are already composed.
"""

import copy
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import omegaconf
from hydra import __version__, version
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.core.utils import run_job
from hydra.plugins.config_source import ConfigResult
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from meta_exp.config.keys import Config
from meta_exp.config.paths import as_text
from meta_exp.config.sections import AUTOMATIC_GROUPS, find_section, read_config, sections_in

SCHEME, OWN_FOLDER = "sections", "--config-dir"
IS_1_3 = __version__.startswith("1.3.")
command_line_parser = get_args_parser


def register_resolvers(*resolvers: Callable[..., Any]) -> None:
    """Hydra 1.4 comes with OmegaConf 2.4, which has renamed the function."""
    for resolver in resolvers:
        if omegaconf.__version__.startswith("2.3."):
            OmegaConf.register_new_resolver(resolver.__name__, resolver, replace=True)
        else:
            cast(Any, OmegaConf).register_resolver(
                resolver.__name__, resolver, replace=True, annotation_validation="off"
            )


def store_config(name: str, config: Config) -> None:
    """Make a config one that Hydra can load by name, in place of any earlier one."""
    ConfigStore.instance().store(name, config, **cast(Any, {} if IS_1_3 else {"replace": True}))


class SectionSource(FileConfigSource):
    """Gives Hydra a folder's ordinary files, and its sections as if they were files too."""

    @staticmethod
    def scheme() -> str:
        return SCHEME

    def load_config(self, config_path: str) -> ConfigResult:
        section = find_section(Path(self.path), config_path)
        file = section.file if section else Path(self.path, self._normalize_file_name(config_path))
        header = self._get_header_dict(file.read_text(encoding="utf-8"))
        if section:
            header["package"] = header["package"] or "_global_"
        values = OmegaConf.create(read_config(Path(self.path), config_path))
        return ConfigResult(self.provider, self.full_path(), values, header)

    def is_config(self, config_path: str) -> bool:
        return super().is_config(config_path) or find_section(Path(self.path), config_path) is not None

    def is_group(self, config_path: str) -> bool:
        return super().is_group(config_path) or bool(sections_in(Path(self.path), config_path))

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        names = super().list(config_path, results_filter) if super().is_group(config_path) else []
        if not config_path:  # This is what --help and tab completion offer, and users don't pick the automatic groups.
            return [name for name in names if name not in AUTOMATIC_GROUPS]
        sections = sections_in(Path(self.path), config_path) if results_filter != ObjectType.GROUP else ()
        return sorted({*names, *sections})


class Application:
    """Hydra, set up with one primary config, the built-in configs and the user's."""

    def __init__(self, config_name: str, built_in: Path, own: Path | None) -> None:
        if IS_1_3:  # It would otherwise behave as 1.1 did, and change the working folder.
            version.setbase("1.3")
        Plugins.instance().register(SectionSource)
        search_path = create_config_search_path(f"{SCHEME}://{built_in}")
        if own:
            search_path.prepend(OWN_FOLDER, f"{SCHEME}://{own}", SearchPathQuery("schema"))
        self.config_name, self.loader = config_name, ConfigLoaderImpl(search_path)
        self._hydra = Hydra("meta-train", self.loader)

    def compose(self, overrides: list[str], mode: RunMode) -> DictConfig:
        return self._hydra.compose_config(self.config_name, overrides, mode)

    def files(self, overrides: list[str]) -> Iterator[tuple[Path | None, str, Any]]:
        """The folder, the name and the values of each config that is loaded, in order. Hydra's own have no folder."""
        for default in self.loader.compute_defaults_list(self.config_name, overrides, RunMode.RUN).defaults:
            loaded = self.loader._load_single_config(default, self.loader.repository)
            scheme, _, folder = loaded.path.partition("://")
            values = OmegaConf.to_container(loaded.config)
            yield Path(folder) if scheme == SCHEME else None, str(default.config_path), values

    def show(self, flag: str, arguments: Namespace, parser: ArgumentParser) -> None:
        """Do what one of Hydra's own flags asks for."""
        hydra, name, overrides = self._hydra, self.config_name, arguments.overrides
        {
            "help": lambda: hydra.app_help(name, parser, arguments),
            "hydra_help": lambda: hydra.hydra_help(name, parser, arguments),
            "cfg": lambda: hydra.show_cfg(name, overrides, arguments.cfg, arguments.package, arguments.resolve),
            "info": lambda: hydra.show_info(arguments.info, name, overrides),
            "shell_completion": lambda: hydra.shell_completion(name, overrides),
        }[flag]()


def run_as_job(composed: DictConfig, task: Callable[[], Any]) -> Any:
    """What `Hydra.run` does after composing, so that Hydra's callbacks and job settings apply."""
    composed.hydra.mode, callbacks, name = RunMode.RUN, Callbacks(composed), composed.hydra.job.config_name
    callbacks.on_run_start(config=composed, config_name=name)
    job = run_job(lambda _: task(), composed, "hydra.run.dir", None, HydraContext(cast(Any, None), callbacks))
    callbacks.on_run_end(config=composed, config_name=name, job_return=job)
    return job.return_value


@contextmanager
def as_multirun(master: DictConfig) -> Iterator[None]:
    callbacks, name = Callbacks(master), master.hydra.job.config_name
    callbacks.on_multirun_start(config=master, config_name=name)
    yield
    callbacks.on_multirun_end(config=master, config_name=name)


def run_as_trial(master: DictConfig, config: Config, task: Callable[[], None]) -> None:
    """As a launcher would, if the sweep has Hydra's callbacks or job settings, but with a config that is resolved."""
    if not (master.hydra.callbacks or master.hydra.job.env_set or master.hydra.job.chdir):
        return task()
    with open_dict(composed := copy.deepcopy(master)):
        composed.update(as_text(config))
    context = HydraContext(cast(Any, None), Callbacks(master))
    return run_job(lambda _: task(), composed, "hydra.sweep.dir", None, context).return_value
