"""Messages, tables and progress bars for the terminal, and a run's log file.

A name from a user's file may hold codes that a terminal obeys, or what rich reads as markup. Whatever is shown through
this module stays text, so nothing else needs to escape it.
"""

import io
import logging
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO, TypeVar

from rich import progress
from rich.console import Console, RenderableType
from rich.markup import escape
from rich.text import Text

from meta_exp.base.names import printable

log = logging.getLogger("meta_exp")
Item = TypeVar("Item")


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
            print(printable(record.getMessage()), file=stream)


class LogFile(logging.FileHandler):
    """Says nothing when the disk is full. The run's next write reports that, once and without a traceback."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))  # The file is often read in a terminal.

    def flush(self) -> None:
        with suppress(OSError):
            super().flush()

    def close(self) -> None:
        with suppress(OSError):
            super().close()


class _LiteralConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        options.update(markup=False, emoji=False, highlight=False)
        return super().render_str(printable(text), **options)


def print_table(table: RenderableType) -> None:
    """Give each field as a plain string, or as `Styled(string, style)`. A `Text` would be shown as it is."""
    with ignoring_closed_pipe(sys.stdout):
        _LiteralConsole().print(table)


def track(items: Iterable[Item], description: str, total: int | None = None, transient: bool = False) -> Iterable[Item]:
    """Show a progress bar on stderr while the items are taken. A `transient` one vanishes at its end."""
    label = escape(printable(description))
    return progress.track(items, label, total, console=Console(stderr=True), transient=transient)


def start_command() -> None:
    """Each command calls this first. It then reports an error with `log.error`."""
    log_to_terminal()
    sys.excepthook = lambda _, error, __: log.error("%s", "".join(traceback.format_exception(error)).rstrip())


def log_to_terminal() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Python already does this for stderr.
        sys.stdout.reconfigure(errors="backslashreplace")  # Print what the encoding lacks as an escape.
    log.setLevel(logging.DEBUG)
    log.propagate = False
    if not any(isinstance(handler, Terminal) for handler in log.handlers):
        log.addHandler(Terminal(logging.INFO))
    logging.getLogger("hydra").setLevel(logging.CRITICAL)  # it logs the errors that it then raises


@contextmanager
def only_errors() -> Iterator[None]:
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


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
