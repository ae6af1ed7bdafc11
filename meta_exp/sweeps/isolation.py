"""Running a trial in a process of its own, so that its memory is returned and its death is survived."""

import ctypes
import multiprocessing
import os
import platform
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

from meta_exp.base.errors import UsageError, is_disk_full
from meta_exp.base.imports import TRAINING, import_for_good
from meta_exp.base.logs import log_to_terminal
from meta_exp.jobs import stopping
from meta_exp.runs.code import identify_package

# Forking saves each trial the seconds of importing torch. It is safe because this process never computes.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
# Every trial would import these for itself.
IMPORTED_LATE = ("meta_exp.algorithms", "meta_exp.engines.audit.comparison", "torch._dynamo", "wandb")
SIGKILL = 9  # The signal module lacks this name on Windows.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def in_child(work: Callable[[], object]) -> str | None:
    """Returns why the work failed, if it did. If this process is interrupted or killed, the child saves and stops."""
    if START_METHOD == "fork":
        import_for_good(TRAINING, *IMPORTED_LATE)
        identify_package()  # The children inherit the modules as they are now, whatever is edited later.
    context = multiprocessing.get_context(START_METHOD)
    ours, theirs = context.Pipe()
    child = context.Process(target=_serve, args=(work, theirs, ours))  # type: ignore[attr-defined]
    child.start()
    theirs.close()
    try:
        return ours.recv()
    except (EOFError, ConnectionError):
        child.join()
        return _explain_exit(child.exitcode)
    finally:
        ours.close()
        child.join()


def _serve(work: Callable[[], object], parent: Connection, parents_end: Connection) -> None:
    parents_end.close()
    log_to_terminal()
    _reuse_freed_memory()
    for name in ("WANDB_RUN_ID", "WANDB_SWEEP_ID"):  # Either would make all trials log to one W&B run.
        os.environ.pop(name, None)
    if stopping.is_submitit_job():
        for number in (signal.SIGUSR2, signal.SIGTERM):  # Requeueing is the parent's business.
            signal.signal(number, signal.SIG_IGN)
    else:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_stop_with_parent, args=(parent,), daemon=True).start()
    problem = None
    try:
        work()
    except KeyboardInterrupt:
        problem = "Stopped by Ctrl-C."
    except UsageError as error:
        problem = str(error)
    except Exception as error:
        if not is_disk_full(error):
            traceback.print_exc()
        problem = f"{type(error).__name__}: {error}"
    with suppress(ConnectionError):  # The parent may be gone.
        parent.send(problem)


def _reuse_freed_memory() -> None:
    """glibc hands freed tensors back to the system, and fetching their pages again can take half of a validation."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**25)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**28)


def _stop_with_parent(parent: Connection) -> None:
    with suppress(ConnectionError):  # Windows raises where other systems return.
        parent.poll(timeout=None)  # The parent sends nothing, so this waits until its end closes.
    stopping.requested.set()


def _explain_exit(code: int) -> str:
    if code == -SIGKILL:
        return "Killed by SIGKILL. If the system ran out of memory, lower chunk_size."
    return f"Killed by {signal.Signals(-code).name}." if code < 0 else f"The process exited with status {code}."
