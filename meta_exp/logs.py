"""Messages for the terminal and for a run's log file."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

log = logging.getLogger("meta_exp")


class Terminal(logging.Handler):
    """Looks up stdout for each message, as a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stdout if record.levelno < logging.WARNING else sys.stderr, flush=True)


def log_to_terminal() -> None:
    log.setLevel(logging.DEBUG)
    log.propagate = False
    if not any(isinstance(handler, Terminal) for handler in log.handlers):
        log.addHandler(Terminal(logging.INFO))
    logging.getLogger("hydra").setLevel(logging.CRITICAL)  # it logs the errors that it then raises


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.close()
