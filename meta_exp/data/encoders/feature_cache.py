"""An encoder's features in the user's cache folder, so that each data set is encoded once."""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from meta_exp.base.cache import cache_folder
from meta_exp.base.errors import UsageError, is_out_of_memory
from meta_exp.base.locks import file_lock

log = logging.getLogger(__name__)


def cached_features(fingerprint: object, compute: Callable[[], Tensor]) -> Tensor:
    """The features with this `fingerprint`, computed if they are missing or damaged. Parallel jobs take turns."""
    key = hashlib.sha256(repr(fingerprint).encode()).hexdigest()[:32]
    path = cache_folder() / "features" / f"{key}.npz"
    if (features := _read(path)) is not None:
        return features
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with file_lock(path.with_suffix(".lock")):
            if (features := _read(path)) is None:
                if path.exists():
                    log.warning("The cache %s is damaged, so its features are computed again.", path)
                _write(path, features := compute())
    except OSError as error:
        raise UsageError(f"Can't cache the features: {error}. Set META_EXP_CACHE to a folder with room.") from error
    return features


def _read(path: Path) -> Tensor | None:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            # NumPy alone would miss damage to the array's shape, as it then stops reading before the checksum.
            return None if archive.zip.testzip() else torch.from_numpy(archive["features"])
    except Exception as error:  # The readers raise all kinds of error on a damaged file.
        if is_out_of_memory(error):
            raise
        return None


def _write(path: Path, features: Tensor) -> None:
    draft = path.with_suffix(".partial")
    try:
        with draft.open("wb") as file:
            np.savez(file, features=features.numpy())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
