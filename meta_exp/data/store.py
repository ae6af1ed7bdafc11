"""Decoded images in the user's cache folder, as one memory-mapped uint8 array."""

import hashlib
import json
import math
import os
import shutil
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from platformdirs import user_cache_path
from rich.console import Console
from rich.progress import track
from torch import Tensor

from meta_exp.data.preprocessing import Unreadable
from meta_exp.errors import UsageError

FORMAT = 3
MAX_BYTES = 10**12


@dataclass(frozen=True)
class Contents:
    """What fills a store: the images `[channels, rows, columns]` of each class in turn, decoded lazily."""

    counts: dict[str, int]
    image_shape: tuple[int, int, int]
    images: Iterable[np.ndarray | Unreadable]


@dataclass(frozen=True)
class ImageStore:
    images: Tensor  # [images, channels, rows, columns], sorted by class. Read-only
    counts: dict[str, int]  # the images of each class, in that order
    digests: np.ndarray | None = None  # 64 bits of a hash of each image
    unreadable: dict[int, str] = field(default_factory=dict)  # what was left out, by its place in the contents

    @classmethod
    def cached(
        cls, name: str, fingerprint: object, contents: Callable[[], Contents], owner: object = None
    ) -> "ImageStore":
        """Open the store, and fill it first if none has this `fingerprint`. Parallel jobs wait for one another.

        A new store replaces the older ones of its `owner`, so that editing a data set doesn't fill the disk.
        """
        prefix = name if owner is None else f"{name}-{_key(owner)}"
        folder = cache_folder() / f"{prefix}-{_key((FORMAT, fingerprint))}"
        try:
            if not _is_whole(folder):
                folder.parent.mkdir(parents=True, exist_ok=True)
                with FileLock(folder.with_name(f"{prefix}.lock")):
                    if not _is_whole(folder):
                        for stale in [folder] if owner is None else [*folder.parent.glob(f"{prefix}-*")]:
                            shutil.rmtree(stale, ignore_errors=True)
                        _fill(folder, name, contents())
        except OSError as error:
            raise UsageError(f"Can't cache {name}: {error}. Set META_EXP_CACHE to a folder with room.") from error
        return cls._open(folder)

    @classmethod
    def _open(cls, folder: Path) -> "ImageStore":
        index = json.loads((folder / "index.json").read_bytes())
        shape = tuple(index["shape"])
        # Not copy-on-write: Linux refuses such a mapping when it is larger than memory.
        pixels = np.memmap(folder / "pixels", np.uint8, "r", shape=shape) if shape[0] else np.empty(shape, np.uint8)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            images = torch.from_numpy(pixels)
        return cls(images, index["counts"], np.fromfile(folder / "digests", np.uint64), dict(index["unreadable"]))


def cache_folder() -> Path:
    return Path(os.environ.get("META_EXP_CACHE") or user_cache_path("meta_exp"))


def file_fingerprint(files: Iterable[Path | str]) -> str:
    """Changes when a file is added, removed, renamed or rewritten, even if its size and date stay the same."""
    digest = hashlib.sha256()
    for file in files:
        try:
            stat = os.stat(file)  # noqa: PTH116 (a Path would double the time)
            state = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        except (OSError, ValueError):
            state = "missing"
        digest.update(f"{file}\0{state}\0".encode(errors="backslashreplace"))
    return digest.hexdigest()


def _key(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _is_whole(folder: Path) -> bool:
    """False too if a cleaner of caches has taken part of it."""
    try:
        shape = json.loads((folder / "index.json").read_bytes())["shape"]
        return [(folder / name).stat().st_size for name in ("pixels", "digests")] == [math.prod(shape), 8 * shape[0]]
    except (OSError, ValueError):
        return False


def _refuse_too_large(n_images: int, image_shape: tuple[int, int, int], cache: Path) -> None:
    needed, free = n_images * math.prod(image_shape), shutil.disk_usage(cache).free
    problem = f"{n_images:,} images of {image_shape[1]}×{image_shape[2]} need a cache of {needed / 1e9:,.1f} GB"
    if needed > MAX_BYTES:
        raise UsageError(f"{problem}, and the limit is {MAX_BYTES / 1e9:,.0f} GB. Lower dataset.image_size.")
    if needed > free:
        raise UsageError(
            f"{problem}, but {cache} has {free / 1e9:,.1f} GB free. "
            "Set META_EXP_CACHE to a folder with room, or lower dataset.image_size."
        )


def _fill(folder: Path, name: str, contents: Contents) -> None:
    total = sum(contents.counts.values())
    _refuse_too_large(total, contents.image_shape, folder.parent)
    counts, unreadable = dict(contents.counts), []
    classes = chain.from_iterable(repeat(*pair) for pair in contents.counts.items())
    images = track(contents.images, f"Caching {name}", total, console=Console(stderr=True))
    partial = folder.with_suffix(".partial")
    partial.mkdir(exist_ok=True)
    try:
        with (partial / "pixels").open("wb") as pixels, (partial / "digests").open("wb") as digests:
            for place, (image, class_name) in enumerate(zip(images, classes, strict=True)):
                if isinstance(image, Unreadable):
                    unreadable.append((place, image.reason))
                    counts[class_name] -= 1
                else:
                    data = image.astype(np.uint8, copy=False).reshape(contents.image_shape).tobytes()
                    pixels.write(data)
                    digests.write(hashlib.sha256(data).digest()[:8])
        shape = (total - len(unreadable), *contents.image_shape)
        index = {"format": FORMAT, "shape": shape, "counts": counts, "unreadable": unreadable}
        (partial / "index.json").write_text(json.dumps(index))
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
