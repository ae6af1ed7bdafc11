"""Decoded images in the user's cache folder, as one memory-mapped uint8 array."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from platformdirs import user_cache_path
from rich.console import Console
from rich.progress import track
from torch import Tensor

FORMAT = 1


@dataclass(frozen=True)
class Contents:
    """What fills a store: the images `[channels, rows, columns]` of each class in turn, decoded lazily."""

    counts: dict[str, int]
    image_shape: tuple[int, int, int]
    images: Iterable[np.ndarray]


@dataclass(frozen=True)
class ImageStore:
    images: Tensor  # [images, channels, rows, columns], sorted by class
    counts: dict[str, int]  # the images of each class, in that order

    @classmethod
    def cached(cls, name: str, fingerprint: object, contents: Callable[[], Contents]) -> "ImageStore":
        """Open the store, and fill it first if none has this `fingerprint`. Parallel jobs wait for one another."""
        key = hashlib.sha256(repr((FORMAT, fingerprint)).encode()).hexdigest()[:16]
        folder = cache_folder() / f"{name}-{key}"
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                if not folder.exists():
                    _fill(folder, name, contents())
        images = np.load(folder / "images.npy", mmap_mode="c")  # copy-on-write: torch wants a writable array
        return cls(torch.from_numpy(images), json.loads((folder / "counts.json").read_bytes()))


def cache_folder() -> Path:
    return Path(os.environ.get("META_EXP_CACHE") or user_cache_path("meta_exp"))


def file_fingerprint(files: Iterable[Path]) -> list[tuple[str, int, int]]:
    """Changes when a file is added, removed, renamed or rewritten."""
    return [(str(file), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]


def _fill(folder: Path, name: str, contents: Contents) -> None:
    partial = folder.with_suffix(".partial")
    partial.mkdir(exist_ok=True)
    try:
        total = sum(contents.counts.values())
        array = np.lib.format.open_memmap(partial / "images.npy", "w+", np.uint8, (total, *contents.image_shape))
        for index, image in enumerate(track(contents.images, f"Caching {name}", total, console=Console(stderr=True))):
            array[index] = image
        array.flush()
        (partial / "counts.json").write_text(json.dumps(contents.counts))
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
