"""Remembering what was read from a file, so that the live dashboard reads only the files that changed."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")
Stamp = tuple[int, int, int] | None


def stamp(file: Path) -> Stamp:
    """A value that changes whenever the file does. It is None while the file is missing."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def until_changed(read: Callable[[Path], Result], most_files: int) -> Callable[[Path], Result]:
    """Wrap `read` so that it runs again only for a file that has changed."""
    cached = lru_cache(most_files)(lambda file, _stamp: read(file))
    return lambda file: cached(file, stamp(file))
