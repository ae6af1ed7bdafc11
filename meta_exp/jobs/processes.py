"""Counting a run's processes, and starting those of `device=ddp` on one machine.

Lightning's own launcher isn't used here, because under a Hydra sweep it starts the whole sweep again in each process.
"""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.distributed as dist

from meta_exp.base.errors import UsageError
from meta_exp.base.world import launched_world
from meta_exp.config.keys import Settings
from meta_exp.jobs.launched import leave_group, order


def count_processes(settings: Settings, device: torch.device) -> int:
    """Unless `device.processes` says otherwise, `device=ddp` has one for each GPU, or two on a CPU."""
    available = torch.cuda.device_count() if device.type == "cuda" else 2 if device.type == "cpu" else 1
    asked, launched = settings.device.processes, launched_world().size
    processes = launched if launched > 1 else asked or available
    if asked not in (None, 1, processes):
        raise UsageError(f"device.processes={asked}, but {launched} processes were launched. Leave the key out.")
    if launched == 1 and processes > available and device.type != "cpu":
        raise UsageError(f"device.processes={processes}, but there are {available} GPUs. Use at most {available}.")
    if processes > launched and not hasattr(os, "setsid"):
        raise UsageError("device=ddp needs Linux or macOS. On Windows, use device=auto or run under WSL.")
    if processes > 1 and (settings.callbacks or settings.trainer):
        raise UsageError(
            "callbacks and trainer need a run of one process, as each process would act on them alone. Use one "
            "process, or use meta_exp.training.MetaLearner under a Trainer with a DDP strategy."
        )
    if processes > settings.meta_batch_size and settings.stage != "test":
        raise UsageError(
            f"meta_batch_size={settings.meta_batch_size} can't be divided among {processes} processes. "
            "Raise it, or use fewer processes."
        )
    return processes


def describe_hardware(device: torch.device, processes: int) -> str:
    if device.type == "cpu":
        name = f"CPU, {torch.get_num_threads()} thread{'s' * (torch.get_num_threads() > 1)}"
    else:
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else "Apple GPU"
    return name if processes == 1 else f"{processes} processes, each on {name}"


@contextmanager
def process_group(size: int, device: torch.device, follow: Callable[[], None]) -> Iterator[None]:
    """Make this process rank 0 of `size`. The others call `follow`, and end with the block."""
    if launched_world().size > 1:
        order(follow)
    if size == launched_world().size:
        yield
        return
    all_threads = torch.get_num_threads()
    with TemporaryDirectory() as folder:
        shared = (size, Path(folder) / "rendezvous", device.type, max(1, all_threads // size))
        spawn = torch.multiprocessing.get_context("spawn")
        followers = [spawn.Process(target=_follow, args=(follow, n, *shared), daemon=True) for n in range(1, size)]
        try:
            for follower in followers:
                follower.start()
            _join(0, *shared)
            yield
        finally:
            for follower in followers:
                follower.kill()
                follower.join()
            leave_group()
            torch.set_num_threads(all_threads)


def _follow(follow: Callable[[], None], *membership: Any) -> None:
    os.setsid()  # Ctrl-C is for rank 0, which saves the run
    watcher = threading.Thread(target=_exit_with_parent, daemon=True)
    watcher.start()
    _join(*membership)
    follow()
    watcher.join()  # Rank 0 kills this process when the run ends.


def _exit_with_parent() -> None:
    """NCCL doesn't notice that a process has died, and would keep this one's GPU until its time-out."""
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)


def _join(my_rank: int, size: int, rendezvous: Path, device_type: str, threads: int) -> None:
    torch.set_num_threads(threads)
    if device_type == "cuda":
        torch.cuda.set_device(my_rank)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    backend = "nccl" if device_type == "cuda" else "gloo"
    dist.init_process_group(backend, rendezvous.as_uri(), rank=my_rank, world_size=size)
