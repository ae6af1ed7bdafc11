"""Stopping between two meta-steps, where the state is whole and can be saved."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

requested = threading.Event()
save_requested = threading.Event()


def is_submitit_job() -> bool:
    return "SUBMITIT_EXECUTOR" in os.environ


@contextmanager
def on_signals() -> Iterator[None]:
    """Ctrl-C and SIGTERM set `requested`. A second Ctrl-C stops at once.

    Under submitit, SIGTERM sets `save_requested` instead, and the run goes on. SLURM sends SIGTERM before the signal
    on which submitit requeues the job, and a job that has already ended isn't requeued.
    """

    def request(number: int, frame: object) -> None:
        (save_requested if number == signal.SIGTERM and is_submitit_job() else requested).set()
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, request) for number in numbers}
    try:
        yield
    finally:
        requested.clear()
        save_requested.clear()
        for number, handler in previous.items():
            signal.signal(number, handler)


class Stopped(BaseException):
    """A requested stop has happened. It isn't a KeyboardInterrupt, which Lightning would turn into an exit."""


class Paused(Stopped):
    """The run has been saved at the validation where its sweep wants to compare it with its rivals."""
