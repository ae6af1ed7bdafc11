"""Stopping between two meta-steps, where the state is whole and can be saved."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

requested = threading.Event()


@contextmanager
def on_signals() -> Iterator[None]:
    """Ctrl-C and SIGTERM set `requested`. A second Ctrl-C stops at once."""

    def request(number: int, frame: object) -> None:
        requested.set()
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    # SLURM's SIGTERM comes before the signal on which submitit requeues. Ending on it would end the job for good.
    numbers = [signal.SIGINT] if "SUBMITIT_EXECUTOR" in os.environ else [signal.SIGINT, signal.SIGTERM]
    previous = {number: signal.signal(number, request) for number in numbers}
    try:
        yield
    finally:
        requested.clear()
        for number, handler in previous.items():
            signal.signal(number, handler)


class Stopped(BaseException):
    """A requested stop has happened. It isn't a KeyboardInterrupt, which Lightning would turn into an exit."""
