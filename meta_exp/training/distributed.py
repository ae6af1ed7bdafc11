"""Dividing tasks among the processes of one machine. With one process, all of it does nothing.

Lightning's DDP strategies aren't used: they don't reduce gradients that an engine assigns, and under a Hydra
sweep they start the whole sweep again in each process.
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
from torch import Tensor


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def my_share(n_tasks: int) -> slice:
    """The shares cover each task once, and differ in size by one at most."""
    return slice(n_tasks * rank() // world_size(), n_tasks * (rank() + 1) // world_size())


def average(tensors: list[Tensor], n_tasks: int) -> None:
    """Turn means over this process's share of `n_tasks` into means over all of them, in place."""
    if world_size() > 1:
        share = my_share(n_tasks)
        flat = torch.cat([tensor.flatten() for tensor in tensors]) * ((share.stop - share.start) / n_tasks)
        dist.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(total.view(tensor.shape))


def gather(items: list[Any]) -> list[Any]:
    """The items of all processes, in order of rank."""
    if world_size() == 1:
        return items
    everyones: list[Any] = [None] * world_size()
    dist.all_gather_object(everyones, items)
    return [item for items in everyones for item in items]


def barrier() -> None:
    if world_size() > 1:
        dist.barrier()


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
