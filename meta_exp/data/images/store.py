"""Decoded images in the user's cache folder, as one memory-mapped uint8 array."""

import hashlib
import json
import logging
import math
import os
import shutil
import warnings
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from meta_exp.base.cache import cache_folder
from meta_exp.base.errors import UsageError
from meta_exp.base.locks import file_lock
from meta_exp.base.logs import track
from meta_exp.data.hashes import hash_bytes
from meta_exp.data.images.copies import unify_copies
from meta_exp.data.images.preprocessing import Picture, Unreadable

log = logging.getLogger(__name__)
FORMAT = 5
INDEX_FILES = ("index.json", "digests", "hashes")
MAX_BYTES = 10**12
MAX_BYTES_CHECKED_AT_ONCE = 64 * 10**6  # Omniglot has 25 MB.


@dataclass(frozen=True)
class Contents:
    """What fills a store: the images `[channels, rows, columns]` of each class in turn, decoded lazily.

    An image that had no other form before may be just its pixels.
    """

    counts: dict[str, int]
    image_shape: tuple[int, int, int]
    images: Iterable[Picture | np.ndarray | Unreadable]


@dataclass
class ImageStore:
    images: Tensor  # [images, channels, rows, columns], sorted by class. Read-only
    counts: dict[str, int]  # the images of each class, in that order
    digests: np.ndarray | None = None  # 64 bits of a hash of each image's stored pixels, which reveals damage
    hashes: np.ndarray | None = None  # those of `LabelledExamples`, which a picture shares with its copies
    unreadable: dict[int, str] = field(default_factory=dict)  # what was left out, by its place in the contents
    unchecked: np.ndarray | None = None  # in a large store, which images haven't been compared with their digests
    reopen: Callable[[np.ndarray], "ImageStore"] | None = None  # opens it anew, with the given images intact

    @classmethod
    def cached(
        cls, name: str, fingerprint: object, contents: Callable[[], Contents], owner: object = None
    ) -> "ImageStore":
        """Open the store, and fill it first if none has this `fingerprint`. Parallel jobs wait for one another.

        A new store replaces the older ones of its `owner`, so that editing a data set doesn't fill the disk.
        A damaged store is filled again. A small store is checked here, and a large one through `intact_images`.
        """
        prefix = name if owner is None else f"{name}-{_key(owner)}"
        folder = cache_folder() / f"{prefix}-{_key((FORMAT, fingerprint))}"
        return _open_or_fill(folder, name, prefix, contents, np.empty(0, int))

    def intact_images(self, rows: Tensor | None = None) -> Tensor:
        """All the images, of which those in `rows` (by default all) have been checked, and decoded again if damaged."""
        if self.unchecked is not None and self.reopen:
            wanted = np.arange(len(self.images)) if rows is None else rows.numpy()
            new = wanted[self.unchecked[wanted]]
            if not self._are_intact(new):
                rebuilt = self.reopen(new)
                if not np.array_equal(np.asarray(rebuilt.digests), np.asarray(self.digests)):
                    raise UsageError("The images changed while the run was using them. Restore them, or start anew.")
                self.images = rebuilt.images
            self.unchecked[new] = False
            if rows is None:
                self.unchecked = None
        return self.images

    def _are_intact(self, rows: np.ndarray) -> bool:
        assert self.digests is not None
        pixels = self.images.numpy()
        return b"".join(_digest(pixels[row].data) for row in rows.tolist()) == self.digests[rows].tobytes()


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


def _digest(pixels: bytes | memoryview) -> bytes:
    return hashlib.sha256(pixels).digest()[:8]


def _checksum(folder: Path) -> bytes:
    """A checksum of the store's index files. The digests in those files then check the pixels."""
    return hashlib.sha256(b"".join((folder / name).read_bytes() for name in INDEX_FILES)).digest()


def _open_or_fill(
    folder: Path, name: str, prefix: str, contents: Callable[[], Contents], needed: np.ndarray
) -> ImageStore:
    try:
        if not (store := _open(folder, needed)):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with file_lock(folder.with_name(f"{prefix}.lock")):
                if not (store := _open(folder, needed)):
                    if (folder / "checksum").exists():
                        log.warning("The cache %s is damaged, so its images are decoded again.", folder)
                    for stale in [folder] if prefix == name else [*folder.parent.glob(f"{prefix}-*")]:
                        shutil.rmtree(stale, ignore_errors=True)
                    _fill(folder, name, contents())
                    if not (store := _open(folder, needed)):
                        raise OSError(f"{folder} doesn't hold what was just written to it")
    except OSError as error:
        raise UsageError(f"Can't cache {name}: {error}. Set META_EXP_CACHE to a folder with room.") from error
    if store.unchecked is not None:
        store.reopen = partial(_open_or_fill, folder, name, prefix, contents)
    return store


def _open(folder: Path, needed: np.ndarray) -> ImageStore | None:
    """None if the store is missing, incomplete or damaged. Of a large store, only the `needed` images are checked."""
    try:
        if (folder / "checksum").read_bytes() != _checksum(folder):
            return None
        index = json.loads((folder / "index.json").read_bytes())
        shape, digests = tuple(index["shape"]), np.fromfile(folder / "digests", np.uint64)
        if (folder / "pixels").stat().st_size != math.prod(shape):
            return None
        pixels, hashes = _mapped(folder, shape), np.fromfile(folder / "hashes", np.int64)
    except FileNotFoundError:
        return None
    store = ImageStore(pixels, index["counts"], digests, hashes, dict(index["unreadable"]))
    if pixels.nbytes > MAX_BYTES_CHECKED_AT_ONCE:
        store.unchecked = np.ones(len(pixels), bool)
        return store if store._are_intact(needed[needed < len(pixels)]) else None
    return store if store._are_intact(np.arange(len(pixels))) else None


def _mapped(folder: Path, shape: tuple[int, ...]) -> Tensor:
    # Not copy-on-write: Linux refuses such a mapping when it is larger than memory.
    pixels = np.memmap(folder / "pixels", np.uint8, "r", shape=shape) if shape[0] else np.empty(shape, np.uint8)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(pixels)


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
    counts, unreadable, hashes, areas = dict(contents.counts), [], array("q"), array("q")
    classes = chain.from_iterable(repeat(*pair) for pair in contents.counts.items())
    images = track(contents.images, f"Caching {name}", total)
    draft = folder.with_suffix(".partial")
    draft.mkdir(exist_ok=True)
    try:
        with (draft / "pixels").open("wb") as pixels, (draft / "digests").open("wb") as digests:
            for place, (image, class_name) in enumerate(zip(images, classes, strict=True)):
                if isinstance(image, Unreadable):
                    unreadable.append((place, image.reason))
                    counts[class_name] -= 1
                else:
                    if not isinstance(image, Picture):
                        image = Picture(image, hash_bytes(image.tobytes()), image.size)
                    data = image.pixels.astype(np.uint8, copy=False).reshape(contents.image_shape).tobytes()
                    hashes.append(image.hash)
                    areas.append(image.exact_area)
                    pixels.write(data)
                    digests.write(_digest(data))
        shape = (total - len(unreadable), *contents.image_shape)
        index = {"format": FORMAT, "shape": shape, "counts": counts, "unreadable": unreadable}
        (draft / "index.json").write_text(json.dumps(index))
        unified = unify_copies(_mapped(draft, shape), list(counts.values()), np.array(hashes), np.array(areas))
        unified.tofile(draft / "hashes")
        (draft / "checksum").write_bytes(_checksum(draft))
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
