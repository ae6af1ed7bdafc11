"""The slow imports, which a command leaves until its input has been checked."""

import functools
import gc
from importlib import import_module

TRAINING = "meta_exp.jobs.run"


@functools.cache
def import_for_good(*modules: str) -> None:
    """Keeps the garbage collector off what torch and Lightning define, which saves over a quarter of the wait."""
    gc.disable()
    try:
        for module in modules:
            import_module(module)
        gc.freeze()
    finally:
        gc.enable()
