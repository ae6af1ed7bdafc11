"""The lock that lets one process at a time work in the folder of a run or a sweep."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from meta_exp.base.errors import UsageError

NAME = ".lock"
PATIENCE = 5  # seconds. A process that has just been stopped may still be saving.


class BusyError(UsageError):
    """Another process holds the lock."""


@contextmanager
def locked(folder: Path, keep_if: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Afterwards the lock's file is removed unless `keep_if()`, so that a refused run leaves nothing behind."""
    lock = FileLock(folder / NAME)
    try:
        lock.acquire(timeout=PATIENCE)
    except Timeout:
        raise BusyError(f"Another process is running in {folder}. Stop it, or wait for it.") from None
    try:
        yield
    finally:
        lock.release()
        if not keep_if():
            (folder / NAME).unlink(missing_ok=True)


def is_running(folder: Path) -> bool:
    """Test the lock that a training process holds on the folder. The system releases it even if the process is killed.

    `filelock` can't be used for the test, because it creates the file, and the folder may not be ours to write to.
    """
    try:
        file = (folder / NAME).open("rb", buffering=0)
    except OSError:
        return False
    with file:
        try:
            if sys.platform == "win32":
                file.read(1)  # Windows refuses to read a locked byte
            else:
                import fcntl

                # Shared, so that two reports don't take each other for a run. Closing the file releases it.
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:  # a file system without locks raises other errors than these
            return isinstance(error, BlockingIOError | PermissionError)
    return False
