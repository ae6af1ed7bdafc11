"""Starting the processes of `device=ddp` on one machine.

Lightning's own launcher isn't used here, because under a Hydra sweep it starts the whole sweep again in each process.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.distributed as dist


@contextmanager
def process_group(size: int, device: torch.device, follow: Callable[[], None]) -> Iterator[None]:
    """Make this process rank 0 of `size`. The others call `follow`, and end with the block."""
    if size == 1:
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
            if dist.is_initialized():
                dist.destroy_process_group()
            torch.set_num_threads(all_threads)


def _follow(follow: Callable[[], None], *membership: Any) -> None:
    os.setsid()  # Ctrl-C is for rank 0, which saves the run
    _join(*membership)
    follow()
    with suppress(RuntimeError):
        dist.barrier()  # waits to be killed, and fails if rank 0 dies first


def _join(my_rank: int, size: int, rendezvous: Path, device_type: str, threads: int) -> None:
    torch.set_num_threads(threads)
    if device_type == "cuda":
        torch.cuda.set_device(my_rank)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    backend = "nccl" if device_type == "cuda" else "gloo"
    dist.init_process_group(backend, rendezvous.as_uri(), rank=my_rank, world_size=size)
