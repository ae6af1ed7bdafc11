"""What saves the suite time without changing a result. Processes that tests fork import this too."""

import copy
import dataclasses
import functools
import gc
import os
import pickle

import omegaconf._utils
import omegaconf.base
import omegaconf.grammar_parser
from hydra._internal import config_loader_impl, defaults_list  # noqa: TID251
from hydra._internal.config_repository import ConfigRepository  # noqa: TID251
from hydra.core.override_parser.overrides_parser import OverridesParser

from meta_exp.config import CONF
from meta_exp.config.hydra_internals import SCHEME

BUILT_IN = str(CONF)
Loader = config_loader_impl.ConfigLoaderImpl

gc.set_threshold(50_000)  # or a fifth of the time goes on searching torch's own objects for garbage
os.fsync = lambda file: None  # No test cuts the power.

# OmegaConf parses an interpolation each time that it reads one, and never changes the tree.
omegaconf.base.parse = omegaconf._utils.parse = functools.cache(omegaconf.grammar_parser.parse)

# Hydra copies its whole store of configs for each command, though it only ever replaces the list of sources.
ConfigRepository.__deepcopy__ = lambda repository, _: copy.copy(repository)

# Most of composing is finding and merging files, and which files those are depends only on the groups that a command
# chooses. So that is done once for each choice, as long as all the files are built in, since no test edits those.
lists, merged, words = {}, {}, {}


def list_files_once(repo, config_name, overrides_list, **options):
    folders = [source.path for source in repo.get_sources() if source.scheme() == SCHEME]
    if config_name != "config" or folders != [BUILT_IN] or any("searchpath" in o.key_or_group for o in overrides_list):
        return defaults_list.create_defaults_list(repo, config_name, overrides_list, **options)
    values = defaults_list.Overrides(repo, overrides_list).config_overrides
    key = frozenset(options.items()), *(each.input_line for each in overrides_list if each not in values)
    if key not in lists:
        lists[key] = defaults_list.create_defaults_list(repo, config_name, overrides_list, **options)
        merged[id(lists[key].defaults)] = None
    return dataclasses.replace(lists[key], config_overrides=values)


def merge_files_once(loader, defaults, repo, merge=Loader._compose_config_from_defaults_list):
    if id(defaults) not in merged:
        return merge(loader, defaults, repo)
    merged[id(defaults)] = merged[id(defaults)] or pickle.dumps(merge(loader, defaults, repo))
    return pickle.loads(merged[id(defaults)])


def parse_once(parser, text, rule, parse=OverridesParser.parse_rule):
    if (text, rule) not in words:
        words[text, rule] = parse(parser, text, rule)
    return copy.deepcopy(words[text, rule])


config_loader_impl.create_defaults_list = list_files_once
Loader._compose_config_from_defaults_list = merge_files_once
OverridesParser.parse_rule = parse_once
