"""Locks between processes, also on a file system without `flock`, as some clusters have."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from filelock import BaseFileLock, FileLock, SoftFileLease

LEASE_SECONDS = 30  # Without `flock` the holder keeps touching a file, and one that has stopped for this long is dead.


def file_lock(path: Path, timeout: float = -1) -> BaseFileLock:
    """It is released when its process dies, so nobody has to remove it by hand. By default it waits without end."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if _has_flock(path.parent):
        return FileLock(path, timeout=timeout)
    patience = timeout if timeout < 0 else timeout + LEASE_SECONDS
    return SoftFileLease(_lease_of(path), lease_duration=LEASE_SECONDS, timeout=patience)


def is_locked(path: Path) -> bool:
    """`filelock` would create the file for this test, and the folder may not be ours to write to."""
    with suppress(OSError):
        return time.time() - _lease_of(path).stat().st_mtime < LEASE_SECONDS
    try:
        file = path.open("rb", buffering=0)
    except OSError:
        return False
    with file:
        try:
            _try_to_share(file.fileno())
        except OSError as error:  # A file system without locks raises other errors than these.
            return isinstance(error, BlockingIOError | PermissionError)
    return False


def _lease_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.lease")


def _has_flock(folder: Path) -> bool:
    with TemporaryFile(dir=folder) as file:
        try:
            _try_to_share(file.fileno())
        except OSError:
            return False
    return True


def _try_to_share(descriptor: int) -> None:
    """The lock is shared, so that two readers don't take each other for a holder. Closing the file releases it."""
    if sys.platform == "win32":
        os.read(descriptor, 1)  # Windows refuses to read a locked byte.
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
