"""What saves the suite time without changing a result. Processes that tests fork import this too."""

import copy
import functools
import gc
import os

import omegaconf._utils
import omegaconf.base
import omegaconf.grammar_parser

from meta_exp.config import CONF
from meta_exp.config.hydra_internals import SCHEME, Application

BUILT_IN = str(CONF)

gc.set_threshold(50_000)  # or a fifth of the time goes on searching torch's own objects for garbage
os.fsync = lambda file: None  # No test cuts the power.

# OmegaConf parses an interpolation each time that it reads one, and never changes the tree.
omegaconf.base.parse = omegaconf._utils.parse = functools.cache(omegaconf.grammar_parser.parse)


def compose_once(application, overrides, mode, compose=Application.compose, composed={}):  # noqa: B006
    """Many tests compose the same command. Only the built-in files count, as no test edits those."""
    folders = [source.path for source in application.loader.get_sources() if source.scheme() == SCHEME]
    if application.config_name != "config" or folders != [BUILT_IN]:
        return compose(application, overrides, mode)
    if (key := (*overrides, mode)) not in composed:
        composed[key] = compose(application, overrides, mode)
    return copy.deepcopy(composed[key])


Application.compose = compose_once
