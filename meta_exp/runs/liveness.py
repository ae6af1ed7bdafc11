"""Whether a process is at work in a run's folder right now."""

import sys
from pathlib import Path


def is_running(folder: Path) -> bool:
    """Test the lock that a training process holds on `.lock`. The system releases it even if the process is killed.

    `filelock` can't be used for the test, because it creates the file, and the folder may not be ours to write to.
    """
    try:
        file = (folder / ".lock").open("rb", buffering=0)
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
