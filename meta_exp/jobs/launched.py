"""One run on all the processes and machines that torchrun or srun has started.

The first process takes the run through its stages, and is the only one that writes. It sends the others an order for
each stage that they must compute along with it, and in the end its results.
"""

import atexit
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import cache
from queue import SimpleQueue
from typing import Any

import torch
import torch.distributed as dist

from meta_exp.base.errors import UsageError
from meta_exp.base.logs import log, only_errors
from meta_exp.base.tracebacks import describe_error
from meta_exp.base.world import launched_world
from meta_exp.runs.results import Results

TO_MEET, FOR_AN_ORDER = timedelta(minutes=10), timedelta(days=365)


def together(identity: str, lead: Callable[[], Results]) -> Results:
    """Call `lead` in the first process, and return its results in all. They must agree on the run's `identity`."""
    world = launched_world()
    if world.size == 1:
        return lead()
    identities: list[Any] = [None] * world.size
    dist.all_gather_object(identities, identity, _orders())
    if len(set(identities)) > 1:
        raise UsageError(
            f"The {world.size} processes that were started together share one run, but their configs differ. "
            "Give them the same command. For runs side by side, use a sweep or a job for each."
        )
    if world.rank:
        return _serve()
    results = None
    try:
        return (results := lead())
    finally:
        with suppress(RuntimeError):  # If another process has died, the results say so already.
            order(results)


def order(message: Callable[[], None] | Results | None) -> None:
    """The other processes make the call. Results end their wait, and so does None, for a run that was refused."""
    dist.broadcast_object_list([message], 0, _orders())


def leave_group() -> None:
    """NCCL's ordinary shutdown waits for the other processes, which may be dead."""
    if dist.is_initialized() and dist.group.WORLD:
        dist.group.WORLD.abort()
        dist.destroy_process_group()


@cache
def _orders() -> Any:
    """Join the others. Orders go through a group of their own, as they must arrive even amid a computation."""
    world, has_gpus = launched_world(), torch.cuda.is_available()
    if has_gpus:  # SLURM may show each process only its own GPU.
        torch.cuda.set_device(world.local_rank % torch.cuda.device_count())
    if not dist.is_initialized():
        if not world.rank:
            log.info("Waiting for all %d processes, at %s.", world.size, world.address)
        backend = "cpu:gloo,cuda:nccl" if has_gpus else "gloo"
        try:
            store, *_ = next(dist.rendezvous(f"tcp://{world.address}", world.rank, world.size, timeout=TO_MEET))
            dist.init_process_group(backend, store=store, rank=world.rank, world_size=world.size)
        except RuntimeError as error:
            raise UsageError(
                f"The {world.size} processes couldn't meet at {world.address}: {str(error).splitlines()[0]} "
                "Set MASTER_ADDR, MASTER_PORT or GLOO_SOCKET_IFNAME, or start one process only."
            ) from None
        atexit.register(leave_group)
    return dist.new_group(backend="gloo", timeout=FOR_AN_ORDER)


def _serve() -> Results:
    """The first process shows the progress, and saves the run when the launcher signals them all."""
    inbox = SimpleQueue[Callable[[], None] | Results]()
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGINT, signal.SIGTERM)}
    listener = threading.Thread(target=_listen, args=(inbox,), daemon=True)
    listener.start()
    try:
        with only_errors():
            while not isinstance(message := inbox.get(), Results):
                message()
    except Exception as error:
        listener.join(1)  # If the first process has left, the listener ends this one, and there is nothing to add.
        log.error("error: process %d of the run failed: %s", launched_world().rank, describe_error(error, whole=True))
        os._exit(1)
    for number, handler in handlers.items():
        signal.signal(number, handler)
    return message


def _listen(inbox: SimpleQueue) -> None:
    """A run that is cut short leaves this process waiting for its part of a sum, which nothing else can end."""
    received: list[Any] = [None]
    while not isinstance(received[0], Results):
        try:
            dist.broadcast_object_list(received, 0, _orders())
        except RuntimeError:  # Another process has died.
            os._exit(1)
        if received[0] is None or (isinstance(received[0], Results) and not received[0].has_ended):
            os._exit(0)  # On any other status, torchrun would kill the first process before that has said why.
        inbox.put(received[0])
