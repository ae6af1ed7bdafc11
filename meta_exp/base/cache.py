"""Where decoded images and compiled code are kept between runs."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("META_EXP_CACHE") or user_cache_path("meta_exp"))
