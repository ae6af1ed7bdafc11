"""What saves the suite time without changing a result. Processes that tests fork import this too."""

import functools
import gc
import os

import omegaconf._utils
import omegaconf.base
import omegaconf.grammar_parser

gc.set_threshold(50_000)  # or a fifth of the time goes on searching torch's own objects for garbage
os.fsync = lambda file: None  # No test cuts the power.

# OmegaConf parses an interpolation each time that it reads one, and never changes the tree.
omegaconf.base.parse = omegaconf._utils.parse = functools.cache(omegaconf.grammar_parser.parse)
