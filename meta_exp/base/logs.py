"""Messages for the terminal and for a run's log file."""

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

log = logging.getLogger("meta_exp")


@contextmanager
def ignoring_closed_pipe(stream: TextIO) -> Iterator[None]:
    """Discard the rest of the stream's output if its reader has gone, as `head` does after its lines."""
    try:
        yield
    except BrokenPipeError:
        _discard(stream)
    finally:
        try:
            stream.flush()
        except BrokenPipeError:  # This mustn't replace the SystemExit with which argparse ends --help.
            _discard(stream)


def _discard(stream: TextIO) -> None:
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


class Terminal(logging.Handler):
    """Looks up stdout for each message, as a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        stream = sys.stdout if record.levelno < logging.WARNING else sys.stderr
        with ignoring_closed_pipe(stream):
            print(record.getMessage(), file=stream)


class LogFile(logging.FileHandler):
    """Says nothing when the disk is full. The run's next write reports that, once and without a traceback."""

    def flush(self) -> None:
        with suppress(OSError):
            super().flush()

    def close(self) -> None:
        with suppress(OSError):
            super().close()


def escape_unprintable() -> None:
    """Print what the terminal's encoding lacks as an escape, such as \\u732b, instead of raising an error."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Python already does this for stderr.
        sys.stdout.reconfigure(errors="backslashreplace")


def log_to_terminal() -> None:
    escape_unprintable()
    log.setLevel(logging.DEBUG)
    log.propagate = False
    if not any(isinstance(handler, Terminal) for handler in log.handlers):
        log.addHandler(Terminal(logging.INFO))
    logging.getLogger("hydra").setLevel(logging.CRITICAL)  # it logs the errors that it then raises


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    handler = LogFile(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.close()
