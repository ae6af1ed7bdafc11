"""The lock that lets one process at a time work in the folder of a run or a sweep."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import Timeout

from meta_exp.base.errors import UsageError
from meta_exp.base.locks import file_lock, is_locked

NAME = ".lock"
PATIENCE = 5  # seconds. A process that has just been stopped may still be saving.


class BusyError(UsageError):
    """Another process holds the lock."""


@contextmanager
def locked(folder: Path, keep_if: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Afterwards the lock's file is removed unless `keep_if()`, so that a refused run leaves nothing behind."""
    lock = file_lock(folder / NAME, PATIENCE)
    try:
        lock.acquire()
    except Timeout:
        raise BusyError(f"Another process is running in {folder}. Stop it, or wait for it.") from None
    try:
        yield
    finally:
        lock.release()
        if not keep_if():
            (folder / NAME).unlink(missing_ok=True)


def is_running(folder: Path) -> bool:
    return is_locked(folder / NAME)
