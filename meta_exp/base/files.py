"""Writing files so that nothing is lost: not to a kill, and not to a command that is run a second time."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import IO, Any

from meta_exp.base.errors import UsageError

log = logging.getLogger(__name__)


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Write beside `path` and rename, so that a kill at any moment leaves the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.partial")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, allow_nan=False, ensure_ascii=False) + "\n")


@contextmanager
def write_output(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that is for the user, such as predictions or a report. It replaces only an untouched earlier one.

    A hidden receipt beside the file holds the hash of what was written.
    """
    require_replaceable(path)
    with atomic_write(path) as file:
        yield file
        require_replaceable(path)  # The user may have saved an edit while this one was being made.
    write_text(receipt_of(path), digest_file(path))


def is_replaceable(path: Path) -> bool:
    receipt = receipt_of(path)
    return not path.exists() or (path.is_file() and receipt.is_file() and receipt.read_text() == digest_file(path))


def require_replaceable(path: Path) -> None:
    """Call it before slow work too, so that the refusal is quick."""
    if not is_replaceable(path):
        cause = "has been edited since it was written" if receipt_of(path).exists() else "has no receipt of meta_exp's"
        raise UsageError(f"{path} {cause}, so it isn't replaced. Move it away, or name another file.")


def free_name(path: Path) -> Path:
    """Where a run or a sweep, which no file in the way may stop, writes an output. An edited file stays as it is."""
    if path.is_file() and not receipt_of(path).exists():  # Whether it was edited can't be told, so it is kept.
        names = (path.with_stem(f"{path.stem}-earlier{number or ''}") for number in count())
        log.info("The earlier %s is now %s.", path.name, path.rename(next(name for name in names if not name.exists())))
    free = next(filter(is_replaceable, chain([path], (path.with_stem(f"{path.stem}-{n}") for n in count(2)))))
    if free != path:
        log.warning("%s holds your edits, so it is left as it is. The current one is %s.", path, free.name)
    return free


def receipt_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
