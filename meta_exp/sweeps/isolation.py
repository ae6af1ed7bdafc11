"""Working in a process of its own, so that the work's memory is returned and its death is survived."""

import ctypes
import io
import logging
import multiprocessing
import platform
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from traceback import format_exc
from typing import Any, TypeVar

from rich import reconfigure

from meta_exp.base.errors import UsageError, is_disk_full
from meta_exp.base.imports import TRAINING, import_for_good
from meta_exp.base.logs import log, log_to_terminal
from meta_exp.jobs import stopping
from meta_exp.runs.code import identify_package

# Forking saves each trial the seconds of importing torch. It is safe because this process never computes.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
# Every trial would import these for itself.
IMPORTED_LATE = ("meta_exp.algorithms", "meta_exp.engines.audit.comparison", "torch._dynamo", "wandb")
SIGKILL = 9  # The signal module lacks this name on Windows.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
Value = TypeVar("Value")
# A forked child closes its copies of these, or neither it nor its siblings would notice that the parent has gone.
_parents_ends: set[Connection] = set()


class Child:
    """It starts at once. If this process is interrupted or killed, the child saves and stops."""

    def __init__(self, work: Callable[[], object]) -> None:
        if START_METHOD == "fork":
            import_for_good(TRAINING, *IMPORTED_LATE)
            identify_package()  # The children inherit the modules as they are now, whatever is edited later.
        context: Any = multiprocessing.get_context(START_METHOD)
        self.pipe, theirs = context.Pipe()
        _parents_ends.add(self.pipe)
        self.process = context.Process(target=_serve, args=(work, theirs))
        self.process.start()
        theirs.close()
        self.value: Any = None  # what the work returned
        self.problem: str | None = None  # why it failed

    @property
    def was_killed(self) -> bool:
        return self.process.exitcode == -SIGKILL

    def printed(self) -> Iterator[tuple[int, str]]:
        """The level and the text of what the child has printed since the last call. Its end closes the pipe."""
        while not self.pipe.closed and self.pipe.poll():
            try:
                level, content = self.pipe.recv()
            except (EOFError, OSError):
                self.process.join()
                level, content = None, (None, _explain_exit(self.process.exitcode))
            if level is None:
                self.value, self.problem = content
                self.stop()
                self.process.join()
            else:
                yield level, content

    def stop(self) -> None:
        _parents_ends.discard(self.pipe)
        self.pipe.close()


def in_child(work: Callable[[], Value]) -> Value:
    """Wait for the work, and return its value. However it fails, a `UsageError` says why."""
    child = Child(work)
    try:
        while not child.pipe.closed:
            child.pipe.poll(timeout=None)
            for level, text in child.printed():
                log.log(level, "%s", text)
    finally:
        child.stop()
        child.process.join()
    if child.problem:
        raise UsageError(child.problem)
    return child.value


class _ToParent(io.TextIOBase):
    """Stands in for stdout or stderr, so that one process alone writes to the terminal."""

    encoding, sending = "utf-8", threading.Lock()

    def __init__(self, parent: Connection, level: int) -> None:
        self.parent, self.level, self.unsent = parent, level, ""

    def fileno(self) -> int:
        """A program that the user's code starts may need one."""
        return 1 if self.level == logging.INFO else 2

    def write(self, text: str) -> int:
        with self.sending, suppress(OSError):  # The parent may be gone.
            self.unsent += text
            if self.unsent.endswith("\n"):
                lines, self.unsent = self.unsent[:-1], ""
                self.parent.send((self.level, lines))
        return len(text)


def _serve(work: Callable[[], object], parent: Connection) -> None:
    while _parents_ends:
        _parents_ends.pop().close()
    sys.stdout, sys.stderr = _ToParent(parent, logging.INFO), _ToParent(parent, logging.WARNING)
    reconfigure(force_terminal=False)  # The child draws no progress bar of its own.
    log_to_terminal()
    _reuse_freed_memory()
    if stopping.is_submitit_job():
        for number in (signal.SIGUSR2, signal.SIGTERM):  # Requeueing is the parent's business.
            signal.signal(number, signal.SIG_IGN)
    else:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_stop_with_parent, args=(parent,), daemon=True).start()
    value = problem = None
    try:
        value = work()
    except KeyboardInterrupt:
        problem = "Stopped by Ctrl-C."
    except UsageError as error:
        problem = str(error)
    except Exception as error:
        if not is_disk_full(error):
            log.error("%s", format_exc().rstrip())
        problem = f"{type(error).__name__}: {error}"
    with _ToParent.sending, suppress(OSError):
        parent.send((None, (value, problem)))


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
        return "Killed by SIGKILL. If the system ran out of memory, lower chunk_size or parallel."
    return f"Killed by {signal.Signals(-code).name}." if code < 0 else f"The process exited with status {code}."
